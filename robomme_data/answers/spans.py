"""Find the ranges of steps that a span of a task spec selects in one episode."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

from robomme_data.core.annotations import Segment
from robomme_data.core.tasks.rules import SpanRule
from robomme_data.core.tasks.spec import TaskSpec


@dataclass(frozen=True)
class AnnotatedEpisode:
    """All that the rules of a task spec can read about one episode.

    Attributes:
        index: The episode's `episode_index`.
        spec: The spec of its task.
        length: Its number of steps.
        execution_start: The first step after the video demonstration. It is 0 without one.
        instruction: The text that the policy is given.
        scene: Its scene fields by name.
        segments: Its annotated subtasks.
        read_step_labels: Returns its step labels by name. They are large, and most rules need none.
    """

    index: int
    spec: TaskSpec
    length: int
    execution_start: int
    instruction: str
    scene: Mapping[str, Any]
    segments: Sequence[Segment]
    read_step_labels: Callable[[], Mapping[str, Sequence[Any]]]

    def read_field(self, name: str) -> Any:
        """Return a scene field, or the instruction for the name "instruction"."""
        return read_scene_field({"instruction": self.instruction, **self.scene}, name)


def read_scene_field(scene: Mapping[str, Any], name: str) -> Any:
    """Return a scene field, or None if it is missing. "info.mat" is the field `mat` inside `info`."""
    keys = [name] if name in scene else name.removeprefix("scene.").split(".")
    value: Any = scene
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            # A field whose values differ in type between episodes is stored as JSON text.
            with suppress(ValueError):
                value = json.loads(value)
    return value


def select_ranges(episode: AnnotatedEpisode, span: SpanRule) -> list[Segment]:
    """Return the ranges that the span selects. Each has the text of the first segment that it came from."""
    if not _meets_conditions(episode, span):
        return []
    ranges: list[Segment] = []
    for neighbours in _find_matching_neighbours(episode, span):
        ranges += _merge(neighbours, span)
    if span.nth:
        ranges = _keep_nth(ranges, span.nth)
    if span.until:
        ranges = _extend_until(ranges, span.until, episode)
    if span.segments:
        ranges = _offset_by_segments(ranges, *span.segments, episode)
        if span.during == "video":
            ranges = [replace(segment, stop=min(segment.stop, episode.execution_start)) for segment in ranges]
    if span.text and span.steps:
        ranges = [_offset_from_start(segment, *span.steps, episode.length) for segment in ranges]
    last_stop: Any = episode.read_field(span.stop_at) if span.stop_at else None
    if _is_step(last_stop):
        ranges = [replace(segment, stop=min(segment.stop, int(last_stop))) for segment in ranges]
    selected: list[Segment] = []
    for segment in ranges:
        if segment.start < segment.stop:
            selected += _split_and_trim(segment, span)
    return selected


def _meets_conditions(episode: AnnotatedEpisode, span: SpanRule) -> bool:
    for name, pattern in span.when:
        value = episode.read_field(name)
        if value is None or not re.search(pattern, str(value), re.IGNORECASE):
            return False
    return True


def _find_matching_neighbours(episode: AnnotatedEpisode, span: SpanRule) -> Iterator[list[Segment]]:
    r"""Yield the matching segments, in runs of neighbours for which the pattern captures the same groups.

    With the pattern `open the (\w+) cover`, the texts "left", "left", "middle" give two runs.
    """

    def capture_groups(segment: Segment) -> tuple[str, ...] | None:
        stage = "video" if segment.stop <= episode.execution_start else "execution"
        if span.during not in (None, stage):
            return None
        match = re.search(span.text or "", segment.text, re.IGNORECASE)
        if match is None:
            return None
        return tuple(group.casefold() for group in match.groups(""))

    cleaned = [
        Segment(segment.start, min(segment.stop, episode.length), normalize_spaces(segment.text))
        for segment in _list_candidates(episode, span)
    ]
    for groups, neighbours in groupby(cleaned, capture_groups):
        if groups is not None:
            yield list(neighbours)


def _list_candidates(episode: AnnotatedEpisode, span: SpanRule) -> Sequence[Segment]:
    """Return the ranges from which the span selects: those of a scene field, fixed steps, or the segments."""
    if span.field:
        values = [episode.read_field(name) for name in span.field]
        return _parse_ranges(values if len(values) > 1 else values[0])
    if span.fixed_steps:
        return [Segment(*span.fixed_steps, "")]
    return episode.segments


def _parse_ranges(value: Any) -> list[Segment]:
    """Return the ranges of a value such as [0, 66] or [[0, 5], [20, 25]]. Any other value has none."""
    if not isinstance(value, list):
        return []
    pairs = [value] if _is_step_pair(value) else value
    if not all(_is_step_pair(pair) for pair in pairs):
        return []
    return [Segment(int(start), int(stop), "") for start, stop in sorted(pairs)]


def _is_step_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(_is_step, value))


def _is_step(value: Any) -> bool:
    # A table stores a whole number as a float if another episode has a fraction in that field.
    return type(value) in (int, float) and bool(value >= 0 and value % 1 == 0)


def has_joined_segments(spec: TaskSpec, texts: Sequence[str]) -> bool:
    """Return whether the spec counts neighbouring segments with one text, and these texts have none."""
    has_repeats = any(text == next_text for text, next_text in pairwise(texts))
    return spec.counts_segments and bool(texts) and not has_repeats


def normalize_spaces(text: str) -> str:
    """Replace each run of white space with one space. Editors leave no-break spaces and line breaks."""
    return " ".join(text.split())


def _merge(neighbours: Sequence[Segment], span: SpanRule) -> Iterator[Segment]:
    """Join the neighbours in groups of the size that `span.merge` asks for. Drop a smaller last group."""
    if span.merge is False:
        size = 1
    elif span.merge is True:
        size = len(neighbours)
    else:
        size = span.merge
    for first in range(0, len(neighbours) - size + 1, size):
        last = first + size - 1
        yield replace(neighbours[first], stop=neighbours[last].stop)


def _keep_nth(ranges: Sequence[Segment], numbers: Sequence[int]) -> list[Segment]:
    kept = []
    for number in numbers:
        if abs(number) <= len(ranges):
            index = number - 1 if number > 0 else number
            kept.append(ranges[index])
    return kept


def _extend_until(ranges: Sequence[Segment], pattern: str, episode: AnnotatedEpisode) -> list[Segment]:
    """Extend each range to the end of the next matching segment. Drop a range that none follows."""
    matching = [
        segment
        for segment in episode.segments
        if re.search(pattern, normalize_spaces(segment.text), re.IGNORECASE)
    ]
    extended = []
    for selected in ranges:
        later_stops = [segment.stop for segment in matching if segment.start >= selected.stop]
        if later_stops:
            extended.append(replace(selected, stop=min(*later_stops, episode.length)))
    return extended


def _offset_by_segments(
    ranges: Sequence[Segment], start_offset: float, stop_offset: float, episode: AnnotatedEpisode
) -> list[Segment]:
    moved = []
    for selected in ranges:
        following = [segment for segment in episode.segments if segment.start >= selected.start]
        start = _find_step(following, start_offset)
        stop = min(_find_step(following, stop_offset), episode.length)
        moved.append(Segment(start, stop, selected.text))
    return moved


def _find_step(segments: Sequence[Segment], offset: float) -> int:
    """Return the step that lies `offset` segments from the start. For 1.5, it is the middle of the second."""
    index = int(offset)
    if index >= len(segments):
        return segments[-1].stop
    segment = segments[index]
    return segment.start + round((offset - index) * (segment.stop - segment.start))


def _offset_from_start(segment: Segment, start_offset: int, stop_offset: int, length: int) -> Segment:
    start = max(segment.start + start_offset, 0)
    stop = min(segment.start + stop_offset, length)
    return Segment(start, stop, segment.text)


def _split_and_trim(segment: Segment, span: SpanRule) -> Iterator[Segment]:
    """Cut the segment as `span.split` or `span.every` says. Keep `span.part` of each range, or one step.

    With split = 2.5 and part = (0.4, 0.6), steps 0-100 give the ranges 16-24 and 56-64.
    """
    length = segment.stop - segment.start
    size = span.every or length / span.split
    count = length // span.every if span.every else int(span.split)
    first_share, last_share = span.part
    for number in range(count):
        start = segment.start + round((number + first_share) * size)
        stop = segment.start + round((number + last_share) * size)
        start = min(start, segment.stop - 1)
        yield replace(segment, start=start, stop=max(stop, start + 1))
