"""Which samplers a rollout can serve. It has no labels, and observes one step for each action played."""

import math
from dataclasses import replace
from fractions import Fraction

from robomme_data.core.clocks import plain_number, step_after
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Moment, Sampler, checked_steps
from robomme_data.history.samplers import Anchored, Recent, Recurrent

# Actions played, at which a sampler is tried: early on, and when even a long window is full.
_TRIED = (*range(256), *range(100_000, 100_064))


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
    if history.reads_episode:  # it looks at the steps in between, whichever it then picks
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
    frames = math.ceil(slots / history.slots_per_frame)
    return Anchored(Recent(frames=max(1, frames - 1), stride=period))
