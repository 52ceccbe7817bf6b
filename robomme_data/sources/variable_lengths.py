"""How long each variable-length value is, learned without loading it.

HDF5 stores such a value as a small descriptor that starts with its length. h5py does not expose the
descriptors, and needs six times a value's size to load it, so they are read from the file's bytes.
"""

import io
import os
import re
import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray


class VariableLengths:
    """Lengths count bytes for text and for uint8 buffers. Where they cannot be told, none are returned."""

    def __init__(self, path: Path, file: h5py.File, raw: io.FileIO) -> None:
        self._path, self._raw = path, raw
        address_bytes, _ = file.id.get_create_plist().get_sizes()
        self._descriptor = np.dtype([("length", "<u4"), ("place", f"V{address_bytes + 4}")])

    def of_dataset(self, stored: h5py.h5d.DatasetID, count: int) -> list[int]:
        """`count` is its number of values, which the caller has limited."""
        if (offset := stored.get_offset()) is not None:
            return self._lengths(os.pread(self._raw.fileno(), count * self._descriptor.itemsize, offset))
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
