"""Resizing with padding, shared by training and rollout so that both give the same pixels."""

import numpy as np

from robomme_data.episode import Pixels
from robomme_data.errors import UsageError, whole_number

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


def resize_with_pad(frame: Pixels, out: Pixels, fitted: tuple[int, int] | None = None) -> None:
    """Scale bilinearly to fit `out`, and centre on black, as openpi's client does."""
    from PIL import Image

    height, width = fitted or fitted_size(frame.shape, out.shape)
    if (height, width) != frame.shape[:2]:
        frame = np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))
    top, left = (out.shape[0] - height) // 2, (out.shape[1] - width) // 2
    if frame.shape != out.shape:
        out[:] = 0
    out[top : top + height, left : left + width] = frame
