"""The built-in samplers whose slots hold whole frames."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import Number, as_fraction, normalize_number
from robomme_data.core.errors import UsageError, as_plain_scalar, as_whole_number
from robomme_data.core.exports import exported
from robomme_data.history.sampler import (
    MAX_STEPS,
    PADDING,
    Moment,
    Sampler,
    Steps,
    as_step_count,
    check_and_store_ints,
    pad_left,
    pad_right,
    pick_checked_steps,
)
from robomme_data.history.sampler_json import ARGUMENT_NAME

_VALID_RECENT_SETTINGS = (
    {"seconds"},
    {"seconds", "fps"},
    {"seconds", "frames"},
    {"frames"},
    {"frames", "stride"},
)
_MAX_DEMO_FRAMES = 40  # RoboMME's recurrent memories take at most this many frames of a demonstration.


@exported
@dataclass(frozen=True, kw_only=True, repr=False)
class Recent(Sampler):
    """The recent past, up to and including the current step, padded on the left.

    `Recent(seconds=60, fps=2)` samples at a rate. Without `fps` it takes every step.
    `Recent(seconds=60, frames=32)` spreads a number of frames over a duration.
    `Recent(frames=8, stride=4)` counts in steps, and so does not depend on the clock.

    Args:
        seconds: How far back the window goes.
        fps: Frames sampled per second.
        frames: The number of slots.
        stride: Steps from one slot to the next.
    """

    seconds: Number | None = None
    fps: Number | None = None
    frames: int | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        settings = self._get_settings()
        if set(settings) not in _VALID_RECENT_SETTINGS:
            raise UsageError(f"{self!r}: give seconds and fps, seconds and frames, or frames and stride")
        for name, value in settings.items():
            if name in ("seconds", "fps"):
                object.__setattr__(self, name, normalize_number(name, value))
            else:
                check_and_store_ints(self, name)
        if self.fps is not None:
            # The number of slots is then the same on every clock, so an empty window can be refused now.
            self._get_grid(Fraction(1))

    def slots(self, clock: Fraction) -> int:
        return self._get_grid(clock).slots

    def span(self, clock: Fraction) -> int:
        return self._get_grid(clock).span

    def steps(self, now: Moment) -> Steps:
        return np.maximum(now.step - self._get_grid(now.clock).lags, PADDING)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        oldest = max(0, now.step - self.span(now.clock))
        return np.asarray(steps) >= oldest

    def _get_grid(self, clock: Fraction) -> "_SlotGrid":
        # This runs for every sample. Converting and hashing a fraction are slow, so both are avoided.
        if type(clock) is not Fraction or clock.numerator <= 0:
            clock = as_fraction("clock", clock)
        return _make_grid(self, clock.numerator, clock.denominator)

    def _get_settings(self) -> dict[str, Number]:
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._get_settings().items())
        return f"Recent({settings})"


@dataclass(frozen=True)
class _SlotGrid:
    """The evenly spaced slots of a `Recent` window on one clock."""

    slots: int
    spacing: Fraction  # Steps from one slot to the next.

    @cached_property
    def span(self) -> int:
        """How many steps the oldest slot lies before the current step."""
        return math.ceil((self.slots - 1) * self.spacing)

    @cached_property
    def lags(self) -> Steps:
        """How many steps each slot lies before the current step. 4 slots, 7.5 apart, give [23, 15, 8, 0]."""
        # Rounding up picks the latest step at or before the wanted time, so that nothing looks ahead.
        lags = (math.ceil(slot * self.spacing) for slot in reversed(range(self.slots)))
        return np.fromiter((min(lag, MAX_STEPS) for lag in lags), np.int64, self.slots)


@lru_cache(maxsize=256)
def _make_grid(recent: Recent, clock_numerator: int, clock_denominator: int) -> _SlotGrid:
    if recent.seconds is None:
        return _SlotGrid(recent.frames or 1, Fraction(recent.stride or 1))

    clock = Fraction(clock_numerator, clock_denominator)
    seconds = as_fraction("seconds", recent.seconds)
    if recent.frames is not None:
        return _SlotGrid(recent.frames, clock * seconds / recent.frames)

    fps = clock if recent.fps is None else as_fraction("fps", recent.fps)
    frames = seconds * fps
    if frames < 1:
        raise UsageError(
            f"{recent!r} holds no frame at {fps} frames a second; use at least {1 / fps} seconds"
        )
    if frames > MAX_STEPS:
        raise UsageError(f"{recent!r} holds more than {MAX_STEPS:,} frames at {fps} frames a second")
    return _SlotGrid(math.floor(frames), clock / fps)


@exported
@dataclass(frozen=True)
class Anchored(Sampler):
    """Step 0, followed by the unchanged window of another sampler. Step 0 may therefore appear twice.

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


@exported
@dataclass(frozen=True, init=False, repr=False)
class Combined(Sampler):
    """The steps of several samplers, each step once, oldest first, padded on the left.

    It has as many slots as its samplers together, so it never drops a step. It needs whatever they need.

    Args:
        *samplers: Any samplers of whole frames.
    """

    samplers: tuple[Sampler, ...]

    def __init__(self, *samplers: Sampler) -> None:
        if not samplers:
            raise UsageError("Combined takes samplers, as in Combined(Pinned([0]), Recent(frames=8))")
        for sampler in samplers:
            if not isinstance(sampler, Sampler) or sampler.needs_pixels:
                raise UsageError(f"each argument of Combined is one sampler of whole frames, not {sampler!r}")
        object.__setattr__(self, "samplers", samplers)

    @property
    def oracle(self) -> bool:
        return any(sampler.oracle for sampler in self.samplers)

    @property
    def needs_state(self) -> bool:
        return any(sampler.needs_state for sampler in self.samplers)

    def slots(self, clock: Fraction) -> int:
        return sum(sampler.slots(clock) for sampler in self.samplers)

    def span(self, clock: Fraction) -> int | None:
        spans = [sampler.span(clock) for sampler in self.samplers]
        bounded_spans = [span for span in spans if span is not None]
        return max(bounded_spans) if len(bounded_spans) == len(spans) else None

    def steps(self, now: Moment) -> Steps:
        all_slots = np.concatenate([pick_checked_steps(sampler, now) for sampler in self.samplers])
        # Padding is below every step, so sorting puts it on the left.
        return pad_left(np.unique(all_slots), len(all_slots))

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        is_retained = np.zeros(len(steps), bool)
        for sampler in self.samplers:
            is_retained |= sampler.retains(steps, now)
        return is_retained

    def __repr__(self) -> str:
        return f"Combined({', '.join(map(repr, self.samplers))})"


def list_inner_samplers(history: Sampler) -> list[Sampler]:
    """Return the samplers inside any nesting of `Anchored` and `Combined`, or else the sampler itself."""
    if isinstance(history, Anchored):
        return list_inner_samplers(history.inner)
    if not isinstance(history, Combined):
        return [history]
    inner_samplers = []
    for sampler in history.samplers:
        inner_samplers += list_inner_samplers(sampler)
    return inner_samplers


@exported
@dataclass(frozen=True, init=False, repr=False)
class Pinned(Sampler):
    """Fixed steps of the episode, each from the time when it has happened, padded on the left.

    Args:
        steps: The steps, in any order. Step 0 is the first frame, also of a video demonstration.

    Attributes:
        pinned_steps: The steps, sorted and without repeats.
    """

    # The field cannot have the argument's name, which is that of the method `steps`.
    pinned_steps: tuple[int, ...] = field(metadata={ARGUMENT_NAME: "steps"})

    def __init__(self, steps: int | Iterable[int]) -> None:
        argument = as_plain_scalar(steps)
        is_collection = isinstance(argument, Iterable) and not isinstance(argument, str | bytes)
        values = argument if is_collection else [argument]
        distinct_steps = {as_step_count("a step of Pinned", value, minimum=0) for value in values}
        if not distinct_steps:
            raise UsageError("Pinned takes at least one step, as in Pinned([0])")
        object.__setattr__(self, "pinned_steps", tuple(sorted(distinct_steps)))

    def slots(self, clock: Fraction) -> int:
        return len(self.pinned_steps)

    def steps(self, now: Moment) -> Steps:
        pinned = np.array(self.pinned_steps, np.int64)
        return pad_left(pinned[pinned <= now.step], len(pinned))

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.isin(steps, self.pinned_steps)

    def __repr__(self) -> str:
        return f"Pinned({list(self.pinned_steps)})"


@exported
@dataclass(frozen=True)
class FrameSamp(Sampler):
    """Steps spread evenly from step 0 to the current step, as in RoboMME, padded on the right.

    Args:
        frames: The number of slots.
    """

    frames: int = 32

    def __post_init__(self) -> None:
        check_and_store_ints(self, "frames")

    @classmethod
    def from_tokens(cls, tokens: int = 512, *, tokens_per_frame: int = 16, views: int = 1) -> "FrameSamp":
        """Return the sampler with as many frames as fit into a budget of tokens.

        Args:
            tokens: The budget of the whole history.
            tokens_per_frame: The tokens of one camera's frame.
            views: The number of cameras in the history.
        """
        tokens = as_whole_number("tokens", tokens)
        tokens_per_step = as_whole_number("tokens_per_frame", tokens_per_frame) * as_whole_number(
            "views", views
        )
        if tokens < tokens_per_step:
            raise UsageError(f"{tokens} tokens hold no frame; one frame takes {tokens_per_step}")
        return cls(tokens // tokens_per_step)

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        if now.step < self.frames:
            return pad_right(np.arange(now.step + 1), self.frames)
        if self.frames == 1:
            return np.zeros(1, np.int64)
        # This equals RoboMME's `np.linspace(0, step, frames, dtype=int)`, and is several times as fast.
        # It must truncate floats as that does: exact arithmetic would pick other steps for some sizes.
        spacing = now.step / (self.frames - 1)
        steps = (np.arange(self.frames) * spacing).astype(np.int64)
        steps[-1] = now.step
        return steps


@exported
@dataclass(frozen=True)
class Recurrent(Sampler):
    """The steps that RoboMME feeds to a recurrent memory, padded on the left.

    These are some frames of the video demonstration, and then evenly spaced steps up to the current one.

    Args:
        stride: Steps from one slot to the next.
        frames: The number of slots. If there are more steps, the newest are kept.
    """

    stride: int = 16
    frames: int = 64

    def __post_init__(self) -> None:
        check_and_store_ints(self, "stride", "frames")

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        demo_steps = self._pick_demo_steps(now.execution_start)
        newest_first = np.arange(now.step, now.execution_start - 1, -self.stride)
        return pad_left(np.concatenate([demo_steps, newest_first[::-1]]), self.frames)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        oldest = max(now.execution_start, now.step - (self.frames - 1) * self.stride)
        is_recent = np.asarray(steps) >= oldest
        # A frame of the demonstration that has left the window never comes back.
        is_in_window = np.isin(steps, self.steps(now))
        return np.logical_or(is_recent, is_in_window)

    def _pick_demo_steps(self, demo_length: int) -> Steps:
        if demo_length > _MAX_DEMO_FRAMES * self.stride:
            return np.linspace(0, demo_length - 1, _MAX_DEMO_FRAMES, dtype=np.int64)
        is_short = demo_length <= 2 * self.stride
        stride = max(1, self.stride // 2) if is_short else self.stride
        return np.arange(0, demo_length, stride)


@exported
@dataclass(frozen=True)
class Keyframes(Sampler):
    """An oracle that picks the first step of each subtask so far, padded on the left.

    Every labelled segment counts, also in a video demonstration. MemER's training keyframes are similar.
    But MemER skips "All tasks completed" and a segment that repeats the text before it, and adds keyframes
    for particular tasks. A cue that shows later in a subtask is missed.

    At rollout, the policy's marks replace the labels: see `HistoryBuffer.mark_subtask`.

    Args:
        frames: The number of slots. If there are more subtasks, the newest are kept.
    """

    frames: int = 32
    oracle = True

    def __post_init__(self) -> None:
        check_and_store_ints(self, "frames")

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        return pad_left(np.array(_list_subtask_starts(now)), self.frames)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.isin(steps, [*self.steps(now), now.step])  # The current step may still get a mark.


@exported
@dataclass(frozen=True)
class SubtaskAnchored(Sampler):
    """An oracle that picks the current subtask's first step and its latest steps, as Mem-0 does.

    Mem-0 reads its memory before it adds the current frame. So the current step is never picked, and all
    slots are padding at the first step of a subtask. Padding goes after the first slot.

    At rollout, the policy's marks replace the labels: see `HistoryBuffer.mark_subtask`.

    Args:
        frames: The number of slots after the first.
    """

    frames: int = 30
    oracle = True

    def __post_init__(self) -> None:
        check_and_store_ints(self, "frames")

    def slots(self, clock: Fraction) -> int:
        return 1 + self.frames

    def steps(self, now: Moment) -> Steps:
        start = _list_subtask_starts(now)[-1]
        anchor = start if start < now.step else PADDING
        latest_steps = np.arange(max(start, now.step - self.frames), now.step)
        return np.concatenate([[anchor], pad_left(latest_steps, self.frames)])

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        return np.isin(steps, [*self.steps(now), now.step])  # The next window has the current step.


def _list_subtask_starts(now: Moment) -> list[int]:
    """Return the steps at which a subtask has started, oldest first.

    The episode and its execution each start one, even if no label says so.
    """
    starts = {0, *now.subtask_starts}
    if now.execution_start < now.step:  # During a video demonstration the two are equal.
        starts.add(now.execution_start)
    return sorted(starts)
