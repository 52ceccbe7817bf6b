"""Count the frames of a cue that a sampler's window contains at a recall step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, lru_cache
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.reader import AnalysisReader, silence_demo_warning
from robomme_data.auditing.task import AuditedTask, Decision
from robomme_data.history.sampler import PADDING, Moment, Sampler, Steps, pick_checked_steps
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.loading.windows import Windows, load_windows

# This replaces a count of 1 if that one cue frame is the episode's first frame. Such a window
# contains the cue by luck: it would lose a cue that came a little later.
ONLY_FRAME_0 = -1

_CACHED_WINDOWS = 4096  # This has room for every step of a long episode.

# A counter takes a decision and a step. It returns a count, or ONLY_FRAME_0, for each of the decision's cues.
CueCounter = Callable[[Decision, int], Sequence[int]]

# This says of each camera whether its frames were measured to show the cue. An undecided one is left out.
MeasuredCameras = Mapping[str, bool]
NOT_MEASURED: MeasuredCameras = MappingProxyType({})


class CueCounters(NamedTuple):
    """The two ways to count a cue's frames. They differ only for a sampler of patches.

    Attributes:
        count_whole: Counts the frames that the window contains completely.
        count_partial: Also counts those of which it contains some patches, which may not show the cue.
    """

    count_whole: CueCounter
    count_partial: CueCounter


@dataclass(frozen=True)
class DecisionCoverage:
    """What the window contains at each recall step of one decision.

    Attributes:
        decision: The decision.
        cue_frames: The number of distinct frames of each cue in the window, of shape (steps, cues).
        is_only_frame_0: Whether frame 0 is the only one of those frames, of shape (steps, cues).
        is_held_at_evaluation: Whether the first window contains each cue, if that is as short as the
            evaluator shows it. The shape is (cues,).
        is_maybe_held: Whether the first window contains any patch of each cue. The shape is (cues,).
    """

    decision: Decision
    cue_frames: NDArray[np.int64]
    is_only_frame_0: NDArray[np.bool_]
    is_held_at_evaluation: NDArray[np.bool_]
    is_maybe_held: NDArray[np.bool_]

    @property
    def is_held(self) -> NDArray[np.bool_]:
        """For each step, whether the window contains every cue."""
        return np.asarray(self.cue_frames.all(axis=1))

    @property
    def depends_on_frame_0(self) -> NDArray[np.bool_]:
        """For each cue, whether the window contains it at some step, but never by any frame except 0."""
        has_other_frames = (self.cue_frames > 0) & ~self.is_only_frame_0
        return np.asarray(self.is_only_frame_0.any(axis=0) & ~has_other_frames.any(axis=0))


def measure_coverage(
    task: AuditedTask,
    history: Sampler,
    rate: Fraction,
    episodes: Iterable[int],
    *,
    action_horizon: int = 1,
    cameras: Sequence[str] = (),
    measured_cameras: MeasuredCameras = NOT_MEASURED,
) -> list[DecisionCoverage]:
    """Measure each decision of these episodes, from the first step whose action chunk needs the cue."""
    counters = make_cue_counters(task, history, rate, cameras, measured_cameras)
    chosen = set(episodes)
    measured = []
    for decision in task.decisions:
        if decision.episode not in chosen:
            continue
        execution_start = task.analysis.info.episodes[decision.episode].execution_start
        first_step = max(decision.recall_steps.start - (action_horizon - 1), execution_start)
        steps = range(first_step, decision.recall_steps.stop)
        counts = np.array([counters.count_whole(decision, step) for step in steps])
        at_evaluation = counters.count_whole(shorten_for_evaluation(task, decision), first_step)
        coverage = DecisionCoverage(
            decision,
            cue_frames=np.abs(counts),
            is_only_frame_0=counts == ONLY_FRAME_0,
            is_held_at_evaluation=np.array(at_evaluation, bool),
            is_maybe_held=np.array(counters.count_partial(decision, first_step), bool),
        )
        measured.append(coverage)
    return measured


def shorten_for_evaluation(task: AuditedTask, decision: Decision) -> Decision:
    """Return the decision with each cue only as long as the benchmark's evaluator shows it."""
    length = task.spec.cue_steps_at_evaluation
    return replace(decision, cues=tuple(cue[:length] for cue in decision.cues))


def make_cue_counters(
    task: AuditedTask,
    history: Sampler,
    rate: Fraction,
    cameras: Sequence[str] = (),
    measured_cameras: MeasuredCameras = NOT_MEASURED,
) -> CueCounters:
    """Return the counters for a history of these cameras. No cameras means all of them."""
    if not can_see_cue(task, history, cameras, measured_cameras):
        return CueCounters(_count_nothing, _count_nothing)
    if history.reads_episode:
        return _make_loader_counters(task.analysis, history, rate, cameras)
    count = _make_cached_counter(task.analysis, history, rate)
    return CueCounters(count, count)


def _count_nothing(decision: Decision, _step: int) -> Sequence[int]:
    return [0] * len(decision.cues)


def _make_loader_counters(
    analysis: AnalysisReader, history: Sampler, rate: Fraction, cameras: Sequence[str]
) -> CueCounters:
    """Ask the loader for each window, because the sampler reads the episode's labels, states or pixels."""
    pixel_use = history.pixel_use(cameras, analysis.info.features.camera_names)
    windows = load_index_windows(analysis, pixel_use.sampler if pixel_use else history, rate)

    def count_whole(decision: Decision, step: int) -> Sequence[int]:
        slot_steps = windows.history_steps(decision.episode, step)
        return count_steps_in_cues(find_whole_frames(history, slot_steps), decision.cues)

    def count_partial(decision: Decision, step: int) -> Sequence[int]:
        return count_steps_in_cues(np.unique(windows.history_steps(decision.episode, step)), decision.cues)

    return CueCounters(count_whole, count_partial)


def find_whole_frames(history: Sampler, slot_steps: Steps) -> Steps:
    """Return the rising steps whose frames a window contains completely. `slot_steps` includes the padding.

    A frame of a sampler of patches is complete if all its patches are kept. It is also complete while a slot
    is free, because only unchanged patches have been left out until then.
    """
    steps, slot_counts = np.unique(slot_steps, return_counts=True)
    if PADDING in steps:
        return np.asarray(steps[steps != PADDING])
    return steps[slot_counts >= history.slots_per_frame]


def _make_cached_counter(analysis: AnalysisReader, history: Sampler, rate: Fraction) -> CueCounter:
    """Share windows and counts between episodes, because the sampler picks the same steps in all of them."""
    # These two do not depend on the length of a video demonstration, so even more can be shared.
    ignores_video = type(history) in (Recent, FrameSamp)

    @lru_cache(_CACHED_WINDOWS)
    def pick_steps(execution_start: int, step: int) -> Steps:
        return np.unique(pick_checked_steps(history, Moment(step, rate, execution_start)))

    @cache
    def count_at(cues: tuple[range, ...], execution_start: int, step: int) -> list[int]:
        return count_steps_in_cues(pick_steps(execution_start, step), cues)

    def count(decision: Decision, step: int) -> Sequence[int]:
        execution_start = 0 if ignores_video else analysis.info.episodes[decision.episode].execution_start
        return count_at(decision.cues, execution_start, step)

    return count


def can_see_cue(
    task: AuditedTask,
    history: Sampler,
    cameras: Sequence[str] = (),
    measured_cameras: MeasuredCameras = NOT_MEASURED,
) -> bool:
    """Return whether a history of these cameras has one that sees the cue. No cameras means all of them."""
    all_cameras = task.analysis.info.features.camera_names
    if not all_cameras:
        return task.spec.shows_cue([])
    pixel_use = history.pixel_use(cameras, all_cameras)
    history_cameras = [pixel_use.camera] if pixel_use else cameras or all_cameras
    return not set(history_cameras).isdisjoint(list_cue_cameras(task, measured_cameras))


def list_cue_cameras(task: AuditedTask, measured_cameras: MeasuredCameras) -> list[str]:
    """Return the dataset's cameras that see the cue. The spec decides only where no measurement does."""
    return [
        camera
        for camera in task.analysis.info.features.camera_names
        if measured_cameras.get(camera, task.spec.shows_cue([camera]))
    ]


def count_steps_in_cues(steps: Steps, cues: Sequence[range]) -> list[int]:
    """Return how many of the steps lie in each cue, or ONLY_FRAME_0. The steps are distinct and sorted."""
    counts = []
    for first, stop in steps.searchsorted([[cue.start, cue.stop] for cue in cues]).tolist():
        count = stop - first
        counts.append(ONLY_FRAME_0 if count == 1 and steps[first] == 0 else count)
    return counts


def load_index_windows(analysis: AnalysisReader, history: Sampler, rate: Fraction) -> Windows:
    """Return the windows of `load_windows`, with step numbers in place of pixels."""
    with silence_demo_warning():
        return load_windows(analysis.policy_folder, history, clock=rate, labels=analysis, index_only=True)
