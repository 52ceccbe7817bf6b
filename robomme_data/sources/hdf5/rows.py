"""Read a dataset a few rows at a time, and decompress each chunk only once.

When h5py chooses the chunks, each is a small *tile* of the picture over many rows. For example, frames of
shape (2900, 240, 320, 3) may get chunks of (182, 15, 40, 1). HDF5 decompresses a whole chunk to read any row
of it, so direct slicing takes a time that grows with the square of the episode's length.

A *band* is all the chunks that cover the same rows. We decompress one band at a time, and keep it.
"""

import math
import weakref
from collections.abc import Iterator
from itertools import product
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import ArraySeries
from robomme_data.sources.hdf5.group import Hdf5Group

_MAX_BAND_BYTES_IN_MEMORY = 32 << 20  # A larger band goes to a temporary file.


def make_row_reader(group: Hdf5Group, key: str) -> ArraySeries:
    """Return a function that reads the rows of a dataset from `start` to `stop`."""
    dataset = group.open_dataset(key)
    with group.reading(key):
        has_chunks_of_many_rows = dataset.chunks is not None and dataset.chunks[0] > 1
        # The chunks of a variable-length dataset hold only references, which are cheap to read again.
        needs_bands = has_chunks_of_many_rows and not dataset.dtype.hasobject
        bands = _BandReader(group, key, dataset) if needs_bands else None

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        with group.reading(key):
            if bands is None:
                return np.asarray(dataset[start:stop])
            return bands.read(start, stop)

    return read_rows


class _BandReader:
    """A reader that buffers the latest band, tile after tile. Each tile has all the band's rows."""

    def __init__(self, group: Hdf5Group, key: str, dataset: h5py.Dataset) -> None:
        self._group = group
        self._key = key
        self._dataset = dataset
        self._row_count, *self._row_shape = dataset.shape
        self._rows_per_band, *self._tile_shape = dataset.chunks
        self._buffered_rows = range(0)
        self._buffer = SpooledTemporaryFile(_MAX_BAND_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._buffer.close)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        stop = min(stop, self._row_count)
        values = np.empty((stop - start, *self._row_shape), self._dataset.dtype)
        row = start
        while row < stop:
            if row not in self._buffered_rows:
                self._load_band(first_row=row - row % self._rows_per_band)
            end = min(stop, self._buffered_rows.stop)
            self._copy_rows(row, out=values[row - start : end - start])
            row = end
        return values

    def _list_tiles(self) -> Iterator[tuple[slice, ...]]:
        """Return each tile as one slice for each axis of a row."""
        slices_by_axis = []
        for side, tile_side in zip(self._row_shape, self._tile_shape, strict=True):
            slices_by_axis.append([slice(start, start + tile_side) for start in range(0, side, tile_side)])
        return product(*slices_by_axis)

    def _load_band(self, first_row: int) -> None:
        stop_row = min(first_row + self._rows_per_band, self._row_count)
        self._buffered_rows = range(0)  # If loading fails, the buffer holds no valid rows.
        self._buffer.seek(0)
        for tile in self._list_tiles():
            chunk = self._dataset[(slice(first_row, stop_row), *tile)]
            try:
                self._buffer.write(chunk.tobytes())
                self._buffer.flush()
            except OSError as error:
                cause = f"cannot be decompressed into {gettempdir()} ({error.strerror})"
                advice = "Free some space there, or set TMPDIR."
                raise self._group.make_error(self._key, cause, advice) from error
        self._buffered_rows = range(first_row, stop_row)

    def _copy_rows(self, first_row: int, out: NDArray[Any]) -> None:
        """Fill `out` with the buffered rows from `first_row` on."""
        skipped_rows = first_row - self._buffered_rows.start
        tile_start = 0
        for tile in self._list_tiles():
            target = out[(slice(None), *tile)]
            tile_row_bytes = math.prod(target.shape[1:]) * target.itemsize
            self._buffer.seek(tile_start + skipped_rows * tile_row_bytes)
            content = self._buffer.read(target.nbytes)
            target[:] = np.frombuffer(content, target.dtype).reshape(target.shape)
            tile_start += len(self._buffered_rows) * tile_row_bytes
