"""Split the text of a CSV or JSON file into records of headings and values.

A spreadsheet may have saved the CSV with another separator, with a title above it, or with empty rows.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from robomme_data.core.errors import Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.comparison.result_file import NoResultsError, ResultFile
from robomme_data.evaluation.comparison.user_table.columns import (
    EPISODE,
    OUTCOME_COLUMNS,
    RUN_COLUMNS,
    SEED,
    TASK,
    find_column,
)

OUTCOME_ADVICE = "It needs a column named success, score or events."

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_MAX_HEADER_CHARACTERS = 100_000  # The csv module refuses a longer cell.
_TOTALS_LABEL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_START_OF_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")  # It matches `{`, `[{` and `[]`.


class TableRecord(NamedTuple):
    """One row of a CSV file, or one JSON object, as the file has it.

    Attributes:
        location: Where it is in the file, such as "line 7".
        fields: The heading and the value of each cell. A heading may come twice.
    """

    location: str
    fields: Sequence[tuple[str, Any]]


class _CsvHeader(NamedTuple):
    """The row of headings in a CSV file."""

    line_number: int
    separator: str
    headings: list[str]


def read_records(file: ResultFile, text: str) -> list[TableRecord]:
    """Return the records of a table, which may be CSV, JSON Lines or one JSON array."""
    if file.path.suffix in (".jsonl", ".ndjson") or _START_OF_JSON.match(text):
        return _read_json_records(file, text)
    return list(_read_csv_records(file, text))


def is_totals_label(text: str) -> bool:
    """Return whether a cell reads like the label of a row of totals, such as "Total" or "Mean:"."""
    return bool(_TOTALS_LABEL.fullmatch(text))


def _read_json_records(file: ResultFile, text: str) -> list[TableRecord]:
    try:
        content = _parse_json(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise file.make_error(f"not valid JSON ({error})") from error
        return list(_read_json_lines(file, text))
    if isinstance(content, list):
        return [_make_json_record(file, f"item {number}", item) for number, item in enumerate(content, 1)]
    return [_make_json_record(file, "line 1", content)]


def _read_json_lines(file: ResultFile, text: str) -> Iterator[TableRecord]:
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        location = f"line {line_number}"
        try:
            content = _parse_json(line)
        except (ValueError, RecursionError) as error:
            advice = "Write one object on each line, or one array of objects."
            raise file.make_error(f"not valid JSON ({error})", location, advice) from error
        yield _make_json_record(file, location, content)


def _parse_json(text: str) -> Any:
    """Parse JSON with each object as a tuple of its keys and values, so that a repeated key is not lost."""
    return json.loads(text, object_pairs_hook=tuple)


def _make_json_record(file: ResultFile, location: str, content: Any) -> TableRecord:
    if not isinstance(content, tuple):
        raise file.make_error(f"{format_excerpt(content)} is not an object", location)
    return TableRecord(location, content)


def _read_csv_records(file: ResultFile, text: str) -> Iterator[TableRecord]:
    lines = io.StringIO(text).readlines()
    header = _find_header(file, lines)
    width = len(header.headings)
    columns = [find_column(heading, file.options) for heading in header.headings]

    for location, cells in _split_into_cells(file, lines, header):
        # Files that were joined repeat their header.
        if not any(cells) or cells == header.headings:
            continue
        if any(cells[width:]):
            cause = f"has {len(cells)} cells under {width} headings"
            raise file.make_error(cause, location, f"Quote any cell that holds {header.separator!r}.")
        if width > 1 and _is_comment(cells):
            file.add_notice(f"{location} is a comment, so it is left out")
            continue
        if _looks_like_totals(columns, cells):
            advice = "Remove the row. If it is an episode, change the cell that reads like Total or Mean."
            raise file.make_error("looks like a row of totals", location, advice)
        yield TableRecord(location, list(zip(header.headings, cells, strict=False)))


def _split_into_cells(
    file: ResultFile, lines: list[str], header: _CsvHeader
) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each row below the header."""
    reader = csv.reader(lines[header.line_number :], delimiter=header.separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield f"line {header.line_number + reader.line_num}", [cell.strip() for cell in cells]
    except csv.Error as error:
        location = f"line {header.line_number + reader.line_num}"
        raise file.make_error(f"not valid CSV ({error})", location) from error


def _is_comment(cells: Sequence[str]) -> bool:
    filled_cells = [cell for cell in cells if cell]
    return len(filled_cells) == 1 and filled_cells[0].startswith("#")


def _looks_like_totals(columns: Sequence[str | None], cells: Sequence[str]) -> bool:
    """Return whether a row starts with a word such as "Total", or has one for its seed or episode."""
    filled = [(column, cell) for column, cell in zip(columns, cells, strict=False) if cell]
    if any(column in (SEED, EPISODE) and is_totals_label(cell) for column, cell in filled):
        return True
    first_column, first_cell = filled[0]
    if not is_totals_label(first_cell):
        return False
    # A policy may be named "mean". Then its rows name their task and scene, as all other rows do.
    empty_columns = set(columns) - {column for column, _ in filled}
    is_complete = empty_columns.isdisjoint((TASK, SEED, EPISODE))
    return not (first_column in (TASK, *RUN_COLUMNS) and is_complete)


def _find_header(file: ResultFile, lines: list[str]) -> _CsvHeader:
    """Return the first line, with the separator, that has the most known headings.

    The first line with any known heading may be wrong, since a title above the table may read "Score".
    """
    best_header = None
    best_rank = (0, 0)
    for line_number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            reader = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True)
            headings = [cell.strip() for cell in next(reader)]
            known_columns = {find_column(heading, file.options) for heading in headings} - {None}
            rank = (len(known_columns), len(headings))
            if known_columns.intersection(OUTCOME_COLUMNS) and rank > best_rank:
                best_header = _CsvHeader(line_number, separator, headings)
                best_rank = rank
    if best_header is None:
        raise NoResultsError(Problem(file.path, "no header row found", advice=OUTCOME_ADVICE))
    return best_header
