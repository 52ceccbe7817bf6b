"""Times ways of reading, in a process that stays open between turns.

Each line of input is a `Case` as JSON, and each line of output is its frames per CPU second.
`robomme_data` is whichever PYTHONPATH names, so that the same cases can time another checkout.
"""

import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SLOTS = 32
ACTIONS = 16
FPS = 15
TURN_SECONDS = 0.1
WARM_UP_SAMPLES = 40  # in order. After them, each frame of a window has been decoded once.


class Case(NamedTuple):
    """One way to read one dataset."""

    reader: str  # "windows" or "lerobot"
    folder: str
    camera: str | None  # None reads one frame from every camera and a chunk of actions, with no window
    spacing: float  # the steps between two slots of the window
    in_order: bool = False
    batch_size: int = 1
    options: str = "{}"  # the keywords of `load_windows`, as JSON

    @property
    def lags(self) -> list[int]:
        """How many steps ago each slot was, oldest first."""
        return [math.ceil(slot * self.spacing) for slot in reversed(range(SLOTS))]


class Samples(NamedTuple):
    """An open dataset."""

    dataset: Any
    episodes: list[list[int]]  # for each episode, the indices of the samples whose window is full
    count_frames: Callable[[Any], int]  # in one sample


def open_windows(case: Case) -> Samples:
    """Open a converted dataset with `load_windows`, on one thread."""
    from robomme_data import Recent, load_windows

    options = json.loads(case.options) | {"threads": 1}
    if case.camera is None:
        rows = load_windows(case.folder, action_horizon=ACTIONS, **options)
        return Samples(rows, [list(range(len(rows)))], lambda row: sum(".images." in key for key in row))
    history = Recent(seconds=SLOTS * case.spacing / FPS, frames=SLOTS)
    windows = load_windows(
        case.folder, history, clock=FPS, cameras=[], history_cameras=[case.camera], **options
    )
    dataset = windows.stream() if case.in_order else windows
    oldest_lag = case.lags[0]
    episodes: dict[int, list[int]] = {}
    for index in range(len(dataset)):
        episode, step = dataset.locate(index)
        if step >= oldest_lag:
            episodes.setdefault(episode, []).append(index)
    return Samples(dataset, list(episodes.values()), lambda sample: int(sample["history.mask"].sum()))


def open_lerobot(case: Case) -> Samples:
    """Open a LeRobot or Lance dataset with the settings that read it fastest."""
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    torch.set_num_threads(1)  # as in a DataLoader's worker
    key = f"observation.images.{case.camera}"
    if case.camera:
        deltas = {key: [-lag / FPS for lag in case.lags]}
    else:
        deltas = {"action": [step / FPS for step in range(ACTIONS)]}
    side = json.loads(case.options).get("image_size")
    resize = make_resize(Path(case.folder), key, side) if side else None
    dataset = LeRobotDataset(
        "benchmark/peer", case.folder, delta_timestamps=deltas, image_transforms=resize, return_uint8=True
    )
    bounds = zip(
        dataset.meta.episodes["dataset_from_index"], dataset.meta.episodes["dataset_to_index"], strict=True
    )
    episodes = [list(range(start + case.lags[0], stop)) for start, stop in bounds]
    if case.camera:
        return Samples(dataset, episodes, lambda sample: len(sample[key]))
    return Samples(dataset, episodes, lambda _: len(dataset.meta.video_keys))


def make_resize(folder: Path, key: str, side: int) -> Any:
    """Return LeRobot's fastest transform that resizes a camera's frames with padding."""
    from torchvision.transforms import v2

    height, width, _ = json.loads((folder / "meta/info.json").read_bytes())["features"][key]["shape"]
    new_height = height * side // width
    transforms = [v2.Resize((new_height, side))]
    if new_height < side:
        transforms.append(v2.Pad((0, (side - new_height) // 2)))
    return v2.Compose(transforms)


def draw_random_batches(case: Case, samples: Samples) -> Iterator[list[int]]:
    """Yield random indices without end, after opening every episode's files."""
    for episode in samples.episodes:
        samples.dataset.__getitems__(episode[:1] or [0])
    indices = np.concatenate(samples.episodes).astype(int)
    rng = np.random.default_rng(0)
    while True:
        yield rng.choice(indices, case.batch_size).tolist()


def draw_batches_in_order(case: Case, samples: Samples) -> Iterator[list[int]]:
    """Yield the indices of the longest episode again and again, warming up at each start."""
    indices = max(samples.episodes, key=len)
    while True:
        for index in indices[:WARM_UP_SAMPLES]:
            samples.dataset[index]
        for start in range(WARM_UP_SAMPLES, len(indices), case.batch_size):
            yield indices[start : start + case.batch_size]


@cache
def open_case(case: Case) -> tuple[Samples, Iterator[list[int]]]:
    """Open a case's dataset once, with its files in the page cache."""
    for path in Path(case.folder).rglob("*"):
        if path.is_file():
            path.read_bytes()
    samples = open_windows(case) if case.reader == "windows" else open_lerobot(case)
    draw_batches = draw_batches_in_order if case.in_order else draw_random_batches
    return samples, draw_batches(case, samples)


def measure_turn(case: Case) -> float:
    """Read for one turn, and return the frames per CPU second."""
    samples, batches = open_case(case)
    frames = 0
    cpu_seconds = 0.0
    while cpu_seconds < TURN_SECONDS:
        indices = next(batches)
        started = time.process_time()
        frames += sum(samples.count_frames(sample) for sample in samples.dataset.__getitems__(indices))
        cpu_seconds += time.process_time() - started
    return frames / cpu_seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    answers = sys.stdout
    sys.stdout = sys.stderr  # so that nothing that a library prints is taken for an answer
    for line in sys.stdin:
        print(measure_turn(Case(*json.loads(line))), file=answers, flush=True)
