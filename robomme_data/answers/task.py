"""One task's rows of the tables `answers` and `recalls`, in the forms that the checks take."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robomme_data.answers.filling import read_layout
from robomme_data.answers.reader import AnalysisReader, not_applicable, read_scenes
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule
from robomme_data.core.tasks.spec import TaskSpec

MIN_SCENES = 10  # with fewer, not even a perfect shortcut stands out from chance

_SAME_PLACE_PIXELS = 8


@dataclass(frozen=True)
class Decision:
    """The recalls of one episode that share a use span. It needs all of their cues."""

    episode: int
    use: range
    cues: tuple[range, ...]
    rows: tuple[int, ...]  # of `recalls`, one for each cue

    @property
    def gap(self) -> range:
        """From the last cue to the use."""
        return range(max(cue.stop for cue in self.cues), self.use.start)

    @property
    def reach(self) -> int:
        """The steps from the end of the first cue to the use."""
        return self.use.start - min(cue.stop for cue in self.cues)


@dataclass(frozen=True)
class AnswerValues:
    """One answer in each episode that has it."""

    name: str
    rule: AnswerRule
    by_episode: Mapping[int, Any]  # a sequence or a point is a tuple

    def intends(self, clue: str) -> bool:
        return not {clue, "all"}.isdisjoint(self.rule.intended)


@dataclass(frozen=True)
class Task:
    analysis: AnalysisReader
    name: str

    @property
    def spec(self) -> TaskSpec:
        """An empty one for a task that has none."""
        return self.analysis.specs.get(self.name) or TaskSpec(name="none")

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return self.analysis.episodes[self.analysis.episodes["task_name"] == self.name]

    def rows_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["episode_index"].isin(self.episodes.index)]

    @cached_property
    def decisions(self) -> list[Decision]:
        """By episode, then by time."""
        cues = defaultdict[tuple[int, range], dict[int, range]](dict)
        for row in self.rows_of(self.analysis.recalls).itertuples():
            use = range(row.use_start, row.use_stop)
            cues[row.episode_index, use][row.Index] = range(row.cue_start, row.cue_stop)
        return [Decision(*key, tuple(own.values()), tuple(own)) for key, own in cues.items()]

    @cached_property
    def first_decisions(self) -> dict[int, Decision]:
        return {each.episode: each for each in reversed(self.decisions)}

    @cached_property
    def values(self) -> dict[str, dict[int, Any]]:
        """By the answer's name, then by episode."""
        found = defaultdict[str, dict[int, Any]](dict)
        for episode, name, _, value in self.rows_of(self.analysis.answers).itertuples(index=False):
            found[name][episode] = tuple(value) if isinstance(value, list) else value
        return dict(found)

    @cached_property
    def originals(self) -> dict[int, int]:
        """For each episode, the first of which it is a copy: the same recording, with the same answers."""
        firsts: dict[object, int] = {}
        originals = {}
        for episode in self.episodes.index:
            content = self.analysis.info.episodes[episode].content or episode  # formats 1 and 2 have none
            originals[episode] = firsts.setdefault((content, self._answers_of(episode)), episode)
        return originals

    def without_copies(self, episodes: Iterable[int]) -> list[int]:
        """Keep the first of the episodes that are copies of each other."""
        firsts: dict[int, int] = {}
        for episode in sorted(episodes):
            firsts.setdefault(self.originals[episode], episode)
        return list(firsts.values())

    @cached_property
    def scenes(self) -> dict[int, int]:
        """For each episode with an answer, the first that plays the same scene.

        Copies play one scene, and so do episodes with one seed, as those of control configs.
        """
        by_seed = defaultdict[object, list[int]](list)
        earlier: dict[int, int] = {}  # leads from an episode to the first of its scene
        for episode, seed, number in self.episodes[["seed", "source_episode"]].itertuples():
            if set(self._answers_of(episode)) - {None}:
                key = seed if pd.notna(seed) else ("number", number) if pd.notna(number) else (episode,)
                by_seed[key].append(episode)
                earlier[episode] = self.originals[episode]

        def find_first(episode: int) -> int:
            while earlier[episode] != episode:
                episode = earlier[episode]
            return episode

        for episodes in by_seed.values():
            if len(set(map(self._answers_of, episodes))) == 1:  # else the seed does not fix the scene
                firsts = set(map(find_first, episodes))
                earlier |= dict.fromkeys(firsts, min(firsts))
        return {episode: find_first(episode) for episode in earlier}

    def _answers_of(self, episode: int) -> tuple[Any, ...]:
        return tuple(own.get(episode) for own in self.values.values())

    @cached_property
    def answers(self) -> list[AnswerValues]:
        """Those of the spec's answers that an episode has. The slot order is not among them."""
        return [
            AnswerValues("cue order" if rule.permutation else name, rule, own)
            for rule in self.spec.answers
            for name, own in sorted(self.values.items())
            if rule.gives(name)
        ]

    @property
    def order(self) -> AnswerValues | None:
        """The answer that is an order of all its choices."""
        return next((answer for answer in self.answers if answer.rule.permutation), None)

    @property
    def placed_answer(self) -> AnswerValues | None:
        """The answer whose items start in slots."""
        return next((answer for answer in self.answers if answer.rule.slots), None)

    @cached_property
    def targets(self) -> list[AnswerValues]:
        """All that a policy could go by: the answers, and the slots of their items, which the arm needs."""
        if not self.placed_answer:
            return self.answers
        rule = self.placed_answer.rule.model_copy(update={"kind": "sequence"})
        return [*self.answers, AnswerValues("slot order", rule, self.values.get(SLOT_ORDER, {}))]

    @cached_property
    def layouts(self) -> dict[int, dict[str | int, int]]:
        """The slot in which each item starts, for each episode that has a slot order."""
        if not self.placed_answer:
            return {}
        scenes, rule = read_scenes(self.episodes), self.placed_answer.rule
        return {episode: read_layout(scenes[episode], rule) for episode in self.values.get(SLOT_ORDER, {})}

    def in_scenes(self, answer: AnswerValues) -> list[Any]:
        """Its value in one episode of each scene: a repeat is no new evidence."""
        return [value for episode, value in answer.by_episode.items() if self.scenes[episode] == episode]

    def require_answers(self) -> None:
        if self.values:
            return
        if self.spec.answers:
            cause = f"no episode has the answer {' or '.join(rule.name for rule in self.spec.answers)}"
        elif self.spec.unknown:
            cause = "the files cannot tell the answer"
        else:
            cause = "no task spec with [[answers]] says where the answer is"
        raise not_applicable(self.analysis, cause)


def tasks_of(analysis: AnalysisReader) -> list[Task]:
    return [Task(analysis, name) for name in sorted(analysis.episodes["task_name"].unique())]


def with_answers(analysis: AnalysisReader) -> list[Task]:
    tasks = tasks_of(analysis)
    found = [task for task in tasks if task.values]
    if not found:
        max(tasks, key=lambda task: bool(task.spec.answers)).require_answers()
    return found


def with_recalls(tasks: Sequence[Task]) -> list[Task]:
    if found := [task for task in tasks if task.decisions]:
        return found
    if any(task.spec.recalls for task in tasks):
        raise not_applicable(tasks[0].analysis, "no episode's segments hold a cue and a recall")
    cause = "no task spec with [[recalls]] says where the cue and the recall are"
    raise not_applicable(tasks[0].analysis, cause)


def joined(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A table of each task as one, with `task_name` in front where there are several."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    rows = [{"task_name": name, **row} for name, table in tables.items() for row in table.to_dict("records")]
    return pd.DataFrame(rows)


def classes_of(values: Sequence[Any], kind: str) -> list[Any]:
    """The values, of which points that lie close together become the same."""
    if kind != "point":
        return list(values)
    points, places = np.array(values, float).reshape(-1, 2), np.full(len(values), -1)

    def near(index: int) -> Any:
        return np.hypot(*(points - points[index]).T) <= _SAME_PLACE_PIXELS

    for index in sorted(range(len(points)), key=lambda index: -near(index).sum()):
        if places[index] < 0:
            places[near(index) & (places < 0)] = index
    return [values[place] for place in places]


def spell_answer(value: Any) -> str:
    """Write a sequence or a point with spaces between its items."""
    return " ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def too_few_scenes(count: int) -> str:
    return f"n={count} is too few; at least {MIN_SCENES} scenes are needed"
