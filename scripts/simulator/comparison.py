"""Compares the conversion of a one-episode RoboMME file with that file. It imports nothing of robomme-data.

python comparison.py RECORDING OUT/NAME
"""

import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

RATE = 20
CAMERAS = ("front", "wrist")
LEAST_PSNR = 30

Columns = dict[str, Sequence[Any]]


class Recording:
    def __init__(self, episode: h5py.Group) -> None:
        self.number = int(episode.name.rpartition("_")[2])
        self.setup = episode["setup"]
        self.steps = [episode[f"timestep_{step}"] for step in range(len(episode) - 1)]
        self.goals = np.atleast_1d(self.setup["task_goal"].asstr()[()]).tolist()

    def values(self, key: str) -> Any:
        return np.array([step[key][()] for step in self.steps])

    def floats(self, key: str) -> Any:
        return self.values(key).astype(np.float32)

    def texts(self, key: str) -> list[str]:
        return [step[key][()].decode() for step in self.steps]

    def on_every_row(self, value: Any) -> list[Any]:
        return [value] * len(self.steps)


def shared_columns(recording: Recording) -> Columns:
    rows = np.arange(len(recording.steps))
    finger = recording.floats("obs/gripper_state")[:, :1]
    return {
        "observation.state": np.hstack([recording.floats("obs/joint_state"), finger]),
        "action": recording.floats("action/joint_action"),
        "is_video_demo": recording.values("info/is_video_demo"),
        "episode_index": recording.on_every_row(0),
        "frame_index": rows,
        "timestamp": (rows / RATE).astype(np.float32),
    }


def shard_columns(recording: Recording) -> Columns:
    columns = shared_columns(recording) | {
        "task": recording.on_every_row(recording.goals[0]),
        "observation.pose": recording.floats("obs/eef_state"),
        "action.pose": recording.floats("action/eef_action"),
        "observation.fingers": recording.floats("obs/gripper_state"),
        "observation.is_gripper_close": recording.values("obs/is_gripper_close"),
    }
    for camera in CAMERAS:
        intrinsics = recording.setup[f"{camera}_camera_intrinsic"][()].astype(np.float32)
        columns |= {
            f"observation.images.{camera}": recording.values(f"obs/{camera}_rgb"),
            f"observation.depth.{camera}": recording.values(f"obs/{camera}_depth")[..., 0].view(np.uint16),
            f"observation.intrinsics.{camera}": recording.on_every_row(intrinsics),
            f"observation.extrinsics.{camera}": recording.floats(f"obs/{camera}_camera_extrinsic").reshape(
                -1, 3, 4
            ),
        }
    return columns


def label_columns(recording: Recording) -> Columns:
    subgoals = [f"{kind}_subgoal{ending}" for kind in ("simple", "grounded") for ending in ("", "_online")]
    return {
        "episode_index": recording.on_every_row(0),
        "frame_index": range(len(recording.steps)),
        **{name: recording.texts(f"info/{name}") for name in subgoals},
        **{name: recording.values(f"info/{name}") for name in ("is_subgoal_boundary", "is_completed")},
        "choice_action": recording.texts("action/choice_action"),
        "waypoint_action": recording.values("action/waypoint_action"),
    }


def differences(file: Path, dataset: Path) -> list[str]:
    with h5py.File(file) as root:
        (episode,) = root.values()
        recording = Recording(episode)
        shard = pa.ipc.open_stream(_only(dataset, "data/*/*.arrow").read_bytes()).read_all()
        return [
            *_table_differences("shard", shard, shard_columns(recording)),
            *_lerobot_differences(recording, Path(f"{dataset}_lerobot")),
            *_analysis_differences(recording, Path(f"{dataset}_analysis")),
        ]


def _lerobot_differences(recording: Recording, folder: Path) -> Iterator[str]:
    length, task = len(recording.steps), recording.goals[0]
    rows = shared_columns(recording) | {"index": range(length), "task_index": recording.on_every_row(0)}
    yield from _table_differences("LeRobot rows", pq.read_table(_only(folder, "data/*/*.parquet")), rows)
    tasks = pq.read_table(folder / "meta/tasks.parquet")
    yield from _table_differences("LeRobot tasks", tasks, {"task_index": [0], "task": [task]})

    episode = {"tasks": [task], "length": length, "dataset_from_index": 0, "dataset_to_index": length}
    for camera in CAMERAS:
        key = f"videos/observation.images.{camera}"
        episode |= {f"{key}/from_timestamp": 0, f"{key}/to_timestamp": length / RATE}
        yield from _video_differences(_only(folder, f"{key}/*/*.mp4"), recording.values(f"obs/{camera}_rgb"))
    yield from _row_differences("LeRobot episodes", _only(folder, "meta/episodes/*/*.parquet"), episode)

    for column in ("observation.state", "action"):
        for name in ("min", "max", "mean", "std"):
            expected = getattr(np, name)(np.float64(rows[column]), axis=0)
            if not np.allclose(
                _exact_statistic(folder / "meta", column, name), expected, rtol=1e-5, atol=1e-6
            ):
                yield f"LeRobot statistics: the {name} of {column} differs"


def _exact_statistic(meta: Path, column: str, name: str) -> list[float]:
    """`stats.json` widens those of a dimension that hardly moves, and the exact ones are kept beside it."""
    files = {path.stem: json.loads(path.read_bytes()) for path in meta.glob("*.json")}
    dimensions = files["info"]["features"][column]["names"]
    exact = files.get("stats.widened", {}).get(column, {})
    written = zip(dimensions, files["stats"][column][name], strict=True)
    return [exact.get(dimension, {}).get(name, value) for dimension, value in written]


def _analysis_differences(recording: Recording, folder: Path) -> Iterator[str]:
    yield from _table_differences("steps", pq.read_table(folder / "steps.parquet"), label_columns(recording))
    is_video = recording.values("info/is_video_demo")
    episode = {
        "source_episode": recording.number,
        "seed": recording.setup["seed"][()],
        "difficulty": recording.setup["difficulty"].asstr()[()],
        "length": len(recording.steps),
        "execution_start": is_video.sum(),
        "task_goal": recording.goals,
    }
    yield from _row_differences("episodes", folder / "episodes.parquet", episode)
    segments = pq.read_table(folder / "segments.parquet").to_pylist()
    by_row = [segment for segment in segments for _ in range(segment["start"], segment["stop"])]
    expected = {
        "text": recording.texts("info/simple_subgoal"),
        "phase": np.where(is_video, "video", "execution"),
    }
    yield from _table_differences("segments", pa.Table.from_pylist(by_row).select(list(expected)), expected)


def _table_differences(name: str, table: pa.Table, expected: Columns) -> Iterator[str]:
    """A column that nothing is expected of counts too, so that none goes unchecked."""
    for column in sorted({*table.column_names} ^ {*expected}):
        yield f"{name}: {column} is {'missing' if column in expected else 'not expected'}"
    for column in sorted({*table.column_names} & {*expected}):
        yield from _column_differences(
            f"{name}: {column}", table[column].to_pylist(), expected[column], _is_same
        )


def _row_differences(name: str, file: Path, expected: dict[str, Any]) -> Iterator[str]:
    table = pq.read_table(file, columns=list(expected))
    yield from _table_differences(name, table, {column: [value] for column, value in expected.items()})


def _video_differences(file: Path, recorded: Any) -> Iterator[str]:
    """Video is lossy, and neighbouring frames are alike. So the whole must also fit no better one row off."""
    with av.open(str(file)) as container:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    name = f"LeRobot video: {file.parts[-3]}"
    yield from _column_differences(name, frames, recorded, lambda *pair: _psnr(*pair) >= LEAST_PSNR)
    if len(frames) == len(recorded):
        shifted = max(_psnr(frames[1:], recorded[:-1]), _psnr(frames[:-1], recorded[1:]))
        if shifted > _psnr(frames, recorded):
            yield f"{name} is one row off"


def _column_differences(
    name: str, found: Sequence[Any], expected: Sequence[Any], agree: Callable[[Any, Any], bool]
) -> Iterator[str]:
    if len(found) != len(expected):
        yield f"{name} has {len(found)} rows, not {len(expected)}"
    elif wrong := [row for row in range(len(found)) if not agree(found[row], expected[row])]:
        yield f"{name} differs in {len(wrong)} of {len(found)} rows, first in row {wrong[0]}"


def _is_same(found: Any, expected: Any) -> bool:
    if isinstance(found, dict):
        found = Image.open(io.BytesIO(found["bytes"]))
    return np.array_equal(found, expected, equal_nan=np.asarray(expected).dtype.kind == "f")


def _psnr(found: Any, expected: Any) -> float:
    error = np.mean(np.square(found.astype(np.float32) - expected))
    return float(10 * np.log10(255**2 / max(error, 1e-6)))


def _only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


if __name__ == "__main__":
    sys.exit("\n".join(differences(Path(sys.argv[1]), Path(sys.argv[2]))) or 0)
