"""The peer: a plain loop over h5py, or over a `LeRobotDataset`, into LeRobot's own writer.

python lerobot_writer.py SOURCE OUT default|streaming|parallel [EPISODES]

It prints the seconds that the work took, without its imports.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import simplejpeg
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

NAME = "benchmark/peer"

Episode = tuple[Path, str]  # a file and a group in it, or a LeRobot folder and an episode
Rows = Iterator[dict[str, Any]]


def recall_rows(file: h5py.File) -> Rows:
    order = "BGR" if "source_format" in file.attrs else "RGB"
    names = [f"{side}_{part}_joint_states" for side in ("left", "right") for part in ("arm", "ee")]
    state, action = (
        np.hstack([file[f"{group}/{name}"][()] for name in names]) for group in ("state", "action")
    )
    cameras = {f"observation.images.{name}": group["colors"] for name, group in file["vision"].items()}
    for row in range(len(state)):
        frames = {key: simplejpeg.decode_jpeg(colors[row], order) for key, colors in cameras.items()}
        yield {"observation.state": state[row], "action": action[row], **frames}


def robomme_rows(episode: h5py.Group) -> Rows:
    for row in range(len(episode) - 1):
        step = episode[f"timestep_{row}"]
        yield {
            "observation.state": np.float32([*step["obs/joint_state"][()], step["obs/gripper_state"][0]]),
            "action": step["action/joint_action"][()].astype(np.float32),
            **{
                f"observation.images.{camera}": step[f"obs/{camera}_rgb"][()] for camera in ("front", "wrist")
            },
        }


def lerobot_rows(root: Path, episode: int) -> Rows:
    dataset = LeRobotDataset(NAME, root, episodes=[episode], return_uint8=True)
    for row in map(dataset.__getitem__, range(len(dataset))):
        frames = {key: row[key].permute(1, 2, 0).numpy() for key in dataset.meta.video_keys}
        yield {
            "observation.state": row["observation.state"].numpy(),
            "action": row["action"].numpy(),
            **frames,
        }


def rows_of(path: Path, group: str) -> Rows:
    if path.is_dir():
        yield from lerobot_rows(path, int(group))
        return
    with h5py.File(path) as file:
        yield from recall_rows(file) if "vision" in file else robomme_rows(file[group])


def episodes(source: Path) -> list[Episode]:
    if (source / "meta/info.json").exists():
        return [(source, str(episode)) for episode in range(LeRobotDataset(NAME, source).num_episodes)]
    found = [(path, "/") for path in sorted(source.glob("data/*.hdf5"))]
    for path in sorted(source.glob("*.h5")):
        with h5py.File(path) as file:
            found += [(path, group) for group in file]
    return found


def feature(value: Any) -> dict[str, Any]:
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": "float32", "shape": value.shape, "names": None}


def write(chosen: list[Episode], out: Path, options: dict[str, Any]) -> None:
    dataset = None
    for path, group in chosen:
        for row in rows_of(path, group):
            if dataset is None:
                features = {key: feature(value) for key, value in row.items()}
                dataset = LeRobotDataset.create(NAME, 15, features, root=out, **options)
            dataset.add_frame(row | {"task": "benchmark"})
        assert dataset is not None
        dataset.save_episode()
    assert dataset is not None
    dataset.finalize()


def write_on_every_core(chosen: list[Episode], out: Path, options: dict[str, Any]) -> None:
    """One writer cannot keep the cores busy, so each writes a dataset, and LeRobot's own tool joins them."""
    count = min(len(os.sched_getaffinity(0)), len(chosen))
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        parts = [Path(scratch, str(part)) for part in range(count)]
        with ProcessPoolExecutor(count, get_context("fork")) as pool:  # so that torch is imported once
            list(pool.map(write, [chosen[part::count] for part in range(count)], parts, [options] * count))
        aggregate_datasets([NAME] * count, NAME, parts, out, concatenate_videos=False, concatenate_data=False)


def main(source: Path, out: Path, setting: str, count: int | None = None) -> None:
    started = time.perf_counter()
    # Every frame is a keyframe, which costs the writer nothing and is the quickest to read at random.
    encoder = RGBEncoderConfig(vcodec="h264", preset="ultrafast", g=1, fast_decode=1)
    fast = {
        "streaming_encoding": True,
        "encoder_drop_on_full": False,
        "encoder_threads": 1,
        "rgb_encoder": encoder,
    }
    writer = write_on_every_core if setting == "parallel" else write
    writer(episodes(source)[:count], out, {} if setting == "default" else fast)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:]))
