"""Collect the *secrets* of a dataset, which no policy folder may hold, and find them in a text.

The secrets are the answers, the names of the fields that hold them, the annotation texts and the
source's paths.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from robomme_data.answers.labels import COMPLETED, SUBGOALS
from robomme_data.answers.reader import AnalysisReader, find_scene_columns
from robomme_data.auditing.checks.stated_answers import StatedAnswers
from robomme_data.auditing.task import AuditedTask, format_answer, list_tasks
from robomme_data.core.wording import format_excerpt

# These fields hold an answer, or reveal one, in a source or an analysis folder. They are always secret.
ANSWER_FIELDS = frozenset(
    {
        # The recall task's answer and its timing:
        *("cue_order", "color_slots", "slot_order", "cue_start", "cue_stop", "recall_start"),
        # What identifies the scene:
        *("seed", "source_episode", "source_file", "source_path", "blind_key"),
        # Subtask annotations:
        *("subtask", "subtasks", "subtask_index", "subtask_end", "language_persistent"),
        # RoboMME's labels:
        *(*SUBGOALS, COMPLETED, "is_subgoal_boundary", "choice_action", "waypoint_action"),
        *("difficulty", "available_multi_choices", "episode_metadata", "waypoint_action_valid"),
        "scene_parameters",
        # RoboMemArena's labels:
        *("language_instruction", "keyframe_indices", "is_keyframe"),
    }
)

# Scripts other than Latin are split letter by letter, because not all of them use spaces.
_WORD = re.compile(r"[a-z0-9_]+|\w")
_HDF5_PATH = re.compile(r"[\w/\\.-]{0,200}\w\.(?:hdf5|h5)\b")
# A shorter phrase, such as "wait", may occur in any prose.
_MIN_PHRASE_WORDS = 3
_MIN_PHRASE_CHARACTERS = 12

_Words = tuple[str, ...]


class _Phrase(NamedTuple):
    """A text to search for, with its words."""

    text: str
    words: _Words


class _PhraseFinder:
    """A search for many phrases in one pass over the words of a text. Short phrases are ignored."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_first_words = defaultdict[_Words, list[_Phrase]](list)
        for text in sorted(texts):
            words = _split_phrase(text)
            if len(words) >= _MIN_PHRASE_WORDS and len(" ".join(words)) >= _MIN_PHRASE_CHARACTERS:
                self._by_first_words[words[:_MIN_PHRASE_WORDS]].append(_Phrase(text, words))

    def find_in(self, text: str) -> Iterator[str]:
        """Yield each phrase that occurs in the text."""
        if not self._by_first_words:
            return
        words = _split_phrase(text)
        for start in range(len(words)):
            for phrase in self._by_first_words.get(words[start : start + _MIN_PHRASE_WORDS], ()):
                if words[start : start + len(phrase.words)] == phrase.words:
                    yield phrase.text


class Secrets:
    """The secrets of one dataset. Whatever an instruction says is no secret, because the policy reads it.

    Without an analysis folder, only `ANSWER_FIELDS` and the names of HDF5 files are known to be secret.

    Attributes:
        scene_fields: The dataset's own scene fields that may hold an answer.
        answer_names: The names of its answers.
    """

    def __init__(self, instructions: Iterable[str], analysis: AnalysisReader | None) -> None:
        self._instructions = set(instructions)
        self._public_texts = set(self._instructions)
        self.scene_fields: set[str] = set()
        self.answer_names: set[str] = set()
        self._annotation_texts: set[str] = set()
        self._source_paths: list[str] = []
        tasks = []
        if analysis:
            self.scene_fields = set(_list_secret_scene_fields(analysis))
            self.answer_names = set(analysis.answers["name"])
            self._annotation_texts = set(_list_annotation_texts(analysis)) - self._instructions
            self._source_paths = sorted(set(_list_source_paths(analysis)))
            tasks = list_tasks(analysis)
            self._public_texts.update([analysis.info.name], analysis.episodes["task_name"])
        self._annotation_finder = self._make_finder(self._annotation_texts)
        self._bare_answer_finder = self._make_finder(set(_list_bare_answers(tasks)))
        self._stated_answers = StatedAnswers(tasks)
        self._stated_by_instructions: set[str] = set()
        for instruction in self._instructions:
            self._stated_by_instructions.update(self._stated_answers.find_in(instruction))

    def find_stated_answers(self, text: str) -> Iterator[str]:
        """Describe each answer that follows its name or its episode's number in the text."""
        for statement in self._stated_answers.find_in(text):
            if statement not in self._stated_by_instructions:
                yield f"the answer {format_excerpt(statement)}"

    def find_episode_values(self, text: str) -> Iterator[str]:
        """Describe each secret in the text that belongs to particular episodes. No file may hold these."""
        if text in self._instructions:
            return
        for annotation in self._annotation_finder.find_in(text):
            yield f"the annotation text {format_excerpt(annotation)}"
        yield from self.find_stated_answers(text)
        for path in self._source_paths:
            # The path /data/run must not match inside /data/run-2.
            if path in text and re.search(rf"(?<!\w){re.escape(path)}(?![\w-])", text):
                yield f"the source path {path}"

    def find_mentions(self, text: str, fields: Iterable[str], *, is_cell: bool) -> Iterator[str]:
        """Describe each weaker sign of a secret in the text. A card may hold these, but data may not."""
        if text in self._instructions:
            return
        words = _split_words(text)
        if is_cell and text in self._annotation_texts:
            yield f"the annotation text {format_excerpt(text)}"
        # A field such as "seed" is also a common word. One with an underscore cannot be mistaken.
        unmistakable_fields = {field.casefold() for field in fields if "_" in field}
        for field in sorted(unmistakable_fields.intersection(words)):
            yield f"the answer field {field}"
        for answer in self._bare_answer_finder.find_in(text):
            yield f"the answer {format_excerpt(answer)}"
        # The first test is much faster than the pattern, and nearly always false.
        match = _HDF5_PATH.search(text) if ".h" in text else None
        if match:
            yield f"the source path {match.group()}"

    def _make_finder(self, texts: set[str]) -> _PhraseFinder:
        """Return a finder for those of the texts that are not part of an instruction or of a task's name."""
        finder = _PhraseFinder(texts)
        public_phrases: set[str] = set()
        for public_text in self._public_texts:
            public_phrases.update(finder.find_in(public_text))
        return _PhraseFinder(texts - public_phrases)


def _split_words(text: str) -> _Words:
    """Return the text's words, which stay the same whatever its letter case, punctuation and HTML escapes."""
    return tuple(_WORD.findall(html.unescape(text).casefold()))


def _split_phrase(text: str) -> _Words:
    """Split at underscores too, because a file name spells a phrase as `open_top_drawer`."""
    return _split_words(text.replace("_", " "))


def _list_annotation_texts(analysis: AnalysisReader) -> Iterator[str]:
    yield from analysis.segments["text"].dropna().unique()
    for name in analysis.steps.columns.intersection([*SUBGOALS, "language_instruction"]):
        yield from analysis.steps[name].dropna().unique()


def _list_source_paths(analysis: AnalysisReader) -> Iterator[str]:
    """Yield the source's folders. One as short as /data is part of many harmless texts, and is left out."""
    for collection in analysis.provenance["collections"]:
        root = PurePath(collection["root"])
        if len(root.parts) > 2:
            yield str(root)
    for name in analysis.episodes["source_file"].unique():
        file = PurePath(name)
        yield str(file.parent if len(file.parent.parts) > 2 else file)


def _list_secret_scene_fields(analysis: AnalysisReader) -> Iterator[str]:
    """Yield the scene fields that a spec reads, and the others that vary between episodes."""
    for spec in analysis.specs.values():
        for rule in spec.answers:
            yield from (field for field in (rule.field, rule.slots) if field and field != "instruction")
    for name, column in find_scene_columns(analysis.episodes).items():
        # A common word such as "info" is also a key of the formats, and `task_goal` is RoboMME's instruction.
        is_distinctive = "_" in name and name != "task_goal"
        if is_distinctive and analysis.episodes[column].map(repr).nunique() > 1:
            yield name


def _list_bare_answers(tasks: Iterable[AuditedTask]) -> Iterator[str]:
    """Yield each value of each answer as text, such as "blue red green"."""
    for task in tasks:
        for answer in task.answers:
            for value in set(answer.by_episode.values()):
                # The spec's list of choices is no secret: "red green blue" also names an image's channels.
                if value != answer.rule.choices:
                    yield format_answer(value)
