"""Write the table that RoboMME's leaderboard or RoboMME-Plus's asks for, or say why a run is not eligible.

Both take the 50 test episodes of each of the 16 tasks, and count an error as a failure. RoboMME's table is
HTML, with a column for each of three or more seeds. RoboMME-Plus's is Markdown, and shows one evaluation.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_count
from robomme_data.evaluation.comparison.episodes import CHECKPOINT, SPLIT, EvaluatedEpisode
from robomme_data.evaluation.comparison.grouping import natural_sort_key
from robomme_data.evaluation.comparison.notices import list_names
from robomme_data.evaluation.comparison.readers.robomme import ORACLE, ROBOMME, ROBOMME_PLUS, SUBGOALS
from robomme_data.evaluation.comparison.rendering import escape_html
from robomme_data.evaluation.comparison.runs import RunResults, TaskResults

# Both leaderboards list the suites and the tasks in this order.
_SUITES = {
    "Counting": ("BinFill", "PickXtimes", "SwingXtimes", "StopCube"),
    "Permanence": ("VideoUnmask", "VideoUnmaskSwap", "ButtonUnmask", "ButtonUnmaskSwap"),
    "Reference": ("PickHighlight", "VideoRepick", "VideoPlaceButton", "VideoPlaceOrder"),
    "Imitation": ("MoveCube", "InsertPeg", "PatternLock", "RouteStick"),
}
_TASKS = tuple(chain.from_iterable(_SUITES.values()))
_EPISODES_PER_TASK = 50
_MIN_SEEDS = 3
_USUAL_SEEDS = ("7", "42", "0")  # RoboMME's template has these columns, in this order.
_SEED_LABEL = re.compile(r"seed[ _=-]?(?P<name>.+)")
_UNNAMED_SEED_LABEL = re.compile(r"(^| )(path|file) \d+$")  # `group_by_seed` numbers such seeds.


class _IneligibleError(Exception):
    """The reason why a leaderboard would not take a run."""


def render_submission(runs: Sequence[RunResults]) -> str:
    """Return the table of the only run, in the form of its benchmark's leaderboard.

    Raises:
        UsageError: If there are several runs, or if the leaderboard would not take the run.
    """
    if len(runs) > 1:
        names = list_names(run.name for run in runs)
        raise UsageError(f"a submission shows one run, and there are {len(runs)}: {names}")
    (run,) = runs
    try:
        benchmark = _find_benchmark(run)
        _require_all_tasks(run)
        _require_allowed_inputs(run)
        _require_all_episodes(run)
        return _render_plus_table(run) if benchmark == ROBOMME_PLUS else _render_robomme_table(run)
    except _IneligibleError as error:
        raise UsageError(f"{run.name} cannot be submitted: {error}") from error


def _find_benchmark(run: RunResults) -> str:
    benchmarks = {task.benchmark or "an unnamed benchmark" for task in run.tasks.values()}
    if benchmarks not in ({ROBOMME}, {ROBOMME_PLUS}):
        raise _IneligibleError(
            f"a table is for either {ROBOMME} or {ROBOMME_PLUS}, and it has {list_names(sorted(benchmarks))}"
        )
    other_splits = {task.setting.get(SPLIT, "") for task in run.tasks.values()} - {"test"}
    if other_splits:
        raise _IneligibleError(
            f"the leaderboard takes the split test, not {list_names(sorted(other_splits))}"
        )
    return benchmarks.pop()


def _require_all_tasks(run: RunResults) -> None:
    missing_tasks = [name for name in _TASKS if name not in run.tasks]
    if missing_tasks:
        raise _IneligibleError(f"it lacks {list_names(missing_tasks)}")
    other_tasks = [name for name in run.tasks if name not in _TASKS]
    if other_tasks:
        raise _IneligibleError(f"the leaderboard has no task {list_names(other_tasks)}")


def _require_allowed_inputs(run: RunResults) -> None:
    for task in run.tasks.values():
        if task.setting.get("action_space") == "multi_choice":
            raise _IneligibleError("the action space multi_choice uses ground truth, and is not allowed")
        if any(episode.origin.run_labels.get(SUBGOALS) == ORACLE for episode in task.episodes):
            raise _IneligibleError("it is an oracle, which was told the answers")


def _require_all_episodes(run: RunResults) -> None:
    all_seeds = set(chain.from_iterable(task.seeds for task in run.tasks.values()))
    for name in _TASKS:
        task = run.tasks[name]
        if not task.has_episode_count:
            raise _IneligibleError(
                f"{name} has only a rate. Pass --episodes {_EPISODES_PER_TASK} if it had as many"
            )
        for seed in sorted(all_seeds):
            _require_test_episodes(f"{name} {seed}".strip(), task.seeds.get(seed, ()))
    if not run.finished:
        raise _IneligibleError("the evaluation is unfinished")


def _require_test_episodes(label: str, episodes: Sequence[EvaluatedEpisode]) -> None:
    """Raise `_IneligibleError` unless these are the test episodes, each once."""
    if len(episodes) != _EPISODES_PER_TASK:
        count = format_count(len(episodes), "episode")
        raise _IneligibleError(f"{label} has {count}, and the leaderboard takes {_EPISODES_PER_TASK}")
    numbers = {episode.number for episode in episodes} - {""}
    scenes = [episode.scene for episode in episodes if episode.scene]
    has_other_numbers = bool(numbers) and numbers != set(map(str, range(_EPISODES_PER_TASK)))
    if has_other_numbers or len(set(scenes)) < len(scenes):
        raise _IneligibleError(f"{label} does not have each of the episodes 0 to {_EPISODES_PER_TASK - 1}")


def _count_successes(episodes: Sequence[EvaluatedEpisode]) -> int:
    return round(sum(episode.success for episode in episodes))


def _format_percent(episodes: Sequence[EvaluatedEpisode]) -> str:
    return f"{100 * _count_successes(episodes) / len(episodes):.2f}"


def _render_plus_table(run: RunResults) -> str:
    seeds = run.tasks[_TASKS[0]].seeds
    if len(seeds) > 1:
        raise _IneligibleError(f"{ROBOMME_PLUS}'s table shows one evaluation, and it has {len(seeds)} seeds")

    rows = [["Suite", "Task", "Successes", "Success (%)"], ["---"] * 4]
    for suite, names in _SUITES.items():
        for name in names:
            rows.append([suite, name, *_format_plus_figures(run.tasks[name].episodes)])
    all_episodes = list(chain.from_iterable(task.episodes for task in run.tasks.values()))
    overall = ["Overall", "All tasks", *_format_plus_figures(all_episodes)]
    rows.append([f"**{cell}**" for cell in overall])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _format_plus_figures(episodes: Sequence[EvaluatedEpisode]) -> list[str]:
    return [f"{_count_successes(episodes)}/{len(episodes)}", _format_percent(episodes)]


def _render_robomme_table(run: RunResults) -> str:
    seed_names = _name_seeds(run)
    _require_one_checkpoint(run, seed_names)
    seed_headings = "".join(f"<th>Seed {escape_html(name)}</th>" for name in seed_names.values())

    lines = ["<table>"]
    lines += _render_html_row('<th rowspan="2">Suite</th>', '<th rowspan="2">Task</th>')
    lines += _render_html_row(f"{seed_headings}<th><b>Avg</b></th>")
    for suite, names in _SUITES.items():
        first_task, *other_tasks = (
            f"<td>{name}</td>{_render_html_figures([run.tasks[name]], seed_names)}" for name in names
        )
        lines += _render_html_row(f'<td rowspan="{len(names)}">{suite}</td>', first_task)
        lines += [f"<tr>{cells}</tr>" for cells in other_tasks]
    overall = _render_html_figures(list(run.tasks.values()), seed_names)
    lines += _render_html_row(f'<td colspan="2"><b>Overall</b></td>{overall}')
    lines.append("</table>")
    return "\n".join(lines) + "\n"


def _render_html_row(*cell_lines: str) -> list[str]:
    return ["<tr>", *(f"  {line}" for line in cell_lines), "</tr>"]


def _render_html_figures(tasks: Sequence[TaskResults], seed_names: Mapping[str, str]) -> str:
    """Return a cell for each seed and one for their mean. Every task and seed has equally many episodes."""
    columns = []
    for seed in seed_names:
        columns.append(list(chain.from_iterable(task.seeds[seed] for task in tasks)))
    all_episodes = list(chain.from_iterable(columns))
    return "".join(f"<td>{_format_percent(episodes)}</td>" for episodes in [*columns, all_episodes])


def _name_seeds(run: RunResults) -> dict[str, str]:
    """Return the name of each seed by its label, in the order of the columns: `{"seed7": "7", ...}`."""
    labels = list(run.tasks[_TASKS[0]].seeds)
    if len(labels) < _MIN_SEEDS:
        raise _IneligibleError(
            f"{ROBOMME}'s leaderboard takes {_MIN_SEEDS} seeds or more, and it has {len(labels)}"
        )
    names = {}
    for label in labels:
        match = _SEED_LABEL.fullmatch(label)
        if match is None or _UNNAMED_SEED_LABEL.search(label):
            raise _IneligibleError(
                "its files do not name a different seed for each column. "
                "Put them in folders that differ only like seed7, seed42 and seed0"
            )
        names[label] = match["name"]
    return {label: names[label] for label in sorted(labels, key=lambda label: _rank_seed(names[label]))}


def _rank_seed(name: str) -> tuple[int, tuple[str, str]]:
    position = _USUAL_SEEDS.index(name) if name in _USUAL_SEEDS else len(_USUAL_SEEDS)
    return position, natural_sort_key(name)


def _require_one_checkpoint(run: RunResults, seed_names: Mapping[str, str]) -> None:
    for seed in seed_names:
        episodes = chain.from_iterable(task.seeds[seed] for task in run.tasks.values())
        checkpoints = {episode.origin.run_labels.get(CHECKPOINT, "") for episode in episodes} - {""}
        if len(checkpoints) > 1:
            names = list_names(sorted(checkpoints))
            raise _IneligibleError(f"the leaderboard takes one checkpoint for all tasks, and it has {names}")
