"""Resize frames with padding. Training and rollout share this code, so that both get the same pixels."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError, as_whole_number, make_missing_extra_error

ImageSize = int | tuple[int, int]  # The side of a square, or the height and the width.

_MAX_SIDE = 16_384


def as_image_size(size: ImageSize) -> tuple[int, int]:
    """Return the argument `image_size` as a height and a width, or raise `UsageError`."""
    python_size = size.tolist() if isinstance(size, np.ndarray) else size
    sides = python_size if isinstance(python_size, tuple | list) else (python_size, python_size)
    if len(sides) != 2:
        raise UsageError(f"image_size must be a number or (height, width), not {size!r}")
    height, width = (as_whole_number("image_size", side) for side in sides)
    if max(height, width) > _MAX_SIDE:
        raise UsageError(f"image_size must be at most {_MAX_SIDE:,} pixels a side, not {size!r}")
    return height, width


def fit_size(frame_shape: tuple[int, ...], target_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the largest height and width that fit the target and keep the frame's proportions.

    A frame of 240x320 fits into 224x224 as 168x224. The sides are rounded down, as openpi rounds them.
    """
    height, width = frame_shape[:2]
    target_height, target_width = target_shape[:2]
    ratio = max(height / target_height, width / target_width)
    return max(1, int(height / ratio)), max(1, int(width / ratio))


def resize_with_pad(
    frame: Pixels, out: Pixels, fitted: tuple[int, int] | None = None, *, fast: bool = False
) -> None:
    """Scale `frame` bilinearly to fit into `out`, and centre it there on black, as openpi's client does."""
    height, width = fitted or fit_size(frame.shape, out.shape)
    if (height, width) != frame.shape[:2]:
        resize = _resize_with_vector_instructions if fast else _resize_with_pillow
        frame = resize(frame, height, width)
    if frame.shape != out.shape:
        out[:] = 0
    out[_find_picture_area(height, width, out.shape)] = frame


def has_black_padding(frame: Pixels, original_shape: tuple[int, ...]) -> bool:
    """Return whether `frame` is black wherever `resize_with_pad` would pad a frame of the original shape."""
    height, width = fit_size(original_shape, frame.shape)
    padding = frame.copy()
    padding[_find_picture_area(height, width, frame.shape)] = 0
    return not padding.any()


def remove_padding(frame: Pixels, original_shape: tuple[int, ...]) -> Pixels:
    """Return the area of `frame` in which `resize_with_pad` would put a frame of the original shape."""
    height, width = fit_size(original_shape, frame.shape)
    return frame[_find_picture_area(height, width, frame.shape)]


def _find_picture_area(height: int, width: int, padded_shape: tuple[int, ...]) -> tuple[slice, slice]:
    top = (padded_shape[0] - height) // 2
    left = (padded_shape[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def _resize_with_pillow(frame: Pixels, height: int, width: int) -> Pixels:
    from PIL import Image

    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))


def _resize_with_vector_instructions(frame: Pixels, height: int, width: int) -> Pixels:
    """Apply the same filter as Pillow. The rounding differs, so a value may be one level off."""
    library, options = _load_fast_resizer()
    frame_height, frame_width = frame.shape[:2]
    source = library.ImageData(frame_width, frame_height, library.PixelType.U8x3, frame.tobytes())
    target = library.ImageData(width, height, library.PixelType.U8x3)
    library.Resizer().resize(source, target, options)
    return np.ndarray((height, width, 3), np.uint8, target.get_buffer())


def require_fast_resize(image_size: object) -> None:
    """Raise `UsageError` if `fast_resize=True` cannot work: there is no size, or its library is missing."""
    if image_size is None:
        raise UsageError("fast_resize only speeds up resizing, so pass image_size too")
    _load_fast_resizer()


@cache
def _load_fast_resizer() -> tuple[Any, Any]:
    try:
        library = import_module("cykooz_resizer")
    except ImportError as error:
        raise make_missing_extra_error("fast_resize", "resize") from error
    bilinear = library.ResizeAlg.convolution(library.FilterType.bilinear)
    return library, library.ResizeOptions(bilinear)
