"""Opening one episode of a LeRobot dataset, with each camera's frames checked against its rows."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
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
    StoredFrame,
    Tables,
    Trajectory,
    camera_rank,
)
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.images import FrameError
from robomme_data.sources.checks import (
    Faults,
    camera_of,
    checked_vectors,
    demonstration_length,
    names_for,
    require_short_instruction,
)
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.known import needs_demonstration
from robomme_data.sources.lerobot.labels import has_uneven_times, label_columns, step_labels
from robomme_data.sources.lerobot.layout import BOOKKEEPING, Layout
from robomme_data.sources.lerobot.lookup import look_up_frames
from robomme_data.sources.lerobot.metadata import Entry, read_texts, require_no_pointer
from robomme_data.sources.lerobot.rows import InOrder, Rows, is_text
from robomme_data.sources.lerobot.timeline import FrameFinder, Timeline
from robomme_data.sources.source import LEFT_OUT, REDUNDANT, TO_ANALYSIS, ColorVerdict, Episode, Provenance
from robomme_data.sources.text import first_wording, join_wordings

ODDITIES = "oddities"  # the note that lists what is odd about an episode, and no fault

_COLORS = ColorVerdict("writer", "rgb", "LeRobot reads them so")
_ADVICE = "Another episode's frames could be taken for its own."
_UNEVEN_TIMES = (
    "its timestamps are uneven, or do not fit its fps. Each row counts as one step, and --fps sets their rate"
)
_KEEP_ADVICE = "If the column does not mark a video demonstration, add --keep is_demo."


@dataclass(frozen=True)
class Stored:
    """All that is needed to open one episode, in any process."""

    layout: Layout
    entry: Entry
    data: tuple[File, ...]
    tasks: File
    tasks_go_by_position: bool
    subtasks: File | None
    videos: Mapping[str, File]  # by feature, of the chosen cameras
    cameras: tuple[str, ...]  # the chosen ones' features
    kept: tuple[str, ...]
    timelines: Mapping[str, Timeline]  # by feature, where its video holds other episodes too
    more_wordings: Paraphrases  # of its instruction, where the folder is one of ours

    @property
    def name(self) -> str:
        return f"episode {self.entry.number}"


def read_rows(files: Sequence[File], number: int, layout: Layout) -> Rows:
    return Rows(files, number if layout.version == "v3.0" else None, f"episode {number}")


@contextmanager
def open_episode(stored: Stored, *, to_verify: bool = False) -> Iterator[Episode]:
    layout, faults, oddities = stored.layout, Faults(), set[str]()
    rows = read_rows(stored.data, stored.entry.number, layout)
    _require_rows_in_order(rows)
    state, action = _vectors(rows, layout.state), _vectors(rows, layout.action)
    tables = Tables(state, action, execution_start(rows, layout))
    wordings = _task_wordings(rows, stored)
    tasks = [first_wording(each) for each in wordings]
    paraphrases = wordings[0] if len(set(tasks)) == 1 else Paraphrases()  # a text that changes is a subtask
    if paraphrases.seen[:1] == stored.more_wordings.seen[:1]:  # else the folder was edited since
        paraphrases = join_wordings([paraphrases, stored.more_wordings])
    for text in paraphrases.seen + paraphrases.unseen:
        require_short_instruction(text, partial(rows.error, "task_index"))
    if needs_demonstration(layout, tasks[0]) and tables.execution_start == 0:
        cause = "its task starts with a video demonstration, and no row is marked as one by is_demo"
        raise rows.error(
            "", cause, "Convert RoboMME's HDF5 or its official copy, or select other tasks with --task."
        )
    extras = dict(_kept(rows, column) for column in stored.kept)
    if has_uneven_times(rows, layout):
        oddities.add(_UNEVEN_TIMES)
    with ExitStack() as stack:
        cameras: dict[Camera, FrameSeries] = {}
        for key in sorted(stored.cameras, key=lambda key: camera_rank(layout.cameras[key])):
            with faults.collecting(columns.image(layout.cameras[key])):
                camera, series = _open_camera(stored, rows, key, stack, oddities, to_verify=to_verify)
                cameras[camera] = series
        faults.require_usable(list(cameras))
        features = Schema(
            layout.robot_type,
            names_for(layout.state_names, state.shape[1], "state"),
            names_for(layout.action_names, action.shape[1], "action"),
            tuple(cameras),
            tuple(extras),
            has_video_demo=layout.demonstration is not None,
        )
        trajectory = Trajectory(
            len(rows),
            first_wording(paraphrases),
            features,
            layout.clocks,
            lambda: tables,
            {camera.name: series for camera, series in cameras.items()},
            {extra.column: partial(_between, values) for extra, values in extras.items()},
            paraphrases,
        )
        provenance = Provenance(
            layout=f"LeRobot {layout.version}" + (f" ({layout.benchmark})" if layout.benchmark else ""),
            benchmark=layout.benchmark,
            captures=len(rows),
            fields=_fields(rows, stored),
            pairing=layout.pairing,
            color=_COLORS,
            variant=layout.variant,
            synthetic=layout.synthetic,
            has_step_labels=True,
            unreadable=faults.by_column,
            notes={ODDITIES: sorted(oddities)},
        )
        yield Episode(
            trajectory,
            provenance,
            partial(_annotations, stored.entry),
            partial(step_labels, rows, layout, tables.execution_start, tasks, partial(_subtasks, stored)),
        )


def execution_start(rows: Rows, layout: Layout) -> int:
    column = layout.demonstration
    if column is None:
        return 0
    flags = rows.numbers(column).reshape(len(rows), -1)[:, 0]
    advice = _KEEP_ADVICE if column == "is_demo" and flags.all() else ""
    return demonstration_length(flags, lambda _, cause: rows.error(column, cause, advice))


def _require_rows_in_order(rows: Rows) -> None:
    """A history is made of earlier rows, so rows must be in the order of time. One column may be stale."""
    if columns.FRAME_INDEX not in rows or (np.diff(rows.timestamps()) >= 0).all():
        return
    if (np.diff(rows.numbers(columns.FRAME_INDEX).ravel()) < 0).any():
        raise rows.error(columns.FRAME_INDEX, "does not rise from row to row, nor does the timestamp")


def _vectors(rows: Rows, keys: Sequence[str]) -> NDArray[np.float32]:
    """Join these columns, in order."""
    parts = [checked_vectors(rows.numbers(key), partial(rows.error, key)) for key in keys]
    return checked_vectors(np.hstack(parts), partial(rows.error, ",".join(keys)))


def _task_wordings(rows: Rows, stored: Stored) -> list[Paraphrases]:
    """Return the task of each row."""
    if "task_index" not in rows:
        listed = stored.entry.tasks
        return [Paraphrases(listed if len(listed) == 1 else ())] * len(rows)
    texts = read_texts(stored.tasks, "task", by_position=stored.tasks_go_by_position)
    indices = rows.numbers("task_index").reshape(len(rows), -1)[:, 0].tolist()
    if unknown := set(indices) - texts.keys():
        cause = f"holds {unknown.pop()}, which meta/{stored.tasks.path.name} does not list with one text"
        raise rows.error("task_index", cause)
    return [texts[index] for index in indices]


def _subtasks(stored: Stored) -> Mapping[int, Paraphrases]:
    return read_texts(stored.subtasks, "subtask") if stored.subtasks else {}


def _kept(rows: Rows, column: str) -> tuple[Extra, NDArray[Any]]:
    if column in rows and is_text(rows.table[column].type):
        return Extra(column, (), "str", is_kept=True), np.array(
            [text or "" for text in rows.values(column)], str
        )
    values = rows.numbers(column)
    if column == "is_demo" and len(np.unique(values)) > 1:
        cause = "changes within the episode, as the mark of a video demonstration does"
        raise rows.error(column, cause, "Leave it out of --keep.")
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    return Extra(column, values.shape[1:], values.dtype.name, is_kept=True), values


def _between(values: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return values[start:stop]


def _open_camera(
    stored: Stored, rows: Rows, key: str, stack: ExitStack, oddities: set[str], *, to_verify: bool
) -> tuple[Camera, FrameSeries]:
    """Its size is that of its first frame, whatever is declared."""
    if key in stored.videos:
        frames = InOrder(partial(_video_frames, stored, rows, key, oddities, to_verify=to_verify))
    elif key in stored.layout.videos:
        cause = "meta/episodes does not say in which video, and from which time, its frames are"
        raise rows.error(key, cause, "If you recorded it, its video was probably never encoded.")
    else:
        frames = InOrder(partial(rows.images, key))
    stack.enter_context(closing(frames))
    try:
        camera = camera_of(stored.layout.cameras[key], frames.read(0, 1)[0])
    except FrameError as error:
        raise rows.error(key, f"frame 0: {error}") from error
    return camera, FrameSeries(f"{stored.name}: {key}", frames.read, in_order=True)


def _video_frames(
    stored: Stored, rows: Rows, key: str, oddities: set[str], start: int, *, to_verify: bool
) -> Generator[StoredFrame, None, None]:
    from robomme_data.core.media.video import VideoReader  # on use, since most sources need no video library

    file, span, timeline = stored.videos[key], stored.entry.spans[key], stored.timelines.get(key)
    where, fps = f"{stored.name}: {key}", float(stored.layout.fps)

    def refusal(cause: str) -> DataError:
        return DataError(Problem(file.path, cause, where, _ADVICE if timeline else ""))

    require_no_pointer(file, where)
    try:
        with VideoReader(file.readable) as video:
            if to_verify:
                timestamps = rows.timestamps().tolist()
                times = look_up_frames(video, span, timestamps, fps, is_shared=timeline is not None)
            else:
                finder = FrameFinder(video, stored.entry.number, span, timeline, refusal)
                times = finder.find(rows.timestamps(), fps).tolist()
                oddities.update(f"{key} {oddity}" for oddity in finder.oddities)
            yield from video.frames_shown_at(times[start:])
    except DataError as error:
        raise DataError(
            *(Problem(file.path, each.cause, where, each.advice) for each in error.problems)
        ) from error


def _annotations(entry: Entry) -> Annotations:
    seed = entry.fields.get("seed")
    is_seed = type(seed) is int and abs(seed) < 1 << 63
    scene = {key: value for key, value in entry.fields.items() if not (key == "seed" and is_seed)}
    return Annotations(seed if is_seed else None, scene)


def _fields(rows: Rows, stored: Stored) -> dict[str, str]:
    layout = stored.layout
    return {
        **dict.fromkeys(sorted(rows.bulky), LEFT_OUT),
        **dict.fromkeys(label_columns(rows, layout), TO_ANALYSIS),
        **dict.fromkeys(filter(rows.__contains__, BOOKKEEPING), REDUNDANT),
        "task_index": columns.TASK,
        **{
            key: columns.image(name) if key in stored.cameras else "left out (--cameras)"
            for key, name in layout.cameras.items()
        },
        **dict.fromkeys(layout.state, columns.STATE),
        **dict.fromkeys(layout.action, columns.ACTION),
        **({layout.demonstration: columns.IS_VIDEO_DEMO} if layout.demonstration else {}),
        **{column: column for column in stored.kept},
    }
