"""Build a task's map as a table. `Analysis.visibility` explains its columns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from robomme_data.answers.reader import open_policy_store
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, split_into_parts
from robomme_data.auditing.checks.visibility.frames import ThumbnailSource
from robomme_data.auditing.checks.visibility.measure import MeasuredCell, measure_map
from robomme_data.auditing.checks.visibility.readout import Visibility, merge_rare_labels
from robomme_data.auditing.checks.visibility.scenes import (
    SceneTimes,
    describe_scenes,
    draw_episodes,
)
from robomme_data.auditing.checks.visibility.stretches import StretchRole
from robomme_data.auditing.task import MIN_SCENES, AuditedTask, describe_too_few_scenes
from robomme_data.storage.store import Store

_COLUMNS = (
    *("task_name", "answer", "camera", "start", "stop", "accuracy", "chance", "verdict"),
    *("reason", "role", "n", "part", "part_accuracy", "part_chance"),
)

_Parts = Mapping[str, ClassLabels]
_Row = dict[str, Any]


def build_visibility_table(task: AuditedTask, seed: int = 0) -> pd.DataFrame:
    """Measure a task's map. An answer that cannot be tested gets one undecided row for each camera."""
    task.require_answers()
    store = open_policy_store(task.analysis)
    rows: dict[str, list[_Row]] = {}
    # Answers with the same scenes and times share their frames, which are then decoded once.
    groups = defaultdict[tuple[SceneTimes, ...], dict[str, _Parts]](dict)
    for answer in task.targets:
        episodes = draw_episodes(task, answer, seed)
        values = [answer.by_episode[episode] for episode in episodes]
        parts = split_into_parts(values, answer.rule.kind) if len(values) >= MIN_SCENES else {}
        if reason := _explain_untestable(parts, len(episodes)):
            rows[answer.name] = list(_make_undecided_rows(task, store, len(episodes), reason))
        else:
            groups[describe_scenes(task, answer, episodes, store)][answer.name] = parts

    tested_count = sum(len(answers) for answers in groups.values())
    for scenes, answers in groups.items():
        cells_by_answer = measure_map(ThumbnailSource(store), scenes, answers, tested_count, seed)
        for name, cells in cells_by_answer.items():
            rows[name] = [_make_row(cell, len(scenes)) for cell in cells]

    named_rows = []
    for answer in task.targets:
        named_rows += [{"task_name": task.name, "answer": answer.name, **row} for row in rows[answer.name]]
    return pd.DataFrame(named_rows, columns=_COLUMNS)


def _explain_untestable(parts: _Parts, scene_count: int) -> str:
    """Return why an answer cannot be tested, or an empty text if it can."""
    if scene_count < MIN_SCENES:
        return describe_too_few_scenes(scene_count)
    if not parts:
        return "every scene has the same answer"
    if not merge_rare_labels(parts):
        return f"at n={scene_count}, too few scenes have another answer than the most common one"
    return ""


def _make_undecided_rows(task: AuditedTask, store: Store, scene_count: int, reason: str) -> Iterator[_Row]:
    for camera in store.info.features.camera_names:
        yield {
            "camera": camera,
            "start": 0,
            "stop": int(task.episodes["length"].median()),
            "verdict": Visibility.UNDECIDED.value,
            "reason": reason,
            "role": StretchRole.UNKNOWN.value,
            "n": scene_count,
        }


def _make_row(cell: MeasuredCell, scene_count: int) -> _Row:
    accuracies = cell.result.accuracies
    return {
        "camera": cell.camera,
        "start": cell.stretch.start,
        "stop": cell.stretch.stop,
        "accuracy": accuracies.accuracy,
        "chance": accuracies.majority_accuracy,
        "verdict": cell.result.verdict.value,
        "reason": cell.result.reason,
        "role": cell.stretch.role.value,
        "n": scene_count,
        "part": accuracies.part,
        "part_accuracy": accuracies.part_accuracy,
        "part_chance": accuracies.part_majority_accuracy,
    }
