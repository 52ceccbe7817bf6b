"""The training labels of one episode: its subtasks, subgoals and phases, step by step."""

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.phases import Phases
from robomme_data.core.annotations import Segment
from robomme_data.loading.episodes import EpisodeLabels

SUBGOALS = ("simple_subgoal", "grounded_subgoal", "simple_subgoal_online", "grounded_subgoal_online")
COMPLETED = "is_completed"

_SUBTASK_END_STEPS = 8  # Mem-0 flags this many steps at the end of each subtask


@dataclass(frozen=True, slots=True)
class _Labels:
    """Holds only where the labels change, so that those of millions of steps fit in memory."""

    length: int
    segments: Sequence[Segment]
    subgoals: Mapping[str, tuple[list[int], list[str]]]  # by key: the step at which each text starts, and it
    seed: int | None
    phases: Phases | None  # without them, a step has the phase of its segment

    @property
    def subtask_starts(self) -> tuple[int, ...]:
        return tuple(segment.start for segment in self.segments if segment.start < segment.stop)

    def at(self, step: int) -> dict[str, Any]:
        subtask, phase, is_end = "", "", False
        is_annotated = not self.segments  # a spec of fixed steps needs no segments
        for segment in self.segments:
            if segment.start <= step < segment.stop:
                subtask, phase = segment.text, segment.phase or ""
                is_end |= step >= segment.stop - _SUBTASK_END_STEPS
                is_annotated = True
        if self.phases and is_annotated:
            phase = self.phases.at(step)
        labels = {"label.subtask": subtask, "label.subtask_end": np.bool_(is_end), "label.phase": phase}
        for key, (starts, texts) in self.subgoals.items():
            labels[key] = texts[bisect_right(starts, step) - 1]
        return labels

    @property
    def targets(self) -> dict[str, NDArray[Any]]:
        changes = {0, *(start for starts, _ in self.subgoals.values() for start in starts)}
        for segment in self.segments:
            changes |= {segment.start, segment.stop - _SUBTASK_END_STEPS, segment.stop}
        if self.phases:
            changes.update(self.phases.starts)
        steps = sorted(step for step in changes if 0 <= step < self.length)
        rows, repeats = list(map(self.at, steps)), np.diff([*steps, self.length])
        return {
            key: np.array([row[key] for row in rows], object if isinstance(first, str) else bool).repeat(
                repeats
            )
            for key, first in rows[0].items()
        }


def episode_labels(
    length: int,
    segments: Sequence[Segment],
    step_labels: Mapping[str, Sequence[Any]],
    seed: int | None,
    phases: Phases | None = None,
) -> EpisodeLabels:
    """Steps that no segment covers get empty texts."""
    subgoals: dict[str, tuple[list[int], list[str]]] = {}
    for name in filter(step_labels.__contains__, SUBGOALS):
        # As in RoboMME's builder: lower case, and completed steps keep the last unfinished subgoal.
        starts, texts = subgoals[f"label.{name}"] = [], []
        completed, last = step_labels.get(COMPLETED, [False] * length), None
        for step, (text, is_completed) in enumerate(zip(step_labels[name], completed, strict=True)):
            if step == 0 or not (is_completed or text == last):
                starts.append(step)
                texts.append(sys.intern(((last := text) or "").lower()))
    return _Labels(length, segments, subgoals, seed, phases)
