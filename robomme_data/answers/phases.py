"""The phases of an episode and its landmark columns, both of which follow from its recalls."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from robomme_data.core.annotations import Segment
from robomme_data.core.tasks.spec import TaskSpec

CUE, RECALL, DONE = "cue", "recall", "done"


class Recall(NamedTuple):
    """What is seen in `cue` is needed in `use`. The use is empty where the episode ends before it."""

    answer: str | None
    cue: range
    use: range


@dataclass(frozen=True, slots=True)
class Phases:
    starts: list[int]  # rising, from 0
    names: list[str]

    def at(self, step: int) -> str:
        return self.names[bisect_right(self.starts, step) - 1]


def find_phases(recalls: Sequence[Recall], spec: TaskSpec, length: int) -> Phases | None:
    """Name the role of every step. Return None for an episode without recalls."""
    if not recalls:
        return None
    cues = {recall.cue for recall in recalls}
    uses = {recall.use for recall in recalls}

    def name_of(step: int) -> str:
        if any(step in use for use in uses):
            return RECALL
        if any(step in cue for cue in cues):
            return CUE
        if all(step < cue.start for cue in cues):
            return spec.before_cue
        if any(step < use.start for use in uses):
            return spec.after_cue
        return DONE

    edges = {0}
    for span in cues | uses:
        edges |= {span.start, span.stop}
    starts = sorted(step for step in edges if step < length)
    return Phases(starts, [name_of(step) for step in starts])


def label_segments(segments: Sequence[Segment], phases: Phases | None) -> Sequence[Segment]:
    """Give each segment the phase in which it starts. Without phases, keep those of the source."""
    if phases is None:
        return segments
    return [replace(segment, phase=phases.at(segment.start)) for segment in segments]


def landmark_columns(recalls: Sequence[Recall]) -> dict[str, int | None]:
    """Return where the episode's first use starts, and the steps that its cues span."""
    if not recalls:
        return dict.fromkeys(("cue_start", "cue_stop", "recall_start"))
    use = min((recall.use for recall in recalls), key=lambda use: use.start)
    cues = [recall.cue for recall in recalls if recall.use.start == use.start]
    return {
        "cue_start": min(cue.start for cue in cues),
        "cue_stop": max(cue.stop for cue in cues),
        "recall_start": use.start if use else None,
    }
