"""Turn every column that a policy does not get into step labels, and the subtask texts into segments."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from robomme_data.core.annotations import Segment, StepLabels, find_segments
from robomme_data.core.episode import Paraphrases
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.copies import find_route_boundaries
from robomme_data.sources.lerobot.layout import BOOKKEEPING_COLUMNS, LeRobotLayout
from robomme_data.sources.lerobot.parquet import is_number, is_text
from robomme_data.sources.lerobot.records import read_texts
from robomme_data.sources.lerobot.rows import SourceRows
from robomme_data.sources.text import get_first_wording

_SUBTASK_INDEX = re.compile(r"(?P<name>\w*subtask\w*)_index")
_LANGUAGE_COLUMN = "language_persistent"
_LANGUAGE_SUBTASK = "language_subtask"  # This label has the subtasks from `_LANGUAGE_COLUMN`.
_CHANGING_TASK = "task"  # This label has the task text, if that changes within the episode.
# The segments come from the first of these labels that an episode has.
_SEGMENT_LABELS = ("simple_subgoal", "subtask", _CHANGING_TASK, _LANGUAGE_SUBTASK)

_Labels = dict[str, list[Any]]


def list_label_columns(rows: SourceRows, layout: LeRobotLayout) -> list[str]:
    """Return the columns that go to the analysis folder."""
    taken = (
        *BOOKKEEPING_COLUMNS,
        *layout.state_columns,
        *layout.action_columns,
        layout.demonstration_column,
        *layout.cameras,
    )
    return [name for name in rows.table.column_names if name not in taken]


def read_step_labels(
    rows: SourceRows,
    layout: LeRobotLayout,
    execution_start: int,
    task_texts: Sequence[str],
    subtasks_file: File | None,
) -> tuple[StepLabels, list[Segment]]:
    """Return the labels of each step, and the segments that the subtask texts form.

    Args:
        rows: The rows of the episode.
        layout: The layout of its dataset.
        execution_start: The first step after the video demonstration.
        task_texts: The task text of each row.
        subtasks_file: The table that columns such as `subtask_index` point into.
    """
    labels = _collect_labels(rows, layout, task_texts, subtasks_file)
    text_labels = [name for name, values in labels.items() if _are_texts(values)]
    subtask_labels = [name for name in text_labels if "subtask" in name or "subgoal" in name]
    if layout.benchmark.startswith("RoboMME"):
        # The task specs use the names of RoboMME's HDF5 files. If two labels get one name, the first wins.
        aliases = {_to_robomme_name(name): labels[name] for name in reversed(subtask_labels)}
        labels = aliases | labels
        text_labels += list(aliases)

    candidates = [name for name in (*_SEGMENT_LABELS, *subtask_labels) if name in text_labels]
    if not candidates:
        return labels, []
    texts = labels[candidates[0]]
    boundaries = labels.get("is_subgoal_boundary")
    if boundaries is None and layout.benchmark == "RoboMME":
        boundaries = find_route_boundaries(texts)
    demonstration_end = execution_start if layout.demonstration_column else None
    return labels, find_segments(texts, demonstration_end, boundaries)


def has_uneven_times(rows: SourceRows, layout: LeRobotLayout) -> bool:
    """Return whether some timestamp is half a step or more away from where the rate puts its row."""
    times = rows.get_timestamps()
    steps_by_time = (times - times[0]) * float(layout.fps)
    return bool((np.abs(steps_by_time - np.arange(len(rows))) >= 0.5).any())


def _collect_labels(
    rows: SourceRows, layout: LeRobotLayout, task_texts: Sequence[str], subtasks_file: File | None
) -> _Labels:
    """Return the label columns, and the labels that follow from them. A column of the same name wins."""
    labels = {name: _read_label_values(rows, name) for name in list_label_columns(rows, layout)}
    for column in list(labels):
        match = _SUBTASK_INDEX.fullmatch(column)
        subtasks = read_texts(subtasks_file, "subtask") if match and subtasks_file else {}
        if match and subtasks:
            labels.setdefault(match["name"], _look_up_subtasks(rows, column, subtasks))
    if len(set(task_texts)) > 1:
        labels.setdefault(_CHANGING_TASK, list(task_texts))
    if _LANGUAGE_COLUMN in rows:
        labels.setdefault(_LANGUAGE_SUBTASK, _read_language_subtasks(rows, layout))
    if has_uneven_times(rows, layout):
        labels["timestamp"] = rows.get_values("timestamp")
    # A column that has only None has no type, so it could not be joined with that of the other episodes.
    return {name: values for name, values in labels.items() if _has_a_value(values)}


def _read_label_values(rows: SourceRows, column: str) -> list[Any]:
    """Return numbers, texts and arrays of numbers as they are, and anything else as JSON text."""
    data_type = rows.table[column].type
    values = rows.get_values(column)
    if "halffloat" in str(data_type):  # Older releases of pyarrow give these as NumPy numbers.
        values = json.loads(json.dumps(values, default=float))
    if is_number(data_type) or is_text(data_type):
        return values
    if all(_is_list_of_one(value) for value in values):  # Some writers store the shape (1,) like this.
        return [value[0] for value in values]
    if is_number(_get_innermost_type(data_type)):
        return [value or None for value in values]  # An empty list becomes None.
    return [value if isinstance(value, str | None) else json.dumps(value, default=str) for value in values]


def _look_up_subtasks(rows: SourceRows, column: str, subtasks: Mapping[int, Paraphrases]) -> list[str | None]:
    """Return the text for each index in a column. A missing or negative index stands for no subtask."""
    texts: list[str | None] = []
    for index in _read_label_values(rows, column):
        if not isinstance(index, int | float | None):
            raise rows.make_error(column, f"holds {rows.table[column].type}, not an index")
        if index is None or index < 0:
            texts.append(None)
        elif index in subtasks:
            texts.append(get_first_wording(subtasks[int(index)]))
        else:
            raise rows.make_error(column, f"holds {index}, which meta/subtasks.parquet does not list")
    return texts


def _read_language_subtasks(rows: SourceRows, layout: LeRobotLayout) -> list[str | None]:
    """Return the subtask of each row, from LeRobot's language column.

    Every row of that column repeats all messages of the episode, each like
    `{"style": "subtask", "timestamp": 0.3, "content": "Open the lid."}`.
    """
    fps = float(layout.fps)
    times = rows.get_timestamps()
    if np.isnan(times).any():
        times = np.arange(len(rows)) / fps
    rounding_allowance = 0.01 / fps  # This is a hundredth of a step.

    texts: list[str | None] = [None] * len(rows)
    try:
        messages = rows.table[_LANGUAGE_COLUMN][0].as_py() or ()
        subtasks = [message for message in messages if message["style"] == "subtask"]
        for subtask in sorted(subtasks, key=lambda subtask: subtask["timestamp"]):
            earlier_rows = int((times < subtask["timestamp"] - rounding_allowance).sum())
            texts[earlier_rows:] = [subtask["content"]] * (len(rows) - earlier_rows)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"is not a list of LeRobot's language rows ({error!r})"
        raise rows.make_error(_LANGUAGE_COLUMN, cause) from error
    return texts


def _to_robomme_name(label: str) -> str:
    """Return the name that RoboMME's HDF5 files use: `simple_subgoal_online` for `online_subtask`."""
    name = "grounded_subgoal" if "ground" in label else "simple_subgoal"
    return f"{name}_online" if "online" in label else name


def _get_innermost_type(data_type: pa.DataType) -> pa.DataType:
    innermost = getattr(data_type, "storage_type", data_type)  # An extension type wraps an ordinary one.
    while hasattr(innermost, "value_type"):
        innermost = innermost.value_type
    return innermost


def _is_list_of_one(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | int | float)


def _are_texts(values: Sequence[Any]) -> bool:
    return all(isinstance(value, str | None) for value in values)


def _has_a_value(values: Sequence[Any]) -> bool:
    return any(value is not None for value in values)
