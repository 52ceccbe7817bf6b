"""Choose the frames to read, so that a long episode is cheap and yet no short cue is skipped unnoticed.

Of most stretches, a few evenly spaced frames are read. But a few *scout* scenes are read whole, and searched
for *flashes*: things that appear and vanish so soon that they could fall between those frames. An
interval with a flash is read whole in every scene. Where that costs too much, nothing is called hidden.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from robomme_data.auditing.checks.visibility.frames import ThumbnailSource
from robomme_data.auditing.checks.visibility.scenes import SceneTimes
from robomme_data.auditing.checks.visibility.stretches import Cell, Interval, Stretch, StretchRole
from robomme_data.core.episode import Pixels

_FRAMES_PER_STRETCH = 4
_SCOUT_COUNT = 3
# The stretches that are read whole may add this many frames to each scene, over all cameras.
_MAX_EXTRA_FRAMES = 1000

# A jump is a change of a thumbnail's pixel, from one step to the next, by at least this many of 255 levels.
_MIN_JUMP = 12
# Motion changes a pixel over several steps. So a jump must also be this many times the median nearby change.
_JUMP_RATIO = 4
_NEARBY_STEPS = 7

# Weights have shape (steps,). They are 0 at the steps without a flash.
_Weights = NDArray[np.float64]


@dataclass(frozen=True)
class SamplingPlan:
    """The cells that may have a flash: those that are read whole, and those for which that costs too much."""

    whole_cells: frozenset[Cell]
    unread_cells: frozenset[Cell]

    def choose_steps(self, camera: str, stretch: Stretch) -> list[Sequence[int]]:
        """Return the steps to read in each scene."""
        if (camera, stretch) in self.whole_cells:
            return list(stretch.steps)
        return [_sample_evenly(steps) for steps in stretch.steps]


def plan_sampling(
    source: ThumbnailSource,
    scenes: Sequence[SceneTimes],
    intervals: Sequence[Interval],
    answers: Sequence[Hashable],
) -> SamplingPlan:
    """Search the scouts for flashes, and choose the cells to read whole. Each scene has an answer."""
    stretches = [stretch for interval in intervals for stretch in interval.stretches]
    longest = max(len(steps) for stretch in stretches for steps in stretch.steps)
    if longest <= _FRAMES_PER_STRETCH:
        return SamplingPlan(frozenset(), frozenset())
    spacing = math.ceil(longest / _FRAMES_PER_STRETCH)

    weights: dict[Cell, float] = {}
    for camera in source.cameras:
        flashes_by_scout = {}
        for scout in _choose_scouts(answers):
            thumbnails = source.read_thumbnails(scenes[scout].episode, camera, range(scenes[scout].length))
            flashes_by_scout[scout] = _find_flashes(thumbnails, spacing)
        for interval in intervals:
            for stretch, weight in _weigh_stretches(interval, flashes_by_scout).items():
                weights[camera, stretch] = weight
    return _spend_budget(weights)


def _sample_evenly(steps: range) -> Sequence[int]:
    if len(steps) <= _FRAMES_PER_STRETCH:
        return steps
    return [steps[index * len(steps) // _FRAMES_PER_STRETCH] for index in range(_FRAMES_PER_STRETCH)]


def _choose_scouts(answers: Sequence[Hashable]) -> list[int]:
    """Return the indexes of scenes whose answers differ, since a cue may flash for only one answer."""
    seen_counts = Counter[Hashable]()
    repeat_numbers = []
    for answer in answers:
        repeat_numbers.append(seen_counts[answer])
        seen_counts[answer] += 1
    return sorted(range(len(answers)), key=lambda index: repeat_numbers[index])[:_SCOUT_COUNT]


def _find_flashes(thumbnails: Pixels, spacing: int) -> _Weights:
    """Find the steps at which a pixel jumps, and jumps back within `spacing` steps.

    A large jump weighs more. One in a pixel that flashes often weighs less, as that is flicker or motion.
    """
    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.int16)
    changes = np.diff(pixels, axis=0, prepend=pixels[:1])  # (steps, pixels)
    changes = changes[:, np.abs(changes).max(axis=0) >= _MIN_JUMP]
    sizes = np.abs(changes)
    usual_sizes = ndimage.median_filter(sizes, size=(_NEARBY_STEPS, 1), mode="constant")
    is_jump = sizes >= np.maximum(_MIN_JUMP, _JUMP_RATIO * usual_sizes)

    rises, falls = is_jump & (changes > 0), is_jump & (changes < 0)
    is_near_rise = ndimage.maximum_filter1d(rises, 2 * spacing + 1, axis=0, mode="constant")
    is_near_fall = ndimage.maximum_filter1d(falls, 2 * spacing + 1, axis=0, mode="constant")
    is_flash = (rises & is_near_fall) | (falls & is_near_rise)
    weights = is_flash * sizes / is_flash.sum(axis=0).clip(min=1)
    return np.asarray(weights.max(axis=1, initial=0))


def _weigh_stretches(interval: Interval, flashes_by_scout: Mapping[int, _Weights]) -> dict[Stretch, float]:
    """Return the weight of each stretch, or nothing if the interval has no flash.

    Other scenes may flash at another time of the interval, so its other stretches get half the weight.
    """
    weights = {}
    for stretch in interval.stretches:
        by_scout = [flashes[stretch.steps[scout]].max() for scout, flashes in flashes_by_scout.items()]
        weights[stretch] = float(max(by_scout))
    highest = max(weights.values())
    if not highest:
        return {}
    return {stretch: max(weight, highest / 2) for stretch, weight in weights.items()}


def _spend_budget(weights: Mapping[Cell, float]) -> SamplingPlan:
    """Read cells whole while the budget lasts: the decision first, and the acting last."""

    def rank(cell: Cell) -> tuple[bool, bool, float]:
        _, stretch = cell
        return stretch.role is not StretchRole.DECISION, stretch.role is StretchRole.ACTING, -weights[cell]

    whole_cells, unread_cells = set(), set()
    budget = float(_MAX_EXTRA_FRAMES)
    for camera, stretch in sorted(weights, key=rank):
        cost = float(np.mean([max(0, len(steps) - _FRAMES_PER_STRETCH) for steps in stretch.steps]))
        if cost <= budget:
            budget -= cost
            whole_cells.add((camera, stretch))
        else:
            unread_cells.add((camera, stretch))
    return SamplingPlan(frozenset(whole_cells), frozenset(unread_cells))
