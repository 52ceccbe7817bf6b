"""The files in the `meta/` directory of a LeRobot folder. v3.0 has Parquet files, and v2.1 has JSON lines."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from robomme_data.core import columns
from robomme_data.core.episode import Camera
from robomme_data.core.media.video_settings import VideoSettings, choose_pixel_format
from robomme_data.storage.formats.arrays import encode_parquet
from robomme_data.storage.formats.lerobot_tables import LeRobotTables, is_text
from robomme_data.storage.formats.target import CHUNK_SIZE

V21_STATISTICS = ("min", "max", "mean", "std")  # Version 2.1 has no quantiles.

_EPISODES_PER_ROW_GROUP = 250


def encode_json(content: Mapping[str, Any], indent: int | None = 2) -> bytes:
    """Return `content` as JSON with a final newline. NumPy arrays become lists."""
    return (json.dumps(content, indent=indent, default=np.ndarray.tolist) + "\n").encode()


def build_info_json(tables: LeRobotTables, **version_fields: int) -> bytes:
    """Return `meta/info.json`. The `version_fields` are those that only one version of LeRobot has."""
    info = tables.info
    content = {
        "codebase_version": tables.target.hub_tag,
        "robot_type": tables.schema.robot_type,
        "total_episodes": len(info.episodes),
        "total_frames": info.rows,
        "total_tasks": len(info.tasks),
        "chunks_size": CHUNK_SIZE,
        "fps": info.fps,
        "splits": {"train": f"0:{len(info.episodes)}"},
        **version_fields,
        "data_path": tables.target.data_path,
        "video_path": tables.target.video_path,
        "features": _describe_columns(tables),
    }
    return encode_json(content)


def _describe_columns(tables: LeRobotTables) -> dict[str, Any]:
    described = {}
    for camera in tables.schema.cameras:
        described[tables.target.name_image_key(camera.name)] = _describe_video(camera, tables.video)

    dimension_names = {columns.STATE: tables.schema.state_names, columns.ACTION: tables.schema.action_names}
    for name, values in tables.build_columns(0).items():
        described[name] = {
            "dtype": "string" if is_text(values) else values.dtype.name,
            "shape": values.shape[1:] or [1],
            "names": dimension_names.get(name),
        }
    return described


def _describe_video(camera: Camera, video: VideoSettings) -> dict[str, Any]:
    return {
        "dtype": "video",
        "shape": list(camera.shape),
        "names": ["height", "width", "channels"],
        "info": {
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": video.codec,
            "video.pix_fmt": choose_pixel_format(camera),
            "video.fps": video.fps,
            "video.channels": 3,
            "video.g": video.keyframe_interval,
            "video.crf": video.crf,
            "has_audio": False,
            "is_depth_map": False,
        },
    }


def build_episodes_parquet(tables: LeRobotTables) -> bytes:
    """Return the episode table of v3.0, which has each episode's files, time span and statistics."""
    return encode_parquet(_build_episode_row_groups(tables))


def _build_episode_row_groups(tables: LeRobotTables) -> Iterator[pa.Table]:
    indices = range(len(tables.episodes))
    for first in indices[::_EPISODES_PER_ROW_GROUP]:
        group = indices[first : first + _EPISODES_PER_ROW_GROUP]
        yield pa.Table.from_pylist([_build_episode_row(tables, index) for index in group])


def _build_episode_row(tables: LeRobotTables, index: int) -> dict[str, Any]:
    episode = tables.info.episodes[index]
    chunk_index, file_index = divmod(index, CHUNK_SIZE)
    row: dict[str, Any] = {
        "episode_index": index,
        "tasks": [episode.task],
        "length": episode.length,
        "data/chunk_index": chunk_index,
        "data/file_index": file_index,
        "dataset_from_index": tables.first_rows[index],
        "dataset_to_index": tables.first_rows[index + 1],
    }
    first_frame = tables.execution_starts[index]
    for camera in tables.schema.camera_names:
        prefix = f"videos/{columns.image(camera)}"
        row[f"{prefix}/chunk_index"] = chunk_index
        row[f"{prefix}/file_index"] = file_index
        row[f"{prefix}/from_timestamp"] = first_frame / tables.info.fps
        row[f"{prefix}/to_timestamp"] = (first_frame + episode.length) / tables.info.fps
    for column, statistics in tables.compute_episode_statistics(index).items():
        for name, values in statistics.items():
            row[f"stats/{column}/{name}"] = values.tolist()
    row["meta/episodes/chunk_index"] = 0
    row["meta/episodes/file_index"] = 0
    return row


def build_tasks_parquet(instructions: Sequence[str]) -> bytes:
    """Return the task table of v3.0, which gives the instruction for each `task_index`."""
    # LeRobot reads the instruction from the pandas index. Without this metadata, `item["task"]` is a number.
    pandas_metadata = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [
            _describe_for_pandas("task_index", pandas_type="int64", numpy_type="int64"),
            _describe_for_pandas("task", pandas_type="unicode", numpy_type="object"),
        ],
    }
    values = {"task_index": list(range(len(instructions))), "task": instructions}
    return encode_parquet([pa.table(values, metadata={"pandas": json.dumps(pandas_metadata)})])


def _describe_for_pandas(name: str, pandas_type: str, numpy_type: str) -> dict[str, str | None]:
    return {
        "name": name,
        "field_name": name,
        "pandas_type": pandas_type,
        "numpy_type": numpy_type,
        "metadata": None,
    }


def build_tasks_jsonl(instructions: Sequence[str]) -> bytes:
    """Return the task list of v2.1, which gives the instruction for each `task_index`."""
    return _join_json_lines({"task_index": index, "task": text} for index, text in enumerate(instructions))


def build_episodes_jsonl(tables: LeRobotTables) -> bytes:
    """Return the episode list of v2.1."""
    return _join_json_lines(
        {"episode_index": index, "tasks": [episode.task], "length": episode.length}
        for index, episode in enumerate(tables.info.episodes)
    )


def build_episode_statistics_jsonl(tables: LeRobotTables) -> bytes:
    """Return the statistics of v2.1. It stores them only for each episode, and pools them when it loads."""
    return _join_json_lines(_build_statistics_line(tables, index) for index in range(len(tables.episodes)))


def _build_statistics_line(tables: LeRobotTables, index: int) -> dict[str, Any]:
    by_column = {}
    for column, statistics in tables.compute_episode_statistics(index).items():
        by_column[column] = {name: statistics[name] for name in (*V21_STATISTICS, "count")}
    return {"episode_index": index, "stats": by_column}


def _join_json_lines(lines: Iterable[Mapping[str, Any]]) -> bytes:
    return b"".join(encode_json(line, indent=None) for line in lines)
