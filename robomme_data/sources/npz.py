"""Read the arrays of a NumPy `.npz` file, which is a zip file with one `.npy` member for each array.

`numpy.load` reads whole arrays, and allocates whatever their headers declare. Here each header is checked
first, a large array is read only as far as it is needed, and nothing is ever unpickled.
"""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_TEXT_BYTES
from robomme_data.core.wording import format_size
from robomme_data.sources.archives import FREE_EXPANSION_BYTES, MAX_EXPANSION, explain_read_errors
from robomme_data.sources.files import File, detect_lfs_pointer

_MEMBER_SUFFIX = ".npy"


@dataclass(frozen=True)
class NpyHeader:
    """What a member declares about its array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran_order: bool

    @property
    def nbytes(self) -> int:
        """The size of the array's values."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass
class _RowReader:
    """An open member, and the bytes of its array that were read so far."""

    header: NpyHeader
    stream: IO[bytes]
    content: bytearray


class NpzFile:
    """An open `.npz` file. Every fault is raised as a `DataError` that names the file and the array.

    Attributes:
        keys: The names of the arrays.
    """

    def __init__(self, file: File, archive: zipfile.ZipFile, streams: ExitStack) -> None:
        self._file = file
        self._archive = archive
        self._streams = streams
        self._row_readers: dict[str, _RowReader] = {}
        members = [name for name in archive.namelist() if name.endswith(_MEMBER_SUFFIX)]
        self.keys = [name.removesuffix(_MEMBER_SUFFIX) for name in members]

    def make_error(self, key: str, cause: str, advice: str = "") -> DataError:
        """Return the error for a fault in the array `key`, or in the whole file if `key` is empty."""
        return DataError(Problem(self._file.path, cause, key, advice))

    def read_header(self, key: str) -> NpyHeader:
        """Return the shape and the type of an array."""
        header, _ = self._open_member(key)
        return header

    def read_numbers(self, key: str, shape: tuple[int, ...]) -> NDArray[Any]:
        """Read an array of numbers or flags, which must have this shape."""
        header, stream = self._open_member(key)
        if header.dtype.kind not in "biuf" or header.shape != shape:
            raise self.make_error(key, f"is {header.dtype} {header.shape}, not numbers of shape {shape}")
        values = np.frombuffer(self._read_bytes(key, stream, header.nbytes), header.dtype)
        return values.reshape(shape, order="F" if header.is_fortran_order else "C")

    def read_text(self, key: str) -> str:
        """Read an array that holds one text."""
        header, stream = self._open_member(key)
        if header.dtype.kind != "U" or header.shape != () or header.nbytes > MAX_TEXT_BYTES:
            raise self.make_error(key, f"is {header.dtype} {header.shape}, not one short text")
        encoding = "utf-32-be" if header.dtype.str.startswith(">") else "utf-32-le"
        with explain_read_errors(self._file, key):
            return self._read_bytes(key, stream, header.nbytes).decode(encoding).rstrip("\0")

    def read_rows(self, key: str, start: int, stop: int) -> NDArray[Any]:
        """Return these rows of an array. All earlier rows are read too, and kept until the file is closed.

        The zip file's checksum is compared when the last row is read.
        """
        if key not in self._row_readers:
            self._row_readers[key] = _RowReader(*self._open_member(key), bytearray())
        reader = self._row_readers[key]
        header = reader.header
        if header.is_fortran_order:
            raise self.make_error(key, "is stored in Fortran order", "Save numpy.ascontiguousarray of it.")

        row_bytes = header.nbytes // header.shape[0]
        missing_bytes = stop * row_bytes - len(reader.content)
        if missing_bytes > 0:
            reader.content += self._read_bytes(key, reader.stream, missing_bytes)
        values = np.frombuffer(reader.content[start * row_bytes : stop * row_bytes], header.dtype)
        return values.reshape(stop - start, *header.shape[1:])

    def _open_member(self, key: str) -> tuple[NpyHeader, IO[bytes]]:
        """Check the header of an array. Return it, and a stream that is at the first value."""
        member = self._archive.getinfo(key + _MEMBER_SUFFIX)
        with explain_read_errors(self._file, key):
            stream = self._streams.enter_context(self._archive.open(member))
            header = _parse_header(stream)
        if header.dtype.hasobject:
            cause = "holds pickled Python objects, which are never read, because they can run any code"
            raise self.make_error(key, cause, "Save it as an array of numbers or text.")

        stored_bytes = member.file_size - stream.tell()
        if header.nbytes != stored_bytes or min(header.shape, default=0) < 0:
            cause = f"declares {header.dtype} {header.shape}, which does not fit its {stored_bytes:,} bytes"
            raise self.make_error(key, cause, "Download or copy the file again.")
        if header.nbytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * self._file.size):
            cause = f"expands to {format_size(header.nbytes)}, over {MAX_EXPANSION} times the file's size"
            raise self.make_error(key, cause)
        return header, stream

    def _read_bytes(self, key: str, stream: IO[bytes], count: int) -> bytes:
        with explain_read_errors(self._file, key):
            content = stream.read(count)
            if len(content) < count:
                raise EOFError
        return content


@contextmanager
def open_npz(file: File) -> Iterator[NpzFile]:
    """Open a `.npz` file. Raise `DataError` if it is not a whole zip file."""
    with ExitStack() as stack:
        with explain_read_errors(file):
            content = stack.enter_context(file.readable.open("rb"))
            if problem := detect_lfs_pointer(file.path, content.peek()):
                raise DataError(problem)
            archive = stack.enter_context(zipfile.ZipFile(content))
        yield NpzFile(file, archive, stack)


def _parse_header(stream: IO[bytes]) -> NpyHeader:
    """Read the header of a `.npy` file. Raise `ValueError` if it is not one."""
    major_version, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    try:
        shape, is_fortran_order, dtype = read_header(stream)
    except (SyntaxError, TokenError, TypeError) as error:
        raise ValueError("the array's header cannot be parsed") from error
    return NpyHeader(shape, dtype, is_fortran_order)
