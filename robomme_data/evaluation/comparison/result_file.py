"""Define `ResultFile`: one file's path, and the user's options for what the file does not state."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.text_files import read_text_file
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.comparison.specs import SpecFinder

MAX_EPISODES = 1_000_000
MAX_PROBLEMS_SHOWN = 10
_MAX_FILE_BYTES = 256 << 20

# Readers use these two types in their pydantic models.
UnitInterval = Annotated[float, Field(ge=0, le=1)]
EpisodeCount = Annotated[int, Field(ge=0, le=MAX_EPISODES)]

# These are the values of `--files`.
SEEDS = "seeds"
PARTS = "parts"
ATTEMPTS = "attempts"

# These are the values of `--zero-tasks`.
FAILED = "failed"
EXCLUDED = "excluded"

_Model = TypeVar("_Model")


class NoResultsError(DataError):
    """The error for a file that holds no results. In a folder, such a file is skipped with a notice."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for the facts that result files do not state.

    Attributes:
        specs: The built-in task specs and the user's.
        default_task: The task of a file that names none.
        episodes: The number of episodes behind a bare rate, or planned for an evaluation in a server's log.
        files: What several files of one task are: `SEEDS`, `PARTS` or `ATTEMPTS`.
        zero_tasks: What MME-VLA's tasks with only failures are: `FAILED` or `EXCLUDED`.
        columns: The column that each of the user's headings stands for.
    """

    specs: SpecFinder
    default_task: str
    episodes: int | None
    files: str | None
    zero_tasks: str | None
    columns: Mapping[str, str]


class LogSection(NamedTuple):
    """Where and when one of the evaluations in a server's log starts."""

    first_line: int
    start_time: str


@dataclass(frozen=True, eq=False)
class ResultFile:
    """One file of results, while it is being read.

    Attributes:
        path: The file's absolute path.
        user_path: The path that the user gave: the file itself, or a folder above it.
        format_name: The name of the file's format.
        options: The user's options.
        notices: What the user should know about this file.
        section: The evaluation that this stands for, if the file is a server's log. Each counts as a file.
    """

    path: Path
    user_path: Path
    format_name: str
    options: ReadOptions
    notices: list[str] = field(default_factory=list)
    section: LogSection | None = None

    @property
    def location(self) -> str:
        """The file's path, followed by the first line of its section if it has one."""
        return f"{self.path} from line {self.section.first_line}" if self.section else str(self.path)

    @property
    def folder_names(self) -> list[str]:
        """The names of the folders above the file, innermost first. Evaluators keep settings in these."""
        return [folder.name for folder in self.path.parents]

    def add_notice(self, text: str) -> None:
        """Add a notice. It is printed after the file's path, so it may start with a verb."""
        self.notices.append(text)

    def make_error(self, cause: str, key: str = "", advice: str = "") -> DataError:
        """Return an error that names this file, for the caller to raise."""
        if self.section and not key:
            key = f"the evaluation from line {self.section.first_line}"
        return DataError(Problem(self.path, cause, key, advice))

    def validate(self, model: type[_Model], content: Any) -> _Model:
        """Return parsed JSON as an instance of `model`, or raise a `DataError` that names the wrong keys."""
        try:
            return TypeAdapter(model).validate_python(content)
        except ValidationError as error:
            faults = error.errors()[:MAX_PROBLEMS_SHOWN]
            raise DataError(*map(self._describe_fault, faults)) from error

    def _describe_fault(self, fault: Mapping[str, Any]) -> Problem:
        cause = fault["msg"]
        if fault["type"] != "missing":
            cause += f" (found {format_excerpt(fault['input'])})"
        return Problem(self.path, cause, key=".".join(map(str, fault["loc"])))


def read_result_text(path: Path) -> str:
    """Return the text of a result file, with one spelling for names that look the same."""
    text = read_text_file(path, _MAX_FILE_BYTES)
    # Joined files have byte order marks in the middle, and Windows' `copy` ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return unicodedata.normalize("NFC", text)


def starts_with_date(folder_name: str) -> bool:
    """Return whether a folder is named for the time of an attempt, such as `2026-03-01 10:00:00`."""
    return bool(re.match(r"\d{4}-\d\d-\d\d", folder_name))
