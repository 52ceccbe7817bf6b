"""Define the annotations, which are the half of an episode that holds the answer.

No loader and no writer of a policy folder may import this module.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

StepLabels = dict[str, list[Any]]  # Each label's name maps to a list with one value for each step.

# An episode has these facts already, as its task, number, scene seed, suite and clock.
_REPEATED_METADATA = ("task", "episode", "seed", "suite", "control_freq")


@dataclass(frozen=True)
class Segment:
    """A run of steps, from `start` up to but not including `stop`, with one subtask text."""

    start: int
    stop: int
    text: str
    phase: str | None = None


@dataclass(frozen=True)
class Annotations:
    """An episode's scene seed, the facts about its scene, and its segments."""

    seed: int | None = None
    scene: Mapping[str, Any] = field(default_factory=dict)
    segments: Sequence[Segment] = ()


def expand_episode_metadata(scene: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scene fields, with those that RoboMME-Plus keeps as JSON in the field `episode_metadata`.

    An example is `{"difficulty": null, "variant": "hook", "scene_parameters": {...}}`.
    """
    try:
        metadata = json.loads(scene["episode_metadata"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return dict(scene)
    if not isinstance(metadata, dict):
        return dict(scene)
    return {**scene, **{name: value for name, value in metadata.items() if name not in _REPEATED_METADATA}}


def find_segments(
    texts: Sequence[str | None], execution_start: int | None, is_boundary: Sequence[object] | None = None
) -> list[Segment]:
    """Group consecutive steps with the same subtask text into segments.

    Args:
        texts: The subtask of each step. Steps with None belong to no segment.
        execution_start: The first step after the video demonstration, which always starts a segment.
            It is None if the source has no video demonstrations.
        is_boundary: For each step, whether it starts a segment even if the text stays the same.
    """

    def is_start(step: int) -> bool:
        if step in (0, execution_start) or texts[step] != texts[step - 1]:
            return True
        return bool(is_boundary and is_boundary[step])

    starts = [step for step in range(len(texts)) if is_start(step)]
    segments = []
    for start, stop in pairwise([*starts, len(texts)]):
        text = texts[start]
        if text is not None:
            segments.append(Segment(start, stop, text, _name_phase(start, execution_start)))
    return segments


def _name_phase(step: int, execution_start: int | None) -> str | None:
    if execution_start is None:
        return None
    return "video" if step < execution_start else "execution"
