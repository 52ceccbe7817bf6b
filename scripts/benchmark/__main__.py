"""Measures robomme-data beside LeRobot in one run, and prints Markdown tables.

    $(scripts/environment lerobot)/bin/python scripts/benchmark CLIPS

On two cores the comparisons take about 17 minutes. `--parts scale` takes 17 more, and 20 GB of disk.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import measure
import numpy as np
import reader
import sources

HERE = Path(__file__).parent
CONVERT = [sys.executable, "-m", "robomme_data", "convert"]
EPISODES = 2
ROBOMME_EPISODES = 4
COPY_ROWS = 730
READ_ROUNDS = 5
FINALISTS = 3  # of LeRobot's ways to read
PEER_WRITERS = {
    "default": "LeRobot, default",
    "streaming": "LeRobot, streaming H.264 ultrafast",
    "parallel": "the same, one process a core",
}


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


@dataclass(frozen=True)
class Written:
    label: str
    run: measure.Run
    rate: float
    details: list[str]


def writers_table(peers: list[Written], ours: list[Written], *details: str) -> None:
    """`peers` starts with LeRobot's default."""
    table(
        "Writer",
        "Images/s",
        "Against LeRobot's fastest",
        "Against its default",
        "Cores busy",
        "Peak MB a process",
        *details,
    )
    baselines = max(peer.rate for peer in peers), peers[0].rate
    for written in [*peers, *ours]:
        run, ratios = written.run, (f"{written.rate / baseline:.1f}x" for baseline in baselines)
        busy, memory = f"{run.cpu_seconds / run.seconds:.1f}", max(run.main_mb, run.worker_mb)
        row(written.label, written.rate, *ratios, busy, memory, *written.details)


def share(out: Path, pattern: str, source: Path) -> str:
    size = measure.size_of(out, pattern)
    return f"{size / measure.size_of(source, '*.h*5'):.1%}" if size else ""


def details(source: Path, out: Path) -> list[str]:
    if (source / "meta").exists():
        return []
    if any(source.glob("*.h5")):
        return [share(out, "*.arrow", source), share(out, "*.mp4", source)]
    video = share(out, "*.mp4", source)
    return [video and f"{measure.mean_psnr(source, out):.1f} dB", video]


def require_frames(label: str, counts: list[int], images: int) -> None:
    if set(counts) != {images}:
        raise SystemExit(f"{label}: wrote {counts} frames, not {images}")


class Benchmark:
    def __init__(self, clips: Path, scratch: Path, read_seconds: float) -> None:
        self.clips, self.scratch, self.read_seconds = clips, scratch, read_seconds
        self.footage = sources.read_footage(clips)
        self.jpegs = sources.as_jpegs(self.footage, swapped=False)
        self.both = sources.write_recall(scratch / "both", self.jpegs, EPISODES)
        self.first = sources.write_recall(scratch / "first", self.jpegs, 1)
        self.episode_images = sources.FULL_LENGTH * len(sources.CAMERAS)
        print(", ".join(f"{name} {version(name)}" for name in ("lerobot", "torch", "torchcodec", "av")))
        print(f"{len(self.jpegs):,} frames, {statistics.mean(map(len, self.jpegs)) / 1000:.1f} kB a JPEG")

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        os.sync()  # so that no run pays for the writes of the one before
        return self.scratch / name

    def peer(self, source: Path, images: int, setting: str, note: str = "") -> Written:
        label, out = PEER_WRITERS[setting] + note, self.fresh(f"peer-{source.name}-{setting}")
        run = measure.run([sys.executable, HERE / "lerobot_writer.py", source, out, setting])
        require_frames(label, [measure.video_frames(out)], images)
        return Written(label, run, images / run.seconds, details(source, out))

    def ours(self, source: Path, images: int, label: str, *flags: str, cold: bool = False) -> Written:
        out = self.fresh("ours")
        if cold:
            measure.drop_from_page_cache(source)
        run = measure.run([*CONVERT, source, out, *flags])
        counts = [measure.shard_frames(out), *([] if "arrow" in flags else [measure.video_frames(out)])]
        require_frames(label, counts, images)
        return Written(label, run, images / run.seconds, details(source, out))

    def write(self) -> None:
        one, images = self.episode_images, EPISODES * self.episode_images
        peers, whole, arrow = [], [], []
        turns = [(self.first, one, "default", ", one episode")]
        turns += [(self.both, images, setting) for setting in ("streaming", "parallel")]
        for turn in turns:  # since a shared machine's speed drifts
            peers.append(self.peer(*turn))
            whole.append(self.ours(self.both, images, "`convert`, all three folders"))
            arrow.append(self.ours(self.both, images, "`convert --to arrow`", "--to", "arrow"))
        jpegs = sources.as_jpegs(self.footage, swapped=True)
        swapped = sources.write_recall(self.fresh("swapped"), jpegs, EPISODES, swapped=True)
        ours = [
            sorted(whole, key=lambda written: written.rate)[1],
            self.ours(self.both, images, "the same, cold", cold=True),
            self.ours(self.first, one, "the same, one episode"),
            self.ours(swapped, images, "the same, red and blue swapped"),
            sorted(arrow, key=lambda written: written.rate)[1],
            self.ours(self.both, images, "the same, cold", "--to", "arrow", cold=True),
        ]
        writers_table(peers, ours, "Video PSNR", "Video size, of the HDF5")

    def robomme(self) -> None:
        footage = sources.read_footage(self.clips, 256, 256)
        source = sources.write_robomme(self.scratch / "robomme", footage, ROBOMME_EPISODES)
        images = ROBOMME_EPISODES * sources.ROBOMME_LENGTH * 2
        peers = [self.peer(source, images, "default")]
        peers.append(
            replace(self.peer(source, images, "parallel"), label="LeRobot, streaming, one process a core")
        )
        ours = [
            self.ours(source, images, "`convert`, lossless with depth"),
            self.ours(source, images, "`convert --image-codec jpeg`", "--image-codec", "jpeg"),
        ]
        writers_table(peers, ours, "Shards, of the source", "Video, of the source")

    def copy(self) -> None:
        """From a dataset of LeRobot's default writer, with its joined AV1 videos."""
        recorded = sources.write_recall(self.fresh("short"), self.jpegs, EPISODES, COPY_ROWS)
        images = EPISODES * COPY_ROWS * len(sources.CAMERAS)
        self.peer(recorded, images, "default")
        source = self.scratch / "peer-short-default"
        peers = [self.peer(source, images, setting) for setting in ("default", "parallel")]
        ours = [self.ours(source, images, "`convert`, all three folders") for _ in range(3)]
        writers_table(peers, [sorted(ours, key=lambda written: written.rate)[1]])

    def read(self) -> None:
        measure.run([*CONVERT, self.both, self.fresh("converted"), "--name", "set"])
        arrow, video = self.scratch / "converted/set", self.scratch / "converted/set_lerobot"
        videos = {"our videos": video}
        for name, source, episodes, setting in (
            ("its own AV1", self.first, 1, "default"),
            ("its own H.264", self.both, EPISODES, "streaming"),
        ):
            videos[name] = self.scratch / f"peer-{source.name}-{setting}"
            if not videos[name].exists():
                self.peer(source, episodes * self.episode_images, setting)
        for work, title in (("window", "32 frames over 60 s"), ("single", "4 cameras, 16 actions")):
            candidates = reader.lerobot_cases(videos, work)
            trial = dict(zip(candidates, reader.rates(candidates, self.read_seconds), strict=True))
            table(f"{title}: LeRobot's trial", "Images per CPU second", "Images/s")
            for case, rates in trial.items():
                row(case.label, *rates)
            finalists = sorted(trial, key=lambda case: trial[case].per_cpu_second)[-FINALISTS:]
            finalists.append(max(trial, key=lambda case: trial[case].per_second))
            self.compare_readers(title, reader.our_cases(arrow, video, work), list(dict.fromkeys(finalists)))

    def compare_readers(self, title: str, ours: list[reader.Case], peers: list[reader.Case]) -> None:
        processes = [*([case] for case in ours), peers]  # LeRobot's share one, since torch is slow to import
        # In turns, since a shared machine's speed drifts by more than some of the differences.
        rounds = [
            [rates for cases in processes for rates in reader.rates(cases, self.read_seconds)]
            for _ in range(READ_ROUNDS)
        ]
        medians = dict(zip([*ours, *peers], np.median(rounds, axis=0), strict=True))
        best = np.max([medians[case] for case in peers], axis=0)
        table(title, "Images per CPU second", "Against LeRobot's best", "Images/s", "Against LeRobot's best")
        for case, rates in medians.items():
            ratios = [f"{ratio:.1f}x" for ratio in rates / best]
            row(case.label, rates[0], ratios[0], rates[1], ratios[1])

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
    parts = ("write", "read", "robomme", "copy")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", type=Path, help="a folder of MP4 clips")
    parser.add_argument("--parts", nargs="+", choices=[*parts, "scale"], default=parts)
    parser.add_argument("--scratch", type=Path, help="where to put temporary files; not a RAM disk")
    parser.add_argument("--read-seconds", type=float, default=1, help="of each reader in each round")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, HF_HOME=scratch, HF_HUB_OFFLINE="1")
        benchmark = Benchmark(arguments.clips, Path(scratch), arguments.read_seconds)
        for part in arguments.parts:
            getattr(benchmark, part)()


main()
