"""Applying a task spec to one episode's annotations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from robomme_data.annotations import Segment
from robomme_data.tasks.spec import Answer, Phases

CUE = "cue"
RECALL = "recall"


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


def landmarks(segments: Sequence[Segment], execution_start: int) -> dict[str, int | None]:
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
