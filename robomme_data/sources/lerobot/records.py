"""Read the small tables in `meta/`, which may be Parquet, JSON Lines or JSON files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.parquet import open_parquet
from robomme_data.sources.text import parse_free_text, read_json, read_json_lines

_MAX_RECORDS = 2_000_000
_MAX_NUMBER = 1e12
_PANDAS_INDEX = "__index_level_0__"  # pandas stores an index without a name in this column.

# Every episode needs the same tables of texts.
_text_tables = BoundedCache[dict[int, Paraphrases]](4)


def read_records(file: File) -> Sequence[dict[str, Any]]:
    """Return the rows of a table as dicts. The statistics in a Parquet file are left out."""
    if file.path.suffix == ".parquet":
        with open_parquet(file, max_rows=_MAX_RECORDS) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            rows: list[dict[str, Any]] = parquet.read(names, use_threads=False).to_pylist()
        return rows

    with file.reading() as path:
        records: list[Any] = read_json_lines(path) if file.path.suffix == ".jsonl" else read_json(path, list)
    for record in records:
        if not isinstance(record, dict):
            raise DataError(Problem(file.path, f"has {format_excerpt(record)} where an object should be"))
    return records


def read_texts(file: File, column: str, *, by_position: bool = False) -> Mapping[int, Paraphrases]:
    """Return the text for each index in a table of tasks or subtasks.

    An index that has no text, or two different texts, is left out.

    Args:
        file: The table.
        column: "task" or "subtask". The indices are in `task_index` or `subtask_index`.
        by_position: Use the position of each row as its index, whatever index the row states.
    """
    cache_key = (file.readable, file.state, by_position)
    return _text_tables.get(cache_key, lambda: _read_texts(file, column, by_position=by_position))


def parse_number(value: Any) -> float | None:
    """Return `value` as a float, or None if it is not a number of a plausible size."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < _MAX_NUMBER else None  # The comparison is false for NaN too.


def parse_whole_number(value: Any) -> int | None:
    """Return `value` as an int, or None if it is not one of 0, 1, 2 and so on."""
    number = parse_number(value)
    if number is None or number < 0 or not number.is_integer():
        return None
    return int(number)


def _read_texts(file: File, column: str, *, by_position: bool) -> dict[int, Paraphrases]:
    texts_by_index: dict[int, set[Paraphrases]] = defaultdict(set)
    for position, record in enumerate(read_records(file)):
        text = record.get(column, record.get(_PANDAS_INDEX))
        index = position if by_position else parse_whole_number(record.get(f"{column}_index", position))
        if index is not None and text is not None:
            with suppress(ValueError):
                texts_by_index[index].add(parse_free_text(text))
    return {index: texts.pop() for index, texts in texts_by_index.items() if len(texts) == 1}
