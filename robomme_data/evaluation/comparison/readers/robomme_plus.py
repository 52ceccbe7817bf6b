"""The results of RoboMME-Plus's evaluator: `summary.json`, `result.json` and `comparison.csv`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from robomme_data.core.errors import Problem
from robomme_data.evaluation.comparison.episodes import CHECKPOINT, Episode, Origin
from robomme_data.evaluation.comparison.readers.robomme import (
    ROBOMME,
    ROBOMME_PLUS,
    robomme_episode,
    robomme_origin,
)
from robomme_data.evaluation.comparison.result_file import Count, ResultFile
from robomme_data.evaluation.comparison.rows import EPISODE, SUCCESS, TASK, NoResultsError, Row

_COMPARISON_HEADINGS = {"controlsteps", "runrequested", "runpending"}


class _Result(BaseModel):
    benchmark: Literal["robomme_plus", "robomme"] = "robomme_plus"
    dataset: str = "test"
    method: str = ""
    task: str
    episode: Count
    status: Literal["success", "fail", "timeout", "error", "interrupted"]
    success: bool
    interrupted: bool = False
    max_steps: int | None = None
    action_space: str | None = None

    def origin(self, file: ResultFile) -> Origin:
        is_plus = self.benchmark == "robomme_plus"
        origin = robomme_origin(
            file,
            self.task,
            benchmark=ROBOMME_PLUS if is_plus else ROBOMME,
            split=self.dataset,
            action_space=self.action_space,
            max_steps=None if is_plus else self.max_steps,  # in Plus each scene has its own limit
        )
        return replace(origin, run={**origin.run, "method": self.method})

    def episodes(self, origin: Origin) -> list[Episode]:
        """Give its episode, or none if it was interrupted."""
        if self.interrupted or self.status == "interrupted":
            return []
        if self.success != (self.status == "success"):
            cause = f"success is {str(self.success).lower()}, and the status is {self.status}"
            raise origin.file.error(cause, f"{self.task} episode {self.episode}")
        return [robomme_episode(origin, self.episode, success=self.success, error=self.status == "error")]


class _Task(BaseModel):
    requested: Count = 0


class _Summary(BaseModel):
    results: list[_Result]  # only these name the benchmark rightly
    per_task: dict[str, _Task] = {}
    complete: bool = True


def read_summary(file: ResultFile, content: Any) -> Iterator[Episode]:
    summary = file.parse(_Summary, content)
    for result in summary.results:
        expected = summary.per_task.get(result.task, _Task()).requested
        yield from result.episodes(replace(result.origin(file), expected=expected, finished=summary.complete))


def read_result(file: ResultFile, content: Any) -> list[Episode]:
    result = file.parse(_Result, content)
    return result.episodes(result.origin(file))


def is_comparison(rows: Sequence[Row]) -> bool:
    return rows[0].cells.keys() >= _COMPARISON_HEADINGS


def read_comparison(file: ResultFile, rows: Sequence[Row]) -> Iterator[Episode]:
    if file.path.suffix == ".json" and file.path != file.given and file.path.with_suffix(".csv").is_file():
        raise NoResultsError(Problem(file.path, "repeats the CSV file beside it"))
    for row in rows:
        names = {column: row.name(column) for column in ("benchmark", "method", TASK, EPISODE, "status")}
        given = {column: name for column, name in names.items() if name}
        result = file.parse(_Result, given | {SUCCESS: row.flag(SUCCESS)})
        origin = result.origin(file)
        # `run` is a folder's name, and in a batch each task has its own folder.
        run = {**origin.run, CHECKPOINT: row.name("run")}
        yield from result.episodes(replace(origin, run=run, finished=not row.number("runpending")))
