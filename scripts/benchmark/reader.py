"""Reads random samples in a process of its own, and gives images per CPU second and per second."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import measure
import numpy as np
from sources import FULL_LENGTH

HEAD = "observation.images.cam_head"
FRAMES, SECONDS, CHUNK = 32, 60, 16
BATCH = 8  # lerobot-train's default

Reader = tuple[
    Callable[[list[int]], int], int
]  # reads samples and counts their images; the number of samples


class Case(NamedTuple):
    label: str
    side: str  # ours, bare, or one of LeRobot's decoders
    folder: str
    work: str  # window or single
    variant: str = ""
    batch: int = 1


class Rates(NamedTuple):
    per_cpu_second: float
    per_second: float


def our_cases(arrow: Path, video: Path, work: str) -> list[Case]:
    variants = {"": "`load_windows`, Arrow, one thread"}
    if work == "window":
        variants |= {
            "cold": "the same, cold",
            "threads": "the same, default threads",
            "resized": "the same, one thread, `image_size=112`",
            "scaled": "the same, with `scaled_decode`",
        }
    return [
        *([Case("Bare JPEG decoding, the floor", "bare", str(arrow), work)] if work == "window" else []),
        *(Case(label, "ours", str(arrow), work, variant) for variant, label in variants.items()),
        Case("`load_windows`, our LeRobot folder", "ours", str(video), work),
    ]


def lerobot_cases(videos: dict[str, Path], work: str) -> list[Case]:
    if work == "window":
        videos = videos | {f"{name}, one camera": _with_one_camera(path) for name, path in videos.items()}
    settings = [("torchcodec", 1), ("torchcodec", BATCH), ("pyav", 1)]  # a batch of pyav's takes many seconds
    return [
        Case(f"LeRobot, {decoder}, {name}, batch of {batch}", decoder, str(folder), work, batch=batch)
        for (name, folder), (decoder, batch) in product(videos.items(), settings)
    ]


def _with_one_camera(folder: Path) -> Path:
    """LeRobot cannot select cameras, and starts a thread for each in every sample."""
    copy = shutil.copytree(folder, f"{folder}-one-camera", dirs_exist_ok=True)
    info = json.loads((folder / "meta/info.json").read_bytes())
    info["features"] = {
        key: kind for key, kind in info["features"].items() if key == HEAD or kind["dtype"] != "video"
    }
    Path(copy, "meta/info.json").write_text(json.dumps(info))
    return Path(copy)


def rates(cases: Sequence[Case], seconds: float) -> list[Rates]:
    printed = measure.run([sys.executable, __file__, json.dumps(cases), seconds]).stdout
    return [Rates(*pair) for pair in json.loads(printed.splitlines()[-1])]


def ours(folder: Path, work: str, variant: str) -> Reader:
    from robomme_data import Recent, load_windows

    if work == "single":
        windows = load_windows(folder, action_horizon=CHUNK, threads=1)
        return lambda batch: sum("images" in key for index in batch for key in windows[index]), len(windows)
    windows = load_windows(
        folder,
        Recent(seconds=SECONDS, frames=FRAMES),
        cameras=[],
        history_cameras=["cam_head"],
        image_size=112 if variant in ("resized", "scaled") else None,
        scaled_decode=variant == "scaled",
        threads=None if variant == "threads" else 1,
    )
    return lambda batch: sum(int(windows[index]["history.mask"].sum()) for index in batch), len(windows)


def lerobot(folder: Path, work: str, backend: str) -> Reader:
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    torch.set_num_threads(1)  # as in a DataLoader's worker
    lags = -np.ceil(np.arange(FRAMES)[::-1] * 15 * SECONDS / FRAMES) / 15
    deltas = {"action": [lead / 15 for lead in range(CHUNK)]} if work == "single" else {HEAD: lags.tolist()}
    dataset = LeRobotDataset(
        "benchmark/peer", folder, delta_timestamps=deltas, video_backend=backend, return_uint8=True
    )
    cameras = dataset.meta.video_keys

    def read(batch: list[int]) -> int:
        """LeRobot decodes every camera's current frame too, and is credited for those."""
        items = dataset.__getitems__(batch)
        return sum(len(item[key]) if item[key].ndim == 4 else 1 for item in items for key in cameras)

    return read, len(dataset)


def bare(folder: Path) -> Reader:
    """The floor: the same JPEGs, already in memory, into one reused array."""
    import simplejpeg

    from robomme_data import load_windows

    windows = load_windows(folder, cameras=["cam_head"], decode=False, episodes=[0])
    jpegs, out = [sample[HEAD] for sample in windows], np.empty((240, 320, 3), np.uint8)

    def read(batch: list[int]) -> int:
        rows = [index - 15 * SECONDS // FRAMES * lag for index in batch for lag in range(FRAMES)]
        return len([simplejpeg.decode_jpeg(jpegs[row], buffer=out) for row in rows])

    return read, len(jpegs)


def time_case(case: Case, seconds: float) -> Rates:
    folder = Path(case.folder)
    if case.side == "ours":
        read, count = ours(folder, case.work, case.variant)
    else:
        read, count = bare(folder) if case.side == "bare" else lerobot(folder, case.work, case.side)
    read(list(range(0, count, FULL_LENGTH)))  # opens each episode's files
    # Only steps with a full window behind them, so that no side is credited for padding.
    steps = np.flatnonzero(np.arange(count) % FULL_LENGTH >= 15 * SECONDS)
    indices = np.random.default_rng(0).permutation(steps).tolist()
    images, cpu, wall = 0, 0.0, 0.0
    while wall < seconds and indices:
        batch, indices = indices[: case.batch], indices[case.batch :]
        if case.variant == "cold":
            measure.drop_from_page_cache(folder)
        cpu_before, wall_before = time.process_time(), time.perf_counter()
        images += read(batch)
        cpu, wall = cpu + time.process_time() - cpu_before, wall + time.perf_counter() - wall_before
    return Rates(images / cpu, images / wall)


if __name__ == "__main__":
    print(json.dumps([time_case(Case(*case), float(sys.argv[2])) for case in json.loads(sys.argv[1])]))
