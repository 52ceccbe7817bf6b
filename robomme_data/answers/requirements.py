"""What an analysis needs of a dataset and of its arguments, and saying so where that is lacking."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from robomme_data.core.clocks import exact
from robomme_data.errors import DataError, Problem, UsageError

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

MIN_SCENES = 10  # with fewer, not even a perfect shortcut stands out from chance


class NotApplicableError(DataError):
    """Nothing is damaged, so an audit skips the check and gives the cause."""


def not_applicable(analysis: "Analysis", cause: str) -> NotApplicableError:
    return NotApplicableError(Problem(analysis.folder.path, cause))


def too_few_scenes(count: int) -> str:
    return f"n={count} is too few, as it takes {MIN_SCENES} scenes"


def share(name: str, value: object, minimum: float = 0) -> float:
    """`value` as a plain float between 0 and 1."""
    with suppress(UsageError):
        if minimum <= (number := float(exact(name, value))) < 1:
            return number
    raise UsageError(f"{name} must lie between {minimum:g} and 1, not {value!r}")


@contextmanager
def quiet_about_demo_data() -> Iterator[None]:
    """For opening the sibling of a folder that has already said that it is synthetic."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is synthetic demo data")
        yield
