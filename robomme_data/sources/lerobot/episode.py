"""Opening one episode of a LeRobot dataset, with each camera's frames checked against its rows."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.annotations import Annotations
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.limits import MAX_INSTRUCTION_BYTES
from robomme_data.core.wording import counted
from robomme_data.episode import (
    Camera,
    Extra,
    Features,
    FrameSeries,
    StoredFrame,
    Tables,
    Trajectory,
    camera_rank,
)
from robomme_data.errors import DataError, Problem
from robomme_data.media.images import FrameError
from robomme_data.sources.checks import (
    Faults,
    camera_of,
    checked_vectors,
    demonstration_length,
    names_for,
    require_length,
)
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.labels import has_uneven_times, label_columns, step_labels
from robomme_data.sources.lerobot.layout import BOOKKEEPING, Layout
from robomme_data.sources.lerobot.metadata import Entry, read_texts, require_no_pointer
from robomme_data.sources.lerobot.rows import InOrder, Rows, is_text
from robomme_data.sources.source import LEFT_OUT, REDUNDANT, TO_ANALYSIS, ColorVerdict, Episode, Provenance

ODDITIES = "oddities"  # the note that lists what is odd about an episode, and no fault

_COLORS = ColorVerdict("writer", "rgb", "LeRobot reads them so")
_ADVICE = "Another episode's frames could be taken for its own."

_texts = BoundedCache[dict[int, str]](4)


@dataclass(frozen=True)
class Stored:
    """All that is needed to open one episode, in any process."""

    layout: Layout
    entry: Entry
    data: File
    tasks: File
    subtasks: File | None
    videos: Mapping[str, File]  # by feature, of the chosen cameras
    cameras: tuple[str, ...]  # the chosen ones' features
    kept: tuple[str, ...]
    # By feature, of a video with several episodes: where its last one ends, and if this one overlaps another.
    joined: Mapping[str, tuple[float, bool]]

    @property
    def name(self) -> str:
        return f"episode {self.entry.number}"

    def rows(self) -> Rows:
        return Rows(self.data, self.entry.number if self.layout.version == "v3.0" else None, self.name)


@contextmanager
def open_episode(stored: Stored) -> Iterator[Episode]:
    layout, rows, faults, oddities = stored.layout, stored.rows(), Faults(), set[str]()
    _require_listed_rows(rows, stored.entry)
    state, action = (
        checked_vectors(rows.numbers(key), partial(rows.error, key)) for key in (layout.state, layout.action)
    )
    tables = Tables(state, action, execution_start(rows, layout))
    tasks, extras = _task_texts(rows, stored), dict(_kept(rows, column) for column in stored.kept)
    if has_uneven_times(rows, layout):
        oddities.add("its timestamps are uneven. Each row counts as one step")
    with ExitStack() as stack:
        cameras: dict[Camera, FrameSeries] = {}
        for key in sorted(stored.cameras, key=lambda key: camera_rank(layout.cameras[key])):
            with faults.collecting(columns.image(layout.cameras[key])):
                camera, series = _open_camera(stored, rows, key, stack, oddities)
                cameras[camera] = series
        faults.require_usable(list(cameras))
        features = Features(
            layout.robot_type,
            names_for(layout.state_names, state.shape[1], "state"),
            names_for(layout.action_names, action.shape[1], "action"),
            tuple(cameras),
            tuple(extras),
            has_video_demo=layout.demonstration is not None,
        )
        trajectory = Trajectory(
            len(rows),
            tasks[0] if len(set(tasks)) == 1 else "",  # a text that changes is a subtask
            features,
            layout.clocks,
            lambda: tables,
            {camera.name: series for camera, series in cameras.items()},
            {extra.column: partial(_between, values) for extra, values in extras.items()},
        )
        if len(trajectory.instruction.encode()) > MAX_INSTRUCTION_BYTES:
            raise rows.error("task_index", f"the instruction is longer than {MAX_INSTRUCTION_BYTES:,} bytes")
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
            partial(
                step_labels,
                rows,
                layout,
                tables.execution_start,
                tasks,
                partial(_table, stored.subtasks, "subtask"),
            ),
        )


def execution_start(rows: Rows, layout: Layout) -> int:
    if layout.demonstration is None:
        return 0
    flags = rows.numbers(layout.demonstration).reshape(len(rows), -1)[:, 0]
    return demonstration_length(flags, lambda _, cause: rows.error(layout.demonstration or "", cause))


def _require_listed_rows(rows: Rows, entry: Entry) -> None:
    if len(rows) != entry.length:
        cause = f"holds {counted(len(rows), 'row')} of it, and the metadata lists {entry.length:,}"
        raise rows.error("", cause, "Download the data and meta/ from one revision.")
    require_length(len(rows), partial(rows.error, ""))
    if columns.FRAME_INDEX in rows and (np.diff(rows.numbers(columns.FRAME_INDEX).ravel()) <= 0).any():
        raise rows.error(columns.FRAME_INDEX, "does not rise from row to row")


def _task_texts(rows: Rows, stored: Stored) -> list[str]:
    if "task_index" not in rows:
        return list(stored.entry.tasks[:1] if len(stored.entry.tasks) == 1 else [""]) * len(rows)
    texts, indices = (
        _table(stored.tasks, "task"),
        rows.numbers("task_index").reshape(len(rows), -1)[:, 0].tolist(),
    )
    if unknown := set(indices) - texts.keys():
        raise rows.error(
            "task_index", f"holds {unknown.pop()}, which meta/{stored.tasks.path.name} does not list"
        )
    return [texts[index] if texts[index].strip() else "" for index in indices]


def _table(file: File | None, name: str) -> dict[int, str]:
    return _texts.get((file.readable, file.state), lambda: read_texts(file, name)) if file else {}


def _kept(rows: Rows, column: str) -> tuple[Extra, NDArray[Any]]:
    if column in rows and is_text(rows.table[column].type):
        return Extra(column, (), "str", is_kept=True), np.array(
            [text or "" for text in rows.values(column)], str
        )
    values = rows.numbers(column)
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    return Extra(column, values.shape[1:], values.dtype.name, is_kept=True), values


def _between(values: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return values[start:stop]


def _open_camera(
    stored: Stored, rows: Rows, key: str, stack: ExitStack, oddities: set[str]
) -> tuple[Camera, FrameSeries]:
    """Its size is that of its first frame, whatever is declared."""
    if key in stored.videos:
        frames = InOrder(partial(_video_frames, stored, rows, key, oddities))
    else:
        frames = InOrder(partial(rows.images, key))
    stack.enter_context(closing(frames))
    try:
        camera = camera_of(stored.layout.cameras[key], frames.read(0, 1)[0])
    except FrameError as error:
        raise rows.error(key, f"frame 0: {error}") from error
    return camera, FrameSeries(f"{stored.name}: {key}", frames.read, in_order=True)


def _video_frames(
    stored: Stored, rows: Rows, key: str, oddities: set[str], start: int
) -> Generator[StoredFrame, None, None]:
    from robomme_data.media.video import VideoReader  # on use, since most sources need no video library

    file, span, fps, length = stored.videos[key], stored.entry.spans[key], float(stored.layout.fps), len(rows)
    where = f"{stored.name}: {key}"
    require_no_pointer(file, where)
    try:
        with VideoReader(file.readable) as video:
            held = video.count_frames()
            last_stop, overlaps = stored.joined.get(key, (0, False))
            own = held if span.stop is None else round((span.stop - span.start) * fps)
            if overlaps:
                raise _refusal(file.path, where, "its time span overlaps that of another episode")
            if own < length:
                raise _refusal(file.path, where, f"has {counted(own, 'frame')} for {counted(length, 'row')}")
            if span.start == 0 and held == length and key not in stored.joined:
                yield from video.frames_in_order(start, length)
                return
            if abs(video.rate / fps - 1) > 0.01:
                cause = f"runs at {float(video.rate):g} fps, and meta/info.json states {fps:g}"
                raise _refusal(file.path, where, cause)
            if held < (listed := round(max(last_stop, span.stop or 0) * fps)):
                cause = f"the video has {counted(held, 'frame')}, and the metadata places {listed:,} in it"
                raise _refusal(file.path, where, cause)
            if own > length and has_uneven_times(rows, stored.layout):
                raise _refusal(file.path, where, f"has {own:,} frames for {length:,} rows of uneven times")
            if own > length:
                oddities.add(f"{key} has more frames than rows. The first ones are taken, as LeRobot does")
            yield from video.frames_in_order(start, length, (span.start, fps))
    except DataError as error:
        raise DataError(
            *(Problem(file.path, each.cause, where, each.advice) for each in error.problems)
        ) from error


def _refusal(path: Path, where: str, cause: str) -> DataError:
    return DataError(Problem(path, cause, where, _ADVICE))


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
        layout.state: columns.STATE,
        layout.action: columns.ACTION,
        **({layout.demonstration: columns.IS_VIDEO_DEMO} if layout.demonstration else {}),
        **{column: column for column in stored.kept},
    }
