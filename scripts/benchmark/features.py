"""Measures 32-frame windows from cached features beside LeRobot's decoders, and prints a Markdown table.

    $(scripts/environment lerobot)/bin/python scripts/benchmark/features.py CLIPS

It takes under two minutes, and about 1.5 GB of disk.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import lerobot_writer
import numpy as np
import reader
import sources

from robomme_data import Recent, convert, embed, load_windows

CAMERA, FPS = "cam_head", 15
ROUNDS = 3
TOKENS = {  # reading depends only on the shape, so no model has to run
    "4x4 tokens of 384 (DINOv2 small)": (16, 384),
    "4x4 tokens of 1,152 (SigLIP So400m)": (16, 1152),
    "8x8 tokens of 1,152": (64, 1152),
}
SIDES = (112, 224)


def leading_pixels(frames: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return frames.reshape(len(frames), -1)[:, : np.prod(shape)].reshape(-1, *shape).astype(np.float16)


def cached(folder: Path, name: str) -> reader.Reader:
    history = Recent(seconds=reader.SECONDS, frames=reader.FRAMES)
    windows = load_windows(folder, history, cameras=[], history_cameras=[CAMERA], features=name, threads=1)

    def read(batch: list[int]) -> int:
        return sum(len(windows[index][f"history.features.{CAMERA}"]) for index in batch)

    return read, len(windows)


def rate(opened: reader.Reader, batch: int, seconds: float) -> float:
    """Frames per CPU second, at random steps that have a full window behind them."""
    (read, count), rng = opened, np.random.default_rng(0)
    read([count - 1])  # opens the files
    frames, started = 0, time.process_time()
    while (spent := time.process_time() - started) < seconds:
        frames += read(rng.integers(FPS * reader.SECONDS, count, batch).tolist())
    return frames / spent


def measure(clips: Path, scratch: Path, seconds: float) -> None:
    sources.CAMERAS = (CAMERA,)  # LeRobot is at its best with one camera
    jpegs = sources.as_jpegs(sources.read_footage(clips), swapped=False)
    source = sources.write_recall(scratch / "source", jpegs, 1)
    convert(source, scratch / "out", name="set", to="arrow,lerobot", workers=1)
    lerobot_writer.main(source, scratch / "peer", "streaming")

    folder = scratch / "out/set"
    caches = {label: {"encoder": partial(leading_pixels, shape=shape)} for label, shape in TOKENS.items()}
    caches |= {f"resized to {side}x{side}": {"encoder": "resize", "image_size": side} for side in SIDES}
    ours = {}
    for number, (label, options) in enumerate(caches.items()):
        ours[f"`load_windows`, {label}"] = cached(folder, embed(folder, name=f"n{number}", **options).name), 1
    ours["`load_windows`, no cache"] = reader.ours(folder, "window", ""), 1
    videos = {"its own H.264": scratch / "peer", "our videos": scratch / "out/set_lerobot"}
    peers = {
        case.label: (reader.lerobot(Path(case.folder), "window", case.side), case.batch)
        for case in reader.lerobot_cases(videos, "single")  # which makes no copies with one camera
    }
    os.sync()
    readers = ours | peers
    # In turns, since a shared machine's speed drifts.
    rounds = [[rate(*each, seconds) for each in readers.values()] for _ in range(ROUNDS)]
    medians = dict(zip(readers, np.median(rounds, axis=0), strict=True))
    best = max(medians[label] for label in peers)
    print("\n" + ", ".join(f"{name} {version(name)}" for name in ("lerobot", "torchcodec", "av")))
    print("\n| 32 frames over 60 s | Frames per CPU second | Against LeRobot's best |\n|---|---|---|")
    for label, median in medians.items():
        print(f"| {label} | {median:,.0f} | {median / best:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", type=Path, help="a folder of MP4 clips")
    parser.add_argument("--scratch", type=Path, help="where to put temporary files; not a RAM disk")
    parser.add_argument("--read-seconds", type=float, default=0.5, help="of each reader in each round")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        os.environ.update(XDG_STATE_HOME=scratch)
        measure(arguments.clips, Path(scratch), arguments.read_seconds)


if __name__ == "__main__":
    main()
