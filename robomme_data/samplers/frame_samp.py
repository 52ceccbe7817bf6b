"""RoboMME's even sampling of the whole past."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from robomme_data.core.errors import UsageError, require_count
from robomme_data.samplers.base import Moment, Sampler, Steps, padded_right


@dataclass(frozen=True)
class FrameSamp(Sampler):
    """`frames` steps spread evenly from 0 to now, padded on the right. It always holds step 0."""

    frames: int = 32

    def __post_init__(self) -> None:
        require_count("frames", self.frames)

    @classmethod
    def from_tokens(cls, tokens: int = 512, *, tokens_per_frame: int = 16, views: int = 1) -> "FrameSamp":
        """As many frames as fit a token budget."""
        for name, value in (("tokens", tokens), ("tokens_per_frame", tokens_per_frame), ("views", views)):
            require_count(name, value)
        if tokens < tokens_per_frame * views:
            raise UsageError(f"{tokens} tokens hold no frame; one takes {tokens_per_frame * views}")
        return cls(tokens // (tokens_per_frame * views))

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        if now.step < self.frames:
            return padded_right(np.arange(now.step + 1), self.frames)
        # Truncated floats, as in RoboMME: exact integer arithmetic picks other steps for some budgets.
        return np.linspace(0, now.step, self.frames, dtype=np.int64)
