"""What one episode's annotations give: its phases, the steps of its cue and recall, and training labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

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


def episode_labels(
    length: int, segments: Sequence[Segment], step_labels: Mapping[str, Sequence[Any]], seed: int | None
) -> EpisodeLabels:
    """Steps that no segment covers get empty texts."""
    subtask, phase = np.full(length, "", object), np.full(length, "", object)
    is_end = np.zeros(length, bool)
    for segment in segments:
        subtask[segment.start : segment.stop] = segment.text
        phase[segment.start : segment.stop] = segment.phase or ""
        is_end[max(segment.start, segment.stop - _SUBTASK_END_STEPS) : segment.stop] = True
    targets = {"label.subtask": subtask, "label.subtask_end": is_end, "label.phase": phase}

    # As in RoboMME's builder: lower case, and completed steps keep the last unfinished subgoal.
    completed = np.array(step_labels.get(COMPLETED, [False] * length), bool)
    last_unfinished = np.maximum.accumulate(np.where(completed, 0, np.arange(length)))
    for name in SUBGOALS:
        if name in step_labels:
            texts = np.array([(text or "").lower() for text in step_labels[name]], object)
            targets[f"label.{name}"] = texts[last_unfinished]
    starts = tuple(segment.start for segment in segments if segment.start < segment.stop)
    return EpisodeLabels(targets, starts, seed)
