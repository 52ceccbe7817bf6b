"""Read the files of RoboMME-Plus's evaluator.

result.json      {"schema_version": 1, "method": "mine", "task": "BinFill", "episode": 0, "status": ...}
summary.json     {"schema_version": 1, "requested": 50, "results": [each result.json below it]}
comparison.csv   one row for each episode of several evaluations, without their benchmark

The same evaluator also runs the original benchmark's splits `test` and `ood_test`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from robomme_data.core.errors import Problem
from robomme_data.evaluation.comparison.episodes import CHECKPOINT, EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat
from robomme_data.evaluation.comparison.readers.robomme import (
    NO_SUBGOALS,
    ORACLE,
    ROBOMME,
    ROBOMME_PLUS,
    SUBGOALS,
    make_robomme_episode,
    make_robomme_origin,
)
from robomme_data.evaluation.comparison.result_file import EpisodeCount, NoResultsError, ResultFile
from robomme_data.evaluation.comparison.user_table.columns import EPISODE, SUCCESS, TASK
from robomme_data.evaluation.comparison.user_table.rows import TableRow

_SUMMARY_KEYS = {"schema_version", "requested", "results"}
_RESULT_KEYS = {"schema_version", "method", "task", "episode", "status"}
_COMPARISON_HEADINGS = {"controlsteps", "runrequested", "runpending"}

_ORIGINAL_STEP_LIMITS = (1300, 1500)  # These are the evaluator's limits for `test` and `ood_test`.
_RESET_STEPS = 2  # For the original benchmark, its `max_steps` has this many more than other evaluators'.
_TIMEOUT_TOLERANCE = 10  # The steps of a timeout may differ from the limit by the few steps of a reset.


class _PlusResult(BaseModel):
    """The result of one episode. The key `oracle` is added by `plus_evaluation`."""

    benchmark: Literal["robomme_plus", "robomme"] = "robomme_plus"
    dataset: str = "test"
    method: str = ""
    task: str
    episode: EpisodeCount
    status: Literal["success", "fail", "timeout", "error", "interrupted"]
    success: bool
    interrupted: bool = False
    max_steps: int | None = None
    action_space: str | None = None
    oracle: bool = False


class _PlusTaskTotals(BaseModel):
    """One task in `summary.json`."""

    requested: EpisodeCount = 0


class _PlusSummary(BaseModel):
    """The content of `summary.json`. Its key `benchmark` may be wrong, so we read that of each result."""

    results: list[_PlusResult]
    per_task: dict[str, _PlusTaskTotals] = {}
    complete: bool = True
    pending_replacements: list[Any] = []  # A rerun has not yet replaced the results of these episodes.


def is_comparison_table(rows: Sequence[TableRow]) -> bool:
    """Return whether these are the rows of the evaluator's `comparison.csv` or `comparison.json`."""
    return rows[0].cells.keys() >= _COMPARISON_HEADINGS


def read_comparison_table(file: ResultFile, rows: Sequence[TableRow]) -> Iterator[EvaluatedEpisode]:
    """Yield the episodes of `comparison.csv` or `comparison.json`."""
    was_found_in_folder = file.path != file.user_path
    if was_found_in_folder and file.path.suffix == ".json" and file.path.with_suffix(".csv").is_file():
        raise NoResultsError(Problem(file.path, "repeats the CSV file beside it"))
    _require_plus_runs(file, rows)

    for row in rows:
        columns = [column for column in ("method", TASK, EPISODE, "status") if column in row.cells]
        names = {column: row.read_name(column) for column in columns}
        result = file.validate(_PlusResult, {**names, SUCCESS: row.read_flag(SUCCESS)})
        origin = _make_origin(file, result)
        # The column `run` names a folder, and in a batch each task has its own folder. So it is treated as a
        # checkpoint, which may differ between the tasks of one run.
        labels = {**origin.run_labels, CHECKPOINT: row.read_name("run")}
        finished = not row.read_number("runpending")
        yield from _yield_unless_interrupted(replace(origin, run_labels=labels, finished=finished), result)


def _require_plus_runs(file: ResultFile, rows: Sequence[TableRow]) -> None:
    """Raise `DataError` if a run may be of the original benchmark, since the table does not name it."""
    for (run, _), run_rows in group_by(
        rows, lambda row: (row.read_name("run"), row.read_name("method"))
    ).items():
        if not any(map(_has_step_limit_of_plus, run_rows)):
            cause = f"does not tell whether the run {run} is of RoboMME-Plus, RoboMME or its ood_test"
            raise file.make_error(cause, advice="Give the run's folder or its summary.json instead.")


def _has_step_limit_of_plus(row: TableRow) -> bool:
    """Return whether an episode's length rules out the fixed step limits of the original benchmark."""
    steps = row.read_number("controlsteps") or 0
    if row.read_name("status") == "timeout":
        return all(abs(steps - limit) > _TIMEOUT_TOLERANCE for limit in _ORIGINAL_STEP_LIMITS)
    return steps > max(_ORIGINAL_STEP_LIMITS) + _TIMEOUT_TOLERANCE


def _read_summary(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    summary = file.validate(_PlusSummary, content)
    finished = summary.complete and not summary.pending_replacements
    for result in summary.results:
        totals = summary.per_task.get(result.task, _PlusTaskTotals())
        origin = _make_origin(file, result)
        origin = replace(origin, expected_episodes=totals.requested, finished=finished)
        yield from _yield_unless_interrupted(origin, result)


def _read_result(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    result = file.validate(_PlusResult, content)
    return _yield_unless_interrupted(_make_origin(file, result), result)


def _make_origin(file: ResultFile, result: _PlusResult) -> Origin:
    is_plus = result.benchmark == "robomme_plus"
    max_steps = None  # In Plus, each scene has its own limit.
    if result.max_steps and not is_plus:
        max_steps = result.max_steps - _RESET_STEPS
    origin = make_robomme_origin(
        file,
        result.task,
        benchmark=ROBOMME_PLUS if is_plus else ROBOMME,
        split=result.dataset,
        action_space=result.action_space,
        max_steps=max_steps,
    )
    labels = {"method": result.method, SUBGOALS: ORACLE if result.oracle else NO_SUBGOALS}
    return replace(origin, run_labels={**origin.run_labels, **labels})


def _yield_unless_interrupted(origin: Origin, result: _PlusResult) -> Iterator[EvaluatedEpisode]:
    """Yield the result's episode, or nothing if it was interrupted."""
    if result.interrupted or result.status == "interrupted":
        return
    if result.success != (result.status == "success"):
        cause = f"success is {str(result.success).lower()}, but the status is {result.status}"
        raise origin.file.make_error(cause, f"{result.task} episode {result.episode}")
    yield make_robomme_episode(origin, result.episode, success=result.success, error=result.status == "error")


SUMMARY = ResultFormat(
    name="RoboMME-Plus summary",
    file_name="summary.json",
    recognises=lambda content: isinstance(content, dict) and content.keys() >= _SUMMARY_KEYS,
    read=_read_summary,
)
EPISODE_RESULT = ResultFormat(
    name="RoboMME-Plus episode",
    file_name="result.json",
    recognises=lambda content: isinstance(content, dict) and content.keys() >= _RESULT_KEYS,
    read=_read_result,
)
