"""The peer: a plain h5py loop into LeRobot's own writer.

python lerobot_writer.py SOURCE OUT default|streaming|fastest
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import simplejpeg
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

# With its default queue of 30, the streaming writer drops frames.
_STREAMING = {"streaming_encoding": True, "encoder_queue_maxsize": 4000}
SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "streaming": _STREAMING,
    "fastest": _STREAMING | {"rgb_encoder": RGBEncoderConfig(vcodec="h264", preset="ultrafast")},
}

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


def episodes(source: Path) -> Iterator[Rows]:
    for path in sorted([*source.glob("data/*.hdf5"), *source.glob("*.h5")]):
        with h5py.File(path) as file:
            yield from [recall_rows(file)] if "vision" in file else map(robomme_rows, file.values())


def feature(value: Any) -> dict[str, Any]:
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": "float32", "shape": value.shape, "names": None}


def main(source: Path, out: Path, setting: str) -> None:
    dataset = None
    for rows in episodes(source):
        first = next(rows)
        if dataset is None:
            features = {key: feature(value) for key, value in first.items()}
            dataset = LeRobotDataset.create("benchmark/peer", 15, features, root=out, **SETTINGS[setting])
        for row in chain([first], rows):
            dataset.add_frame(row | {"task": "benchmark"})
        dataset.save_episode()
    assert dataset is not None
    dataset.finalize()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
