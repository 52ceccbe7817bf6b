"""Read and edit the header of a JPEG without decoding its pixels.

A JPEG starts with `START`, followed by segments. Each segment is the byte FF, a byte for its kind, two bytes
for its length, and a payload. The length counts itself and the payload. The pixel data follows the segments.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START = b"\xff\xd8"
END = b"\xff\xd9"

# Upstream writers add this comment to a JPEG whose red and blue are not swapped.
TRUE_COLOR_COMMENT = b"XPL-RGB1"

_COMMENT = 0xFE
_START_OF_SCAN = 0xDA
_EXIF_OR_XMP = 0xE1
_FILL_BYTE = 0xFF
# Three codes in this range start other segments: Huffman tables, a reserved one, and arithmetic coding.
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_OR_PROGRESSIVE = (0xC0, 0xC1, 0xC2)

_SEGMENT_PREFIX = struct.Struct(">BBH")  # FF, kind, length
_FRAME_FIELDS = struct.Struct(">BHHB")  # bits, height, width, channels

# A match by chance does no harm, because it only makes us drop the metadata.
_ORIENTATION = re.compile(
    rb"\x01\x12(?!\x00\x03\x00\x00\x00\x01\x00\x01)"  # EXIF's tag, big-endian, unless it says "upright"
    rb"|\x12\x01(?!\x03\x00\x01\x00\x00\x00\x01\x00)"  # the same, little-endian
    rb"|tiff:Orientation"  # XMP's tag
)


class JpegHeader(NamedTuple):
    """A JPEG's size, and the facts that decide if it can be copied. `ImageHeader` explains the fields."""

    height: int
    width: int
    end: int
    is_marked: bool
    is_common: bool
    has_orientation: bool


def read_header(jpeg: bytes) -> JpegHeader:
    """Read the header and find the image's end. Raise `ValueError` if either is damaged."""
    size = None
    is_marked = is_common = has_orientation = False
    header_end = 0
    for kind, start, stop in _walk_segments(jpeg):
        header_end = stop
        if kind == _COMMENT:
            is_marked |= jpeg[start:stop] == TRUE_COLOR_COMMENT
        elif kind == _EXIF_OR_XMP:
            has_orientation |= bool(_ORIENTATION.search(jpeg, start, stop))
        elif kind in _START_OF_FRAME and stop - start >= _FRAME_FIELDS.size:
            bits, height, width, channels = _FRAME_FIELDS.unpack_from(jpeg, start)
            size = (height, width)
            is_common = bits == 8 and channels == 3 and kind in _BASELINE_OR_PROGRESSIVE
    if size is None:
        raise ValueError("the JPEG's header gives no size")
    return JpegHeader(*size, _find_end(jpeg, header_end), is_marked, is_common, has_orientation)


def remove_orientation(jpeg: bytes) -> bytes:
    """Remove the EXIF and XMP segments, so that every decoder gives the pixels as they are stored."""
    kept = []
    position = 0
    for kind, start, stop in _walk_segments(jpeg):
        if kind == _EXIF_OR_XMP:
            kept.append(jpeg[position : start - _SEGMENT_PREFIX.size])
            position = stop
    kept.append(jpeg[position:])
    return b"".join(kept)


def add_comment(jpeg: bytes, comment: bytes) -> bytes:
    """Insert a comment after the first segment, which is where upstream writers put theirs."""
    _, _, position = next(_walk_segments(jpeg))
    segment = _SEGMENT_PREFIX.pack(0xFF, _COMMENT, 2 + len(comment)) + comment
    return jpeg[:position] + segment + jpeg[position:]


def _find_end(jpeg: bytes, header_end: int) -> int:
    if jpeg.endswith(END):
        return len(jpeg)
    # A thumbnail in the header has an end marker too, so the search starts after the header.
    position = jpeg.find(END, header_end)
    if position < 0:
        raise ValueError("the JPEG is cut short")
    return position + len(END)


def _walk_segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the kind of each segment before the pixel data, and where its payload starts and stops."""
    position = len(START)
    size = len(jpeg)
    while position + _SEGMENT_PREFIX.size <= size and jpeg[position] == 0xFF:
        _, kind, length = _SEGMENT_PREFIX.unpack_from(jpeg, position)
        if kind == _START_OF_SCAN:
            return
        if kind == _FILL_BYTE:
            position += 1
            continue
        stop = position + 2 + length
        yield kind, position + _SEGMENT_PREFIX.size, min(stop, size)
        position = stop
    raise ValueError("the JPEG's header is damaged" if jpeg.endswith(END) else "the JPEG is cut short")
