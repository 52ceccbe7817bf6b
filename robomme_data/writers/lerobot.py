"""LeRobot v3.0, with one Parquet file per episode and one MP4 per episode and camera.

Joined videos would pass 1,024 s, where the float32 time lookup of LeRobot up to 0.6.1 misses frames.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from robomme_data.core import columns, paths
from robomme_data.core.manifest import DatasetInfo
from robomme_data.core.statistics import STATISTIC_NAMES
from robomme_data.media.video_settings import VideoSettings
from robomme_data.writers.encoded import EncodedEpisode, FolderFiles
from robomme_data.writers.lerobot_tables import LeRobotTables, json_bytes
from robomme_data.writers.parquet import parquet_bytes
from robomme_data.writers.safe_statistics import widened_file

_EPISODES_PER_ROW_GROUP = 250
_LAYOUT = {
    "data_files_size_in_mb": 100,
    "video_files_size_in_mb": 200,
    "data_path": paths.LEROBOT_DATA,
    "video_path": paths.LEROBOT_VIDEO,
}


def lerobot_files(info: DatasetInfo, episodes: Sequence[EncodedEpisode], video: VideoSettings) -> FolderFiles:
    tables = LeRobotTables(info, episodes)
    for index, episode in enumerate(episodes):
        yield paths.lerobot_data(index), tables.data_file(index)
        for camera, file in episode.videos.items():
            yield paths.lerobot_video(index, camera), file
    yield "meta/episodes/chunk-000/file-000.parquet", parquet_bytes(_episode_row_groups(tables))
    yield "meta/tasks.parquet", parquet_bytes([_tasks_table(info.tasks)])
    yield "meta/stats.json", json_bytes(tables.statistics())
    yield from widened_file("meta/stats", tables.vectors, STATISTIC_NAMES)
    yield paths.LEROBOT_INFO, tables.info_file("v3.0", video, **_LAYOUT)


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
