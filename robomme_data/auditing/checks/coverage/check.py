"""The coverage check reports whether each sampler's window contains enough to answer. It never fails."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import pandas as pd

from robomme_data.auditing.checks.coverage.cameras import keep_decided_cameras
from robomme_data.auditing.checks.coverage.measure import (
    NOT_MEASURED,
    MeasuredCameras,
    list_cue_cameras,
    measure_coverage,
)
from robomme_data.auditing.checks.coverage.smallest import find_smallest_cover
from robomme_data.auditing.checks.coverage.summary import CoverageSummary, summarize_coverage
from robomme_data.auditing.checks.coverage.windows import DEFAULT_HISTORIES, ClockedSampler, pair_with_clocks
from robomme_data.auditing.checks.task_spec import describe_joined_segments
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.auditing.wording import format_rates
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import DatasetNotFoundError, UsageError
from robomme_data.core.spacing import pick_at_most
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import FrameSamp, Recent

# TokenDrop decodes an eighth of an episode's frames, so it is measured on a few episodes only.
_MAX_EPISODES_WITH_PIXELS = 3


class _SmallestCover(NamedTuple):
    """A row of the table `smallest_cover`.

    Attributes:
        sampler: The name of the sampler's class.
        frames: The fewest frames with which it contains every cue. It is None if no size does.
        by_frame_0: Whether frame 0 is then the only frame of a cue at some recall step.
    """

    sampler: str
    frames: int | None = None
    by_frame_0: bool = False


def check_coverage(
    report: DatasetReport, task: AuditedTask, clock: Clock, histories: Sequence[Sampler] = ()
) -> None:
    """Add a verdict with a line for each sampler, and the smallest samplers that contain every cue.

    Run it after the visibility check, whose table says which cameras see the cue.
    """
    joined_segments = describe_joined_segments(task)
    if joined_segments and not task.decisions:
        report.add("coverage", CheckOutcome.UNDECIDED, joined_segments)
        return
    task.require_recalls()
    episodes = task.drop_copies(task.first_decisions)
    measured_cameras = read_measured_cameras(report)
    summaries = [
        _summarize_sampler(task, clocked, episodes, measured_cameras)
        for clocked in pair_with_clocks(histories or DEFAULT_HISTORIES, [clock], report.info.rates)
    ]
    report.tables["coverage"] = pd.DataFrame(summaries)

    rate = resolve_clock(clock, report.info.rates)
    covers = [_find_cover(task, kind, rate, measured_cameras) for kind in (Recent(seconds=1), FrameSamp())]
    report.tables["smallest_cover"] = pd.DataFrame(covers)
    lines = [summary.sentence for summary in summaries]
    lines += _describe_covers(covers, rate, len(episodes))
    lines += _list_caveats(task, measured_cameras)
    report.add("coverage", CheckOutcome.INFO, *lines)


def read_measured_cameras(report: DatasetReport) -> MeasuredCameras:
    """Return what the visibility check found about each camera. The report is that of one task."""
    if "cue_cameras" not in report.tables:
        return NOT_MEASURED
    return keep_decided_cameras(report.tables["cue_cameras"])


def _summarize_sampler(
    task: AuditedTask, clocked: ClockedSampler, episodes: Sequence[int], measured_cameras: MeasuredCameras
) -> CoverageSummary:
    history, rate, label = clocked
    if history.needs_pixels:
        episodes = pick_at_most(episodes, _MAX_EPISODES_WITH_PIXELS)
    # One task may lack what a sampler needs, such as a gripper. The other samplers are still measured.
    try:
        measured = measure_coverage(task, history, rate, episodes, measured_cameras=measured_cameras)
    except DatasetNotFoundError as error:
        return CoverageSummary(label, f"{label} could not be measured: {error.problems[0].cause}.")
    except UsageError as error:
        return CoverageSummary(label, f"{label} could not be measured: {error}.")
    return summarize_coverage(label, measured, task.spec.cue_steps_at_evaluation)


def _find_cover(
    task: AuditedTask, history: Sampler, rate: Fraction, measured_cameras: MeasuredCameras
) -> _SmallestCover:
    name = type(history).__name__
    smallest = find_smallest_cover([task], history, rate, throughout=True, measured_cameras=measured_cameras)
    if smallest is None:
        return _SmallestCover(name)
    measured = measure_coverage(task, smallest, rate, task.episodes.index, measured_cameras=measured_cameras)
    by_frame_0 = any(coverage.is_only_frame_0.any() for coverage in measured)
    return _SmallestCover(name, smallest.slots(rate), by_frame_0)


def _describe_covers(covers: Sequence[_SmallestCover], rate: Fraction, episode_count: int) -> Iterator[str]:
    descriptions = []
    for cover in covers:
        if cover.frames is None:
            continue
        description = f"{cover.sampler} with {format_count(cover.frames, 'frame')}"
        if cover.sampler == Recent.__name__:
            description += f" ({float(cover.frames / rate):.1f} s at {format_rates([rate])})"
        if cover.by_frame_0:
            description += " (relies on frame 0)"
        descriptions.append(description)
    if descriptions:
        yield f"smallest windows that always contain the cue: {', '.join(descriptions)}"
        # A new episode is as likely as any of the measured ones to be the longest of them all.
        yield f"at n={episode_count}, up to 1 in {episode_count + 1} new episodes may need a longer Recent"


def _list_caveats(task: AuditedTask, measured_cameras: MeasuredCameras) -> Iterator[str]:
    cue_cameras = list_cue_cameras(task, measured_cameras)
    if not cue_cameras and measured_cameras:
        yield "no camera was found to see the cue"
    elif not cue_cameras and task.spec.cue_cameras:
        yield f"the cue is seen by {', '.join(task.spec.cue_cameras)}, but the dataset has no such camera"
    elif len(cue_cameras) < len(task.analysis.info.features.camera_names):
        yield f"the cue is seen by {', '.join(cue_cameras)}, so a history without such a camera misses it"
    without_recall = set(task.episodes.index) - set(task.first_decisions)
    if without_recall:
        yield f"no cue or no recall is annotated in episode {format_ranges(without_recall)}"
