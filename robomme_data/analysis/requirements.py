"""Saying that a data set lacks what an analysis needs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from robomme_data.core.errors import DataError, Problem

if TYPE_CHECKING:
    from robomme_data.analysis.analysis import Analysis


class NotApplicableError(DataError):
    """Nothing is damaged, so an audit skips the check and gives the cause."""


def not_applicable(analysis: "Analysis", cause: str) -> NotApplicableError:
    return NotApplicableError(Problem(analysis.folder.path, cause))


@contextmanager
def quiet_about_demo_data() -> Iterator[None]:
    """For opening the sibling of a folder that has already said that it is synthetic."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is synthetic demo data")
        yield
