"""The rows of a results table, however a spreadsheet or a script saved them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import excerpt
from robomme_data.evaluation.comparison.episodes import BENCHMARK, CHECKPOINT
from robomme_data.evaluation.comparison.result_file import ResultFile

TASK, SUITE, SUCCESS, SCORE, EVENTS = "task", "suite", "success", "score", "events"
SEED, TRAIN_SEED, EPISODE, DIFFICULTY, ERROR = "seed", "train_seed", "episode", "difficulty", "error"
SPLIT, ANSWER, IGNORED = "split", "answer", "ignored"
RUN_COLUMNS = (
    *("policy", "model", "method", "agent", "algorithm", "variant", CHECKPOINT),
    *("config", "experiment", "run", "condition"),
)
SETTING_COLUMNS = (BENCHMARK, SPLIT, "max_steps", "action_space", "task_config")
TOTALS = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)

_OUTCOMES = (SUCCESS, SCORE, EVENTS)
_NAMED = (SEED, EPISODE, DIFFICULTY, ERROR, TRAIN_SEED, *RUN_COLUMNS)
COLUMNS = (TASK, SUITE, *_OUTCOMES, *_NAMED, *SETTING_COLUMNS, ANSWER, IGNORED)
_SPELLINGS = {
    **{name.replace("_", "") + ending: name for name in _NAMED for ending in ("name", "id")},
    **{name.replace("_", ""): name for name in COLUMNS},
    **dict.fromkeys(("issuccess", "succeeded"), SUCCESS),
    **dict.fromkeys(("episodeindex", "episodeidx", "episodenumber"), EPISODE),
    **dict.fromkeys(("envseed", "evalseed", "episodeseed"), SEED),
    **dict.fromkeys(("steplimit", "maxepisodesteps"), "max_steps"),
    "taskname": TASK,
    "ckpt": CHECKPOINT,
    "trainingseed": TRAIN_SEED,
}
_OTHER_TASK_HEADINGS = ("taskid", "family")  # they name the task only where no column is called task
_DELIMITERS = ",;\t|"
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_TRUE = ("true", "yes", "y", "t", "success", "wahr", "vrai", "verdadero", "vero")
_FALSE = ("false", "no", "n", "f", "fail", "failure", "falsch", "faux", "falso")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NEEDS = "It needs a column named success, score or events."


class NoResultsError(DataError):
    """The file is about something else."""


@dataclass(frozen=True)
class Row:
    file: ResultFile
    line: int
    cells: dict[str, Any]  # by our name of the column, else by its `plain_heading`; without the empty ones

    def error(self, cause: str, advice: str = "") -> DataError:
        return self.file.error(cause, f"line {self.line}", advice)

    def text(self, column: str) -> str:
        return " ".join(str(self.cells.get(column, "")).split())

    def name(self, column: str) -> str:
        """The text of a cell that may be a whole number. pandas writes 7 as 7.0 beside an empty cell."""
        return re.sub(r"^(\d+)[.,]0+$", r"\1", self.text(column))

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
        if ERROR in (self.text(SUCCESS).casefold(), self.text("status").casefold()):
            return True
        text = self.text(ERROR).casefold()
        if _NUMBER.fullmatch(text):
            return float(text.replace(",", ".")) == 1
        return text not in ("", "ok", *_FALSE)


def read_rows(file: ResultFile, text: str) -> list[Row]:
    is_json = file.path.suffix in (".jsonl", ".ndjson") or re.match(r"\s*(\{|\[\s*[{\]])", text)
    records = list(_json_records(file, text) if is_json else _csv_records(file, text))
    if not records:
        raise NoResultsError(Problem(file.path, "holds no episode"))
    rows = [_row(file, line, pairs) for line, pairs in records]
    if not any(map(_is_episode, rows)):
        raise NoResultsError(rows[0].error("gives neither success nor score", _NEEDS).problems[0])
    return rows


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _is_episode(row: Row) -> bool:
    """An episode that broke down may have no outcome."""
    is_named = SEED in row.cells or EPISODE in row.cells or TASK in row.cells
    return any(column in row.cells for column in _OUTCOMES) or (is_named and row.has_error)


def _column(file: ResultFile, heading: str) -> str | None:
    plain = plain_heading(heading)
    return file.options.columns.get(plain) or _SPELLINGS.get(plain)


def _row(file: ResultFile, line: int, pairs: list[tuple[str, Any]]) -> Row:
    row = Row(file, line, {})
    for heading, value in pairs:
        column = _column(file, heading)
        name = column or plain_heading(heading)
        if name == IGNORED or not _is_given(name, value):
            continue
        if row.cells.setdefault(name, value) == value or not column:
            continue
        if name not in _NAMED:
            raise row.error(f"two columns give the {name}, and they differ", "Keep one.")
        row.cells[name] = f"{row.cells[name]} {value}"  # such as a policy's name and its id
    for heading in _OTHER_TASK_HEADINGS:
        if heading in row.cells:
            row.cells.setdefault(TASK, row.cells[heading])
    return row


def _is_given(column: str, value: object) -> bool:
    if column in (*RUN_COLUMNS, TRAIN_SEED):  # a policy may well be called "none"
        return value is not None and bool(str(value).strip())
    # An episode in which nothing happened has no events, which is a result.
    return str(value).strip().casefold() not in _MISSING or (column, value) == (EVENTS, "")


def _json_records(file: ResultFile, text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """Read one array of objects, one object, or JSON Lines."""
    try:
        content = json.loads(text, object_pairs_hook=tuple)
        values = dict(enumerate(content if isinstance(content, list) else [content], 1))
    except (ValueError, RecursionError):
        values = {}
        for line, entry in enumerate(text.split("\n"), 1):
            try:
                if entry.strip():
                    values[line] = json.loads(entry, object_pairs_hook=tuple)
            except (ValueError, RecursionError) as error:
                raise Row(file, line, {}).error(f"not valid JSON ({error})") from error
    for line, record in values.items():
        if not isinstance(record, tuple):
            raise Row(file, line, {}).error(f"{excerpt(record)} is not an object")
        yield line, list(record)


def _csv_records(file: ResultFile, text: str) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _find_header(file, lines)
    columns = [_column(file, heading) for heading in header]
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in ([cell.strip() for cell in record] for record in reader):
            line, filled = start + 1 + reader.line_num, [cell for cell in cells if cell]
            if not filled or cells == header:
                continue
            if any(cells[len(header) :]):
                cause = f"has {len(cells)} cells under {len(header)} headings"
                raise Row(file, line, {}).error(cause, f"Quote any cell that holds {delimiter!r}.")
            is_comment = filled[0][0] == "#" and len(filled) == 1 < len(header)
            if is_comment:
                file.notice(f"line {line} is a comment, so it is left out")
                continue
            if _is_totals(columns, cells):
                raise Row(file, line, {}).error("looks like a row of totals", "Remove the row.")
            yield line, list(zip(header, cells, strict=False))
    except csv.Error as error:
        raise Row(file, start + 1 + reader.line_num, {}).error(f"not valid CSV ({error})") from error


def _is_totals(columns: Sequence[str | None], cells: Sequence[str]) -> bool:
    """Whether a row sums up the others. A policy may be named "mean", but its rows look like all others."""
    filled = [(column, cell) for column, cell in zip(columns, cells, strict=False) if cell]
    if any(column in (SEED, EPISODE) and TOTALS.fullmatch(cell) for column, cell in filled):
        return True
    if not (filled and TOTALS.fullmatch(filled[0][1])):
        return False
    scene = [cell for column, cell in zip(columns, cells, strict=False) if column in (TASK, SEED, EPISODE)]
    return not (filled[0][0] in (TASK, *RUN_COLUMNS) and all(scene))


def _find_header(file: ResultFile, lines: list[str]) -> tuple[int, str, list[str]]:
    """Titles may stand above it, and one of them may read "Score", so the line with most known names wins."""
    best, found = 0, None
    for index, line in enumerate(lines[:50]):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:100_000].replace("\0", "")], delimiter=delimiter, skipinitialspace=True)
            )
            known = {_column(file, cell) for cell in cells} - {None}
            rank = len(known) * 1000 + len(cells) if known.intersection(_OUTCOMES) else 0
            if rank > best:
                best, found = rank, (index, delimiter, [cell.strip() for cell in cells])
    if found is None:
        raise NoResultsError(Problem(file.path, "no header row found", advice=_NEEDS))
    return found
