"""Collect the spans of all episodes that share one video, so that they can be checked against each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.digests import digest_values
from robomme_data.sources.lerobot.metadata import EpisodeEntry, VideoSpan

Seconds = NDArray[np.float64]


@dataclass(frozen=True)
class VideoTimeline:
    """What the metadata says about the episodes of one video.

    Each array has one value for each episode, in the order of their numbers.

    Attributes:
        digest: A digest of the arrays. The survey's cache key contains the `repr` of this object, and the
            arrays would make that too long.
        unlocated_episode: An episode that may be in this video, although its line does not say so.
        numbers: The numbers of the episodes.
        starts: The time at which each episode starts.
        stops: The time at which each episode stops.
        durations: The number of each episode's rows, divided by the rate.
        is_first_in_video: Whether the metadata starts a new video at this episode.
        is_last_in_video: Whether the metadata starts a new video after this episode.
    """

    digest: str
    unlocated_episode: int | None
    numbers: NDArray[np.int64] = field(repr=False, compare=False)
    starts: Seconds = field(repr=False, compare=False)
    stops: Seconds = field(repr=False, compare=False)
    durations: Seconds = field(repr=False, compare=False)
    is_first_in_video: NDArray[np.bool_] = field(repr=False, compare=False)
    is_last_in_video: NDArray[np.bool_] = field(repr=False, compare=False)


class _EpisodeInVideo(NamedTuple):
    """One episode's values in a `VideoTimeline`."""

    number: int
    start: float
    stop: float
    duration: float
    is_first: bool
    is_last: bool


def build_timelines(entries: Sequence[EpisodeEntry], key: str, fps: float) -> dict[Path, VideoTimeline]:
    """Return the timeline of each video of the feature `key` that holds several episodes."""
    episodes_by_video = defaultdict(list)
    for video, episode in _locate_episodes(entries, key, fps):
        episodes_by_video[video].append(episode)

    positions = {entry.number: position for position, entry in enumerate(entries)}
    timelines = {}
    for video, episodes in episodes_by_video.items():
        if len(episodes) == 1:
            continue
        first_position = positions[episodes[0].number]
        last_position = positions[episodes[-1].number]
        timelines[video] = VideoTimeline(
            digest=digest_values(episodes),
            unlocated_episode=_find_unlocated_episode(entries, first_position, last_position, key, video),
            numbers=np.array([episode.number for episode in episodes]),
            starts=np.array([episode.start for episode in episodes]),
            stops=np.array([episode.stop for episode in episodes]),
            durations=np.array([episode.duration for episode in episodes]),
            is_first_in_video=np.array([episode.is_first for episode in episodes]),
            is_last_in_video=np.array([episode.is_last for episode in episodes]),
        )
    return timelines


def _locate_episodes(
    entries: Sequence[EpisodeEntry], key: str, fps: float
) -> Iterator[tuple[Path, _EpisodeInVideo]]:
    """Yield the video and the times of each episode that has a span for the feature `key`."""
    located = [entry for entry in entries if key in entry.spans]
    spans = [entry.spans[key] for entry in located]
    for position, (entry, span) in enumerate(zip(located, spans, strict=True)):
        duration = entry.length / fps
        stop = span.start + duration if span.stop is None else span.stop
        is_first = position == 0 or _starts_later_video(spans[position - 1], span)
        is_last = position == len(spans) - 1 or _starts_later_video(span, spans[position + 1])
        yield span.video, _EpisodeInVideo(entry.number, span.start, stop, duration, is_first, is_last)


def _starts_later_video(previous: VideoSpan, span: VideoSpan) -> bool:
    return span.video > previous.video and span.start == 0


def _find_unlocated_episode(
    entries: Sequence[EpisodeEntry], first_position: int, last_position: int, key: str, video: Path
) -> int | None:
    """Return an episode that may be in `video`, although its line does not say so.

    Such an episode is listed between those of the video, and names another video or none. Or it is listed
    just before or after them, and names none.
    """
    for position in range(max(first_position - 1, 0), min(last_position + 2, len(entries))):
        span = entries[position].spans.get(key)
        is_between = first_position < position < last_position
        if span is None or (is_between and span.video != video):
            return entries[position].number
    return None
