"""The failures that a user can expect, each printed without a traceback."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


@dataclass(frozen=True)
class Problem:
    """One fault in one file."""

    file: Path
    cause: str
    key: str = ""
    advice: str = ""

    def __str__(self) -> str:
        where = f"{self.file}: {self.key}" if self.key else f"{self.file}"
        return f"{where}: {self.cause}." + (f" {self.advice}" if self.advice else "")


class DataError(Exception):
    """Files cannot be read or written as asked.

    Args:
        problems: Every fault that was found. They are kept in `problems`.
    """

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        return "\n".join([f"{len(self.problems)} problems:", *(f"  {problem}" for problem in self.problems)])


class DatasetNotFoundError(DataError, FileNotFoundError):
    """No converted dataset answers to a name."""


class UsageError(ValueError):
    """An argument is wrong, whatever the files hold."""


def unknown_choice(what: str, value: object, valid: Iterable[object]) -> UsageError:
    return UsageError(f"unknown {what} {value!r}; choose from: {', '.join(map(str, valid))}")


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f'{what} needs the extra: run pip install ".[{extra}]" in the checkout')


def invalid_fields(file: Path, error: "ValidationError", within: str = "") -> DataError:
    """A problem for each fault that pydantic found, keyed by `within` and its field."""
    return DataError(
        *(Problem(file, each["msg"], within + ".".join(map(str, each["loc"]))) for each in error.errors())
    )


def plain_scalar(value: Any) -> Any:
    """The Python value of a NumPy scalar or of a 0-d array or tensor. Anything else is returned as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def whole_number(name: str, value: object, minimum: int | None = 1) -> int:
    """`value` as a plain int. NumPy numbers, 0-d arrays and whole floats count, but no boolean or text."""
    number = plain_scalar(value)
    if isinstance(number, Real) and not isinstance(number, bool):
        with suppress(ValueError, OverflowError):  # NaN and infinity
            whole = int(number.__trunc__())
            if number == whole and (minimum is None or whole >= minimum):
                return whole
    bound = "" if minimum is None else f" of at least {minimum}"
    raise UsageError(f"{name} must be a whole number{bound}, not {value!r}")


def true_or_false(name: str, value: Any) -> bool:
    """`value` as a plain bool. None, 0 and 1 count, but no text, since "false" would be true."""
    flag = plain_scalar(value[0] if getattr(value, "shape", None) == (1,) else value)
    if flag is None or (isinstance(flag, Real) and flag in (0, 1)):
        return bool(flag)
    raise UsageError(f"{name} must be True or False, not {value!r}")
