"""Samplers that follow the subtask labels. They measure what perfect segmentation would give a memory."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from robomme_data.samplers.base import PADDING, Moment, Sampler, Steps, keep_whole_numbers, padded_left


@dataclass(frozen=True)
class Keyframes(Sampler):
    """The first frame of each subtask so far; the newest `frames`, padded on the left.

    Every labelled segment counts. MemER's keyframes are similar, but skip "All tasks completed".
    """

    frames: int = 32

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    @property
    def oracle(self) -> bool:
        return True

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        later = [start for start in now.subtask_starts if start > now.execution_start]
        return padded_left(np.array([now.execution_start, *later]), self.frames)


@dataclass(frozen=True)
class SubtaskAnchored(Sampler):
    """Mem-0's memory: the subtask's first frame, then up to `frames` of its steps before now.

    Mem-0 reads its memory before adding the current frame, so all slots are padding as a subtask starts.
    """

    frames: int = 30

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    @property
    def oracle(self) -> bool:
        return True

    def slots(self, clock: Fraction) -> int:
        return 1 + self.frames

    def steps(self, now: Moment) -> Steps:
        start = max((now.execution_start, *now.subtask_starts))
        window = padded_left(np.arange(max(start, now.step - self.frames), now.step), self.frames)
        return np.concatenate([[start if start < now.step else PADDING], window])
