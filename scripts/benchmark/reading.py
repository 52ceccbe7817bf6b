"""Measures reading beside an earlier release, LeRobot and its Lance reader, and prints Markdown tables.

    python scripts/benchmark/reading.py CLIPS RECORDINGS RELEASE SCRATCH

Run it in the `lerobot` environment, with `lerobot-lancedb` installed. The first run fills SCRATCH with
5 GB of datasets, which later runs use again. Those take 12 minutes on two cores.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import sources
from reading_cases import BATCH, LOADER_WORKERS, Case

from robomme_data import embed

HERE = Path(__file__).resolve().parent
LOADER_ROUNDS = 5  # at most, since each is a whole epoch
SHORT_ROWS = 300
TOKENS = {"4x4 tokens of 384": (16, 384), "4x4 tokens of 1,152": (16, 1152)}  # no model has to run
OURS, RELEASE, LEROBOT, LANCE = "ours", "release", "lerobot", "lance"  # each has a process of its own
RAW = "raw"

Rows = dict[str, tuple[str, Case]]  # by label: the process, and what it reads
CONVERT = ("-m", "robomme_data", "convert", *sources.TRUE_COLORS)


def leading_pixels(frames: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return frames.reshape(len(frames), -1)[:, : np.prod(shape)].reshape(-1, *shape).astype(np.float16)


class Workload:
    """One source, in each side's own format. What is in the scratch folder already is not made again."""

    def __init__(
        self, folder: Path, checkouts: Mapping[str, Path], camera: str | None, spacing: float
    ) -> None:
        self.folder, self.checkouts, self.camera, self.spacing = folder, checkouts, camera, spacing

    def prepare(self, source: Callable[[], Path], targets: str = "arrow") -> None:
        only = ["--cameras", self.camera] if self.camera else []
        for side, to in ((OURS, targets), (RELEASE, "arrow")):
            flags = ["--merge", "set", "--to", to, *only]
            self._make(side, lambda out, flags=flags: [*CONVERT, source(), out, *flags])
        self._make(LEROBOT, lambda out: [HERE / "lerobot_writer.py", source(), out, "streaming"])
        if self.camera:  # LeRobot cannot select cameras, so it gets a dataset that has only this one
            path = self.folder / LEROBOT / "meta/info.json"
            info = json.loads(path.read_bytes())
            info["features"] = {
                key: kind
                for key, kind in info["features"].items()
                if kind["dtype"] != "video" or key.endswith(self.camera)
            }
            path.write_text(json.dumps(info))
        self._make(
            LANCE,
            lambda out: ["-m", "lerobot_lancedb.convert", "--root", self.folder / LEROBOT, "--out", out],
        )

    def raw_case(self, source: Path, order: str = "random", **options: object) -> tuple[str, Case]:
        """Of the same episodes, converted with `--image-codec raw`."""
        flags = ["--merge", "set", "--to", "arrow", "--cameras", self.camera, "--image-codec", "raw"]
        self._make(RAW, lambda out: [*CONVERT, source, out, *flags])
        _, case = self.case(OURS, order, BATCH if order == "loader" else 1, **options)
        return OURS, case._replace(folder=str(self.folder / RAW / "set"))

    def _make(self, side: str, arguments: Callable[[Path], list[object]]) -> None:
        if not (self.folder / side).exists():
            unfinished = self.folder / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, *map(str, arguments(unfinished))]
            subprocess.run(
                command, stdout=sys.stderr, cwd=self.checkouts.get(side, HERE.parents[1]), check=True
            )
            unfinished.rename(self.folder / side)

    def case(self, side: str, order: str = "random", batch: int = 1, **options: object) -> tuple[str, Case]:
        kind, folder = ("windows", f"{side}/set") if side in (OURS, RELEASE) else ("lerobot", side)
        return side, Case(
            kind, str(self.folder / folder), self.camera, self.spacing, order, batch, json.dumps(options)
        )

    def floor(self, kind: str, **options: object) -> tuple[str, Case]:
        return OURS, self.case(OURS, **options)[1]._replace(kind=kind)

    def rows(self, order: str = "random", more: Rows | None = None, **options: object) -> Rows:
        own = BATCH if order == "loader" else 1
        rows = {"`load_windows`": self.case(OURS, order, own, **options)}
        if "image_size" in options:
            rows["the same, `fast_resize`"] = self.case(OURS, order, own, fast_resize=True, **options)
        rows |= (more or {}) | {"The first release": self.case(RELEASE, order, own, **options)}
        for side, name in ((LEROBOT, "LeRobot"), (LANCE, "LeRobot's Lance reader")):
            for batch in sorted({own, BATCH}):
                rows[f"{name}, batches of {batch}"] = self.case(side, order, batch, **options)
        return rows


def print_tables(
    tables: Mapping[str, Rows], checkouts: Mapping[str, Path], units: list[str], rounds: int, seconds: float
) -> None:
    """Within a table the rows take turns, since a shared machine's speed drifts."""
    with ExitStack() as stack:
        processes = {
            side: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, HERE / "reading_cases.py"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | {"PYTHONPATH": str(checkout)},
                )
            )
            for side, checkout in checkouts.items()
        }

        def turn(side: str, case: Case) -> list[float]:
            print(json.dumps([case, seconds]), file=processes[side].stdin, flush=True)
            if not (answer := processes[side].stdout.readline()):
                raise SystemExit(f"{case} failed")
            return json.loads(answer)

        for title, rows in tables.items():
            turns = np.array([[turn(*row) for row in rows.values()] for _ in range(rounds)])
            medians, sides = np.median(turns, axis=0), np.array([side for side, _ in rows.values()])
            paired = np.median(turns[:, :, :1] / turns[:, None, :, 0], axis=0)  # each ratio within its round
            ratios = np.transpose(
                [paired[:, np.isin(sides, among)].min(axis=1) for among in ([RELEASE], [LEROBOT, LANCE])]
            )
            headings = [title, units[0], "Against the release", "Against the best peer", *units[1:]]
            print("\n|", " | ".join(headings), "|\n|" + "---|" * len(headings))
            for label, rates, against in zip(rows, medians, ratios, strict=True):
                first, *others = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}" for rate in rates)
                cells = [label, first, *(f"{ratio:.2f}x" for ratio in against), *others]
                print("|", " | ".join(cells), "|", flush=True)


def prepare(arguments: argparse.Namespace, checkouts: Mapping[str, Path]) -> list[Workload]:
    scratch, cameras = arguments.scratch, sources.CAMERAS
    jpegs = cache(lambda: sources.as_jpegs(sources.read_footage(arguments.clips), swapped=False))

    @cache
    def generated(rows: int, count: int) -> Path:
        sources.CAMERAS = cameras[:count]
        shutil.rmtree(scratch / "source", ignore_errors=True)
        return sources.write_recall(scratch / "source", jpegs(), 2, rows)

    jpeg = Workload(scratch / "jpeg", checkouts, cameras[0], 15 * 60 / 32)
    jpeg.prepare(partial(generated, sources.FULL_LENGTH, 1), "arrow,lerobot")
    single = Workload(scratch / "single", checkouts, None, 0)
    single.prepare(partial(generated, SHORT_ROWS, len(cameras)))
    png = Workload(scratch / "png", checkouts, "front", 4)
    png.prepare(lambda: arguments.recordings)
    caches = {
        f"tokens{shape[1]}": {"encoder": partial(leading_pixels, shape=shape)} for shape in TOKENS.values()
    }
    caches |= {f"resize{side}": {"encoder": "resize", "image_size": side} for side in (112, 224)}
    for name, options in caches.items():
        if not (jpeg.folder / OURS / f"set_features_{name}").exists():
            embed(jpeg.folder / OURS / "set", name=name, **options)
    os.sync()
    return [jpeg, png, single]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, meaning in (
        ("clips", "a folder of MP4 clips"),
        ("recordings", "a folder of RoboMME's HDF5 files"),
        ("release", "a checkout of the release to compare with"),
        ("scratch", "where the datasets are kept; not a RAM disk"),
    ):
        parser.add_argument(name, type=lambda path: Path(path).resolve(), help=meaning)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each row in each round")
    parser.add_argument("--rounds", type=int, default=21, help="each figure is their median")
    parser.add_argument("--only", default="", help="measure the tables whose title holds this text")
    arguments = parser.parse_args()
    home = str(arguments.scratch / "home")
    os.environ.update(
        XDG_STATE_HOME=home, HF_HOME=home, HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1"
    )
    checkouts = dict.fromkeys((OURS, LEROBOT, LANCE), HERE.parents[1]) | {RELEASE: arguments.release}
    jpeg, png, single = prepare(arguments, checkouts)
    video = jpeg.case(OURS)[1]._replace(folder=str(jpeg.folder / OURS / "set_lerobot"))
    caches = {name: f"tokens{shape[1]}" for name, shape in TOKENS.items()} | {"frames at 112": "resize112"}
    more = {
        "the same, default threads": jpeg.case(OURS, threads=None),
        "the same, from our LeRobot folder": (OURS, video),
        "Floor: JPEG decoding alone": jpeg.floor("jpeg"),
        **{f"Cache of {label}": jpeg.case(OURS, features=name) for label, name in caches.items()},
        **{
            f"Large cache of {label}": jpeg.case(OURS, "unmapped", features=name)
            for label, name in caches.items()
        },
    }
    cached = {
        "Cache of frames at 224": jpeg.case(OURS, features="resize224"),
        "Floor: a memory copy": jpeg.floor("copy", image_size=224, features="resize224"),
        "Large cache of frames at 224": jpeg.case(OURS, "unmapped", features="resize224"),
        "Floor: reading from the page cache": jpeg.floor("read", image_size=224, features="resize224"),
    }
    raw, at_224 = partial(png.raw_case, arguments.recordings), {"image_size": 224, "fast_resize": True}
    tables = {
        "Random windows, JPEG": jpeg.rows(more=more),
        "Random windows, JPEG at 224": jpeg.rows(more=cached, image_size=224),
        "Random windows, RoboMME": png.rows(
            more={"Floor: inflating alone": png.floor("inflate"), "Raw frames": raw()}
        ),
        "Random windows, RoboMME at 224": png.rows(
            more={"Raw frames": raw(image_size=224), "Raw frames, `fast_resize`": raw(**at_224)},
            image_size=224,
        ),
        "Windows in order, JPEG": jpeg.rows("stream", {"Floor: a memory copy": jpeg.floor("copy")}),
        "Windows in order, RoboMME": png.rows("stream"),
        "4 cameras, 16 actions": single.rows(),
    }
    title = f"DataLoader, {LOADER_WORKERS} workers"
    cached = {"Cache of frames at 224": jpeg.case(OURS, "loader", BATCH, features="resize224")}
    loaders = {
        f"{title}, JPEG": jpeg.rows("loader"),
        f"{title}, JPEG at 224": jpeg.rows("loader", cached, image_size=224),
        f"{title}, RoboMME at 224": png.rows(
            "loader", {"Raw frames, `fast_resize`": raw("loader", **at_224)}, image_size=224
        ),
    }
    cold = {"Cold windows, JPEG": jpeg.rows("cold")}  # last, since it empties the page cache
    print(
        ", ".join(f"{name} {version(name)}" for name in ("lerobot", "lancedb", "torch", "torchcodec", "av"))
    )
    for group, units, rounds in (
        (tables, ["Frames per CPU second", "Frames/s"], arguments.rounds),
        (loaders, [f"Batches of {BATCH} a second"], min(arguments.rounds, LOADER_ROUNDS)),
        (cold, ["Frames per CPU second", "Frames/s"], arguments.rounds),
    ):
        chosen = {title: rows for title, rows in group.items() if arguments.only in title}
        print_tables(chosen, checkouts, units, rounds, arguments.seconds)


if __name__ == "__main__":
    main()
