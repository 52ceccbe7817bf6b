"""Find the statements of an answer in a text, such as `episode 3: left` or `mat = left`.

A value such as "left" or 3 may occur in any text. So it counts only if it follows the number of an episode
that has this value, or the answer's name.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations

from robomme_data.auditing.task import AuditedTask, format_answer

_Words = tuple[str, ...]

# Scripts other than Latin are split letter by letter, because not all of them use spaces.
_WORD = re.compile(r"\d+|[a-z]+|[^\W_]")
# This matches "episode 3", "episode_0000003" and "episode_index: 3", but not the path "episode_3/left.png".
_EPISODE_NUMBER = re.compile(r"(?<![a-z])episode(?:[ _](?:index|id))?[\W_]{0,8}(?P<number>\d{1,9})(?![\d/])")
# This matches a table's row that starts with a number, such as "3,left" or "| 3 | left |".
_NUMBERED_ROW = re.compile(r"^[ \t|\"']*(?P<number>\d{1,9})\b(?P<rest>.*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"[\s\"'`*]*[:=]")
# These may stand between an episode's number and the value, as in "episode 3: the answer is left".
_LINKING_WORDS = ("answer", "answers", "label", "value", "is", "was", "has", "the")
# In prose, a shorter value may follow a name by chance, as in "move the block left".
_MIN_WORDS_IN_PROSE = 3
_MAX_LAYOUT_ITEMS = 4
# This is ample for one word, with the quotes and indentation around it.
_CHARACTERS_PER_WORD = 40
_EXTRA_WORDS_READ = 3  # The text that is read for a value has room for this many linking words before it.


class StatedAnswers:
    """A search of texts for the answers and the scene layouts of these tasks."""

    def __init__(self, tasks: Iterable[AuditedTask]) -> None:
        self._values_by_episode = defaultdict[int, set[_Words]](set)
        self._values_by_name = defaultdict[str, set[_Words]](set)
        for task in tasks:
            self._add_answers(task)
            self._add_scene_layouts(task)
        self._linking_words = set(_LINKING_WORDS)
        longest_value = 0
        for name, values in self._values_by_name.items():
            self._linking_words.update(_split_words(name))
            longest_value = max(longest_value, *map(len, values))
        self._lookahead_characters = _CHARACTERS_PER_WORD * (longest_value + _EXTRA_WORDS_READ)

    def find_in(self, text: str) -> Iterator[str]:
        """Yield each statement in a normal form, such as "episode 3 left" or "mat left"."""
        if not self._values_by_name:
            return
        text = html.unescape(text).casefold()
        yield from self._find_after_episode_numbers(text)
        yield from self._find_after_names(text)
        yield from self._find_in_table_rows(text)

    def _add_answers(self, task: AuditedTask) -> None:
        source_numbers = task.episodes["source_episode"].dropna().to_dict()
        for name, by_episode in task.values.items():
            names = _list_names_of_answer(task, name)
            for episode, value in by_episode.items():
                words = _split_words(format_answer(value))
                if not words:
                    continue
                # A note may number the episodes as the dataset does, or as its source did.
                for number in (episode, source_numbers.get(episode, episode)):
                    self._values_by_episode[number].add(words)
                for known_name in names:
                    self._values_by_name[known_name].add(words)

    def _add_scene_layouts(self, task: AuditedTask) -> None:
        """Add each layout as words such as "red 2 green 0 blue 1", with its items in every order."""
        field = task.answer_with_layout.rule.slots if task.answer_with_layout else None
        if field is None:
            return
        for layout in task.scene_layouts.values():
            if len(layout) > _MAX_LAYOUT_ITEMS:
                continue
            entries = [f"{item} {position}" for item, position in layout.items()]
            for reordered in permutations(entries):
                self._values_by_name[field.casefold()].add(_split_words(" ".join(reordered)))

    def _find_after_episode_numbers(self, text: str) -> Iterator[str]:
        for match in _EPISODE_NUMBER.finditer(text):
            episode = int(match["number"])
            values = self._values_by_episode.get(episode, set())
            words = self._read_words_after(match)
            for start, word in enumerate(words):
                for value in _find_prefixes(words[start:], values):
                    yield f"episode {episode} {' '.join(value)}"
                if word not in self._linking_words:
                    break

    def _find_after_names(self, text: str) -> Iterator[str]:
        for name, values in self._values_by_name.items():
            # This test is much faster than the pattern, and nearly always false.
            if name not in text:
                continue
            for match in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text):
                looks_like_data = "_" in name or _ASSIGNMENT.match(text, match.end()) is not None
                for value in _find_prefixes(self._read_words_after(match), values):
                    if looks_like_data or len(value) >= _MIN_WORDS_IN_PROSE:
                        yield f"{name} {' '.join(value)}"

    def _find_in_table_rows(self, text: str) -> Iterator[str]:
        """Find rows of an episode and its answer. A row of numbers needs a heading that names an answer."""
        first_line, _, _ = text.partition("\n")
        has_heading = any(name in first_line for name in self._values_by_name)
        for match in _NUMBERED_ROW.finditer(text):
            episode = int(match["number"])
            words = _split_words(match["rest"])
            is_numeric = "".join(words).isdigit()
            if words in self._values_by_episode.get(episode, ()) and (has_heading or not is_numeric):
                yield f"episode {episode} {' '.join(words)}"

    def _read_words_after(self, match: re.Match[str]) -> _Words:
        return _split_words(match.string[match.end() : match.end() + self._lookahead_characters])


def _list_names_of_answer(task: AuditedTask, name: str) -> set[str]:
    """Return the answer's name and the scene field that it was read from, in lower case."""
    names = {name.casefold()}
    for rule in task.spec.answers:
        if rule.has_answer_named(name) and rule.field and rule.field != "instruction":
            names.add(rule.field.casefold())
    return names


def _split_words(text: str) -> _Words:
    return tuple(_WORD.findall(text.casefold()))


def _find_prefixes(words: _Words, values: set[_Words]) -> list[_Words]:
    """Return the values with which these words start."""
    return [value for value in values if words[: len(value)] == value]
