"""One episode's rows in a Parquet file that may hold thousands, and its frames there or in a video."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robomme_data.columns import EPISODE_INDEX
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.wording import excerpt
from robomme_data.episode import StoredFrame
from robomme_data.errors import DataError, Problem
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.metadata import open_parquet

_IMAGES_A_BATCH = 16
_MAX_VALUES_A_ROW = 4096  # a wider column is a picture or a point cloud, not a label

# Some files are one row group, which would otherwise be read again for each of its episodes.
_row_groups = BoundedCache[pa.Table](64 << 20, lambda table: table.nbytes)


@dataclass(frozen=True)
class _Run:
    """Consecutive rows of one row group."""

    group: int
    start: int
    count: int


class Rows:
    """Without `number`, all rows of the file: one with a file of its own may have been renumbered."""

    def __init__(self, file: File, number: int | None, name: str) -> None:
        self.file, self.name = file, name
        with open_parquet(file, name) as parquet:
            schema = parquet.schema_arrow
            if number is not None and EPISODE_INDEX not in schema.names:
                raise self.error(EPISODE_INDEX, "this column is missing")
            self.bulky = _bulky_columns(parquet)  # pictures and the like, which `table` lacks
            names = [name for name in schema.names if name not in self.bulky]
            self._runs: list[_Run] = []
            parts = [schema.empty_table().select(names)]
            for group in _groups_with(parquet.metadata, number):
                table = _row_groups.get(
                    (file.readable, file.state, group),
                    lambda: parquet.read_row_group(group, names, use_threads=False),  # noqa: B023
                )
                if run := self._run_in(table, group, number):
                    self._runs.append(run)
                    parts.append(table.slice(run.start, run.count))
        self.table = pa.concat_tables(parts[1:] or parts)

    def __len__(self) -> int:
        return sum(run.count for run in self._runs)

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

    def images(self, column: str, start: int) -> Generator[bytes, None, None]:
        """The embedded ones, from a step on."""
        with open_parquet(self.file, self.name) as parquet:
            if column not in self.bulky:
                raise self.error(column, "this column is missing, or holds no images")
            for run in self._runs:
                skipped, start = min(start, run.count), max(0, start - run.count)
                batches = parquet.iter_batches(_IMAGES_A_BATCH, [run.group], [column], use_threads=False)
                cells = (cell for batch in batches for cell in batch[0])
                for cell in islice(cells, run.start + skipped, run.start + run.count):
                    image = cell.as_py()
                    image = image.get("bytes") if isinstance(image, dict) else image
                    if not isinstance(image, bytes):
                        raise self.error(
                            column, "an image is not embedded in the file, and paths are not followed"
                        )
                    yield image

    def _column(self, name: str) -> pa.Array:
        if name not in self:
            wide = f"is not read, as it holds bytes or over {_MAX_VALUES_A_ROW:,} values a row"
            raise self.error(name, wide if name in self.bulky else "this column is missing")
        values = self.table[name].combine_chunks()
        return values.storage if isinstance(values, pa.ExtensionArray) else values

    def _run_in(self, table: pa.Table, group: int, number: int | None) -> _Run | None:
        if number is None:
            return _Run(group, 0, len(table))
        own = np.flatnonzero(table[EPISODE_INDEX].to_numpy() == number)
        if len(own) and own[-1] - own[0] >= len(own):
            raise self.error(EPISODE_INDEX, "its rows lie among those of other episodes")
        return _Run(group, int(own[0]), len(own)) if len(own) else None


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


def _groups_with(metadata: Any, number: int | None) -> Iterator[int]:
    """Those that may hold the episode, by their statistics."""
    paths = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
    for group in range(metadata.num_row_groups):
        if number is None or EPISODE_INDEX not in paths:
            yield group
            continue
        known = metadata.row_group(group).column(paths.index(EPISODE_INDEX)).statistics
        if not (known and known.has_min_max) or known.min <= number <= known.max:
            yield group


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
