"""What every reader of result files gives: the episodes of one task, and what is known of their origin."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from robomme_data.comparison.rows import read_text
from robomme_data.core.wording import excerpt
from robomme_data.errors import DataError, Problem

Rate = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]

_Shape = TypeVar("_Shape")
_PROBLEMS_SHOWN = 10
_LISTED = 6


class Outcome(NamedTuple):
    success: bool
    scene: str = ""  # equal for episodes that start alike; empty where that is unknown
    error: bool = False  # the evaluation broke down, which says nothing about the policy
    score: float | None = None
    difficulty: str = ""


@dataclass(frozen=True)
class Evaluation:
    """One pass of one checkpoint over one task."""

    task: str
    outcomes: list[Outcome]
    suite: str = ""
    seed: str = ""
    checkpoint: str = ""
    half: str = ""  # where a task is evaluated in two files
    variant: Mapping[str, str] = field(default_factory=dict)  # what differs here is another run
    settings: Mapping[str, object] = field(default_factory=dict)  # what differs here gets a notice
    expected: int = 0  # episodes, where that is known
    finished: bool = True  # whether the evaluator got through all its tasks
    attempts: Path | None = None  # the folder in which the evaluator keeps each attempt under its time
    top_score: float | None = None


@dataclass(frozen=True)
class ResultFile:
    path: Path
    notices: list[str]

    @property
    def folders(self) -> list[str]:
        """The names of the folders above it, innermost first. Evaluators keep settings in these."""
        return [folder.name for folder in self.path.parents]

    def notice(self, text: str) -> None:
        self.notices.append(f"{self.path}: {text}.")

    def parse(self, shape: type[_Shape], content: Any) -> _Shape:
        try:
            return TypeAdapter(shape).validate_python(content)
        except ValidationError as error:
            problems = [
                Problem(self.path, fault["msg"] + _found(fault), ".".join(map(str, fault["loc"])))
                for fault in error.errors()[:_PROBLEMS_SHOWN]
            ]
            raise DataError(*problems) from error

    def beside(self, name: str) -> str | None:
        """The text of another file in its folder."""
        return read_text(path) if (path := self.path.with_name(name)).is_file() else None

    def successes_of(self, rate: float, count: int) -> list[Outcome]:
        """Stand-ins for the episodes behind a rate, where the file does not say how many there were."""
        if not 0 <= rate <= 1 or abs(rate * count - round(rate * count)) > 1e-4:
            cause = f"{rate:g} is no success rate over {count} episodes, and the file gives no other number"
            raise DataError(Problem(self.path, cause, advice="Give a CSV file with a row per episode."))
        return anonymous_outcomes(round(rate * count), count)


def anonymous_outcomes(successes: int, count: int) -> list[Outcome]:
    return [Outcome(index < successes) for index in range(count)]


def listed(names: Iterable[object]) -> str:
    """The first few, each once."""
    texts = list(dict.fromkeys(map(str, names)))
    return ", ".join(texts[:_LISTED]) + (f" and {len(texts) - _LISTED:,} more" if texts[_LISTED:] else "")


def is_time(name: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d", name))


def _found(fault: Mapping[str, Any]) -> str:
    return "" if fault["type"] == "missing" else f" (found {excerpt(fault['input'])})"
