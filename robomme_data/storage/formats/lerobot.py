"""LeRobot v3.0 and v2.1, with one Parquet file per episode and one MP4 per episode and camera.

Joined videos would pass 1,024 s, where the float32 time lookup of LeRobot up to 0.6.1 misses frames.
The rows are those of the execution: `dataset/video_demos.py` says where a video demonstration goes.
"""

import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import accumulate, filterfalse
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Camera, Schema, Tables
from robomme_data.core.media.video_settings import VideoSettings, pixel_format
from robomme_data.core.statistics import STATISTIC_NAMES, Statistics, exact_statistics, image_statistics
from robomme_data.storage import kinds
from robomme_data.storage.cards.facts import Column, Description, Table
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import (
    number_array,
    parquet_bytes,
    read_parquet,
    record_batch,
    text_array,
)
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, demo_table_bytes
from robomme_data.storage.formats.safe_statistics import SafeStatistics, widened_file
from robomme_data.storage.formats.target import (
    CHUNK_SIZE,
    ROW_COLUMNS,
    EncodedDataset,
    FolderFiles,
    RowTarget,
    VideoSpan,
)
from robomme_data.storage.formats.video_store import VideoStore
from robomme_data.storage.manifest import DatasetInfo
from robomme_data.storage.store import Store

LEROBOT_INFO = "meta/info.json"

_EPISODES_PER_ROW_GROUP = 250
_V21_STATISTICS = ("min", "max", "mean", "std")  # it knows no quantiles
_EXACT_SECONDS = 1024  # beyond it, a float32 time is coarser than LeRobot's tolerance

Columns = dict[str, NDArray[Any]]  # texts are arrays of objects
_Dataset = TypeVar("_Dataset", bound=EncodedDataset)


class _AnyLeRobot(RowTarget[_Dataset]):
    """What both versions have in common. A trainer's folder may rename cameras and rearrange the state."""

    needs = "videos"
    video_span: ClassVar[VideoSpan]
    entry_points = (LEROBOT_INFO,)
    data_path: ClassVar[str]
    video_path: ClassVar[str]
    image_keys: ClassVar[Mapping[str, str]] = {}  # by camera, where they are not our own
    vector_names: ClassVar[tuple[str, ...] | None] = (
        None  # of state and action; those that a robot lacks are zero
    )

    @abstractmethod
    def meta_files(self, tables: "LeRobotTables") -> FolderFiles: ...

    def more_columns(self, dataset: _Dataset, episode: int) -> Columns:
        """Each with one value a step, those of a video demonstration included."""
        return {}

    def files(self, dataset: _Dataset) -> FolderFiles:
        tables = LeRobotTables(self, dataset)
        for index, episode in enumerate(dataset.episodes):
            yield self.table_name(index), tables.data_file(index)
            for camera, file in episode.videos[self.video_span].items():
                yield self.frames_name(index, camera), file
        yield from self.meta_files(tables)

    def describe(self, dataset: _Dataset) -> Description:
        info = _executions(dataset.info).model_copy(
            update={"features": self.stored_schema(dataset.info.features)}
        )
        indices = (Column(name, "integer") for name in ("index", "task_index"))
        rows = Table("default", "data/chunk-*/*.parquet", [*ROW_COLUMNS, *indices])
        images = {camera: self.image_key(camera) for camera in info.features.camera_names}
        facts = {
            "image_columns": images,
            "demo_steps": dataset.info.rows - info.rows,
            **self.describe_loading(dataset.info.features),
        }
        return Description(info, dataset.specs, [rows], template_facts=facts)

    def refusals(self, features: Schema, video: VideoSettings) -> Iterator[tuple[str, str, str]]:
        for camera in filterfalse(video.can_encode, features.cameras):
            cause = f"{video.codec} cannot encode frames of {camera.width}x{camera.height}"
            yield cause, camera.name, "Leave it out with --cameras, or choose another --video-codec."

    def cautions(self, features: Schema, clock: Fraction, longest: int) -> Iterator[str]:
        if clock != (fps := max(1, round(clock))):
            yield f"LeRobot takes a whole number of frames a second, so {clock} is labelled {fps} there."
        if longest / fps > _EXACT_SECONDS:
            yield (
                f"at {fps} fps an episode lasts {longest / fps:,.0f} s, and past {_EXACT_SECONDS:,} s "
                "LeRobot up to 0.6.1 may refuse its times. Pass a higher --fps, or give it tolerance_s=1e-3."
            )

    def table_name(self, episode: int) -> str:
        return self.data_path.format(
            **_slot(episode), episode_chunk=episode // CHUNK_SIZE, episode_index=episode
        )

    def frames_name(self, episode: int, camera: str) -> str:
        numbers = {**_slot(episode), "episode_chunk": episode // CHUNK_SIZE, "episode_index": episode}
        return self.video_path.format(video_key=self.image_key(camera), **numbers)

    def read_table(self, path: Path) -> pa.Table:
        return read_parquet(path)

    def store(self, folder: Folder) -> Store:
        return VideoStore(self, folder)

    def image_key(self, camera: str) -> str:
        return self.image_keys.get(camera) or columns.image(camera)

    def stored_schema(self, recorded: Schema) -> Schema:
        names = self.vector_names
        return replace(recorded, state_names=names, action_names=names) if names else recorded

    features = stored_schema

    def arranged(self, recorded: Tables, features: Schema) -> Tables:
        def arrange(
            rows: NDArray[np.float32], own: Sequence[str], names: Sequence[str]
        ) -> NDArray[np.float32]:
            arranged = np.zeros((len(rows), len(names)), np.float32)
            arranged[:, list(map(names.index, own))] = rows
            return arranged

        if not (names := self.vector_names):
            return recorded
        state = arrange(recorded.state, features.state_names, names)
        return replace(recorded, state=state, action=arrange(recorded.action, features.action_names, names))


class LeRobot(_AnyLeRobot[EncodedDataset]):
    kind = kinds.LEROBOT
    purpose = "for LeRobot"
    contents = "Parquet and video, in LeRobot's v3.0 format"
    hub_tag = "v3.0"
    video_span = "episode"  # `from_timestamp` says where in it the rows start
    # LeRobot's merge tool assumes its default templates, whatever info.json says.
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def meta_files(self, tables: "LeRobotTables") -> FolderFiles:
        yield "meta/episodes/chunk-000/file-000.parquet", parquet_bytes(_episode_row_groups(tables))
        yield "meta/tasks.parquet", parquet_bytes([_tasks_table(tables.info.tasks)])
        if any(tables.execution_starts):
            yield DEMO_TABLE_FILE, demo_table_bytes(episode.tables() for episode in tables.episodes)
        yield "meta/stats.json", json_bytes(tables.statistics())
        yield from widened_file("meta/stats", tables.vectors, STATISTIC_NAMES)
        yield LEROBOT_INFO, tables.info_file(data_files_size_in_mb=100, video_files_size_in_mb=200)


class LeRobotV21(_AnyLeRobot[_Dataset]):
    """The tables and videos of v3.0 under other names, described in JSON lines."""

    kind = "lerobot-v21"
    purpose = "for LeRobot up to 0.3"
    contents = "Parquet and video, in LeRobot's v2.1 format"
    hub_tag = "v2.1"
    video_span = "execution"  # some of its readers take frame k for row k, whatever the timestamp
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def meta_files(self, tables: "LeRobotTables") -> FolderFiles:
        info, count = tables.info, len(tables.episodes)
        tasks = ({"task_index": index, "task": task} for index, task in enumerate(info.tasks))
        episodes = (
            {"episode_index": index, "tasks": [each.task], "length": each.length}
            for index, each in enumerate(info.episodes)
        )
        yield "meta/tasks.jsonl", _json_lines(tasks)
        yield "meta/episodes.jsonl", _json_lines(episodes)
        yield (
            "meta/episodes_stats.jsonl",
            _json_lines(_episode_stats(tables, index) for index in range(count)),
        )
        yield from widened_file("meta/episodes_stats", tables.vectors, _V21_STATISTICS)
        videos, chunks = count * len(info.features.cameras), math.ceil(count / CHUNK_SIZE)
        yield LEROBOT_INFO, tables.info_file(total_videos=videos, total_chunks=chunks)

    def notices(self, dataset: _Dataset) -> Iterator[str]:
        if any(episode.execution_start for episode in dataset.info.episodes):
            yield (
                f"{dataset.info.name}: folders in LeRobot's v2.1 format hold only the execution, without the "
                "video demonstrations. To train with those as history, load the Arrow or the v3.0 folder."
            )


def _executions(info: DatasetInfo) -> DatasetInfo:
    """Describe the dataset as its rows have it: each episode starts where its execution does."""
    episodes = tuple(
        replace(episode, length=episode.length - episode.execution_start, execution_start=0)
        for episode in info.episodes
    )
    return info.model_copy(update={"episodes": episodes})


def _slot(episode: int) -> dict[str, int]:
    return {"chunk_index": episode // CHUNK_SIZE, "file_index": episode % CHUNK_SIZE}


class LeRobotTables:
    """The columns of a LeRobot folder, an episode at a time, with their statistics and their description."""

    def __init__(self, target: _AnyLeRobot[_Dataset], dataset: _Dataset) -> None:
        self.info, self.episodes, self._video = _executions(dataset.info), dataset.episodes, dataset.video
        self.execution_starts = [episode.execution_start for episode in dataset.info.episodes]
        self.first_rows = list(accumulate((episode.length for episode in self.info.episodes), initial=0))
        self._target: _AnyLeRobot[Any] = target
        self._more_columns = partial(target.more_columns, dataset)
        self._task_indices = {task: index for index, task in enumerate(self.info.tasks)}

    def columns(self, episode: int) -> Columns:
        tables = self._target.arranged(self.episodes[episode].execution(), self.info.features)
        start = self.execution_starts[episode]
        steps = np.arange(len(tables), dtype=np.int64)
        return {
            columns.STATE: tables.state,
            columns.ACTION: tables.action,
            **{name: values[start:] for name, values in self._more_columns(episode).items()},
            **({columns.IS_VIDEO_DEMO: tables.is_video_demo} if self.info.features.has_video_demo else {}),
            columns.TIMESTAMP: tables.timestamps(self.info.fps),
            columns.FRAME_INDEX: steps,
            columns.EPISODE_INDEX: np.full_like(steps, episode),
            "index": steps + self.first_rows[episode],
            "task_index": np.full_like(steps, self._task_indices[self.info.episodes[episode].task]),
        }

    def data_file(self, episode: int) -> bytes:
        arrays = {
            name: text_array(values.tolist()) if _is_text(values) else number_array(values)
            for name, values in self.columns(episode).items()
        }
        return parquet_bytes([pa.Table.from_batches([record_batch(arrays)])])

    def statistics(self) -> dict[str, Statistics]:
        """Of the whole dataset, with those of state and action safe to normalise with."""
        return self._measured_whole | {column: each.safe for column, each in self.vectors.items()}

    def episode_statistics(self, episode: int) -> dict[str, Statistics]:
        own = self._measured(range(episode, episode + 1))
        return own | {column: each.of_episode(own[column]) for column, each in self.vectors.items()}

    @cached_property
    def vectors(self) -> dict[str, SafeStatistics]:
        """The statistics of state and action."""
        recorded, written = self.info.features, self._target.stored_schema(self.info.features)
        padding = {*written.state_names, *written.action_names} - {
            *recorded.state_names,
            *recorded.action_names,
        }
        names = {columns.STATE: written.state_names, columns.ACTION: written.action_names}
        return {
            column: SafeStatistics.of(names[column], self._measured_whole[column], padding)
            for column in names
        }

    @cached_property
    def _measured_whole(self) -> dict[str, Statistics]:
        return self._measured(range(len(self.episodes)))

    def _measured(self, episodes: range) -> dict[str, Statistics]:
        """Exact for the tables, quantiles included; over sampled frames for the cameras."""
        first, stop = self.first_rows[episodes.start], self.first_rows[episodes.stop]
        joined: Columns = {}
        histograms = np.zeros((len(self.info.features.cameras), 3, 256), np.int64)
        for episode in episodes:
            start = self.first_rows[episode] - first
            for name, values in self.columns(episode).items():
                if _is_text(values):
                    continue
                if name not in joined:
                    joined[name] = np.empty((stop - first, *values.shape[1:]), values.dtype)
                joined[name][start : start + len(values)] = values
            histograms += self.episodes[episode].histograms()
        return {name: exact_statistics(values) for name, values in joined.items()} | {
            self._target.image_key(camera.name): image_statistics(counts, camera.height * camera.width)
            for camera, counts in zip(self.info.features.cameras, histograms, strict=True)
        }

    def info_file(self, **of_version: Any) -> bytes:
        info = self.info
        content = {
            "codebase_version": self._target.hub_tag,
            "robot_type": info.features.robot_type,
            "total_episodes": len(info.episodes),
            "total_frames": info.rows,
            "total_tasks": len(info.tasks),
            "chunks_size": CHUNK_SIZE,
            "fps": info.fps,
            "splits": {"train": f"0:{len(info.episodes)}"},
            **of_version,
            "data_path": self._target.data_path,
            "video_path": self._target.video_path,
            "features": self._features(self._video),
        }
        return json_bytes(content)

    def _features(self, video: VideoSettings) -> dict[str, Any]:
        features = self._target.stored_schema(self.info.features)
        names = {columns.STATE: features.state_names, columns.ACTION: features.action_names}
        return {
            self._target.image_key(camera.name): _video_feature(camera, video) for camera in features.cameras
        } | {
            name: {
                "dtype": "string" if _is_text(values) else values.dtype.name,
                "shape": values.shape[1:] or [1],
                "names": names.get(name),
            }
            for name, values in self.columns(0).items()
        }


def json_bytes(content: Mapping[str, Any], indent: int | None = 2) -> bytes:
    return (json.dumps(content, indent=indent, default=np.ndarray.tolist) + "\n").encode()


def _is_text(values: NDArray[Any]) -> bool:
    return values.dtype.hasobject


def _video_feature(camera: Camera, video: VideoSettings) -> dict[str, Any]:
    return {
        "dtype": "video",
        "shape": list(camera.shape),
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": video.codec,
            "video.pix_fmt": pixel_format(camera),
            "video.fps": video.fps,
            "video.channels": 3,
            "video.g": video.keyframe_interval,
            "video.crf": video.crf,
            "has_audio": False,
            "is_depth_map": False,
        },
    }


def _episode_row_groups(tables: LeRobotTables) -> Iterator[pa.Table]:
    count = len(tables.episodes)
    for first in range(0, count, _EPISODES_PER_ROW_GROUP):
        indices = range(first, min(first + _EPISODES_PER_ROW_GROUP, count))
        yield pa.Table.from_pylist([_episode_row(tables, index) for index in indices])


def _episode_row(tables: LeRobotTables, index: int) -> dict[str, Any]:
    info, episode, slot = tables.info, tables.info.episodes[index], _slot(index)
    row: dict[str, Any] = {
        "episode_index": index,
        "tasks": [episode.task],
        "length": episode.length,
        **{f"data/{key}": value for key, value in slot.items()},
        "dataset_from_index": tables.first_rows[index],
        "dataset_to_index": tables.first_rows[index + 1],
    }
    start = tables.execution_starts[index]
    span = {"from_timestamp": start / info.fps, "to_timestamp": (start + episode.length) / info.fps}
    for camera in info.features.camera_names:
        row |= {f"videos/{columns.image(camera)}/{key}": value for key, value in (slot | span).items()}
    for feature, statistics in tables.episode_statistics(index).items():
        row |= {f"stats/{feature}/{name}": values.tolist() for name, values in statistics.items()}
    return row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}


def _tasks_table(tasks: Sequence[str]) -> pa.Table:
    # LeRobot reads the text from the pandas index. Without this metadata `item["task"]` is an integer.
    described = (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    pandas = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
            for name, kind, dtype in described
        ],
    }
    return pa.table(
        {"task_index": list(range(len(tasks))), "task": tasks}, metadata={"pandas": json.dumps(pandas)}
    )


def _episode_stats(tables: LeRobotTables, index: int) -> dict[str, Any]:
    stats = {
        feature: {name: statistics[name] for name in (*_V21_STATISTICS, "count")}
        for feature, statistics in tables.episode_statistics(index).items()
    }
    return {"episode_index": index, "stats": stats}


def _json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return b"".join(json_bytes(record, indent=None) for record in records)
