"""Count, for the analysis folder's card, how often a few usual windows contain enough to answer.

A *decision* is the recalls of one episode that share their recall steps. It needs a frame of each cue.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from robomme_data.answers.tables import RecallRow
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.history.sampler import Moment, Sampler
from robomme_data.history.samplers import FrameSamp, Recent

# All these samplers pick the same steps in every episode, whatever the length of its video demonstration.
_RECENT_LONGEST_FIRST = (Recent(seconds=60), Recent(seconds=20), Recent(seconds=15))
_WITH_32_FRAMES = (Recent(frames=32), Recent(frames=32, stride=8), FrameSamp(32))


class DecisionTiming(NamedTuple):
    """All that coverage depends on for one decision. Many episodes share it, so it is sampled only once.

    Attributes:
        step: The first recall step.
        cues: The steps of each cue.
        cue_steps_at_evaluation: The length of each cue at evaluation, if it is shorter there.
        is_cue_recorded: Whether the dataset has a camera that sees the cues.
    """

    step: int
    cues: tuple[range, ...]
    cue_steps_at_evaluation: int | None
    is_cue_recorded: bool


class HeldDecisions(NamedTuple):
    """The number of decisions whose window contains every cue.

    Attributes:
        total: All such decisions.
        by_frame_0: Those for which the episode's first frame is the window's only frame of some cue.
        at_evaluation: Those that remain if the cues are as short as the evaluator shows them.
    """

    total: int
    by_frame_0: int
    at_evaluation: int


def list_decision_timings(
    recalls: Iterable[RecallRow], specs_by_episode: Mapping[int, TaskSpec], cameras: Sequence[str]
) -> list[DecisionTiming]:
    """Return the timing of each decision in a dataset with these cameras."""
    cues_by_decision = defaultdict(list)
    for row in recalls:
        recall_steps = range(row.use_start, row.use_stop)
        cues_by_decision[row.episode_index, recall_steps].append(range(row.cue_start, row.cue_stop))
    timings = []
    for (episode, recall_steps), cues in cues_by_decision.items():
        spec = specs_by_episode[episode]
        timings.append(
            DecisionTiming(
                recall_steps.start, tuple(cues), spec.cue_steps_at_evaluation, spec.shows_cue(cameras)
            )
        )
    return timings


def count_card_coverage(
    timings: Sequence[DecisionTiming], clocks: Iterable[Fraction]
) -> dict[str, list[HeldDecisions]]:
    """Return the held decisions of each usual sampler, with an entry for each clock.

    Of the samplers that count in seconds, only the longest that misses a cue is given, since all shorter
    ones miss it too. If none does, the shortest is given.
    """
    clocks = list(clocks)
    for recent in _RECENT_LONGEST_FIRST:
        recent_counts = [_count_held(timings, recent, clock) for clock in clocks]
        if any(count.at_evaluation < len(timings) for count in recent_counts):
            break
    coverage = {repr(recent): recent_counts}
    for history in _WITH_32_FRAMES:
        coverage[repr(history)] = [_count_held(timings, history, clock) for clock in clocks]
    return coverage


def _count_held(timings: Sequence[DecisionTiming], history: Sampler, clock: Fraction) -> HeldDecisions:
    total = by_frame_0 = at_evaluation = 0
    for timing, count in Counter(timings).items():
        window = set(history.steps(Moment(timing.step, clock)).tolist())
        frames_by_cue = [window.intersection(cue) for cue in timing.cues]
        if not (timing.is_cue_recorded and all(frames_by_cue)):
            continue
        total += count
        if {0} in frames_by_cue:
            by_frame_0 += count
        if all(window.intersection(cue[: timing.cue_steps_at_evaluation]) for cue in timing.cues):
            at_evaluation += count
    return HeldDecisions(total, by_frame_0, at_evaluation)
