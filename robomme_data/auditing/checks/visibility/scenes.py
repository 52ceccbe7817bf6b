"""Take one episode for each scene, and find when it shows an answer and when the policy has to decide."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robomme_data.auditing.checks.shortcuts.classifier import measure_accuracies
from robomme_data.auditing.checks.shortcuts.columns import prepare_columns
from robomme_data.auditing.checks.shortcuts.parts import split_into_parts
from robomme_data.auditing.checks.visibility.readout import measure_gain
from robomme_data.auditing.task import MIN_SCENES, AnswerValues, AuditedTask
from robomme_data.core.annotations import Segment
from robomme_data.storage.store import Store

# More scenes add time and memory, but hardly any power.
_MAX_SCENES = 100
# The robot stands still while no joint has moved further than this. No camera resolves a milliradian.
_STILL_TOLERANCE = 1e-3
# The pose shows the answer if reading it corrects this share of a blind guess's errors.
_MIN_POSE_GAIN = 0.5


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
        has_acted: Whether even the decision's first frame follows an action that shows the answer.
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
    scenes = []
    for episode in episodes:
        info = task.analysis.info.episodes[episode]
        scenes.append(SceneTimes(episode, info.length, info.execution_start, tuple(segments[episode])))

    recalls = find_first_recalls(task, answer)
    if not all(episode in recalls for episode in episodes):
        return tuple(scenes)
    first_steps = {episode: recalls[episode].recall_steps.start for episode in episodes}
    has_acted = store.info.pairing == "action_first" and _does_pose_show(answer, first_steps, store)
    return tuple(_add_recall(scene, recalls[scene.episode], store, has_acted=has_acted) for scene in scenes)


def _does_pose_show(answer: AnswerValues, steps: Mapping[int, int], store: Store) -> bool:
    """Return whether the robot's pose at each episode's step, or its last move, shows the answer."""
    rows = []
    for episode, step in steps.items():
        states = store.tables(episode).state
        rows.append([*states[step], *(states[step] - states[max(step - 1, 0)])])
    columns = prepare_columns(np.array(rows, float), _STILL_TOLERANCE)
    parts = split_into_parts([answer.by_episode[episode] for episode in steps], answer.rule.kind)
    accuracies = measure_accuracies(columns, parts, seed=0)
    return measure_gain(accuracies.part_accuracy, accuracies.part_majority_accuracy) >= _MIN_POSE_GAIN


def _add_recall(scene: SceneTimes, recall: FirstRecall, store: Store, *, has_acted: bool) -> SceneTimes:
    """Add the cues and the decision. Once the robot moves, its motion shows the answer, which is no fault.

    `has_acted` says whether that motion already shows in the frame of the first recall step.
    """
    first_step = recall.recall_steps.start
    start = first_step
    # If a row's frame follows its action, the policy decides on the frame of the row before.
    # But the frame before an execution's first action is not recorded.
    if store.info.pairing == "action_first" and first_step > scene.execution_start:
        start -= 1
    states = store.tables(scene.episode).state[start : recall.recall_steps.stop]
    has_moved = (np.abs(states - states[0]) > _STILL_TOLERANCE).any(axis=1)
    stop = start + (int(has_moved.argmax()) if has_moved.any() else len(states))
    if not has_acted:
        stop = max(stop, first_step + 1)
    cues = tuple(range(cue.start, min(cue.stop, start)) for cue in recall.cues if cue.start < start)
    return replace(scene, cues=cues, decision=range(start, stop), has_acted=has_acted and start == first_step)
