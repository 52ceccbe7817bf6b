"""One episode's rows in a Parquet file that may hold thousands, and its frames there or in a video."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.columns import EPISODE_INDEX
from robomme_data.core.episode import StoredFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import excerpt
from robomme_data.sources.checks import require_length
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.metadata import open_parquet

_IMAGES_A_BATCH = 16
_MAX_VALUES_A_ROW = 4096  # a wider column is a picture or a point cloud, not a label

# Some files are one row group, which would otherwise be read again for each of its episodes.
_row_groups = BoundedCache[pa.Table](64 << 20, lambda table: table.nbytes)


@dataclass(frozen=True)
class _Run:
    """An episode's rows in one row group."""

    file: File
    group: int
    positions: NDArray[np.intp]


class Rows:
    """Without `number`, all rows of the file: one with a file of its own may have been renumbered."""

    def __init__(self, files: Sequence[File], number: int | None, name: str) -> None:
        self.file, self.name = files[0], name
        self.bulky: set[str] = set()  # pictures and the like, which `table` lacks
        self._runs: list[_Run] = []
        parts = [part for file in files for part in self._read_parts(file, number)]
        if not parts:
            raise self.error("", "holds no rows of it", "Download the data and meta/ from one revision.")
        try:
            self.table = pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise self.error("", f"its rows go on in a table with other columns ({error})") from error

    def _read_parts(self, file: File, number: int | None) -> Iterator[pa.Table]:
        with open_parquet(file, self.name) as parquet:
            groups, certain_rows = _groups_with(parquet.metadata, number)
            require_length(certain_rows, partial(self.error, ""), minimum=0)
            self.bulky |= _bulky_columns(parquet)
            names = [name for name in parquet.schema_arrow.names if name not in self.bulky]
            for group in groups:
                read = partial(parquet.read_row_group, group, use_threads=False)
                key = file.readable, file.state, group
                if number is None:
                    positions = np.arange(parquet.metadata.row_group(group).num_rows)
                else:
                    numbers = _row_groups.get((*key, EPISODE_INDEX), partial(read, [EPISODE_INDEX]))
                    positions = np.flatnonzero(read_episode_numbers(numbers, file, self.name) == number)
                if len(positions):
                    self._runs.append(_Run(file, group, positions))
                    require_length(len(self), partial(self.error, ""))
                    yield _row_groups.get(key, partial(read, names)).take(positions)

    def __len__(self) -> int:
        return sum(len(run.positions) for run in self._runs)

    def __contains__(self, column: str) -> bool:
        return column in self.table.column_names

    def error(self, column: str, cause: str, advice: str = "") -> DataError:
        return DataError(Problem(self.file.path, cause, f"{self.name}: {column}".removesuffix(": "), advice))

    def values(self, column: str) -> list[Any]:
        values: list[Any] = self._column(column).to_pylist()
        return values

    def numbers(self, column: str) -> NDArray[Any]:
        """A row per step, and an axis for each level of lists."""
        values, shape = self._column(column), [len(self)]
        while not values.null_count and _is_list(values.type):
            lengths = pc.unique(pc.list_value_length(values)).to_pylist()
            if len(lengths) != 1:
                raise self.error(column, f"its rows hold {excerpt(sorted(lengths))} numbers, not one count")
            values, shape = values.flatten(), shape + lengths
        if values.null_count:
            raise self.error(column, "a value is missing (null)")
        if not is_number(values.type):
            raise self.error(column, f"holds {values.type}, not numbers")
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)

    def timestamps(self) -> NDArray[np.float64]:
        """Return each row's time in seconds. All are NaN where the column is missing or unusable."""
        try:
            return self.numbers("timestamp").reshape(len(self), -1)[:, 0].astype(np.float64)
        except DataError:
            return np.full(len(self), np.nan)

    def images(self, column: str, start: int) -> Generator[bytes, None, None]:
        """Read the embedded images, from a step on."""
        if column not in self.bulky:
            raise self.error(column, "this column is missing, or holds no images")
        for run in self._runs:
            positions = run.positions[start:].tolist()
            start = max(0, start - len(run.positions))
            for image in self._cells(run, column, positions):
                content = image.get("bytes") if isinstance(image, dict) else image
                if not isinstance(content, bytes):
                    raise self.error(
                        column, "an image is not embedded in the file, and paths are not followed"
                    )
                yield content

    def _cells(self, run: _Run, column: str, positions: Sequence[int]) -> Iterator[Any]:
        with open_parquet(run.file, self.name) as parquet:
            if column not in parquet.schema_arrow.names:
                raise self.error(column, f"this column is missing in {run.file.path.name}")
            batches = parquet.iter_batches(_IMAGES_A_BATCH, [run.group], [column], use_threads=False)
            cells = (cell for batch in batches for cell in batch[0])
            passed = 0
            for position in positions:
                yield next(islice(cells, position - passed, None)).as_py()
                passed = position + 1

    def _column(self, name: str) -> pa.Array:
        if name not in self:
            wide = f"is not read, as it holds bytes or over {_MAX_VALUES_A_ROW:,} values a row"
            raise self.error(name, wide if name in self.bulky else "this column is missing")
        values = self.table[name].combine_chunks()
        return values.storage if isinstance(values, pa.ExtensionArray) else values


def read_indices(table: pa.Table | pa.RecordBatch, name: str) -> NDArray[np.int64]:
    """Read a column of whole numbers, with -1 for each that is missing."""
    if name not in table.column_names:
        return np.full(len(table), -1)
    values = table[name]
    while _is_list(values.type):  # as some writers store LeRobot's shape (1,)
        values = pc.list_element(values, 0)
    return np.asarray(values.cast(pa.int64()).fill_null(-1))


def read_episode_numbers(table: pa.Table | pa.RecordBatch, file: File, key: str = "") -> NDArray[np.int64]:
    numbers = read_indices(table, EPISODE_INDEX)
    if EPISODE_INDEX not in table.column_names or (numbers < 0).any():
        raise DataError(Problem(file.path, f"a row has no {EPISODE_INDEX}", key))
    return numbers


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _bulky_columns(parquet: Any) -> set[str]:
    """Those of bytes, and those too wide to be a label."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(holds_bytes(field.type) for field in kind)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    schema, metadata = parquet.schema_arrow, parquet.metadata
    bulky = {field.name for field in schema if holds_bytes(field.type)}
    if metadata.num_row_groups:
        group = metadata.row_group(0)
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.num_values > _MAX_VALUES_A_ROW * group.num_rows:
                bulky.add(
                    max((name for name in schema.names if chunk.path_in_schema.startswith(name)), key=len)
                )
    return bulky


def _groups_with(metadata: Any, number: int | None) -> tuple[list[int], int]:
    """Find from the footer the row groups that may hold the episode, and how many rows it has at least."""
    every_group = list(range(metadata.num_row_groups))
    if number is None:
        return every_group, metadata.num_rows
    paths = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
    if EPISODE_INDEX not in paths:
        return every_group, 0
    groups, certain_rows = [], 0
    for group in every_group:
        known = metadata.row_group(group).column(paths.index(EPISODE_INDEX)).statistics
        if not (known and known.has_min_max and isinstance(known.min, int)):
            groups.append(group)
        elif known.min <= number <= known.max:
            groups.append(group)
            if known.min == known.max:
                certain_rows += metadata.row_group(group).num_rows
    return groups, certain_rows


class InOrder:
    """Reads a stream of frames by position. It starts the stream again only where a read does not go on."""

    def __init__(self, frames_from: Callable[[int], Generator[StoredFrame, None, None]]) -> None:
        self._frames_from = frames_from
        self._frames, self._position = frames_from(0), 0
        self._first: Sequence[StoredFrame] = ()

    def read(self, start: int, stop: int) -> Sequence[StoredFrame]:
        if start == 0 and self._position == 1:  # the first frame is looked at before all are read
            return [*self._first, *self.read(1, stop)]
        if start != self._position:
            self.close()
            self._frames = self._frames_from(start)
        self._position = -1  # a stream that raises is over
        frames = list(islice(self._frames, stop - start))
        self._position, self._first = stop, frames[:1]
        return frames

    def close(self) -> None:
        self._frames.close()
