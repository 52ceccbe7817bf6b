"""Present one task's episodes, answers and recalls in the forms that the checks need.

A *copy* is an episode with the same recording and the same answers as an earlier one. A *scene* is a set of
episodes that are not independent evidence: copies of each other, or episodes with one scene seed. A scene
is named by the `episode_index` of its first episode.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robomme_data.answers.reader import AnalysisReader, read_scenes
from robomme_data.answers.values import SceneLayout, read_scene_layout
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule
from robomme_data.core.tasks.spec import TaskSpec

# With fewer scenes, not even a perfect shortcut differs significantly from chance.
MIN_SCENES = 10

_SAME_POINT_PIXELS = 8


class NotApplicableError(DataError):
    """The error for a dataset that lacks what a check needs. Nothing is damaged, so the check is skipped."""


def make_skip_error(analysis: AnalysisReader, cause: str) -> NotApplicableError:
    """Return the error that makes an audit skip a check for this cause."""
    return NotApplicableError(Problem(analysis.folder.path, cause))


@dataclass(frozen=True)
class Decision:
    """The recalls of one episode that share their recall steps. The policy needs all their cues there.

    Attributes:
        episode: The `episode_index`.
        recall_steps: The steps at which the policy needs the cues.
        cues: The steps of each cue.
        recall_rows: For each cue, the index of its row in the table `recalls`.
    """

    episode: int
    recall_steps: range
    cues: tuple[range, ...]
    recall_rows: tuple[int, ...]

    @property
    def steps_after_cues(self) -> range:
        """The steps between the last cue and the recall steps. None of them should show the answer."""
        return range(max(cue.stop for cue in self.cues), self.recall_steps.start)

    @property
    def longest_gap(self) -> int:
        """The number of steps from the end of the earliest cue to the first recall step."""
        return self.recall_steps.start - min(cue.stop for cue in self.cues)


@dataclass(frozen=True)
class AnswerValues:
    """One answer, with its value in each episode that has it.

    Attributes:
        name: The answer's name in verdicts.
        rule: The spec's rule for it.
        by_episode: Its values by `episode_index`. A sequence or a point is a tuple.
    """

    name: str
    rule: AnswerRule
    by_episode: Mapping[int, Any]

    def is_meant_to_show_in(self, candidate: str) -> bool:
        """Return whether the spec declares that this candidate shortcut may reveal the answer."""
        return candidate in self.rule.intended or "all" in self.rule.intended


@dataclass(frozen=True)
class AuditedTask:
    """The episodes of one task within a dataset. A merged dataset has several tasks."""

    analysis: AnalysisReader
    name: str

    @property
    def spec(self) -> TaskSpec:
        """The task's spec. A task without one gets a spec that has no rules."""
        return self.analysis.specs.get(self.name) or TaskSpec(name="none")

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """The task's rows of the table `episodes`, indexed by `episode_index`."""
        episodes = self.analysis.episodes
        return episodes[episodes["task_name"] == self.name]

    def select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a table whose `episode_index` belongs to this task."""
        return table[table["episode_index"].isin(self.episodes.index)]

    @cached_property
    def decisions(self) -> list[Decision]:
        """All of the task's decisions, ordered by episode and then by time."""
        cues_by_row = defaultdict[tuple[int, range], dict[int, range]](dict)
        for row in self.select_rows(self.analysis.recalls).itertuples():
            recall_steps = range(row.use_start, row.use_stop)
            cues_by_row[row.episode_index, recall_steps][row.Index] = range(row.cue_start, row.cue_stop)
        return [
            Decision(episode, recall_steps, cues=tuple(cues.values()), recall_rows=tuple(cues.keys()))
            for (episode, recall_steps), cues in cues_by_row.items()
        ]

    @cached_property
    def first_decisions(self) -> dict[int, Decision]:
        """The earliest decision of each episode that has one."""
        first_decisions: dict[int, Decision] = {}
        for decision in self.decisions:
            first_decisions.setdefault(decision.episode, decision)
        return first_decisions

    @cached_property
    def values(self) -> dict[str, dict[int, Any]]:
        """The task's rows of the table `answers`, by the answer's name and then by episode."""
        values = defaultdict[str, dict[int, Any]](dict)
        for row in self.select_rows(self.analysis.answers).itertuples():
            # Lists become tuples, so that they can be counted.
            value = tuple(row.value) if isinstance(row.value, list) else row.value
            values[row.name][row.episode_index] = value
        return dict(values)

    @cached_property
    def answers(self) -> list[AnswerValues]:
        """The spec's answers that at least one episode has. The slot order is not among them."""
        answers = []
        for rule in self.spec.answers:
            for name in sorted(self.values):
                if rule.has_answer_named(name):
                    shown_name = "cue order" if rule.permutation else name
                    answers.append(AnswerValues(shown_name, rule, self.values[name]))
        return answers

    @property
    def order(self) -> AnswerValues | None:
        """The answer that is a permutation of its choices, if there is one."""
        return next((answer for answer in self.answers if answer.rule.permutation), None)

    @property
    def answer_with_layout(self) -> AnswerValues | None:
        """The answer whose items have start positions in a scene layout, if there is one."""
        return next((answer for answer in self.answers if answer.rule.slots), None)

    @cached_property
    def targets(self) -> list[AnswerValues]:
        """All that a shortcut could reveal: the answers, and the slot order, which is what the arm needs."""
        if self.answer_with_layout is None:
            return self.answers
        rule = self.answer_with_layout.rule.model_copy(update={"kind": "sequence"})
        return [*self.answers, AnswerValues("slot order", rule, self.values.get(SLOT_ORDER, {}))]

    @cached_property
    def scene_layouts(self) -> dict[int, SceneLayout]:
        """The scene layout of each episode that has a slot order."""
        if self.answer_with_layout is None:
            return {}
        rule = self.answer_with_layout.rule
        scenes = read_scenes(self.episodes)
        episodes = self.values.get(SLOT_ORDER, {})
        return {episode: read_scene_layout(scenes[episode], rule) for episode in episodes}

    def drop_copies(self, episodes: Iterable[int]) -> list[int]:
        """Return these episodes in order. Of those that are copies of each other, keep only the first."""
        by_original: dict[int, int] = {}
        for episode in sorted(episodes):
            by_original.setdefault(self._originals[episode], episode)
        return list(by_original.values())

    @cached_property
    def scenes(self) -> dict[int, int]:
        """The scene of each episode that has an answer."""
        # Each episode points to an earlier one of its scene, and the first points to itself.
        earlier = {}
        by_seed = defaultdict[Hashable, list[int]](list)
        for episode, seed, source_episode in self.episodes[["seed", "source_episode"]].itertuples():
            if any(value is not None for value in self._list_values(episode)):
                earlier[episode] = self._originals[episode]
                by_seed[_identify_seed(episode, seed, source_episode)].append(episode)

        def find_first(episode: int) -> int:
            while earlier[episode] != episode:
                episode = earlier[episode]
            return episode

        for episodes in by_seed.values():
            # Several configs may replay one seed. If the answers differ, the seed does not fix the scene.
            if len({self._list_values(episode) for episode in episodes}) == 1:
                firsts = {find_first(episode) for episode in episodes}
                earlier |= dict.fromkeys(firsts, min(firsts))
        return {episode: find_first(episode) for episode in earlier}

    def is_first_of_scene(self, episode: int) -> bool:
        """Return whether this episode stands for its scene, whose other episodes are not independent."""
        return self.scenes[episode] == episode

    def list_scene_values(self, answer: AnswerValues) -> list[Any]:
        """Return an answer's value in each scene. Points that lie close together are made equal."""
        values = [value for episode, value in answer.by_episode.items() if self.is_first_of_scene(episode)]
        return merge_nearby_points(values) if answer.rule.kind == "point" else values

    def require_answers(self) -> None:
        """Raise `NotApplicableError` if no episode has an answer."""
        if not self.values:
            raise _explain_missing_answers(self)

    def require_recalls(self) -> None:
        """Raise `NotApplicableError` if no episode has a recall."""
        keep_tasks_with_recalls([self])

    @cached_property
    def _originals(self) -> dict[int, int]:
        """The first episode of which each episode is a copy. For most, that is the episode itself."""
        first_by_content: dict[Hashable, int] = {}
        originals = {}
        for episode in self.episodes.index:
            # Formats 1 and 2 have no digest of the recording, so none of their episodes counts as a copy.
            recording = self.analysis.info.episodes[episode].content or episode
            originals[episode] = first_by_content.setdefault((recording, self._list_values(episode)), episode)
        return originals

    def _list_values(self, episode: int) -> tuple[Any, ...]:
        """Return the episode's value of each answer, with None for an answer that it lacks."""
        return tuple(by_episode.get(episode) for by_episode in self.values.values())


def _identify_seed(episode: int, seed: Any, source_episode: Any) -> Hashable:
    """Return a key that episodes share if they may replay one scene."""
    if pd.notna(seed):
        return "seed", seed
    if pd.notna(source_episode):
        return "source episode", source_episode
    return "episode", episode


def _explain_missing_answers(task: AuditedTask) -> NotApplicableError:
    if task.spec.answers:
        cause = f"no episode has the answer {' or '.join(rule.name for rule in task.spec.answers)}"
    elif task.spec.unknown:
        cause = "the recordings do not say what the answer is"
    else:
        cause = "no task spec with [[answers]] says where the answer is"
    return make_skip_error(task.analysis, cause)


def list_tasks(analysis: AnalysisReader) -> list[AuditedTask]:
    """Return the dataset's tasks, ordered by name."""
    return [AuditedTask(analysis, name) for name in sorted(analysis.episodes["task_name"].unique())]


def keep_tasks_with_answers(tasks: Sequence[AuditedTask]) -> list[AuditedTask]:
    """Return the tasks in which an episode has an answer. Raise `NotApplicableError` if there are none."""
    kept = [task for task in tasks if task.values]
    if kept:
        return kept
    # A task whose spec has answer rules gives the most helpful message.
    raise _explain_missing_answers(next((task for task in tasks if task.spec.answers), tasks[0]))


def keep_tasks_with_recalls(tasks: Sequence[AuditedTask]) -> list[AuditedTask]:
    """Return the tasks in which an episode has a recall. Raise `NotApplicableError` if there are none."""
    kept = [task for task in tasks if task.decisions]
    if kept:
        return kept
    if any(task.spec.recalls for task in tasks):
        cause = "no episode has the cue and the recall steps that its spec describes"
    elif any(task.spec.unknown for task in tasks):
        cause = "the recordings do not say when the cue is shown"
    else:
        cause = "no task spec with [[recalls]] says where the cue and the recall are"
    raise make_skip_error(tasks[0].analysis, cause)


def concat_by_task(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the tables of several tasks, with `task_name` as the first column. Return a single one as is."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    rows = []
    for task_name, table in tables.items():
        rows += [{"task_name": task_name, **row} for row in table.to_dict("records")]
    return pd.DataFrame(rows)


def merge_nearby_points(points: Sequence[Any]) -> list[Any]:
    """Replace each point with the centre of its cluster, so that a few pixels of jitter do not matter.

    The point with the most neighbours becomes a centre first, and takes all neighbours that are still free.
    """
    coordinates = np.array(points, float).reshape(-1, 2)  # (points, 2)

    def find_neighbours(index: int) -> NDArray[np.bool_]:
        offsets = coordinates - coordinates[index]
        return np.asarray(np.hypot(offsets[:, 0], offsets[:, 1]) <= _SAME_POINT_PIXELS)

    centres = np.zeros(len(points), int)
    is_free = np.ones(len(points), bool)
    for index in sorted(range(len(points)), key=lambda index: -find_neighbours(index).sum()):
        if is_free[index]:
            members = find_neighbours(index) & is_free
            centres[members] = index
            is_free[members] = False
    return [points[centre] for centre in centres]


def format_answer(value: Any) -> str:
    """Return an answer's value as text. A sequence or a point gets spaces between its items."""
    if isinstance(value, tuple | list):
        return " ".join(str(item) for item in value)
    return str(value)


def describe_too_few_scenes(count: int) -> str:
    """Return the reason why a statistical check is undecided with this many scenes."""
    return f"n={count} is too few; at least {MIN_SCENES} scenes are needed"
