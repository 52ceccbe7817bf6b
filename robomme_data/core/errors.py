"""The errors and warnings that users are meant to see, and the checks of single values that raise them.

The command line prints a `DataError` or a `UsageError` without a traceback.
"""

import inspect
import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robomme_data.core.exports import PACKAGE

if TYPE_CHECKING:
    from pydantic import ValidationError


@dataclass(frozen=True)
class Problem:
    """One fault in one file.

    Attributes:
        file: The file or folder that has the fault.
        cause: What is wrong, without a final period.
        key: Where in the file the fault is, such as a column or an HDF5 path. It may be empty.
        advice: What the user can do about it. It may be empty.
    """

    file: Path
    cause: str
    key: str = ""
    advice: str = ""

    def __str__(self) -> str:
        location = f"{self.file}: {self.key}" if self.key else str(self.file)
        sentence = f"{location}: {self.cause}."
        return f"{sentence} {self.advice}" if self.advice else sentence


class DataError(Exception):
    """The error for files that cannot be read or written as asked.

    Args:
        problems: Every fault that was found.

    Attributes:
        problems: A `Problem` for each fault.
    """

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [f"  {problem}" for problem in self.problems]
        return "\n".join([f"{len(self.problems)} problems:", *lines])


class DatasetNotFoundError(DataError, FileNotFoundError):
    """The error for a name, path or Hub id that does not name a converted dataset."""


class UsageError(ValueError):
    """The error for a wrong argument. It is a `ValueError`."""


def make_choice_error(what: str, value: object, valid: Iterable[object]) -> UsageError:
    """Return an error such as "unknown camera 'top'; choose from: front, wrist"."""
    choices = ", ".join(map(str, valid))
    return UsageError(f"unknown {what} {value!r}; choose from: {choices}")


def make_missing_extra_error(what: str, extra: str) -> UsageError:
    """Return the error for a feature whose optional dependencies are not installed."""
    return UsageError(f'{what} needs the extra: run pip install ".[{extra}]" in the checkout')


def make_fields_error(file: Path, error: "ValidationError", within: str = "") -> DataError:
    """Return an error with a `Problem` for each field of `file` that pydantic refused.

    Each problem's key is the dotted path of the field, with `within` in front.
    """
    problems = []
    for fault in error.errors():
        field_path = ".".join(map(str, fault["loc"]))
        problems.append(Problem(file, fault["msg"], within + field_path))
    return DataError(*problems)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line that called into this package."""
    stack_level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{PACKAGE}."):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)


def as_plain_scalar(value: Any) -> Any:
    """Return the Python value in a NumPy scalar, 0-d array or 0-d tensor. Return anything else unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def as_whole_number(name: str, value: object, minimum: int | None = 1) -> int:
    """Return the argument called `name` as a built-in int, or raise `UsageError`.

    NumPy numbers, 0-d arrays and whole floats such as 30.0 are accepted. Booleans and text are not.
    """
    number = as_plain_scalar(value)
    if _is_whole(number) and (minimum is None or number >= minimum):
        return int(number)
    bound = "" if minimum is None else f" of at least {minimum}"
    raise UsageError(f"{name} must be a whole number{bound}, not {value!r}")


def _is_whole(number: object) -> bool:
    if isinstance(number, bool) or not isinstance(number, Real):
        return False
    try:
        return number == math.floor(number)
    except (ValueError, OverflowError):  # The number is NaN or infinite.
        return False


def as_flag(name: str, value: Any) -> bool:
    """Return the argument called `name` as a built-in bool, or raise `UsageError`.

    None, 0, 1 and arrays of one such value are accepted. Text is not, since "false" would be true.
    """
    is_array_of_one = getattr(value, "shape", None) == (1,)
    flag = as_plain_scalar(value[0] if is_array_of_one else value)
    is_zero_or_one = isinstance(flag, Real) and flag in (0, 1)
    if flag is None or is_zero_or_one:
        return bool(flag)
    raise UsageError(f"{name} must be True or False, not {value!r}")


def as_path(name: str, value: object) -> Path:
    """Return the argument called `name` as a `Path` with `~` expanded, or raise `UsageError`."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be a path, not {value!r}")
    return Path(value).expanduser()
