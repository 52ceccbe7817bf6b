"""Measures `convert` beside LeRobot's writer, and prints a Markdown table for each source.

    python -m scripts.benchmark.writing CLIPS RECORDINGS SCRATCH

Run it in the `lerobot` environment. It needs about 10 GB of disk.
"""

import argparse
import compileall
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from scripts.benchmark import outputs, sources
from scripts.benchmark.commands import CHECKOUT, LEROBOT_WRITER, run_command, run_convert
from scripts.benchmark.tables import print_headings, print_row

PARTS = ("jpeg", "robomme", "lerobot")
REPEAT_DATASET = """
import sys
from pathlib import Path
from lerobot.datasets.aggregate import aggregate_datasets
aggregate_datasets(["benchmark/peer"] * 8, "benchmark/peer", [Path(sys.argv[1])] * 8, Path(sys.argv[2]))
"""


@dataclass(frozen=True)
class Result:
    """One run of one writer."""

    label: str
    images: int
    seconds: float
    peak_mb: float
    video: str  # the size and quality of its video, where they were measured

    @property
    def rate(self) -> float:
        """Images a second."""
        return self.images / self.seconds


Writer = Callable[[], Result]


@dataclass(frozen=True)
class Benchmark:
    """The inputs of a benchmark run, and the writers that it compares."""

    clips: Path
    recordings: Path
    scratch: Path
    earlier: Path | None

    def list_jpeg_writers(self) -> list[Writer]:
        """Return the writers of generated JPEG episodes. LeRobot gets shorter ones, to save time."""
        source = self._generate(8, sources.FULL_LENGTH)
        return [
            partial(self._run_lerobot, self._generate(2, sources.FULL_LENGTH // 4), "fastest"),
            partial(self._run_lerobot, self._generate(2, sources.FULL_LENGTH // 8), "default"),
            *self._list_converts(source),
            partial(self._run_ours, source, "--to", "lerobot", "--crf", "30"),
            partial(self._run_ours, source, "--to", "arrow"),
        ]

    def list_robomme_writers(self) -> list[Writer]:
        """Return the writers of RoboMME's recordings."""
        return [
            partial(self._run_lerobot, self.recordings, "fastest"),
            partial(self._run_lerobot, self.recordings, "default", episodes=1),
            *self._list_converts(self.recordings),
            partial(self._run_ours, self.recordings, "--image-codec", "raw"),
        ]

    def list_lerobot_writers(self) -> list[Writer]:
        """Return the writers of a dataset that LeRobot's default writer made, with joined AV1 videos."""
        recorded = self._generate(2, sources.FULL_LENGTH // 8)
        source = self._clear("lerobot-source")
        longer_source = self._clear("lerobot-source-longer")
        run_command([sys.executable, LEROBOT_WRITER, recorded, source, "default"])
        run_command([sys.executable, "-c", REPEAT_DATASET, source, longer_source])
        return [
            partial(self._run_lerobot, source, "fastest"),
            partial(self._run_lerobot, source, "default", episodes=1),
            *self._list_converts(longer_source),
        ]

    def _list_converts(self, source: Path) -> list[Writer]:
        writers = [partial(self._run_ours, source)]
        if self.earlier:
            writers.append(partial(self._run_ours, source, checkout=self.earlier))
        return writers

    def _clear(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        os.sync()  # so that no run pays for the writes of the one before
        return self.scratch / name

    def _generate(self, episodes: int, rows: int) -> Path:
        source = self.scratch / f"source-{episodes}x{rows}"
        if not source.exists():
            unfinished = self._clear("unfinished")
            sources.write_collection(unfinished, sources.read_clips(self.clips), episodes, rows)
            unfinished.rename(source)
        return source

    def _run_lerobot(self, source: Path, setting: str, episodes: int | None = None) -> Result:
        out = self._clear("written")
        counts = outputs.count_source_images(source)[:episodes]
        run = run_command([sys.executable, LEROBOT_WRITER, source, out, setting, len(counts)])
        label = f"LeRobot, {setting}"
        _require_all_images(label, outputs.count_video_frames(out), sum(counts))
        # It gets less to write than we do, so its imports are not counted: it prints the time without them.
        seconds = float(run.stdout.split()[-1])
        return Result(label, sum(counts), seconds, run.peak_mb, _describe_video(source, out))

    def _run_ours(self, source: Path, *flags: str, checkout: Path = CHECKOUT) -> Result:
        out = self._clear("written")
        images = sum(outputs.count_source_images(source))
        run = run_convert(source, out, *flags, checkout=checkout)
        label = f"`{' '.join(['convert', *flags])}`" if checkout == CHECKOUT else "The earlier checkout"
        if "lerobot" not in flags:
            _require_all_images(label, outputs.count_shard_frames(out), images)
        if "arrow" not in flags:
            _require_all_images(label, outputs.count_video_frames(out), images)
        return Result(label, images, run.seconds, run.peak_mb, _describe_video(source, out))


def _require_all_images(label: str, written: int, images: int) -> None:
    if written != images:
        raise SystemExit(f"{label} wrote {written} images, not {images}")


def _describe_video(source: Path, out: Path) -> str:
    jpeg_bytes = outputs.count_bytes(source, "*.hdf5")
    video_bytes = outputs.count_bytes(out, "*.mp4")
    if not (jpeg_bytes and video_bytes):
        return ""
    return f"{outputs.measure_psnr(source, out):.1f} dB, {video_bytes / jpeg_bytes:.1%} of the source"


def measure_in_turns(writers: Sequence[Writer], rounds: int) -> list[list[Result]]:
    """Return each writer's runs, slowest first. They take turns, since a shared machine's speed drifts."""
    runs: list[list[Result]] = [[] for _ in writers]
    for _ in range(rounds):
        for write, results in zip(writers, runs, strict=True):
            results.append(write())
    return [sorted(results, key=lambda result: result.rate) for results in runs]


def print_table(part: str, runs: Sequence[Sequence[Result]]) -> None:
    """Print each writer's median run. The first writer is LeRobot at its fastest."""
    print_headings(part, "Images", "Images/s", "Range", "Against LeRobot's fastest", "Peak MB", "Video")
    medians = [results[len(results) // 2] for results in runs]
    for median, results in zip(medians, runs, strict=True):
        spread = f"{results[0].rate:,.0f} to {results[-1].rate:,.0f}"
        ratio = f"{median.rate / medians[0].rate:.2f}x"
        print_row(median.label, median.images, median.rate, spread, ratio, median.peak_mb, median.video)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=os.path.abspath, help="a folder of MP4 clips")
    parser.add_argument("recordings", type=os.path.abspath, help="a folder of RoboMME's .h5 files")
    parser.add_argument("scratch", type=os.path.abspath, help="a folder for the files; not a RAM disk")
    parser.add_argument("--earlier", type=Path, help="another checkout, to measure beside this one")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="the sources to measure")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many runs")
    arguments = parser.parse_args()

    scratch = Path(arguments.scratch)
    scratch.mkdir(parents=True, exist_ok=True)
    os.environ.update(XDG_STATE_HOME=str(scratch / "home"), HF_HOME=str(scratch / "home"), HF_HUB_OFFLINE="1")
    for checkout in (CHECKOUT, arguments.earlier or CHECKOUT):
        compileall.compile_dir(checkout / "robomme_data", quiet=1)  # as an install does

    benchmark = Benchmark(Path(arguments.clips), Path(arguments.recordings), scratch, arguments.earlier)
    list_writers = {
        "jpeg": benchmark.list_jpeg_writers,
        "robomme": benchmark.list_robomme_writers,
        "lerobot": benchmark.list_lerobot_writers,
    }
    print(", ".join(f"{name} {version(name)}" for name in ("lerobot", "torch", "torchcodec", "av")))
    for part in arguments.parts:
        print_table(part, measure_in_turns(list_writers[part](), arguments.rounds))


if __name__ == "__main__":
    main()
