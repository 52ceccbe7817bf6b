"""Counts, for the analysis folder's card, how often a few usual windows contain the cue."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from robomme_data.answers.tables import RecallRow
from robomme_data.history.sampler import Moment, Sampler
from robomme_data.history.samplers import FrameSamp, Recent

# These pick the same steps in every episode, whatever the length of its video demonstration.
_CARD_HISTORIES = (Recent(seconds=15), Recent(seconds=20), Recent(seconds=60), FrameSamp(32))


class CoveredRecalls(NamedTuple):
    """The number of recalls whose cue is in the window at the first recall step.

    Attributes:
        total: All such recalls.
        by_frame_0: Those for which the episode's first frame is the window's only frame of the cue.
    """

    total: int
    by_frame_0: int


def count_card_coverage(
    recalls: Sequence[RecallRow], clocks: Iterable[Fraction]
) -> dict[str, list[CoveredRecalls]]:
    """Return the covered recalls of each usual sampler, with one entry for each clock."""
    clocks = list(clocks)
    return {
        repr(history): [_count_covered(recalls, history, clock) for clock in clocks]
        for history in _CARD_HISTORIES
    }


def _count_covered(recalls: Sequence[RecallRow], history: Sampler, clock: Fraction) -> CoveredRecalls:
    # Many episodes share their timing, so each distinct timing is sampled once.
    timings = Counter((row.cue_start, row.cue_stop, row.use_start) for row in recalls)
    total = by_frame_0 = 0
    for (cue_start, cue_stop, first_recall_step), count in timings.items():
        steps = history.steps(Moment(first_recall_step, clock))
        cue_steps = steps[(steps >= cue_start) & (steps < cue_stop)]
        if len(cue_steps):
            total += count
            if cue_steps.max() == 0:
                by_frame_0 += count
    return CoveredRecalls(total, by_frame_0)
