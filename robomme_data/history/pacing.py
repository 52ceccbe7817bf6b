"""A rollout under `action_fps`, where one action spans several recorded steps that are never observed."""

import math
from dataclasses import replace
from fractions import Fraction

from robomme_data.core.clocks import exact, plain_number
from robomme_data.core.limits import MAX_EPISODE_STEPS
from robomme_data.errors import UsageError
from robomme_data.history.sampler import Moment, Sampler, checked_steps
from robomme_data.history.samplers import Anchored, Recent, Recurrent
from robomme_data.history.token_drop import GRID, TokenDrop

# Actions played, at which a sampler is tried: early on, and when even a long window is full.
_TRIED = (*range(256), *range(100_000, 100_064))


def steps_per_action(clock: Fraction, action_fps: object) -> Fraction:
    fps = clock if action_fps is None else exact("action_fps", action_fps)
    if fps > clock:
        raise UsageError(
            f"action_fps={action_fps} is above the clock; any rate above 0 and up to {clock} is valid"
        )
    if clock / fps > MAX_EPISODE_STEPS:
        raise UsageError(f"with action_fps={action_fps}, one action would be longer than any episode")
    return clock / fps


def step_after(actions: int, pace: Fraction) -> int:
    """The recorded steps that so many actions cover, at `pace` steps an action."""
    return actions * pace.numerator // pace.denominator


def require_playable(history: Sampler, clock: Fraction, pace: Fraction) -> None:
    """Refuse a sampler that a rollout cannot serve, and name a similar one that it can."""
    if history.oracle:
        cause = f"{history!r} is an oracle: it needs labels, which do not exist at rollout"
    elif pace > 1 and not _picks_only_observed_steps(history, clock, pace):
        cause = (
            f"with action_fps={plain_number('action_fps', clock / pace)} a rollout observes one step in "
            f"{pace}, and {history!r} needs steps in between"
        )
    else:
        return
    raise UsageError(f"{cause}. A sampler that would match: {_similar(history, clock, pace.numerator)!r}")


def _picks_only_observed_steps(history: Sampler, clock: Fraction, pace: Fraction) -> bool:
    if isinstance(history, TokenDrop):  # it scores steps 7, 15, 23, ..., whichever it then picks
        return False
    for actions in _TRIED:
        for step in checked_steps(history, Moment(step_after(actions, pace), clock)).tolist():
            if step > 0 and step_after(-(-step * pace.denominator // pace.numerator), pace) != step:
                return False
    return True


def _similar(history: Sampler, clock: Fraction, period: int) -> Sampler:
    """Observed steps repeat every `period`, so any stride that is a multiple of it meets only those."""

    def rounded(stride: Fraction | int) -> int:
        return period * max(1, round(Fraction(stride, period)))

    slots = history.slots(clock)
    if isinstance(history, Recent):
        return Recent(frames=slots, stride=rounded(Fraction(history.span(clock), max(1, slots - 1))))
    if isinstance(history, Recurrent):
        return replace(history, stride=rounded(history.stride))
    if isinstance(history, Anchored):
        inner = _similar(history.inner, clock, period)
        return inner if isinstance(inner, Anchored) else Anchored(inner)
    frames = math.ceil(slots / GRID**2) if isinstance(history, TokenDrop) else slots
    return Anchored(Recent(frames=max(1, frames - 1), stride=period))
