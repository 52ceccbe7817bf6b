"""Reading scattered parts of a file, quickly both from the page cache and from a cold disk."""

import io
import os
from collections.abc import Iterator, Sequence
from time import perf_counter

Extent = tuple[int, int]  # a position and a size

_DISK_SECONDS = 80e-6  # a read from the page cache is quicker than this, and one from a disk is not
_HAS_PREAD = hasattr(os, "preadv")  # Windows lacks it


def read_extents(file: io.FileIO, extents: Sequence[Extent]) -> list[bytes]:
    """A part is shorter than its size where the file ends before it does."""
    if not _HAS_PREAD:
        return [_moved_to(file, position).read(size) for position, size in extents]
    number = file.fileno()
    return [os.pread(number, size, position) for position, size in _announced(number, extents)]


def read_extents_into(file: io.FileIO, positions: Sequence[int], outs: Sequence[memoryview]) -> int:
    """Fill each of `outs` from its position, and return the number of bytes read."""
    number, total = file.fileno(), 0
    extents = [(position, out.nbytes) for position, out in zip(positions, outs, strict=True)]
    for (position, _), out in zip(_announced(number, extents), outs, strict=True):
        total += os.preadv(number, [out], position) if _HAS_PREAD else _moved_to(file, position).readinto(out)
    return total


def _announced(file_number: int, extents: Sequence[Extent]) -> Iterator[Extent]:
    """Once the caller had to wait for one, the system is told the rest, to fetch them all at once.

    To tell it every time would cost a third as much as reading from the page cache does.
    """
    for done, extent in enumerate(extents, 1):
        started = perf_counter()
        yield extent
        if perf_counter() - started > _DISK_SECONDS and hasattr(os, "posix_fadvise"):
            for position, size in extents[done:]:
                os.posix_fadvise(file_number, position, size, os.POSIX_FADV_WILLNEED)
            yield from extents[done:]
            return


def _moved_to(file: io.FileIO, position: int) -> io.FileIO:
    file.seek(position)
    return file
