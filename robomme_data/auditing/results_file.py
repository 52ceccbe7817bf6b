"""The results table's reader, under the names that the audit imports."""

from pathlib import Path

from robomme_data.comparison import rows
from robomme_data.comparison.rows import (
    CUE_ORDER,
    EPISODE,
    EVENTS,
    FILE,
    RUN_COLUMNS,
    SCORE,
    SEED,
    SUCCESS,
    SUITE,
    TASK,
    Row,
)

__all__ = [
    "CUE_ORDER",
    "EPISODE",
    "EVENTS",
    "FILE",
    "RUN_COLUMNS",
    "SCORE",
    "SEED",
    "SUCCESS",
    "SUITE",
    "TASK",
    "Row",
    "read_rows",
]


def read_rows(path: Path) -> list[Row]:
    return rows.read_rows(path, rows.read_text(path))
