"""Describe the history of some windows, for their `repr`."""

from collections.abc import Sequence

from robomme_data.core.wording import format_count
from robomme_data.history.sampler import Sampler
from robomme_data.loading.samples import SampleReader


def describe_history(reader: SampleReader, episodes: Sequence[int]) -> str:
    """Tell the slots of the history, and how far it goes back in the longest of these episodes."""
    history = reader.options.history
    if history is None:
        return "no history"
    longest = max(episodes, key=lambda episode: reader.episodes[episode].info.length)
    clock = reader.assemblies[reader.episodes[longest].dataset].clock
    slots = format_count(history.slots(clock), "slot")
    if history.oracle:
        slots += ", oracle"
    span = history.span(clock)
    wording = "reaching back"
    if span is None:
        span = _measure_last_span(reader, history, longest)
        wording = "reaching back up to"
    return f"{history!r}: {slots}, {wording} {format_count(span, 'step')} = {float(span / clock):.1f} s"


def _measure_last_span(reader: SampleReader, history: Sampler, episode: int) -> int:
    """Return how many steps the episode's last window goes back, without reading any data."""
    info = reader.episodes[episode].info
    last_step = info.length - 1
    if history.reads_episode or last_step < info.execution_start:
        return last_step
    steps = reader.pick_history_steps(episode, last_step)
    return last_step - int(steps[steps >= 0].min(initial=last_step))
