"""Where a shard's record batches, state, actions and frames lie, so that they can be read by position.

pyarrow takes longer to open a shard than a whole sample takes, and among thousands of episodes most samples
need another one. So it reads only the schema, once, and each record batch's header is read here.
Those headers are flatbuffers, which `Message.fbs` of the Arrow format describes.
"""

import ctypes
import io
import mmap
import os
import struct
import sys
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.extents import read_extents

_PREFIX = struct.Struct("<Ii")  # of a message: a marker, and the size of its header
_MARKER = 0xFFFFFFFF
_OFFSET, _LONG = struct.Struct("<i").unpack_from, struct.Struct("<q").unpack_from
_MESSAGE_FIELDS = struct.Struct("<8xHH").unpack_from  # where its `header` and `bodyLength` are
_BATCH_FIELDS = struct.Struct("<4xH2xH").unpack_from  # where its `length` and `buffers` are
_NUMBER_BYTES = 4  # of a float32, and of an image's offset


class ReplacedError(Exception):
    """The file is no longer the one that was indexed."""


class _Layout(NamedTuple):
    """Which buffers of a record batch are needed: one of a vector, and two of a camera."""

    buffers: struct.Struct  # picks their offsets and sizes from a batch's header
    slots: dict[str, int]  # by column, its first among them
    widths: dict[str, int]  # of the vectors
    schema: pa.Schema


@lru_cache(maxsize=64)
def _layout(schema_message: bytes) -> _Layout:
    def count(kind: pa.DataType) -> int:
        return int(kind.num_buffers + sum(count(kind.field(at).type) for at in range(kind.num_fields)))

    picks: list[bool] = []
    slots, widths = {}, {}
    for field in (schema := pa.ipc.read_schema(pa.py_buffer(schema_message))):
        wanted: tuple[int, ...] = ()  # the others tell of nulls
        if field.name in (columns.STATE, columns.ACTION) and pa.types.is_fixed_size_list(field.type):
            wanted, widths[field.name] = (2,), field.type.list_size
        elif field.name.startswith(columns.IMAGE_PREFIX):
            wanted = (2, 3)
        if wanted:
            slots[field.name] = sum(picks)
        picks += [at in wanted for at in range(count(field.type))]
    buffers = struct.Struct("<4x" + "".join("qq" if pick else "16x" for pick in picks))
    return _Layout(buffers, slots, widths, schema)


class ShardIndex:
    """Holds no file open. Damage raises ValueError, KeyError, `struct.error` or an error of pyarrow."""

    __slots__ = ("_buffers", "_firsts", "_layout", "_offsets", "_path", "_starts", "_version", "size")

    def __init__(self, path: str) -> None:
        self._path = path  # not a Path, whose handling would take a tenth of a frame's time
        self._offsets: dict[int, array[int]] = {}  # by a camera's slot, those of its batches in a row
        lengths: list[int] = []
        buffers: list[int] = []
        starts: list[int] = []
        with io.FileIO(path) as file:
            status = os.fstat(file.fileno())
            self._version, self.size = status.st_mtime_ns, status.st_size
            schema = self._header(file)
            self._layout = _layout(_PREFIX.pack(_MARKER, len(schema)) + schema)
            position = _PREFIX.size + len(schema)
            while header := self._header(file):
                length, body_size, found = _record_batch(header)
                starts.append(position)
                position += _PREFIX.size + len(header)
                lengths.append(length)
                buffers += (position, *self._layout.buffers.unpack_from(header, found))
                if body_size < 0:
                    raise ValueError("a record batch has a negative size")
                position = file.seek(position + body_size)
        self._firsts = array("q", accumulate(lengths, initial=0))
        self._starts = array("q", [*starts, position])  # of each batch's message, and the end of the last
        self._buffers = array("q", buffers)  # for each batch: its body, then each buffer's offset and size

    def __len__(self) -> int:
        return self._firsts[-1]

    @property
    def nbytes(self) -> int:
        """About what it holds, once every camera was read."""
        cameras = len(self._layout.slots) - len(self._layout.widths)
        return 1000 + 8 * len(self._buffers) + _NUMBER_BYTES * cameras * len(self)

    def vectors(self) -> list[NDArray[np.float32]]:
        """The state and the actions."""
        vectors = []
        with self._open() as file:
            for column in (columns.STATE, columns.ACTION):
                width = self._layout.widths[column]
                numbers = self._numbers(file, column, width, 0)
                vectors.append(np.ndarray((len(self), width), np.float32, numbers))
        return vectors

    def frames(self, column: str, steps: Sequence[int]) -> list[bytes]:
        firsts, buffers, extents = self._firsts, self._buffers, []
        slot = self._layout.slots[column]
        stride, data = len(buffers) // (len(firsts) - 1), 3 + 2 * slot
        with self._open() as file:
            if (offsets := self._offsets.get(slot)) is None:
                offsets = self._offsets[slot] = array("i", self._numbers(file, column, 1, 1))
            for step in steps:
                batch = bisect_right(firsts, step) - 1
                start, stop, at = offsets[step + batch], offsets[step + batch + 1], batch * stride
                if not 0 <= start <= stop <= buffers[at + data + 1]:
                    raise ValueError(f"frame {step} lies outside its record batch")
                extents.append((buffers[at] + buffers[at + data] + start, stop - start))
            return read_extents(file, extents)

    def batch_of(self, step: int) -> tuple[int, int]:
        """The number of its record batch, and its row there."""
        batch = bisect_right(self._firsts, step) - 1
        return batch, step - self._firsts[batch]

    def mapped_batches(self, numbers: slice) -> list[pa.RecordBatch]:
        """The mapping closes with the last of them, and holds no file open."""
        with pa.memory_map(self._path) as file, self._open():  # which checks that it is still the same file
            whole = file.read_buffer()
        starts = self._starts
        messages = (whole[starts[at] : starts[at + 1]] for at in range(len(starts) - 1)[numbers])
        batches = [pa.ipc.read_record_batch(message, self._layout.schema) for message in messages]
        _release_pages(whole)
        return batches

    def _numbers(self, file: io.FileIO, column: str, a_row: int, a_batch: int) -> bytearray:
        """A column's first buffer from each batch, with so many numbers for each row and for the batch."""
        firsts, buffers, extents = self._firsts, self._buffers, []
        stride, slot = len(buffers) // (len(firsts) - 1), 1 + 2 * self._layout.slots[column]
        for batch, at in enumerate(range(0, len(buffers), stride)):
            size = _NUMBER_BYTES * ((firsts[batch + 1] - firsts[batch]) * a_row + a_batch)
            if not (0 <= size <= buffers[at + slot + 1] <= self.size - buffers[at] - buffers[at + slot]):
                raise ValueError(f"{column} lies outside its record batch")
            extents.append((buffers[at] + buffers[at + slot], size))
        return bytearray().join(read_extents(file, extents))

    def _header(self, file: io.FileIO) -> bytes:
        """Of the next message. Empty at the end of the stream."""
        marker, size = _PREFIX.unpack(file.read(_PREFIX.size))
        if marker != _MARKER or not 0 <= size <= self.size:
            raise ValueError("a message of the Arrow stream is missing")
        return file.read(size)

    def _open(self) -> io.FileIO:
        try:
            file = io.FileIO(self._path)
        except FileNotFoundError as error:
            raise ReplacedError from error
        status = os.fstat(file.fileno())
        if (status.st_mtime_ns, status.st_size) != (self._version, self.size):
            file.close()
            raise ReplacedError
        return file


def _record_batch(header: bytes) -> tuple[int, int, int]:
    """Its rows, the size of its body, and where the header lists its buffers."""
    (message,) = _OFFSET(header)
    to_batch, to_size = _MESSAGE_FIELDS(header, message - _OFFSET(header, message)[0])
    batch = message + to_batch + _OFFSET(header, message + to_batch)[0]
    to_length, to_buffers = _BATCH_FIELDS(header, batch - _OFFSET(header, batch)[0])
    buffers = batch + to_buffers + _OFFSET(header, batch + to_buffers)[0]
    return _LONG(header, batch + to_length)[0], _LONG(header, message + to_size)[0], buffers


def _release_pages(mapped: pa.Buffer) -> None:
    """With each batch's header, Linux maps the 64 kB around it, which would count against the process.

    Python's own `mmap` could do this, but it holds a file open for each shard.
    """
    if sys.platform == "linux":
        _libc().madvise(ctypes.c_void_p(mapped.address), ctypes.c_size_t(mapped.size), mmap.MADV_DONTNEED)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
