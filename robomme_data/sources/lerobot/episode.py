"""Open one episode of a LeRobot dataset, and check its rows and frames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import (
    Camera,
    Extra,
    FrameSeries,
    Paraphrases,
    Schema,
    Tables,
    Trajectory,
    rank_camera,
)
from robomme_data.sources.checks import (
    EpisodeFaults,
    count_demonstration_steps,
    name_dimensions,
    require_short_instruction,
    to_vectors,
)
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.copies import needs_demonstration
from robomme_data.sources.lerobot.frames import EpisodeCameras
from robomme_data.sources.lerobot.labels import has_uneven_times, list_label_columns, read_step_labels
from robomme_data.sources.lerobot.layout import BOOKKEEPING_COLUMNS, LeRobotLayout
from robomme_data.sources.lerobot.locator import EpisodeLocator
from robomme_data.sources.lerobot.metadata import EpisodeEntry
from robomme_data.sources.lerobot.parquet import is_text
from robomme_data.sources.lerobot.records import read_texts
from robomme_data.sources.lerobot.rows import SourceRows
from robomme_data.sources.source import (
    LEFT_OUT,
    REDUNDANT,
    TO_ANALYSIS,
    ColorVerdict,
    Provenance,
    SourceEpisode,
)
from robomme_data.sources.text import get_first_wording, join_wordings

ODDITIES_NOTE = "oddities"  # This note of a provenance lists what is unusual about an episode, but no fault.

_COLORS = ColorVerdict("writer", "rgb", "LeRobot reads them so")
_UNEVEN_TIMES = (
    "its timestamps are uneven, or do not fit its fps. Each row counts as one step, and --fps sets their rate"
)


@contextmanager
def open_episode(locator: EpisodeLocator, *, to_verify: bool = False) -> Iterator[SourceEpisode]:
    """Yield the episode, with its frames and labels still unread. Raise `DataError` if it is faulty."""
    layout = locator.layout
    rows = read_episode_rows(locator.tables, locator.entry.number, layout)
    _require_rows_in_order(rows)
    tables = Tables(
        _join_columns(rows, layout.state_columns),
        _join_columns(rows, layout.action_columns),
        find_execution_start(rows, layout),
    )
    row_wordings = _read_task_of_each_row(rows, locator)
    task_texts = [get_first_wording(wordings) for wordings in row_wordings]
    paraphrases = _choose_instruction(rows, row_wordings, locator.more_wordings)
    _require_marked_demonstration(rows, layout, task_texts[0], tables.execution_start)
    extras = dict(_read_kept_column(rows, column) for column in locator.kept_columns)

    with closing(EpisodeCameras(locator, rows, to_verify=to_verify)) as camera_files:
        faults = EpisodeFaults()
        cameras = _open_cameras(camera_files, locator, faults)
        trajectory = _build_trajectory(layout, tables, paraphrases, cameras, extras)
        provenance = _build_provenance(rows, locator, faults, camera_files.oddities)
        read_labels = partial(
            read_step_labels, rows, layout, tables.execution_start, task_texts, locator.subtasks_file
        )
        yield SourceEpisode(trajectory, provenance, partial(_make_annotations, locator.entry), read_labels)


def read_episode_rows(tables: Sequence[File], number: int, layout: LeRobotLayout) -> SourceRows:
    """Read the rows of an episode. Before v3.0, these are all rows of its table."""
    wanted_number = number if layout.version == "v3.0" else None
    return SourceRows(tables, wanted_number, f"episode {number}")


def find_execution_start(rows: SourceRows, layout: LeRobotLayout) -> int:
    """Return the first step after the video demonstration, or 0 if there is no demonstration."""
    column = layout.demonstration_column
    if column is None:
        return 0
    flags = rows.get_scalars(column)
    advice = ""
    if column == "is_demo" and flags.all():  # Some datasets use this name for episodes of a human operator.
        advice = "If the column does not mark a video demonstration, add --keep is_demo."
    return count_demonstration_steps(flags, lambda _step, cause: rows.make_error(column, cause, advice))


def _require_rows_in_order(rows: SourceRows) -> None:
    """Raise `DataError` if the rows are not in the order of time. A history is made of the earlier rows."""
    # `timestamp` or `frame_index` may be out of date, so it is enough that one of them rises.
    if columns.FRAME_INDEX not in rows or (np.diff(rows.get_timestamps()) >= 0).all():
        return
    if (np.diff(rows.get_numbers(columns.FRAME_INDEX).ravel()) < 0).any():
        raise rows.make_error(columns.FRAME_INDEX, "does not rise from row to row, nor does the timestamp")


def _require_marked_demonstration(
    rows: SourceRows, layout: LeRobotLayout, instruction: str, execution_start: int
) -> None:
    if needs_demonstration(layout, instruction) and execution_start == 0:
        cause = "its task starts with a video demonstration, and no row is marked as one by is_demo"
        advice = "Convert RoboMME's HDF5 files or its official copy, or select other tasks with --task."
        raise rows.make_error("", cause, advice)


def _join_columns(rows: SourceRows, keys: Sequence[str]) -> NDArray[np.float32]:
    """Return these columns side by side, with shape (rows, total width)."""
    vectors = [to_vectors(rows.get_numbers(key), partial(rows.make_error, key)) for key in keys]
    return to_vectors(np.hstack(vectors), partial(rows.make_error, ",".join(keys)))


def _read_task_of_each_row(rows: SourceRows, locator: EpisodeLocator) -> list[Paraphrases]:
    if "task_index" not in rows:
        listed = locator.entry.instructions
        wordings = Paraphrases(listed) if len(listed) == 1 else Paraphrases()
        return [wordings] * len(rows)

    texts = read_texts(locator.tasks_file, "task", by_position=locator.is_task_index_a_position)
    indices = rows.get_scalars("task_index").tolist()
    if unknown := set(indices) - texts.keys():
        cause = (
            f"holds {unknown.pop()}, which meta/{locator.tasks_file.path.name} does not list with one text"
        )
        raise rows.make_error("task_index", cause)
    return [texts[index] for index in indices]


def _choose_instruction(
    rows: SourceRows, row_wordings: Sequence[Paraphrases], more_wordings: Paraphrases
) -> Paraphrases:
    """Return the wordings of the instruction. A task text that changes is a subtask, and gives none."""
    is_constant = len({get_first_wording(wordings) for wordings in row_wordings}) == 1
    paraphrases = row_wordings[0] if is_constant else Paraphrases()
    # If the first wordings differ, the instruction was edited after robomme-data wrote the other wordings.
    if get_first_wording(paraphrases) == get_first_wording(more_wordings):
        paraphrases = join_wordings([paraphrases, more_wordings])
    for text in paraphrases.seen + paraphrases.unseen:
        require_short_instruction(text, partial(rows.make_error, "task_index"))
    return paraphrases


def _read_kept_column(rows: SourceRows, column: str) -> tuple[Extra, NDArray[Any]]:
    """Return the description and the values of a column of `--keep`."""
    if column in rows and is_text(rows.table[column].type):
        texts = np.array([text or "" for text in rows.get_values(column)], str)
        return Extra(column, (), "str", is_kept=True), texts

    values = rows.get_numbers(column)
    if column == "is_demo" and len(np.unique(values)) > 1:
        cause = "changes within the episode, as the mark of a video demonstration does"
        raise rows.make_error(column, cause, "Leave it out of --keep.")
    if values.dtype.kind == "f":
        values = values.astype(np.float32)
    return Extra(column, values.shape[1:], values.dtype.name, is_kept=True), values


def _open_cameras(
    camera_files: EpisodeCameras, locator: EpisodeLocator, faults: EpisodeFaults
) -> dict[Camera, FrameSeries]:
    """Return the cameras that can be read, and add the problems of the others to `faults`."""
    names = locator.layout.cameras
    cameras = {}
    for key in sorted(locator.cameras, key=lambda key: rank_camera(names[key])):
        with faults.collecting(columns.image(names[key])):
            camera, frames = camera_files.open(key)
            cameras[camera] = frames
    faults.require_usable(list(cameras))
    return cameras


def _build_trajectory(
    layout: LeRobotLayout,
    tables: Tables,
    paraphrases: Paraphrases,
    cameras: Mapping[Camera, FrameSeries],
    extras: Mapping[Extra, NDArray[Any]],
) -> Trajectory:
    schema = Schema(
        layout.robot_type,
        name_dimensions(layout.state_names, tables.state.shape[1], "state"),
        name_dimensions(layout.action_names, tables.action.shape[1], "action"),
        tuple(cameras),
        tuple(extras),
        has_video_demo=layout.demonstration_column is not None,
        action_type=layout.action_type,
    )
    return Trajectory(
        len(tables.state),
        get_first_wording(paraphrases),
        schema,
        layout.clocks,
        lambda: tables,
        {camera.name: frames for camera, frames in cameras.items()},
        {extra.column: partial(_slice_rows, values) for extra, values in extras.items()},
        paraphrases,
    )


def _slice_rows(values: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return values[start:stop]


def _build_provenance(
    rows: SourceRows, locator: EpisodeLocator, faults: EpisodeFaults, video_oddities: set[str]
) -> Provenance:
    layout = locator.layout
    description = f"LeRobot {layout.version}"
    if layout.benchmark:
        description += f" ({layout.benchmark})"
    oddities = list(video_oddities)
    if has_uneven_times(rows, layout):
        oddities.append(_UNEVEN_TIMES)
    return Provenance(
        layout=description,
        benchmark=layout.benchmark,
        captures=len(rows),
        fields=_describe_destinations(rows, locator),
        pairing=layout.pairing,
        color=_COLORS,
        variant=layout.variant,
        synthetic=layout.synthetic,
        has_step_labels=True,
        unreadable=faults.by_column,
        notes={ODDITIES_NOTE: sorted(oddities)},
        credits=layout.credits,
    )


def _describe_destinations(rows: SourceRows, locator: EpisodeLocator) -> dict[str, str]:
    """Return where each column of the source goes. A later assignment replaces an earlier one."""
    layout = locator.layout
    destinations = dict.fromkeys(sorted(rows.bulky_columns), LEFT_OUT)
    destinations |= dict.fromkeys(list_label_columns(rows, layout), TO_ANALYSIS)
    destinations |= {column: REDUNDANT for column in BOOKKEEPING_COLUMNS if column in rows}
    destinations["task_index"] = columns.TASK
    for key, name in layout.cameras.items():
        destinations[key] = columns.image(name) if key in locator.cameras else "left out (--cameras)"
    destinations |= dict.fromkeys(layout.state_columns, columns.STATE)
    destinations |= dict.fromkeys(layout.action_columns, columns.ACTION)
    if layout.demonstration_column:
        destinations[layout.demonstration_column] = columns.IS_VIDEO_DEMO
    destinations |= {column: column for column in locator.kept_columns}
    return destinations


def _make_annotations(entry: EpisodeEntry) -> Annotations:
    """Return the scene seed and the scene fields. A `seed` that is not a 64-bit integer stays a field."""
    scene_fields = dict(entry.other_fields)
    seed = scene_fields.get("seed")
    if type(seed) is not int or abs(seed) >= 2**63:
        return Annotations(None, scene_fields)
    del scene_fields["seed"]
    return Annotations(seed, scene_fields)
