"""The frames that RoboMME feeds its recurrent memories (TTT and RMT)."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from robomme_data.samplers.base import Moment, Sampler, Steps, keep_whole_numbers, padded_left

_MAX_VIDEO_FRAMES = 40


@dataclass(frozen=True)
class Recurrent(Sampler):
    """The newest `frames` of the video demonstration and every `stride`-th step back, padded on the left."""

    stride: int = 16
    frames: int = 64

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "stride", "frames")

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        execution = np.arange(now.step, now.execution_start - 1, -self.stride)[::-1]
        return padded_left(np.concatenate([self._video_steps(now.execution_start), execution]), self.frames)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        oldest = max(now.execution_start, now.step - (self.frames - 1) * self.stride)
        is_recent = np.asarray(steps) >= oldest
        return np.logical_or(is_recent, np.isin(steps, self.steps(now)))  # a video frame never returns

    def _video_steps(self, length: int) -> Steps:
        if length > _MAX_VIDEO_FRAMES * self.stride:
            return np.linspace(0, length - 1, _MAX_VIDEO_FRAMES, dtype=np.int64)
        is_short = length <= 2 * self.stride
        return np.arange(0, length, max(1, self.stride // 2) if is_short else self.stride)
