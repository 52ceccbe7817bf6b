"""Find the frame of each row in a second way, for `verify`.

This does what LeRobot does, one row at a time. It must share no code with `frame_finder`, so that `verify`
can notice a fault there.
"""

from bisect import bisect_left
from collections.abc import Sequence
from math import inf, isfinite
from typing import TYPE_CHECKING

from robomme_data.sources.lerobot.metadata import VideoSpan

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoReader

_LEROBOT_TOLERANCE_SECONDS = 1e-4


def look_up_frames(
    video: "VideoReader", span: VideoSpan, timestamps: Sequence[float], fps: float, *, is_shared: bool
) -> list[float]:
    """Return the time in the video of each row's frame. A shared video holds other episodes too."""
    row_times = [span.start + timestamp for timestamp in timestamps]
    stop = span.start + len(row_times) / fps if span.stop is None else span.stop
    if is_shared:
        relevant_times = [span.start, stop, *(time for time in row_times if isfinite(time))]
        frame_times = video.list_frame_times(min(relevant_times), max(relevant_times))
    else:
        frame_times = video.list_frame_times(-inf, inf)

    nearest = [_find_nearest(frame_times, time) for time in row_times]
    distances = [abs(frame - time) for frame, time in zip(nearest, row_times, strict=True)]
    if all(distance <= _LEROBOT_TOLERANCE_SECONDS for distance in distances):
        return nearest

    # LeRobot fails on this episode. If there is one frame for each row, they are paired in order.
    if len(frame_times) == len(row_times) and not is_shared:
        return frame_times
    half_frame = 0.5 / video.rate
    in_span = [time for time in frame_times if span.start <= time + half_frame < stop]
    return in_span if len(in_span) == len(row_times) else nearest


def _find_nearest(frame_times: Sequence[float], time: float) -> float:
    position = bisect_left(frame_times, time)
    neighbours = frame_times[max(0, position - 1) : position + 1]
    return min(neighbours, key=lambda frame_time: abs(frame_time - time), default=time)
