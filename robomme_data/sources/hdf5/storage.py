"""What HDF5's storage tells before a value is loaded: how long it is, and whether it was ever written.

A variable-length value is stored as a small descriptor that starts with its length. h5py does not expose the
descriptors, and needs six times a value's size to load it, so they are read from the file's bytes. Rows
that a recorder reserved and never wrote are read as the fill value, without an error.
"""

import io
import math
import re
import struct
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.extents import read_extents


class VariableLengths:
    """Lengths count bytes for text and for uint8 buffers. Where they cannot be told, none are returned."""

    def __init__(self, path: Path, file: h5py.File, raw: io.FileIO) -> None:
        self._path, self._raw = path, raw
        address_bytes, _ = file.id.get_create_plist().get_sizes()
        self._descriptor = np.dtype([("length", "<u4"), ("place", f"V{address_bytes + 4}")])

    def of_dataset(self, stored: h5py.h5d.DatasetID, count: int) -> list[int]:
        """`count` is its number of values, which the caller has limited."""
        if (offset := stored.get_offset()) is not None:
            (descriptors,) = read_extents(self._raw, [(offset, count * self._descriptor.itemsize)])
            return self._lengths(descriptors)
        creation = stored.get_create_plist()
        if creation.get_layout() != h5py.h5d.CHUNKED:
            return []
        return self._lengths(self._chunked_descriptors(stored, creation).tobytes())

    def of_root_attribute(self, name: str) -> list[int]:
        """HDF5 does not tell where an attribute lies, so we look among the bytes that it reads to open it."""
        try:
            with _RecordedReads(self._path) as reads, h5py.File(reads, "r") as file:
                size = file.attrs.get_id(name).get_storage_size()
        except (OSError, KeyError):  # the file's writer has not flushed it yet
            return []
        for block in reads.blocks:
            if (start := _attribute_value_start(block, name)) and start + size <= len(block):
                return self._lengths(block[start : start + size])
        return []

    def _lengths(self, descriptors: bytes) -> list[int]:
        lengths: list[int] = np.frombuffer(descriptors, self._descriptor)["length"].tolist()
        return lengths

    def _chunked_descriptors(self, stored: h5py.h5d.DatasetID, creation: h5py.h5p.PropDCID) -> NDArray[Any]:
        """Copy the chunks to a dataset of plain bytes in memory, so that HDF5 undoes any compression."""
        plain = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plain.set_chunk(creation.get_chunk())
        for index in range(creation.get_nfilters()):
            plain.set_filter(*creation.get_filter(index)[:3])
        offsets: list[tuple[int, ...]] = []
        stored.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
        opaque = h5py.h5t.py_create(np.dtype(f"V{self._descriptor.itemsize}"))
        with h5py.File(io.BytesIO(), "w") as scratch:
            copy = h5py.h5d.create(scratch.id, b"copy", opaque, stored.get_space(), dcpl=plain)
            for offset in offsets:
                skipped_filters, chunk = stored.read_direct_chunk(offset)
                copy.write_direct_chunk(offset, chunk, skipped_filters)
            copy.close()  # while it is open, HDF5 forgets which filters its last chunk skipped
            return np.asarray(scratch["copy"][()])


class _RecordedReads(io.FileIO):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.blocks: list[bytes] = []

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self.blocks.append(bytes(memoryview(buffer)[:count]))
        return count


def _attribute_value_start(block: bytes, name: str) -> int | None:
    """An attribute message is a version, flags, three sizes, then the name, type, shape and value."""
    stored_name = name.encode() + b"\0"
    sizes = re.escape(struct.pack("<H", len(stored_name))) + b"...."
    message = re.search(b"[\x01-\x03].(%b).?(%b)" % (sizes, re.escape(stored_name)), block, re.DOTALL)
    if message is None:
        return None
    alignment = 8 if block[message.start()] == 1 else 1
    parts: tuple[int, ...] = struct.unpack("<3H", message[1])
    return message.start(2) + sum(size + -size % alignment for size in parts)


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
