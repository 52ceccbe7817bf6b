"""Every column that is not on the allow-list, as step labels, and the subtasks among them as segments."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from robomme_data.core.annotations import Segment, StepLabels, segments_of
from robomme_data.core.episode import Paraphrases
from robomme_data.sources.lerobot.known import robomme_boundaries
from robomme_data.sources.lerobot.layout import BOOKKEEPING, Layout
from robomme_data.sources.lerobot.rows import Rows, is_number, is_text
from robomme_data.sources.text import first_wording

_SUBTASK_INDEX = re.compile(r"(\w*subtask\w*)_index")
_CHANGING_TASK, _SPOKEN_SUBTASK = "task", "language_subtask"
_LANGUAGE = "language_persistent"
_SEGMENT_LABELS = ("simple_subgoal", "subtask", _CHANGING_TASK, _SPOKEN_SUBTASK)  # the first that is there


def label_columns(rows: Rows, layout: Layout) -> list[str]:
    taken = (*BOOKKEEPING, *layout.state, *layout.action, layout.demonstration, *layout.cameras)
    return [name for name in rows.table.column_names if name not in taken]


def step_labels(
    rows: Rows,
    layout: Layout,
    execution_start: int,
    tasks: Sequence[str],
    subtasks: Callable[[], Mapping[int, Paraphrases]],
) -> tuple[StepLabels, list[Segment]]:
    """`tasks` has the task text of each row. `subtasks` reads the table that indices point into."""
    labels = {name: _plain_values(rows, name) for name in label_columns(rows, layout)}
    for name in list(labels):
        if (found := _SUBTASK_INDEX.fullmatch(name)) and (table := subtasks()):
            labels.setdefault(found[1], _looked_up(rows, name, table))
    if len(set(tasks)) > 1:
        labels.setdefault(_CHANGING_TASK, list(tasks))
    if _LANGUAGE in rows:
        labels.setdefault(_SPOKEN_SUBTASK, _spoken_subtasks(rows, layout))
    if has_uneven_times(rows, layout):
        labels["timestamp"] = rows.values("timestamp")
    # A column of nothing has no type, and would not join that of the other episodes.
    labels = {name: values for name, values in labels.items() if any(each is not None for each in values)}
    texts = [name for name, values in labels.items() if all(isinstance(each, str | None) for each in values)]
    subtask_names = [name for name in texts if re.search("subtask|subgoal", name)]
    if layout.benchmark.startswith("RoboMME"):
        labels = {_as_robomme_calls(name): labels[name] for name in reversed(subtask_names)} | labels
        texts += map(_as_robomme_calls, subtask_names)
    if (chosen := next((name for name in (*_SEGMENT_LABELS, *subtask_names) if name in texts), None)) is None:
        return labels, []
    start = execution_start if layout.demonstration else None
    restored = robomme_boundaries(labels[chosen]) if layout.benchmark == "RoboMME" else None
    return labels, segments_of(labels[chosen], start, labels.get("is_subgoal_boundary", restored))


def has_uneven_times(rows: Rows, layout: Layout) -> bool:
    """Whether a timestamp lies half a step or more from its place."""
    times = rows.timestamps()
    return bool((np.abs((times - times[0]) * float(layout.fps) - np.arange(len(rows))) >= 0.5).any())


def _plain_values(rows: Rows, name: str) -> list[Any]:
    """Numbers, texts and arrays of numbers as they are, and anything else as JSON text."""
    kind, values = rows.table[name].type, rows.values(name)
    if "halffloat" in str(kind):  # which older pyarrow gives as NumPy numbers
        values = json.loads(json.dumps(values, default=float))
    if is_number(kind) or is_text(kind):
        return values
    if all(
        isinstance(each, list) and len(each) == 1 and isinstance(each[0], str | int | float)
        for each in values
    ):
        return [each[0] for each in values]  # as some writers store LeRobot's shape (1,)
    innermost = getattr(kind, "storage_type", kind)
    while hasattr(innermost, "value_type"):
        innermost = innermost.value_type
    if is_number(innermost):
        return [each or None for each in values]
    return [each if isinstance(each, str | None) else json.dumps(each, default=str) for each in values]


def _looked_up(rows: Rows, name: str, texts: Mapping[int, Paraphrases]) -> list[str | None]:
    """A negative index stands for no subtask."""
    indices = [None if each is None or each < 0 else each for each in _numbers(rows, name)]
    if unknown := set(indices) - {None, *texts}:
        raise rows.error(name, f"holds {unknown.pop()}, which meta/subtasks.parquet does not list")
    return [None if index is None else first_wording(texts[index]) for index in indices]


def _numbers(rows: Rows, name: str) -> list[Any]:
    values = _plain_values(rows, name)
    if not all(isinstance(each, int | float | None) for each in values):
        raise rows.error(name, f"holds {rows.table[name].type}, not an index")
    return values


def _spoken_subtasks(rows: Rows, layout: Layout) -> list[str | None]:
    """LeRobot repeats all of an episode's subtasks on every row, each with the time at which it starts."""
    texts: list[str | None] = [None] * len(rows)
    fps, times = float(layout.fps), rows.timestamps()
    if np.isnan(times).any():
        times = np.arange(len(rows)) / fps
    try:
        spoken = [each for each in rows.table[_LANGUAGE][0].as_py() or () if each["style"] == "subtask"]
        for each in sorted(spoken, key=lambda each: each["timestamp"]):
            start = int((times < each["timestamp"] - 0.01 / fps).sum())
            texts[start:] = [each["content"]] * (len(rows) - start)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise rows.error(_LANGUAGE, f"is not a list of LeRobot's language rows ({error!r})") from error
    return texts


def _as_robomme_calls(name: str) -> str:
    return f"{'grounded' if 'ground' in name else 'simple'}_subgoal{'_online' if 'online' in name else ''}"
