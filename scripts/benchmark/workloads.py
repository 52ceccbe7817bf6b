"""The datasets that the benchmarks of reading use. Each is written once, and later runs use it again."""

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from scripts.benchmark import sources
from scripts.benchmark.commands import LEROBOT_WRITER, run_command, run_convert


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
    """One source, written in our format and in LeRobot's.

    Attributes:
        folder: The folder that holds all its datasets.
        camera: The only camera of the datasets, or None for all cameras.
        converted: Our dataset.
        lerobot: LeRobot's dataset.
    """

    def __init__(self, folder: Path, source: Path, camera: str | None) -> None:
        self.folder = folder
        self.camera = camera
        self._source = source
        self.converted = self.convert("converted")
        self.lerobot = make_once(folder / "lerobot", self._write_lerobot)

    def convert(self, name: str, *flags: str) -> Path:
        """Convert the source to one Arrow folder, and return that folder."""
        flags += ("--merge", "set", "--to", "arrow")
        if self.camera:
            flags += ("--cameras", self.camera)
        return make_once(self.folder / name, lambda out: run_convert(self._source, out, *flags)) / "set"

    def _write_lerobot(self, out: Path) -> None:
        run_command([sys.executable, LEROBOT_WRITER, self._source, out, "streaming"])
        if self.camera is None:
            return
        # LeRobot cannot select cameras, so it gets a dataset that has only this one.
        info = json.loads((out / "meta/info.json").read_bytes())
        for key, feature in list(info["features"].items()):
            if feature["dtype"] == "video" and not key.endswith(self.camera):
                del info["features"][key]
        (out / "meta/info.json").write_text(json.dumps(info))


def make_jpeg_workload(clips: Path, scratch: Path) -> Workload:
    """Return two generated episodes of the recall collection's length, with one camera."""
    source = _generate_source(clips, scratch, sources.FULL_LENGTH, ["cam_head"])
    return Workload(scratch / "jpeg", source, "cam_head")


def make_four_camera_workload(clips: Path, scratch: Path) -> Workload:
    """Return two short generated episodes with all cameras."""
    return Workload(scratch / "four-cameras", _generate_source(clips, scratch, 300, sources.CAMERAS), None)


def make_robomme_workload(recordings: Path, scratch: Path) -> Workload:
    """Return the front camera of RoboMME's recordings."""
    return Workload(scratch / "robomme", recordings, "front")


def _generate_source(clips: Path, scratch: Path, rows: int, cameras: Sequence[str]) -> Path:
    def write(out: Path) -> None:
        sources.write_collection(out, sources.read_clips(clips), 2, rows, cameras)

    return make_once(scratch / f"source-{len(cameras)}-cameras", write)
