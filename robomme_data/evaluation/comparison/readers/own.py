"""Our own format: CSV or JSON Lines, with a row per episode.

The rows of all files are read together, so it does not matter which file holds a row.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    NOT_GIVEN,
    Episode,
    Origin,
    grouped,
)
from robomme_data.evaluation.comparison.readers.rmbench import RMBENCH
from robomme_data.evaluation.comparison.readers.robodojo import ROBODOJO
from robomme_data.evaluation.comparison.readers.robomme import (
    ROBOMME,
    ROBOMME_PLUS,
    robomme_episode,
    robomme_tasks,
)
from robomme_data.evaluation.comparison.result_file import Options
from robomme_data.evaluation.comparison.results_table import (
    Result,
    read_results,
    require_all_scores,
    require_one_scale,
)
from robomme_data.evaluation.comparison.rows import (
    DIFFICULTY,
    EPISODE,
    RUN_COLUMNS,
    SEED,
    SETTING_COLUMNS,
    SPLIT,
    SUITE,
    TASK,
    TOTALS,
    TRAIN_SEED,
    Row,
    plain_heading,
)

_BENCHMARKS = {
    **{plain_heading(name): name for name in (ROBOMME, ROBOMME_PLUS, ROBODOJO)},
    **dict.fromkeys(("rmbench", "robotwin", "robotwin20"), RMBENCH),  # one evaluator writes both
}
_SPLITS = ("train", "val", "test", "ood_test")
_REPEAT_ADVICE = (
    "Repeats of a scene are not independent episodes. Remove them, or tell the evaluations apart in a column "
    "named task, run or train_seed. --column HEADING=run does that for a column of another name."
)


def read_table(rows: Sequence[Row], options: Options) -> Iterator[Episode]:
    for rows_of_file in grouped(rows, lambda row: row.file).values():
        for column in (TASK, TRAIN_SEED, *RUN_COLUMNS):
            _require_in_all_or_none(rows_of_file, column)
    if not options.default_task:
        _require_in_all_or_none(rows, TASK)

    tasks = grouped(rows, lambda row: (row.name(TASK) or options.default_task).casefold())
    for key, rows_of_task in tasks.items():
        spec = options.specs.get(key)
        name = spec.name if spec else max(row.name(TASK) for row in rows_of_task) or NOT_GIVEN
        _require_no_totals(name, rows_of_task)
        default_suite = spec.suite if spec else ""
        suites = grouped(rows_of_task, lambda row: row.text(SUITE) or default_suite)  # noqa: B023
        for suite, rows_of_suite in suites.items():
            task = f"{suite or NOT_GIVEN}/{name}" if len(suites) > 1 else name
            yield from _read_task(task, suite, rows_of_suite, spec)


def _require_in_all_or_none(rows: Sequence[Row], column: str) -> None:
    lacking = [row for row in rows if column not in row.cells]
    if 0 < len(lacking) < len(rows):
        raise lacking[0].error(f"has no {column}, though other rows do", "Fill it in on every row.")


def _require_no_totals(task: str, rows: Sequence[Row]) -> None:
    has_scenes = len(rows) > 1 and (SEED in rows[0].cells or EPISODE in rows[0].cells)
    if TOTALS.fullmatch(task) and not has_scenes:
        raise rows[0].error(f"{task} could be a task or a row of totals", "Rename it, or remove the row.")


def _read_task(task: str, suite: str, rows: Sequence[Row], spec: TaskSpec | None) -> Iterator[Episode]:
    top_score = spec.scoring.scores[-1] if spec and spec.scoring else None
    for results in grouped(read_results(rows, spec), _policy_of).values():
        require_all_scores(results)
        if top_score is None:
            require_one_scale(results)
        is_one_run = _has_a_checkpoint_for_each_seed(results)
        for evaluation in grouped(results, _evaluation_of).values():
            first = evaluation[0].row
            run = {column: first.name(column) for column in RUN_COLUMNS}
            if is_one_run:
                del run[CHECKPOINT]
            origin = Origin(first.file, task, run, _read_setting(first), suite=suite, top_score=top_score)
            yield from _read_evaluation(origin, evaluation)


def _policy_of(result: Result) -> tuple[str, ...]:
    return tuple(result.row.name(column) for column in RUN_COLUMNS if column != CHECKPOINT)


def _evaluation_of(result: Result) -> tuple[str, ...]:
    return result.row.name(CHECKPOINT), result.row.name(TRAIN_SEED), *_read_setting(result.row).values()


def _has_a_checkpoint_for_each_seed(results: Sequence[Result]) -> bool:
    """Whether the checkpoints differ only because each training seed has its own."""
    pairs = {(result.row.name(TRAIN_SEED), result.row.name(CHECKPOINT)) for result in results}
    seeds = {seed for seed, _ in pairs}
    checkpoints = {checkpoint for _, checkpoint in pairs}
    return len(checkpoints) > 1 and len(seeds) == len(pairs) and "" not in seeds


def _read_setting(row: Row) -> dict[str, str]:
    setting = {column: row.name(column) for column in SETTING_COLUMNS}
    setting[BENCHMARK] = _BENCHMARKS.get(plain_heading(setting[BENCHMARK]), setting[BENCHMARK])
    dataset = row.text("dataset").casefold()  # RoboMME's word for the split; others mean the training data
    setting[SPLIT] = setting[SPLIT].casefold() or (dataset if dataset in _SPLITS else "")
    return setting


def _read_evaluation(origin: Origin, results: Sequence[Result]) -> list[Episode]:
    """Give the episodes of one checkpoint, training seed and setting."""
    alike = grouped(results, _details_of).values()
    is_seed_of_evaluation = any(_has_numbered_evaluations([each.row for each in group]) for group in alike)
    _require_no_repeats(results, is_seed_of_evaluation=is_seed_of_evaluation)
    episodes = [_episode(origin, each, is_seed_of_evaluation=is_seed_of_evaluation) for each in results]

    if not _has_variants(episodes):
        return episodes
    return [
        episode._replace(
            scene=episode.scene and f"{episode.scene} {_details_of(result)}",
            number=episode.number and f"{episode.number} {_details_of(result)}",
        )
        for episode, result in zip(episodes, results, strict=True)
    ]


def _has_variants(episodes: Sequence[Episode]) -> bool:
    """Whether one seed was played with several answers or difficulties. Each is then a scene of its own."""
    seen: dict[tuple[str, str], str] = {}
    for episode in episodes:
        for name, value in [(DIFFICULTY, episode.difficulty), *episode.answers]:
            if value and seen.setdefault((episode.scene or episode.number, name), value) != value:
                return True
    return False


def _details_of(result: Result) -> str:
    return " ".join([result.row.text(DIFFICULTY).casefold(), *(value for _, value in result.answers)])


def _has_numbered_evaluations(rows: Sequence[Row]) -> bool:
    """Whether `seed` names whole evaluations, as in "episodes 0 to 49 with seeds 0, 1 and 2"."""
    if not all(SEED in row.cells and EPISODE in row.cells for row in rows):
        return False
    by_seed = grouped(rows, lambda row: row.name(SEED)).values()
    counts = [len({row.name(EPISODE) for row in group}) for group in by_seed]
    numbers = {row.name(EPISODE) for row in rows}
    numbers_restart = len(counts) == 1 or sum(counts) > len(numbers)
    return numbers_restart and max(counts) > max(1, len(numbers) / 2)


def _require_no_repeats(results: Sequence[Result], *, is_seed_of_evaluation: bool) -> None:
    """Refuse a scene that one file holds twice. In two files it may belong to two seeds."""
    lines: dict[tuple[object, ...], int] = {}
    for result in results:
        row = result.row
        columns = [column for column in (SEED, EPISODE) if column in row.cells]
        if not is_seed_of_evaluation:
            columns = columns[:1]
        scene = ", ".join(f"{column} {row.name(column)}" for column in columns)
        key = row.file, scene, _details_of(result)
        if scene and key in lines:
            raise row.error(f"repeats {scene} of line {lines[key]}", _REPEAT_ADVICE)
        lines[key] = row.line


def _episode(origin: Origin, result: Result, *, is_seed_of_evaluation: bool) -> Episode:
    row = result.row
    seed, number = row.name(SEED), row.name(EPISODE)
    seeds = [row.name(TRAIN_SEED), seed if is_seed_of_evaluation else ""]
    origin = replace(origin, file=row.file, seed=" ".join(f"seed {each}" for each in seeds if each))

    if origin.task in robomme_tasks() and re.fullmatch(r"\d{1,9}", number):
        defaults = {BENCHMARK: origin.setting[BENCHMARK] or ROBOMME, SPLIT: origin.setting[SPLIT] or "test"}
        origin = replace(origin, setting={**origin.setting, **defaults})
        episode = robomme_episode(origin, int(number), success=result.success)
    else:
        # A number alone names no scene: two evaluations may draw other scenes under it.
        scene = f"seed {seed} episode {number}" if is_seed_of_evaluation else ""
        episode = Episode(origin, result.success, scene, number)
    return episode._replace(
        scene=f"seed {seed}" if seed and not is_seed_of_evaluation else episode.scene,
        error=row.has_error,
        score=result.score,
        difficulty=row.text(DIFFICULTY).casefold() or episode.difficulty,
        answers=result.answers,
    )
