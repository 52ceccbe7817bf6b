"""Make the training labels of one episode: the subtask, subgoals and phase of each step."""

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.recalls import Phases
from robomme_data.core.annotations import Segment
from robomme_data.loading.episodes import EpisodeLabels

# These are the names of RoboMME's step labels.
SUBGOALS = ("simple_subgoal", "grounded_subgoal", "simple_subgoal_online", "grounded_subgoal_online")
COMPLETED = "is_completed"

# Mem-0 flags this many steps at the end of each subtask.
_SUBTASK_END_STEPS = 8


class _SubgoalChanges(NamedTuple):
    """The texts of one subgoal label, each with the step at which it starts."""

    starts: list[int]
    texts: list[str]


@dataclass(frozen=True, slots=True)
class _CompactLabels:
    """One episode's labels, stored only where they change, so that millions of steps fit in memory.

    Attributes:
        length: The episode's number of steps.
        segments: Its annotated subtasks.
        subgoals: Its subgoals, by their key in a sample.
        seed: Its scene seed.
        phases: The phases that its recalls give. If this is None, a step has the phase of its segment.
    """

    length: int
    segments: Sequence[Segment]
    subgoals: Mapping[str, _SubgoalChanges]
    seed: int | None
    phases: Phases | None

    @property
    def subtask_starts(self) -> tuple[int, ...]:
        """The first step of each segment that is not empty."""
        return tuple(segment.start for segment in self.segments if segment.start < segment.stop)

    def at(self, step: int) -> dict[str, Any]:
        """Return the labels of one step. If segments overlap, the last one gives the subtask."""
        covering = [segment for segment in self.segments if segment.start <= step < segment.stop]
        is_subtask_end = any(step >= segment.stop - _SUBTASK_END_STEPS for segment in covering)
        labels = {
            "label.subtask": covering[-1].text if covering else "",
            "label.subtask_end": np.bool_(is_subtask_end),
            "label.phase": self._name_phase(step, covering),
        }
        for key, subgoal in self.subgoals.items():
            labels[key] = subgoal.texts[bisect_right(subgoal.starts, step) - 1]
        return labels

    @property
    def targets(self) -> dict[str, NDArray[Any]]:
        """The labels of all steps, as one array of shape (length,) for each key."""
        starts = self._find_changes()
        labels_at_starts = [self.at(step) for step in starts]
        repeats = np.diff([*starts, self.length])
        targets = {}
        for key, first_value in labels_at_starts[0].items():
            dtype = object if isinstance(first_value, str) else bool
            targets[key] = np.array([labels[key] for labels in labels_at_starts], dtype).repeat(repeats)
        return targets

    def _name_phase(self, step: int, covering: Sequence[Segment]) -> str:
        # A spec with fixed steps gives phases even to an episode that has no segments at all.
        is_annotated = bool(covering) or not self.segments
        if self.phases and is_annotated:
            return self.phases.name_at(step)
        if covering:
            return covering[-1].phase or ""
        return ""

    def _find_changes(self) -> list[int]:
        """Return step 0, and every step at which a label may differ from that of the step before."""
        changes = {0}
        for subgoal in self.subgoals.values():
            changes.update(subgoal.starts)
        for segment in self.segments:
            changes |= {segment.start, segment.stop - _SUBTASK_END_STEPS, segment.stop}
        if self.phases:
            changes.update(self.phases.starts)
        return sorted(step for step in changes if 0 <= step < self.length)


def build_episode_labels(
    length: int,
    segments: Sequence[Segment],
    step_labels: Mapping[str, Sequence[Any]],
    seed: int | None,
    phases: Phases | None = None,
) -> EpisodeLabels:
    """Return the labels of an episode of this length. Steps that no segment covers get empty texts."""
    subgoals = {}
    for name in SUBGOALS:
        if name in step_labels:
            completed = step_labels.get(COMPLETED, [False] * length)
            subgoals[f"label.{name}"] = _find_subgoal_changes(step_labels[name], completed)
    return _CompactLabels(length, segments, subgoals, seed, phases)


def _find_subgoal_changes(texts: Sequence[str | None], completed: Sequence[Any]) -> _SubgoalChanges:
    """Follow RoboMME's builder: use lower case, and let completed steps keep the last unfinished subgoal."""
    changes = _SubgoalChanges(starts=[], texts=[])
    previous_text = None
    for step, (text, is_completed) in enumerate(zip(texts, completed, strict=True)):
        if step == 0 or (text != previous_text and not is_completed):
            changes.starts.append(step)
            # Episodes repeat the same few texts, so one copy of each is shared.
            changes.texts.append(sys.intern((text or "").lower()))
            previous_text = text
    return changes
