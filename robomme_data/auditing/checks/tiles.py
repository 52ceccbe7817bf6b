"""Reads a cue's coloured tiles from its frames, and compares them with the labelled order.

The tiles are read from the pixels that change as a shutter hides them. The reader goes by hue, which light
and shade leave alone. Things of the same colours elsewhere in the picture do not change, and things that
move turn up again, so neither is taken for a tile.

`convert` calls this module too, so it imports neither pandas nor scipy.
"""

import colorsys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from robomme_data.answers.filling import AnnotatedEpisode, find_answers, find_recalls
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import Pixels
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.manifest import EpisodeInfo

# The released values of the column `verdict`.
AGREES, SWAPPED, DIFFERS, UNDECIDED = "agrees", "exchanged", "differs", "undecided"

_SEARCH_STEPS = 6  # on either side of the cue's annotated end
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


@dataclass(frozen=True)
class TileCheck:
    verdict: str
    seen: tuple[str, ...] | None  # the tiles as the frames show them
    shutter_step: int | None  # the first without the tiles


def check_labelled_colors(
    spec: TaskSpec,
    annotations: Annotations,
    length: int,
    cameras: Sequence[str],
    read_frame: Callable[[str, int], Pixels],
    *,
    execution_start: int = 0,
) -> str:
    """Say whether an episode's cue shows its labelled colours: AGREES, SWAPPED or UNDECIDED.

    SWAPPED means that they agree only with red and blue swapped. No frame is read where the episode has no
    order of colours, or no cue.
    """
    if spec.order is None:
        return UNDECIDED
    # The rules read only the length and the start of the execution.
    info = EpisodeInfo(
        length=length, task="", execution_start=execution_start, color_rule="raw", color_order="rgb"
    )
    episode = AnnotatedEpisode(0, info, spec, annotations.scene, annotations.segments, dict)
    label = {row.name: row.value for row in find_answers(episode)}.get(spec.order.name)
    recalls, hues = find_recalls(episode), hues_of(spec.order.choices)
    if not (label and recalls and hues):
        return UNDECIDED
    steps, verdicts = steps_to_search(recalls[0].cue, length), set()
    for camera in cameras:
        # A camera behind the tiles sees them in reverse, which can look like a swap.
        if spec.shows_cue([camera]):
            frames = np.stack([read_frame(camera, step) for step in steps])
            verdicts.add(check_tiles(frames, steps, label, hues).verdict)
    verdicts &= {AGREES, SWAPPED}
    return verdicts.pop() if len(verdicts) == 1 else UNDECIDED


def steps_to_search(cue: range, length: int) -> range:
    """Return the steps around the cue's annotated end, in which its tiles should vanish."""
    return range(max(cue.start, cue.stop - 1 - _SEARCH_STEPS), min(length, cue.stop + _SEARCH_STEPS + 1))


def check_tiles(frames: Pixels, steps: range, label: Sequence[str], hues: Mapping[str, float]) -> TileCheck:
    """Compare the tiles that vanish in the frames of these steps with the label."""
    seen = read_tiles(frames, hues)
    if seen and seen.order == tuple(label):
        return TileCheck(AGREES, seen.order, steps[seen.frame])
    swapped = read_tiles(frames[..., ::-1], hues)
    if swapped and swapped.order == tuple(label):
        return TileCheck(SWAPPED, seen.order if seen else None, steps[swapped.frame])
    if seen:
        return TileCheck(DIFFERS, seen.order, steps[seen.frame])
    return TileCheck(UNDECIDED, None, None)


def hues_of(items: Sequence[str | int]) -> dict[str, float] | None:
    """From 0 to 1. None unless every name is a CSS colour with a hue of its own."""
    names = list(map(str, items))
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
    """Return the few largest connected patches of the mask."""
    from scipy import ndimage

    numbers, _ = ndimage.label(mask)
    sizes = np.bincount(numbers.ravel())
    blobs = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        if sizes[number] >= _MIN_TILE_PIXELS:
            blobs.append(_Blob(name, int(sizes[number]), columns.start, columns.stop, rows.start, rows.stop))
    return sorted(blobs, key=lambda blob: -blob.size)[:_CANDIDATES]


def _colors(pixels: Pixels, hues: Mapping[str, float]) -> NDArray[np.intp]:
    """For each pixel, the position in `hues` of its colour."""
    hue, saturation, brightness = np.asarray(Image.fromarray(pixels[None]).convert("HSV"))[0].T / 255
    distances = np.abs((hue - np.array(list(hues.values()))[:, None] + 0.5) % 1 - 0.5)
    is_colored = (saturation >= _MIN_SATURATION) & (brightness >= _MIN_BRIGHTNESS)
    return np.where(
        is_colored & (distances.min(axis=0) <= _HUE_TOLERANCE), distances.argmin(axis=0), _NO_COLOR
    )
