"""Read the cells of a table as names, numbers and flags, however a spreadsheet wrote them."""

import re
from dataclasses import dataclass
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.comparison.result_file import NoResultsError, ResultFile
from robomme_data.evaluation.comparison.user_table.columns import (
    EPISODE,
    ERROR,
    EVENTS,
    IGNORED,
    LABEL_COLUMNS,
    OUTCOME_COLUMNS,
    RUN_COLUMNS,
    SEED,
    SUCCESS,
    TASK,
    TRAIN_SEED,
    find_column,
    simplify_heading,
)
from robomme_data.evaluation.comparison.user_table.records import OUTCOME_ADVICE, TableRecord, read_records

# These headings name the task only in a table that has no column `task`.
_FALLBACK_TASK_HEADINGS = ("taskid", "family")

_WORDS_FOR_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
# A spreadsheet writes TRUE and FALSE in the user's language.
_WORDS_FOR_TRUE = ("true", "yes", "y", "t", "success", "wahr", "vrai", "verdadero", "vero")
_WORDS_FOR_FALSE = ("false", "no", "n", "f", "fail", "failure", "falsch", "faux", "falso")

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)  # 7, 0.5, 0,5 or 1e-3
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,234


@dataclass(frozen=True)
class TableRow:
    """One row of a user's table.

    Attributes:
        file: The file that holds the row.
        location: Where the row is in the file, such as "line 7".
        cells: The values that are not empty. A known column is listed under its name in `COLUMNS`, and any
            other under its simplified heading.
    """

    file: ResultFile
    location: str
    cells: dict[str, Any]

    def make_error(self, cause: str, advice: str = "") -> DataError:
        """Return an error that names this row, for the caller to raise."""
        return self.file.make_error(cause, self.location, advice)

    def read_text(self, column: str) -> str:
        """Return a cell's text with single spaces, or "" if the cell is empty."""
        return " ".join(str(self.cells.get(column, "")).split())

    def read_name(self, column: str) -> str:
        """Return a cell's text, with "7.0" as "7". pandas writes a 7 so if its column has an empty cell."""
        return re.sub(r"^(\d+)[.,]0+$", r"\1", self.read_text(column))

    def read_words(self, column: str) -> list[str]:
        """Return the words of a JSON list, or of a cell that separates them in any way."""
        value = self.cells.get(column, "")
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return re.findall(r"\w+", text)

    def read_number(self, column: str) -> float | None:
        """Return a cell's number, which may have a decimal comma, or None if the cell is empty."""
        if column not in self.cells:
            return None
        text = self.read_text(column)
        if _AMBIGUOUS_NUMBER.fullmatch(text):
            cause = f"the comma in {column} {text} could mark decimals or thousands"
            raise self.make_error(cause, "Write decimals with a point, and thousands with no mark.")
        if not _NUMBER.fullmatch(text):
            raise self.make_error(f"{column} is {format_excerpt(text)}, not a number")
        return _parse_number(text)

    def read_flag(self, column: str) -> bool | None:
        """Return a cell as True or False, or None if the cell is empty."""
        if column not in self.cells:
            return None
        text = self.read_text(column)
        if text.casefold() in _WORDS_FOR_TRUE:
            return True
        if text.casefold() in _WORDS_FOR_FALSE:
            return False
        if _NUMBER.fullmatch(text) and self.read_number(column) in (0, 1):
            return self.read_number(column) == 1
        raise self.make_error(f"{column} is {format_excerpt(text)}", "Write true or false, or 1 or 0.")

    @property
    def has_error(self) -> bool:
        """Whether the row says that the evaluation of its episode had an error."""
        if any(self.read_text(column).casefold() == "error" for column in (SUCCESS, "status")):
            return True
        text = self.read_text(ERROR).casefold()
        if _NUMBER.fullmatch(text):
            return _parse_number(text) == 1  # Another number, such as 0.03, is a measurement.
        return text not in ("", "ok", *_WORDS_FOR_FALSE)


def read_rows(file: ResultFile, text: str) -> list[TableRow]:
    """Return the rows of a table, or raise `NoResultsError` if no row describes an episode."""
    rows = [_make_row(file, record) for record in read_records(file, text)]
    if not rows:
        raise NoResultsError(Problem(file.path, "holds no episode"))
    if not any(map(_is_episode, rows)):
        cause = "gives neither success nor score"
        raise NoResultsError(Problem(file.path, cause, rows[0].location, OUTCOME_ADVICE))
    return rows


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def _is_episode(row: TableRow) -> bool:
    if any(column in row.cells for column in OUTCOME_COLUMNS):
        return True
    # An episode with an error may have no outcome.
    names_an_episode = any(column in row.cells for column in (TASK, SEED, EPISODE))
    return names_an_episode and row.has_error


def _make_row(file: ResultFile, record: TableRecord) -> TableRow:
    cells: dict[str, Any] = {}
    for heading, value in record.fields:
        known_column = find_column(heading, file.options)
        column = known_column or simplify_heading(heading)
        if column == IGNORED or _is_empty(column, value):
            continue
        if column not in cells:
            cells[column] = value
        elif known_column and cells[column] != value:
            if column not in LABEL_COLUMNS:
                cause = f"two columns give the {column}, and they differ"
                raise file.make_error(cause, record.location, "Keep one.")
            cells[column] = f"{cells[column]} {value}"  # These are, for example, a policy's name and its id.

    for heading in _FALLBACK_TASK_HEADINGS:
        if heading in cells:
            cells.setdefault(TASK, cells[heading])
    return TableRow(file, record.location, cells)


def _is_empty(column: str, value: object) -> bool:
    if column == EVENTS and value == "":
        return False  # An episode in which nothing happened has no events, and that is a result.
    if column in (*RUN_COLUMNS, TRAIN_SEED):
        return value is None or not str(value).strip()  # A policy may well be named "none".
    return str(value).strip().casefold() in _WORDS_FOR_MISSING
