"""The half of an episode that holds the answer. No policy writer or loader may import this module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

StepLabels = dict[str, list[Any]]  # a column per label, a row per step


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
