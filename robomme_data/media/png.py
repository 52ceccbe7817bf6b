"""Lossless images.

Pillow tries five filters on every row before zlib starts. One fixed filter and libdeflate give files
of the same size five times as fast, which decides how long the 512 GB of RoboMME take.
"""

import struct
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_GRAY, _RGB = 0, 2
_FILTER_UP = 2  # each byte as its difference from the one above


def encode_png(pixels: NDArray[Any]) -> bytes:
    """From (H, W, 3) uint8 or (H, W) uint16."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _RGB if pixels.ndim == 3 else _GRAY)
    data = deflate.zlib_compress(filtered.tobytes(), 1)
    return SIGNATURE + _chunk(b"IHDR" + header) + _chunk(b"IDAT" + data) + _chunk(b"IEND")


def _chunk(kind_and_data: bytes) -> bytes:
    length, checksum = len(kind_and_data) - 4, deflate.crc32(kind_and_data)
    return struct.pack(">I", length) + kind_and_data + struct.pack(">I", checksum)
