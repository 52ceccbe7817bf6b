"""Writes demo episodes and their sidecars in the layout of the recall collection."""

import io
import json
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera
from robomme_data.core.errors import DataError, Problem, unknown_choice
from robomme_data.core.files import write_atomically
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import encode_jpeg, mark_true_color
from robomme_data.core.media.video import VideoWriter
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.processes import Progress, no_progress, process_pool
from robomme_data.pipeline.demo.scenes import CAMERAS, HOMES, INSTRUCTION, Script, draw, write_script
from robomme_data.sources.robotwin.layouts import SYNTHETIC_ATTRIBUTE

# The recall task's configs, as (gray blocks, frames before the cue).
CONFIGS = {
    "demo_clean": (6, 0),
    "demo_clean_chore0": (0, 0),
    "demo_clean_chore2": (2, 0),
    "demo_clean_chore4": (4, 0),
    "demo_clean_onset2": (6, 44),
}

_RECORD_FILE = ".robomme-demo.json"
_SIDE_VIDEO = VideoSettings(fps=30, crf=23, keyframe_interval=250)


@dataclass(frozen=True)
class DemoSettings:
    """What to draw. `demo` explains the fields."""

    episodes: int = 12
    config: str = "demo_clean"
    speed: int = 7  # 1 gives the real timeline of about 2,920 frames
    cameras: tuple[str, ...] = CAMERAS
    height: int = 240
    width: int = 320

    def __post_init__(self) -> None:
        if self.config not in CONFIGS:
            raise unknown_choice("config", self.config, CONFIGS)
        if unknown := [name for name in self.cameras if name not in CAMERAS]:
            raise unknown_choice("camera", unknown[0], CAMERAS)

    def script(self, seed: int) -> Script:
        chore_blocks, cue_onset = CONFIGS[self.config]
        return write_script(seed, chore_blocks=chore_blocks, cue_onset=cue_onset, speed=self.speed)


def draw_collection(
    root: Path,
    settings: DemoSettings,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> bool:
    """Draw a collection, and return whether it replaces episodes that were drawn with other settings.

    Args:
        root: A folder that is new, empty or an earlier demo.
        settings: What to draw.
        workers: Processes. The default is one a core.
        executor: Draws the episodes, in place of those processes.
        progress: Is called with the episodes done and their total.
    """
    has_replaced = _make_room(root, settings)
    missing = [seed for seed in range(settings.episodes) if not _files(root, seed)[0].exists()]
    if missing:
        progress(0, len(missing))
    with process_pool(workers, executor) as pool:
        for done, _ in enumerate(pool.map(partial(_draw_episode, root, settings), missing), 1):
            progress(done, len(missing))
    scenes, segments = {}, {}
    for seed in range(settings.episodes):
        script = settings.script(seed)
        segments[f"episode_{seed}"] = script.segments
        scenes[f"episode_{seed}"] = {
            "cue_order": script.cue_order,
            "color_slots": script.color_slots,
            "chore_blocks": CONFIGS[settings.config][0],
        }
    _write_json(root / "scene_info.json", scenes)
    _write_json(root / "language_annotation.json", segments)
    write_atomically(root / "seed.txt", "".join(f"{seed} " for seed in range(settings.episodes)).encode())
    return has_replaced


def _make_room(root: Path, settings: DemoSettings) -> bool:
    """Remove the episodes that do not fit the settings, and return whether there were any."""
    unfit = range(0)
    record, wanted = root / _RECORD_FILE, json.loads(json.dumps(asdict(settings)))
    if record.is_file():
        earlier = json.loads(record.read_bytes())
        is_alike = earlier | {"episodes": settings.episodes} == wanted
        unfit = range(settings.episodes if is_alike else 0, earlier["episodes"])
        for seed in unfit:
            for path in _files(root, seed):
                path.unlink(missing_ok=True)
    elif root.exists() and not (root.is_dir() and not any(root.iterdir())):
        cause = "exists, and was not written by robomme-data"
        raise DataError(Problem(root, cause, advice="Choose another folder."))
    _write_json(record, wanted)
    return bool(unfit)


def _files(root: Path, seed: int) -> tuple[Path, Path, Path]:
    stem = f"episode_{seed:07d}"
    return (
        root / "data" / f"{stem}.hdf5",
        root / "video" / f"{stem}.mp4",
        root / "instruction" / f"{stem}.json",
    )


def _write_json(path: Path, content: object) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode())


def _draw_episode(root: Path, settings: DemoSettings, seed: int) -> None:
    script, (data, video, instruction) = settings.script(seed), _files(root, seed)
    _write_json(instruction, {"seen": [INSTRUCTION], "unseen": [INSTRUCTION]})
    for path in (data, video):
        path.parent.mkdir(exist_ok=True)
    content = io.BytesIO()  # h5py would print a traceback of its own for a full disk
    with h5py.File(content, "w") as file:
        file.attrs.update(
            {"source_format": "RMBench", "source_path": "native_collection", SYNTHETIC_ATTRIBUTE: 1}
        )
        file["data_format_version"] = "v1.0"
        file["instructions"] = json.dumps([INSTRUCTION])
        file["additional_info/frequency"] = np.int32(15)
        for key, captures in _robot_columns(script).items():
            file[f"state/{key}"], file[f"action/{key}"] = captures[:-1], captures[1:]
        for name in settings.cameras:
            camera = Camera(name, settings.height, settings.width)
            frames = [mark_true_color(encode_jpeg(draw(scene, camera))) for scene in script.scenes]
            _write_camera(file.create_group(f"vision/{name}"), camera, frames[:-1])
            if name == "cam_head":
                with VideoWriter(video, camera, _SIDE_VIDEO) as writer:
                    for frame in frames:
                        writer.write(TrueColorFrame(frame, camera, swapped=False))
    write_atomically(data, content.getvalue())


def _write_camera(group: h5py.Group, camera: Camera, frames: list[bytes]) -> None:
    intrinsics = [[camera.width, 0, camera.width / 2], [0, camera.width, camera.height / 2], [0, 0, 1]]
    group["colors"] = np.array(frames)
    group["shape"] = np.array(camera.shape, np.int32)
    group["intrinsic_matrix"] = np.tile(np.array(intrinsics, np.float32), (len(frames), 1, 1))
    group["extrinsics_matrix"] = np.tile(np.eye(4, dtype=np.float32), (len(frames), 1, 1))


def _robot_columns(script: Script) -> dict[str, NDArray[Any]]:
    """Made-up joint angles that follow the hands smoothly."""
    columns = {}
    for arm, side in enumerate(("left", "right")):
        x, y = (np.array([scene.hands[arm] for scene in script.scenes]) - HOMES[arm]).T
        still = np.zeros_like(x)
        columns[f"{side}_arm_joint_states"] = [2 * x, -3 * y, np.sin(2 * y), x * y, np.sin(x + y), x - y]
        columns[f"{side}_ee_joint_states"] = [np.array([scene.grippers[arm] for scene in script.scenes])]
        columns[f"{side}_ee_poses"] = [x, -y, still + 0.9, still + 1, still, still, still]
    return {key: np.stack(values, axis=1).astype(np.float32) for key, values in columns.items()}
