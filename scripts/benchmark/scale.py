"""Measures the loaders on 50 episodes and on 27,500, and prints a Markdown table.

    python -m scripts.benchmark.scale SCRATCH

The episodes are hard links to two of 218 steps, from four cameras of 16x16 pixels, so no disk is measured.
"""

import argparse
import json
import os
import re
import resource
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import robomme_data
from scripts.benchmark.commands import CHECKOUT, run_command, run_convert
from scripts.benchmark.tables import print_headings, print_row

ROWS = 218
ROUNDS = 3
SAMPLES = 2000
STREAM = "load_dataset(streaming=True)"
_SHARD_NAME = re.compile(r"chunk-000/episode-00000([01])\.arrow")
# It runs in the checkout that is measured, so `robomme_data` comes from there, and this script from ours.
_MEASURE = """
import json, sys
import robomme_data
sys.path.insert(0, sys.argv[1])
from scripts.benchmark.scale import measure_loader
print(json.dumps(measure_loader(*sys.argv[2:])))
"""


def build_dataset(out: Path, episodes: int) -> None:
    """Convert two episodes, and repeat them in the manifest and as hard links."""
    from scripts.benchmark import sources  # only here, so that its imports are not measured

    frames = np.random.default_rng(0).integers(256, size=(ROWS, 16, 16, 3), dtype=np.uint8)
    source = out.with_name("source")
    shutil.rmtree(source, ignore_errors=True)
    sources.write_collection(source, [sources.encode_jpeg(frame) for frame in frames], 2, ROWS)
    run_convert(source, out, "--name", "set", "--to", "arrow")
    shutil.rmtree(out / "set_analysis")

    folder = out / "set"
    manifest = json.loads((folder / "robomme.json").read_bytes())
    manifest["dataset"]["episodes"] *= episodes // 2
    for name, checksum in list(manifest["files"].items()):
        match = _SHARD_NAME.search(name)
        if match is None:
            continue
        for episode in range(int(match[1]) + 2, episodes, 2):
            copy = name.replace(match[0], f"chunk-{episode // 1000:03d}/episode-{episode:06d}.arrow")
            manifest["files"][copy] = checksum
            (folder / copy).parent.mkdir(exist_ok=True)
            os.link(folder / name, folder / copy)
    (folder / "robomme.json").write_text(json.dumps(manifest))


def open_loader(loader: str, folder: str) -> Any:
    """Return rows, or samples of four frames, `FrameSamp(8)` of one camera and 16 actions."""
    if loader == "load_dataset":
        return robomme_data.load_dataset(folder, split="train")
    history = robomme_data.FrameSamp(8)
    return robomme_data.load_windows(
        folder, history, history_cameras=["cam_head"], action_horizon=16, threads=1
    )


def measure_loader(loader: str, folder: str) -> dict[str, float]:
    """Return one loader's costs. Call it in a new process, since the start of Python counts."""
    if loader == STREAM:
        next(iter(robomme_data.load_dataset(folder, split="train", streaming=True)))
        return {"first sample, CPU seconds": time.process_time(), **measure_memory()}
    dataset = open_loader(loader, folder)
    dataset[100]
    first_sample_seconds = time.process_time()
    for index in np.random.default_rng(0).integers(len(dataset), size=SAMPLES).tolist():
        dataset[index]
    sample_seconds = (time.process_time() - first_sample_seconds) / SAMPLES
    return {
        "first sample, CPU seconds": first_sample_seconds,
        f"each of {SAMPLES:,} random samples, CPU ms": sample_seconds * 1000,
        **measure_memory(),
    }


def measure_memory() -> dict[str, float]:
    """Return this process's memory. The system can take back the pages of mapped files at any time."""
    memory = psutil.Process().memory_info()
    return {
        "peak MB by then": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "MB without the pages of mapped files": (memory.rss - memory.shared) / 1e6,
    }


def measure_in_new_processes(loader: str, folder: Path, checkout: Path) -> dict[str, float]:
    """Return the median of each of `measure_loader`'s figures."""
    command = [sys.executable, "-c", _MEASURE, CHECKOUT, loader, folder]
    rounds = [json.loads(run_command(command, checkout).stdout) for _ in range(ROUNDS)]
    return {label: float(np.median([figures[label] for figures in rounds])) for label in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=os.path.abspath, help="a folder for the datasets")
    parser.add_argument("--checkout", type=Path, default=CHECKOUT, help="the code to measure")
    parser.add_argument("--episodes", type=int, default=27_500, help="the larger size; an even number")
    arguments = parser.parse_args()

    scratch = Path(arguments.scratch)
    os.environ.update(XDG_STATE_HOME=str(scratch), XDG_CACHE_HOME=str(scratch))
    sizes = (50, arguments.episodes)
    for episodes in sizes:
        if not (scratch / str(episodes)).exists():
            build_dataset(scratch / str(episodes), episodes)

    print_headings("", *(f"{episodes:,} episodes" for episodes in sizes))
    for loader in ("load_windows", "load_dataset", STREAM):
        folders = [scratch / str(episodes) / "set" for episodes in sizes]
        small, large = [measure_in_new_processes(loader, folder, arguments.checkout) for folder in folders]
        for label in small:
            print_row(f"`{loader}`: {label}", small[label], large[label])


if __name__ == "__main__":
    main()
