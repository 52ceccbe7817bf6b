"""Take one episode for each scene, and find when it shows an answer and when the policy has to decide."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robomme_data.auditing.task import MIN_SCENES, AnswerValues, AuditedTask
from robomme_data.core.annotations import Segment
from robomme_data.storage.store import Store

# More scenes add time and memory, but hardly any power.
_MAX_SCENES = 100
# The robot stands still while no joint has moved further than this. No camera resolves a milliradian.
STILL_TOLERANCE = 1e-3


class FirstRecall(NamedTuple):
    """The steps at which an episode first needs an answer, and the cues that come before them."""

    cues: tuple[range, ...]
    recall_steps: range


@dataclass(frozen=True)
class SceneTimes:
    """The episode that stands for one scene, with the times that matter for one answer.

    Attributes:
        episode: The `episode_index`.
        length: The number of steps.
        execution_start: The first step after the video demonstration.
        segments: The annotated segments.
        cues: The steps that show the answer according to the spec.
        decision: The steps whose frames the policy sees when it first needs the answer, until the robot
            moves. It is None if the spec has no recall.
        has_acted: Whether even the decision's first frame was recorded after the first action.
    """

    episode: int
    length: int
    execution_start: int = 0
    segments: tuple[Segment, ...] = ()
    cues: tuple[range, ...] = ()
    decision: range | None = None
    has_acted: bool = False


def find_first_recalls(task: AuditedTask, answer: AnswerValues) -> dict[int, FirstRecall]:
    """Return the first recall of an answer in each episode. Recalls that name no answer are the fallback."""
    recalls = task.select_rows(task.analysis.recalls)
    if answer.rule.each:
        is_of_answer = recalls["answer"] == answer.name
    else:
        is_of_answer = recalls["answer"] == answer.rule.name
    recalls = recalls[is_of_answer if is_of_answer.any() else recalls["answer"].isna()]

    cues = defaultdict[int, set[range]](set)
    recall_steps: dict[int, range] = {}
    for row in recalls[recalls["use_start"] < recalls["use_stop"]].sort_values("use_start").itertuples():
        first = recall_steps.setdefault(row.episode_index, range(row.use_start, row.use_stop))
        if row.cue_start < first.start:
            cues[row.episode_index].add(range(row.cue_start, min(row.cue_stop, first.start)))
    return {
        episode: FirstRecall(tuple(sorted(cues[episode], key=lambda cue: (cue.start, cue.stop))), steps)
        for episode, steps in recall_steps.items()
    }


def draw_episodes(task: AuditedTask, answer: AnswerValues, seed: int) -> list[int]:
    """Return one episode for each scene that has the answer, and at most `_MAX_SCENES`.

    Scenes without a recall are left out, unless too few would remain.
    """
    episodes = [episode for episode in answer.by_episode if task.is_first_of_scene(episode)]
    recalls = find_first_recalls(task, answer)
    with_recall = [episode for episode in episodes if episode in recalls]
    if len(with_recall) >= MIN_SCENES:
        episodes = with_recall
    # If the answers repeat in a cycle, evenly spaced scenes could all have the same one.
    drawn = np.random.default_rng(seed).permutation(sorted(episodes))[:_MAX_SCENES]
    return sorted(drawn.tolist())


def describe_scenes(
    task: AuditedTask, answer: AnswerValues, episodes: Sequence[int], store: Store
) -> tuple[SceneTimes, ...]:
    """Return the times of these episodes. Either all of them get cues and a decision, or none does."""
    table = task.analysis.segments
    segments = defaultdict(list)
    for row in table[table["episode_index"].isin(episodes)].itertuples():
        segments[row.episode_index].append(Segment(row.start, row.stop, row.text))
    recalls = find_first_recalls(task, answer)
    all_have_recalls = all(episode in recalls for episode in episodes)

    scenes = []
    for episode in episodes:
        info = task.analysis.info.episodes[episode]
        scene = SceneTimes(episode, info.length, info.execution_start, tuple(segments[episode]))
        scenes.append(_add_recall(scene, recalls[episode], store) if all_have_recalls else scene)
    return tuple(scenes)


def _add_recall(scene: SceneTimes, recall: FirstRecall, store: Store) -> SceneTimes:
    """Add the cues and the decision. Once the robot moves, its motion shows the answer, which is no fault."""
    start = recall.recall_steps.start
    has_acted = False
    if store.info.pairing == "action_first":
        # A row's frame follows its action, so the policy decides on the frame of the row before.
        # The frame before an execution's first action is not recorded.
        has_acted = start <= scene.execution_start
        if not has_acted:
            start -= 1
    states = store.tables(scene.episode).state[start : recall.recall_steps.stop]
    has_moved = (np.abs(states - states[0]) > STILL_TOLERANCE).any(axis=1)
    still_count = int(has_moved.argmax()) if has_moved.any() else len(states)
    cues = [range(cue.start, min(cue.stop, start)) for cue in recall.cues if cue.start < start]
    return replace(scene, cues=tuple(cues), decision=range(start, start + still_count), has_acted=has_acted)
