"""Reading a row of coloured tiles from the pixels that change as a shutter hides them.

It goes by hue, which light and shade leave alone. Things of the same colours elsewhere in the picture do
not change, and things that move turn up again, so neither is taken for a tile.
"""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from robomme_data.core.trajectory import Pixels

_WORKING_HEIGHT = 120  # larger frames are thinned to about this
_MIN_CHANGE = 30  # of 255, in some channel; well above JPEG noise
_MIN_SATURATION, _MIN_BRIGHTNESS = 0.3, 0.15
_HUE_TOLERANCE = 35 / 360
_MIN_TILE_PIXELS = 6
_MAX_REAPPEARING_SHARE = 0.3
_MAX_SIZE_RATIO = 4
_NO_COLOR = -1


@dataclass(frozen=True)
class Reading:
    frame: int  # the first without the tiles
    order: tuple[str, ...]  # left to right
    tile_pixels: int  # of the smallest tile


def hues_of(names: Sequence[str]) -> dict[str, float] | None:
    """From 0 to 1. None unless every name is a CSS colour with a hue of its own."""
    if not all(name.lower() in ImageColor.colormap for name in names):
        return None
    colors = {name: colorsys.rgb_to_hsv(*ImageColor.getrgb(name)[:3]) for name in names}
    hues = {name: hue for name, (hue, saturation, _) in colors.items() if saturation >= _MIN_SATURATION}
    return hues if len(set(hues.values())) == len(names) else None


def read_tiles(frames: Pixels, hues: Mapping[str, float]) -> Reading | None:
    """Where, among consecutive frames, one tile of every colour vanishes at once."""
    stride = max(1, min(frames.shape[1:3]) // _WORKING_HEIGHT)
    thinned = np.ascontiguousarray(frames[:, ::stride, ::stride])
    readings = [_vanishing(frame, *pair, hues) for frame, pair in enumerate(pairwise(thinned), 1)]
    return max(filter(None, readings), key=lambda reading: reading.tile_pixels, default=None)


def _vanishing(frame: int, before: Pixels, after: Pixels, hues: Mapping[str, float]) -> Reading | None:
    is_changed = np.maximum(before, after) - np.minimum(before, after) >= _MIN_CHANGE
    ys, xs = np.nonzero(is_changed[..., 0] | is_changed[..., 1] | is_changed[..., 2])
    if len(xs) < _MIN_TILE_PIXELS * len(hues):
        return None
    was, now = _colors(before[ys, xs], hues), _colors(after[ys, xs], hues)
    tiles = {name: (was == color) & (now != color) for color, name in enumerate(hues)}
    sizes = [int(tile.sum()) for tile in tiles.values()]
    if min(sizes) < max(_MIN_TILE_PIXELS, max(sizes) / _MAX_SIZE_RATIO):
        return None
    for color, size in enumerate(sizes):
        if np.sum((now == color) & (was != color)) > _MAX_REAPPEARING_SHARE * size:
            return None

    quartiles = {name: np.quantile(xs[tile], [0.25, 0.5, 0.75]) for name, tile in tiles.items()}
    order = tuple(sorted(tiles, key=lambda name: quartiles[name][1]))
    for left, right in pairwise(order):
        rise = abs(np.median(ys[tiles[left]]) - np.median(ys[tiles[right]]))
        if quartiles[left][2] >= quartiles[right][0] or rise > quartiles[right][1] - quartiles[left][1]:
            return None  # not side by side
    return Reading(frame, order, min(sizes))


def _colors(pixels: Pixels, hues: Mapping[str, float]) -> NDArray[np.intp]:
    """For each pixel, the position in `hues` of its colour."""
    hue, saturation, brightness = np.asarray(Image.fromarray(pixels[None]).convert("HSV"))[0].T / 255
    distances = np.abs((hue - np.array(list(hues.values()))[:, None] + 0.5) % 1 - 0.5)
    is_colored = (saturation >= _MIN_SATURATION) & (brightness >= _MIN_BRIGHTNESS)
    return np.where(
        is_colored & (distances.min(axis=0) <= _HUE_TOLERANCE), distances.argmin(axis=0), _NO_COLOR
    )
