"""Write a simple kind of PNG, and read that kind back, several times faster than Pillow.

A PNG is a signature followed by chunks. Each chunk is its length, its name, its data and a checksum. Ours has
three chunks: IHDR (the header), one IDAT (the compressed rows) and IEND. Each row starts with the number of
the filter that was applied to it, and we use the same filter for all rows.

Pillow tries five filters on every row before zlib starts. One fixed filter and libdeflate give files of the
same size five times as fast, which decides how long the 513 GB of RoboMME take to convert.
"""

import struct
from itertools import pairwise
from typing import Any, NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.limits import MAX_FRAME_SIDE

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_GRAY = 0
_RGB = 2
_NO_FILTER = 0
_FILTER_UP = 2  # This filter stores each byte as its difference from the byte above.

_CHUNK_PREFIX = struct.Struct(">I4s")  # length, name
_CHECKSUM = struct.Struct(">I")
_HEADER_FIELDS = struct.Struct(">IIBB3s")  # width, height, bits, colour type, methods
_DEFAULT_METHODS = bytes(3)  # These mean zlib, the standard filters, and no interlacing.
_HEADER_FIELDS_START = len(SIGNATURE) + _CHUNK_PREFIX.size
_END = b"IEND\xaeB`\x82"  # This is the last chunk's name and checksum.
_REQUIRED_CHUNKS = (b"IHDR", b"IDAT", b"IEND")

_BLOCK_ROWS = 16


class PngHeader(NamedTuple):
    """The fields of a PNG's IHDR chunk."""

    width: int
    height: int
    bits: int
    color_type: int
    methods: bytes

    @property
    def is_gray(self) -> bool:
        """Whether the pixels are gray, with 8 or 16 bits and without alpha."""
        return self.color_type == _GRAY and self.bits in (8, 16)

    def has_format(self, bits: int, color_type: int) -> bool:
        """Return whether the pixels have this format and are not interlaced."""
        return (self.bits, self.color_type, self.methods) == (bits, color_type, _DEFAULT_METHODS)


class _Chunk(NamedTuple):
    name: bytes
    data: memoryview
    checksum: int

    def is_intact(self) -> bool:
        return _compute_checksum(self.name, self.data) == self.checksum


def read_header(png: bytes) -> PngHeader:
    """Read the header of a PNG that is known to be long enough to have one."""
    return PngHeader(*_HEADER_FIELDS.unpack_from(png, _HEADER_FIELDS_START))


def find_end(png: bytes) -> int:
    """Return the length of a PNG without any padding. Raise `ValueError` if its last chunk is missing."""
    position = png.rfind(_END)
    if position < _HEADER_FIELDS_START + _HEADER_FIELDS.size:
        raise ValueError("the PNG is cut short")
    return position + len(_END)


def encode(pixels: NDArray[Any], *, compressed: bool = True) -> bytes:
    """Encode an (H, W, 3) uint8 frame or an (H, W) uint16 depth map as a PNG."""
    height, width = pixels.shape[:2]
    big_endian = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    rows = big_endian.view(np.uint8).reshape(height, -1)

    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    if compressed:
        filtered[:, 0] = _FILTER_UP
        filtered[0, 1:] = rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    else:
        filtered[:, 0] = _NO_FILTER
        filtered[:, 1:] = rows
    level = 1 if compressed else 0
    data = deflate.zlib_compress(filtered.data.cast("B"), level)

    color_type = _RGB if pixels.ndim == 3 else _GRAY
    header = _HEADER_FIELDS.pack(width, height, 8 * pixels.itemsize, color_type, _DEFAULT_METHODS)
    content = [SIGNATURE]
    for name, chunk_data in ((b"IHDR", header), (b"IDAT", data), (b"IEND", b"")):
        checksum = _compute_checksum(name, chunk_data)
        content += [_CHUNK_PREFIX.pack(len(chunk_data), name), chunk_data, _CHECKSUM.pack(checksum)]
    return b"".join(content)


def decode_rgb(png: bytes, out: Pixels | None = None) -> Pixels | None:
    """Decode an RGB PNG that `encode` wrote. Return None for any other PNG.

    The result is written into `out` if that is contiguous and has the right shape.
    """
    rows = _inflate_rows(png, bits=8, color_type=_RGB)
    if rows is None:
        return None
    height, row_bytes = rows.shape
    shape = (height, (row_bytes - 1) // 3, 3)
    if out is None or out.shape != shape or not out.flags.c_contiguous:
        out = np.empty(shape, np.uint8)
    _unfilter(rows, out.reshape(height, -1))
    return out


def decode_depth(png: bytes) -> NDArray[np.uint16] | None:
    """Decode a 16-bit depth PNG that `encode` wrote. Return None for any other PNG."""
    rows = _inflate_rows(png, bits=16, color_type=_GRAY)
    if rows is None:
        return None
    height, row_bytes = rows.shape
    big_endian = np.empty((height, row_bytes - 1), np.uint8)
    _unfilter(rows, big_endian)
    return big_endian.view(">u2").astype(np.uint16)


def is_bare_rgb(png: bytes) -> bool:
    """Return whether a PNG is undamaged 8-bit RGB and holds nothing else, such as text or an orientation."""
    chunks = _split_chunks(png)
    if not chunks or not all(chunk.name in _REQUIRED_CHUNKS and chunk.is_intact() for chunk in chunks):
        return False
    return read_header(png).has_format(8, _RGB)


def _compute_checksum(name: bytes, data: bytes | memoryview) -> int:
    return int(deflate.crc32(data, deflate.crc32(name)))


def _split_chunks(png: bytes) -> list[_Chunk]:
    """Return the chunks of a PNG, or none if they do not fill it exactly."""
    view = memoryview(png)
    chunks = []
    position = len(SIGNATURE)
    try:
        while position < len(png):
            length, name = _CHUNK_PREFIX.unpack_from(png, position)
            start = position + _CHUNK_PREFIX.size
            stop = start + length
            (checksum,) = _CHECKSUM.unpack_from(png, stop)
            chunks.append(_Chunk(name, view[start:stop], checksum))
            position = stop + _CHECKSUM.size
    except struct.error:
        return []
    return chunks


def _find_pixel_chunk(png: bytes) -> _Chunk | None:
    """Return the IDAT chunk if the PNG has our three chunks and an undamaged header."""
    chunks = _split_chunks(png)
    if not png.startswith(SIGNATURE) or tuple(chunk.name for chunk in chunks) != _REQUIRED_CHUNKS:
        return None
    header_chunk, pixel_chunk, _ = chunks
    if len(header_chunk.data) != _HEADER_FIELDS.size or not header_chunk.is_intact():
        return None
    return pixel_chunk  # Its checksum is not computed here, because zlib has a checksum too.


def _inflate_rows(png: bytes, bits: int, color_type: int) -> Pixels | None:
    """Return the rows, each with its filter's number in front, or None if `encode` did not write the PNG."""
    pixel_chunk = _find_pixel_chunk(png)
    if pixel_chunk is None:
        return None
    header = read_header(png)
    if not header.has_format(bits, color_type) or not 0 < header.width * header.height <= MAX_FRAME_SIDE**2:
        return None

    channels = 3 if color_type == _RGB else 1
    row_bytes = 1 + header.width * channels * bits // 8
    try:
        filtered = deflate.zlib_decompress(pixel_chunk.data, header.height * row_bytes)
    except deflate.DeflateError as error:
        if not pixel_chunk.is_intact():  # Pillow may decode such a PNG without an error.
            raise ValueError("its checksum is wrong") from error
        return None

    filters = set(filtered[::row_bytes])
    if len(filtered) != header.height * row_bytes or filters not in ({_NO_FILTER}, {_FILTER_UP}):
        return None
    return np.ndarray((header.height, row_bytes), np.uint8, filtered)


def _unfilter(rows: Pixels, out: Pixels) -> None:
    if rows[0, 0] == _FILTER_UP:
        _sum_downwards(rows[:, 1:], out)
    else:
        out[...] = rows[:, 1:]


def _sum_downwards(rows: Pixels, out: Pixels) -> None:
    """Write `np.cumsum(rows, axis=0)` into `out`, but faster, since `cumsum` adds one byte at a time.

    The rows are cut into blocks, so that each addition covers one row of every block. For 256 rows that
    takes 31 additions instead of 255.
    """
    height, row_bytes = rows.shape
    block_rows = min(_BLOCK_ROWS, height)
    rows_in_blocks = height - height % block_rows
    blocked_shape = (-1, block_rows, row_bytes)

    # First sum within each block. `sums` has shape (row within a block, block, byte).
    sums = rows[:rows_in_blocks].reshape(blocked_shape).swapaxes(0, 1).copy()
    for above, below in pairwise(sums):
        below += above

    # Then add to each block the total of all blocks above it.
    totals = sums[-1].copy()
    for above, below in pairwise(totals):
        below += above
    sums[:, 1:] += totals[:-1]
    out[:rows_in_blocks].reshape(blocked_shape)[:] = sums.swapaxes(0, 1)

    # The last few rows may not fill a block.
    for row in range(rows_in_blocks, height):
        np.add(out[row - 1], rows[row], out[row])
