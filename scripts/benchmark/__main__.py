"""Measures writing beside LeRobot in one run, and prints Markdown tables.

    $(scripts/environment lerobot)/bin/python scripts/benchmark CLIPS --recordings FOLDER --release CHECKOUT

On two cores it takes about half an hour and 20 GB of disk. `variants` and `scale` run only if named.
"""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import measure
import sources

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
EPISODES = 8
COLLECTION_EPISODES = 50  # as in the recall collection
COPY_REPEATS = 8
REPEAT = """
import sys
from pathlib import Path
from lerobot.datasets.aggregate import aggregate_datasets
source, out, count = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
aggregate_datasets(["benchmark/peer"] * count, "benchmark/peer", [source] * count, out)
"""
PEER_WRITERS = {"default": "LeRobot, default", "parallel": "LeRobot, streaming H.264, one process a core"}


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
    rate: float
    run: measure.Run | None = None  # a floor has none
    details: Sequence[str] = ()


def writers_table(writers: Sequence[Written], *details: str) -> None:
    """The first two are LeRobot's default and its fastest."""
    table(
        "Writer",
        "Images/s",
        "Against LeRobot's fastest",
        "Against its default",
        "Cores busy",
        "Peak MB a process",
        *details,
    )
    baselines = max(peer.rate for peer in writers[:2]), writers[0].rate
    for written in writers:
        run, ratios = written.run, (f"{written.rate / baseline:.1f}x" for baseline in baselines)
        usage = (f"{run.cpu_seconds / run.seconds:.1f}", max(run.main_mb, run.worker_mb)) if run else ()
        row(written.label, written.rate, *ratios, *usage, *written.details)


def share(out: Path, pattern: str, source: Path) -> str:
    size = measure.size_of(out, pattern)
    return f"{size / measure.size_of(source, '*.h*5'):.1%}" if size else ""


def details(source: Path, out: Path, *, is_whole: bool = True) -> list[str]:
    if (source / "meta").exists():
        return []
    if any(source.glob("*.h5")):
        return [share(out, "*.arrow", source), share(out, "*.mp4", source) if is_whole else ""]
    video = share(out, "*.mp4", source)
    return [video and f"{measure.mean_psnr(source, out):.1f} dB", video]


def require_frames(label: str, counts: list[int], images: int) -> None:
    if set(counts) != {images}:
        raise SystemExit(f"{label}: wrote {counts} frames, not {images}")


def convert(checkout: Path, source: Path, *arguments: object) -> measure.Run:
    python = ["env", "-C", checkout, f"PYTHONPATH={checkout}", sys.executable]
    colors = [] if source.name.endswith("-swapped") else sources.TRUE_COLORS
    return measure.run([*python, "-m", "robomme_data", "convert", source, *arguments, *colors])


def in_turns(rounds: int, *writers: Callable[[], Written]) -> list[Written]:
    """Each writer's median run. They take turns, since a shared machine's speed drifts."""
    runs = zip(*([write() for write in writers] for _ in range(rounds)), strict=True)
    return [sorted(each, key=lambda written: written.rate)[rounds // 2] for each in runs]


@cache
def jpegs_of(clips: Path, *, swapped: bool) -> list[bytes]:
    return sources.as_jpegs(sources.read_footage(clips), swapped=swapped)


@dataclass(frozen=True)
class Benchmark:
    clips: Path
    recordings: Path | None
    release: Path | None
    rows: int
    rounds: int
    inputs: Path  # kept for later runs
    outputs: Path

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.outputs / name, ignore_errors=True)
        os.sync()  # so that no run pays for the writes of the one before
        return self.outputs / name

    def recall(self, episodes: int, rows: int, *, swapped: bool = False) -> Path:
        source = self.inputs / f"{episodes}x{rows}{'-swapped' * swapped}"
        if not source.exists():
            jpegs, unfinished = jpegs_of(self.clips, swapped=swapped), self.fresh("source")
            sources.write_recall(unfinished, jpegs, episodes, rows, swapped=swapped).rename(source)
        return source

    def peer(self, source: Path, setting: str, episodes: int | None = None) -> Written:
        """Its start-up is not counted, since it gets less to write than we do."""
        label, out = PEER_WRITERS[setting], self.fresh(f"{source.name}-{setting}")
        command = [sys.executable, HERE / "lerobot_writer.py", source, out, setting, episodes]
        run, images = measure.run(list(filter(None, command))), sum(measure.images_in(source)[:episodes])
        require_frames(label, [measure.video_frames(out)], images)
        rate = images / float(run.stdout.split()[-1])
        return Written(f"{label} ({images:,} images)", rate, run, details(source, out, is_whole=not episodes))

    def ours(self, source: Path, label: str, *flags: str, checkout: Path = CHECKOUT) -> Written:
        out = self.fresh("ours")
        run, images = convert(checkout, source, out, *flags), sum(measure.images_in(source))
        counts = [] if "lerobot" in flags else [measure.shard_frames(out)]
        counts += [] if "arrow" in flags else [measure.video_frames(out)]
        require_frames(label, counts, images)
        return Written(f"{label} ({images:,} images)", images / run.seconds, run, details(source, out))

    def released(self, source: Path) -> list[Callable[[], Written]]:
        return [partial(self.ours, source, "The release", checkout=self.release)] if self.release else []

    def write(self) -> None:
        source = self.recall(EPISODES, self.rows)
        writers = in_turns(
            self.rounds,
            partial(self.peer, self.recall(2, self.rows // 8), "default"),
            partial(self.peer, self.recall(2, self.rows // 4), "parallel"),
            *self.released(source),
            partial(self.ours, source, "`convert`"),
            lambda: Written("Floor: JPEG decoding and x264 alone", measure.codec_floor(source)),
            partial(self.ours, source, "`convert --to lerobot --crf 30`", "--to", "lerobot", "--crf", "30"),
        )
        writers_table(writers, "Video PSNR", "Video size, of the HDF5")

    def arrow(self) -> None:
        source = self.recall(COLLECTION_EPISODES, self.rows)

        def copied() -> Written:
            run = measure.run(["cp", "-r", "--reflink=never", source, self.fresh("ours")])
            return Written("`cp -r` of the source", sum(measure.images_in(source)) / run.seconds)

        writers = in_turns(
            self.rounds, partial(self.ours, source, "`convert --to arrow`", "--to", "arrow"), copied
        )
        table("Work", "Images/s", "Share of a copy")
        for written in writers:
            row(written.label, written.rate, f"{written.rate / writers[-1].rate:.0%}")

    def robomme(self) -> None:
        source = self.recordings
        assert source
        writers = in_turns(
            self.rounds,
            partial(self.peer, source, "default", 1),
            partial(self.peer, source, "parallel"),
            *self.released(source),
            partial(self.ours, source, "`convert`, lossless with depth"),
            lambda: Written("Floor: PNG encoding and x264 alone", measure.codec_floor(source)),
            partial(self.ours, source, "`convert --drop depth`", "--drop", "depth"),
            partial(self.ours, source, "`convert --image-codec raw`", "--image-codec", "raw"),
        )
        writers_table(writers, "Shards, of the source", "Video, of the source")

    def copy(self) -> None:
        """From a dataset of LeRobot's default writer, with its joined AV1 videos."""
        recorded = self.recall(2, self.rows // 8)
        source = self.outputs / f"{recorded.name}-default"
        if not source.exists():  # `write` leaves it
            self.peer(recorded, "default")
        longer = self.fresh("longer")  # the same episodes several times over, joined by LeRobot
        measure.run([sys.executable, "-c", REPEAT, source, longer, COPY_REPEATS])
        peers = partial(self.peer, source, "default", 1), partial(self.peer, source, "parallel")
        writers_table(in_turns(self.rounds, *peers, partial(self.ours, longer, "`convert`")))

    def variants(self) -> None:
        table("Source", "Images/s")
        source = self.recall(EPISODES, self.rows)
        row("in the page cache", self.ours(source, "warm").rate)
        measure.drop_from_page_cache(source)
        row("cold", self.ours(source, "cold").rate)
        row("red and blue swapped", self.ours(self.recall(EPISODES, self.rows, swapped=True), "swapped").rate)

    def scale(self) -> None:
        table("Episodes", "Seconds", "Images/s", "Worker MB", "Main MB", "Rerun, seconds")
        for episodes, rows in ((50, 20), (5000, 20), (5, self.rows), (COLLECTION_EPISODES, self.rows)):
            source, out = self.recall(episodes, rows), self.fresh("ours")
            run, rerun = (convert(CHECKOUT, source, out) for _ in range(2))
            rate, size = measure.shard_frames(out) / run.seconds, f"{episodes:,} of {rows:,} rows"
            row(size, f"{run.seconds:.1f}", rate, run.worker_mb, run.main_mb, f"{rerun.seconds:.1f}")


def main() -> None:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    parts = ("write", "arrow", "robomme", "copy")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", type=folder, help="a folder of MP4 clips")
    parser.add_argument("--parts", nargs="+", choices=[*parts, "variants", "scale"], default=parts)
    parser.add_argument("--recordings", type=folder, help="a folder of RoboMME's .h5 files, for `robomme`")
    parser.add_argument("--release", type=folder, help="a checkout of an earlier release, to compare with")
    parser.add_argument("--scratch", type=folder, help="keeps the inputs made from CLIPS; not a RAM disk")
    parser.add_argument("--rows", type=int, default=sources.FULL_LENGTH, help="of a generated episode")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    given = parser.parse_args()
    if "robomme" in given.parts and not given.recordings:
        parser.error("the part `robomme` needs --recordings")
    if given.release and not (given.release / "robomme_data").is_dir():
        parser.error(f"{given.release} is not a checkout of robomme-data")
    if given.scratch:
        given.scratch.mkdir(parents=True, exist_ok=True)
    for checkout in filter(None, (CHECKOUT, given.release)):  # as an install does
        compileall.compile_dir(checkout / "robomme_data", quiet=1)
    print(", ".join(f"{name} {version(name)}" for name in ("lerobot", "torch", "torchcodec", "av")))
    with tempfile.TemporaryDirectory(dir=given.scratch) as outputs:
        os.environ.update(XDG_STATE_HOME=outputs, HF_HOME=outputs, HF_HUB_OFFLINE="1")
        inputs = given.scratch or Path(outputs)
        benchmark = Benchmark(
            given.clips, given.recordings, given.release, given.rows, given.rounds, inputs, Path(outputs)
        )
        for part in given.parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
