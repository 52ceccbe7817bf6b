"""Reading a row of coloured tiles from the pixels that change as a shutter hides them.

It goes by hue, which light and shade leave alone. Things of the same colours elsewhere in the picture do
not change, and things that move turn up again, so neither is taken for a tile.
"""

import colorsys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from robomme_data.episode import Pixels

_WORKING_HEIGHT = 120  # larger frames are thinned to about this
_MIN_CHANGE = 30  # of 255, in some channel; well above JPEG noise
_MIN_SATURATION, _MIN_BRIGHTNESS = 0.3, 0.15
_HUE_TOLERANCE = 35 / 360
_MIN_TILE_PIXELS = 4
_MAX_REAPPEARING_SHARE = 0.3
_MAX_SIZE_RATIO = 4
_CANDIDATES = 3  # patches of each colour
_NO_COLOR = -1


@dataclass(frozen=True)
class Reading:
    frame: int  # the first without the tiles
    order: tuple[str, ...]  # left to right
    tile_pixels: int  # of the smallest tile


@dataclass(frozen=True)
class _Blob:
    name: str  # of its colour
    size: int
    left: int
    right: int
    top: int
    bottom: int

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def side(self) -> int:
        return max(self.right - self.left, self.bottom - self.top)

    def reappears_in(self, gained: NDArray[np.bool_]) -> bool:
        reach = 2 * self.side
        nearby = gained[
            max(0, self.top - reach) : self.bottom + reach, max(0, self.left - reach) : self.right + reach
        ]
        return bool(nearby.sum() > _MAX_REAPPEARING_SHARE * self.size)

    def is_beside(self, right: "_Blob") -> bool:
        is_alike = max(self.size, right.size) <= _MAX_SIZE_RATIO * min(self.size, right.size)
        is_level = self.top < right.bottom and right.top < self.bottom
        return is_alike and is_level and self.x < right.left < self.right + 3 * self.side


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
    difference = np.maximum(before, after) - np.minimum(before, after)
    is_changed = (
        np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2]) >= _MIN_CHANGE
    )
    if is_changed.sum() < _MIN_TILE_PIXELS * len(hues):
        return None
    was, now = np.full((2, *is_changed.shape), _NO_COLOR)
    was[is_changed], now[is_changed] = _colors(before[is_changed], hues), _colors(after[is_changed], hues)
    candidates = []
    for color, name in enumerate(hues):
        lost, gained = _solid((was == color) & (now != color)), _solid((now == color) & (was != color))
        gone = [blob for blob in _blobs(name, lost) if not blob.reappears_in(gained)]
        if not gone:
            return None
        candidates.append(gone)
    rows = (sorted(tiles, key=lambda tile: tile.x) for tiles in product(*candidates))
    readings = [
        Reading(frame, tuple(tile.name for tile in row), min(tile.size for tile in row))
        for row in rows
        if all(left.is_beside(right) for left, right in pairwise(row))
    ]
    return max(readings, key=lambda reading: reading.tile_pixels, default=None)


def _solid(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Without the thin fringes of false colour that JPEG leaves along edges."""
    return np.asarray(mask[1:, 1:] & mask[1:, :-1] & mask[:-1, 1:] & mask[:-1, :-1])


def _blobs(name: str, mask: NDArray[np.bool_]) -> list[_Blob]:
    """The largest connected patches, found by joining runs of pixels that touch from row to row."""
    rows, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = np.stack([rows[::2], edges[::2], edges[1::2]], axis=1).tolist()
    unvisited: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for row, start, stop in runs:
        unvisited[row].add((start, stop))
    blobs = []
    for row, start, stop in runs:
        if (start, stop) not in unvisited[row]:
            continue
        unvisited[row].remove((start, stop))
        patch = [(row, start, stop)]
        for y, left, right in patch:  # grows as it is walked
            for near in (y - 1, y + 1):
                touching = {run for run in unvisited[near] if run[0] < right and left < run[1]}
                unvisited[near] -= touching
                patch += [(near, *run) for run in touching]
        ys, lefts, rights = zip(*patch, strict=True)
        if (size := sum(rights) - sum(lefts)) >= _MIN_TILE_PIXELS:
            blobs.append(_Blob(name, size, min(lefts), max(rights), min(ys), max(ys) + 1))
    return sorted(blobs, key=lambda blob: -blob.size)[:_CANDIDATES]


def _colors(pixels: Pixels, hues: Mapping[str, float]) -> NDArray[np.intp]:
    """For each pixel, the position in `hues` of its colour."""
    hue, saturation, brightness = np.asarray(Image.fromarray(pixels[None]).convert("HSV"))[0].T / 255
    distances = np.abs((hue - np.array(list(hues.values()))[:, None] + 0.5) % 1 - 0.5)
    is_colored = (saturation >= _MIN_SATURATION) & (brightness >= _MIN_BRIGHTNESS)
    return np.where(
        is_colored & (distances.min(axis=0) <= _HUE_TOLERANCE), distances.argmin(axis=0), _NO_COLOR
    )
