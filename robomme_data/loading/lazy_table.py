"""A table for `datasets` that maps a record batch only while its rows are being read.

pyarrow takes some 20 kB for each batch that it holds, which for a whole benchmark is gigabytes. What this
class does not answer itself, such as a whole column, its base class answers by mapping every batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from datasets.table import MemoryMappedTable
from numpy.typing import NDArray

from robomme_data.storage.formats.arrow import ArrowStore

_Replay = tuple[str, tuple[Any, ...], dict[str, Any]]  # a method of `pa.Table`, and its arguments


@dataclass(frozen=True)
class Rows:
    """Some episodes' rows, one after the other. Iterating gives their record batches."""

    store: ArrowStore
    episodes: Sequence[int]

    @cached_property
    def _firsts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(self.store.info.episodes[episode].length for episode in self.episodes)])

    @property
    def count(self) -> int:
        return int(self._firsts[-1])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (batch for episode in self.episodes for batch in self.store.batches(episode))

    def between(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        while start < stop:
            position = int(self._firsts.searchsorted(start, side="right")) - 1
            step = start - int(self._firsts[position])
            batch = self.store.rest_of_batch(self.episodes[position], step).slice(0, stop - start)
            start += len(batch)
            yield batch

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.store, self.episodes)

    def __deepcopy__(self, memo: object) -> "Rows":
        return self


class LazyTable(MemoryMappedTable):  # type: ignore[misc]
    """The `span` of `rows`, after `changes` to their columns. `path` tells `datasets` where to cache."""

    def __init__(self, rows: Rows, path: str, span: range, changes: Sequence[_Replay] = ()) -> None:
        self._rows, self.path, self._span, self._changes = rows, path, span, changes
        self.replays = [("from_batches", (rows,), {}), ("slice", (span.start, len(span)), {}), *changes]

    @cached_property
    def table(self) -> pa.Table:
        return self._apply_replays(pa.Table, self.replays)

    @cached_property
    def schema(self) -> pa.Schema:
        return self._changed([next(self._rows.between(0, 1)).slice(0, 0)]).schema

    @property
    def column_names(self) -> list[str]:
        return list(self.schema.names)

    @property
    def num_columns(self) -> int:
        return len(self.schema)

    @property
    def num_rows(self) -> int:
        return len(self._span)

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_rows, self.num_columns

    def __len__(self) -> int:
        return self.num_rows

    def fast_slice(self, offset: int = 0, length: int | None = None) -> pa.Table:
        span = self._part(offset, length)
        return self._changed(self._rows.between(span.start, span.stop)) if span else self.schema.empty_table()

    def fast_gather(self, indices: Iterable[int]) -> pa.Table:
        rows = (self._span[index] for index in indices)
        return self._changed(batch for row in rows for batch in self._rows.between(row, row + 1))

    def to_reader(self, max_chunksize: int | None = None) -> pa.RecordBatchReader:
        tables = (self._changed([batch]) for batch in self._rows.between(self._span.start, self._span.stop))
        batches = (batch for table in tables for batch in table.to_batches(max_chunksize))
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def slice(self, offset: int = 0, length: int | None = None) -> "LazyTable":
        return LazyTable(self._rows, self.path, self._part(offset, length), self._changes)

    def select(self, columns: Iterable[str | int]) -> "LazyTable":
        return self._with("select", list(columns))

    def drop(self, columns: str | Iterable[str]) -> "LazyTable":
        return self._with("drop", [columns] if isinstance(columns, str) else list(columns))

    def rename_columns(self, names: Any) -> "LazyTable":
        return self._with("rename_columns", names.copy())

    def replace_schema_metadata(self, metadata: Any = None) -> "LazyTable":
        return self._with("replace_schema_metadata", metadata)

    def cast(self, schema: pa.Schema) -> "LazyTable":
        return self._with("cast", schema)

    def _with(self, method: str, argument: object) -> "LazyTable":
        return LazyTable(self._rows, self.path, self._span, [*self._changes, (method, (argument,), {})])

    def _part(self, offset: int, length: int | None) -> range:
        if offset < 0:
            raise IndexError("Offset must be non-negative")
        return self._span[offset:][: None if length is None else max(0, length)]

    def _changed(self, batches: Iterable[pa.RecordBatch]) -> pa.Table:
        return self._apply_replays(pa.Table.from_batches(batches), self._changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyTable, (self._rows, self.path, self._span, self._changes)

    def __deepcopy__(self, memo: object) -> "LazyTable":
        return self
