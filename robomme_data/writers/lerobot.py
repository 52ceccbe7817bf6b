"""LeRobot v3.0, with one Parquet file per episode and one MP4 per episode and camera.

Joined videos would pass 1,024 s, where LeRobot's float32 time lookup starts to miss frames.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns, paths
from robomme_data.core.features import Camera
from robomme_data.core.manifest import DatasetInfo
from robomme_data.core.statistics import Statistics, exact_statistics, image_statistics
from robomme_data.media.video_settings import VideoSettings, pixel_format
from robomme_data.writers.arrow_columns import number_array, record_batch
from robomme_data.writers.encoded import EncodedEpisode, FolderFiles
from robomme_data.writers.parquet import parquet_bytes

_EPISODES_PER_ROW_GROUP = 250
_INDEX_COLUMNS = (columns.FRAME_INDEX, columns.EPISODE_INDEX, "index", "task_index")

Columns = dict[str, NDArray[Any]]


class LeRobotTables:
    """The numeric columns of a LeRobot data set and their statistics, an episode at a time."""

    def __init__(self, info: DatasetInfo, episodes: Sequence[EncodedEpisode]) -> None:
        self.info = info
        self.episodes = episodes
        self.first_rows = list(accumulate((episode.length for episode in info.episodes), initial=0))
        self._task_indices = {task: index for index, task in enumerate(info.tasks)}

    def columns(self, episode: int) -> Columns:
        tables = self.episodes[episode].tables()
        steps = np.arange(len(tables), dtype=np.int64)
        return {
            columns.STATE: tables.state,
            columns.ACTION: tables.action,
            **({columns.IS_VIDEO_DEMO: tables.is_video_demo} if self.info.features.has_video_demo else {}),
            columns.TIMESTAMP: tables.timestamps(self.info.fps),
            columns.FRAME_INDEX: steps,
            columns.EPISODE_INDEX: np.full_like(steps, episode),
            "index": steps + self.first_rows[episode],
            "task_index": np.full_like(steps, self._task_indices[self.info.episodes[episode].task]),
        }

    def data_file(self, episode: int) -> bytes:
        arrays = {name: number_array(values) for name, values in self.columns(episode).items()}
        return parquet_bytes([pa.Table.from_batches([record_batch(arrays)])])

    def statistics(self, episodes: range) -> dict[str, Statistics]:
        """Exact for the tables, quantiles included; over sampled frames for the cameras."""
        first, stop = self.first_rows[episodes.start], self.first_rows[episodes.stop]
        joined: Columns = {}
        histograms = np.zeros((len(self.info.features.cameras), 3, 256), np.int64)
        for episode in episodes:
            start = self.first_rows[episode] - first
            for name, values in self.columns(episode).items():
                if name not in joined:
                    joined[name] = np.empty((stop - first, *values.shape[1:]), values.dtype)
                joined[name][start : start + len(values)] = values
            histograms += self.episodes[episode].histograms()
        return {name: exact_statistics(values) for name, values in joined.items()} | {
            columns.image(camera.name): image_statistics(counts, camera.height * camera.width)
            for camera, counts in zip(self.info.features.cameras, histograms, strict=True)
        }


def lerobot_files(info: DatasetInfo, episodes: Sequence[EncodedEpisode], video: VideoSettings) -> FolderFiles:
    tables = LeRobotTables(info, episodes)
    for index, episode in enumerate(episodes):
        yield paths.lerobot_data(index), tables.data_file(index)
        for camera, file in episode.videos.items():
            yield paths.lerobot_video(index, camera), file
    yield "meta/episodes/chunk-000/file-000.parquet", parquet_bytes(_episode_row_groups(tables))
    yield "meta/tasks.parquet", parquet_bytes([_tasks_table(info.tasks)])
    yield "meta/stats.json", json_bytes(tables.statistics(range(len(episodes))))
    yield paths.LEROBOT_INFO, json_bytes(_info(info, video))


def json_bytes(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, default=np.ndarray.tolist) + "\n").encode()


def _episode_row_groups(tables: LeRobotTables) -> Iterator[pa.Table]:
    count = len(tables.episodes)
    for first in range(0, count, _EPISODES_PER_ROW_GROUP):
        indices = range(first, min(first + _EPISODES_PER_ROW_GROUP, count))
        yield pa.Table.from_pylist([_episode_row(tables, index) for index in indices])


def _episode_row(tables: LeRobotTables, index: int) -> dict[str, Any]:
    info, episode, slot = tables.info, tables.info.episodes[index], paths.lerobot_slot(index)
    row: dict[str, Any] = {
        "episode_index": index,
        "tasks": [episode.task],
        "length": episode.length,
        **{f"data/{key}": value for key, value in slot.items()},
        "dataset_from_index": tables.first_rows[index],
        "dataset_to_index": tables.first_rows[index + 1],
    }
    span = {"from_timestamp": 0.0, "to_timestamp": episode.length / info.fps}
    for camera in info.features.camera_names:
        row |= {f"videos/{columns.image(camera)}/{key}": value for key, value in (slot | span).items()}
    for feature, statistics in tables.statistics(range(index, index + 1)).items():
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


def _info(info: DatasetInfo, video: VideoSettings) -> dict[str, Any]:
    return {
        "codebase_version": "v3.0",
        "robot_type": info.features.robot_type,
        "total_episodes": len(info.episodes),
        "total_frames": info.rows,
        "total_tasks": len(info.tasks),
        "chunks_size": paths.CHUNK_SIZE,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": info.fps,
        "splits": {"train": f"0:{len(info.episodes)}"},
        "data_path": paths.LEROBOT_DATA,
        "video_path": paths.LEROBOT_VIDEO,
        "features": lerobot_features(info, video),
    }


def lerobot_features(info: DatasetInfo, video: VideoSettings) -> dict[str, Any]:
    def vector(names: Sequence[str]) -> dict[str, Any]:
        return {"dtype": "float32", "shape": [len(names)], "names": list(names)}

    def scalar(dtype: str) -> dict[str, Any]:
        return {"dtype": dtype, "shape": [1], "names": None}

    features = info.features
    return {
        **{columns.image(camera.name): _video_feature(camera, video) for camera in features.cameras},
        columns.STATE: vector(features.state_names),
        columns.ACTION: vector(features.action_names),
        **({columns.IS_VIDEO_DEMO: scalar("bool")} if features.has_video_demo else {}),
        columns.TIMESTAMP: scalar("float32"),
        **{name: scalar("int64") for name in _INDEX_COLUMNS},
    }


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
