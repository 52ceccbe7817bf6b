"""Measures `Windows.batches` beside LeRobot in a DataLoader, in wall time on all cores.

    python -m scripts.benchmark.batches CLIPS RECORDINGS SCRATCH

Run it in the `lerobot` environment, with nothing else running. It uses the same SCRATCH as the reading
benchmark, and writes the datasets that are missing there.
"""

import argparse
import gc
import math
import os
import shutil
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robomme_data import Recent, Windows, load_windows
from robomme_data.core.processes import count_usable_cores
from scripts.benchmark.reader_process import ACTIONS, FPS, make_resize
from scripts.benchmark.tables import print_headings, print_row
from scripts.benchmark.workloads import Workload, make_jpeg_workload, make_robomme_workload

SIDE = 224
BATCH_SIZE = 32
TURN_SECONDS = 2
PEER_BATCH_SIZES = (8, 32)  # 8 is lerobot-train's default. Smaller batches are slower.
PEER_FRAMES_PER_TURN = 192 * 32  # LeRobot reads these in about three seconds on two cores.
CORES = count_usable_cores()
PEER_WORKERS = (CORES, 2 * CORES)

Measure = Callable[[], float]  # It returns samples per second.


class Window(NamedTuple):
    """What both sides read: `slots` frames of one camera, `stride` steps apart, and 16 actions."""

    title: str
    workload: Workload
    slots: int
    stride: int
    fast_resize: bool = False


class LoaderSettings(NamedTuple):
    """The settings of LeRobot's DataLoader."""

    workers: int
    batch_size: int


def open_lerobot_loader(window: Window, settings: LoaderSettings) -> Any:
    """Return a DataLoader whose epoch is one turn of random samples. Its workers are already running."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torch.utils.data import DataLoader, RandomSampler

    folder = window.workload.lerobot
    key = f"observation.images.{window.workload.camera}"
    deltas = {
        key: [-slot * window.stride / FPS for slot in reversed(range(window.slots))],
        "action": [step / FPS for step in range(ACTIONS)],
    }
    resize = make_resize(folder, key, SIDE)
    dataset = LeRobotDataset(
        "benchmark/peer", folder, delta_timestamps=deltas, image_transforms=resize, return_uint8=True
    )
    # Each core gets equally many batches, so that none is idle at the end of a turn.
    samples_per_round = CORES * settings.batch_size
    sample_count = samples_per_round * math.ceil(PEER_FRAMES_PER_TURN / window.slots / samples_per_round)
    sampler = RandomSampler(dataset, num_samples=sample_count)
    loader = DataLoader(
        dataset, settings.batch_size, sampler=sampler, num_workers=settings.workers, persistent_workers=True
    )
    measure_rate(loader)  # This starts the workers, and they open the videos.
    return loader


def open_windows(window: Window) -> Windows:
    """Open the converted dataset with the default options."""
    return load_windows(
        window.workload.converted,
        Recent(frames=window.slots, stride=window.stride),
        cameras=[],
        history_cameras=[window.workload.camera],
        image_size=SIDE,
        action_horizon=ACTIONS,
        fast_resize=window.fast_resize,
    )


def measure_rate(batches: Iterable[Any], seconds: float = math.inf) -> float:
    """Return the samples per second of one loop, which stops after `seconds`."""
    sample_count = 0
    started = time.perf_counter()
    for batch in batches:
        sample_count += len(batch["action"])
        elapsed = time.perf_counter() - started
        if elapsed > seconds:
            break
    return sample_count / elapsed


def measure_first_epoch(window: Window, cache: Path) -> float:
    """Return the rate of a whole epoch, with the time to open the dataset and to build its cache."""
    gc.collect()
    shutil.rmtree(cache, ignore_errors=True)
    os.sync()
    started = time.perf_counter()
    batches = open_windows(window).batches(BATCH_SIZE)
    sample_count = sum(int(batch["valid"].sum()) for batch in batches)
    return sample_count / (time.perf_counter() - started)


def measure_later_epoch(window: Window) -> float:
    """Return the rate with a cache that is built, and whose frames this process has read before."""
    batches = open_windows(window).batches(BATCH_SIZE)
    measure_rate(batches, TURN_SECONDS / 2)
    batches.set_epoch(1)
    return measure_rate(batches, TURN_SECONDS)


def drop_from_page_cache(cache: Path) -> None:
    """Make the next reads of the cached frames go to the disk."""
    gc.collect()  # The system keeps the pages of a file that earlier windows still have mapped.
    for path in cache.rglob("*.npy"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_cold_start(window: Window, cache: Path) -> float:
    """Return the rate of a whole epoch that starts with no cached frame in memory."""
    drop_from_page_cache(cache)
    return measure_rate(open_windows(window).batches(BATCH_SIZE))


def measure_cold_batch(window: Window, cache: Path) -> float:
    """Return the rate of the first batch alone, for which the system also reads neighbouring frames."""
    drop_from_page_cache(cache)
    return measure_rate(open_windows(window).batches(BATCH_SIZE), seconds=0)


def measure_memory_copy(window: Window, *, reuses_array: bool) -> float:
    """Return the rate at which all cores copy random frames of the whole dataset from memory into batches."""
    frames = np.ones((len(open_windows(window)), SIDE, SIDE, 3), np.uint8)
    shape = (CORES, BATCH_SIZE * window.slots // CORES)
    reused = np.ones((*shape, SIDE, SIDE, 3), np.uint8)
    rng = np.random.default_rng(0)

    def copy(indices: np.ndarray, out: np.ndarray) -> None:
        frames.take(indices, axis=0, out=out, mode="clip")  # In its default mode, NumPy copies twice.

    def copy_batches() -> Iterable[Any]:
        with ThreadPoolExecutor(CORES) as pool:
            while True:
                batch = reused if reuses_array else np.empty_like(reused)
                list(pool.map(copy, rng.integers(len(frames), size=shape), batch))
                yield {"action": range(BATCH_SIZE)}

    return measure_rate(copy_batches(), TURN_SECONDS / 4)


def find_best_settings(window: Window) -> LoaderSettings:
    """Try LeRobot with each number of workers and batch size, print the rates, and return the fastest."""
    print_headings(f"LeRobot, {window.title}", "Batch size", "Samples/s")
    rates = {}
    for workers, batch_size in product(PEER_WORKERS, PEER_BATCH_SIZES):
        settings = LoaderSettings(workers, batch_size)
        rates[settings] = measure_rate(open_lerobot_loader(window, settings))
        print_row(f"{workers} workers", batch_size, rates[settings])
    return max(rates, key=rates.__getitem__)


def describe_window(window: Window) -> str:
    """Return the title of a table, with the size of an epoch and its share of padding."""
    windows = open_windows(window)
    steps = np.array([windows.history_steps(*windows.locate(index)) for index in range(len(windows))])
    return f"{window.title}: {len(windows):,} samples, {np.mean(steps < 0):.0%} padding"


def print_table(window: Window, settings: LoaderSettings, cache: Path, rounds: int, *, is_full: bool) -> None:
    """Measure and print one table. Its rows take turns, since a shared machine's speed drifts."""
    peer = f"LeRobot, {settings.workers} workers, batches of {settings.batch_size}"
    rows: dict[str, Measure] = {
        peer: partial(measure_rate, open_lerobot_loader(window, settings)),
        "First epoch, with building the cache": partial(measure_first_epoch, window, cache),
        "Later epochs": partial(measure_later_epoch, window),
        "A bare memory copy into new arrays": partial(measure_memory_copy, window, reuses_array=False),
        "A bare memory copy into one array": partial(measure_memory_copy, window, reuses_array=True),
    }
    rates: dict[str, list[float]] = {label: [] for label in rows}
    for _, label in product(range(rounds), rows):
        rates[label].append(rows[label]())
    if is_full:
        rates["An epoch from a cold page cache"] = [measure_cold_start(window, cache)]
        rates["Its first batch"] = [measure_cold_batch(window, cache) for _ in range(rounds)]
        fast_window = window._replace(fast_resize=True)
        rates["First epoch with `fast_resize`"] = [measure_first_epoch(fast_window, cache)]

    print_headings(describe_window(window), "Samples/s", "Against LeRobot", "Range")
    for label, measured in rates.items():
        rate = float(np.median(measured))
        ratio = rate / np.median(rates[peer])
        print_row(label, rate, f"{ratio:.1f}x", f"{min(measured):,.0f} to {max(measured):,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=os.path.abspath, help="a folder of MP4 clips")
    parser.add_argument("recordings", type=os.path.abspath, help="a folder of RoboMME's .h5 files")
    parser.add_argument("scratch", type=os.path.abspath, help="a folder for the datasets; not a RAM disk")
    parser.add_argument(
        "--rounds", type=int, default=3, help="each figure for 32 frames is a median of these"
    )
    arguments = parser.parse_args()

    scratch = Path(arguments.scratch)
    cache = scratch / "frame-cache"
    os.environ.update(XDG_STATE_HOME=str(scratch / "home"), HF_HOME=str(scratch / "home"), HF_HUB_OFFLINE="1")
    os.environ.update(ROBOMME_DATA_CACHE=str(cache))
    warnings.simplefilter("ignore")
    jpeg = make_jpeg_workload(Path(arguments.clips), scratch)
    robomme = make_robomme_workload(Path(arguments.recordings), scratch)

    print(
        f"{CORES} cores,", ", ".join(f"{name} {version(name)}" for name in ("lerobot", "torch", "torchcodec"))
    )
    # The JPEG windows span one minute. RoboMME's episodes are shorter, so its windows span 120 to 128 steps.
    for short, long in (
        (Window("JPEG, 32 frames", jpeg, 32, 28), Window("JPEG, 120 frames", jpeg, 120, 8)),
        (Window("RoboMME, 32 frames", robomme, 32, 4), Window("RoboMME, 120 frames", robomme, 120, 1)),
    ):
        settings = find_best_settings(short)
        print_table(short, settings, cache, arguments.rounds, is_full=True)
        print_table(long, settings, cache, rounds=1, is_full=False)
    shutil.rmtree(cache)


if __name__ == "__main__":
    main()
