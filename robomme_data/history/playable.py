"""Decide whether a sampler is *playable*: whether a rollout has everything that the sampler needs.

A rollout gets one observation after each action. The *clock* is the number of recorded steps per second, and
the *pace* is the number of recorded steps that one action covers. At a pace above 1, the rollout never
observes the steps between two actions.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from robomme_data.core.clocks import count_steps, is_observed, normalize_number
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import PADDING, Moment, Sampler, pick_checked_steps
from robomme_data.history.samplers import Anchored, Combined, Pinned, Recent, Recurrent

# A sampler is tried after these numbers of actions: early in an episode, and when even a long window is full.
_TRIED_ACTION_COUNTS = (*range(256), *range(100_000, 100_064))


def require_playable(
    history: Sampler, clock: Fraction, pace: Fraction, *, has_video_demo: bool = False
) -> None:
    """Raise `UsageError` if the sampler is not playable. The message suggests a sampler that is."""
    rollout = _RolloutTiming(clock, pace, has_video_demo)
    if not rollout.has_steps_for(history):
        action_fps = normalize_number("action_fps", clock / pace)
        cause = f"with action_fps={action_fps} a rollout observes one step in {pace}"
        raise UsageError(
            f"{cause}, and {history!r} needs steps in between. "
            f"A sampler that would match: {_suggest_sampler(history, rollout)!r}"
        )


def require_streamable(stride: int | None, pace: Fraction) -> int:
    """Return the stride if a rollout observes every step of a stream that has it, or raise `UsageError`."""
    if stride is None:
        raise UsageError(
            "this buffer was saved without the stride of its windows, which decides the steps that a policy "
            "observes. Pass --stride N (in Python, set buffer.stride = N). The default of load_windows is 1"
        )
    period = pace.numerator  # The observed steps repeat after so many steps.
    if not all(is_observed(count * stride, pace) for count in range(1, period + 1)):
        raise UsageError(
            f"with its action_fps a rollout observes one step in {pace}, and streams with stride={stride} "
            f"have steps in between. Train with stride={_round_to_multiple(stride, period)}"
        )
    return stride


@dataclass(frozen=True)
class _RolloutTiming:
    """The settings that decide which steps a rollout observes."""

    clock: Fraction
    pace: Fraction
    has_video_demo: bool

    @property
    def period(self) -> int:
        """The number of steps after which the observed steps repeat. It is 10 at a pace of 10/3."""
        return self.pace.numerator

    def has_steps_for(self, history: Sampler) -> bool:
        """Return whether the rollout observes every step that the sampler reads or picks."""
        if self.pace == 1:
            return True
        if history.reads_episode:  # Such a sampler looks at every step, whichever it then picks.
            return False
        if isinstance(history, Combined):
            return all(map(self.has_steps_for, history.samplers))
        if isinstance(history, Anchored):
            return self.has_steps_for(history.inner)
        if isinstance(history, Pinned):
            return all(map(self.is_always_observed, history.pinned_steps))
        for action_count in _TRIED_ACTION_COUNTS:
            now = Moment(count_steps(action_count, self.pace), self.clock)
            steps = pick_checked_steps(history, now)
            if not all(is_observed(step, self.pace) for step in steps[steps != PADDING].tolist()):
                return False
        return True

    def is_always_observed(self, step: int) -> bool:
        """Return whether every episode observes this step."""
        if self.has_video_demo and self.pace > 1:
            # Actions start after the demonstration, whose length differs between episodes.
            return step == 0
        return is_observed(step, self.pace)


def _suggest_sampler(history: Sampler, rollout: _RolloutTiming) -> Sampler:
    """Return a similar sampler that is playable, because its stride is a multiple of the rollout's period."""
    period = rollout.period
    slots = history.slots(rollout.clock)
    if isinstance(history, Recent):
        mean_stride = Fraction(history.span(rollout.clock), max(1, slots - 1))
        return Recent(frames=slots, stride=_round_to_multiple(mean_stride, period))
    if isinstance(history, Recurrent):
        return replace(history, stride=_round_to_multiple(history.stride, period))
    if isinstance(history, Pinned):
        rounded_steps = [period * round(Fraction(step, period)) for step in history.pinned_steps]
        return Pinned(list(filter(rollout.is_always_observed, rounded_steps)) or [0])
    if isinstance(history, Anchored):
        inner = _suggest_sampler(history.inner, rollout)
        return inner if isinstance(inner, Anchored) else Anchored(inner)
    if isinstance(history, Combined):
        return Combined(*(_make_playable(sampler, rollout) for sampler in history.samplers))
    frames = math.ceil(slots / history.slots_per_frame)
    return Anchored(Recent(frames=max(1, frames - 1), stride=period))


def _make_playable(history: Sampler, rollout: _RolloutTiming) -> Sampler:
    return history if rollout.has_steps_for(history) else _suggest_sampler(history, rollout)


def _round_to_multiple(stride: Fraction | int, period: int) -> int:
    return period * max(1, round(Fraction(stride, period)))
