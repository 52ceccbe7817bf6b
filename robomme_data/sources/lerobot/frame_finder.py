"""Find the frame of a video that belongs to each row, and make sure that it is not another episode's.

LeRobot shows the frame at `from_timestamp + timestamp`, and checks nothing else. If episodes share a video, a
wrong time in `meta/` then silently pairs the rows of one episode with the frames of its neighbour.

A *span* is the part of a video that the metadata gives to one episode. Two times *meet* if they are less than
half a frame apart. In a correct video, the first span meets the beginning, each span meets the next, and the
last span meets the end.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.wording import format_count
from robomme_data.sources.checks import ErrorFactory
from robomme_data.sources.lerobot.metadata import VideoSpan
from robomme_data.sources.lerobot.timeline import Seconds, VideoTimeline

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoReader

_Mask = NDArray[np.bool_]

_LEROBOT_TOLERANCE_SECONDS = 1e-4
_MIN_CREDIBILITY = 2  # Of a span's start, stop and length, this many must be confirmed.


@dataclass(frozen=True)
class _VideoTimes:
    """The beginning, the end and the frame duration of one video, in seconds."""

    begin: float
    end: float
    frame_duration: float

    @property
    def half_frame(self) -> float:
        return self.frame_duration / 2

    @property
    def quarter_frame(self) -> float:
        return self.frame_duration / 4

    def do_meet(self, times: Seconds, others: Seconds | float) -> _Mask:
        return np.abs(times - others) < self.half_frame

    def are_between(self, times: Seconds, start: float, stop: float) -> _Mask:
        """Return which times are in [start, stop). Half a frame of rounding is allowed at both ends."""
        return (times >= start - self.half_frame) & (times < stop - self.half_frame)


class _Seams:
    """Where the spans of a video meet each other and the ends of the video.

    Attributes:
        meets_previous: For each span, whether its start meets the stop of the span before it.
        meets_next: For each span, whether its stop meets the start of the span after it.
        meets_begin: Whether the first span starts with the video.
        meets_end: Whether the last span stops with the video.
    """

    def __init__(self, video: _VideoTimes, starts: Seconds, stops: Seconds) -> None:
        self._inner = video.do_meet(stops[:-1], starts[1:])
        self.meets_previous = np.concatenate([[False], self._inner])
        self.meets_next = np.concatenate([self._inner, [False]])
        self.meets_begin = bool(video.do_meet(starts[0], video.begin))
        self.meets_end = bool(video.do_meet(stops[-1], video.end))

    def is_whole_video_filled(self) -> bool:
        return self.meets_begin and self.meets_end and bool(self._inner.all())

    def is_linked_to_an_end(self, position: int) -> bool:
        """Return whether spans fill the video without a gap from this one to the beginning, or to the end."""
        is_linked_to_begin = self.meets_begin and self._inner[:position].all()
        is_linked_to_end = self.meets_end and self._inner[position:].all()
        return bool(is_linked_to_begin or is_linked_to_end)


class FrameFinder:
    """The search for the frames of one episode in one video.

    Args:
        video: The open video.
        number: The number of the episode.
        span: The episode's span in the video.
        timeline: The spans of all episodes in the video, or None if it holds only this one.
        make_error: Makes the error that refuses the episode, from its cause.

    Attributes:
        oddities: What `find` saw that is unusual, but no fault.
    """

    def __init__(
        self,
        video: "VideoReader",
        number: int,
        span: VideoSpan,
        timeline: VideoTimeline | None,
        make_error: ErrorFactory,
    ) -> None:
        begin, end = video.read_time_range()
        self._video = video
        self._times = _VideoTimes(begin, end, frame_duration=1 / float(video.rate))
        self._span = span
        self._make_error = make_error
        self._shared = None if timeline is None else _SharedVideo(self._times, timeline, number, make_error)
        self.oddities: list[str] = []

    def find(self, timestamps: Seconds, fps: float) -> Seconds:
        """Return the time in the video of each row's frame. A missing timestamp is NaN."""
        if self._shared:
            self._shared.require_spans_inside_video()
        start = self._span.start
        stop = start + len(timestamps) / fps if self._span.stop is None else self._span.stop
        row_times = start + timestamps

        frame_times = self._list_frame_times(row_times, stop)
        in_span = frame_times[self._times.are_between(frame_times, start, stop)]
        chosen = self._choose_frames(row_times, frame_times, in_span)
        if self._shared:
            self._shared.require_frames_of_this_episode(chosen)

        has_whole_video = self._span.stop is None and self._shared is None
        frame_count = len(frame_times) if has_whole_video else len(in_span)
        if frame_count > len(chosen):
            self.oddities.append("has more frames than rows. Each row gets the frame at its timestamp")
        return chosen

    def _list_frame_times(self, row_times: Seconds, stop: float) -> Seconds:
        """Return the times of all frames, or in a shared video only of those around this episode."""
        if self._shared is None:
            return np.array(self._video.list_frame_times(self._times.begin, self._times.end))
        relevant_times = [self._span.start, stop, *row_times[np.isfinite(row_times)]]
        return np.array(self._video.list_frame_times(min(relevant_times), max(relevant_times)))

    def _choose_frames(self, row_times: Seconds, frame_times: Seconds, in_span: Seconds) -> Seconds:
        if len(frame_times) == 0:
            raise self._make_error("has no frame at the times of its rows")
        midpoints = (frame_times[:-1] + frame_times[1:]) / 2
        nearest: Seconds = frame_times[np.searchsorted(midpoints, row_times)]
        distances = np.abs(nearest - row_times)
        is_on_a_frame = distances <= _LEROBOT_TOLERANCE_SECONDS
        if is_on_a_frame.all():
            return nearest

        # LeRobot fails on this episode. Some writers count from 1, and some store the time of a wall clock.
        in_order = self._pair_in_order(row_times, is_on_a_frame, frame_times, in_span)
        if in_order is not None:
            if (in_order != nearest).any():
                self.oddities.append("has one frame for each row, at other times. They are taken in order")
            return in_order

        is_near_a_frame = distances <= self._times.quarter_frame
        if is_near_a_frame.all():
            return nearest
        row = _find_first(~is_near_a_frame)
        counts = f"has {format_count(len(in_span), 'frame')} for {format_count(len(row_times), 'row')}"
        raise self._make_error(f"{counts}, and none at {row_times[row]:g} s, which is the time of row {row}")

    def _pair_in_order(
        self, row_times: Seconds, is_on_a_frame: _Mask, frame_times: Seconds, in_span: Seconds
    ) -> Seconds | None:
        """Return the episode's frames if there is exactly one for each row and the order can be trusted."""
        if self._shared is None and len(frame_times) == len(row_times):
            return frame_times
        if len(in_span) != len(row_times):
            return None
        # If every time inside the video is that of a frame, the times are right and frames are missing.
        is_in_video = self._times.are_between(row_times, self._times.begin, self._times.end)
        if is_in_video.any() and is_on_a_frame[is_in_video].all():
            return None
        starts_on_a_frame = abs(in_span[0] - self._span.start) <= self._times.quarter_frame
        return in_span if starts_on_a_frame else None


class _SharedVideo:
    """The checks of one episode's span and frames against the other episodes in the same video."""

    def __init__(
        self, video: _VideoTimes, timeline: VideoTimeline, number: int, make_error: ErrorFactory
    ) -> None:
        self._video = video
        self._timeline = timeline
        self._make_error = make_error
        self._position = int(np.searchsorted(timeline.numbers, number))
        self._starts = timeline.starts
        self._stops_by_rows = timeline.starts + timeline.durations
        self._stops = self._correct_stops()

    def require_spans_inside_video(self) -> None:
        """Refuse the episode if neighbouring spans end outside the video. Then any of them may be shifted."""
        self._require_inside_video(self._stops, is_stated=True)
        self._require_inside_video(self._stops_by_rows, is_stated=False)

    def require_frames_of_this_episode(self, times: Seconds) -> None:
        """Refuse the episode if any of the frames at `times` may show another episode."""
        self._require_no_better_claim(times)
        self._require_inside_span(times)
        self._require_no_frame_of_unlocated_episode()

    def _correct_stops(self) -> Seconds:
        """Return the stated stops, unless other stops make the episodes fill the video exactly."""
        # Some writers state the time of the last frame, and not the time after it.
        one_frame_later = self._timeline.stops + self._video.frame_duration
        for stops in (self._stops_by_rows, one_frame_later):
            if _Seams(self._video, self._starts, stops).is_whole_video_filled():
                return stops
        return self._timeline.stops

    def _require_inside_video(self, stops: Seconds, *, is_stated: bool) -> None:
        video = self._video
        seams = _Seams(video, self._starts, stops)
        starts_too_early = self._starts < video.begin - video.half_frame
        stops_too_late = stops > video.end + video.half_frame
        is_suspect = (starts_too_early | stops_too_late) & (seams.meets_previous | seams.meets_next)
        if seams.meets_begin or seams.meets_end:
            # The spans are not shifted as a whole. So frames were lost only if a stated stop and the rows
            # agree that the episode ends outside the video.
            if not is_stated:
                return
            is_suspect &= video.do_meet(stops, self._stops_by_rows)
        if is_suspect.any():
            raise self._make_error(
                f"the video runs from {video.begin:g} to {video.end:g} s, "
                f"and the metadata places its episodes from {self._starts.min():g} to {stops.max():g} s"
            )

    def _require_no_better_claim(self, times: Seconds) -> None:
        """Refuse a frame that another episode claims too, unless this episode's span is more credible."""
        claimed_stops = np.maximum(self._stops, self._stops_by_rows)
        may_overlap = (self._starts - self._video.half_frame <= times.max()) & (claimed_stops > times.min())
        may_overlap[self._position] = False
        is_in_span = self._video.are_between(times, self._starts[self._position], self._stops[self._position])
        credibility = self._rate_credibility()
        for other in np.flatnonzero(may_overlap):
            is_lost = self._video.are_between(times, self._starts[other], claimed_stops[other])
            if credibility[self._position] > credibility[other]:
                is_lost &= ~is_in_span
            if is_lost.any():
                row = _find_first(is_lost)
                raise self._make_error(
                    f"row {row} would get the frame at {times[row]:g} s, "
                    f"which the metadata gives to episode {self._timeline.numbers[other]}"
                )

    def _require_inside_span(self, times: Seconds) -> None:
        """Refuse a frame outside the span. It may belong to an episode whose line is wrong or missing."""
        start = self._starts[self._position]
        stop = self._stops[self._position]
        if self._is_start_proven():  # Then only the stated stop can be stale.
            stop = max(stop, self._stops_by_rows[self._position])
        is_inside = self._video.are_between(times, start, stop)
        if not is_inside.all():
            row = _find_first(~is_inside)
            raise self._make_error(
                f"row {row} would get the frame at {times[row]:g} s, "
                f"outside the episode's span from {start:g} to {stop:g} s"
            )

    def _require_no_frame_of_unlocated_episode(self) -> None:
        """Refuse a doubtful span if the video may have an episode without a span, which claims no frames."""
        unlocated = self._timeline.unlocated_episode
        if unlocated is None or self._is_start_proven():
            return
        if self._rate_credibility()[self._position] < _MIN_CREDIBILITY:
            raise self._make_error(
                f"its span does not fit its neighbours, and may hold frames of episode {unlocated}, "
                "which the metadata does not place in this video"
            )

    def _is_start_proven(self) -> bool:
        """Return whether rows fill the video without a gap, from this episode to its beginning or its end."""
        return _Seams(self._video, self._starts, self._stops_by_rows).is_linked_to_an_end(self._position)

    def _rate_credibility(self) -> NDArray[np.int64]:
        """Rate each span from 0 to 3, with a point for each of its start, stop and length that is confirmed.

        A neighbouring span or an end of the video confirms a start or a stop. The rows confirm the length.
        """
        video = self._video
        seams = _Seams(video, self._starts, self._stops)
        opens_video = self._timeline.is_first_in_video & video.do_meet(self._starts, video.begin)
        closes_video = self._timeline.is_last_in_video & video.do_meet(self._stops, video.end)
        start_agrees = seams.meets_previous | opens_video
        stop_agrees = seams.meets_next | closes_video
        length_agrees = video.do_meet(self._stops - self._starts, self._timeline.durations)
        return np.asarray(np.sum([start_agrees, stop_agrees, length_agrees], axis=0))


def _find_first(mask: _Mask) -> int:
    return int(np.flatnonzero(mask)[0])
