"""Summarize one sampler's coverage of a task as counts, a one-word answer and a sentence."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from robomme_data.auditing.checks.coverage.measure import DecisionCoverage
from robomme_data.core.wording import format_count

SeesCue = Literal["yes", "no", "partly", "undecided"]


class CoverageSummary(NamedTuple):
    """A row of the table `coverage`. The defaults describe a sampler that could not be measured.

    Attributes:
        window: The sampler's label.
        sentence: The result in words. It starts with the label.
        sees_cue: "yes" if the window contains every cue at every recall step, also at evaluation. It is "no"
            if it never does, and "undecided" if that depends on what some patches show.
        episodes: The number of episodes that were measured.
        decisions: The number of their decisions.
        held: The decisions at whose first step the window contains every cue.
        held_at_evaluation: The same, with the cues as short as the evaluator shows them.
        maybe_held: The same, if any patch counts as its frame.
        held_by_frame_0: The decisions among `held` for which frame 0 is the only frame of some cue.
        recall_share: The share of all recall steps at which the window contains every cue.
    """

    window: str
    sentence: str
    sees_cue: SeesCue = "undecided"
    episodes: int = 0
    decisions: int = 0
    held: int = 0
    held_at_evaluation: int = 0
    maybe_held: int = 0
    held_by_frame_0: int = 0
    recall_share: float = np.nan


def summarize_coverage(
    label: str, measured: Sequence[DecisionCoverage], cue_steps_at_evaluation: int | None
) -> CoverageSummary:
    """Return the summary of the measured decisions, of which there is at least one."""
    held = [coverage for coverage in measured if coverage.is_held[0]]
    counts = CoverageSummary(
        window=label,
        sentence="",
        episodes=len({coverage.decision.episode for coverage in measured}),
        decisions=len(measured),
        held=len(held),
        held_at_evaluation=sum(bool(coverage.is_held_at_evaluation.all()) for coverage in measured),
        maybe_held=sum(bool(coverage.is_maybe_held.all()) for coverage in measured),
        held_by_frame_0=sum(bool(coverage.is_only_frame_0[0].any()) for coverage in held),
        recall_share=float(np.concatenate([coverage.is_held for coverage in measured]).mean()),
    )
    sentences = [_describe_decisions(counts, measured), *_list_limits(counts, cue_steps_at_evaluation)]
    return counts._replace(sees_cue=_decide(counts), sentence=" ".join(sentences))


def _decide(counts: CoverageSummary) -> SeesCue:
    if counts.maybe_held == counts.decisions > counts.held:
        return "undecided"
    if counts.recall_share == 1 and counts.held_at_evaluation == counts.decisions:
        return "yes"
    if counts.recall_share > 0:
        return "partly"
    return "undecided" if counts.maybe_held else "no"


def _describe_decisions(counts: CoverageSummary, measured: Sequence[DecisionCoverage]) -> str:
    decisions = format_count(counts.decisions, "decision")
    if counts.held == counts.decisions and counts.recall_share < 1:
        return (
            f"{counts.window} loses a cue during the recall. It has enough to answer at {counts.held:,} of "
            f"{decisions}, but at only {_format_recall_share(counts)} of the recall steps."
        )
    sentence = f"{counts.window} contains enough to answer at {counts.held:,} of {decisions}."
    cues_in_window = np.concatenate([coverage.cue_frames[0] > 0 for coverage in measured])
    if len(cues_in_window) > counts.decisions > counts.held:
        sentence += (
            f" They need {len(cues_in_window):,} cues in all, of which it has {cues_in_window.sum():,}."
        )
    return sentence


def _list_limits(counts: CoverageSummary, cue_steps_at_evaluation: int | None) -> Iterator[str]:
    """Yield a sentence for each reason why the count of held decisions could mislead."""
    if cue_steps_at_evaluation and counts.held:
        length = format_count(cue_steps_at_evaluation, "step")
        yield f"At evaluation the cue lasts only {length}, and that number is {counts.held_at_evaluation:,}."
    if counts.maybe_held > counts.held:
        more = counts.maybe_held - counts.held
        yield f"At {more:,} more it has only patches of a cue's frames, which may not show the cue."
    if counts.held_by_frame_0:
        yield f"At {counts.held_by_frame_0:,} it relies on frame 0, and would miss a cue that came later."
    if counts.held == 0 and counts.recall_share > 0:
        yield f"Later it does, at {_format_recall_share(counts)} of all recall steps."


def _format_recall_share(counts: CoverageSummary) -> str:
    """Return a share that lies between the two ends, which must not be rounded to 0% or 100%."""
    return f"{min(max(counts.recall_share, 0.01), 0.99):.0%}"
