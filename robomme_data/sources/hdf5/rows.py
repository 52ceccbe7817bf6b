"""Reading a dataset a few rows at a time, so that each chunk is decompressed once.

h5py's own choice of chunks is a small tile of the picture over a fixed share of all rows. HDF5 decompresses
a whole chunk for any row of it, so plain slicing takes a time that grows with the square of the length.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from itertools import product
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.sources.hdf5.node import Node

_MAX_BAND_BYTES_IN_MEMORY = 32 << 20


def row_reader(node: Node, key: str) -> Callable[[int, int], NDArray[Any]]:
    stored = node.dataset(key)
    with node.reading(key):
        shares_chunks = stored.chunks and stored.chunks[0] > 1 and not stored.dtype.hasobject
        bands = _Bands(node, key, stored) if shares_chunks else None

    def read(start: int, stop: int) -> NDArray[Any]:
        with node.reading(key):
            return bands.read(start, stop) if bands else np.asarray(stored[start:stop])

    return read


class _Bands:
    """A band is all chunks of the same rows. The latest is kept, in a temporary file if it is large."""

    def __init__(self, node: Node, key: str, stored: h5py.Dataset) -> None:
        self._node, self._key, self._stored = node, key, stored
        self._shape, self._chunks = stored.shape, stored.chunks
        self._rows = range(0)
        self._kept = SpooledTemporaryFile(_MAX_BAND_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._kept.close)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        stop = min(stop, self._shape[0])
        values = np.empty((stop - start, *self._shape[1:]), self._stored.dtype)
        row = start
        while row < stop:
            if row not in self._rows:
                self._load(row - row % self._chunks[0])
            end = min(stop, self._rows.stop)
            self._copy(row - self._rows.start, values[row - start : end - start])
            row = end
        return values

    def _tiles(self) -> Iterator[tuple[slice, ...]]:
        sides = zip(self._shape[1:], self._chunks[1:], strict=True)
        return product(*([slice(at, at + step) for at in range(0, side, step)] for side, step in sides))

    def _load(self, first: int) -> None:
        self._rows, rows = range(0), range(first, min(first + self._chunks[0], self._shape[0]))
        self._kept.seek(0)
        for tile in self._tiles():
            chunk = self._stored[(slice(rows.start, rows.stop), *tile)]
            try:
                self._kept.write(chunk.tobytes())
                self._kept.flush()
            except OSError as error:
                cause = f"cannot be decompressed into {gettempdir()} ({error.strerror})"
                raise self._node.error(self._key, cause, "Free some space there, or set TMPDIR.") from error
        self._rows = rows

    def _copy(self, skipped_rows: int, out: NDArray[Any]) -> None:
        position = 0
        for tile in self._tiles():
            part = out[(slice(None), *tile)]
            row_bytes = math.prod(part.shape[1:]) * part.itemsize
            self._kept.seek(position + skipped_rows * row_bytes)
            part[:] = np.frombuffer(self._kept.read(part.nbytes), part.dtype).reshape(part.shape)
            position += len(self._rows) * row_bytes
