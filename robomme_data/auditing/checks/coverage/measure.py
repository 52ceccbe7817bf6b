"""Count the frames of a cue that a sampler's window contains at a recall step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.reader import AnalysisReader, silence_demo_warning
from robomme_data.auditing.task import AuditedTask, Decision
from robomme_data.history.sampler import Moment, Sampler, Steps, pick_checked_steps
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.loading.windows import Windows, load_windows

# This replaces a count of 1 if that one cue frame is the episode's first frame. Such a window
# contains the cue by luck: it would lose a cue that came a little later.
ONLY_FRAME_0 = -1

_CACHED_WINDOWS = 4096  # This has room for every step of a long episode.

# A counter takes a decision and a step. It returns a count, or ONLY_FRAME_0, for each of the decision's cues.
CueCounter = Callable[[Decision, int], Sequence[int]]


@dataclass(frozen=True)
class DecisionCoverage:
    """What the window contains at each recall step of one decision.

    Attributes:
        decision: The decision.
        cue_frames: The number of distinct frames of each cue in the window, of shape (steps, cues).
        is_only_frame_0: Whether frame 0 is the only one of those frames, of shape (steps, cues).
    """

    decision: Decision
    cue_frames: NDArray[np.int64]
    is_only_frame_0: NDArray[np.bool_]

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
) -> list[DecisionCoverage]:
    """Measure each decision of these episodes, from the first step whose action chunk needs the cue."""
    count_cue_frames = make_cue_counter(task, history, rate, cameras)
    chosen = set(episodes)
    measured = []
    for decision in task.decisions:
        if decision.episode not in chosen:
            continue
        execution_start = task.analysis.info.episodes[decision.episode].execution_start
        first_step = max(decision.recall_steps.start - (action_horizon - 1), execution_start)
        steps = range(first_step, decision.recall_steps.stop)
        counts = np.array([count_cue_frames(decision, step) for step in steps])
        measured.append(DecisionCoverage(decision, np.abs(counts), counts == ONLY_FRAME_0))
    return measured


def make_cue_counter(
    task: AuditedTask, history: Sampler, rate: Fraction, cameras: Sequence[str] = ()
) -> CueCounter:
    """Return the counter for a history of these cameras. No cameras means all of them."""
    if not can_see_cue(task, history, cameras):
        return lambda decision, step: [0] * len(decision.cues)
    if history.reads_episode:
        return _make_loader_counter(task.analysis, history, rate, cameras)
    return _make_cached_counter(task.analysis, history, rate)


def _make_loader_counter(
    analysis: AnalysisReader, history: Sampler, rate: Fraction, cameras: Sequence[str]
) -> CueCounter:
    """Ask the loader for each window, because the sampler reads the episode's labels, states or pixels."""
    pixel_use = history.pixel_use(cameras, analysis.info.features.camera_names)
    windows = load_index_windows(analysis, pixel_use.sampler if pixel_use else history, rate)

    def count(decision: Decision, step: int) -> Sequence[int]:
        return count_steps_in_cues(np.unique(windows.history_steps(decision.episode, step)), decision.cues)

    return count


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


def can_see_cue(task: AuditedTask, history: Sampler, cameras: Sequence[str] = ()) -> bool:
    """Return whether a history of these cameras has one that sees the cue. No cameras means all of them."""
    all_cameras = task.analysis.info.features.camera_names
    pixel_use = history.pixel_use(cameras, all_cameras)
    if pixel_use:
        return task.spec.shows_cue([pixel_use.camera])
    return task.spec.shows_cue(cameras or all_cameras)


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
