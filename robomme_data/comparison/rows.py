"""The rows of a results table, however a spreadsheet or a script saved them."""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.core.wording import excerpt
from robomme_data.errors import DataError, Problem

TASK, SUITE, CUE_ORDER, SUCCESS, SCORE, EVENTS = "task", "suite", "cue_order", "success", "score", "events"
FILE, SEED, EPISODE, DIFFICULTY, ERROR = "file", "seed", "episode", "difficulty", "error"
RUN_COLUMNS = (  # each tells one evaluation from another
    *("policy", "model", "method", "agent", "algorithm", "variant", "checkpoint"),
    *("config", "experiment", "run", "train_seed"),
)

_OUTCOMES = {SUCCESS, SCORE, EVENTS}
_NAMED = (SEED, EPISODE, DIFFICULTY, ERROR, *RUN_COLUMNS)
_COLUMNS = {
    **{name.replace("_", "") + ending: name for name in _NAMED for ending in ("", "name", "id")},
    **{name.replace("_", ""): name for name in (TASK, SUITE, CUE_ORDER, *_OUTCOMES)},
    **dict.fromkeys(("issuccess", "succeeded"), SUCCESS),
    **dict.fromkeys(("episodeindex", "episodeidx", "episodenumber"), EPISODE),
    **dict.fromkeys(("envseed", "evalseed", "episodeseed"), SEED),
    "taskname": TASK,
    "ckpt": "checkpoint",
    "taskconfig": "config",
    "trainingseed": "train_seed",
}
_DELIMITERS = ",;\t|"
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_TRUE = ("true", "yes", "y", "t", "success", "wahr", "vrai", "verdadero", "vero")
_FALSE = ("false", "no", "n", "f", "fail", "failure", "falsch", "faux", "falso")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MAX_BYTES = 256 << 20
_NEEDS = "It needs a column named success, score or events."


class NoResultsError(DataError):
    """The file is about something else."""


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, Any]  # by our name of the column, without the empty ones

    def error(self, cause: str, advice: str = "") -> DataError:
        return DataError(Problem(self.path, cause, f"line {self.line}", advice))

    def text(self, column: str) -> str:
        return " ".join(str(self.cells.get(column, "")).split())

    def words(self, column: str) -> list[str]:
        """Of a JSON list, or of a cell that lists them in any way."""
        value = self.cells.get(column, "")
        return re.findall(r"\w+", " ".join(map(str, value)) if isinstance(value, list) else str(value))

    def number(self, column: str) -> float | None:
        if column not in self.cells:
            return None
        text = self.text(column)
        if _GROUPED.fullmatch(text):
            raise self.error(f"the comma in {column} {text} could mark decimals or thousands", "Use a point.")
        if not _NUMBER.fullmatch(text):
            raise self.error(f"{column} is {excerpt(text)}, not a number")
        return float(text.replace(",", "."))

    def flag(self, column: str) -> bool | None:
        if column not in self.cells:
            return None
        text = self.text(column).casefold()
        if text in _TRUE or text in _FALSE:
            return text in _TRUE
        if _NUMBER.fullmatch(text) and (number := self.number(column)) in (0, 1):
            return bool(number)
        raise self.error(f"{column} is {excerpt(self.text(column))}", "Write true or false, or 1 or 0.")

    @property
    def has_error(self) -> bool:
        """Whether the episode broke down. A number such as 0.03 is a measurement, not a breakdown."""
        text = self.text(ERROR).casefold()
        if _NUMBER.fullmatch(text):
            return float(text.replace(",", ".")) == 1
        return text not in ("", "ok", *_FALSE) or self.text(SUCCESS).casefold() == ERROR


def read_rows(path: Path, text: str) -> list[Row]:
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text)
    rows = [_row(path, *found) for found in (_json_records if is_json else _csv_records)(path, text)]
    if not rows:
        raise NoResultsError(Problem(path, "holds no episode"))
    if not any(_OUTCOMES & row.cells.keys() for row in rows):
        raise NoResultsError(rows[0].error("gives neither success nor score", _NEEDS).problems[0])
    return rows


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise DataError(Problem(path, f"cannot be read ({error.strerror})")) from error
    if len(content) > _MAX_BYTES:
        raise DataError(Problem(path, f"holds more than {_MAX_BYTES:,} bytes, too many for a results file"))
    if content.startswith(_WORKBOOKS):
        raise DataError(Problem(path, "is a workbook or an archive", advice="Save the sheet as CSV."))
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")  # Excel's plain "CSV" on Windows
    text = unicodedata.normalize("NFC", text)
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "")).rstrip("\x1a\0")


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading.casefold()))


def _row(path: Path, line: int, pairs: list[tuple[str, Any]]) -> Row:
    row = Row(path, line, {})
    for heading, value in pairs:
        name = _column(heading)
        if not (name and _is_given(name, value)) or row.cells.setdefault(name, value) == value:
            continue
        if name not in _NAMED:
            raise row.error(f"two columns give the {name}, and they differ", "Keep one.")
        row.cells[name] = f"{row.cells[name]} {value}"  # such as a policy's name and its id
    return row


def _is_given(column: str, value: object) -> bool:
    if column in RUN_COLUMNS:  # a policy may well be called "none"
        return value is not None and bool(str(value).strip())
    # An episode in which nothing happened has no events, which is a result.
    return str(value).strip().casefold() not in _MISSING or (column, value) == (EVENTS, "")


def _json_records(path: Path, text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """JSON Lines, objects spread over several lines, or one array of objects."""
    decoder, between = json.JSONDecoder(object_pairs_hook=tuple), re.compile(r"[\s,\[\]]*")
    position, line = 0, 1
    while (gap := between.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            record, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise Row(path, line, {}).error(f"not valid JSON ({error})") from error
        if not isinstance(record, tuple):
            raise Row(path, line, {}).error(f"{excerpt(record)} is not an object")
        yield line, list(record)
        line += text.count("\n", gap.end(), position)


def _csv_records(path: Path, text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _find_header(path, lines)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in ([cell.strip() for cell in record] for record in reader):
            line, filled = start + 1 + reader.line_num, [cell for cell in cells if cell]
            if not filled or cells == header:
                continue
            if any(cells[len(header) :]):
                cause = f"has {len(cells)} cells under {len(header)} headings"
                raise Row(path, line, {}).error(cause, f"Quote any cell that holds {delimiter!r}.")
            if _SUMMARY.fullmatch(filled[0]) or (filled[0][0] == "#" and len(filled) == 1 < len(header)):
                warnings.warn(
                    f"{path}: line {line} is a summary or a comment, so it is left out.", stacklevel=1
                )
                continue
            yield line, list(zip(header, cells, strict=False))
    except csv.Error as error:
        raise Row(path, start + 1 + reader.line_num, {}).error(f"not valid CSV ({error})") from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Titles may stand above it, and one of them may read "Score", so the line with most known names wins."""
    best, found = 0, None
    for index, line in enumerate(lines[:50]):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:100_000].replace("\0", "")], delimiter=delimiter, skipinitialspace=True)
            )
            known = set(filter(None, map(_column, cells)))
            rank = len(known) * 1000 + len(cells) if known & _OUTCOMES else 0
            if rank > best:
                best, found = rank, (index, delimiter, [cell.strip() for cell in cells])
    if found is None:
        raise NoResultsError(Problem(path, "no header row found", advice=_NEEDS))
    return found
