"""This script compares a RoboMME file of one episode with its conversion.

    python comparison.py RECORDING OUT/NAME

It imports nothing from robomme-data, so it cannot share a mistake with the converter.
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
# On PatternLock's wrist camera, chroma subsampling alone gives 27 dB. Swapping red and blue gives 10 dB.
MIN_PSNR = 24

Columns = dict[str, Sequence[Any]]


class RecordedEpisode:
    """This reads the values of one recorded episode, with a row for each step."""

    def __init__(self, episode: h5py.Group) -> None:
        self.number = int(episode.name.removeprefix("/episode_"))
        self.setup = episode["setup"]
        length = len(episode) - 1  # Every member but `setup` is a step.
        self.steps = [episode[f"timestep_{step}"] for step in range(length)]
        self.goals = np.atleast_1d(self.setup["task_goal"].asstr()[()]).tolist()
        self.execution_start = int(self.read("info/is_video_demo").sum())

    def read(self, key: str) -> Any:
        """Read a key of every step, as it is stored."""
        return np.array([step[key][()] for step in self.steps])

    def read_floats(self, key: str) -> Any:
        """Read a key of every step as float32."""
        return self.read(key).astype(np.float32)

    def read_texts(self, key: str) -> list[str]:
        """Read a key of every step as text."""
        return [step[key][()].decode() for step in self.steps]

    def repeat(self, value: Any) -> list[Any]:
        """Repeat a value for every step."""
        return [value] * len(self.steps)


def _expect_shared_columns(recording: RecordedEpisode) -> Columns:
    rows = np.arange(len(recording.steps))
    finger = recording.read_floats("obs/gripper_state")[:, :1]
    return {
        "observation.state": np.hstack([recording.read_floats("obs/joint_state"), finger]),
        "action": recording.read_floats("action/joint_action"),
        "is_video_demo": recording.read("info/is_video_demo"),
        "episode_index": recording.repeat(0),
        "frame_index": rows,
        "timestamp": (rows / RATE).astype(np.float32),
    }


def _expect_shard_columns(recording: RecordedEpisode) -> Columns:
    columns = _expect_shared_columns(recording) | {
        "task": recording.repeat(recording.goals[0]),
        "observation.pose": recording.read_floats("obs/eef_state"),
        "action.pose": recording.read_floats("action/eef_action"),
        "observation.fingers": recording.read_floats("obs/gripper_state"),
        "observation.is_gripper_close": recording.read("obs/is_gripper_close"),
    }
    for camera in CAMERAS:
        intrinsics = recording.setup[f"{camera}_camera_intrinsic"][()].astype(np.float32)
        columns |= {
            f"observation.images.{camera}": recording.read(f"obs/{camera}_rgb"),
            f"observation.depth.{camera}": recording.read(f"obs/{camera}_depth")[..., 0].view(np.uint16),
            f"observation.intrinsics.{camera}": recording.repeat(intrinsics),
            f"observation.extrinsics.{camera}": recording.read_floats(
                f"obs/{camera}_camera_extrinsic"
            ).reshape(-1, 3, 4),
        }
    return columns


def _expect_label_columns(recording: RecordedEpisode) -> Columns:
    subgoals = ["simple_subgoal", "simple_subgoal_online", "grounded_subgoal", "grounded_subgoal_online"]
    return {
        "episode_index": recording.repeat(0),
        "frame_index": range(len(recording.steps)),
        **{name: recording.read_texts(f"info/{name}") for name in subgoals},
        **{name: recording.read(f"info/{name}") for name in ("is_subgoal_boundary", "is_completed")},
        "choice_action": recording.read_texts("action/choice_action"),
        "waypoint_action": recording.read("action/waypoint_action"),
    }


def find_differences(file: Path, dataset: Path) -> list[str]:
    """Describe each difference between a recording and the three folders of its dataset."""
    with h5py.File(file) as root:
        (episode,) = root.values()
        recording = RecordedEpisode(episode)
        shard = pa.ipc.open_stream(_find_one_file(dataset, "data/*/*.arrow").read_bytes()).read_all()
        return [
            *_compare_table("shard", shard, _expect_shard_columns(recording)),
            *_compare_lerobot(recording, Path(f"{dataset}_lerobot")),
            *_compare_analysis(recording, Path(f"{dataset}_analysis")),
        ]


def _expect_lerobot_rows(recording: RecordedEpisode) -> Columns:
    """A LeRobot folder has no rows for the video demonstration, and counts the other rows from 0."""
    all_steps = _expect_shared_columns(recording)
    execution = {column: values[recording.execution_start :] for column, values in all_steps.items()}
    length = len(recording.steps) - recording.execution_start
    return execution | {
        "frame_index": range(length),
        "timestamp": all_steps["timestamp"][:length],
        "index": range(length),
        "task_index": [0] * length,
    }


def _compare_lerobot(recording: RecordedEpisode, folder: Path) -> Iterator[str]:
    task = recording.goals[0]
    rows = _expect_lerobot_rows(recording)
    length = len(rows["index"])
    yield from _compare_table("LeRobot rows", pq.read_table(_find_one_file(folder, "data/*/*.parquet")), rows)
    tasks = pq.read_table(folder / "meta/tasks.parquet")
    yield from _compare_table("LeRobot tasks", tasks, {"task_index": [0], "task": [task]})

    # The videos hold every step, so the rows begin in the middle of them.
    episode = {"tasks": [task], "length": length, "dataset_from_index": 0, "dataset_to_index": length}
    for camera in CAMERAS:
        key = f"videos/observation.images.{camera}"
        episode[f"{key}/from_timestamp"] = recording.execution_start / RATE
        episode[f"{key}/to_timestamp"] = len(recording.steps) / RATE
        video = _find_one_file(folder, f"{key}/*/*.mp4")
        yield from _compare_video(video, recording.read(f"obs/{camera}_rgb"))
    yield from _compare_row("LeRobot episodes", _find_one_file(folder, "meta/episodes/*/*.parquet"), episode)

    yield from _compare_statistics(rows, folder / "meta")
    if recording.execution_start > 0:
        yield from _compare_demonstration(recording, folder / "meta/video_demos.parquet")


def _compare_demonstration(recording: RecordedEpisode, file: Path) -> Iterator[str]:
    all_steps = _expect_shared_columns(recording)
    columns = ("observation.state", "action", "episode_index", "frame_index")
    expected = {column: all_steps[column][: recording.execution_start] for column in columns}
    yield from _compare_table("LeRobot demonstration", pq.read_table(file), expected)


def _compare_statistics(rows: Columns, meta: Path) -> Iterator[str]:
    for column in ("observation.state", "action"):
        for name in ("min", "max", "mean", "std"):
            expected = getattr(np, name)(np.float64(rows[column]), axis=0)
            written = _read_exact_statistic(meta, column, name)
            if not np.allclose(written, expected, rtol=1e-5, atol=1e-6):
                yield f"LeRobot statistics: the {name} of {column} differs"


def _read_exact_statistic(meta: Path, column: str, name: str) -> list[float]:
    """Read a statistic. `stats.json` gives a still dimension a minimum range, so undo that change."""
    files = {path.stem: json.loads(path.read_bytes()) for path in meta.glob("*.json")}
    dimensions = files["info"]["features"][column]["names"]
    exact = files.get("stats.widened", {}).get(column, {})
    written = zip(dimensions, files["stats"][column][name], strict=True)
    return [exact.get(dimension, {}).get(name, value) for dimension, value in written]


def _compare_analysis(recording: RecordedEpisode, folder: Path) -> Iterator[str]:
    yield from _compare_table(
        "steps", pq.read_table(folder / "steps.parquet"), _expect_label_columns(recording)
    )
    episode = {
        "source_episode": recording.number,
        "seed": recording.setup["seed"][()],
        "difficulty": recording.setup["difficulty"].asstr()[()],
        "length": len(recording.steps),
        "execution_start": recording.execution_start,
        "task_goal": recording.goals,
    }
    yield from _compare_row("episodes", folder / "episodes.parquet", episode)
    yield from _compare_segments(recording, folder / "segments.parquet")


def _compare_segments(recording: RecordedEpisode, file: Path) -> Iterator[str]:
    """Compare the segments' texts. Their phases come from the task spec, and not from the recording."""
    segments = pq.read_table(file).to_pylist()
    texts = []
    for segment in segments:
        texts += [segment["text"]] * (segment["stop"] - segment["start"])
    yield from _compare_column("segments: text", texts, recording.read_texts("info/simple_subgoal"), _is_same)
    if not any(segment["start"] == recording.execution_start for segment in segments):
        yield "segments: none starts where the execution does"


def _compare_table(name: str, table: pa.Table, expected: Columns) -> Iterator[str]:
    """Compare every column. An unexpected column is a difference too, so that none goes unchecked."""
    for column in sorted({*table.column_names} ^ {*expected}):
        yield f"{name}: {column} is {'missing' if column in expected else 'not expected'}"
    for column in sorted({*table.column_names} & {*expected}):
        yield from _compare_column(f"{name}: {column}", table[column].to_pylist(), expected[column], _is_same)


def _compare_row(name: str, file: Path, expected: dict[str, Any]) -> Iterator[str]:
    table = pq.read_table(file, columns=list(expected))
    yield from _compare_table(name, table, {column: [value] for column, value in expected.items()})


def _compare_video(file: Path, recorded: Any) -> Iterator[str]:
    """Compare each frame, and check that the video does not fit better when shifted by one step.

    Video is lossy and neighbouring frames are alike, so the first check alone would miss a shift.
    """
    with av.open(str(file)) as container:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    name = f"LeRobot video: {file.parts[-3]}"
    yield from _compare_column(name, frames, recorded, lambda *pair: _compute_psnr(*pair) >= MIN_PSNR)
    if len(frames) == len(recorded):
        shifted = max(_compute_psnr(frames[1:], recorded[:-1]), _compute_psnr(frames[:-1], recorded[1:]))
        if shifted > _compute_psnr(frames, recorded):
            yield f"{name} is one row off"


def _compare_column(
    name: str, actual: Sequence[Any], expected: Sequence[Any], is_match: Callable[[Any, Any], bool]
) -> Iterator[str]:
    if len(actual) != len(expected):
        yield f"{name} has {len(actual)} rows, not {len(expected)}"
        return
    wrong = [row for row in range(len(actual)) if not is_match(actual[row], expected[row])]
    if wrong:
        yield f"{name} differs in {len(wrong)} of {len(actual)} rows, first in row {wrong[0]}"


def _is_same(actual: Any, expected: Any) -> bool:
    if isinstance(actual, dict):
        actual = Image.open(io.BytesIO(actual["bytes"]))
    return np.array_equal(actual, expected, equal_nan=np.asarray(expected).dtype.kind == "f")


def _compute_psnr(actual: Any, expected: Any) -> float:
    error = np.mean(np.square(actual.astype(np.float32) - expected))
    return float(10 * np.log10(255**2 / max(error, 1e-6)))


def _find_one_file(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


if __name__ == "__main__":
    recording_path, dataset_path = map(Path, sys.argv[1:])
    differences = find_differences(recording_path, dataset_path)
    if differences:
        sys.exit("\n".join(differences))
