"""Recognises a dataset that is stored exactly like an earlier one, without opening it.

RoboMME has 21 datasets for each step, and opening and checking one takes many times as long as reading it.
A dataset's header holds its type, shape, filters and layout. Two headers that differ only in the address of
the values therefore pass the same checks, and the second dataset can be read straight from the file.
"""

import io
import os
import re
import struct
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

_PREFIX = struct.Struct("<B7xI4x")  # the version, and the size of the messages that follow
_MAX_HEADER_BYTES = 512
_CONTIGUOUS_LAYOUT = re.compile(rb"\x08\x00\x18\x00.\x00{3}\x03\x01(.{8})", re.DOTALL)  # and its address
_TEXT_PLACE = struct.Struct("<IQI")  # its length, its heap's address, and its number there
_HEAP_PREFIX = struct.Struct("<5s3xQ")  # the signature with the version, and the size
_HEAP_ENTRY = struct.Struct("<H6xQ")  # the number and size of the value that follows, padded to 8 bytes
_MAX_HEAP_BYTES = 1 << 16


class Header(NamedTuple):
    form: bytes  # all but the address
    offset: int  # of the values, in the file


class Headers:
    """Finds only what h5py writes by default: a header of version 1 and contiguous values, by hard links."""

    def __init__(self, file: h5py.File, raw: io.FileIO) -> None:
        self._links, self._raw = file.id.links, raw
        self._base: int = file.userblock_size
        self._size = os.fstat(raw.fileno()).st_size
        self._groups: dict[str, dict[bytes, int]] = {}
        self._heaps: dict[int, dict[int, tuple[int, int]]] = {}

    def find(self, path: str) -> Header | None:
        if not hasattr(os, "preadv") or (address := self._address(path)) is None:  # Windows lacks it
            return None
        block = self._read(address, _MAX_HEADER_BYTES)
        version, size = _PREFIX.unpack_from(block)
        end = _PREFIX.size + size
        if (
            version != 1
            or end > _MAX_HEADER_BYTES
            or not (layout := _CONTIGUOUS_LAYOUT.search(block, 0, end))
        ):
            return None
        offset = self._base + int.from_bytes(layout[1], "little")
        form = block[: layout.start(1)] + block[layout.end(1) : end]
        return Header(form, offset) if self._base < offset < self._size else None

    def values(self, header: Header, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """None where the file ends before they do."""
        values = np.empty(shape, dtype)
        return values if os.preadv(self._raw.fileno(), [values], header.offset) == values.nbytes else None

    def text(self, header: Header) -> bytes | None:
        """One string of variable length. None unless it is short, and where its dataset says."""
        length, heap, number = _TEXT_PLACE.unpack(self._read(header.offset, _TEXT_PLACE.size))
        if heap not in self._heaps:
            self._heaps[heap] = self._heap_entries(self._base + heap)
        offset, size = self._heaps[heap].get(number, (0, -1))
        return self._read(offset, size).partition(b"\0")[0] if size == length else None

    def _heap_entries(self, offset: int) -> dict[int, tuple[int, int]]:
        """The offset and size of each value, by its number."""
        signature, end = _HEAP_PREFIX.unpack(self._read(offset, _HEAP_PREFIX.size))
        if signature != b"GCOL\x01" or end > min(_MAX_HEAP_BYTES, self._size - offset):
            return {}
        block, position, entries = self._read(offset, end), _HEAP_PREFIX.size, {}
        while (start := position + _HEAP_ENTRY.size) <= end:
            number, size = _HEAP_ENTRY.unpack_from(block, position)
            if number == 0 or start + size > end:  # 0 is the free space
                break
            entries[number], position = (offset + start, size), start + size + -size % 8
        return entries

    def _read(self, offset: int, size: int) -> bytes:
        """Zeros past the end of the file, which are no header and no heap."""
        return os.pread(self._raw.fileno(), size, min(offset, self._size)).ljust(size, b"\0")

    def _address(self, path: str) -> int | None:
        group, _, name = path.rpartition("/")
        if (members := self._groups.get(group)) is None:
            is_reached = not group or self._address(group) is not None
            members = self._groups[group] = self._hard_links(group) if is_reached else {}
        return members.get(name.encode())

    def _hard_links(self, group: str) -> dict[bytes, int]:
        found = {}

        def note(name: bytes, link: h5py.h5l.LinkInfo) -> None:
            if link.type == h5py.h5l.TYPE_HARD:
                found[name] = self._base + link.u

        with suppress(OSError, KeyError, ValueError, RuntimeError):  # opening the dataset names the fault
            self._links.iterate(note, info=True, obj_name=f"/{group}".encode())
        return found
