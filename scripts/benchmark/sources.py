"""Generating HDF5 episodes of real size, filled with footage from a folder of MP4 clips."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import av
import h5py
import numpy as np
import simplejpeg

from robomme_data.pipeline.demo.scenes import CUE_TEXT, INSTRUCTION

CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")
FULL_LENGTH = 2920  # the rows of an episode of recall_order_after_cleanup
_GRAIN_LEVELS = 2  # brings clean renders to the 17 to 19 kB of real JPEGs


def encode_jpeg(frame: np.ndarray) -> bytes:
    """Encode a frame with OpenCV's default settings, as the benchmarks do."""
    return simplejpeg.encode_jpeg(frame, 95, "RGB", "420")


@cache
def read_clips(clips: Path) -> list[bytes]:
    """Return every frame of the clips as a JPEG of 320x240 pixels, with light grain."""
    rng = np.random.default_rng(0)
    jpegs = []
    for clip in sorted(clips.glob("*.mp4")):
        with av.open(str(clip)) as container:
            for frame in container.decode(video=0):
                pixels = frame.to_ndarray(format="rgb24", width=320, height=240)
                grain = rng.integers(-_GRAIN_LEVELS, _GRAIN_LEVELS + 1, pixels.shape, np.int16)
                jpegs.append(encode_jpeg((pixels + grain).clip(0, 255).astype(np.uint8)))
    if not jpegs:
        raise SystemExit(f"{clips} holds no MP4 clips")
    return jpegs


def write_collection(
    folder: Path, jpegs: Sequence[bytes], episodes: int, rows: int, cameras: Sequence[str] = CAMERAS
) -> None:
    """Write a collection in RMBench's file layout. All episodes after the second are hard links."""
    (folder / "data").mkdir(parents=True)
    paths = [folder / "data" / f"episode_{number:07d}.hdf5" for number in range(episodes)]
    for number, path in enumerate(paths):
        if number < 2:
            _write_episode(path, jpegs, number, rows, cameras)
        else:
            os.link(paths[number % 2], path)
    cue_length = rows * 66 // FULL_LENGTH + 1
    recall_length = rows // 6
    gap_length = rows + 1 - cue_length - recall_length
    segments = [[CUE_TEXT, cue_length], ["Clean up.", gap_length], ["Place the red block.", recall_length]]
    annotations = {f"episode_{number}": segments for number in range(episodes)}
    (folder / "language_annotation.json").write_text(json.dumps(annotations))


def _write_episode(
    path: Path, jpegs: Sequence[bytes], number: int, rows: int, cameras: Sequence[str]
) -> None:
    rng = np.random.default_rng(number)
    with h5py.File(path, "w") as file:
        file["instructions"] = json.dumps([INSTRUCTION])
        file["additional_info/frequency"] = 15
        for side in ("left", "right"):
            for name, width in (("arm_joint_states", 6), ("ee_joint_states", 1), ("ee_poses", 7)):
                walk = rng.normal(0, 0.01, (rows + 1, width)).cumsum(axis=0).astype(np.float32)
                file[f"state/{side}_{name}"] = walk[:-1]
                file[f"action/{side}_{name}"] = walk[1:]
        for camera in cameras:
            first = rng.integers(len(jpegs))
            frames = [jpegs[(first + row) % len(jpegs)] for row in range(rows)]
            file[f"vision/{camera}/colors"] = np.array(frames)
            file[f"vision/{camera}/intrinsic_matrix"] = rng.random((rows, 3, 3), np.float32)
            file[f"vision/{camera}/extrinsics_matrix"] = rng.random((rows, 4, 4), np.float32)
