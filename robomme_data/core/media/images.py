"""Check, decode and encode the JPEG and PNG images that hold frames and depth maps."""

import io
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.media import jpeg, png

JPEG_QUALITY = 95

_DECODING_ERRORS = (ValueError, OSError, SyntaxError)  # Pillow raises SyntaxError for a broken chunk.
_MIN_RED_BLUE_GAP = 10  # A pixel whose red and blue are closer than this looks the same in both orders.
_MIN_COLORFUL_SHARE = 0.001  # A frame counts as gray if a smaller share of its pixels has that gap.


class FrameError(Exception):
    """The error for an unusable frame. The caller adds the file and the step to the message."""


class ImageHeader(NamedTuple):
    """What can be known about an image without decoding its pixels.

    Attributes:
        height: The height in pixels.
        width: The width in pixels.
        end: The length of the image in bytes. Anything after it is padding.
        is_jpeg: Whether the image is a JPEG. If not, it is a PNG.
        marked: Whether it has the comment that says that red and blue are not swapped.
        is_common_jpeg: Whether it has three channels of 8 bits, in a coding that every decoder reads.
        has_orientation: Whether it has an orientation tag, which some decoders apply and others ignore.
        is_gray_png: Whether it is a gray PNG of 8 or 16 bits.
    """

    height: int
    width: int
    end: int
    is_jpeg: bool = False
    marked: bool = False
    is_common_jpeg: bool = False
    has_orientation: bool = False
    is_gray_png: bool = False

    def require_size(self, height: int, width: int) -> None:
        """Raise `FrameError` if the image does not have this size, which is that of the first frame."""
        if (self.height, self.width) != (height, width):
            raise FrameError(f"the frame is {self.width}x{self.height}, not {width}x{height} like the first")


def read_header(image: bytes) -> ImageHeader:
    """Read an image's header. Raise `FrameError` if the image lacks its start or end, or is too large."""
    if not image:
        raise FrameError("the frame is empty")
    try:
        header = _parse_header(image)
    except ValueError as error:
        raise FrameError(str(error)) from error
    require_size_within_limit(header.height, header.width)
    return header


def _parse_header(image: bytes) -> ImageHeader:
    if image.startswith(jpeg.START):
        jpeg_header = jpeg.read_header(image)
        return ImageHeader(
            jpeg_header.height,
            jpeg_header.width,
            jpeg_header.end,
            is_jpeg=True,
            marked=jpeg_header.is_marked,
            is_common_jpeg=jpeg_header.is_common,
            has_orientation=jpeg_header.has_orientation,
        )
    if image.startswith(png.SIGNATURE):
        end = png.find_end(image)
        png_header = png.read_header(image)
        return ImageHeader(png_header.height, png_header.width, end, is_gray_png=png_header.is_gray)
    raise ValueError(f"not a JPEG or PNG: it starts with {image[:8].hex(' ')}")


def require_size_within_limit(height: int, width: int) -> None:
    """Raise `FrameError` if a frame of this size is empty or too large."""
    if not (0 < height <= MAX_FRAME_SIDE and 0 < width <= MAX_FRAME_SIDE):
        raise FrameError(f"the frame is {width}x{height}; the limit is 1 to {MAX_FRAME_SIDE} pixels a side")


def is_marked(image: bytes) -> bool | None:
    """Return whether an image has the true-colour marker, or None if the image is damaged."""
    try:
        return read_header(image).marked
    except FrameError:
        return None


def mark_true_color(image: bytes) -> bytes:
    """Add the true-colour marker to a JPEG, as upstream writers do."""
    return jpeg.add_comment(image, jpeg.TRUE_COLOR_COMMENT)


def decode(image: bytes, out: Pixels | None = None) -> Pixels:
    """Decode an image to (H, W, 3) RGB as a standard decoder does. Fill `out` if it is given."""
    is_jpeg = image.startswith(jpeg.START)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(image, buffer=out) if is_jpeg else _decode_png(image, out)
    except _DECODING_ERRORS as error:
        raise FrameError(f"the frame does not decode ({error})") from error
    if out is None:
        return pixels
    if pixels.shape != out.shape:
        raise FrameError(f"the frame has shape {pixels.shape}, not {out.shape}")
    is_already_in_out = is_jpeg or pixels is out
    if not is_already_in_out:
        out[:] = pixels
    return pixels


def _decode_png(image: bytes, out: Pixels | None) -> Pixels:
    pixels = png.decode_rgb(image, out)
    if pixels is not None:
        return pixels

    from PIL import Image

    picture = Image.open(io.BytesIO(image), formats=["PNG"])
    if picture.mode.startswith("I"):
        # This is 16-bit gray, which Pillow's `convert` would clip to white.
        high_bytes = (np.asarray(picture) >> 8).astype(np.uint8)
        return np.repeat(high_bytes[..., None], 3, axis=2)
    picture.info.pop("transparency", None)  # Alpha is dropped, and Pillow would warn about that.
    return np.asarray(picture.convert("RGB"))


def decode_depth(image: bytes) -> NDArray[np.uint16]:
    """Decode a gray PNG of 8 or 16 bits to an (H, W) array."""
    from PIL import Image

    try:
        depth = png.decode_depth(image)
        if depth is None:
            depth = np.asarray(Image.open(io.BytesIO(image), formats=["PNG"])).astype(np.uint16)
    except _DECODING_ERRORS as error:
        raise FrameError(f"the depth map does not decode ({error})") from error
    return depth


def encode_jpeg(pixels: Pixels) -> bytes:
    """Encode (H, W, 3) RGB as a JPEG."""
    image: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, colorsubsampling="420")
    return image


def encode_jpeg_planes(luma: Pixels, blue: Pixels, red: Pixels) -> bytes:
    """Encode the full-range planes Y, Cb and Cr as a JPEG."""
    image: bytes = simplejpeg.encode_jpeg_yuv_planes(luma, blue, red, JPEG_QUALITY)
    return image


def count_channel_levels(pixels: Pixels) -> NDArray[np.int64]:
    """Count how often each level occurs in red, green and blue. The result has shape (3, 256)."""
    from PIL import Image

    return np.array(Image.fromarray(pixels).histogram(), np.int64).reshape(3, 256)


class ColorErrors(NamedTuple):
    """A frame's mean errors in levels, when it is read as RGB and when it is read as BGR."""

    as_rgb: float
    as_bgr: float


def compare_color_orders(pixels: Pixels, truth: Pixels) -> ColorErrors | None:
    """Compare `pixels` with `truth` in both colour orders. Return None if the frame is nearly gray.

    Only pixels whose red and blue differ are compared, because most of a clean scene is white.
    """
    red_blue = pixels[..., ::2].astype(np.int16)  # (H, W, 2)
    is_colorful = np.abs(red_blue[..., 0] - red_blue[..., 1]) >= _MIN_RED_BLUE_GAP
    if is_colorful.mean() < _MIN_COLORFUL_SHARE:
        return None
    decoded = red_blue[is_colorful]  # (colourful pixels, 2)
    expected = truth[..., ::2][is_colorful]
    return ColorErrors(
        as_rgb=float(np.abs(decoded - expected).mean()),
        as_bgr=float(np.abs(decoded[:, ::-1] - expected).mean()),
    )
