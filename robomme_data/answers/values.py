"""Read the values of one episode's answers, by the `[[answers]]` rules of its task spec.

There are two steps. A *raw value* is first read from a scene field, a step label or the segments' texts.
It is then parsed as the rule's kind. An episode whose raw value does not parse has no such answer.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from robomme_data.answers.spans import AnnotatedEpisode, read_scene_field, select_ranges
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule, SpanRule

# A scene layout gives the number of the position in which each item starts, such as {"red": 2, "blue": 0}.
SceneLayout = dict[str | int, int]

_MAX_START_POSITION = 1 << 31
# This finds the two numbers in a text such as "pick up the container at <92, 172>".
_POINT = re.compile(r"(-?\d+(?:\.\d+)?)[,\s]+(-?\d+(?:\.\d+)?)")
_CARDINALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


class AnswerRow(NamedTuple):
    """One row of the table `answers`."""

    episode_index: int
    name: str
    kind: str
    value: Any


def find_answers(episode: AnnotatedEpisode) -> Iterator[AnswerRow]:
    """Yield each answer that the episode has. An answer with `slots` is followed by its slot order."""
    for rule in episode.spec.answers:
        for position, raw_value in enumerate(_read_raw_values(episode, rule)):
            value = _parse_value(raw_value, rule)
            if value is None:
                continue
            yield AnswerRow(episode.index, rule.answer_name(position), rule.kind, value)
            layout = read_scene_layout(episode.scene, rule)
            items = value if rule.kind == "sequence" else [value]
            if layout and all(item in layout for item in items):
                yield AnswerRow(episode.index, SLOT_ORDER, "sequence", [layout[item] for item in items])


def read_scene_layout(scene: Mapping[str, Any], rule: AnswerRule) -> SceneLayout:
    """Return the start position of each of the rule's choices. It is empty for a rule without `slots`."""
    raw_layout = read_scene_field(scene, rule.slots) if rule.slots else None
    if not isinstance(raw_layout, dict):
        return {}
    layout = {}
    for raw_item, raw_position in raw_layout.items():
        item = _parse_item(raw_item, rule)
        position = _parse_number(raw_position)
        if item is not None and isinstance(position, int) and 0 <= position < _MAX_START_POSITION:
            layout[item] = position
    return layout


def _read_raw_values(episode: AnnotatedEpisode, rule: AnswerRule) -> list[Any]:
    """Return one raw value for each answer that the rule gives. Only a rule with `each` gives several."""
    if rule.field:
        return [_read_from_field(episode.read_field(rule.field), rule)]
    if rule.label:
        return _read_from_step_label(episode, rule, episode.read_step_labels().get(rule.label, ()))
    assert rule.segments, "the spec's validation requires a field, a label or segments"
    return _read_from_segment_texts(episode, rule, rule.segments)


def _read_from_field(value: Any, rule: AnswerRule) -> Any:
    if rule.kind == "sequence" and rule.pattern and isinstance(value, str):
        return [_join_groups(match) for match in re.finditer(rule.pattern, value, re.IGNORECASE)]
    return _extract(value, rule.pattern)


def _read_from_step_label(episode: AnnotatedEpisode, rule: AnswerRule, labels: Sequence[Any]) -> list[Any]:
    if rule.segments:
        values = []
        first_values = []
        for segment in select_ranges(episode, rule.segments):
            in_range = _list_label_changes(labels[segment.start : segment.stop], rule)
            values += in_range
            first_values.append(in_range[0] if in_range else None)
        items = first_values
    else:
        values = _list_label_changes(labels[: episode.length], rule)
        items = values
    if rule.kind == "count":
        # Such a label is a running count, so its last value is the total.
        return values[-1:]
    is_whole_sequence = rule.kind == "sequence" and len(items) == 1 and isinstance(items[0], list)
    if is_whole_sequence:
        return items
    return _group_into_answers(items, rule)


def _list_label_changes(labels: Sequence[Any], rule: AnswerRule) -> list[Any]:
    """Return the usable values of a step label, each once for as long as it stays the same."""
    usable = []
    for label, _ in groupby(labels):
        value = _extract(label, rule.pattern)
        # RoboMME's label has no point while the object is hidden.
        lacks_point = rule.kind == "point" and _parse_point(value) is None
        if value not in (None, "") and not lacks_point:
            usable.append(value)
    return [value for value, _ in groupby(usable)]


def _read_from_segment_texts(episode: AnnotatedEpisode, rule: AnswerRule, span: SpanRule) -> list[Any]:
    ranges = select_ranges(episode, span)
    if rule.kind == "count" and not rule.pattern:
        # An episode that was never annotated has no count, which differs from a count of 0.
        return [len(ranges)] if episode.segments else []
    pattern = rule.pattern
    # A span's pattern without groups only selects the segments. Their whole texts are then the values.
    if not pattern and span.text and re.compile(span.text).groups:
        pattern = span.text
    return _group_into_answers([_extract(segment.text, pattern) for segment in ranges], rule)


def _group_into_answers(items: list[Any], rule: AnswerRule) -> list[Any]:
    """Return the raw answers: one sequence of all items, an answer per item, or the first item not None."""
    if rule.kind == "sequence":
        return [items]
    if rule.each:
        return items
    return [item for item in items if item is not None][:1]


def _extract(value: Any, pattern: str | None) -> Any:
    """Return what the pattern finds in the value, or None. Without a pattern, return the value itself."""
    if not pattern or value is None:
        return value
    match = re.search(pattern, str(value), re.IGNORECASE)
    return _join_groups(match) if match else None


def _join_groups(match: re.Match[str]) -> str:
    """Return the match's groups in lower case, joined by spaces. Without groups, return the whole match."""
    groups = [group for group in match.groups() if group]
    text = " ".join(groups) if groups else match.group()
    return text.casefold()


def _parse_value(raw_value: Any, rule: AnswerRule) -> Any:
    """Return the value as the rule's kind. Return None if it is not of that kind, or not a valid choice."""
    if rule.kind == "point":
        return _parse_point(raw_value)
    if rule.kind == "sequence":
        return _parse_sequence(raw_value, rule)
    if rule.kind == "count":
        return _parse_count(raw_value, rule)
    return _parse_item(raw_value, rule)


def _parse_sequence(raw_value: Any, rule: AnswerRule) -> list[Any] | None:
    if not isinstance(raw_value, list) or not raw_value:
        return None
    items = [_parse_item(raw_item, rule) for raw_item in raw_value]
    if None in items:
        return None
    if rule.permutation and Counter(items) != Counter(rule.choices):
        return None
    return items


def _parse_count(raw_value: Any, rule: AnswerRule) -> Any:
    """Read a count from a number, from a word such as "three" or "third", or from a list's length."""
    word = str(raw_value).casefold()
    count: int | float | None
    if isinstance(raw_value, list):
        count = len(raw_value)
    elif word in _CARDINALS:
        count = _CARDINALS.index(word) + 1
    elif word in _ORDINALS:
        count = _ORDINALS.index(word) + 1
    else:
        count = _parse_number(raw_value)
    if not isinstance(count, int) or count < 0:
        return None
    return _parse_item(count, rule)


def _parse_item(raw_value: Any, rule: AnswerRule) -> Any:
    """Return a class, or one item of a sequence. If the rule has choices, return it as the spec writes it."""
    value = _parse_number(raw_value) if isinstance(raw_value, float) else raw_value
    if not isinstance(value, str | int | float) or value == "":
        return None
    if not rule.choices:
        return value
    for choice in rule.choices:
        if str(choice).casefold() == str(value).casefold():
            return choice
    return None


def _parse_point(raw_value: Any) -> list[Any] | None:
    """Return [row, column] from a list of two numbers, or from a text that holds them."""
    if isinstance(raw_value, str):
        match = _POINT.search(raw_value)
        raw_value = list(match.groups()) if match else None
    if not isinstance(raw_value, list) or len(raw_value) != 2:
        return None
    point = [_parse_number(coordinate) for coordinate in raw_value]
    return None if None in point else point


def _parse_number(raw_value: Any) -> int | float | None:
    """Return a finite number, as an int if it is whole. Return None for any other value."""
    if isinstance(raw_value, bool):
        return None
    try:
        number = float(raw_value)
    except (TypeError, ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number
