"""Write a `.npy` file in batches of rows, and read some of its rows. Features and cached frames use this.

Rows are read by position. So no file stays open, and only the requested rows come from the disk.
"""

import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ArrayFile:
    """A `.npy` file's path within its folder, and the array that it must hold."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @cached_property
    def nbytes(self) -> int:
        """The size of the array, without the file's header."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @cached_property
    def header(self) -> bytes:
        """The bytes that `serialize` puts before the array."""
        header = io.BytesIO()
        description = {"descr": np.dtype(self.dtype).str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, description)
        return header.getvalue()

    @property
    def size(self) -> int:
        """The size of the file that `serialize` gives."""
        return len(self.header) + self.nbytes

    def serialize(self, batches: Iterable[NDArray[Any]]) -> Iterator[bytes | memoryview]:
        """Yield the file's content piece by piece, since the whole array need not fit into memory."""
        yield self.header
        for batch in batches:
            yield batch.data

    def read_rows(
        self, file: io.FileIO, header_size: int, indices: NDArray[np.int64], out: NDArray[Any]
    ) -> None:
        """Fill `out` with the rows at `indices`, and with zeros for a negative index.

        The array counts as a list of rows of the shape `out.shape[1:]`, so a row may also be a single token.

        Args:
            file: The open file.
            header_size: The number of bytes before the array. To parse the header each time would be slow.
            indices: The rows to read. They may come in any order, and may repeat.
            out: A C-contiguous array with one row for each index.

        Raises:
            IndexError: If the array has no such row.
            EOFError: If the file ends too early.
        """
        if len(indices) == 0:
            return
        row_size = out.nbytes // len(indices)
        if indices.max() * row_size >= self.nbytes:
            raise IndexError(f"{self.name} has no row {indices.max()}")

        destination = out.data.cast("B")  # This refuses an array that is not C-contiguous.
        for run in _find_runs(indices.tolist()):
            if run.first_index < 0:
                out[run.start : run.stop] = 0
                continue
            file.seek(header_size + run.first_index * row_size)
            _read_exactly(file, destination[run.start * row_size : run.stop * row_size])


@dataclass(slots=True)
class _RowRun:
    """The rows `start` to `stop` of an output, which are all padding, or are adjacent in the file."""

    start: int
    stop: int
    first_index: int


def _find_runs(indices: list[int]) -> list[_RowRun]:
    """Group the indices, so that one call reads each group: [-1, -1, 4, 5, 9] gives three runs."""
    runs: list[_RowRun] = []
    for position, index in enumerate(indices):
        if position > 0 and _continues_run(indices[position - 1], index):
            runs[-1].stop += 1
        else:
            runs.append(_RowRun(position, position + 1, index))
    return runs


def _continues_run(previous_index: int, index: int) -> bool:
    if previous_index < 0:
        return index < 0
    return index == previous_index + 1


def _read_exactly(file: io.FileIO, destination: memoryview) -> None:
    while destination:  # One call reads at most 2 GB.
        byte_count = file.readinto(destination)
        if not byte_count:
            raise EOFError(file.name)
        destination = destination[byte_count:]
