"""Finds the rows that a recorder reserved and never wrote, which HDF5 reads as the fill value."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_MAX_BATCH_ROWS = 64
_MAX_BATCH_BYTES = 16 << 20


def first_unwritten_row(stored: h5py.Dataset) -> int | None:
    """Only a missing chunk proves that one dataset is incomplete: zeros may be what was recorded."""
    missing = _first_row_without_storage(stored)
    if missing is None:
        return None
    # The recorder may have stopped anywhere after the first row of the chunk before.
    return _start_of_blank_rows(stored, lowest=max(0, missing - stored.chunks[0] + 1), stop=missing)


def start_of_shared_blank_tail(datasets: Iterable[h5py.Dataset], rows: int) -> int | None:
    """The row from which all of `datasets` hold only their fill value. Give the cheapest to read first."""
    start = 0
    for stored in datasets:
        missing = _first_row_without_storage(stored)
        start = _start_of_blank_rows(stored, lowest=start, stop=rows if missing is None else missing)
        if start == rows:
            return None
    return start


def _first_row_without_storage(stored: h5py.Dataset) -> int | None:
    if stored.chunks is None:
        return None
    grid = [-(-side // chunk) for side, chunk in zip(stored.shape, stored.chunks, strict=True)]
    if stored.id.get_num_chunks() >= math.prod(grid):
        return None
    first_rows: list[int] = []
    stored.id.chunk_iter(lambda chunk: first_rows.append(chunk.chunk_offset[0]))
    stored_chunks, needed = Counter(first_rows), math.prod(grid[1:])
    return next(int(row) for row in count(0, stored.chunks[0]) if stored_chunks[row] < needed)


def _start_of_blank_rows(stored: h5py.Dataset, lowest: int, stop: int) -> int:
    """Where the blank rows that end at `stop` begin, or `lowest` if that is later."""
    row_bytes = math.prod(stored.shape[1:]) * stored.dtype.itemsize
    batch = int(np.clip(_MAX_BATCH_BYTES // row_bytes, 1, _MAX_BATCH_ROWS))
    while stop > lowest:
        start = max(lowest, stop - batch)
        if len(written := np.flatnonzero(_holds_data(stored, start, stop))):
            return start + int(written[-1]) + 1
        stop = start
    return lowest


def _holds_data(stored: h5py.Dataset, start: int, stop: int) -> NDArray[Any]:
    values = stored[start:stop]
    if values.dtype.kind == "O":
        differs = np.array([len(value) > 0 for value in values.flat])
    elif values.dtype.kind == "f" and np.isnan(stored.fillvalue):
        differs = ~np.isnan(values)
    else:
        differs = values != np.array(stored.fillvalue, values.dtype)
    return np.asarray(differs.reshape(stop - start, -1).any(axis=1))
