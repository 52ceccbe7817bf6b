"""Single images: JPEG and PNG."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robomme_data.core.trajectory import Pixels
from robomme_data.media import png

JPEG_QUALITY = 95
TRUE_COLOR_COMMENT = b"XPL-RGB1"

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PNG_END = b"IEND\xaeB`\x82"
_COMMENT, _START_OF_SCAN = 0xFE, 0xDA
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class FrameError(Exception):
    """A frame cannot be decoded. Callers add the file and the step."""


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    is_jpeg: bool
    marked: bool = False  # carries the comment that vouches for true colour


def read_header(image: bytes) -> Header:
    """Check that an image is whole at both ends and read its header, without decoding it."""
    if not image:
        raise FrameError("the frame is empty")
    if image.startswith(png.SIGNATURE):
        if len(image) < 24 or not image.endswith(_PNG_END):
            raise FrameError("the PNG is cut short")
        width, height = struct.unpack_from(">II", image, 16)
        return Header(height, width, is_jpeg=False)
    if not image.startswith(_JPEG_START):
        raise FrameError(f"not a JPEG or PNG: it starts with {image[:8].hex(' ')}")
    if not image.endswith(_JPEG_END):
        raise FrameError("the JPEG is cut short")
    size, marked = None, False
    for kind, start, stop in _header_segments(image):
        if kind == _COMMENT:
            marked |= image[start:stop] == TRUE_COLOR_COMMENT
        elif kind in _START_OF_FRAME and stop - start >= 5:
            size = struct.unpack_from(">HH", image, start + 1)
    if size is None:
        raise FrameError("the JPEG's header gives no size")
    return Header(size[0], size[1], is_jpeg=True, marked=marked)


def _header_segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Kind and payload bounds of each segment before the pixel data."""
    position, end = 2, len(jpeg)
    while position + 4 <= end and jpeg[position] == 0xFF:
        kind = jpeg[position + 1]
        if kind == _START_OF_SCAN:
            return
        if kind == 0xFF:  # a fill byte
            position += 1
            continue
        stop = position + 2 + (jpeg[position + 2] << 8 | jpeg[position + 3])
        yield kind, position + 4, min(stop, end)
        position = stop
    raise FrameError("the JPEG's header is damaged")


def decode(image: bytes, out: Pixels | None = None) -> Pixels:
    """RGB as a standard decoder gives it, written straight into `out` where that is given."""
    try:
        if image.startswith(_JPEG_START):
            pixels: Pixels = simplejpeg.decode_jpeg(image, buffer=out)
        else:
            pixels = _decode_png(image)
    except (ValueError, OSError, SyntaxError) as error:
        raise FrameError(f"the frame does not decode ({error})") from error
    if out is not None and pixels.shape != out.shape:
        raise FrameError(f"the frame has shape {pixels.shape}, not {out.shape}")
    if out is not None and not image.startswith(_JPEG_START):
        out[:] = pixels
    return pixels


def decode_at_least(image: bytes, height: int, width: int) -> Pixels:
    """Decode a JPEG at the smallest of libjpeg's scales that is not below the size. Fast, and inexact."""
    if not image.startswith(_JPEG_START):
        return decode(image)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            image, fastdct=True, fastupsample=True, min_height=height, min_width=width
        )
    except ValueError as error:
        raise FrameError(f"the frame does not decode ({error})") from error
    return pixels


def _decode_png(image: bytes) -> Pixels:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(image), formats=["PNG"]).convert("RGB"))


def decode_depth(image: bytes) -> NDArray[np.uint16]:
    from PIL import Image

    try:
        return np.asarray(Image.open(io.BytesIO(image), formats=["PNG"])).astype(np.uint16)
    except (ValueError, OSError, SyntaxError) as error:
        raise FrameError(f"the depth map does not decode ({error})") from error


def encode_jpeg(pixels: Pixels) -> bytes:
    jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, colorsubsampling="420")
    return jpeg


def mark_true_color(jpeg: bytes) -> bytes:
    """Insert the true-colour comment after the first header segment, where upstream writers put it."""
    _, _, position = next(_header_segments(jpeg))
    segment = struct.pack(">BBH", 0xFF, _COMMENT, 2 + len(TRUE_COLOR_COMMENT)) + TRUE_COLOR_COMMENT
    return jpeg[:position] + segment + jpeg[position:]


def channel_histograms(pixels: Pixels) -> NDArray[np.int64]:
    """How often each of the 256 levels occurs in red, green and blue."""
    from PIL import Image

    return np.array(Image.fromarray(pixels).histogram(), np.int64).reshape(3, 256)
