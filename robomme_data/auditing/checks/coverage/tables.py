"""Build the tables of `Analysis.coverage`, with a row for each recall or for each episode."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.auditing.checks.coverage.cameras import measure_cameras
from robomme_data.auditing.checks.coverage.measure import DecisionCoverage, measure_coverage
from robomme_data.auditing.task import keep_tasks_with_recalls, list_tasks
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import make_choice_error
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.loading.selection import choose_episodes


class _RecallColumns(NamedTuple):
    """The columns that coverage adds to a row of `recalls`. `Analysis.coverage` explains them."""

    cue_frames_at_recall: int
    recall_share: float
    frame_0_only: bool
    frame_0_at_recall: bool
    frame_0_share: float
    held: bool
    held_at_evaluation: bool
    maybe_held: bool


class _EpisodeColumns(NamedTuple):
    """The columns of an episode's row. `Analysis.coverage` explains them."""

    episode_index: int
    cue_frames_at_recall: int
    recall_share: float
    frame_0_only: bool
    cue_frames_by_subtask: list[int]
    held: bool
    held_at_evaluation: bool
    maybe_held: bool


def build_coverage_table(
    analysis: AnalysisReader,
    history: Sampler,
    clock: Clock,
    *,
    action_horizon: int,
    episodes: int | Iterable[int] | None,
    by: Literal["episode", "recall"],
    history_cameras: Iterable[str] | None,
) -> pd.DataFrame:
    """Return the table of `Analysis.coverage`, which documents the arguments."""
    require_sampler(history)
    rate = resolve_clock(clock, analysis.info.rates)
    cameras = _choose_cameras(history_cameras, analysis.info.features.camera_names)
    chosen = choose_episodes(episodes, len(analysis.episodes))
    measured = []
    for task in keep_tasks_with_recalls(list_tasks(analysis)):
        measured += measure_coverage(
            task,
            history,
            rate,
            chosen,
            action_horizon=action_horizon,
            cameras=cameras,
            measured_cameras=measure_cameras(task, history, cameras),
        )
    if by == "recall":
        return _tabulate_by_recall(analysis, measured)
    # An episode without a recall keeps its row, with nulls.
    return pd.DataFrame({"episode_index": chosen}).merge(_tabulate_by_episode(analysis, measured), how="left")


def _choose_cameras(choice: Iterable[str] | None, available: Sequence[str]) -> list[str]:
    """Return the cameras that the user named. The list is empty for the default, which is all."""
    if choice is None:
        return []
    is_single = isinstance(choice, str) or not isinstance(choice, Iterable)
    cameras = [choice] if is_single else list(choice)
    if not cameras:
        raise make_choice_error("camera", cameras, available)
    for camera in cameras:
        if camera not in available:
            raise make_choice_error("camera", camera, available)
    return [str(camera) for camera in cameras]


def _tabulate_by_recall(analysis: AnalysisReader, measured: Iterable[DecisionCoverage]) -> pd.DataFrame:
    """Return the measured rows of the table `recalls`, with the columns of their coverage."""
    by_row = {}
    for coverage in measured:
        depends_on_frame_0 = coverage.depends_on_frame_0
        for cue, row in enumerate(coverage.decision.recall_rows):
            cue_frames = coverage.cue_frames[:, cue]
            is_only_frame_0 = coverage.is_only_frame_0[:, cue]
            by_row[row] = _RecallColumns(
                cue_frames_at_recall=cue_frames[0],
                recall_share=(cue_frames > 0).mean(),
                frame_0_only=depends_on_frame_0[cue],
                frame_0_at_recall=is_only_frame_0[0],
                frame_0_share=is_only_frame_0.mean(),
                # One cue is not enough to answer, so these three describe the whole decision.
                held=coverage.is_held[0],
                held_at_evaluation=bool(coverage.is_held_at_evaluation.all()),
                maybe_held=bool(coverage.is_maybe_held.all()),
            )
    rows = sorted(by_row)
    added = pd.DataFrame([by_row[row] for row in rows], index=rows, columns=_RecallColumns._fields)
    return analysis.recalls.loc[rows].join(added)


def _tabulate_by_episode(analysis: AnalysisReader, measured: Iterable[DecisionCoverage]) -> pd.DataFrame:
    by_episode = defaultdict(list)
    for coverage in measured:
        by_episode[coverage.decision.episode].append(coverage)
    subtask_starts = _find_subtask_starts(analysis.segments)
    rows = [
        _summarize_episode(episode, coverages, subtask_starts.get(episode, []))
        for episode, coverages in by_episode.items()
    ]
    # The type "boolean" can hold the null of an episode without a recall.
    held_types = dict.fromkeys(("held", "held_at_evaluation", "maybe_held"), "boolean")
    types = {"episode_index": "int64", **held_types}
    return pd.DataFrame(rows, columns=_EpisodeColumns._fields).astype(types)


def _summarize_episode(
    episode: int, coverages: Sequence[DecisionCoverage], subtask_starts: Sequence[int]
) -> _EpisodeColumns:
    """Describe an episode by its worst cue. A step is covered only if the window contains all its cues."""
    fewest_by_decision = [coverage.cue_frames.min(axis=1) for coverage in coverages]  # each (steps,)
    at_subtask_starts = []
    for coverage, fewest in zip(coverages, fewest_by_decision, strict=True):
        recall_steps = coverage.decision.recall_steps
        # With an action horizon, the measurement starts before the recall steps.
        first_measured_step = recall_steps.stop - len(fewest)
        later_starts = [start for start in subtask_starts if start in recall_steps[1:]]
        for step in [recall_steps.start, *later_starts]:
            at_subtask_starts.append(int(fewest[step - first_measured_step]))
    return _EpisodeColumns(
        episode_index=episode,
        cue_frames_at_recall=min(fewest[0] for fewest in fewest_by_decision),
        recall_share=(np.concatenate(fewest_by_decision) > 0).mean(),
        frame_0_only=any(coverage.depends_on_frame_0.any() for coverage in coverages),
        cue_frames_by_subtask=at_subtask_starts,
        held=all(coverage.is_held[0] for coverage in coverages),
        held_at_evaluation=all(coverage.is_held_at_evaluation.all() for coverage in coverages),
        maybe_held=all(coverage.is_maybe_held.all() for coverage in coverages),
    )


def _find_subtask_starts(segments: pd.DataFrame) -> dict[int, list[int]]:
    """Return the steps at which the segments' text changes, by episode.

    RMBench annotates picking a block and placing it as two segments with one text. They are one subtask.
    """
    starts = {}
    for episode, rows in segments.groupby("episode_index"):
        has_new_text = rows["text"] != rows["text"].shift()
        starts[episode] = rows["start"][has_new_text].tolist()
    return starts
