"""Which frame of a video belongs to each row, and whether that frame is another episode's.

LeRobot shows the frame at `from_timestamp + timestamp`, and checks nothing else.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.digests import digest_of
from robomme_data.core.wording import counted
from robomme_data.sources.checks import Error
from robomme_data.sources.lerobot.metadata import Entry, Span

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoReader

Seconds = NDArray[np.float64]

_TOLERANCE = 1e-4  # seconds, as in LeRobot


@dataclass(frozen=True)
class Timeline:
    """The spans that the metadata gives to the episodes of one video, in the order of their numbers."""

    digest: str  # stands for the arrays, which are too long to spell out for each episode
    stray: int | None  # an episode that may be in this video, although the metadata does not place it here
    numbers: NDArray[np.int64] = field(repr=False, compare=False)
    starts: Seconds = field(repr=False, compare=False)
    stops: Seconds = field(repr=False, compare=False)
    durations: Seconds = field(repr=False, compare=False)  # of each episode's rows
    # Whether the listing goes on to a new video just before each episode, and just after it.
    is_after_a_cut: NDArray[np.bool_] = field(repr=False, compare=False)
    is_before_a_cut: NDArray[np.bool_] = field(repr=False, compare=False)


def build_timelines(entries: Sequence[Entry], fps: float) -> Mapping[tuple[str, Path], Timeline]:
    """Make a timeline for each video that holds several episodes. The keys are the feature and the video."""
    by_video = defaultdict(list)
    for key in {key for entry in entries for key in entry.spans}:
        placed = [entry for entry in entries if key in entry.spans]
        spans = [entry.spans[key] for entry in placed]
        cuts = [
            True,
            *(later.video > each.video and later.start == 0 for each, later in pairwise(spans)),
            True,
        ]
        for at, (entry, span) in enumerate(zip(placed, spans, strict=True)):
            duration = entry.length / fps
            stop = span.start + duration if span.stop is None else span.stop
            by_video[key, span.video].append(
                (entry.number, span.start, stop, duration, cuts[at], cuts[at + 1])
            )
    timelines = {}
    positions = {entry.number: position for position, entry in enumerate(entries)}
    for (key, video), rows in by_video.items():
        if len(rows) > 1:
            numbers, *columns = (np.array(column) for column in zip(*rows, strict=True))
            stray = _find_stray(entries, positions[numbers[0]], positions[numbers[-1]], key, video)
            timelines[key, video] = Timeline(digest_of(rows), stray, numbers, *columns)
    return timelines


def _find_stray(entries: Sequence[Entry], first: int, last: int, key: str, video: Path) -> int | None:
    """Find an episode among those of a video that is placed elsewhere, or one beside them with no place."""
    for position in range(max(first - 1, 0), min(last + 2, len(entries))):
        span = entries[position].spans.get(key)
        if span is None or (first < position < last and span.video != video):
            return entries[position].number
    return None


class FrameFinder:
    """Finds one episode's frames in one video. `timeline` is None where the video holds no other episode."""

    def __init__(
        self, video: "VideoReader", number: int, span: Span, timeline: Timeline | None, error: Error
    ) -> None:
        self._video, self._number, self._span, self._error = video, number, span, error
        self._begin, self._end = video.extent()
        self._half_frame = 0.5 / float(video.rate)
        self._timeline = None if timeline is None else self._correct_stops(timeline)
        self.oddities: list[str] = []

    def find(self, timestamps: Seconds, fps: float) -> Seconds:
        """Return the time in the video of each row's frame. A missing timestamp is NaN."""
        if self._timeline is not None:
            self._require_spans_on_video(self._timeline)
        start = self._span.start
        stop = start + len(timestamps) / fps if self._span.stop is None else self._span.stop
        wanted = start + timestamps
        if self._timeline is None:
            shown = np.array(self._video.frame_times(self._begin, self._end))
        else:
            around = [start, stop, *wanted[np.isfinite(wanted)]]
            shown = np.array(self._video.frame_times(min(around), max(around)))
        in_span = shown[self._is_between(shown, start, stop)]
        times = self._choose(wanted, shown, in_span)
        if self._timeline is not None:
            self._require_no_better_claim(self._timeline, times)
            self._require_own_span(self._timeline, times)
            self._require_support_beside_a_stray(self._timeline)
        if len(shown if self._span.stop is None and self._timeline is None else in_span) > len(times):
            self.oddities.append("has more frames than rows. Each row gets the frame at its timestamp")
        return times

    def _correct_stops(self, timeline: Timeline) -> Timeline:
        """Replace the stated stops by others with which the episodes fill the video exactly."""
        after_rows = timeline.starts + timeline.durations
        one_frame_later = timeline.stops + 2 * self._half_frame  # some writers state the last frame's time
        for stops in (after_rows, one_frame_later):
            if self._joints(timeline.starts, stops).all():
                return replace(timeline, stops=stops)
        return timeline

    def _choose(self, wanted: Seconds, shown: Seconds, in_span: Seconds) -> Seconds:
        if not len(shown):
            raise self._error("has no frame at the times of its rows")
        midpoints = (shown[:-1] + shown[1:]) / 2
        nearest: Seconds = shown[np.searchsorted(midpoints, wanted)]
        distances = np.abs(nearest - wanted)
        if (distances <= _TOLERANCE).all():
            return nearest

        # LeRobot fails on this episode. Some writers count from 1, and some store the time of a wall clock.
        is_in_video = self._is_between(wanted, self._begin, self._end)
        names_frames = is_in_video.any() and (distances[is_in_video] <= _TOLERANCE).all()
        in_order = None
        if self._timeline is None and len(shown) == len(wanted):
            in_order = shown
        elif len(in_span) == len(wanted) and not names_frames:
            starts_on_a_frame = abs(in_span[0] - self._span.start) <= self._half_frame / 2
            in_order = in_span if starts_on_a_frame else None
        if in_order is not None:
            if (in_order != nearest).any():
                self.oddities.append("has one frame for each row, at other times. They are taken in order")
            return in_order

        is_near = distances <= self._half_frame / 2
        if is_near.all():
            return nearest
        row = int(is_near.argmin())
        counts = f"has {counted(len(in_span), 'frame')} for {counted(len(wanted), 'row')}"
        raise self._error(f"{counts}, and none at {wanted[row]:g} s, which is the time of row {row}")

    def _require_spans_on_video(self, timeline: Timeline) -> None:
        """Refuse where episodes that follow each other reach outside the video. Any of them may be off."""
        starts = timeline.starts
        row_stops = starts + timeline.durations
        for stops, is_stated in ((timeline.stops, True), (row_stops, False)):
            is_outside = (starts < self._begin - self._half_frame) | (stops > self._end + self._half_frame)
            joints = self._joints(starts, stops)
            has_a_neighbour = np.append(False, joints[1:-1]) | np.append(joints[1:-1], False)
            suspects = is_outside & has_a_neighbour
            if joints[0] or joints[-1]:
                # They are not shifted as a whole. So frames were lost only if span and rows agree on that.
                suspects &= self._is_same(stops, row_stops) & is_stated
            if suspects.any():
                raise self._error(
                    f"the video runs from {self._begin:g} to {self._end:g} s, "
                    f"and the metadata places its episodes from {starts.min():g} to {stops.max():g} s"
                )

    def _require_no_better_claim(self, timeline: Timeline, times: Seconds) -> None:
        """Refuse a frame that another episode claims, unless this episode's claim is the better one."""
        starts, stops = timeline.starts, timeline.stops
        claimed_to = np.maximum(stops, starts + timeline.durations)
        own = int(np.searchsorted(timeline.numbers, self._number))
        is_in_own_span = self._is_between(times, starts[own], stops[own])
        support = self._count_support(timeline)
        may_overlap = (starts - self._half_frame <= times.max()) & (claimed_to > times.min())
        may_overlap[own] = False
        for other in np.flatnonzero(may_overlap):
            is_lost = self._is_between(times, starts[other], claimed_to[other])
            if support[own] > support[other]:
                is_lost &= ~is_in_own_span
            if is_lost.any():
                row = int(is_lost.argmax())
                raise self._error(
                    f"row {row} would get the frame at {times[row]:g} s, "
                    f"which the metadata gives to episode {timeline.numbers[other]}"
                )

    def _require_own_span(self, timeline: Timeline, times: Seconds) -> None:
        """Refuse a frame outside the episode's span. It may be of an episode whose line is wrong or lost."""
        own = int(np.searchsorted(timeline.numbers, self._number))
        start, stop = timeline.starts[own], timeline.stops[own]
        if self._is_start_proven(timeline, own):
            stop = max(stop, start + timeline.durations[own])
        is_inside = self._is_between(times, start, stop)
        if not is_inside.all():
            row = int(is_inside.argmin())
            raise self._error(
                f"row {row} would get the frame at {times[row]:g} s, "
                f"outside the episode's span from {start:g} to {stop:g} s"
            )

    def _require_support_beside_a_stray(self, timeline: Timeline) -> None:
        """Refuse a span that may have slipped into a stray episode, which claims no frames of this video."""
        own = int(np.searchsorted(timeline.numbers, self._number))
        if timeline.stray is None or self._is_start_proven(timeline, own):
            return
        if self._count_support(timeline)[own] < 2:
            raise self._error(
                f"its span does not fit its neighbours, and may hold frames of episode {timeline.stray}, "
                "which the metadata does not place in this video"
            )

    def _is_start_proven(self, timeline: Timeline, own: int) -> bool:
        """Tell whether rows fill the video without a gap, from this episode to its beginning or its end."""
        joints = self._joints(timeline.starts, timeline.starts + timeline.durations)
        return bool(joints[: own + 1].all() or joints[own + 1 :].all())

    def _count_support(self, timeline: Timeline) -> NDArray[np.int64]:
        """Count for each span how many of its start, its stop and its length agree with something else."""
        joints = self._joints(timeline.starts, timeline.stops)
        follows_previous, precedes_next = np.append(False, joints[1:-1]), np.append(joints[1:-1], False)
        opens_video = timeline.is_after_a_cut & self._is_same(timeline.starts, self._begin)
        closes_video = timeline.is_before_a_cut & self._is_same(timeline.stops, self._end)
        start_agrees, stop_agrees = follows_previous | opens_video, precedes_next | closes_video
        length_agrees = self._is_same(timeline.stops - timeline.starts, timeline.durations)
        return np.asarray(np.sum([start_agrees, stop_agrees, length_agrees], axis=0))

    def _joints(self, starts: Seconds, stops: Seconds) -> NDArray[np.bool_]:
        """Tell whether the video's beginning, each two neighbours and the video's end meet, in that order."""
        return self._is_same(np.append(self._begin, stops), np.append(starts, self._end))

    def _is_same(self, times: Seconds, others: Seconds | float) -> NDArray[np.bool_]:
        return np.abs(times - others) < self._half_frame

    def _is_between(self, times: Seconds, start: float, stop: float) -> NDArray[np.bool_]:
        return (times >= start - self._half_frame) & (times < stop - self._half_frame)
