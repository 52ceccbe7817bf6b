"""Cut the episodes into stretches of time that correspond to each other, although the paces differ.

A *landmark* is a moment that every episode has, such as the start of its third segment. An *interval* lasts
from one landmark to the next. It is cut into *stretches* of equal length within each episode.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from robomme_data.auditing.checks.visibility.scenes import SceneTimes

_STRETCHES_PER_EPISODE = 24
_MIN_STRETCH_STEPS = 2
# Each landmark adds a stretch, whose frames must be decoded.
_MAX_LANDMARKS = 32
# A stretch is in or near the cue if that is true in this share of the scenes.
_CUE_SHARE = 0.5
_NEAR_CUE_SHARE = 0.1

# A landmark has its step in each scene, so its shape is (scenes,).
_Landmark = NDArray[np.int64]
_NamedSteps = dict[Hashable, int]


class StretchRole(str, Enum):
    """What the spec says about a stretch. The values are the map's column `role`."""

    UNKNOWN = ""  # The spec has no recall.
    CUE = "cue"
    NEAR_CUE = "near cue"  # The stretch borders on a cue, or comes before it in the same segment.
    OTHER = "other"  # The stretch is before the decision, and away from every cue.
    DECISION = "decision"
    FIRST_ACTION = "first action"  # This replaces the decision if the robot has already moved in its frames.
    ACTING = "acting"


@dataclass(frozen=True)
class Stretch:
    """One stretch of time.

    Attributes:
        steps: Its steps in each scene. None of the ranges is empty.
        start: Its first step in a typical episode.
        stop: The step after its last in a typical episode.
        role: What the spec says about it.
    """

    steps: tuple[range, ...]
    start: int
    stop: int
    role: StretchRole


Cell = tuple[str, Stretch]  # A cell of the map is a camera and a stretch.


@dataclass(frozen=True)
class Interval:
    """The time between two neighbouring landmarks, both as a whole and cut into stretches."""

    whole: Stretch
    stretches: tuple[Stretch, ...]


def cut_into_intervals(scenes: Sequence[SceneTimes]) -> list[Interval]:
    """Return the intervals of these scenes, from the first step to the last."""
    typical_length = float(np.median([scene.length for scene in scenes]))
    stretch_length = max(_MIN_STRETCH_STEPS, math.ceil(typical_length / _STRETCHES_PER_EPISODE))
    intervals = []
    for starts, stops in pairwise(_choose_landmarks(scenes)):
        whole = _make_stretch(scenes, starts, stops, stretch_length)
        count = max(1, round((whole.stop - whole.start) / stretch_length))
        if whole.role is StretchRole.DECISION and whole.stop - whole.start > 1:
            # The decision's last frame may follow an action, whose motion would mask a cue in the first.
            count = max(count, 2)
        borders = [starts + (stops - starts) * index // count for index in range(count + 1)]
        stretches = [_make_stretch(scenes, *pair, stretch_length) for pair in pairwise(borders)]
        # Taken as a whole, a long delay would border on the cue. So its stretches decide on its role.
        ((role, _),) = Counter(stretch.role for stretch in stretches).most_common(1)
        intervals.append(Interval(replace(whole, role=role), tuple(stretches)))
    return intervals


def _choose_landmarks(scenes: Sequence[SceneTimes]) -> list[_Landmark]:
    """Return the landmarks in their order. One is dropped if its order to the others differs by scene."""
    landmarks = [np.zeros(len(scenes), np.int64), np.array([scene.length for scene in scenes])]
    for candidate in _list_candidates(scenes):
        is_known = any(np.array_equal(candidate, landmark) for landmark in landmarks)
        if is_known or len(landmarks) == _MAX_LANDMARKS or _does_split_decision(candidate, scenes):
            continue
        for position, (before, after) in enumerate(pairwise(landmarks), 1):
            if (before <= candidate).all() and (candidate <= after).all():
                landmarks.insert(position, candidate)
                break
    return landmarks


def _does_split_decision(candidate: _Landmark, scenes: Sequence[SceneTimes]) -> bool:
    """Return whether a landmark lies within the decision in any scene.

    The stretch after it could be empty in other scenes, and would there get a frame of the moving robot.
    """
    decisions = [scene.decision or range(0) for scene in scenes]
    return any(step in decision[1:] for step, decision in zip(candidate.tolist(), decisions, strict=True))


def _list_candidates(scenes: Sequence[SceneTimes]) -> Iterator[_Landmark]:
    """Yield the moments that every scene has, the most reliable first."""
    namers: list[Callable[[SceneTimes], _NamedSteps]] = [_name_spec_steps, _name_by_text, _name_by_number]
    for name_steps in namers:
        by_scene = [name_steps(scene) for scene in scenes]
        for name in by_scene[0]:
            if all(name in steps for steps in by_scene):
                yield np.array([steps[name] for steps in by_scene])


def _name_spec_steps(scene: SceneTimes) -> _NamedSteps:
    steps: _NamedSteps = {}
    if scene.decision:
        steps |= {"decision start": scene.decision.start, "decision stop": scene.decision.stop}
    steps["execution start"] = scene.execution_start
    for number, cue in enumerate(scene.cues):
        steps |= {("cue start", number): cue.start, ("cue stop", number): cue.stop}
    if scene.cues:
        steps |= {"last cue start": scene.cues[-1].start, "last cue stop": scene.cues[-1].stop}
    return steps


def _name_by_text(scene: SceneTimes) -> _NamedSteps:
    """Name both ends of each segment whose text occurs once. A repeated text may be any of its repeats."""
    text_counts = Counter(segment.text for segment in scene.segments)
    steps: _NamedSteps = {}
    for segment in scene.segments:
        if text_counts[segment.text] == 1:
            steps |= {("start", segment.text): segment.start, ("stop", segment.text): segment.stop}
    return steps


def _name_by_number(scene: SceneTimes) -> _NamedSteps:
    """Name each segment by its number within its stage, since texts that contain the answer differ."""
    stage_starts = [0, scene.execution_start, scene.decision.start if scene.decision else 0]
    counts = Counter[int]()
    steps: _NamedSteps = {}
    for segment in scene.segments:
        stage = sum(start <= segment.start for start in stage_starts)
        steps[stage, counts[stage]] = segment.start
        counts[stage] += 1
    return steps


def _make_stretch(
    scenes: Sequence[SceneTimes], starts: _Landmark, stops: _Landmark, stretch_length: int
) -> Stretch:
    """Return the stretch between two borders. A scene in which they coincide gets the frame at the border."""
    steps = []
    for scene, start, stop in zip(scenes, starts.tolist(), stops.tolist(), strict=True):
        first = min(start, scene.length - 1)
        steps.append(range(first, max(stop, first + 1)))
    role = _find_role(scenes, starts, stops, margin=math.ceil(stretch_length / 2))
    start = int(np.median(starts))
    return Stretch(tuple(steps), start, max(int(np.median(stops)), start + 1), role)


def _find_role(scenes: Sequence[SceneTimes], starts: _Landmark, stops: _Landmark, margin: int) -> StretchRole:
    decisions = [scene.decision for scene in scenes if scene.decision]
    if not decisions:
        return StretchRole.UNKNOWN
    if (starts >= [decision.stop for decision in decisions]).all():
        return StretchRole.ACTING
    if (starts >= [decision.start for decision in decisions]).all():
        return StretchRole.FIRST_ACTION if any(scene.has_acted for scene in scenes) else StretchRole.DECISION
    if _measure_overlap([scene.cues for scene in scenes], starts, stops) >= _CUE_SHARE:
        return StretchRole.CUE
    if _measure_overlap([_widen_cues(scene, margin) for scene in scenes], starts, stops) >= _NEAR_CUE_SHARE:
        return StretchRole.NEAR_CUE
    return StretchRole.OTHER


def _widen_cues(scene: SceneTimes, margin: int) -> list[range]:
    """Widen each cue by a margin, and back to its segment's start. The motion there leads up to the cue."""
    widened = []
    for cue in scene.cues:
        segment_starts = [segment.start for segment in scene.segments if segment.start <= cue.start]
        start = min(cue.start - margin, max(segment_starts, default=cue.start))
        widened.append(range(start, cue.stop + margin))
    return widened


def _measure_overlap(cues_by_scene: Sequence[Sequence[range]], starts: _Landmark, stops: _Landmark) -> float:
    """Return the share of the scenes in which a cue overlaps the steps between these borders."""
    count = 0
    for cues, start, stop in zip(cues_by_scene, starts.tolist(), stops.tolist(), strict=True):
        count += any(max(cue.start, start) < min(cue.stop, stop) for cue in cues)
    return count / len(cues_by_scene)
