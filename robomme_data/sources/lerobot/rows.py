"""Read the rows of one episode from Parquet files that may hold thousands of episodes."""

from collections.abc import Generator, Iterator, Sequence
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
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.checks import require_length
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.parquet import (
    has_bytes,
    is_list,
    is_number,
    open_parquet,
    read_episode_numbers,
)

_IMAGES_PER_BATCH = 16
_MAX_VALUES_PER_ROW = 4096  # A wider column is a picture or a point cloud, and not a label.

# Some files have only one row group. Without a cache, it would be read again for each of its episodes.
_row_groups = BoundedCache[pa.Table](64 << 20, lambda table: table.nbytes)


@dataclass(frozen=True)
class _RowsInGroup:
    """The positions of an episode's rows in one row group of a file."""

    file: File
    row_group: int
    positions: NDArray[np.intp]


class SourceRows:
    """The rows of one episode.

    Args:
        files: The tables that have the rows, in order.
        number: The `episode_index` of the rows to read. With None, all rows are read. That is right for a
            file of one episode, whose rows may still have the number from before a renumbering.
        name: How errors name the episode, such as "episode 3".

    Attributes:
        table: The rows, without the bulky columns.
        bulky_columns: The columns of bytes or of very wide rows. Only `read_images` reads such a column.
    """

    def __init__(self, files: Sequence[File], number: int | None, name: str) -> None:
        self._first_file = files[0]
        self._name = name
        self._locations: list[_RowsInGroup] = []
        self.bulky_columns: set[str] = set()

        tables = [table for file in files for table in self._read_file(file, number)]
        if not tables:
            advice = "Download data/ and meta/ from the same revision."
            raise self.make_error("", "the file has no rows of this episode", advice)
        try:
            self.table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise self.make_error("", f"its rows continue in a table with other columns ({error})") from error

    def __len__(self) -> int:
        return sum(len(location.positions) for location in self._locations)

    def __contains__(self, column: str) -> bool:
        return column in self.table.column_names

    def make_error(self, column: str, cause: str, advice: str = "") -> DataError:
        """Return an error that names the file, the episode and, unless it is empty, the column."""
        key = f"{self._name}: {column}" if column else self._name
        return DataError(Problem(self._first_file.path, cause, key, advice))

    def get_values(self, column: str) -> list[Any]:
        """Return a column as Python values."""
        values: list[Any] = self._get_column(column).to_pylist()
        return values

    def get_numbers(self, column: str) -> NDArray[Any]:
        """Return a column of numbers as an array. A list of 7 numbers in each row gives shape (rows, 7)."""
        values = self._get_column(column)
        shape = [len(self)]
        while is_list(values.type) and not values.null_count:
            lengths = pc.unique(pc.list_value_length(values)).to_pylist()
            if len(lengths) != 1:
                raise self.make_error(
                    column, f"its rows have different lengths: {format_excerpt(sorted(lengths))}"
                )
            shape.append(lengths[0])
            values = values.flatten()
        if values.null_count:
            raise self.make_error(column, "a value is missing (null)")
        if not is_number(values.type):
            raise self.make_error(column, f"holds {values.type}, not numbers")
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)

    def get_scalars(self, column: str) -> NDArray[Any]:
        """Return one number for each row. Some writers store such a number as a list of one."""
        return self.get_numbers(column).reshape(len(self), -1)[:, 0]

    def get_timestamps(self) -> NDArray[np.float64]:
        """Return the time of each row in seconds. All are NaN if the column is missing or unusable."""
        try:
            return self.get_scalars("timestamp").astype(np.float64)
        except DataError:
            return np.full(len(self), np.nan)

    def read_images(self, column: str, start: int) -> Generator[bytes, None, None]:
        """Yield the images that are embedded in a column, from the step `start` on."""
        if column not in self.bulky_columns:
            raise self.make_error(column, "this column is missing, or holds no images")
        steps_to_skip = start
        for location in self._locations:
            positions = location.positions[steps_to_skip:].tolist()
            steps_to_skip = max(0, steps_to_skip - len(location.positions))
            for cell in self._read_cells(location, column, positions):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(content, bytes):
                    cause = "an image is not embedded in the file, and paths are not followed"
                    raise self.make_error(column, cause)
                yield content

    def _read_file(self, file: File, number: int | None) -> Iterator[pa.Table]:
        """Yield the episode's rows in each row group of a file, and record where they are."""
        make_error = partial(self.make_error, "")
        with open_parquet(file, self._name) as parquet:
            candidates = _find_row_groups(parquet.metadata, number)
            require_length(candidates.certain_rows, make_error, minimum=0)
            self.bulky_columns |= _find_bulky_columns(parquet)
            names = [name for name in parquet.schema_arrow.names if name not in self.bulky_columns]
            for row_group in candidates.row_groups:
                positions = self._find_positions(parquet, file, row_group, number)
                if len(positions) == 0:
                    continue
                self._locations.append(_RowsInGroup(file, row_group, positions))
                require_length(len(self), make_error)
                yield _read_row_group(parquet, file, row_group, names).take(positions)

    def _find_positions(
        self, parquet: Any, file: File, row_group: int, number: int | None
    ) -> NDArray[np.intp]:
        if number is None:
            return np.arange(parquet.metadata.row_group(row_group).num_rows)
        table = _read_row_group(parquet, file, row_group, [EPISODE_INDEX])
        return np.flatnonzero(read_episode_numbers(table, file, self._name) == number)

    def _read_cells(self, location: _RowsInGroup, column: str, positions: Sequence[int]) -> Iterator[Any]:
        """Yield the cells at these rising positions. Only a few cells are in memory at a time."""
        with open_parquet(location.file, self._name) as parquet:
            if column not in parquet.schema_arrow.names:
                raise self.make_error(column, f"this column is missing in {location.file.path.name}")
            batches = parquet.iter_batches(
                _IMAGES_PER_BATCH, [location.row_group], [column], use_threads=False
            )
            cells = (cell for batch in batches for cell in batch.column(0))
            next_position = 0
            for position in positions:
                cells_to_skip = position - next_position
                yield next(islice(cells, cells_to_skip, None)).as_py()
                next_position = position + 1

    def _get_column(self, name: str) -> pa.Array:
        if name in self.bulky_columns and name not in self:
            cause = f"is not read, because it holds bytes or over {_MAX_VALUES_PER_ROW:,} values a row"
            raise self.make_error(name, cause)
        if name not in self:
            raise self.make_error(name, "this column is missing")
        values = self.table[name].combine_chunks()
        return values.storage if isinstance(values, pa.ExtensionArray) else values


@dataclass(frozen=True)
class _CandidateGroups:
    """The row groups that may have rows of an episode, and how many rows it has at least."""

    row_groups: list[int]
    certain_rows: int


def _find_row_groups(footer: Any, number: int | None) -> _CandidateGroups:
    """Use the statistics in a file's footer to skip the row groups that cannot have the episode."""
    all_row_groups = list(range(footer.num_row_groups))
    if number is None:
        return _CandidateGroups(all_row_groups, footer.num_rows)
    column_paths = [footer.schema.column(position).path for position in range(footer.num_columns)]
    if EPISODE_INDEX not in column_paths:
        return _CandidateGroups(all_row_groups, 0)

    column = column_paths.index(EPISODE_INDEX)
    row_groups = []
    certain_rows = 0
    for row_group in all_row_groups:
        statistics = footer.row_group(row_group).column(column).statistics
        has_range = statistics is not None and statistics.has_min_max and isinstance(statistics.min, int)
        if not has_range or statistics.min <= number <= statistics.max:
            row_groups.append(row_group)
        if has_range and statistics.min == number == statistics.max:
            certain_rows += footer.row_group(row_group).num_rows
    return _CandidateGroups(row_groups, certain_rows)


def _read_row_group(parquet: Any, file: File, row_group: int, names: list[str]) -> pa.Table:
    cache_key = (file.readable, file.state, row_group, tuple(names))
    return _row_groups.get(cache_key, lambda: parquet.read_row_group(row_group, names, use_threads=False))


def _find_bulky_columns(parquet: Any) -> set[str]:
    """Return the columns that hold bytes, or that are too wide to be a label."""
    schema = parquet.schema_arrow
    bulky = {field.name for field in schema if has_bytes(field.type)}
    if parquet.metadata.num_row_groups == 0:
        return bulky
    first_group = parquet.metadata.row_group(0)
    for position in range(first_group.num_columns):
        chunk = first_group.column(position)
        if chunk.num_values > _MAX_VALUES_PER_ROW * first_group.num_rows:
            # The path is like "observation.cloud.list.element", and the column's name may have dots too.
            possible_names = [name for name in schema.names if chunk.path_in_schema.startswith(name)]
            bulky.add(max(possible_names, key=len))
    return bulky
