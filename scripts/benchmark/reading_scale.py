"""Measures the loaders on 50 episodes and on 27,500, in CPU seconds, and prints a Markdown table.

    python scripts/benchmark/reading_scale.py SCRATCH [--checkout RELEASE]

The episodes are hard links to two of 218 steps, from four cameras of 16x16 pixels. Linux only.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

ROWS, SIDE = 218, 16
SMALL, LARGE = 50, 27_500
ROUNDS, SAMPLES, SAMPLES_A_TURN = 3, 2000, 200
_EPISODE_FILE = re.compile(r"chunk-000/(episode-00000|file-00)([01])\.")


def build(out: Path, episodes: int, checkout: Path) -> None:
    """Converts two episodes and repeats them. Of the LeRobot folder, loaders read only the manifest."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import sources

    frames = np.random.default_rng(0).integers(256, size=(ROWS, SIDE, SIDE, 3), dtype=np.uint8)
    shutil.rmtree(source := out.with_name("source"), ignore_errors=True)
    sources.write_recall(source, sources.as_jpegs(list(frames), swapped=False), 2, ROWS)
    flags = ["--name", "set", *sources.TRUE_COLORS]
    command = [sys.executable, "-m", "robomme_data", "convert", source, out, *flags]
    subprocess.run(command, stdout=subprocess.DEVNULL, cwd=checkout, check=True)
    for path in out.glob("set*/robomme.json"):
        manifest, folder = json.loads(path.read_bytes()), path.parent
        manifest["dataset"]["episodes"] *= episodes // 2
        for name, file in list(manifest["files"].items()):
            if match := _EPISODE_FILE.search(name):
                for episode in range(int(match[2]) + 2, episodes, 2):
                    number = (
                        f"episode-{episode:06d}" if "episode" in match[1] else f"file-{episode % 1000:03d}"
                    )
                    copy = name.replace(match[0], f"chunk-{episode // 1000:03d}/{number}.")
                    manifest["files"][copy] = file
                    if name.endswith(".arrow"):
                        (folder / copy).parent.mkdir(exist_ok=True)
                        os.link(folder / name, folder / copy)
            elif name in ("episodes.parquet", "segments.parquet"):
                table = pq.read_table(folder / name)
                indices = np.arange(0, episodes, 2)[:, None] + table["episode_index"].to_numpy()
                table = table.take(np.tile(np.arange(len(table)), episodes // 2))
                pq.write_table(table.set_column(0, "episode_index", pa.array(indices.ravel())), folder / name)
                file["size"] = (folder / name).stat().st_size
        path.write_text(json.dumps(manifest, indent=1))


def peak_mb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def opened(folder: str, *, labelled: bool) -> Any:
    import robomme_data as data

    labels = data.load_analysis(folder) if labelled else None
    windows = data.load_windows(
        folder, data.FrameSamp(8), history_cameras=["cam_head"], action_horizon=16, labels=labels, threads=1
    )
    windows[100]
    return windows


def read_every_episode(windows: Any) -> None:
    for episode in windows.episodes:
        windows.at(episode, 0)


def sample_costs(datasets: Sequence[Any], rng: np.random.Generator) -> list[float]:
    """Microseconds a random sample. The datasets take turns, since a shared machine's speed drifts."""
    seconds = np.zeros(len(datasets))
    for _, (at, dataset) in product(range(SAMPLES // SAMPLES_A_TURN), enumerate(datasets)):
        indices, started = rng.integers(len(dataset), size=SAMPLES_A_TURN).tolist(), time.process_time()
        for index in indices:
            dataset[index]
        seconds[at] += time.process_time() - started
    return (seconds / SAMPLES * 1e6).tolist()


def measure(part: str, *folders: str) -> dict[str, Any]:
    """In a new process, whose start counts. `cost` takes both folders, and the other parts one."""
    import robomme_data as data

    rng = np.random.default_rng(0)
    if part == "cost":
        both = [opened(folder, labelled=True) for folder in folders]
        figures = {f"A labelled random sample, among the first {SAMPLES:,}, µs": sample_costs(both, rng)}
        for windows in both:
            read_every_episode(windows)
        figures["the same once every episode was read, µs"] = sample_costs(both, rng)
        rows = [data.load_dataset(folder, split="train") for folder in folders]
        return figures | {"`load_dataset`: a random row, µs": sample_costs(rows, rng)}
    (folder,) = folders
    if part == "load_dataset":
        (rows := data.load_dataset(folder, split="train"))[100]
        figures = {"`load_dataset`: first row, s": time.process_time()}
        sample_costs([rows], rng)
        return figures | {f"`load_dataset`: peak MB after {SAMPLES:,} random rows": peak_mb()}
    data.load_windows  # noqa: B018 - imports it
    imported = time.process_time()
    windows, seconds = opened(folder, labelled=part == "labels"), time.process_time()
    if part == "open":
        return {"`load_windows`: first sample, s": seconds, "the same without imports, s": seconds - imported}
    read_every_episode(windows)
    return {"With labels: first sample, s": seconds, "Peak MB once every episode was read": peak_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scratch", type=Path, help="where the datasets are kept")
    parser.add_argument(
        "--checkout", type=Path, default=Path(__file__).parents[2], help="the code to measure"
    )
    parser.add_argument("--episodes", type=int, default=LARGE, help="an even number")
    parts = ["open", "labels", "cost", "load_dataset"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    scratch, checkout = arguments.scratch.resolve(), arguments.checkout.resolve()
    os.environ.update(XDG_STATE_HOME=str(scratch), XDG_CACHE_HOME=str(scratch), PYTHONPATH=str(checkout))
    folders = [scratch / str(episodes) for episodes in (SMALL, arguments.episodes)]
    for folder in folders:
        if not folder.exists():
            build(folder, int(folder.name), checkout)
    print(f"| | {SMALL} episodes | {arguments.episodes:,} episodes | Ratio |\n|---|---|---|---|")

    def figures_of(part: str) -> dict[str, list[float]]:
        """Each for the small dataset and the large one."""
        command, sets = [sys.executable, __file__, "--measure", part], [folder / "set" for folder in folders]
        if part == "cost":
            return json.loads(subprocess.check_output([*command, *sets]))
        small, large = (json.loads(subprocess.check_output([*command, each])) for each in sets)
        return {label: [small[label], large[label]] for label in small}

    for part in arguments.parts:
        rounds = [figures_of(part) for _ in range(ROUNDS)]
        for label in rounds[0]:
            small, large = np.median([figures[label] for figures in rounds], axis=0)
            cells = (f"{value:,.0f}" if value >= 100 else f"{value:.2f}" for value in (small, large))
            print("|", label, "|", " | ".join(cells), f"| {large / small:.2f}x |", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[2:]))) if sys.argv[1:2] == ["--measure"] else main()
