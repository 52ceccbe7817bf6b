"""LeRobot v2.1: the tables and videos of v3.0 under other names, described in JSON lines."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from robomme_data.core import paths
from robomme_data.media.video_settings import VideoSettings
from robomme_data.writers.encoded import FolderFiles
from robomme_data.writers.lerobot_tables import LeRobotTables, json_bytes
from robomme_data.writers.safe_statistics import widened_file

_STATISTICS = ("min", "max", "mean", "std")  # v2.1 knows no quantiles


def lerobot_v21_files(tables: LeRobotTables, video: VideoSettings) -> FolderFiles:
    info, count = tables.info, len(tables.episodes)
    for index, episode in enumerate(tables.episodes):
        yield paths.lerobot_v21_data(index), tables.data_file(index)
        for camera, file in episode.videos.items():
            yield paths.lerobot_v21_video(index, tables.dialect.image_key(camera)), file
    tasks = ({"task_index": index, "task": task} for index, task in enumerate(info.tasks))
    episodes = (
        {"episode_index": index, "tasks": [episode.task], "length": episode.length}
        for index, episode in enumerate(info.episodes)
    )
    yield "meta/tasks.jsonl", _json_lines(tasks)
    yield "meta/episodes.jsonl", _json_lines(episodes)
    yield "meta/episodes_stats.jsonl", _json_lines(_episode_stats(tables, index) for index in range(count))
    yield from widened_file("meta/episodes_stats", tables.vectors, _STATISTICS)
    layout = {
        "total_videos": count * len(info.features.cameras),
        "total_chunks": math.ceil(count / paths.CHUNK_SIZE),
        "data_path": paths.LEROBOT_V21_DATA,
        "video_path": paths.LEROBOT_V21_VIDEO,
    }
    yield paths.LEROBOT_INFO, tables.info_file("v2.1", video, **layout)


def _episode_stats(tables: LeRobotTables, index: int) -> dict[str, Any]:
    stats = {
        feature: {name: statistics[name] for name in (*_STATISTICS, "count")}
        for feature, statistics in tables.episode_statistics(index).items()
    }
    return {"episode_index": index, "stats": stats}


def _json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return b"".join(json_bytes(record, indent=None) for record in records)
