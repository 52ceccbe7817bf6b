"""Source files of real size, filled with footage from a folder of MP4 clips."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import av
import h5py
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robomme_data.pipeline.demo.scenes import CUE_TEXT, INSTRUCTION

CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")
FULL_LENGTH = 2920
TRUE_COLORS = ("--color-order", "rgb")  # nothing in a file that is not swapped tells its colour order
_GRAIN = 2  # levels, which brings clean renders to the 17 to 19 kB of real JPEGs

Frame = NDArray[np.uint8]


def read_footage(clips: Path, height: int = 240, width: int = 320) -> list[Frame]:
    rng, frames = np.random.default_rng(0), []
    for clip in sorted(clips.glob("*.mp4")):
        with av.open(str(clip)) as container:
            for frame in container.decode(video=0):
                pixels = frame.to_ndarray(format="rgb24", width=width, height=height)
                grain = rng.integers(-_GRAIN, _GRAIN + 1, pixels.shape, np.int16)
                frames.append((pixels + grain).clip(0, 255).astype(np.uint8))
    if not frames:
        raise SystemExit(f"{clips}: no MP4 clips here")
    return frames


def as_jpegs(footage: Sequence[Frame], *, swapped: bool) -> list[bytes]:
    """As OpenCV writes them, which takes its input for BGR."""
    order = "BGR" if swapped else "RGB"
    return [simplejpeg.encode_jpeg(frame, 95, order, "420") for frame in footage]


def write_recall(
    root: Path, jpegs: Sequence[bytes], episodes: int, rows: int = FULL_LENGTH, *, swapped: bool = False
) -> Path:
    """Two distinct episodes, and hard links to them for the rest."""
    (root / "data").mkdir(parents=True)
    paths = [root / "data" / f"episode_{number:07d}.hdf5" for number in range(episodes)]
    for number, path in enumerate(paths):
        if number < 2:
            _write_episode(path, jpegs, number, rows, signed=swapped)
        else:
            os.link(paths[number % 2], path)
    cue, recall = rows * 66 // FULL_LENGTH + 1, rows // 6
    segments = [[CUE_TEXT, cue], ["Clean up.", rows + 1 - cue - recall], ["Place the red block.", recall]]
    (root / "language_annotation.json").write_text(
        json.dumps({f"episode_{number}": segments for number in range(episodes)})
    )
    return root


def _write_episode(path: Path, jpegs: Sequence[bytes], number: int, rows: int, *, signed: bool) -> None:
    rng = np.random.default_rng(number)
    with h5py.File(path, "w") as file:
        if signed:
            file.attrs["source_format"] = "RMBench"
        file["instructions"] = json.dumps([INSTRUCTION])
        file["additional_info/frequency"] = 15
        for side in ("left", "right"):
            for name, width in (("arm_joint_states", 6), ("ee_joint_states", 1), ("ee_poses", 7)):
                walk = rng.normal(0, 0.01, (rows + 1, width)).cumsum(axis=0).astype(np.float32)
                file[f"state/{side}_{name}"], file[f"action/{side}_{name}"] = walk[:-1], walk[1:]
        for camera in CAMERAS:
            first = rng.integers(len(jpegs))
            file[f"vision/{camera}/colors"] = np.array(
                [jpegs[(first + row) % len(jpegs)] for row in range(rows)]
            )
            for name, side in (("intrinsic_matrix", 3), ("extrinsics_matrix", 4)):
                file[f"vision/{camera}/{name}"] = rng.random((rows, side, side), np.float32)
