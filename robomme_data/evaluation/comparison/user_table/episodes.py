"""Turn the rows of a user's tables into episodes.

The rows of all files of a run are read together, so it does not matter which file holds a row.

The column `seed` has two meanings. Usually it is a scene seed, and each row has another. But in "episodes 0
to 49 with seeds 0, 1 and 2" it is an *evaluation seed*, and it names a whole evaluation.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    NOT_GIVEN,
    SPLIT,
    EvaluatedEpisode,
    Origin,
)
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.readers.rmbench import RMBENCH
from robomme_data.evaluation.comparison.readers.robodojo import ROBODOJO
from robomme_data.evaluation.comparison.readers.robomme import (
    ROBOMME,
    ROBOMME_PLUS,
    list_robomme_tasks,
    make_robomme_episode,
)
from robomme_data.evaluation.comparison.result_file import ReadOptions
from robomme_data.evaluation.comparison.user_table.columns import (
    DIFFICULTY,
    EPISODE,
    RUN_COLUMNS,
    SEED,
    SETTING_COLUMNS,
    SUITE,
    TASK,
    TRAIN_SEED,
    simplify_heading,
)
from robomme_data.evaluation.comparison.user_table.outcomes import (
    RowOutcome,
    read_outcomes,
    require_all_scores,
    require_one_scale,
)
from robomme_data.evaluation.comparison.user_table.records import is_totals_label
from robomme_data.evaluation.comparison.user_table.rows import TableRow

_BENCHMARKS_BY_SPELLING = {
    "robomme": ROBOMME,
    "robommeplus": ROBOMME_PLUS,
    "robodojo": ROBODOJO,
    "mikasarobo": "MIKASA-Robo",
    "robomemarena": "RoboMemArena",
    "rmbench": RMBENCH,
    # RoboTwin has the same evaluator as RMBench, and its files do not tell the two apart.
    "robotwin": RMBENCH,
    "robotwin20": RMBENCH,
}
_SPLITS = ("train", "val", "test", "ood_test")
_REPEAT_ADVICE = (
    "Repeats of a scene are not independent episodes. Remove them, or tell the evaluations apart in a column "
    "named task, run or train_seed. For a column of another name, pass --column HEADING=run."
)


def read_episodes_from_rows(rows: Sequence[TableRow], options: ReadOptions) -> Iterator[EvaluatedEpisode]:
    """Yield an episode for each row."""
    for file_rows in group_by(rows, lambda row: row.file).values():
        for column in (TASK, TRAIN_SEED, *RUN_COLUMNS):
            _require_in_all_rows_or_none(file_rows, column)
    if not options.default_task:
        _require_in_all_rows_or_none(rows, TASK)

    def identify_task(row: TableRow) -> tuple[str, str]:
        task = row.read_name(TASK) or options.default_task
        return task.casefold(), _read_setting(row)[BENCHMARK]

    for (task, benchmark), task_rows in group_by(rows, identify_task).items():
        yield from _read_task_in_each_suite(task_rows, options.specs.find(task, benchmark))


def _require_in_all_rows_or_none(rows: Sequence[TableRow], column: str) -> None:
    rows_without = [row for row in rows if column not in row.cells]
    if 0 < len(rows_without) < len(rows):
        raise rows_without[0].make_error(f"has no {column}, though other rows do", "Fill it in on every row.")


def _read_task_in_each_suite(rows: Sequence[TableRow], spec: TaskSpec | None) -> Iterator[EvaluatedEpisode]:
    """Yield the episodes of one task name. If several suites have that name, each has its own task."""
    # The spellings may differ in letter case. `max` picks the same one in any order of the rows.
    spelling = max(row.read_name(TASK) for row in rows) or NOT_GIVEN
    name = spec.name if spec else spelling
    _require_not_totals(name, rows)

    default_suite = spec.suite if spec else ""
    rows_by_suite = group_by(rows, lambda row: row.read_text(SUITE) or default_suite)
    for suite, suite_rows in rows_by_suite.items():
        task = f"{suite or NOT_GIVEN}/{name}" if len(rows_by_suite) > 1 else name
        yield from _read_task(task, suite, suite_rows, spec)


def _require_not_totals(task: str, rows: Sequence[TableRow]) -> None:
    first_row = rows[0]
    has_several_scenes = len(rows) > 1 and (SEED in first_row.cells or EPISODE in first_row.cells)
    if is_totals_label(task) and not has_several_scenes:
        cause = f"{task} could be a task or a row of totals"
        raise first_row.make_error(cause, "Rename the task, or remove the row.")


def _read_task(
    task: str, suite: str, rows: Sequence[TableRow], spec: TaskSpec | None
) -> Iterator[EvaluatedEpisode]:
    top_score = spec.scoring.scores[-1] if spec and spec.scoring else None
    for policy_outcomes in group_by(read_outcomes(rows, spec), _identify_policy).values():
        require_all_scores(policy_outcomes)
        if top_score is None:
            require_one_scale(policy_outcomes)

        checkpoints_are_seeds = _has_one_checkpoint_per_seed(policy_outcomes)
        for outcomes in group_by(policy_outcomes, _identify_evaluation).values():
            first_row = outcomes[0].row
            labels = {column: first_row.read_name(column) for column in RUN_COLUMNS}
            if checkpoints_are_seeds:
                del labels[CHECKPOINT]
            setting = _read_setting(first_row)
            origin = Origin(first_row.file, task, labels, setting, suite=suite, top_score=top_score)
            yield from _read_evaluation(origin, outcomes)


def _identify_policy(outcome: RowOutcome) -> tuple[str, ...]:
    return tuple(outcome.row.read_name(column) for column in RUN_COLUMNS if column != CHECKPOINT)


def _identify_evaluation(outcome: RowOutcome) -> tuple[str, ...]:
    row = outcome.row
    return row.read_name(CHECKPOINT), row.read_name(TRAIN_SEED), *_read_setting(row).values()


def _identify_variant(outcome: RowOutcome) -> str:
    """Return the difficulty and the answers of a row. One scene seed may be played in several variants."""
    return " ".join([outcome.row.read_text(DIFFICULTY).casefold(), *outcome.answers.values()])


def _has_one_checkpoint_per_seed(outcomes: Sequence[RowOutcome]) -> bool:
    """Return whether the checkpoints differ only because each training seed has its own."""
    pairs = {(outcome.row.read_name(TRAIN_SEED), outcome.row.read_name(CHECKPOINT)) for outcome in outcomes}
    seeds = {seed for seed, _ in pairs}
    checkpoints = {checkpoint for _, checkpoint in pairs}
    return len(checkpoints) > 1 and len(seeds) == len(pairs) and "" not in seeds


def _read_setting(row: TableRow) -> dict[str, str]:
    setting = {column: row.read_name(column) for column in SETTING_COLUMNS}
    benchmark = setting[BENCHMARK]
    setting[BENCHMARK] = _BENCHMARKS_BY_SPELLING.get(simplify_heading(benchmark), benchmark)
    setting[SPLIT] = setting[SPLIT].casefold()

    # RoboMME calls the split `dataset`. In other tables, that column names the training data.
    dataset = row.read_text("dataset").casefold()
    if not setting[SPLIT] and dataset in _SPLITS:
        setting[SPLIT] = dataset
    return setting


def _read_evaluation(origin: Origin, outcomes: Sequence[RowOutcome]) -> list[EvaluatedEpisode]:
    """Return the episodes of one checkpoint, training seed and setting."""
    variants = group_by(outcomes, _identify_variant).values()
    has_evaluation_seeds = any(map(_has_evaluation_seeds, variants))
    _require_no_repeats(outcomes, has_evaluation_seeds=has_evaluation_seeds)

    episodes = [
        _make_episode(origin, outcome, has_evaluation_seeds=has_evaluation_seeds) for outcome in outcomes
    ]
    if _has_scenes_with_variants(episodes):
        return list(map(_make_variant_a_scene, episodes, outcomes))
    return episodes


def _has_evaluation_seeds(outcomes: Sequence[RowOutcome]) -> bool:
    """Return whether `seed` names whole evaluations, each of which has most of the episode numbers."""
    rows = [outcome.row for outcome in outcomes]
    if not all(SEED in row.cells and EPISODE in row.cells for row in rows):
        return False
    rows_by_seed = group_by(rows, lambda row: row.read_name(SEED))
    counts_by_seed = [_count_episode_numbers(seed_rows) for seed_rows in rows_by_seed.values()]
    total_count = _count_episode_numbers(rows)

    numbers_restart = len(counts_by_seed) == 1 or sum(counts_by_seed) > total_count
    one_seed_has_most = max(counts_by_seed) > max(1, total_count / 2)
    return numbers_restart and one_seed_has_most


def _count_episode_numbers(rows: Sequence[TableRow]) -> int:
    return len({row.read_name(EPISODE) for row in rows})


def _require_no_repeats(outcomes: Sequence[RowOutcome], *, has_evaluation_seeds: bool) -> None:
    """Raise a `DataError` if one file holds a scene twice. In two files, it may belong to two seeds."""
    earlier_rows: dict[tuple[object, ...], TableRow] = {}
    for outcome in outcomes:
        row = outcome.row
        columns = [column for column in (SEED, EPISODE) if column in row.cells]
        if not has_evaluation_seeds:
            columns = columns[:1]  # A scene seed names the scene alone, whatever the episode's number is.
        scene = ", ".join(f"{column} {row.read_name(column)}" for column in columns)
        identity = (row.file, scene, _identify_variant(outcome))
        if scene and identity in earlier_rows:
            raise row.make_error(f"repeats {scene} of {earlier_rows[identity].location}", _REPEAT_ADVICE)
        earlier_rows[identity] = row


def _make_episode(origin: Origin, outcome: RowOutcome, *, has_evaluation_seeds: bool) -> EvaluatedEpisode:
    row = outcome.row
    seed = row.read_name(SEED)
    number = row.read_name(EPISODE)
    run_seeds = [row.read_name(TRAIN_SEED)]
    if has_evaluation_seeds:
        run_seeds.append(seed)
    origin = replace(origin, file=row.file, seed=" ".join(f"seed {name}" for name in run_seeds if name))

    if origin.task in list_robomme_tasks() and re.fullmatch(r"\d{1,9}", number):
        episode = make_robomme_episode(_add_robomme_defaults(origin), int(number), success=outcome.success)
    else:
        # A number alone names no scene, since another evaluation may draw another scene under it.
        scene = f"seed {seed} episode {number}" if has_evaluation_seeds else ""
        episode = EvaluatedEpisode(origin, outcome.success, scene, number)

    has_scene_seed = bool(seed) and not has_evaluation_seeds
    return replace(
        episode,
        scene=f"seed {seed}" if has_scene_seed else episode.scene,
        error=row.has_error,
        score=outcome.score,
        difficulty=row.read_text(DIFFICULTY).casefold() or episode.difficulty,
        answers=outcome.answers,
    )


def _add_robomme_defaults(origin: Origin) -> Origin:
    setting = dict(origin.setting)
    setting[BENCHMARK] = setting[BENCHMARK] or ROBOMME
    setting[SPLIT] = setting[SPLIT] or "test"
    return replace(origin, setting=setting)


def _has_scenes_with_variants(episodes: Sequence[EvaluatedEpisode]) -> bool:
    """Return whether one scene seed, or one episode number, comes with several answers or difficulties."""
    first_values: dict[tuple[str, str], str] = {}
    for episode in episodes:
        scene = episode.scene or episode.number
        for name, value in {DIFFICULTY: episode.difficulty, **episode.answers}.items():
            if value and first_values.setdefault((scene, name), value) != value:
                return True
    return False


def _make_variant_a_scene(episode: EvaluatedEpisode, outcome: RowOutcome) -> EvaluatedEpisode:
    variant = _identify_variant(outcome)
    return replace(
        episode,
        scene=f"{episode.scene} {variant}" if episode.scene else "",
        number=f"{episode.number} {variant}" if episode.number else "",
    )
