"""PNG as we write it: one chunk of pixels, with one filter for all rows, which is quick both ways.

Pillow tries five filters on every row before zlib starts. One fixed filter and libdeflate give files of the
same size five times as fast, which decides how long the 513 GB of RoboMME take.
"""

import struct
from itertools import pairwise
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.limits import MAX_FRAME_SIDE

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"IEND\xaeB`\x82"

_GRAY, _RGB = 0, 2
_NO_FILTER, _FILTER_UP = 0, 2  # the second stores each byte as its difference from the one above
_OWN_START = struct.Struct(">16sII5s4xI4s")  # the signature, IHDR, and the length and name of the next chunk
_BLOCK_ROWS = 16


def encode(pixels: NDArray[Any], *, compressed: bool = True) -> bytes:
    """From (H, W, 3) uint8 or (H, W) uint16."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    if compressed:
        filtered[:, 0], filtered[0, 1:] = _FILTER_UP, rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    else:
        filtered[:, 0], filtered[:, 1:] = _NO_FILTER, rows
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _RGB if pixels.ndim == 3 else _GRAY)
    data = deflate.zlib_compress(filtered.data.cast("B"), 1 if compressed else 0)
    return b"".join([SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", data), *_chunk(b"IEND", b"")])


def decode_rgb(png: bytes, out: Pixels | None = None) -> Pixels | None:
    """None for a PNG that `encode` did not write. `out` is used if it has the right shape and no gaps."""
    if (rows := _filtered_rows(png, 8, _RGB)) is None:
        return None
    shape = len(rows), rows.shape[1] // 3, 3
    if out is None or out.shape != shape or not out.flags.c_contiguous:
        out = np.empty(shape, np.uint8)
    _unfilter(rows, out.reshape(len(rows), -1))
    return out


def decode_depth(png: bytes) -> NDArray[np.uint16] | None:
    """Likewise."""
    if (rows := _filtered_rows(png, 16, _GRAY)) is None:
        return None
    _unfilter(rows, out := np.empty((len(rows), rows.shape[1] - 1), np.uint8))
    return out.view(">u2").astype(np.uint16)


def is_plain(png: bytes) -> bool:
    """Whether it is 8-bit RGB with right checksums, and holds nothing else: no text, gamma or orientation."""
    view, position = memoryview(png), len(SIGNATURE)
    while position + 12 <= len(png):
        stop = position + 8 + int.from_bytes(view[position : position + 4], "big")
        is_whole = deflate.crc32(view[position + 4 : stop]) == int.from_bytes(view[stop : stop + 4], "big")
        if not (is_whole and png[position + 4 : position + 8] in (b"IHDR", b"IDAT", b"IEND")):
            return False
        position = stop + 4
    return position == len(png) and png[24:29] == bytes([8, _RGB, 0, 0, 0])


def _filtered_rows(png: bytes, bits: int, kind: int) -> Pixels | None:
    """Each starts with the number of its filter."""
    if len(png) < _OWN_START.size:
        return None
    start, width, height, coding, size, name = _OWN_START.unpack_from(png)
    stop, row = _OWN_START.size + size, 1 + width * bits // 8 * (3 if kind == _RGB else 1)
    if (start, coding, name) != (SIGNATURE + b"\0\0\0\x0dIHDR", bytes([bits, kind, 0, 0, 0]), b"IDAT"):
        return None
    if png[stop + 4 : stop + 16] != bytes(4) + END or not 0 < width * height <= MAX_FRAME_SIDE**2:
        return None
    view = memoryview(png)
    if deflate.crc32(view[12:29]) != int.from_bytes(view[29:33], "big"):  # the pixels have zlib's checksum
        return None
    try:
        filtered = deflate.zlib_decompress(view[_OWN_START.size : stop], height * row)
    except deflate.DeflateError as error:
        if deflate.crc32(view[_OWN_START.size - 4 : stop]) != int.from_bytes(view[stop : stop + 4], "big"):
            raise ValueError("its checksum is wrong") from error  # which Pillow may not notice
        return None
    if len(filtered) != height * row or set(filtered[::row]) not in ({_NO_FILTER}, {_FILTER_UP}):
        return None
    return np.ndarray((height, row), np.uint8, filtered)


def _unfilter(rows: Pixels, out: Pixels) -> None:
    if rows[0, 0] == _FILTER_UP:
        _sum_downwards(rows[:, 1:], out)
    else:
        out[...] = rows[:, 1:]


def _sum_downwards(rows: Pixels, out: Pixels) -> None:
    """`np.cumsum(rows, 0)`, which goes byte by byte. This adds whole rows, in all blocks of rows at once."""
    height = min(_BLOCK_ROWS, len(rows))
    whole, shape = len(rows) - len(rows) % height, (-1, height, rows.shape[1])
    sums = rows[:whole].reshape(shape).swapaxes(0, 1).copy()  # by the row within a block, then by block
    for above, below in pairwise(sums):
        below += above
    ends = sums[-1].copy()
    for above, below in pairwise(ends):
        below += above
    sums[:, 1:] += ends[:-1]
    out[:whole].reshape(shape)[:] = sums.swapaxes(0, 1)
    for row in range(whole, len(rows)):
        np.add(out[row - 1], rows[row], out[row])


def _chunk(kind: bytes, data: bytes) -> tuple[bytes, ...]:
    """In parts, so that the data is copied only once."""
    return (
        struct.pack(">I", len(data)),
        kind,
        data,
        struct.pack(">I", deflate.crc32(data, deflate.crc32(kind))),
    )
