"""Times ways of reading, in a process that stays open between turns: a case in, its rates out, as JSON lines.

`robomme_data` is whichever PYTHONPATH names, so the same cases time an earlier release.
"""

import json
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

SLOTS, CHUNK = 32, 16
BATCH = 8  # lerobot-train's default
LOADER_WORKERS, LOADER_BATCHES = 2, 24
WARM_UP = 40  # samples in order, after which each frame of a window has been seen


class Case(NamedTuple):
    kind: str  # windows, lerobot, or a floor: jpeg, inflate, copy or read
    folder: str
    camera: str | None = None  # of the window. None reads one frame from every camera, and a chunk of actions
    spacing: float = 0  # steps between two slots
    order: str = "random"  # or stream, cold, loader, or unmapped: as a cache that is too large to map
    batch: int = 1
    options: str = "{}"  # of `load_windows`, as JSON


class Opened(NamedTuple):
    dataset: Any
    episodes: list[range]  # the indices of each episode's samples that have a full window behind them
    frames: Callable[[Any], int]  # counts those of a sample


def lags(case: Case) -> list[int]:
    return [math.ceil(slot * case.spacing) for slot in reversed(range(SLOTS))]


def open_windows(case: Case) -> Opened:
    from robomme_data import Recent, load_windows

    options = {"threads": 1} | json.loads(case.options)
    if case.camera is None:
        windows = load_windows(case.folder, action_horizon=CHUNK, **options)
        return Opened(windows, [range(len(windows))], lambda sample: sum(".images." in key for key in sample))
    history = Recent(seconds=SLOTS * case.spacing / 15, frames=SLOTS)
    with (
        patch("robomme_data.storage.formats.features._MAPPED_FILES", 0)
        if case.order == "unmapped"
        else nullcontext()
    ):
        windows = load_windows(
            case.folder, history, clock=15, cameras=[], history_cameras=[case.camera], **options
        )
    dataset = windows.stream() if case.order == "stream" else windows
    full: dict[int, list[int]] = {}
    for index in range(len(dataset)):
        episode, step = dataset.locate(index)
        if step >= lags(case)[0]:
            full.setdefault(episode, []).append(index)
    episodes = [range(indices[0], indices[-1] + 1) for indices in full.values()]
    return Opened(dataset, episodes, lambda sample: int(sample["history.mask"].sum()))


def open_lerobot(case: Case) -> Opened:
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torchvision.transforms import v2

    torch.set_num_threads(1)  # as in a DataLoader's worker
    info, key = (
        json.loads(Path(case.folder, "meta/info.json").read_bytes()),
        f"observation.images.{case.camera}",
    )
    offsets = {key: [-lag for lag in lags(case)]} if case.camera else {"action": range(CHUNK)}
    deltas, resize = {name: [step / info["fps"] for step in steps] for name, steps in offsets.items()}, None
    if side := json.loads(case.options).get("image_size"):
        height, width, _ = info["features"][key]["shape"]
        fitted = height * side // width
        resize = v2.Compose(
            [v2.Resize((fitted, side)), *[v2.Pad((0, (side - fitted) // 2))] * (fitted < side)]
        )
    dataset = LeRobotDataset(
        "benchmark/peer", case.folder, delta_timestamps=deltas, image_transforms=resize, return_uint8=True
    )
    starts, stops = (dataset.meta.episodes[f"dataset_{end}_index"] for end in ("from", "to"))
    episodes = [range(start + lags(case)[0], stop) for start, stop in zip(starts, stops, strict=True)]
    cameras = dataset.meta.video_keys
    return Opened(dataset, episodes, lambda item: len(item[key]) if case.camera else len(cameras))


class Floor:
    """The one step that no reader can leave out. `work` gets the steps of a window."""

    def __init__(self, case: Case, work: Callable[[np.ndarray], object]) -> None:
        self._lags, self._work = np.array(lags(case)), work

    def __getitems__(self, indices: list[int]) -> list[int]:
        for index in indices:
            self._work(index - self._lags)
        return indices


def open_floor(case: Case) -> Opened:
    import deflate
    import simplejpeg

    from robomme_data import load_windows

    key, options = f"observation.images.{case.camera}", json.loads(case.options)
    cache_name = options.pop("features", None)
    first = load_windows(case.folder, cameras=[case.camera], **options)[0][key]
    frames = [sample[key] for sample in load_windows(case.folder, cameras=[case.camera], decode=False)]
    out = np.stack([first] * SLOTS)
    if cache_name:  # the very pages that `load_windows` reads
        path = min(Path(f"{case.folder}_features_{cache_name}").glob("data/features.*/*/*.npy"))
        stored, file = np.load(path, mmap_mode="r"), os.open(path, os.O_RDONLY)
        frames = frames[: len(stored)]
        stored.max()
    elif case.kind == "copy":
        stored = np.stack([first] * len(frames))
    work = {
        "jpeg": lambda steps: [simplejpeg.decode_jpeg(frames[step], buffer=out[0]) for step in steps],
        "inflate": lambda steps: [
            len(deflate.zlib_decompress(memoryview(frames[step])[41:-16], 2 * first.size)) for step in steps
        ],
        "copy": lambda steps: stored.take(steps, 0, out, "clip"),
        "read": lambda steps: [
            os.preadv(file, [slot], stored.offset + step * first.size)
            for slot, step in zip(out, steps, strict=True)
        ],
    }[case.kind]
    return Opened(Floor(case, work), [range(lags(case)[0], len(frames))], lambda _: SLOTS)


def batches(case: Case, opened: Opened) -> Iterator[list[int]]:
    """Without end. In order, they go through the longest episode, and warm up anew at its start."""
    while case.order == "stream":
        steps = list(max(opened.episodes, key=len))
        for index in steps[:WARM_UP]:
            opened.dataset[index]
        yield from (steps[at : at + case.batch] for at in range(WARM_UP, len(steps), case.batch))
    indices, rng = [index for episode in opened.episodes for index in episode], np.random.default_rng(0)
    for episode in filter(None, opened.episodes):  # opens its files
        opened.dataset.__getitems__([episode[0]])
    if case.kind == "windows" and "features" in json.loads(
        case.options
    ):  # maps its pages, as the first minutes of training do
        for index in indices:
            opened.dataset[index]
    while True:
        yield rng.choice(indices, case.batch).tolist()


def timer(case: Case) -> Callable[[float], list[float]]:
    for path in filter(Path.is_file, Path(case.folder).rglob("*")):  # into the page cache
        path.read_bytes()
    opened = {"windows": open_windows, "lerobot": open_lerobot}.get(case.kind, open_floor)(case)
    if case.order == "loader":
        return loader_timer(case, opened)
    upcoming = batches(case, opened)

    def rates(seconds: float) -> list[float]:
        """Frames per CPU second, and per second."""
        frames, cpu, wall = 0, 0.0, 0.0
        while wall < seconds:
            batch = next(upcoming)
            if case.order == "cold":
                from measure import drop_from_page_cache

                drop_from_page_cache(Path(case.folder))
            cpu_before, wall_before = time.process_time(), time.perf_counter()
            frames += sum(map(opened.frames, opened.dataset.__getitems__(batch)))
            cpu, wall = cpu + time.process_time() - cpu_before, wall + time.perf_counter() - wall_before
        return [frames / cpu, frames / wall]

    return rates


def loader_timer(case: Case, opened: Opened) -> Callable[[float], list[float]]:
    import torch
    from torch.utils.data import DataLoader

    torch.set_num_threads(1)
    indices, rng = [index for episode in opened.episodes for index in episode], np.random.default_rng(0)
    epoch: list[list[int]] = []
    is_lance = Path(case.folder, "frames.lance").exists()  # which does not survive a fork
    loader = DataLoader(
        opened.dataset,
        batch_sampler=epoch,
        num_workers=LOADER_WORKERS,
        persistent_workers=True,
        multiprocessing_context="forkserver" if is_lance else "fork",
    )

    def rate(count: int) -> list[float]:
        """Batches a second, over a whole epoch, so that no worker is busy outside its turn."""
        epoch[:] = rng.choice(indices, (count, case.batch)).tolist()
        started = time.perf_counter()
        return [sum(1 for _ in loader) / (time.perf_counter() - started)]

    rate(2 * LOADER_WORKERS)  # starts the workers
    return lambda _: rate(LOADER_BATCHES)


if __name__ == "__main__":
    import multiprocessing

    multiprocessing.set_forkserver_preload(["lerobot.datasets.lerobot_dataset"])
    warnings.simplefilter("ignore")
    timers, answers, sys.stdout = cache(timer), sys.stdout, sys.stderr
    for line in sys.stdin:
        fields, seconds = json.loads(line)
        print(json.dumps(timers(Case(*fields))(seconds)), file=answers, flush=True)
