"""Measures `load_windows` beside LeRobot and its Lance reader, and prints a Markdown table for each workload.

    python -m scripts.benchmark.reading CLIPS RECORDINGS SCRATCH

Run it in the `lerobot` environment, with `lerobot-lancedb` installed. The first run fills SCRATCH with
about 2 GB of datasets, which later runs use again. `batches.py` measures reading from the frame cache.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from robomme_data import embed
from scripts.benchmark import reader_process
from scripts.benchmark.commands import CHECKOUT, run_command
from scripts.benchmark.reader_process import FPS, SLOTS, Case
from scripts.benchmark.tables import print_headings, print_row
from scripts.benchmark.workloads import (
    Workload,
    make_four_camera_workload,
    make_jpeg_workload,
    make_once,
    make_robomme_workload,
)

# Each of these reads in a process of its own.
OURS, EARLIER, LEROBOT, LANCE = "`load_windows`", "The earlier checkout", "LeRobot", "Lance"
PEER_BATCH_SIZES = (1, 8)  # 8 is lerobot-train's default


@dataclass(frozen=True)
class Row:
    """One row of a table: which process reads what."""

    label: str
    process: str
    case: Case


class Readers:
    """The ways to read one workload, with windows whose slots are `spacing` steps apart."""

    def __init__(self, workload: Workload, spacing: float) -> None:
        self.workload = workload
        self._camera = workload.camera
        self._spacing = spacing
        to_lance = [sys.executable, "-m", "lerobot_lancedb.convert", "--root", workload.lerobot, "--out"]
        lance = make_once(workload.folder / "lance", lambda out: run_command([*to_lance, out]))
        self._peer_folders = {LEROBOT: workload.lerobot, LANCE: lance}

    def list_our_rows(
        self, label: str, folder: Path | None = None, *, in_order: bool = False, **options: object
    ) -> list[Row]:
        """Return the rows that read with `load_windows`: one for this checkout, and one for the earlier."""
        path = str(folder or self.workload.converted)
        case = Case("windows", path, self._camera, self._spacing, in_order, options=json.dumps(options))
        return [Row(f"{process}{label}", process, case) for process in (OURS, EARLIER)]

    def list_rows(self, *, in_order: bool = False, **options: object) -> list[Row]:
        """Return the rows that read the same samples with each peer and with `load_windows`."""
        rows = []
        for peer, folder in self._peer_folders.items():
            for size in PEER_BATCH_SIZES:
                case = Case(
                    "lerobot", str(folder), self._camera, self._spacing, in_order, size, json.dumps(options)
                )
                rows.append(Row(f"{peer}, batches of {size}", peer, case))
        return rows + self.list_our_rows("", in_order=in_order, **options)


def take_leading_pixels(frames: np.ndarray) -> np.ndarray:
    """Stand in for a model that gives 4x4 tokens of 1,152 values, so that none has to run."""
    values = frames.reshape(len(frames), -1)[:, : 16 * 1152]
    return values.reshape(-1, 16, 1152).astype(np.float16)


def list_tables(clips: Path, recordings: Path, scratch: Path) -> dict[str, list[Row]]:
    """Write the datasets that are still missing, and return the rows of each table."""
    jpeg = Readers(make_jpeg_workload(clips, scratch), spacing=60 * FPS / SLOTS)  # It spans one minute.
    robomme = Readers(make_robomme_workload(recordings, scratch), spacing=4)
    four_cameras = Readers(make_four_camera_workload(clips, scratch), spacing=0)
    raw = robomme.workload.convert("raw", "--image-codec", "raw")
    embed(jpeg.workload.converted, take_leading_pixels, name="tokens")
    os.sync()
    return {
        "Random windows, JPEG": [
            *jpeg.list_rows(),
            *jpeg.list_our_rows(", cached tokens", features="tokens"),
        ],
        "Random windows, JPEG at 224": [
            *jpeg.list_rows(image_size=224),
            *jpeg.list_our_rows(", `fast_resize`", image_size=224, fast_resize=True),
        ],
        "Random windows, RoboMME": [*robomme.list_rows(), *robomme.list_our_rows(", raw frames", raw)],
        "Random windows, RoboMME at 224": [
            *robomme.list_rows(image_size=224),
            *robomme.list_our_rows(", `fast_resize`", image_size=224, fast_resize=True),
        ],
        "Windows in order, JPEG": jpeg.list_rows(in_order=True),
        "Windows in order, RoboMME": robomme.list_rows(in_order=True),
        "One step from four cameras": four_cameras.list_rows(),
    }


def start_reader(checkout: Path) -> "subprocess.Popen[str]":
    """Start a process that imports `robomme_data` from `checkout`."""
    return subprocess.Popen(
        [sys.executable, reader_process.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )


def measure_turn(process: "subprocess.Popen[str]", case: Case) -> float:
    """Have a process read for one turn, and return its frames per CPU second."""
    print(json.dumps(case), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        raise SystemExit(f"{case} failed")
    return float(answer)


def print_table(
    title: str, rows: Sequence[Row], processes: Mapping[str, "subprocess.Popen[str]"], rounds: int
) -> None:
    """Measure and print one table. Its rows take turns, since a shared machine's speed drifts."""
    rates = np.empty((rounds, len(rows)))
    for turn, column in np.ndindex(rates.shape):
        row = rows[column]
        rates[turn, column] = measure_turn(processes[row.process], row.case)
    medians = np.median(rates, axis=0)
    peers = [column for column, row in enumerate(rows) if row.process in (LEROBOT, LANCE)]
    best_peer = max(peers, key=lambda column: medians[column])
    ratios = np.median(rates / rates[:, [best_peer]], axis=0)  # each ratio is taken within its round
    print_headings(title, "Frames per CPU second", "Against the best peer")
    for row, rate, ratio in zip(rows, medians, ratios, strict=True):
        print_row(row.label, rate, f"{ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=os.path.abspath, help="a folder of MP4 clips")
    parser.add_argument("recordings", type=os.path.abspath, help="a folder of RoboMME's .h5 files")
    parser.add_argument("scratch", type=os.path.abspath, help="a folder for the datasets; not a RAM disk")
    parser.add_argument(
        "--earlier", type=os.path.abspath, help="another checkout, to measure beside this one"
    )
    parser.add_argument("--rounds", type=int, default=21, help="each figure is the median of this many turns")
    parser.add_argument("--only", default="", help="measure only the tables whose title contains this text")
    arguments = parser.parse_args()

    scratch = Path(arguments.scratch)
    os.environ.update(XDG_STATE_HOME=str(scratch / "home"), HF_HOME=str(scratch / "home"), HF_HUB_OFFLINE="1")
    tables = list_tables(Path(arguments.clips), Path(arguments.recordings), scratch)
    checkouts = dict.fromkeys((OURS, LEROBOT, LANCE), CHECKOUT)
    if arguments.earlier:
        checkouts[EARLIER] = Path(arguments.earlier)

    print(
        ", ".join(f"{name} {version(name)}" for name in ("lerobot", "lancedb", "torch", "torchcodec", "av"))
    )
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(start_reader(checkout)) for name, checkout in checkouts.items()
        }
        for title, rows in tables.items():
            if arguments.only in title:
                print_table(
                    title, [row for row in rows if row.process in processes], processes, arguments.rounds
                )


if __name__ == "__main__":
    main()
