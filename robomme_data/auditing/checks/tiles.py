"""Read the coloured tiles of a cue from its frames, and compare their order with the label.

The cue ends when a shutter hides the tiles. So the reader looks for two consecutive frames between which one
patch of each colour vanishes, side by side. It compares hues, which light and shade do not change. Other
things of the same colours do not count: a thing that stays does not vanish, and one that moves reappears.

`convert` calls this module too, so importing it must not load pandas or scipy.
"""

import colorsys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from robomme_data.answers.recalls import find_recalls
from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.answers.values import find_answers
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import Pixels
from robomme_data.core.tasks.spec import TaskSpec

# These are the values of the public column `verdict`.
AGREES = "agrees"
SWAPPED = "exchanged"
DIFFERS = "differs"
UNDECIDED = "undecided"

# The tiles are searched for this many steps on either side of the cue's annotated end.
_SEARCH_STEPS = 6
# Larger frames are subsampled until their shorter side has about this many pixels.
_WORKING_SIDE = 120
# A pixel has changed if one channel moves by this much of 255, which is well above JPEG noise.
_MIN_CHANGE = 30
_MIN_SATURATION = 0.3
_MIN_BRIGHTNESS = 0.15
_HUE_TOLERANCE = 35 / 360
_MIN_TILE_PIXELS = 4
_MAX_REAPPEARING_SHARE = 0.3
_MAX_SIZE_RATIO = 4
_MAX_PATCHES_PER_COLOR = 3
_NO_COLOR = -1

# Hues map each colour's name to its hue, from 0 to 1.
Hues = Mapping[str, float]
_Mask = NDArray[np.bool_]  # (height, width)


@dataclass(frozen=True)
class TileReading:
    """A row of tiles that vanished.

    Attributes:
        frame: The index of the first frame without the tiles.
        order: Their colours, from left to right.
        tile_pixels: The size of the smallest tile. A larger one is more trustworthy.
    """

    frame: int
    order: tuple[str, ...]
    tile_pixels: int


@dataclass(frozen=True)
class TileComparison:
    """How one camera's view of the tiles compares with the label.

    Attributes:
        verdict: AGREES, SWAPPED, DIFFERS or UNDECIDED.
        seen: The colours from left to right as the frames show them, if they could be read.
        shutter_step: The first step without the tiles, if they were found.
    """

    verdict: str
    seen: tuple[str, ...] | None = None
    shutter_step: int | None = None


@dataclass(frozen=True)
class _Patch:
    """Connected pixels of one colour: their number, and a box whose `right` and `bottom` are exclusive."""

    color: str
    size: int
    left: int
    right: int
    top: int
    bottom: int

    @property
    def center_x(self) -> float:
        """The middle of the bounding box, from left to right."""
        return (self.left + self.right) / 2

    @property
    def side(self) -> int:
        """The longer side of the bounding box."""
        return max(self.right - self.left, self.bottom - self.top)

    def has_only_moved(self, gained: _Mask) -> bool:
        """Return whether enough pixels nearby have gained the colour that this patch lost."""
        margin = 2 * self.side
        rows = slice(max(0, self.top - margin), self.bottom + margin)
        columns = slice(max(0, self.left - margin), self.right + margin)
        return bool(gained[rows, columns].sum() > _MAX_REAPPEARING_SHARE * self.size)

    def is_left_neighbour_of(self, other: "_Patch") -> bool:
        """Return whether the other patch could be the next tile to the right of this one."""
        has_similar_size = max(self.size, other.size) <= _MAX_SIZE_RATIO * min(self.size, other.size)
        is_level = self.top < other.bottom and other.top < self.bottom
        is_close = self.center_x < other.left < self.right + 3 * self.side
        return has_similar_size and is_level and is_close


def check_labelled_colors(
    spec: TaskSpec,
    annotations: Annotations,
    length: int,
    cameras: Sequence[str],
    read_frame: Callable[[str, int], Pixels],
    *,
    execution_start: int = 0,
) -> str:
    """Return whether an episode's cue shows its labelled colours: AGREES, SWAPPED or UNDECIDED.

    SWAPPED means that they agree only with red and blue swapped. `read_frame` takes a camera and a step. It
    is not called if the episode has no order of colours, or no cue.
    """
    if spec.order is None:
        return UNDECIDED
    episode = AnnotatedEpisode(
        index=0,
        spec=spec,
        length=length,
        execution_start=execution_start,
        instruction="",
        scene=annotations.scene,
        segments=annotations.segments,
        read_step_labels=dict,
    )
    label = {row.name: row.value for row in find_answers(episode)}.get(spec.order.name)
    recalls = find_recalls(episode)
    hues = find_hues(spec.order.choices)
    if not (label and recalls and hues):
        return UNDECIDED
    steps = choose_search_steps(recalls[0].cue, length)
    verdicts = set()
    for camera in cameras:
        # Another camera may stand behind the tiles and see them in reverse, which can look like a swap.
        if spec.shows_cue([camera]):
            frames = np.stack([read_frame(camera, step) for step in steps])
            verdicts.add(compare_tiles(frames, steps, label, hues).verdict)
    decisive_verdicts = verdicts & {AGREES, SWAPPED}
    return decisive_verdicts.pop() if len(decisive_verdicts) == 1 else UNDECIDED


def choose_search_steps(cue: range, length: int) -> range:
    """Return the steps around the cue's annotated end, during which its tiles should vanish."""
    last_cue_step = cue.stop - 1
    return range(max(cue.start, last_cue_step - _SEARCH_STEPS), min(length, cue.stop + _SEARCH_STEPS + 1))


def compare_tiles(frames: Pixels, steps: range, label: Sequence[str], hues: Hues) -> TileComparison:
    """Compare the label with the tiles that vanish in these frames, of shape (steps, height, width, 3)."""
    reading = read_tiles(frames, hues)
    if reading and reading.order == tuple(label):
        return TileComparison(AGREES, reading.order, steps[reading.frame])
    swapped_reading = read_tiles(frames[..., ::-1], hues)
    if swapped_reading and swapped_reading.order == tuple(label):
        return TileComparison(SWAPPED, reading.order if reading else None, steps[swapped_reading.frame])
    if reading:
        return TileComparison(DIFFERS, reading.order, steps[reading.frame])
    return TileComparison(UNDECIDED)


def find_hues(items: Sequence[str | int]) -> Hues | None:
    """Return the hue of each item. Return None unless all are CSS colour names with different hues."""
    hues: dict[str, float] = {}
    for name in map(str, items):
        if name.lower() not in ImageColor.colormap:
            return None
        hue, saturation, _ = colorsys.rgb_to_hsv(*ImageColor.getrgb(name)[:3])
        if saturation < _MIN_SATURATION or hue in hues.values():
            return None
        hues[name] = hue
    return hues


def read_tiles(frames: Pixels, hues: Hues) -> TileReading | None:
    """Find where, in these consecutive frames, one tile of every colour vanishes at once."""
    _, height, width, _ = frames.shape
    stride = max(1, min(height, width) // _WORKING_SIDE)
    small_frames = np.ascontiguousarray(frames[:, ::stride, ::stride])
    readings = []
    for frame, (before, after) in enumerate(pairwise(small_frames), 1):
        for tiles in _find_vanished_rows(before, after, hues):
            order = tuple(tile.color for tile in tiles)
            readings.append(TileReading(frame, order, min(tile.size for tile in tiles)))
    return max(readings, key=lambda reading: reading.tile_pixels, default=None)


def _find_vanished_rows(before: Pixels, after: Pixels, hues: Hues) -> list[list[_Patch]]:
    """Return every row of neighbouring patches, one of each colour, that `before` has and `after` lacks."""
    is_changed = _find_changed_pixels(before, after)
    if is_changed.sum() < _MIN_TILE_PIXELS * len(hues):
        return []
    colors_before = _classify_colors(before, is_changed, hues)
    colors_after = _classify_colors(after, is_changed, hues)
    vanished_by_color = []
    for index, color in enumerate(hues):
        had_color = colors_before == index
        has_color = colors_after == index
        lost = _erode(had_color & ~has_color)
        gained = _erode(has_color & ~had_color)
        vanished = [patch for patch in _find_patches(lost, color) if not patch.has_only_moved(gained)]
        if not vanished:
            return []
        vanished_by_color.append(vanished)
    rows = []
    for patches in product(*vanished_by_color):
        row = sorted(patches, key=lambda patch: patch.center_x)
        if all(left.is_left_neighbour_of(right) for left, right in pairwise(row)):
            rows.append(row)
    return rows


def _find_changed_pixels(before: Pixels, after: Pixels) -> _Mask:
    # Subtracting the smaller value from the larger one cannot overflow uint8.
    is_changed = np.maximum(before, after) - np.minimum(before, after) >= _MIN_CHANGE
    # This is several times faster than `any` over so short an axis.
    return np.asarray(is_changed[..., 0] | is_changed[..., 1] | is_changed[..., 2])


def _classify_colors(frame: Pixels, mask: _Mask, hues: Hues) -> NDArray[np.intp]:
    """Return the index in `hues` of each pixel's colour. It is _NO_COLOR outside the mask, and for others."""
    pixel_row = Image.fromarray(frame[mask][None])
    hue, saturation, brightness = np.asarray(pixel_row.convert("HSV"))[0].T / 255  # each (pixels,)
    # Hue is a circle, on which 0.95 and 0.05 are 0.1 apart.
    offsets = hue - np.array(list(hues.values()))[:, None]  # (colours, pixels)
    distances = np.abs((offsets + 0.5) % 1 - 0.5)
    is_vivid = (saturation >= _MIN_SATURATION) & (brightness >= _MIN_BRIGHTNESS)
    is_known_color = is_vivid & (distances.min(axis=0) <= _HUE_TOLERANCE)
    colors = np.full(mask.shape, _NO_COLOR)
    colors[mask] = np.where(is_known_color, distances.argmin(axis=0), _NO_COLOR)
    return colors


def _erode(mask: _Mask) -> _Mask:
    """Keep only full 2x2 blocks. That removes the thin fringes of false colour that JPEG leaves at edges."""
    return np.asarray(mask[1:, 1:] & mask[1:, :-1] & mask[:-1, 1:] & mask[:-1, :-1])


def _find_patches(mask: _Mask, color: str) -> list[_Patch]:
    """Return the few largest connected patches of the mask."""
    from scipy import ndimage

    numbers, _ = ndimage.label(mask)
    sizes = np.bincount(numbers.ravel())
    patches = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        if sizes[number] >= _MIN_TILE_PIXELS:
            patch = _Patch(color, int(sizes[number]), columns.start, columns.stop, rows.start, rows.stop)
            patches.append(patch)
    patches.sort(key=lambda patch: -patch.size)
    return patches[:_MAX_PATCHES_PER_COLOR]
