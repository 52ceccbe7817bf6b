"""Write the files of one demo episode, in RMBench's file layout."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.files import write_atomically
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import encode_jpeg, mark_true_color
from robomme_data.core.media.video import VideoWriter
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.pipeline.demo.drawing import HEAD_CAMERA, draw_frame
from robomme_data.pipeline.demo.scenes import GRID_HEIGHT, GRID_WIDTH, HOMES, INSTRUCTION, Move, Script
from robomme_data.sources.robotwin.layouts import SYNTHETIC_ATTRIBUTE

_SIDE_VIDEO = VideoSettings(fps=30, crf=23, keyframe_interval=250)
# A chunk of this size stays in HDF5's cache while it is filled, so it is compressed only once.
_CHUNK_BYTES = 512 << 10
# A compact episode shows each picture for at least this many steps, about two seconds. That saves nearly all
# drawing and encoding. And in a tiny frame, an arm that moved at every step would jump from pixel to pixel,
# which the audit rightly takes for flashes that might hide a cue.
_MIN_STEPS_PER_PICTURE = 32


class EpisodeFiles(NamedTuple):
    """The paths of an episode's files."""

    hdf5: Path
    video: Path
    instruction: Path


def name_files(root: Path, seed: int) -> EpisodeFiles:
    """Return the paths of the episode with this scene seed, such as `data/episode_0000007.hdf5`."""
    stem = f"episode_{seed:07d}"
    return EpisodeFiles(
        hdf5=root / "data" / f"{stem}.hdf5",
        video=root / "video" / f"{stem}.mp4",
        instruction=root / "instruction" / f"{stem}.json",
    )


def write_json(path: Path, content: object) -> None:
    """Write a sidecar file."""
    write_atomically(path, json.dumps(content, indent=2).encode())


def write_episode(files: EpisodeFiles, script: Script, cameras: Sequence[Camera], *, compact: bool) -> None:
    """Draw an episode, and write its files. The HDF5 file comes last, so it exists only if all are done."""
    write_json(files.instruction, {"seen": [INSTRUCTION], "unseen": [INSTRUCTION]})
    # The file is built in memory, because h5py would print a traceback of its own on a full disk.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        _write_header(file)
        # As in RMBench, the action of a row is the state of the next frame. So the last frame has no row.
        for key, values in _invent_robot_values(script, with_poses=not compact).items():
            file[f"state/{key}"] = values[:-1]
            file[f"action/{key}"] = values[1:]
        for camera in cameras:
            group = file.create_group(f"vision/{camera.name}")
            group["shape"] = np.array(camera.shape, np.int32)
            if compact:
                _write_raw_frames(group, script, camera)
            else:
                _write_recorded_camera(group, script, camera, files.video)
    write_atomically(files.hdf5, content.getvalue())


def _write_header(file: h5py.File) -> None:
    file.attrs["source_format"] = "RMBench"
    file.attrs["source_path"] = "native_collection"
    file.attrs[SYNTHETIC_ATTRIBUTE] = 1
    file["data_format_version"] = "v1.0"
    file["instructions"] = json.dumps([INSTRUCTION])
    file["additional_info/frequency"] = np.int32(15)


def _write_raw_frames(group: h5py.Group, script: Script, camera: Camera) -> None:
    """Store the frames as one compressed array. A small drawing is blurred by JPEG, and is larger in it."""
    row_count = script.frame_count - 1
    frame_bytes = camera.height * camera.width * 3
    chunk_rows = min(row_count, max(1, _CHUNK_BYTES // frame_bytes))
    colors = group.create_dataset(
        "colors", (row_count, *camera.shape), np.uint8, chunks=(chunk_rows, *camera.shape), compression=1
    )
    start = 0
    for move in script.moves:
        frames = _draw_slowly_changing_frames(move, camera)[: row_count - start]
        colors[start : start + len(frames)] = frames
        start += len(frames)


def _draw_slowly_changing_frames(move: Move, camera: Camera) -> Pixels:
    """Return a frame for each step of a move. A few are drawn, and each is repeated until the next."""
    steps = np.arange(len(move.hands))
    picture_count = max(1, len(steps) // _MIN_STEPS_PER_PICTURE)
    steps_by_picture = np.array_split(steps, picture_count)
    pictures = [draw_frame(move, int(shown_at.min()), camera) for shown_at in steps_by_picture]
    return np.repeat(np.stack(pictures), [len(shown_at) for shown_at in steps_by_picture], axis=0)


def _write_recorded_camera(group: h5py.Group, script: Script, camera: Camera, video: Path) -> None:
    """Store a camera as RMBench's recorder does: JPEG frames, matrices, and a video of the head camera."""
    frames = []
    for move in script.moves:
        for step in range(len(move.hands)):
            frames.append(mark_true_color(encode_jpeg(draw_frame(move, step, camera))))
    row_count = len(frames) - 1
    intrinsics = [[camera.width, 0, camera.width / 2], [0, camera.width, camera.height / 2], [0, 0, 1]]
    group["colors"] = np.array(frames[:row_count])
    group["intrinsic_matrix"] = np.tile(np.array(intrinsics, np.float32), (row_count, 1, 1))
    group["extrinsics_matrix"] = np.tile(np.eye(4, dtype=np.float32), (row_count, 1, 1))
    if camera.name == HEAD_CAMERA:
        video.parent.mkdir(exist_ok=True)
        with VideoWriter(video, camera, _SIDE_VIDEO) as writer:
            for frame in frames:
                writer.write(TrueColorFrame(frame, camera, swapped=False))


def _invent_robot_values(script: Script, *, with_poses: bool) -> dict[str, NDArray[np.float32]]:
    """Return made-up joint angles and poses that follow the hands smoothly, with a row for each frame."""
    hands = np.concatenate([move.hands for move in script.moves])
    grippers = np.concatenate([move.grippers for move in script.moves])
    columns = {}
    for arm, side in enumerate(("left", "right")):
        x, y = ((hands[:, arm] - HOMES[arm]) / (GRID_WIDTH, GRID_HEIGHT)).T
        columns[f"{side}_arm_joint_states"] = [2 * x, -3 * y, np.sin(2 * y), x * y, np.sin(x + y), x - y]
        columns[f"{side}_ee_joint_states"] = [grippers[:, arm]]
        if with_poses:
            # A pose is a position, here at a height of 0.9, and a quaternion, here without any rotation.
            zeros = np.zeros_like(x)
            columns[f"{side}_ee_poses"] = [x, -y, zeros + 0.9, zeros + 1, zeros, zeros, zeros]
    return {key: np.stack(values, axis=1).astype(np.float32) for key, values in columns.items()}
