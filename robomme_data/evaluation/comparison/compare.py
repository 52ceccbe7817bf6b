"""The `compare` function, which checks its arguments, reads the result files and builds the tables."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from robomme_data.core.arguments import Count, Unchecked, check_arguments, checked_by
from robomme_data.core.clocks import as_fraction
from robomme_data.core.errors import UsageError, make_choice_error
from robomme_data.core.tasks.spec import load_spec
from robomme_data.evaluation.comparison import success_tables
from robomme_data.evaluation.comparison.differences import DifferenceOptions, tabulate_differences
from robomme_data.evaluation.comparison.finding import read_episodes
from robomme_data.evaluation.comparison.result import Comparison
from robomme_data.evaluation.comparison.result_file import (
    ATTEMPTS,
    EXCLUDED,
    FAILED,
    MAX_EPISODES,
    PARTS,
    SEEDS,
    ReadOptions,
)
from robomme_data.evaluation.comparison.runs import RunResults, make_runs
from robomme_data.evaluation.comparison.specs import SpecFinder
from robomme_data.evaluation.comparison.user_table.columns import COLUMNS, simplify_heading

_logger = logging.getLogger(__name__)


def _as_proportion(name: str, value: object) -> float:
    with suppress(UsageError):
        number = float(as_fraction(name, value))
        if 1e-6 <= number < 1:
            return number
    raise UsageError(f"{name} must lie between 0 and 1, not {value!r}")


def _as_choice(name: str, value: object, choices: Sequence[str]) -> object:
    if value not in choices:
        raise make_choice_error(f"value of {name}", value, choices)
    return value


_Proportion = Annotated[float, checked_by(_as_proportion)]
_FilesChoice = Annotated[str, checked_by(_as_choice, choices=(SEEDS, PARTS, ATTEMPTS))]
_ZeroTasksChoice = Annotated[str, checked_by(_as_choice, choices=(FAILED, EXCLUDED))]
_Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@check_arguments
def compare(
    runs: Unchecked[Mapping[str, _Paths]],
    *,
    against: str | None = None,
    confidence: _Proportion = 0.95,
    difference: _Proportion = 0.1,
    task_spec: Unchecked[_Paths | None] = None,
    episodes: Count | None = None,
    files: _FilesChoice | None = None,
    columns: Unchecked[Mapping[str, str] | None] = None,
    across: Unchecked[str | Sequence[str]] = (),
    zero_tasks: _ZeroTasksChoice | None = None,
) -> Comparison:
    """Read the result files of evaluations, and compare the runs with intervals and tests.

    Args:
        runs: The results of each run, by name: a file, a folder of files, or a list with one for each seed.
            The log of `serve` counts as a file. List it with RMBench's folder to use the facts of both.
        against: The run to compare the others with. By default, each run is compared with every later one.
        confidence: The level of the intervals.
        difference: The difference in success for which `episodes_needed` is computed.
        task_spec: One or more TOML files with the suite, partial scores, answers and chance of your tasks.
        episodes: The number of episodes of a task whose file holds only a success rate. For a server's log,
            it is the number at which a task is finished, by default 100.
        files: What several files of one task are, if nothing in them tells: "seeds" or "parts". For several
            evaluations in one log, "attempts" keeps only the latest of the most complete.
        columns: What the headings of your own tables mean, as in `{"level": "task"}`.
        across: One or more settings, such as "max_steps", that may differ between two runs that are tested.
        zero_tasks: What MME-VLA's tasks with only failures and no video are: "failed" or "excluded".

    Returns:
        A `Comparison`. Its notices are also logged as warnings.
    """
    paths_by_name = _list_paths_by_name(runs)
    read_options = _make_read_options(task_spec, episodes, files, zero_tasks, columns)

    notices: list[str] = []
    episodes_by_name = {
        name: read_episodes(paths, read_options, notices) for name, paths in paths_by_name.items()
    }
    results = make_runs(episodes_by_name, notices)
    _require_unique_names(results)
    notices += success_tables.explain_means(results)

    run_pairs = _choose_run_pairs(results, against)
    options = DifferenceOptions(confidence, difference, _list_known_settings(across, results))
    differences = tabulate_differences(run_pairs, options, notices)

    notices = list(dict.fromkeys(notices))
    for notice in notices:
        _logger.warning("%s", notice)
    return Comparison(
        summary=success_tables.tabulate_by_task(results, confidence),
        suites=success_tables.tabulate_by_suite(results, confidence),
        difficulties=success_tables.tabulate_by_difficulty(results, confidence),
        answers=success_tables.tabulate_by_answer(results, confidence),
        differences=differences,
        notices=notices,
        _runs=results,
        _confidence=confidence,
        _difference_to_find=difference,
    )


def _list_paths_by_name(runs: object) -> dict[str, list[Path]]:
    if not isinstance(runs, Mapping) or not runs or not all(map(_is_name, runs)):
        raise UsageError(f'runs must give a path for each name, as in {{"ours": "results/"}}, not {runs!r}')
    return {name: _list_paths(name, paths) for name, paths in runs.items()}


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip())


def _list_paths(name: str, value: object) -> list[Path]:
    """Return an argument that is one path, or several, as a list."""
    items: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not items or not all(isinstance(item, str | os.PathLike) and item != "" for item in items):
        raise UsageError(f"{name} needs a path or a list of paths, not {value!r}")
    return [Path(item).expanduser() for item in items]


def _make_read_options(
    task_spec: object, episodes: int | None, files: str | None, zero_tasks: str | None, columns: object
) -> ReadOptions:
    if episodes is not None and episodes > MAX_EPISODES:
        raise UsageError(f"episodes must be at most {MAX_EPISODES:,}, not {episodes:,}")
    spec_paths = _list_paths("task_spec", task_spec) if task_spec else []
    user_specs = [load_spec(path) for path in spec_paths]
    return ReadOptions(
        specs=SpecFinder(user_specs),
        default_task=user_specs[0].name if len(user_specs) == 1 else "",
        episodes=episodes,
        files=files,
        zero_tasks=zero_tasks,
        columns=_map_headings_to_columns(columns),
    )


def _map_headings_to_columns(columns: object) -> dict[str, str]:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        example = '{"level": "task"}'
        raise UsageError(f"columns must give a meaning for each heading, as in {example}, not {columns!r}")
    for column in columns.values():
        if column not in COLUMNS:
            raise make_choice_error("column", column, COLUMNS)
    return {simplify_heading(str(heading)): column for heading, column in columns.items()}


def _require_unique_names(runs: list[RunResults]) -> None:
    for name, count in Counter(run.name for run in runs).items():
        if count > 1:
            raise UsageError(f"two runs would be named {name!r}; choose another name")


def _choose_run_pairs(runs: list[RunResults], against: str | None) -> list[tuple[RunResults, RunResults]]:
    if against is None:
        return list(combinations(runs, 2))
    runs_by_name = {run.name: run for run in runs}
    if against not in runs_by_name:
        raise make_choice_error("run", against, runs_by_name)
    return [(run, runs_by_name[against]) for run in runs if run.name != against]


def _list_known_settings(across: object, runs: list[RunResults]) -> list[str]:
    """Return the settings in `across` as a list, or raise a `UsageError` if no result gives one of them."""
    if not across:
        return []
    settings: list[Any] = list(across) if isinstance(across, list | tuple | set) else [across]

    known_settings: set[str] = set()
    for run in runs:
        for task in run.tasks.values():
            known_settings.update(task.setting)
    for setting in settings:
        if not isinstance(setting, str) or setting not in known_settings:
            known = ", ".join(sorted(known_settings)) or "none"
            raise UsageError(f"no result gives the setting {setting!r}; they give: {known}")
    return settings
