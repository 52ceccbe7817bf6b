"""Counting the images of a source and of what a writer made of it, and measuring the video's quality."""

import json
from itertools import islice
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import simplejpeg

_PSNR_ROWS = 730


def count_source_images(source: Path) -> list[int]:
    """Return the number of images in each episode. A LeRobot dataset's episodes must be equally long."""
    if (source / "meta").exists():
        episodes = json.loads((source / "meta/info.json").read_text())["total_episodes"]
        return [count_video_frames(source) // episodes] * episodes
    counts = []
    for path in sorted(source.rglob("*.h*5")):
        with h5py.File(path) as file:
            if "vision" in file:
                counts.append(sum(len(camera["colors"]) for camera in file["vision"].values()))
            else:  # RoboMME has two cameras, and a group for each step beside the group `setup`.
                counts += [2 * (len(episode) - 1) for episode in file.values()]
    return counts


def count_video_frames(folder: Path) -> int:
    """Return the number of frames in all MP4 files below `folder`."""
    total = 0
    for path in folder.rglob("*.mp4"):
        with av.open(str(path)) as container:
            total += sum(1 for packet in container.demux(video=0) if packet.size)
    return total


def count_shard_frames(folder: Path) -> int:
    """Return the number of frames in all Arrow shards below `folder`."""
    total = 0
    for path in folder.rglob("*.arrow"):
        table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
        cameras = [name for name in table.column_names if ".images." in name]
        total += len(table) * len(cameras)
    return total


def count_bytes(folder: Path, pattern: str) -> int:
    """Return the total size of the files below `folder` that match `pattern`."""
    return sum(path.stat().st_size for path in folder.rglob(pattern))


def measure_psnr(source: Path, out: Path) -> float:
    """Return the mean PSNR in RGB of the videos against the JPEGs, at the start of the first episode."""
    ratios = []
    with h5py.File(source / "data/episode_0000000.hdf5") as file:
        for camera, group in file["vision"].items():
            video = min(out.rglob(f"observation.images.{camera}/*/*.mp4"))
            rows = min(len(group["colors"]), _PSNR_ROWS)
            with av.open(str(video)) as container:
                # An odd step meets keyframes and predicted frames alike.
                for row, frame in islice(enumerate(container.decode(video=0)), 0, rows, 11):
                    recorded = simplejpeg.decode_jpeg(group["colors"][row]).astype(np.float32)
                    error = frame.to_ndarray(format="rgb24") - recorded
                    ratios.append(10 * np.log10(255**2 / np.mean(error**2)))
    return float(np.mean(ratios))
