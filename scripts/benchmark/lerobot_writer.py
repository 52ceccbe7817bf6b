"""The peer of `convert`: a plain loop that feeds LeRobot's own writer from HDF5 or from a LeRobot dataset.

    python lerobot_writer.py SOURCE OUT default|streaming|fastest [EPISODES]

`fastest` is `streaming` in one process for each core. The script prints the seconds that the work took,
without its imports.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import simplejpeg
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

NAME = "benchmark/peer"
STREAMING = {
    "streaming_encoding": True,
    "encoder_drop_on_full": False,
    "encoder_threads": 1,
    # Every frame is a keyframe, which costs the writer nothing and is the quickest to read at random.
    "rgb_encoder": RGBEncoderConfig(vcodec="h264", preset="ultrafast", g=1, fast_decode=1),
}

Row = dict[str, Any]


class Episode(NamedTuple):
    """An HDF5 file and a group in it, or a LeRobot folder and an episode's index."""

    path: Path
    name: str


def list_episodes(source: Path) -> list[Episode]:
    """Return the episodes of a LeRobot dataset, an RMBench collection or a folder of RoboMME's files."""
    if (source / "meta/info.json").exists():
        return [Episode(source, str(index)) for index in range(LeRobotDataset(NAME, source).num_episodes)]
    episodes = [Episode(path, "/") for path in sorted(source.glob("data/*.hdf5"))]
    for path in sorted(source.glob("*.h5")):
        with h5py.File(path) as file:
            episodes += [Episode(path, group) for group in file]
    return episodes


def read_rows(episode: Episode) -> Iterator[Row]:
    """Yield each step's state, action and decoded frames."""
    if episode.path.is_dir():
        yield from _read_lerobot_rows(episode.path, int(episode.name))
        return
    with h5py.File(episode.path) as file:
        if "vision" in file:
            yield from _read_rmbench_rows(file)
        else:
            yield from _read_robomme_rows(file[episode.name])


def _read_rmbench_rows(file: h5py.File) -> Iterator[Row]:
    names = [f"{side}_{part}_joint_states" for side in ("left", "right") for part in ("arm", "ee")]
    states = np.hstack([file[f"state/{name}"][()] for name in names])
    actions = np.hstack([file[f"action/{name}"][()] for name in names])
    cameras = {f"observation.images.{name}": group["colors"] for name, group in file["vision"].items()}
    for step in range(len(states)):
        frames = {key: simplejpeg.decode_jpeg(jpegs[step]) for key, jpegs in cameras.items()}
        yield {"observation.state": states[step], "action": actions[step], **frames}


def _read_robomme_rows(episode: h5py.Group) -> Iterator[Row]:
    for step in range(len(episode) - 1):
        group = episode[f"timestep_{step}"]
        yield {
            "observation.state": np.float32([*group["obs/joint_state"][()], group["obs/gripper_state"][0]]),
            "action": group["action/joint_action"][()].astype(np.float32),
            "observation.images.front": group["obs/front_rgb"][()],
            "observation.images.wrist": group["obs/wrist_rgb"][()],
        }


def _read_lerobot_rows(folder: Path, episode: int) -> Iterator[Row]:
    dataset = LeRobotDataset(NAME, folder, episodes=[episode], return_uint8=True)
    for step in range(len(dataset)):
        row = dataset[step]
        frames = {key: row[key].permute(1, 2, 0).numpy() for key in dataset.meta.video_keys}
        yield {
            "observation.state": row["observation.state"].numpy(),
            "action": row["action"].numpy(),
            **frames,
        }


def _describe_feature(value: np.ndarray) -> dict[str, Any]:
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": "float32", "shape": value.shape, "names": None}


def write_dataset(episodes: list[Episode], out: Path, options: dict[str, Any]) -> None:
    """Write the episodes with one LeRobot writer."""
    dataset = None
    for episode in episodes:
        for row in read_rows(episode):
            if dataset is None:
                features = {key: _describe_feature(value) for key, value in row.items()}
                dataset = LeRobotDataset.create(NAME, 15, features, root=out, **options)
            dataset.add_frame(row | {"task": "benchmark"})
        dataset.save_episode()
    dataset.finalize()


def write_on_every_core(episodes: list[Episode], out: Path) -> None:
    """Write one dataset on each core, and join them. One writer cannot keep the cores busy."""
    count = min(len(os.sched_getaffinity(0)), len(episodes))
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        folders = [Path(scratch, str(number)) for number in range(count)]
        shares = [episodes[number::count] for number in range(count)]
        with ProcessPoolExecutor(count, get_context("fork")) as pool:  # so that torch is imported once
            list(pool.map(write_dataset, shares, folders, [STREAMING] * count))
        aggregate_datasets(
            [NAME] * count, NAME, folders, out, concatenate_videos=False, concatenate_data=False
        )


def main(source: str, out: str, setting: str, count: str | None = None) -> None:
    started = time.perf_counter()
    episodes = list_episodes(Path(source))
    if count:
        episodes = episodes[: int(count)]
    if setting == "fastest":
        write_on_every_core(episodes, Path(out))
    else:
        write_dataset(episodes, Path(out), STREAMING if setting == "streaming" else {})
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
