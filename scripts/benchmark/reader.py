"""Reads random samples in a process of its own, and prints images per CPU second and per second.

python reader.py ours|torchcodec|pyav|bare FOLDER window|single SECONDS [cold|threads|resized|scaled]
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import drop_from_page_cache

HEAD = "observation.images.cam_head"
FRAMES, SECONDS, CHUNK = 32, 60, 16

Reader = tuple[Callable[[int], int], int]  # reads a sample and counts its images; the number of samples


def ours(folder: Path, work: str, variant: str) -> Reader:
    from robomme_data import Recent, load_windows

    if work == "single":
        windows = load_windows(folder, action_horizon=CHUNK, threads=1)
        return lambda index: sum("images" in key for key in windows[index]), len(windows)
    windows = load_windows(
        folder,
        Recent(seconds=SECONDS, frames=FRAMES),
        cameras=[],
        history_cameras=["cam_head"],
        image_size=112 if variant in ("resized", "scaled") else None,
        scaled_decode=variant == "scaled",
        threads=None if variant == "threads" else 1,
    )
    return lambda index: int(windows[index]["history.mask"].sum()), len(windows)


def lerobot(folder: Path, work: str, backend: str) -> Reader:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    lags = -np.ceil(np.arange(FRAMES)[::-1] * 15 * SECONDS / FRAMES) / 15
    deltas = {"action": [lead / 15 for lead in range(CHUNK)]} if work == "single" else {HEAD: lags.tolist()}
    dataset = LeRobotDataset("benchmark/peer", folder, delta_timestamps=deltas, video_backend=backend)
    cameras = dataset.meta.video_keys

    def read(index: int) -> int:
        """LeRobot decodes every camera's current frame too, and is credited for those."""
        item = dataset[index]
        return sum(len(item[key]) if item[key].ndim == 4 else 1 for key in cameras)

    return read, len(dataset)


def bare(folder: Path) -> Reader:
    """The floor: the same JPEGs, already in memory, into one reused array."""
    import simplejpeg

    from robomme_data import load_windows

    windows = load_windows(folder, cameras=["cam_head"], decode=False, episodes=[0])
    jpegs, out = [sample[HEAD] for sample in windows], np.empty((240, 320, 3), np.uint8)

    def read(index: int) -> int:
        return len([simplejpeg.decode_jpeg(jpegs[index - 28 * lag], buffer=out) for lag in range(FRAMES)])

    return read, len(jpegs)


def main(side: str, folder: Path, work: str, seconds: float, variant: str = "") -> None:
    if side == "ours":
        read, count = ours(folder, work, variant)
    else:
        read, count = bare(folder) if side == "bare" else lerobot(folder, work, side)
    # Only steps with a full window behind them, so that no side is credited for padding.
    indices = (
        np.random.default_rng(0).permutation(np.flatnonzero(np.arange(count) % 2920 >= 15 * SECONDS)).tolist()
    )
    read(indices.pop())
    images, cpu, wall = 0, 0.0, 0.0
    while wall < seconds and indices:
        if variant == "cold":
            drop_from_page_cache(folder)
        cpu_before, wall_before = time.process_time(), time.perf_counter()
        images += read(indices.pop())
        cpu, wall = cpu + time.process_time() - cpu_before, wall + time.perf_counter() - wall_before
    print(json.dumps({"per_cpu_second": images / cpu, "per_second": images / wall}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], float(sys.argv[4]), *sys.argv[5:])
