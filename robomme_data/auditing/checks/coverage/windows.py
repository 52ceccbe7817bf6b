"""Choose the samplers and the clocks that the audit measures and draws."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from robomme_data.auditing.wording import format_rates, format_sampler
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.history.events import Events
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.samplers import FrameSamp, Pinned, Recent, Recurrent, list_inner_samplers

# These have 32 frames each: the latest steps, a longer and sparser stretch, and the whole episode so far.
DEFAULT_HISTORIES = (Recent(frames=32), Recent(frames=32, stride=8), FrameSamp(32))


class ClockedSampler(NamedTuple):
    """A sampler on one clock, with the label that tables and figures show for the pair."""

    history: Sampler
    rate: Fraction
    label: str


def pair_with_clocks(
    histories: Sequence[Sampler], clocks: Sequence[Clock], named_rates: Mapping[str, Fraction]
) -> Iterator[ClockedSampler]:
    """Yield each sampler on each distinct clock, or only once if the clock does not change its steps."""
    rates = list(dict.fromkeys(resolve_clock(clock, named_rates) for clock in clocks))
    for history in histories:
        require_sampler(history)
        if _is_same_on_every_clock(history):
            yield ClockedSampler(history, rates[0], format_sampler(history))
            continue
        for rate in rates:
            yield ClockedSampler(history, rate, f"{history!r} at {format_rates([rate])}")


def _is_same_on_every_clock(history: Sampler) -> bool:
    return all(_counts_in_steps(inner) for inner in list_inner_samplers(history))


def _counts_in_steps(sampler: Sampler) -> bool:
    if isinstance(sampler, Recent):
        return sampler.seconds is None and sampler.fps is None
    is_built_in = isinstance(sampler, Events | FrameSamp | Pinned | Recurrent)
    return is_built_in or sampler.oracle or sampler.needs_pixels
