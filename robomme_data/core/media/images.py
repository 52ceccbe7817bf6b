"""JPEG and PNG images: their headers, their decoding, and the encoding of JPEG."""

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.media import png

JPEG_QUALITY = 95
TRUE_COLOR_COMMENT = b"XPL-RGB1"

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PNG_GRAY_KINDS = (b"\x08\x00", b"\x10\x00")  # bit depth and colour type
_COMMENT, _START_OF_SCAN, _EXIF_OR_XMP = 0xFE, 0xDA, 0xE1
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_OR_PROGRESSIVE = (0xC0, 0xC1, 0xC2)
# EXIF's orientation tag in either byte order, unless it says "upright", or XMP's.
# A match by chance costs nothing but the metadata.
_ORIENTATION = re.compile(
    rb"\x01\x12(?!\x00\x03\x00\x00\x00\x01\x00\x01)|\x12\x01(?!\x03\x00\x01\x00\x00\x00\x01\x00)|tiff:Orientation"
)
_MIN_RED_BLUE_GAP = 10  # levels; grayer pixels read the same either way
_MIN_TELLING_SHARE = 0.001


class FrameError(Exception):
    """A frame cannot be decoded. Callers add the file and the step."""


class Header(NamedTuple):
    height: int
    width: int
    end: int  # of the image; any bytes after it are padding
    is_jpeg: bool = False
    marked: bool = False  # carries the comment that vouches for true colour
    is_common_jpeg: bool = False  # three channels of 8 bits, in a coding that every decoder reads
    has_orientation: bool = False  # which some decoders apply and others ignore
    is_gray_png: bool = False  # of 8 or 16 bits

    def require_size(self, height: int, width: int) -> None:
        if (self.height, self.width) != (height, width):
            raise FrameError(f"the frame is {self.width}x{self.height}, not {width}x{height} like the first")


def read_header(image: bytes) -> Header:
    """Check that an image is whole at both ends and within the size limit, without decoding it."""
    if image.startswith(_JPEG_START):
        header = _jpeg_header(image)
    elif image.startswith(png.SIGNATURE):
        header = _png_header(image)
    elif image:
        raise FrameError(f"not a JPEG or PNG: it starts with {image[:8].hex(' ')}")
    else:
        raise FrameError("the frame is empty")
    if not (0 < header.height <= MAX_FRAME_SIDE and 0 < header.width <= MAX_FRAME_SIDE):
        size = f"{header.width}x{header.height}"
        raise FrameError(f"the frame is {size}; the limit is 1 to {MAX_FRAME_SIDE} pixels a side")
    return header


def _png_header(image: bytes) -> Header:
    if (last_chunk := image.rfind(png.END)) < 26:
        raise FrameError("the PNG is cut short")
    width, height = struct.unpack_from(">II", image, 16)
    return Header(height, width, last_chunk + len(png.END), is_gray_png=image[24:26] in _PNG_GRAY_KINDS)


def _jpeg_header(jpeg: bytes) -> Header:
    height, width, stop = None, 0, 0
    marked = is_common = has_orientation = False
    for kind, start, stop in _header_segments(jpeg):
        if kind == _COMMENT:
            marked |= jpeg[start:stop] == TRUE_COLOR_COMMENT
        elif kind == _EXIF_OR_XMP:
            has_orientation |= bool(_ORIENTATION.search(jpeg, start, stop))
        elif kind in _START_OF_FRAME and stop - start >= 6:
            bits, height, width, channels = struct.unpack_from(">BHHB", jpeg, start)
            is_common = bits == 8 and channels == 3 and kind in _BASELINE_OR_PROGRESSIVE
    if height is None:
        raise FrameError("the JPEG's header gives no size")
    # The search starts after the header, where a thumbnail may have an end marker of its own.
    end = len(jpeg) if jpeg.endswith(_JPEG_END) else jpeg.find(_JPEG_END, stop) + len(_JPEG_END)
    if end < stop:
        raise FrameError("the JPEG is cut short")
    return Header(height, width, end, True, marked, is_common, has_orientation)  # noqa: FBT003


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
    raise FrameError("the JPEG's header is damaged" if jpeg.endswith(_JPEG_END) else "the JPEG is cut short")


def without_orientation(jpeg: bytes) -> bytes:
    """Drop the EXIF and XMP segments, so that every decoder gives the pixels as they are stored."""
    kept, position = [], 0
    for kind, start, stop in _header_segments(jpeg):
        if kind == _EXIF_OR_XMP:
            kept.append(jpeg[position : start - 4])
            position = stop
    return b"".join([*kept, jpeg[position:]])


def decode(image: bytes, out: Pixels | None = None) -> Pixels:
    """RGB as a standard decoder gives it, written straight into `out` where that is given."""
    try:
        if image.startswith(_JPEG_START):
            pixels: Pixels = simplejpeg.decode_jpeg(image, buffer=out)
        else:
            pixels = _decode_png(image, out)
    except (ValueError, OSError, SyntaxError) as error:
        raise FrameError(f"the frame does not decode ({error})") from error
    if out is not None and pixels.shape != out.shape:
        raise FrameError(f"the frame has shape {pixels.shape}, not {out.shape}")
    if out is not None and pixels is not out and not image.startswith(_JPEG_START):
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


def _decode_png(image: bytes, out: Pixels | None) -> Pixels:
    if (pixels := png.decode_rgb(image, out)) is not None:
        return pixels
    from PIL import Image

    picture = Image.open(io.BytesIO(image), formats=["PNG"])
    if picture.mode.startswith("I"):  # 16-bit gray, which `convert` would clip to white
        return np.repeat((np.asarray(picture) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    picture.info.pop("transparency", None)  # as alpha is dropped
    return np.asarray(picture.convert("RGB"))


def decode_depth(image: bytes) -> NDArray[np.uint16]:
    from PIL import Image

    try:
        if (depth := png.decode_depth(image)) is not None:
            return depth
        return np.asarray(Image.open(io.BytesIO(image), formats=["PNG"])).astype(np.uint16)
    except (ValueError, OSError, SyntaxError) as error:
        raise FrameError(f"the depth map does not decode ({error})") from error


def encode_jpeg(pixels: Pixels) -> bytes:
    jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, colorsubsampling="420")
    return jpeg


def encode_jpeg_planes(luma: Pixels, blue: Pixels, red: Pixels) -> bytes:
    """From full-range Y, Cb and Cr."""
    jpeg: bytes = simplejpeg.encode_jpeg_yuv_planes(luma, blue, red, JPEG_QUALITY)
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


def is_marked(image: bytes) -> bool | None:
    """Whether it carries the true-colour marker. None for a bad image, which the conversion reports."""
    try:
        return read_header(image).marked
    except FrameError:
        return None


def errors_as_rgb_and_bgr(pixels: Pixels, truth: Pixels) -> tuple[float, float] | None:
    """How far `pixels` lie from `truth` as they are, and swapped. None where they are nearly gray."""
    red_blue = pixels[..., ::2].astype(np.int16)
    telling = np.abs(red_blue[..., 0] - red_blue[..., 1]) >= _MIN_RED_BLUE_GAP
    if telling.mean() < _MIN_TELLING_SHARE:
        return None
    ours, true = red_blue[telling], truth[..., ::2][telling]
    return float(np.abs(ours - true).mean()), float(np.abs(ours[:, ::-1] - true).mean())
