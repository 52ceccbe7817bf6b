"""Find rows that a recorder reserved and never wrote.

A recorder that stops early leaves a valid file. HDF5 reads the unwritten rows as the dataset's fill value,
usually zero, and gives no error. We call a row that holds only the fill value *blank*. One blank row proves
nothing, because zeros may be what was recorded.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_MAX_BATCH_ROWS = 64
_MAX_BATCH_BYTES = 16 << 20


def find_first_unwritten_row(dataset: h5py.Dataset) -> int | None:
    """Return the row at which writing stopped, if a missing chunk proves that the dataset is incomplete."""
    missing_row = _find_first_missing_chunk(dataset)
    if missing_row is None:
        return None
    # The chunk before the missing one exists, so at least its first row was written.
    rows_per_chunk = dataset.chunks[0]
    earliest = max(0, missing_row - rows_per_chunk + 1)
    return _find_start_of_blank_rows(dataset, earliest, stop=missing_row)


def find_shared_blank_tail(datasets: Iterable[h5py.Dataset], rows: int) -> int | None:
    """Return the row from which all the datasets are blank, or None if one has data in its last row.

    The search ends at the first dataset with data in its last row, so pass the cheapest to read first.
    """
    start = 0
    for dataset in datasets:
        missing_row = _find_first_missing_chunk(dataset)
        stop = rows if missing_row is None else missing_row
        start = _find_start_of_blank_rows(dataset, earliest=start, stop=stop)
        if start == rows:
            return None
    return start


def _find_first_missing_chunk(dataset: h5py.Dataset) -> int | None:
    """Return the first row of the first chunk that is not in the file."""
    if dataset.chunks is None:
        return None
    # For example, shape (20, 48, 64) with chunks (4, 24, 64) has 5 x 2 x 1 chunks.
    chunks_per_axis = [
        math.ceil(side / chunk_side) for side, chunk_side in zip(dataset.shape, dataset.chunks, strict=True)
    ]
    if dataset.id.get_num_chunks() >= math.prod(chunks_per_axis):
        return None

    first_rows: list[int] = []
    dataset.id.chunk_iter(lambda chunk: first_rows.append(chunk.chunk_offset[0]))
    chunks_by_first_row = Counter(first_rows)
    chunks_per_row = math.prod(chunks_per_axis[1:])
    for row in range(0, len(dataset), dataset.chunks[0]):
        if chunks_by_first_row[row] < chunks_per_row:
            return row
    return None


def _find_start_of_blank_rows(dataset: h5py.Dataset, earliest: int, stop: int) -> int:
    """Search backwards from `stop` for the first of a run of blank rows. Return at least `earliest`."""
    row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
    batch_rows = int(np.clip(_MAX_BATCH_BYTES // row_bytes, 1, _MAX_BATCH_ROWS))
    while stop > earliest:
        start = max(earliest, stop - batch_rows)
        written_rows = _list_written_rows(dataset, start, stop)
        if len(written_rows) > 0:
            return int(written_rows[-1]) + 1
        stop = start
    return earliest


def _list_written_rows(dataset: h5py.Dataset, start: int, stop: int) -> NDArray[Any]:
    """List the rows from `start` to `stop` that are not blank."""
    values = dataset[start:stop]
    if values.dtype.kind == "O":  # An unwritten variable-length value is empty.
        is_data = np.array([len(value) > 0 for value in values.flat])
    elif values.dtype.kind == "f" and np.isnan(dataset.fillvalue):
        is_data = ~np.isnan(values)
    else:
        is_data = values != np.array(dataset.fillvalue, values.dtype)
    row_has_data = is_data.reshape(stop - start, -1).any(axis=1)
    return start + np.flatnonzero(row_has_data)
