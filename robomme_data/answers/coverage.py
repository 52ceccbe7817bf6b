"""How much of the cue a history window holds during recall, by the sampler's own index code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial

from robomme_data.history.sampler import Moment, Sampler, Steps, checked_steps


@dataclass(frozen=True)
class Landmarks:
    """Of one episode, in rows. Recall lasts from `recall_start` to the end, and has at least one step."""

    cue_start: int
    cue_stop: int  # exclusive
    recall_start: int
    length: int
    execution_start: int = 0

    @property
    def cue(self) -> range:
        return range(self.cue_start, self.cue_stop)

    @property
    def gap(self) -> range:
        return range(self.cue_stop, self.recall_start)

    @property
    def recall(self) -> range:
        return range(self.recall_start, self.length)


@dataclass(frozen=True)
class Coverage:
    cue_frames_at_recall: int  # distinct ones, at the first recall step
    recall_share: float  # of the recall steps, those that hold a cue frame
    frame_0_only: bool  # it holds the cue at some recall step, and never by any frame but 0


CueFramesAt = Callable[[int], frozenset[int]]  # from a step to the cue frames in its window


def cue_coverage(episodes: Iterable[Landmarks], history: Sampler, clock: Fraction) -> list[Coverage]:
    """For a sampler that needs neither pixels nor labels. `clock` is in steps a second."""
    held = cue_frames_by_index(history, clock)
    return [coverage_of(marks, held(marks)) for marks in episodes]


def cue_frames_by_index(history: Sampler, clock: Fraction) -> Callable[[Landmarks], CueFramesAt]:
    @cache  # such a sampler picks the same steps in every episode
    def held(cue: range, execution_start: int, step: int) -> frozenset[int]:
        return cue_frames(checked_steps(history, Moment(step, clock, execution_start)), cue)

    return lambda marks: partial(held, marks.cue, marks.execution_start)


def cue_frames(steps: Steps, cue: range) -> frozenset[int]:
    return frozenset(steps[(steps >= cue.start) & (steps < cue.stop)].tolist())


def coverage_of(marks: Landmarks, held_at: CueFramesAt) -> Coverage:
    held = [held_at(step) for step in marks.recall]
    return Coverage(
        len(held[0]), sum(map(bool, held)) / len(held), set(filter(None, held)) == {frozenset([0])}
    )
