"""Applies a task spec to one episode's annotations, which gives its rows of `answers` and `recalls`."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any, NamedTuple

from robomme_data.annotations import Segment
from robomme_data.answers.labels import landmark_columns, slot_order, with_phases
from robomme_data.dataset.manifest import EpisodeInfo
from robomme_data.tasks.rules import AnswerRule, RecallRule, Span
from robomme_data.tasks.spec import TaskSpec

SLOT_ORDER = "slot_order"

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
        """A scene field or the instruction. A dot leads into a field that has fields of its own."""
        value: Any = {"instruction": self.info.task, **self.scene}
        for key in [name] if name in value else name.removeprefix("scene.").split("."):
            value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, str):  # one odd value turns a whole column into JSON texts
                with suppress(ValueError):
                    value = json.loads(value)
        return value


def filled(episodes: Iterable[AnnotatedEpisode]) -> tuple[list[AnswerRow], list[RecallRow]]:
    answers, recalls = list[AnswerRow](), list[RecallRow]()
    for episode in episodes:
        own = [*_order_answers(episode), *_answers(episode)]
        names = {row.name for row in own}
        found = [*_phase_recalls(episode)]
        found += [row for rule in episode.spec.recalls for row in _recalls(episode, rule)]
        linked = (row if row.answer in names else row._replace(answer=None) for row in found)
        answers += own
        recalls += sorted(dict.fromkeys(linked), key=lambda row: (row.use_start, row.cue_start))
    return answers, recalls


def _order_answers(episode: AnnotatedEpisode) -> Iterator[AnswerRow]:
    """Those of the section [answer]."""
    if not (answer := episode.spec.answer):
        return
    scene = {name: episode.field(name) for name in filter(None, (answer.order, answer.slots))}
    order = scene[answer.order]
    if isinstance(order, list) and sorted(map(repr, order)) == sorted(map(repr, answer.items)):
        yield AnswerRow(episode.index, answer.order, "sequence", order)
        if slots := slot_order(scene, answer):
            yield AnswerRow(episode.index, SLOT_ORDER, "sequence", slots)


def _phase_recalls(episode: AnnotatedEpisode) -> Iterator[RecallRow]:
    """That of the section [phases]. It lasts to the episode's end."""
    spec, info = episode.spec, episode.info
    if not spec.phases:
        return
    plain = [replace(segment, phase=None) for segment in episode.segments]
    marks = landmark_columns(with_phases(plain, spec.phases, info.execution_start), info.execution_start)
    start, stop, use = marks["cue_start"] or 0, marks["cue_stop"] or 0, marks["recall_start"]
    if use is not None and start < stop and use < info.length:
        answer = spec.answer.order if spec.answer else None
        yield RecallRow(episode.index, answer, start, stop, use, info.length)


def _recalls(episode: AnnotatedEpisode, rule: RecallRule) -> Iterator[RecallRow]:
    first = episode.info.execution_start  # no policy acts in a video demonstration
    cues = [each for span in rule.cue for each in _ranges(episode, span)]
    spans = (each if each.fixed else each.model_copy(update={"during": "execution"}) for each in rule.use)
    uses = list(enumerate(each for span in spans for each in _ranges(episode, span)))
    answer = next((each for each in episode.spec.answers if each.name == rule.answer), None)
    for (position, use), cue in zip(uses, cues, strict=False) if rule.paired else product(uses, cues):
        start = max(use.start, first)
        if cue.start < start < use.stop:
            name = answer.name_of(position) if answer else rule.answer
            yield RecallRow(episode.index, name, cue.start, min(cue.stop, start), start, use.stop)


def _answers(episode: AnnotatedEpisode) -> Iterator[AnswerRow]:
    for rule in episode.spec.answers:
        for position, found in enumerate(_read(episode, rule)):
            if (value := _of_kind(found, rule)) is not None:
                yield AnswerRow(episode.index, rule.name_of(position), rule.kind, value)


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
