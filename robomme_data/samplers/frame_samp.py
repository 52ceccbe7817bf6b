"""RoboMME's even sampling of the whole past."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from robomme_data.core.errors import UsageError, whole_number
from robomme_data.samplers.base import Moment, Sampler, Steps, keep_whole_numbers, padded_right


@dataclass(frozen=True)
class FrameSamp(Sampler):
    """`frames` steps spread evenly from 0 to now, padded on the right. It always holds step 0."""

    frames: int = 32

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    @classmethod
    def from_tokens(cls, tokens: int = 512, *, tokens_per_frame: int = 16, views: int = 1) -> "FrameSamp":
        """As many frames as fit a token budget."""
        tokens = whole_number("tokens", tokens)
        per_step = whole_number("tokens_per_frame", tokens_per_frame) * whole_number("views", views)
        if tokens < per_step:
            raise UsageError(f"{tokens} tokens hold no frame; one takes {per_step}")
        return cls(tokens // per_step)

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        if now.step < self.frames:
            return padded_right(np.arange(now.step + 1), self.frames)
        # Truncated floats, as in RoboMME: exact integer arithmetic picks other steps for some budgets.
        return np.linspace(0, now.step, self.frames, dtype=np.int64)
