"""Measures `load_windows` beside LeRobot and its Lance reader, and prints a Markdown table for each workload.

    python -m scripts.benchmark.reading CLIPS RECORDINGS SCRATCH

Run it in the `lerobot` environment, with `lerobot-lancedb` installed. The first run fills SCRATCH with
about 5 GB of datasets, which later runs use again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from robomme_data import embed
from scripts.benchmark import reader_process, sources
from scripts.benchmark.commands import CHECKOUT, LEROBOT_WRITER, run_command, run_convert
from scripts.benchmark.reader_process import FPS, SLOTS, Case
from scripts.benchmark.tables import print_headings, print_row

# Each of these reads in a process of its own.
OURS, EARLIER, LEROBOT, LANCE = "`load_windows`", "The earlier checkout", "LeRobot", "Lance"
PEER_BATCH_SIZES = (1, 8)  # 8 is lerobot-train's default


@dataclass(frozen=True)
class Row:
    """One row of a table: which process reads what."""

    label: str
    process: str
    case: Case


def make_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """Have `make` fill a folder, unless an earlier run has done so."""
    if not folder.exists():
        unfinished = folder.with_name("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


class Workload:
    """One source, written in each reader's own format."""

    def __init__(self, folder: Path, source: Path, camera: str | None, spacing: float) -> None:
        self._folder = folder
        self._source = source
        self._camera = camera
        self._spacing = spacing
        self.converted = self.convert("converted")
        lerobot = make_once(folder / "lerobot", self._write_lerobot)
        to_lance = [sys.executable, "-m", "lerobot_lancedb.convert", "--root", lerobot, "--out"]
        lance = make_once(folder / "lance", lambda out: run_command([*to_lance, out]))
        self._peer_folders = {LEROBOT: lerobot, LANCE: lance}

    def convert(self, name: str, *flags: str) -> Path:
        """Convert the source to one Arrow folder, and return that folder."""
        flags += ("--merge", "set", "--to", "arrow")
        if self._camera:
            flags += ("--cameras", self._camera)
        return make_once(self._folder / name, lambda out: run_convert(self._source, out, *flags)) / "set"

    def _write_lerobot(self, out: Path) -> None:
        run_command([sys.executable, LEROBOT_WRITER, self._source, out, "streaming"])
        if self._camera is None:
            return
        # LeRobot cannot select cameras, so it gets a dataset that has only this one.
        info = json.loads((out / "meta/info.json").read_bytes())
        for key, feature in list(info["features"].items()):
            if feature["dtype"] == "video" and not key.endswith(self._camera):
                del info["features"][key]
        (out / "meta/info.json").write_text(json.dumps(info))

    def list_our_rows(
        self, label: str, folder: Path | None = None, *, in_order: bool = False, **options: object
    ) -> list[Row]:
        """Return the rows that read with `load_windows`: one for this checkout, and one for the earlier."""
        path = str(folder or self.converted)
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

    def generate(rows: int, cameras: Sequence[str]) -> Path:
        folder = scratch / f"source-{len(cameras)}-cameras"
        return make_once(
            folder, lambda out: sources.write_collection(out, sources.read_clips(clips), 2, rows, cameras)
        )

    one_minute = 60 * FPS / SLOTS
    jpeg = Workload(scratch / "jpeg", generate(sources.FULL_LENGTH, ["cam_head"]), "cam_head", one_minute)
    robomme = Workload(scratch / "robomme", recordings, "front", 4)
    four_cameras = Workload(scratch / "four-cameras", generate(300, sources.CAMERAS), None, 0)
    raw = robomme.convert("raw", "--image-codec", "raw")
    embed(jpeg.converted, take_leading_pixels, name="tokens")
    embed(jpeg.converted, "resize", image_size=224, name="resized")
    os.sync()
    return {
        "Random windows, JPEG": [
            *jpeg.list_rows(),
            *jpeg.list_our_rows(", cached tokens", features="tokens"),
        ],
        "Random windows, JPEG at 224": [
            *jpeg.list_rows(image_size=224),
            *jpeg.list_our_rows(", `fast_resize`", image_size=224, fast_resize=True),
            *jpeg.list_our_rows(", cached frames", features="resized"),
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
