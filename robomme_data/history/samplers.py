"""The built-in samplers of whole frames."""

import math
from dataclasses import dataclass, fields
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import Number, exact, plain_number
from robomme_data.core.errors import UsageError, whole_number
from robomme_data.history.sampler import (
    MAX_STEPS,
    PADDING,
    Moment,
    Sampler,
    Steps,
    keep_whole_numbers,
    padded_left,
    padded_right,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Recent(Sampler):
    """The recent past up to and including now, padded on the left.

    `Recent(seconds=60, fps=2)` samples at a rate (without `fps`, every step), `Recent(seconds=60, frames=32)`
    spreads a budget over a duration, and `Recent(frames=8, stride=4)` counts steps and needs no clock.

    Args:
        seconds: How far back the window reaches.
        fps: Frames sampled a second.
        frames: The number of slots.
        stride: Steps between two slots.
    """

    seconds: Number | None = None
    fps: Number | None = None
    frames: int | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        given = self._settings()
        forms = ({"seconds"}, {"seconds", "fps"}, {"seconds", "frames"}, {"frames"}, {"frames", "stride"})
        if set(given) not in forms:
            raise UsageError(f"{self!r}: give seconds and fps, seconds and frames, or frames and stride")
        for name, value in given.items():
            if name in ("seconds", "fps"):
                object.__setattr__(self, name, plain_number(name, value))
            else:
                keep_whole_numbers(self, name)
        if self.fps is not None:
            self.slots(Fraction(1))

    def slots(self, clock: Fraction) -> int:
        return self._on(clock)[0]

    def span(self, clock: Fraction) -> int:
        slots, spacing = self._on(clock)
        return math.ceil((slots - 1) * spacing)

    def steps(self, now: Moment) -> Steps:
        return np.maximum(now.step - _lags(self, *now.clock.as_integer_ratio()), PADDING)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.asarray(steps) >= max(0, now.step - self.span(now.clock))

    def _on(self, clock: Fraction) -> tuple[int, Fraction]:
        """Caches are keyed by whole numbers, since a fraction is slow to check and to hash."""
        is_checked = type(clock) is Fraction and clock.numerator > 0
        return _grid(self, *(clock if is_checked else exact("clock", clock)).as_integer_ratio())

    def _settings(self) -> dict[str, Number]:
        return {
            field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None
        }

    def __repr__(self) -> str:
        return f"Recent({', '.join(f'{name}={value!r}' for name, value in self._settings().items())})"


@lru_cache(maxsize=256)
def _grid(window: Recent, *ratio: int) -> tuple[int, Fraction]:
    """The number of slots, and the steps between two of them, on the clock of this ratio."""
    clock = Fraction(*ratio)
    if window.seconds is None:
        return window.frames or 1, Fraction(window.stride or 1)
    seconds = exact("seconds", window.seconds)
    if window.frames is not None:
        return window.frames, clock * seconds / window.frames
    fps = clock if window.fps is None else exact("fps", window.fps)
    if seconds * fps < 1:
        raise UsageError(
            f"{window!r} holds no frame at {fps} frames a second; use at least {1 / fps} seconds"
        )
    if seconds * fps > MAX_STEPS:
        raise UsageError(f"{window!r} holds more than {MAX_STEPS:,} frames at {fps} frames a second")
    return math.floor(seconds * fps), clock / fps


@lru_cache(maxsize=256)
def _lags(window: Recent, *ratio: int) -> Steps:
    slots, spacing = _grid(window, *ratio)
    # Rounding a lag up takes the latest step at or before the wanted time, so nothing looks ahead.
    lags = (-(-slot * spacing.numerator // spacing.denominator) for slot in reversed(range(slots)))
    return np.fromiter((min(lag, MAX_STEPS) for lag in lags), np.int64, slots)


@dataclass(frozen=True)
class Anchored(Sampler):
    """Step 0, then the slots of `inner` unchanged. Step 0 may thus appear twice.

    Args:
        inner: Any sampler of whole frames.
    """

    inner: Sampler

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Sampler) or self.inner.needs_pixels:
            raise UsageError(f"Anchored wraps a sampler of whole frames, not {self.inner!r}")

    @property
    def oracle(self) -> bool:
        return self.inner.oracle

    @property
    def needs_state(self) -> bool:
        return self.inner.needs_state

    def slots(self, clock: Fraction) -> int:
        return 1 + self.inner.slots(clock)

    def steps(self, now: Moment) -> Steps:
        return np.concatenate([[0], self.inner.steps(now)])

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.logical_or(np.equal(steps, 0), self.inner.retains(steps, now))


@dataclass(frozen=True)
class FrameSamp(Sampler):
    """Steps spread evenly from 0 to now, padded on the right. It always holds step 0.

    Args:
        frames: The number of slots.
    """

    frames: int = 32

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    @classmethod
    def from_tokens(cls, tokens: int = 512, *, tokens_per_frame: int = 16, views: int = 1) -> "FrameSamp":
        """As many frames as fit a token budget.

        Args:
            tokens: The budget of the whole history.
            tokens_per_frame: The tokens of one camera's frame.
            views: The number of cameras in the history.
        """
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
        # This is `np.linspace`, which takes as long as copying several frames of cached features.
        steps = (np.arange(self.frames) * (now.step / max(1, self.frames - 1))).astype(np.int64)
        steps[-1] = now.step if self.frames > 1 else 0
        return steps


_MAX_VIDEO_FRAMES = 40


@dataclass(frozen=True)
class Recurrent(Sampler):
    """The thinned video demonstration, then evenly spaced steps up to now, padded on the left.

    Args:
        stride: Steps between two slots.
        frames: The number of slots. The newest steps are kept.
    """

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


def _subtask_starts(now: Moment) -> list[int]:
    """List the steps at which a subtask has started, oldest first.

    The episode and its execution each start one, even where no label says so.
    """
    starts = {0, *now.subtask_starts}
    if now.execution_start < now.step:  # during a demonstration the two are equal
        starts.add(now.execution_start)
    return sorted(starts)


@dataclass(frozen=True)
class Keyframes(Sampler):
    """The first frame of each subtask so far, also of a video demonstration, padded on the left.

    Every labelled segment counts. MemER's keyframes are similar, but skip "All tasks completed".

    Args:
        frames: The number of slots. The newest subtasks are kept.
    """

    frames: int = 32
    oracle = True

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        return padded_left(np.array(_subtask_starts(now)), self.frames)


@dataclass(frozen=True)
class SubtaskAnchored(Sampler):
    """Mem-0's memory: the subtask's first frame, then its last steps before now.

    Mem-0 reads its memory before adding the current frame, so all slots are padding as a subtask starts.

    Args:
        frames: The number of slots after the first.
    """

    frames: int = 30
    oracle = True

    def __post_init__(self) -> None:
        keep_whole_numbers(self, "frames")

    def slots(self, clock: Fraction) -> int:
        return 1 + self.frames

    def steps(self, now: Moment) -> Steps:
        start = _subtask_starts(now)[-1]
        window = padded_left(np.arange(max(start, now.step - self.frames), now.step), self.frames)
        return np.concatenate([[start if start < now.step else PADDING], window])
