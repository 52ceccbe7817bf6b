"""What must not appear in a policy folder, and finding it in a text."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from robomme_data.answers.labels import COMPLETED, SUBGOALS
from robomme_data.answers.reader import AnalysisReader, scene_fields
from robomme_data.answers.task import spell_answer, tasks_of
from robomme_data.auditing.checks.stated_answers import StatedAnswers
from robomme_data.core.wording import excerpt

ANSWER_FIELDS = frozenset(
    {
        *("cue_order", "color_slots", "slot_order", "cue_start", "cue_stop", "recall_start"),
        *("seed", "source_episode", "source_file", "source_path", "blind_key"),
        *("subtask", "subtasks", "subtask_index", "subtask_end", "language_persistent"),
        *(*SUBGOALS, COMPLETED, "is_subgoal_boundary", "choice_action", "waypoint_action"),
        *("difficulty", "available_multi_choices", "episode_metadata", "waypoint_action_valid"),
    }
)
_WORD = re.compile(r"[a-z0-9_]+|\w")  # other scripts go letter by letter, as not all of them use spaces
_SOURCE_FILE = re.compile(r"[\w/\\.-]{0,200}\w\.(?:hdf5|h5)\b")
_MIN_WORDS, _MIN_CHARACTERS = 3, 12  # a shorter text, such as "wait", turns up in any prose


def _words(text: str) -> list[str]:
    """Whatever its case, punctuation and escapes, a text has the same words."""
    return _WORD.findall(html.unescape(text).casefold())


class _Phrases:
    """Finds any of many phrases in one pass over a text."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._by_opening: dict[tuple[str, ...], list[tuple[list[str], str]]] = defaultdict(list)
        for phrase in sorted(phrases):
            words = _words(phrase)
            if len(words) >= _MIN_WORDS and len(" ".join(words)) >= _MIN_CHARACTERS:
                self._by_opening[tuple(words[:_MIN_WORDS])].append((words, phrase))

    def found_in(self, words: list[str]) -> Iterator[str]:
        for start in range(len(words) if self._by_opening else 0):
            for wanted, phrase in self._by_opening.get(tuple(words[start : start + _MIN_WORDS]), ()):
                if words[start : start + len(wanted)] == wanted:
                    yield phrase


class Secrets:
    """Without an analysis folder, only the names of known fields and of HDF5 files are secret."""

    def __init__(self, instructions: Iterable[str], analysis: AnalysisReader | None) -> None:
        self._instructions = set(instructions)
        self._texts = set(_annotation_texts(analysis)) - self._instructions if analysis else set()
        self._paths = sorted(set(_source_paths(analysis))) if analysis else []
        self.scene_fields = frozenset(_scene_fields(analysis) if analysis else ()) - ANSWER_FIELDS
        self.answer_names = set(analysis.answers["name"]) if analysis else set()

        def apart_from_instructions(phrases: Iterable[str]) -> _Phrases:
            phrases = set(phrases)
            everything = _Phrases(phrases)
            public = {found for text in self._instructions for found in everything.found_in(_words(text))}
            spelled = {tuple(_words(phrase)) for phrase in public}
            return _Phrases(phrase for phrase in phrases if tuple(_words(phrase)) not in spelled)

        self._annotations = apart_from_instructions(self._texts)
        self._bare_answers = apart_from_instructions(_bare_answers(analysis) if analysis else ())
        self._stated_answers = StatedAnswers(analysis)
        self._stated_by_instructions = set[str]()
        for instruction in self._instructions:
            self._stated_by_instructions.update(self._stated_answers.find_in(instruction))

    def answers_in(self, text: str) -> Iterator[str]:
        """Find the answers that follow their name or their episode's number."""
        for found in self._stated_answers.find_in(text):
            if found not in self._stated_by_instructions:
                yield f"the answer {excerpt(found)}"

    def values_in(self, text: str) -> Iterator[str]:
        """What belongs to particular episodes. Not even a card may hold these."""
        if text in self._instructions:
            return
        words = _words(text)
        yield from (f"the annotation text {excerpt(found)}" for found in self._annotations.found_in(words))
        yield from self.answers_in(text)
        for path in self._paths:
            if path in text and re.search(rf"(?<!\w){re.escape(path)}(?![\w-])", text):
                yield f"the source path {path}"

    def traces_in(self, text: str, fields: Iterable[str], *, is_cell: bool) -> Iterator[str]:
        """What prose may mention, and data may not."""
        if text in self._instructions:
            return
        words = _words(text)
        if is_cell and text in self._texts:
            yield f"the annotation text {excerpt(text)}"
        unmistakable = {field.casefold() for field in fields if "_" in field}
        yield from (f"the answer field {name}" for name in sorted(unmistakable.intersection(words)))
        yield from (f"the answer {excerpt(found)}" for found in self._bare_answers.found_in(words))
        if ".h" in text and (file := _SOURCE_FILE.search(text)):
            yield f"the source path {file[0]}"


def _annotation_texts(analysis: AnalysisReader) -> Iterator[str]:
    yield from analysis.segments["text"].dropna().unique()
    for name in analysis.steps.columns.intersection(SUBGOALS):
        yield from analysis.steps[name].dropna().unique()


def _source_paths(analysis: AnalysisReader) -> Iterator[str]:
    files = [PurePath(file) for file in analysis.episodes["source_file"].unique()]
    roots = [PurePath(collection["root"]) for collection in analysis.provenance["collections"]]
    # A folder as short as /data says nothing, and is part of many a harmless text.
    yield from (str(root) for root in roots if len(root.parts) > 2)
    yield from (str(file.parent if len(file.parts) > 3 else file) for file in files)


def _scene_fields(analysis: AnalysisReader) -> Iterator[str]:
    """The spec's answer, and other fields that vary. A plain word like `info` is also a key of formats."""
    for spec in analysis.specs.values():
        for rule in spec.answers:
            yield from (field for field in (rule.field, rule.slots) if field and field != "instruction")
    for name, column in scene_fields(analysis.episodes).items():
        if "_" in name and name != "task_goal" and analysis.episodes[column].map(repr).nunique() > 1:
            yield name


def _bare_answers(analysis: AnalysisReader) -> Iterator[str]:
    """Spell each answer, apart from the spec's own order: "red green blue" also names an image's channels."""
    for task in tasks_of(analysis):
        for answer in task.answers:
            values = set(answer.by_episode.values()) - {answer.rule.choices}
            yield from map(spell_answer, values)
