"""Resizing with padding, shared by training and rollout so that both give the same pixels."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, missing_extra, true_or_false, whole_number

ImageSize = int | tuple[int, int]

_MAX_SIDE = 16_384


def height_and_width(size: ImageSize) -> tuple[int, int]:
    given = size.tolist() if isinstance(size, np.ndarray) else size
    sides = given if isinstance(given, tuple | list) else (given, given)
    if len(sides) != 2:
        raise UsageError(f"image_size is a number or (height, width), not {size!r}")
    height, width = (whole_number("image_size", side) for side in sides)
    if max(height, width) > _MAX_SIDE:
        raise UsageError(f"image_size must be at most {_MAX_SIDE:,} pixels a side, not {size!r}")
    return height, width


def fitted_size(frame: tuple[int, ...], target: tuple[int, ...]) -> tuple[int, int]:
    """The largest size within `target` at the frame's proportions, rounded as openpi rounds it."""
    ratio = max(frame[0] / target[0], frame[1] / target[1])
    return max(1, int(frame[0] / ratio)), max(1, int(frame[1] / ratio))


def resize_with_pad(
    frame: Pixels, out: Pixels, fitted: tuple[int, int] | None = None, *, fast: bool = False
) -> None:
    """Scale bilinearly to fit `out`, and centre on black, as openpi's client does."""
    height, width = fitted or fitted_size(frame.shape, out.shape)
    if (height, width) != frame.shape[:2]:
        frame = (_resized_fast if fast else _resized)(frame, height, width)
    top, left = (out.shape[0] - height) // 2, (out.shape[1] - width) // 2
    if frame.shape != out.shape:
        out[:] = 0
    out[top : top + height, left : left + width] = frame


def _resized(frame: Pixels, height: int, width: int) -> Pixels:
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))


def _resized_fast(frame: Pixels, height: int, width: int) -> Pixels:
    """Pillow's filter with vector instructions, whose rounding differs."""
    library, options = _fast_resizer()
    source = library.ImageData(frame.shape[1], frame.shape[0], library.PixelType.U8x3, frame.tobytes())
    target = library.ImageData(width, height, library.PixelType.U8x3)
    library.Resizer().resize(source, target, options)
    return np.ndarray((height, width, 3), np.uint8, target.get_buffer())


def checked_fast_resize(fast_resize: object, image_size: object) -> bool:
    if fast := true_or_false("fast_resize", fast_resize):
        if image_size is None:
            raise UsageError("fast_resize only speeds up resizing, so pass image_size too")
        _fast_resizer()
    return fast


@cache
def _fast_resizer() -> tuple[Any, Any]:
    try:
        library = import_module("cykooz_resizer")
    except ImportError as error:
        raise missing_extra("fast_resize", "resize") from error
    return library, library.ResizeOptions(library.ResizeAlg.convolution(library.FilterType.bilinear))
