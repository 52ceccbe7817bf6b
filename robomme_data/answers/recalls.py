"""Find one episode's recalls by the `[[recalls]]` rules of its task spec, and the phases that follow.

A *recall* is a cue together with the recall steps that need it. A *phase* names the role of a step: it is
before the cue, in a cue, between a cue and its recall steps, a recall step, or after the last one.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robomme_data.answers.spans import AnnotatedEpisode, has_joined_segments, select_ranges
from robomme_data.core.annotations import Segment
from robomme_data.core.tasks.rules import RecallRule
from robomme_data.core.tasks.spec import TaskSpec

CUE_PHASE = "cue"
RECALL_PHASE = "recall"
DONE_PHASE = "done"


class EpisodeRecall(NamedTuple):
    """One recall of one episode.

    Attributes:
        answer: The name of the answer that the cue shows, if the rule names one.
        cue: The steps that show the answer.
        recall_steps: The steps that need the answer. The range is empty if the episode ends before them.
    """

    answer: str | None
    cue: range
    recall_steps: range


def find_recalls(episode: AnnotatedEpisode) -> list[EpisodeRecall]:
    """Return the episode's recalls, ordered by their first recall step and then by their cue."""
    if has_joined_segments(episode.spec, [segment.text for segment in episode.segments]):
        return []
    recalls: list[EpisodeRecall] = []
    for rule in episode.spec.recalls:
        cues = _select_cues(episode, rule)
        recall_ranges = _select_recall_ranges(episode, rule)
        if not rule.to_end:
            recalls += _pair_with_cues(episode, rule, cues, recall_ranges)
        elif cues:
            recalls.append(_recall_until_end(episode, rule, cues, recall_ranges))
    return sorted(recalls, key=lambda recall: (recall.recall_steps.start, recall.cue.start))


def _select_cues(episode: AnnotatedEpisode, rule: RecallRule) -> list[Segment]:
    cues = []
    for span in rule.cue:
        cues += select_ranges(episode, span)
    return cues


def _select_recall_ranges(episode: AnnotatedEpisode, rule: RecallRule) -> list[Segment]:
    ranges = []
    for span in rule.use:
        if not span.fixed_steps and not span.field:
            # A video demonstration has the same texts as the execution, but no policy acts in it.
            span = span.model_copy(update={"during": "execution"})
        ranges += select_ranges(episode, span)
    return ranges


def _pair_with_cues(
    episode: AnnotatedEpisode, rule: RecallRule, cues: Sequence[Segment], recall_ranges: Sequence[Segment]
) -> Iterator[EpisodeRecall]:
    """Yield a recall for each range of recall steps and each earlier cue that it needs."""
    for position, recall_range in enumerate(recall_ranges):
        recall_steps = range(max(recall_range.start, episode.execution_start), recall_range.stop)
        needed_cues = cues[position : position + 1] if rule.paired else cues
        earlier_cues = [cue for cue in needed_cues if recall_steps and cue.start < recall_steps.start]
        if rule.except_latest:
            earlier_cues = sorted(earlier_cues, key=lambda cue: cue.start)[:-1]
        for cue in earlier_cues:
            cue_steps = range(cue.start, min(cue.stop, recall_steps.start))
            yield EpisodeRecall(_name_answer(episode.spec, rule, position), cue_steps, recall_steps)


def _recall_until_end(
    episode: AnnotatedEpisode, rule: RecallRule, cues: Sequence[Segment], recall_ranges: Sequence[Segment]
) -> EpisodeRecall:
    """Return the recall of the first unbroken cue, from the next recall range to the episode's end."""
    cue = _join_first_range(cues)
    later_starts = []
    for recall_range in recall_ranges:
        # The execution may open with the text on which the demonstration ended. The two are then merged
        # into one cue, but the steps of the execution are recall steps.
        opens_execution = cue.start < recall_range.start <= episode.execution_start
        if recall_range.start >= cue.stop or opens_execution:
            later_starts.append(recall_range.start)
    recall_start = max(min(later_starts, default=episode.length), episode.execution_start)
    return EpisodeRecall(
        answer=_name_answer(episode.spec, rule, position=0),
        cue=range(cue.start, min(cue.stop, recall_start)),
        recall_steps=range(recall_start, episode.length),
    )


def _join_first_range(segments: Sequence[Segment]) -> range:
    """Return the earliest segment, joined with all later ones that touch or overlap it."""
    first, *later = sorted(segments, key=lambda segment: segment.start)
    stop = first.stop
    for segment in later:
        if segment.start <= stop:
            stop = max(stop, segment.stop)
    return range(first.start, stop)


def _name_answer(spec: TaskSpec, rule: RecallRule, position: int) -> str | None:
    """Return the name of the answer that the range of recall steps at this position needs."""
    for answer in spec.answers:
        if answer.name == rule.answer:
            return answer.answer_name(position)
    return rule.answer


@dataclass(frozen=True, slots=True)
class Phases:
    """The phases of one episode, stored as the steps at which each starts.

    Attributes:
        starts: The first step of each phase. They rise from 0.
        names: The name of each phase.
    """

    starts: list[int]
    names: list[str]

    def name_at(self, step: int) -> str:
        """Return the name of the phase that this step is in."""
        return self.names[bisect_right(self.starts, step) - 1]


def find_phases(recalls: Sequence[EpisodeRecall], spec: TaskSpec, length: int) -> Phases | None:
    """Return the phases of an episode of this length. Return None if it has no recalls."""
    if not recalls:
        return None
    cues = {recall.cue for recall in recalls}
    recall_ranges = {recall.recall_steps for recall in recalls}

    def name_phase(step: int) -> str:
        if any(step in recall_steps for recall_steps in recall_ranges):
            return RECALL_PHASE
        if any(step in cue for cue in cues):
            return CUE_PHASE
        if all(step < cue.start for cue in cues):
            return spec.before_cue
        if any(step < recall_steps.start for recall_steps in recall_ranges):
            return spec.after_cue
        return DONE_PHASE

    edges = {0}
    for steps in cues | recall_ranges:
        edges |= {steps.start, steps.stop}
    starts = sorted(step for step in edges if step < length)
    return Phases(starts, [name_phase(step) for step in starts])
