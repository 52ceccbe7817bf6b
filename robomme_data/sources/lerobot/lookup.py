"""A second way to find each row's frame, for `verify`. It must share no code with `timeline`.

It does what LeRobot does, one row at a time.
"""

from bisect import bisect_left
from collections.abc import Sequence
from math import inf, isfinite
from typing import TYPE_CHECKING

from robomme_data.sources.lerobot.metadata import Span

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoReader

_LEROBOT_TOLERANCE = 1e-4  # seconds


def look_up_frames(
    video: "VideoReader", span: Span, timestamps: Sequence[float], fps: float, *, is_shared: bool
) -> list[float]:
    """Return the time in the video of each row's frame. A shared video holds other episodes too."""
    wanted = [span.start + timestamp for timestamp in timestamps]
    stop = span.start + len(wanted) / fps if span.stop is None else span.stop
    limits = [span.start, stop, *filter(isfinite, wanted)] if is_shared else [-inf, inf]
    shown = video.frame_times(min(limits), max(limits))
    found = [_nearest(shown, time) for time in wanted]
    if all(abs(frame - time) <= _LEROBOT_TOLERANCE for frame, time in zip(found, wanted, strict=True)):
        return found

    # LeRobot has no answer here. Where there is a frame for each row, the order pairs them.
    if len(shown) == len(wanted) and not is_shared:
        return shown
    own = [time for time in shown if span.start <= time + 0.5 / video.rate < stop]
    return own if len(own) == len(wanted) else found


def _nearest(shown: Sequence[float], time: float) -> float:
    after = bisect_left(shown, time)
    return min(shown[max(0, after - 1) : after + 1], key=lambda frame: abs(frame - time), default=time)
