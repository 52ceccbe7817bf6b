"""Segments and step labels as the `label.*` targets of a training sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robomme_data.annotations import Segment
from robomme_data.loaders.labels import EpisodeLabels

SUBGOALS = ("simple_subgoal", "grounded_subgoal", "simple_subgoal_online", "grounded_subgoal_online")
COMPLETED = "is_completed"

_SUBTASK_END_STEPS = 8  # Mem-0 flags this many steps at the end of each subtask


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
