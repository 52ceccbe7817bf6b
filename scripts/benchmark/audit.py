"""Measures `robomme-data audit --html` on a dataset of the recall collection's size, and on a larger one.

    python -m scripts.benchmark.audit SCRATCH [EPISODES ...]

Each episode has 2,920 rows from four cameras of 320x240 pixels. Its frames are a hard link to those of one
of six episodes, one for each order of the cue, so no disk is measured. The scenes differ in their seeds,
layouts and segments. One camera flickers, so that the audit reads as many frames as it ever does.
"""

import argparse
import json
import os
import resource
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from robomme_data.pipeline.demo.scenes import CUE_TEXT, INSTRUCTION
from scripts.benchmark.commands import run_command, run_convert
from scripts.benchmark.sources import CAMERAS, FULL_LENGTH, encode_jpeg
from scripts.benchmark.tables import print_headings, print_row
from scripts.benchmark.workloads import make_once

_PAINT = {"red": (215, 40, 40), "green": (40, 170, 70), "blue": (40, 80, 215)}
_ORDERS = list(permutations(_PAINT))
_CUE_STEPS = 66
_CLEANUP_SEGMENTS = 12
_TYPICAL_RECALL_START = 2430
_JITTER_STEPS = 40
_PAN_PIXELS = 100
_FLICKER_PERIOD = 50
# These columns of the analysis folder's tables hold steps.
_STEP_COLUMNS = ("start", "stop", "cue_start", "cue_stop", "use_start", "use_stop", "recall_start", "length")


class _Scene(NamedTuple):
    """One episode. `borders` has the first step of each segment, and then the number of rows."""

    order: Sequence[str]
    layout: Sequence[str]
    borders: Sequence[int]


def draw_scenes(count: int) -> list[_Scene]:
    """Return scenes whose orders, layouts and paces are independent."""
    rng = np.random.default_rng(0)
    cleanup = np.linspace(_CUE_STEPS, _TYPICAL_RECALL_START, _CLEANUP_SEGMENTS + 1, dtype=int)
    recall = np.linspace(_TYPICAL_RECALL_START, FULL_LENGTH, len(_PAINT) + 1, dtype=int)
    typical = np.array([*cleanup[1:], *recall[1:-1]])
    scenes = []
    for order, layout in rng.integers(len(_ORDERS), size=(count, 2)):
        moved = typical + rng.integers(-_JITTER_STEPS, _JITTER_STEPS, len(typical))
        scenes.append(_Scene(_ORDERS[order], _ORDERS[layout], [0, _CUE_STEPS, *moved.tolist(), FULL_LENGTH]))
    return scenes


@cache
def _draw_backdrop() -> np.ndarray:
    """Return a wide gray texture, whose JPEGs are about as large as real ones."""
    rng = np.random.default_rng(0)
    texture = Image.fromarray(rng.integers(90, 190, (12, 21), np.uint8))
    smooth = np.asarray(texture.resize((320 + _PAN_PIXELS, 240), Image.Resampling.BICUBIC))
    return np.asarray(smooth[:, :, None] + rng.integers(7, size=(*smooth.shape, 3), dtype=np.uint8))


@cache
def _draw_jpeg(pan: int, tiles: Sequence[str], *, is_flickering: bool) -> bytes:
    frame = _draw_backdrop()[:, pan : pan + 320].copy()
    frame[16:64, 90:230] = 250 if is_flickering else 160
    for position, color in enumerate(tiles):
        frame[22:58, 100 + 42 * position : 136 + 42 * position] = _PAINT[color]
    return encode_jpeg(frame)


def _draw_frames(scene: _Scene, camera: str) -> list[bytes]:
    frames = []
    for step in range(scene.borders[-1]):
        pan = abs(step % (2 * _PAN_PIXELS) - _PAN_PIXELS)
        tiles = scene.order if camera == CAMERAS[0] and step < scene.borders[1] else ()
        is_flickering = camera == CAMERAS[-1] and step % _FLICKER_PERIOD == 0
        frames.append(_draw_jpeg(pan, tiles, is_flickering=is_flickering))
    return frames


def convert_scenes(scenes: Sequence[_Scene], out: Path) -> None:
    """Write these scenes in RMBench's file layout, and convert them to `out / "set"`."""
    source = out.with_name("source")
    shutil.rmtree(source, ignore_errors=True)
    (source / "data").mkdir(parents=True)
    scene_fields, annotations = {}, {}
    for number, scene in enumerate(scenes):
        _write_episode(source / "data" / f"episode_{number:07d}.hdf5", scene, number)
        slots = {color: slot for slot, color in enumerate(scene.layout)}
        scene_fields[f"episode_{number}"] = {"cue_order": scene.order, "color_slots": slots}
        placings = [f"Place the {color} block." for color in scene.order]
        texts = [CUE_TEXT, *["Clean up."] * _CLEANUP_SEGMENTS, *placings]
        # RMBench's segments add up to one more than the rows.
        lengths = np.diff([*scene.borders[:-1], scene.borders[-1] + 1]).tolist()
        annotations[f"episode_{number}"] = list(zip(texts, lengths, strict=True))
    (source / "scene_info.json").write_text(json.dumps(scene_fields))
    (source / "language_annotation.json").write_text(json.dumps(annotations))
    (source / "seed.txt").write_text(" ".join(map(str, range(len(scenes)))))
    run_convert(source, out, "--name", "set", "--to", "arrow")
    shutil.rmtree(source)


def _write_episode(path: Path, scene: _Scene, number: int) -> None:
    rows = scene.borders[-1]
    joints = np.random.default_rng(0).normal(0, 0.01, (rows + 1, 7)).cumsum(axis=0).astype(np.float32)
    joints[-1] += number / 1000  # No episode is then a copy of another.
    with h5py.File(path, "w") as file:
        file["instructions"] = json.dumps([INSTRUCTION])
        file["additional_info/frequency"] = 15
        for group, values in (("state", joints[:-1]), ("action", joints[1:])):
            for side in ("left", "right"):
                file[f"{group}/{side}_arm_joint_states"] = values[:, :6]
                file[f"{group}/{side}_ee_joint_states"] = values[:, 6:]
        for camera in CAMERAS:
            file[f"vision/{camera}/colors"] = np.array(_draw_frames(scene, camera))


def build_dataset(originals: Path, episodes: int, out: Path) -> None:
    """Convert episodes with one step for each segment, and then give them the full length."""
    scenes = draw_scenes(episodes)
    convert_scenes([scene._replace(borders=range(len(scene.borders))) for scene in scenes], out)

    original_shards = sorted(originals.glob("set/data/*/*.arrow"))
    for scene, shard in zip(scenes, sorted(out.glob("set/data/*/*.arrow")), strict=True):
        shard.unlink()
        os.link(original_shards[_ORDERS.index(tuple(scene.order))], shard)
    borders = np.array([scene.borders for scene in scenes])
    for name in ("episodes", "segments", "recalls"):
        _lengthen_table(out / "set_analysis" / f"{name}.parquet", borders)
    for folder in (out / "set", out / "set_analysis"):
        _lengthen_manifest(folder)


def _lengthen_table(path: Path, borders: np.ndarray) -> None:
    table = pq.read_table(path)
    episodes = table["episode_index"].to_numpy()
    for index, field in enumerate(table.schema):
        if field.name in _STEP_COLUMNS:
            steps = borders[episodes, table[index].to_numpy().clip(max=borders.shape[1] - 1)]
            table = table.set_column(index, field, pa.array(steps, field.type))
    pq.write_table(table, path)


def _lengthen_manifest(folder: Path) -> None:
    manifest = json.loads((folder / "robomme.json").read_bytes())
    for episode in manifest["dataset"]["episodes"]:
        episode["length"] = FULL_LENGTH
    for name, entry in manifest["files"].items():
        entry["size"] = (folder / name).stat().st_size
    (folder / "robomme.json").write_text(json.dumps(manifest))


def measure_audit(out: Path) -> list[Any]:
    """Audit a dataset, and return the cells of its row."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    page = out.with_suffix(".html")
    run = run_command([sys.executable, "-m", "robomme_data", "audit", out, "--json", "--html", page])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    (dataset,) = json.loads(run.stdout)["datasets"]
    outcomes = Counter(check["outcome"] for check in dataset["checks"])
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    return [dataset["episodes"], f"{run.seconds:.0f}", f"{cpu_seconds:.0f}", f"{run.peak_mb:.0f}", summary]


def main() -> None:
    """Build the datasets, unless an earlier run has, and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="A folder with 3 GB of free space.")
    parser.add_argument("episodes", type=int, nargs="*", default=[50, 500], help="The sizes to measure.")
    arguments = parser.parse_args()
    scratch = arguments.scratch.resolve()

    (scene,) = draw_scenes(1)
    full_scenes = [scene._replace(order=order) for order in _ORDERS]
    originals = make_once(scratch / "originals", partial(convert_scenes, full_scenes))
    print_headings("Episodes", "Seconds", "CPU seconds", "Peak MB", "Verdicts")
    for episodes in arguments.episodes:
        out = make_once(scratch / f"episodes-{episodes}", partial(build_dataset, originals, episodes))
        print_row(*measure_audit(out))


if __name__ == "__main__":
    main()
