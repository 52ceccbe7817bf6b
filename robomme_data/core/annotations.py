"""The half of an episode that holds the answer. No policy writer or loader may import this module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

StepLabels = dict[str, list[Any]]  # a column per label, a row per step

_PHASES = ("video", "execution")


@dataclass(frozen=True)
class Segment:
    start: int
    stop: int  # exclusive, in rows
    text: str
    phase: str | None = None


@dataclass(frozen=True)
class Annotations:
    seed: int | None = None
    scene: Mapping[str, Any] = field(default_factory=dict)
    segments: Sequence[Segment] = ()


def segments_of(
    texts: Sequence[str | None], execution_start: int | None, is_boundary: Sequence[object] | None = None
) -> list[Segment]:
    """From each step's subtask. `execution_start` is None where the source has no video demonstrations."""
    starts = [
        step
        for step, text in enumerate(texts)
        if step in (0, execution_start) or text != texts[step - 1] or (is_boundary and is_boundary[step])
    ]
    return [
        Segment(start, stop, text, None if execution_start is None else _PHASES[start >= execution_start])
        for start, stop in pairwise([*starts, len(texts)])
        if (text := texts[start]) is not None
    ]
