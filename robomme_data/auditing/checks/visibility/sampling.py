"""Choose the frames to read, so that a long episode is cheap and yet no short cue is skipped unnoticed.

Of most stretches, a few evenly spaced frames are read. But a few *scout* scenes are read whole, and searched
for *flashes*: things that appear and vanish so soon that they could fall between those frames. A stretch
with a flash is read whole in every scene. If that would cost too much, the stretch is never called hidden.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from robomme_data.auditing.checks.visibility.frames import ThumbnailSource
from robomme_data.auditing.checks.visibility.scenes import SceneTimes
from robomme_data.auditing.checks.visibility.stretches import Cell, Interval, Role, Stretch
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


@dataclass(frozen=True)
class SamplingPlan:
    """The cells that have a flash: those that are read whole, and those for which that costs too much."""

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

    wanted: list[Cell] = []
    for camera in source.cameras:
        flashes_by_scout = {}
        for scout in _choose_scouts(answers):
            thumbnails = source.read_thumbnails(scenes[scout].episode, camera, range(scenes[scout].length))
            flashes_by_scout[scout] = _find_flashes(thumbnails, spacing)
        for interval in intervals:
            wanted += [(camera, stretch) for stretch in _select_stretches(interval, flashes_by_scout)]
    return _spend_budget(wanted)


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


def _find_flashes(thumbnails: Pixels, spacing: int) -> NDArray[np.bool_]:
    """Return for each step whether a pixel jumps there, and jumps back within `spacing` steps."""
    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.int16)
    changes = np.diff(pixels, axis=0, prepend=pixels[:1])  # (steps, pixels)
    changes = changes[:, np.abs(changes).max(axis=0) >= _MIN_JUMP]
    sizes = np.abs(changes)
    usual_sizes = ndimage.median_filter(sizes, size=(_NEARBY_STEPS, 1), mode="constant")
    is_jump = sizes >= np.maximum(_MIN_JUMP, _JUMP_RATIO * usual_sizes)

    rises, falls = is_jump & (changes > 0), is_jump & (changes < 0)
    is_near_rise = ndimage.maximum_filter1d(rises, 2 * spacing + 1, axis=0, mode="constant")
    is_near_fall = ndimage.maximum_filter1d(falls, 2 * spacing + 1, axis=0, mode="constant")
    return np.asarray((rises & is_near_fall | falls & is_near_rise).any(axis=1))


def _select_stretches(
    interval: Interval, flashes_by_scout: dict[int, NDArray[np.bool_]]
) -> Iterator[Stretch]:
    """Yield the stretches with a flash. If the scouts disagree, other scenes may have one anywhere."""
    scout_counts = []
    for stretch in interval.stretches:
        has_flash = [flashes[stretch.steps[scout]].any() for scout, flashes in flashes_by_scout.items()]
        scout_counts.append(sum(has_flash))
    scouts_disagree = any(0 < count < len(flashes_by_scout) for count in scout_counts)
    for stretch, count in zip(interval.stretches, scout_counts, strict=True):
        if count or scouts_disagree:
            yield stretch


def _spend_budget(wanted: Sequence[Cell]) -> SamplingPlan:
    """Read cells whole while the budget lasts. Those on which a verdict depends come first."""
    priorities = {Role.DECISION: 0, Role.CUE: 1, Role.ACTING: 3}
    whole_cells, unread_cells = set(), set()
    budget = float(_MAX_EXTRA_FRAMES)
    for camera, stretch in sorted(wanted, key=lambda cell: priorities.get(cell[1].role, 2)):
        cost = float(np.mean([max(0, len(steps) - _FRAMES_PER_STRETCH) for steps in stretch.steps]))
        if cost <= budget:
            budget -= cost
            whole_cells.add((camera, stretch))
        else:
            unread_cells.add((camera, stretch))
    return SamplingPlan(frozenset(whole_cells), frozenset(unread_cells))
