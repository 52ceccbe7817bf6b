"""Applies a task spec to one episode's annotations, which gives its rows of `answers` and `recalls`."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any, NamedTuple

from robomme_data.answers.phases import Recall
from robomme_data.core.annotations import Segment
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule, RecallRule, Span
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.storage.manifest import EpisodeInfo

_MAX_SLOT = 1 << 31
_POINT = re.compile(r"(-?\d+(?:\.\d+)?)[,\s]+(-?\d+(?:\.\d+)?)")
_CARDINALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_NUMBERS = {word: number for words in (_CARDINALS, _ORDINALS) for number, word in enumerate(words, 1)}


class AnswerRow(NamedTuple):
    episode_index: int
    name: str
    kind: str
    value: Any


class RecallRow(NamedTuple):
    episode_index: int
    answer: str | None
    cue_start: int
    cue_stop: int
    use_start: int
    use_stop: int


@dataclass(frozen=True)
class AnnotatedEpisode:
    index: int
    info: EpisodeInfo
    spec: TaskSpec
    scene: Mapping[str, Any]
    segments: Sequence[Segment]
    step_labels: Callable[[], Mapping[str, Sequence[Any]]]

    def field(self, name: str) -> Any:
        """Return a scene field or the instruction."""
        return read_field({"instruction": self.info.task, **self.scene}, name)


def read_field(scene: Mapping[str, Any], name: str) -> Any:
    """Return a scene field, or None. A dot leads into a field that has fields of its own."""
    value: Any = scene
    for key in [name] if name in value else name.removeprefix("scene.").split("."):
        value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):  # one odd value turns a whole column into JSON texts
            with suppress(ValueError):
                value = json.loads(value)
    return value


def filled(episodes: Iterable[AnnotatedEpisode]) -> tuple[list[AnswerRow], list[RecallRow]]:
    answers, recalls = list[AnswerRow](), list[RecallRow]()
    for episode in episodes:
        own = list(find_answers(episode))
        names = {row.name for row in own}
        rows = [
            RecallRow(
                episode.index, name if name in names else None, cue.start, cue.stop, use.start, use.stop
            )
            for name, cue, use in find_recalls(episode)
            if use
        ]
        answers += own
        recalls += dict.fromkeys(rows)
    return answers, recalls


def find_recalls(episode: AnnotatedEpisode) -> list[Recall]:
    """Apply the spec's `[[recalls]]`. The recalls come in the order of their uses."""
    found: list[Recall] = []
    for rule in episode.spec.recalls:
        found += _recalls(episode, rule)
    return sorted(found, key=lambda recall: (recall.use.start, recall.cue.start))


def _recalls(episode: AnnotatedEpisode, rule: RecallRule) -> Iterator[Recall]:
    first = episode.info.execution_start  # no policy acts in a video demonstration
    cues = [each for span in rule.cue for each in _ranges(episode, span)]
    spans = (each if each.fixed else each.model_copy(update={"during": "execution"}) for each in rule.use)
    uses = [each for span in spans for each in _ranges(episode, span)]
    answer = next((each for each in episode.spec.answers if each.name == rule.answer), None)
    if rule.to_end:
        if cues:
            yield Recall(answer.name_of(0) if answer else rule.answer, *_span_to_end(episode, cues, uses))
        return
    pairs = zip(enumerate(uses), cues, strict=False) if rule.paired else product(enumerate(uses), cues)
    for (position, use), cue in pairs:
        start = max(use.start, first)
        if cue.start < start < use.stop:
            name = answer.name_of(position) if answer else rule.answer
            yield Recall(name, range(cue.start, min(cue.stop, start)), range(start, use.stop))


def _span_to_end(
    episode: AnnotatedEpisode, cues: Sequence[Segment], uses: Sequence[Segment]
) -> tuple[range, range]:
    """Return the first unbroken cue, and the steps from the next use to the episode's end."""
    first, length = episode.info.execution_start, episode.info.length
    cue_start = cue_stop = min(cue.start for cue in cues)
    for cue in sorted(cues, key=lambda cue: cue.start):
        if cue.start <= cue_stop:
            cue_stop = max(cue_stop, cue.stop)
    # The execution may open with the text on which the demonstration ended. That is a use, not more cue.
    starts = [use.start for use in uses if use.start >= cue_stop or cue_start < use.start <= first]
    use_start = max(min(starts, default=length), first)
    return range(cue_start, min(cue_stop, use_start)), range(use_start, length)


def find_answers(episode: AnnotatedEpisode) -> Iterator[AnswerRow]:
    """Apply the spec's `[[answers]]`."""
    for rule in episode.spec.answers:
        for position, found in enumerate(_read(episode, rule)):
            value = _of_kind(found, rule)
            if value is None:
                continue
            yield AnswerRow(episode.index, rule.name_of(position), rule.kind, value)
            layout = read_layout(episode.scene, rule)
            items = value if rule.kind == "sequence" else [value]
            if layout and all(item in layout for item in items):
                yield AnswerRow(episode.index, SLOT_ORDER, "sequence", [layout[item] for item in items])


def read_layout(scene: Mapping[str, Any], rule: AnswerRule) -> dict[str | int, int]:
    """Return the slot in which each of the rule's choices starts. It is empty for a rule without `slots`."""
    slots = read_field(scene, rule.slots) if rule.slots else None
    if not isinstance(slots, dict):
        return {}
    layout = {}
    for key, value in slots.items():
        item, slot = _item(key, rule), _number(value)
        if item is not None and isinstance(slot, int) and 0 <= slot < _MAX_SLOT:
            layout[item] = slot
    return layout


def _read(episode: AnnotatedEpisode, rule: AnswerRule) -> list[Any]:
    """The rule's one value, or with `each` its several, as the annotations have them."""
    if rule.field:
        value = episode.field(rule.field)
        if rule.kind == "sequence" and rule.pattern and isinstance(value, str):
            return [list(map(_captured, re.finditer(rule.pattern, value, re.IGNORECASE)))]
        return [_matched(value, rule.pattern)]
    whole = [Segment(0, episode.info.length, "")]
    ranges = _ranges(episode, rule.segments) if rule.segments else whole
    if rule.label:
        labels = episode.step_labels().get(rule.label, ())
        found = [_changes(labels[each.start : each.stop], rule) for each in ranges]
        values = [own[0] if own else None for own in found] if rule.segments else found[0]
        if rule.kind == "sequence" and len(values) == 1 and isinstance(values[0], list):
            return values
        if rule.kind == "count":  # a label that counts has the total at the end
            return [value for own in found for value in own][-1:]
    else:
        pattern = rule.pattern or (rule.segments.text if rule.segments else None)
        values = [_matched(each.text, pattern, whole=not rule.pattern) for each in ranges]
        if rule.kind == "count" and not rule.pattern:
            return [len(ranges)] if episode.segments else []
    if rule.kind == "sequence":
        return [values]
    return values if rule.each else [value for value in values if value is not None][:1]


def _changes(labels: Sequence[Any], rule: AnswerRule) -> list[Any]:
    """The usable values of a step label, without repeats. RoboMME gives no point for a hidden object."""
    values = (_matched(label, rule.pattern) for label, _ in groupby(labels))
    usable = (each for each in values if each not in (None, "") and (rule.kind != "point" or _point(each)))
    return [value for value, _ in groupby(usable)]


def _matched(value: Any, pattern: str | None, *, whole: bool = False) -> Any:
    """What the pattern finds. With `whole`, a pattern without groups only chose the text, and keeps it."""
    if not pattern or value is None:
        return value
    match = re.search(pattern, str(value), re.IGNORECASE)
    return match and (value if whole and not match.groups() else _captured(match))


def _captured(match: re.Match[str]) -> str:
    return (" ".join(filter(None, match.groups())) or match[0]).casefold()


def _of_kind(value: Any, rule: AnswerRule) -> Any:
    """None where it is no value of the rule's kind, or not among its choices."""
    if rule.kind == "point":
        return _point(value)
    if rule.kind == "sequence":
        items = [_item(each, rule) for each in value] if isinstance(value, list) else []
        if rule.permutation and Counter(items) != Counter(rule.choices):
            return None
        return items if items and None not in items else None
    if rule.kind == "class":
        return _item(value, rule)
    count = len(value) if isinstance(value, list) else _number(_NUMBERS.get(str(value).casefold(), value))
    return _item(count, rule) if isinstance(count, int) and count >= 0 else None


def _item(value: Any, rule: AnswerRule) -> Any:
    value = _number(value) if isinstance(value, float) else value
    if not isinstance(value, str | int | float) or value == "":
        return None
    if not rule.choices:
        return value
    return next((each for each in rule.choices if str(each).casefold() == str(value).casefold()), None)


def _point(value: Any) -> list[Any] | None:
    if isinstance(value, str) and (match := _POINT.search(value)):
        value = list(match.groups())
    point = list(map(_number, value)) if isinstance(value, list) else []
    return point if len(point) == 2 and None not in point else None


def _number(value: Any) -> int | float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)) and not isinstance(value, bool):
            return int(number) if number.is_integer() else number
    return None


def _ranges(episode: AnnotatedEpisode, span: Span) -> list[Segment]:
    if not all(_matched(episode.field(name), pattern) is not None for name, pattern in span.when):
        return []
    chosen = [each for run in _runs(episode, span) for each in _merged(run, span)]
    if span.nth:
        chosen = [chosen[nth - 1 if nth > 0 else nth] for nth in span.nth if abs(nth) <= len(chosen)]
    if span.text and span.steps:
        (start, stop), length = span.steps, episode.info.length
        chosen = [
            Segment(max(each.start + start, 0), min(each.start + stop, length), each.text) for each in chosen
        ]
    return [part for each in chosen if each.start < each.stop for part in _parts(each, span)]


def _runs(episode: AnnotatedEpisode, span: Span) -> list[list[Segment]]:
    """The matching segments, in runs of neighbours for which the pattern's groups are the same."""
    length, first = episode.info.length, episode.info.execution_start

    def groups(segment: Segment) -> tuple[str, ...] | None:
        is_during = {None: True, "video": segment.stop <= first, "execution": segment.stop > first}
        match = re.search(span.text or "", segment.text, re.IGNORECASE)
        return tuple(map(str.casefold, match.groups(""))) if match and is_during[span.during] else None

    segments = [Segment(*span.fixed, "")] if span.fixed else episode.segments
    # Editors leave no-break spaces and line breaks.
    plain = (Segment(each.start, min(each.stop, length), " ".join(each.text.split())) for each in segments)
    return [list(run) for key, run in groupby(plain, groups) if key is not None]


def _merged(run: Sequence[Segment], span: Span) -> list[Segment]:
    size = len(run) if span.merge is True else span.merge or 1
    return [replace(run[at], stop=run[at + size - 1].stop) for at in range(0, len(run) - size + 1, size)]


def _parts(segment: Segment, span: Span) -> Iterator[Segment]:
    size = (segment.stop - segment.start) / span.split
    for piece in range(int(span.split)):
        start, stop = (segment.start + round((piece + share) * size) for share in span.part)
        start = min(start, segment.stop - 1)
        yield replace(segment, start=start, stop=max(stop, start + 1))
