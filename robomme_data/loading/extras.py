"""The further columns of an Arrow folder, such as poses, camera matrices and depth."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.episode import Extra
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.images import FrameError, decode_depth
from robomme_data.history.sampler import Steps
from robomme_data.loading.episodes import EpisodeRef
from robomme_data.storage.formats.arrow import is_stored_as_png, mapped_sparsely

_CACHE_BYTES = 128 << 20
_MAPPED_SHARDS = 8
_SMALL_ROW = 1024  # numbers. A column of larger rows is read step by step, like frames


class Extras:
    """Reads them for the episodes of one loader. A copy in another process starts with empty caches."""

    def __init__(self) -> None:
        self._columns = BoundedCache[NDArray[Any]](_CACHE_BYTES, attrgetter("nbytes"))
        self._shards = BoundedCache[pa.Table](_MAPPED_SHARDS)

    def rows(self, ref: EpisodeRef, column: str, steps: Steps) -> NDArray[Any]:
        extra = next(each for each in ref.store.info.features.extras if each.column == column)
        if is_image_like(column, extra.shape):
            return self._read(ref, extra, steps)
        key = ref.dataset, ref.index, column
        return rows_at(self._columns.get(key, lambda: self._read(ref, extra, None)), steps)

    def actions(self, ref: EpisodeRef, joined: Sequence[str]) -> NDArray[np.float32]:
        """These columns side by side, with a row per step."""

        def part(column: str) -> NDArray[Any]:
            if column == columns.ACTION:
                return ref.store.tables(ref.index).action
            return self.rows(ref, column, np.arange(ref.info.length)).reshape(ref.info.length, -1)

        key = ref.dataset, ref.index, joined
        return self._columns.get(key, lambda: np.concatenate(list(map(part, joined)), 1, dtype=np.float32))

    def _read(self, ref: EpisodeRef, extra: Extra, steps: Steps | None) -> NDArray[Any]:
        """The rows of these steps, or all rows."""
        path = ref.store.file(ref.store.target.table_name(ref.index))
        try:
            table = self._shards.get(path, lambda: pa.ipc.open_stream(mapped_sparsely(path)).read_all())
            if len(table) != ref.info.length:
                raise ValueError(f"{len(table)} rows, not {ref.info.length}")
            chunks = table[extra.column].chunks
            if steps is None:
                return np.concatenate([_numbers(chunk, extra) for chunk in chunks])
            firsts = np.cumsum([0, *map(len, chunks)])
            rows = np.zeros((len(steps), *extra.shape), extra.dtype)
            for step in np.unique(steps[steps >= 0]).tolist():
                at = int(firsts.searchsorted(step, side="right")) - 1
                rows[steps == step] = _row(chunks[at], step - int(firsts[at]), extra)
            return rows
        except (pa.ArrowException, OSError, ValueError, KeyError, FrameError) as error:
            advice = "Run `robomme-data verify`, and convert again."
            raise DataError(Problem(path, f"damaged shard ({error})", extra.column, advice)) from error


def is_image_like(column: str, shape: Sequence[int]) -> bool:
    return column.startswith(columns.DEPTH_PREFIX) or math.prod(shape) > _SMALL_ROW


def rows_at(column: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """A new array, with zeros for padding."""
    rows = column.take(steps, axis=0)
    rows[steps < 0] = 0
    return rows


def _row(chunk: pa.Array, index: int, extra: Extra) -> Any:
    if is_stored_as_png(extra):
        return decode_depth(chunk[index]["bytes"].as_py()).view(extra.dtype)
    return _numbers(chunk, extra)[index]


def _numbers(chunk: pa.Array, extra: Extra) -> NDArray[Any]:
    """From the buffer, because `to_numpy` imports pandas."""
    count, buffer = len(chunk) * math.prod(extra.shape), chunk.buffers()[-1]
    if extra.dtype == "bool":
        flat = np.unpackbits(np.frombuffer(buffer, np.uint8), count=count, bitorder="little").view(bool)
    else:
        flat = np.frombuffer(buffer, extra.dtype, count)
    return flat.reshape(len(chunk), *extra.shape)
