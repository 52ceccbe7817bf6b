"""Finds the statements of an answer in a text, such as `episode 3: left` or `mat = left`.

A value such as "left" or 3 turns up in any text. It counts only after its episode's number or its name.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

from robomme_data.answers.reader import AnalysisReader
from robomme_data.answers.task import Task, spell_answer, tasks_of

_Words = tuple[str, ...]

_WORD = re.compile(r"\d+|[a-z]+|[^\W_]")  # other scripts go letter by letter
_EPISODE = re.compile(r"(?<![a-z])episode(?:[ _](?:index|id))?[\W_]{0,8}(\d{1,9})(?![\d/])")
_NUMBERED_ROW = re.compile(r"^[ \t|\"']*(\d{1,9})\b(.*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"[\s\"'`*]*[:=]")
_LINKING_WORDS = ("answer", "answers", "label", "value", "is", "was", "has", "the")
_MIN_TELLING_WORDS = 3  # fewer may follow a plain name by chance, as in "move the block left"
_MAX_PERMUTED_ITEMS = 4
_CHARACTERS_A_WORD = 40  # ample, with the quotes and indents around it


class StatedAnswers:
    def __init__(self, analysis: AnalysisReader | None) -> None:
        self._by_episode = defaultdict[int, set[_Words]](set)
        self._by_name = defaultdict[str, set[_Words]](set)
        for task in tasks_of(analysis) if analysis else ():
            self._add_answers(task)
            self._add_layouts(task)
        self._linking_words = set(_LINKING_WORDS).union(*map(_split, self._by_name))
        lengths = [len(value) for values in self._by_name.values() for value in values]
        self._reach = _CHARACTERS_A_WORD * (max(lengths, default=0) + 3)

    def find_in(self, text: str) -> Iterator[str]:
        """Yield each statement in plain words."""
        if not self._by_name:
            return
        text = html.unescape(text).casefold()
        yield from self._find_after_episodes(text)
        yield from self._find_after_names(text)
        yield from self._find_in_rows(text)

    def _add_answers(self, task: Task) -> None:
        source_numbers = task.episodes["source_episode"].dropna().to_dict()
        for name, by_episode in task.values.items():
            fields = {rule.field for rule in task.spec.answers if rule.gives(name)} - {"instruction"}
            for episode, value in by_episode.items():
                words = _split(spell_answer(value))
                if not words:
                    continue
                for number in (episode, source_numbers.get(episode, episode)):
                    self._by_episode[number].add(words)
                for key in filter(None, (name, *fields)):
                    self._by_name[key.casefold()].add(words)

    def _add_layouts(self, task: Task) -> None:
        field = task.placed_answer.rule.slots if task.placed_answer else None
        for layout in task.layouts.values():
            if field and len(layout) <= _MAX_PERMUTED_ITEMS:
                for pairs in permutations(layout.items()):
                    self._by_name[field.casefold()].add(_split(" ".join(map(spell_answer, pairs))))

    def _find_after_episodes(self, text: str) -> Iterator[str]:
        for match in _EPISODE.finditer(text):
            episode, words = int(match[1]), self._words_after(match)
            for start, word in enumerate(words):
                for value in _openings(words[start:], self._by_episode.get(episode, set())):
                    yield f"episode {episode} {' '.join(value)}"
                if word not in self._linking_words:
                    break

    def _find_after_names(self, text: str) -> Iterator[str]:
        for name in self._by_name:
            if name not in text:
                continue
            for match in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text):
                is_no_prose = "_" in name or _ASSIGNMENT.match(text, match.end())
                for value in _openings(self._words_after(match), self._by_name[name]):
                    if is_no_prose or len(value) >= _MIN_TELLING_WORDS:
                        yield f"{name} {' '.join(value)}"

    def _find_in_rows(self, text: str) -> Iterator[str]:
        """Find the rows of a table of episodes and answers. Rows of numbers need a heading that names one."""
        heading = text.partition("\n")[0]
        has_heading = any(name in heading for name in self._by_name)
        for match in _NUMBERED_ROW.finditer(text):
            episode, words = int(match[1]), _split(match[2])
            is_numeric = "".join(words).isdigit()
            if words in self._by_episode.get(episode, ()) and (has_heading or not is_numeric):
                yield f"episode {episode} {' '.join(words)}"

    def _words_after(self, match: re.Match[str]) -> _Words:
        return _split(match.string[match.end() : match.end() + self._reach])


def _split(text: str) -> _Words:
    return tuple(_WORD.findall(text.casefold()))


def _openings(words: _Words, values: set[_Words]) -> list[_Words]:
    """Return the values with which these words start."""
    return [value for value in values if words[: len(value)] == value]
