"""Measures robomme-data beside LeRobot in one run, and prints Markdown tables.

    $(scripts/environment lerobot)/bin/python scripts/benchmark CLIPS

All parts take about 40 minutes on two cores, and `scale` needs 20 GB of disk.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import measure
import sources

HERE = Path(__file__).parent
CONVERT = [sys.executable, "-m", "robomme_data", "convert"]
EPISODES = 2
READ_ROUNDS = 5


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def table(*headings: str) -> None:
    print()
    row(*headings)
    print("|" + "---|" * len(headings))


class Benchmark:
    def __init__(self, clips: Path, scratch: Path, read_seconds: float) -> None:
        self.clips, self.scratch, self.read_seconds = clips, scratch, read_seconds
        footage = sources.read_footage(clips)
        self.images = EPISODES * sources.FULL_LENGTH * len(sources.CAMERAS)
        self.jpegs = sources.as_jpegs(footage, exchanged=False)
        self.true = sources.write_recall(scratch / "true", self.jpegs, EPISODES)
        exchanged = sources.as_jpegs(footage, exchanged=True)
        self.exchanged = sources.write_recall(scratch / "exchanged", exchanged, EPISODES, exchanged=True)
        print(f"{len(footage):,} frames, {statistics.mean(map(len, self.jpegs)) / 1000:.1f} kB a JPEG")

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        os.sync()  # so that no run pays for the writes of the one before
        return self.scratch / name

    def peer(
        self, source: Path, setting: str, images: int, label: str, baseline: float | None = None
    ) -> float:
        out = self.fresh(f"peer-{source.name}-{setting}")
        run = measure.run([sys.executable, HERE / "lerobot_writer.py", source, out, setting])
        return self.report(label, run, [measure.video_frames(out)], images, baseline, source, out)

    def ours(
        self, source: Path, images: int, label: str, baseline: float, *flags: str, cold: bool = False
    ) -> None:
        runs = []
        for _ in range(3):
            out = self.fresh("ours")
            if cold:
                measure.drop_from_page_cache(source)
            runs.append(measure.run([*CONVERT, source, out, *flags]))
        counts = [measure.shard_frames(out), *([] if "arrow" in flags else [measure.video_frames(out)])]
        self.report(
            label, sorted(runs, key=lambda run: run.seconds)[1], counts, images, baseline, source, out
        )

    def report(
        self,
        label: str,
        run: measure.Run,
        counts: list[int],
        images: int,
        baseline: float | None,
        source: Path,
        out: Path,
    ) -> float:
        if set(counts) != {images}:
            raise SystemExit(f"{label}: wrote {counts} frames, not {images}")
        rate, quality = images / run.seconds, ""
        if (video_bytes := measure.size_of(out, "*.mp4")) and images == self.images:
            share = video_bytes / measure.size_of(source, "*.hdf5")
            quality = f"{measure.mean_psnr(source, out):.1f} dB, {share:.0%}"
        busy = f"{run.cpu_seconds / run.seconds:.1f}"
        row(label, rate, f"{rate / (baseline or rate):.1f}x", busy, max(run.main_mb, run.worker_mb), quality)
        return rate

    def write(self) -> None:
        table(
            "Writer",
            "Images/s",
            "Against LeRobot's default",
            "Cores busy",
            "Peak MB a process",
            "Video PSNR, size of the HDF5",
        )
        images = self.images
        default = self.peer(self.true, "default", images, "LeRobot, default")
        self.peer(self.true, "streaming", images, "LeRobot, streaming", default)
        self.peer(self.true, "fastest", images, "LeRobot, streaming H.264 ultrafast", default)
        self.ours(self.true, images, "`convert`", default)
        self.ours(self.true, images, "`convert`, cold cache", default, cold=True)
        self.ours(self.true, images // EPISODES, "`convert`, one episode", default, "--episodes", "0")
        self.ours(self.exchanged, images, "`convert`, red and blue exchanged", default)
        self.ours(self.true, images, "`convert --to arrow`", default, "--to", "arrow")
        self.ours(self.true, images, "`convert --to arrow`, cold cache", default, "--to", "arrow", cold=True)

    def robomme(self) -> None:
        table("RoboMME input", "Images/s", "Against LeRobot's default", "Cores busy", "Peak MB a process", "")
        source = sources.write_robomme(
            self.scratch / "robomme", sources.read_footage(self.clips, 256, 256), 4
        )
        images = 4 * sources.ROBOMME_LENGTH * 2
        default = self.peer(source, "default", images, "h5py loop into LeRobot, default (no depth)")
        for codec in ("png", "jpeg"):
            self.ours(source, images, f"`convert --image-codec {codec}`", default, "--image-codec", codec)
            shares = [
                measure.size_of(self.scratch / "ours", kind) / measure.size_of(source, "*.h5")
                for kind in ("*.arrow", "*.mp4")
            ]
            row("", "", "", "", "", f"shards {shares[0]:.1%} and video {shares[1]:.1%} of the source")

    @cached_property
    def converted(self) -> Path:
        measure.run([*CONVERT, self.true, self.fresh("converted"), "--name", "set"])
        return self.scratch / "converted"

    def read(self) -> None:
        arrow, video, own = (
            self.converted / "set",
            self.converted / "set_lerobot",
            self.scratch / "peer-true-default",
        )
        readers = [("Arrow", "ours", arrow), ("our LeRobot folder", "ours", video)]
        readers += [(f"LeRobot, {backend}, our folder", backend, video) for backend in ("torchcodec", "pyav")]
        readers += [("LeRobot, torchcodec, its own AV1", "torchcodec", own)] if own.exists() else []
        variants = {
            "cold": "cold cache",
            "threads": "default threads",
            "resized": "resized to 112",
            "scaled": "the same with `scaled_decode`",
        }
        for work, title in (("window", "32 frames over 60 s"), ("single", "4 cameras and 16 actions")):
            table(title, "Images per CPU second", "Images/s")
            cases = [(*reader, "") for reader in readers]
            if work == "window":
                cases.insert(0, ("bare JPEG decode", "bare", arrow, ""))
                cases += [(f"Arrow, {text}", "ours", arrow, variant) for variant, text in variants.items()]
            # In turns, since a shared machine's speed drifts by more than some of the differences.
            rounds = [[self.read_rates(work, *case[1:]) for case in cases] for _ in range(READ_ROUNDS)]
            for (label, *_), rates in zip(cases, zip(*rounds, strict=True), strict=True):
                row(label, *map(statistics.median, zip(*rates, strict=True)))

    def read_rates(self, work: str, side: str, folder: Path, variant: str) -> list[float]:
        command = [sys.executable, HERE / "reader.py", side, folder, work, self.read_seconds, variant]
        return list(json.loads(measure.run(command).stdout.splitlines()[-1]).values())

    def scale(self) -> None:
        table("Episodes", "Seconds", "Images/s", "Worker MB", "Main MB", "Rerun, seconds")
        for episodes, rows in ((50, 20), (5000, 20), (5, sources.FULL_LENGTH), (50, sources.FULL_LENGTH)):
            source = sources.write_recall(self.fresh("many"), self.jpegs, episodes, rows)
            command = [*CONVERT, source, self.fresh("scaled"), "--name", "set"]
            run, rerun = measure.run(command), measure.run(command)
            rate = measure.shard_frames(self.scratch / "scaled") / run.seconds
            row(
                f"{episodes:,} of {rows:,} rows",
                f"{run.seconds:.1f}",
                rate,
                run.worker_mb,
                run.main_mb,
                f"{rerun.seconds:.1f}",
            )
        self.start(self.scratch / "scaled" / "set")

    def start(self, folder: Path) -> None:
        table("Command", "Milliseconds", "Against `import numpy`")
        windows = f"data.load_windows({str(folder)!r}, data.Recent(seconds=60, frames=32))"
        first = f"import robomme_data as data; {windows}[2500]"
        commands = {
            "`import numpy`": ["-c", "import numpy"],
            "`robomme-data --help`": ["-m", "robomme_data", "--help"],
            "first sample of 50 episodes": ["-c", first],
        }
        rounds = [
            [measure.run([sys.executable, *command]).seconds for command in commands.values()]
            for _ in range(11)
        ]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for label, seconds in zip(commands, medians, strict=True):
            row(label, 1000 * seconds, f"{seconds / medians[0]:.1f}x")


def main() -> None:
    parts = ("write", "read", "robomme", "scale")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", type=Path, help="a folder of MP4 clips")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scratch", type=Path, help="where to put temporary files; not a RAM disk")
    parser.add_argument("--read-seconds", type=float, default=2, help="of each reader in each round")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, HF_HOME=scratch, HF_HUB_OFFLINE="1")
        benchmark = Benchmark(arguments.clips, Path(scratch), arguments.read_seconds)
        for part in arguments.parts:
            getattr(benchmark, part)()


main()
