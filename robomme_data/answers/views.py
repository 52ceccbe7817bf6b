"""History windows on particular clocks, as they stand at the first step of an episode's recall."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from robomme_data import columns
from robomme_data.answers.coverage import Landmarks, cue_frames
from robomme_data.answers.reach import episode_landmarks, index_windows
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.wording import number_ranges
from robomme_data.errors import UsageError, whole_number
from robomme_data.history.sample import require_sampler
from robomme_data.history.sampler import Moment, Sampler, Steps, checked_steps
from robomme_data.history.samplers import Anchored, FrameSamp, Recent, Recurrent
from robomme_data.history.token_drop import TokenDrop

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

# With every step in them: what these miss, any sparser window of the same length misses too.
USUAL_HISTORIES = (Recent(seconds=15), Recent(seconds=20), Recent(seconds=60), FrameSamp(32), Recurrent())


@dataclass(frozen=True)
class View:
    history: Sampler
    label: str
    episode: int
    landmarks: Landmarks
    steps: Steps  # without padding
    positions: Steps | None  # TokenDrop's patches, one for each of `steps`

    @property
    def cue_frames(self) -> frozenset[int]:
        return cue_frames(self.steps, self.landmarks.cue)


def on_clocks(
    histories: Sequence[Sampler], clocks: Sequence[Clock], named: Mapping[str, Fraction]
) -> Iterator[tuple[Sampler, Fraction, str]]:
    """Each sampler on each clock that matters to it, with a label."""
    rates = list(dict.fromkeys(resolve_clock(clock, named) for clock in clocks))
    for history in histories:
        require_sampler(history)
        inner = history.inner if isinstance(history, Anchored) else history
        if isinstance(inner, FrameSamp | Recurrent | TokenDrop) or inner.oracle:
            yield history, rates[0], repr(history).replace(", camera=None", "")
        else:
            yield from ((history, rate, f"{history!r} at {float(rate):.3g} Hz") for rate in rates)


def views_at_recall(
    analysis: "Analysis", histories: Sequence[Sampler], clocks: Sequence[Clock], episode: int | None
) -> list[View]:
    """By default the usual samplers, in the first episode that has a cue and a recall."""
    landmarks = episode_landmarks(analysis)
    episode = min(landmarks) if episode is None else whole_number("episode", episode, minimum=0)
    if episode not in landmarks:
        raise UsageError(f"episode {episode!r} is not among those with a cue: {number_ranges(landmarks)}")
    marks, views = landmarks[episode], []
    for history, rate, label in on_clocks(histories or USUAL_HISTORIES, clocks, analysis.info.rates):
        if history.oracle or isinstance(history, TokenDrop):
            sample = index_windows(analysis, history, rate).at(episode, marks.recall_start)
            steps, positions = sample[columns.HISTORY_STEPS], sample.get(columns.HISTORY_POSITIONS)
        else:
            steps = checked_steps(history, Moment(marks.recall_start, rate, marks.execution_start))
            positions = None
        is_real = steps >= 0
        kept_positions = None if positions is None else positions[is_real]
        views.append(View(history, label, episode, marks, steps[is_real], kept_positions))
    return views
