"""Pixel format conversion on the calling thread."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import av
from av.video.reformatter import VideoReformatter


def new_reformatter() -> Callable[..., av.VideoFrame]:
    """Newer PyAV gives each reformatter a thread pool, which is wasted here and would not survive a fork."""
    return partial(VideoReformatter().reformat, **_one_thread())


@cache
def _one_thread() -> dict[str, Any]:
    try:
        VideoReformatter().reformat(av.VideoFrame(2, 2, "rgb24"), threads=1)
    except TypeError:
        return {}
    return {"threads": 1}
