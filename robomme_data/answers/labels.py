"""What one episode's annotations give: its phases, the steps of its cue and recall, and training labels."""

import re
import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.annotations import Segment
from robomme_data.loaders.episodes import EpisodeLabels
from robomme_data.tasks.spec import Answer, Phases

CUE, RECALL = "cue", "recall"
SUBGOALS = ("simple_subgoal", "grounded_subgoal", "simple_subgoal_online", "grounded_subgoal_online")
COMPLETED = "is_completed"

_SUBTASK_END_STEPS = 8  # Mem-0 flags this many steps at the end of each subtask


def with_phases(segments: Sequence[Segment], phases: Phases, execution_start: int) -> list[Segment]:
    """The cue is found by its text, since it need not come first. Without one, no segment gets a phase.

    A video demonstration often has the texts of the execution, and nothing is recalled while it plays.
    """
    labelled, phase = [], phases.before_cue
    for segment in segments:
        text = " ".join(segment.text.split())  # editors leave no-break spaces and line breaks
        is_cue = re.search(phases.cue, text, re.IGNORECASE)
        is_recall = re.search(phases.recall, text, re.IGNORECASE) and segment.stop > execution_start
        if phase == CUE and is_recall and 0 < segment.start <= execution_start:
            phase = RECALL  # even where it repeats the text with which the demonstration ended
        elif is_cue and phase in (phases.before_cue, CUE):
            phase = CUE
        elif phase in (CUE, phases.after_cue):
            phase = RECALL if is_recall else phases.after_cue
        labelled.append(replace(segment, phase=phase))
    return list(segments) if phase == phases.before_cue else labelled


def landmark_columns(segments: Sequence[Segment], execution_start: int) -> dict[str, int | None]:
    cue, recall = ([segment for segment in segments if segment.phase == phase] for phase in (CUE, RECALL))
    return {
        "cue_start": cue[0].start if cue else None,
        "cue_stop": cue[-1].stop if cue else None,
        "recall_start": max(recall[0].start, execution_start) if recall else None,
    }


def slot_order(scene: Mapping[str, Any], answer: Answer) -> list[int] | None:
    """The slot of each item, in the order shown: the answer as the arm needs it."""
    order, slots = scene.get(answer.order), scene.get(answer.slots or "")
    if not (isinstance(order, list) and isinstance(slots, dict)):
        return None
    found: list[Any] = [slots.get(item) if isinstance(item, str) else None for item in order]
    is_whole = all(type(slot) in (int, float) and 0 <= slot < 1 << 31 and slot % 1 == 0 for slot in found)
    return [int(slot) for slot in found] if is_whole else None


@dataclass(frozen=True, slots=True)
class _Labels:
    """Holds only where the labels change, so that those of millions of steps fit in memory."""

    length: int
    segments: Sequence[Segment]
    subgoals: Mapping[str, tuple[list[int], list[str]]]  # by key: the step at which each text starts, and it
    seed: int | None

    @property
    def subtask_starts(self) -> tuple[int, ...]:
        return tuple(segment.start for segment in self.segments if segment.start < segment.stop)

    def at(self, step: int) -> dict[str, Any]:
        subtask, phase, is_end = "", "", False
        for segment in self.segments:
            if segment.start <= step < segment.stop:
                subtask, phase = segment.text, segment.phase or ""
                is_end |= step >= segment.stop - _SUBTASK_END_STEPS
        labels = {"label.subtask": subtask, "label.subtask_end": np.bool_(is_end), "label.phase": phase}
        for key, (starts, texts) in self.subgoals.items():
            labels[key] = texts[bisect_right(starts, step) - 1]
        return labels

    @property
    def targets(self) -> dict[str, NDArray[Any]]:
        changes = {0, *(start for starts, _ in self.subgoals.values() for start in starts)}
        for segment in self.segments:
            changes |= {segment.start, segment.stop - _SUBTASK_END_STEPS, segment.stop}
        steps = sorted(step for step in changes if 0 <= step < self.length)
        rows, repeats = list(map(self.at, steps)), np.diff([*steps, self.length])
        return {
            key: np.array([row[key] for row in rows], object if isinstance(first, str) else bool).repeat(
                repeats
            )
            for key, first in rows[0].items()
        }


def episode_labels(
    length: int, segments: Sequence[Segment], step_labels: Mapping[str, Sequence[Any]], seed: int | None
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
    return _Labels(length, segments, subgoals, seed)
