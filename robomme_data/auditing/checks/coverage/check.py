"""The coverage check reports which of the usual history windows contain the cue. It never fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.auditing.checks.coverage.measure import measure_coverage
from robomme_data.auditing.checks.coverage.smallest import find_smallest_cover
from robomme_data.auditing.checks.coverage.tables import tabulate_by_recall
from robomme_data.auditing.checks.coverage.windows import (
    ClockedSampler,
    list_audited_clocks,
    list_audited_histories,
    pair_with_clocks,
)
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.auditing.wording import format_range, format_rates, format_sampler
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.spacing import pick_at_most
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.history.token_drop import TokenDrop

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


def check_coverage(report: DatasetReport, task: AuditedTask, clock: Clock) -> None:
    """Add a verdict with a line for each usual sampler, and the smallest samplers that contain every cue."""
    task.require_recalls()
    episodes = task.drop_copies(task.first_decisions)
    histories = list_audited_histories(task.analysis)
    clocks = list_audited_clocks(task.analysis, clock)
    rows = []
    lines: list[str] = []
    for history in histories:
        tables = _measure_on_clocks(task, history, clocks, episodes)
        rows += [_summarize(clocked.label, table) for clocked, table in tables]
        lines += _describe_sampler(history, tables, len(episodes))
    report.tables["coverage"] = pd.DataFrame(rows)

    rate = resolve_clock(clock, report.info.rates)
    covers = [_find_cover(task, history, rate) for history in (Recent(seconds=1), FrameSamp())]
    report.tables["smallest_cover"] = pd.DataFrame(covers)
    lines += _describe_covers(covers, rate, len(episodes))
    lines += _list_caveats(task, histories)
    report.add("coverage", CheckOutcome.INFO, *lines)


def _measure_on_clocks(
    task: AuditedTask, history: Sampler, clocks: Sequence[Clock], episodes: Sequence[int]
) -> list[tuple[ClockedSampler, pd.DataFrame]]:
    """Return the sampler's table by recall on each clock that matters to it."""
    if history.needs_pixels:
        episodes = pick_at_most(episodes, _MAX_EPISODES_WITH_PIXELS)
    tables = []
    for clocked in pair_with_clocks([history], clocks, task.analysis.info.rates):
        measured = measure_coverage(task, history, clocked.rate, episodes)
        tables.append((clocked, tabulate_by_recall(task.analysis, measured)))
    return tables


def _summarize(label: str, by_recall: pd.DataFrame) -> dict[str, Any]:
    """Return one row of the table `coverage`. `held` counts the recalls whose cue is in the window."""
    cue_frames = by_recall["cue_frames_at_recall"]
    return {
        "window": label,
        "episodes": by_recall["episode_index"].nunique(),
        "recalls": len(by_recall),
        "held": int((cue_frames > 0).sum()),
        "held_by_frame_0": int(by_recall["frame_0_at_recall"].sum()),
        "fewest_cue_frames": int(cue_frames.min()),
        "most_cue_frames": int(cue_frames.max()),
        "recall_share": by_recall["recall_share"].mean(),
        "frame_0_only": bool(by_recall["frame_0_only"].all()),
    }


def _describe_sampler(
    history: Sampler, tables: Sequence[tuple[ClockedSampler, pd.DataFrame]], episode_count: int
) -> Iterator[str]:
    """Yield one line for each group of clocks on which the sampler has the same result."""
    rates_by_finding = defaultdict(list)
    for clocked, table in tables:
        finding = _describe_coverage(table)
        measured_count = table["episode_index"].nunique()
        if measured_count < episode_count:
            finding += f" (measured on {measured_count} episodes)"
        rates_by_finding[finding].append(clocked.rate)
    for finding, rates in rates_by_finding.items():
        name = format_sampler(history)
        if isinstance(history, Recent):
            name += f" at {format_rates(rates)}"
        yield f"{name} {finding}"


def _describe_coverage(by_recall: pd.DataFrame) -> str:
    share = by_recall["recall_share"].mean()
    if share == 0:
        return "misses the cue"
    # A share between the two ends must not be rounded to 0% or 100%.
    steps = "all recall steps" if share == 1 else f"{min(max(share, 0.01), 0.99):.0%} of recall steps"
    if by_recall["frame_0_only"].all():
        return f"contains only frame 0 of the cue, at {steps}"
    at_first_step = _describe_cue_frames(by_recall["cue_frames_at_recall"])
    finding = f"contains the cue at {steps} ({at_first_step} at the first)"
    lucky_count = int((by_recall["frame_0_share"] > 0).sum())
    if lucky_count:
        finding += f"; only frame 0 at times, in {lucky_count} of {format_count(len(by_recall), 'recall')}"
    return finding


def _describe_cue_frames(cue_frames: pd.Series) -> str:
    if not cue_frames.all():
        return f"{(cue_frames > 0).sum()} of {format_count(len(cue_frames), 'cue')}"
    if cue_frames.nunique() == 1:
        return format_count(int(cue_frames.max()), "cue frame")
    return f"{format_range(cue_frames)} cue frames"


def _find_cover(task: AuditedTask, history: Sampler, rate: Fraction) -> _SmallestCover:
    name = type(history).__name__
    smallest = find_smallest_cover([task], history, rate, throughout=True)
    if smallest is None:
        return _SmallestCover(name)
    measured = measure_coverage(task, smallest, rate, task.episodes.index)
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


def _list_caveats(task: AuditedTask, histories: Sequence[Sampler]) -> Iterator[str]:
    if task.spec.cue_cameras:
        cameras = ", ".join(task.spec.cue_cameras)
        if task.spec.shows_cue(task.analysis.info.features.camera_names):
            yield f"the cue is seen by {cameras}, so a history without that camera misses it"
        else:
            yield f"the cue is seen by {cameras}, but the dataset has no such camera"
    if TokenDrop() not in histories:
        yield "TokenDrop is left out, because no Arrow or LeRobot folder gives it every frame"
    without_recall = set(task.episodes.index) - set(task.first_decisions)
    if without_recall:
        yield f"no cue or no recall is annotated in episode {format_ranges(without_recall)}"
