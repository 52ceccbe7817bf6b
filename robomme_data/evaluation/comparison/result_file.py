"""One result file, and what the user said about the things that such files leave open."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.core.text_files import read_text_file
from robomme_data.core.wording import excerpt

Rate = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]

SEEDS, PARTS = "seeds", "parts"
FAILED, EXCLUDED = "failed", "excluded"
PROBLEMS_SHOWN = 10

_Shape = TypeVar("_Shape")
_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Options:
    specs: Mapping[str, TaskSpec]  # by their names in lower case
    default_task: str  # of a file that names none
    episodes: int | None  # behind a bare rate
    files: str | None  # SEEDS or PARTS
    zero_tasks: str | None  # FAILED or EXCLUDED
    columns: Mapping[str, str]  # our name for each of the user's headings


@dataclass(frozen=True, eq=False)
class ResultFile:
    path: Path
    given: Path  # the path that the user gave: the file itself, or a folder above it
    evaluator: str  # the name of its format
    options: Options
    notices: list[str] = field(default_factory=list)

    @property
    def folders(self) -> list[str]:
        """The names of the folders above it, innermost first. Evaluators keep settings in these."""
        return [folder.name for folder in self.path.parents]

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def error(self, cause: str, key: str = "", advice: str = "") -> DataError:
        return DataError(Problem(self.path, cause, key, advice))

    def parse(self, shape: type[_Shape], content: Any) -> _Shape:
        try:
            return TypeAdapter(shape).validate_python(content)
        except ValidationError as error:
            problems = [
                Problem(self.path, fault["msg"] + _found(fault), ".".join(map(str, fault["loc"])))
                for fault in error.errors()[:PROBLEMS_SHOWN]
            ]
            raise DataError(*problems) from error

    def beside(self, name: str) -> str | None:
        """Read another file in its folder, if it exists."""
        path = self.path.with_name(name)
        return read_text(path) if path.is_file() else None


def read_text(path: Path) -> str:
    text = read_text_file(path, _MAX_BYTES)
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").rstrip("\x1a")


def is_time(name: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d", name))


def _found(fault: Mapping[str, Any]) -> str:
    return "" if fault["type"] == "missing" else f" (found {excerpt(fault['input'])})"
