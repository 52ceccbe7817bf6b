"""Decide whether a rollout can serve a sampler.

A rollout has no labels, and it observes only one step for each action that it plays.
"""

import math
from dataclasses import replace
from fractions import Fraction

from robomme_data.core.clocks import count_steps, is_observed, normalize_number
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Moment, Sampler, pick_checked_steps
from robomme_data.history.samplers import Anchored, Recent, Recurrent

# A sampler is tried after these numbers of actions: early in an episode, and when even a long window is full.
_TRIED_ACTION_COUNTS = (*range(256), *range(100_000, 100_064))


def require_playable(history: Sampler, clock: Fraction, pace: Fraction) -> None:
    """Raise `UsageError` if a rollout cannot serve the sampler. The message suggests another."""
    if history.oracle:
        cause = f"{history!r} is an oracle: it needs labels, which do not exist at rollout"
    elif pace > 1 and not _needs_only_observed_steps(history, clock, pace):
        action_fps = normalize_number("action_fps", clock / pace)
        cause = (
            f"with action_fps={action_fps} a rollout observes one step in {pace}, "
            f"and {history!r} needs steps in between"
        )
    else:
        return
    # The pattern of observed steps repeats with this period. At a pace of 10/3, it repeats every 10 steps.
    period = pace.numerator
    raise UsageError(f"{cause}. A sampler that would match: {_suggest_sampler(history, clock, period)!r}")


def _needs_only_observed_steps(history: Sampler, clock: Fraction, pace: Fraction) -> bool:
    if history.reads_episode:  # Such a sampler looks at every step, whichever it then picks.
        return False
    for action_count in _TRIED_ACTION_COUNTS:
        now = Moment(count_steps(action_count, pace), clock)
        for step in pick_checked_steps(history, now).tolist():
            if step > 0 and not is_observed(step, pace):
                return False
    return True


def _suggest_sampler(history: Sampler, clock: Fraction, period: int) -> Sampler:
    """Return a similar sampler that picks only observed steps, as its stride is a multiple of `period`."""
    slots = history.slots(clock)
    if isinstance(history, Recent):
        mean_stride = Fraction(history.span(clock), max(1, slots - 1))
        return Recent(frames=slots, stride=_round_to_multiple(mean_stride, period))
    if isinstance(history, Recurrent):
        return replace(history, stride=_round_to_multiple(history.stride, period))
    if isinstance(history, Anchored):
        inner = _suggest_sampler(history.inner, clock, period)
        return inner if isinstance(inner, Anchored) else Anchored(inner)
    frames = math.ceil(slots / history.slots_per_frame)
    return Anchored(Recent(frames=max(1, frames - 1), stride=period))


def _round_to_multiple(stride: Fraction | int, period: int) -> int:
    return period * max(1, round(Fraction(stride, period)))
