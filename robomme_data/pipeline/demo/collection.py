"""Write demo episodes and their sidecar files, in RMBench's file layout."""

import io
import json
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera
from robomme_data.core.errors import DataError, Problem, make_choice_error
from robomme_data.core.files import write_atomically
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.images import encode_jpeg, mark_true_color
from robomme_data.core.media.video import VideoWriter
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.processes import Progress, no_progress, open_process_pool
from robomme_data.pipeline.demo.drawing import CAMERAS, draw_frame
from robomme_data.pipeline.demo.scenes import HOMES, INSTRUCTION, Script, write_script
from robomme_data.sources.robotwin.layouts import SYNTHETIC_ATTRIBUTE


class _TaskConfig(NamedTuple):
    gray_blocks: int
    cue_start: int


# These are the configs of `recall_order_after_cleanup`.
_CONFIGS = {
    "demo_clean": _TaskConfig(gray_blocks=6, cue_start=0),
    "demo_clean_chore0": _TaskConfig(gray_blocks=0, cue_start=0),
    "demo_clean_chore2": _TaskConfig(gray_blocks=2, cue_start=0),
    "demo_clean_chore4": _TaskConfig(gray_blocks=4, cue_start=0),
    "demo_clean_onset2": _TaskConfig(gray_blocks=6, cue_start=44),
}
# This file marks a folder as a demo, and stores the settings that it was drawn with.
_SETTINGS_FILE = ".robomme-demo.json"
_SIDE_VIDEO = VideoSettings(fps=30, crf=23, keyframe_interval=250)


@dataclass(frozen=True)
class DemoSettings:
    """The settings that say what to draw.

    Attributes:
        episodes: The number of episodes. Each has its number as its scene seed.
        config: The task's config, which sets the length of the cleanup and the start of the cue.
        speed: Each move is this many times shorter than in the real recordings. 1 gives about 2,920 frames.
        cameras: The cameras to draw.
        height: The height of a frame, in pixels.
        width: The width of a frame, in pixels.
    """

    episodes: int = 12
    config: str = "demo_clean"
    speed: int = 7
    cameras: tuple[str, ...] = CAMERAS
    height: int = 240
    width: int = 320

    def __post_init__(self) -> None:
        if self.config not in _CONFIGS:
            raise make_choice_error("config", self.config, _CONFIGS)
        for camera in self.cameras:
            if camera not in CAMERAS:
                raise make_choice_error("camera", camera, CAMERAS)

    def write_script(self, seed: int) -> Script:
        """Return the script of the episode with this scene seed."""
        config = _CONFIGS[self.config]
        return write_script(
            seed, gray_blocks=config.gray_blocks, cue_start=config.cue_start, speed=self.speed
        )


class _EpisodeFiles(NamedTuple):
    hdf5: Path
    video: Path
    instruction: Path


def draw_collection(
    root: Path,
    settings: DemoSettings,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> bool:
    """Draw the episodes that `root` does not have yet, and write the sidecar files.

    Args:
        root: A folder that is new, empty or an earlier demo.
        settings: What to draw.
        workers: The number of processes. The default is one for each core.
        executor: Draws the episodes, instead of those processes.
        progress: Is called with the episodes done and their total.

    Returns:
        Whether episodes of an earlier demo were removed, because they did not fit these settings.
    """
    outdated_seeds = _find_outdated_seeds(root, settings)
    for seed in outdated_seeds:
        for path in _name_files(root, seed):
            path.unlink(missing_ok=True)
    _write_json(root / _SETTINGS_FILE, asdict(settings))

    missing_seeds = [seed for seed in range(settings.episodes) if not _name_files(root, seed).hdf5.exists()]
    if missing_seeds:
        progress(0, len(missing_seeds))
    with open_process_pool(workers, executor) as pool:
        finished = pool.map(partial(_draw_episode, root, settings), missing_seeds)
        for done, _ in enumerate(finished, 1):
            progress(done, len(missing_seeds))
    _write_sidecars(root, settings)
    return len(outdated_seeds) > 0


def _find_outdated_seeds(root: Path, settings: DemoSettings) -> range:
    """Return the episodes of an earlier demo that do not fit. Raise `DataError` if `root` has other files."""
    settings_file = root / _SETTINGS_FILE
    if not settings_file.is_file():
        is_empty_folder = root.is_dir() and not any(root.iterdir())
        if root.exists() and not is_empty_folder:
            cause = "exists, and was not written by robomme-data"
            raise DataError(Problem(root, cause, advice="Choose another folder."))
        return range(0)

    earlier = json.loads(settings_file.read_bytes())
    wanted = asdict(settings) | {"cameras": list(settings.cameras)}
    differs_only_in_count = earlier | {"episodes": settings.episodes} == wanted
    first_outdated = settings.episodes if differs_only_in_count else 0
    return range(first_outdated, earlier["episodes"])


def _name_files(root: Path, seed: int) -> _EpisodeFiles:
    stem = f"episode_{seed:07d}"
    return _EpisodeFiles(
        hdf5=root / "data" / f"{stem}.hdf5",
        video=root / "video" / f"{stem}.mp4",
        instruction=root / "instruction" / f"{stem}.json",
    )


def _write_json(path: Path, content: object) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode())


def _write_sidecars(root: Path, settings: DemoSettings) -> None:
    """Write the answers, the subtasks and the scene seeds of all episodes."""
    scenes = {}
    segments = {}
    for seed in range(settings.episodes):
        script = settings.write_script(seed)
        segments[f"episode_{seed}"] = script.segments
        scenes[f"episode_{seed}"] = {
            "cue_order": script.cue_order,
            "color_slots": script.color_slots,
            "chore_blocks": _CONFIGS[settings.config].gray_blocks,
        }
    _write_json(root / "scene_info.json", scenes)
    _write_json(root / "language_annotation.json", segments)
    seeds = "".join(f"{seed} " for seed in range(settings.episodes))
    write_atomically(root / "seed.txt", seeds.encode())


def _draw_episode(root: Path, settings: DemoSettings, seed: int) -> None:
    """Write the files of one episode. The HDF5 file comes last, so its existence means that all are done."""
    script = settings.write_script(seed)
    files = _name_files(root, seed)
    _write_json(files.instruction, {"seen": [INSTRUCTION], "unseen": [INSTRUCTION]})
    files.hdf5.parent.mkdir(exist_ok=True)
    files.video.parent.mkdir(exist_ok=True)

    # The file is built in memory, because h5py would print a traceback of its own on a full disk.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        _write_header(file)
        # As in RMBench, the action of a row is the state of the next frame. So the last frame has no row.
        for key, values in _invent_robot_values(script).items():
            file[f"state/{key}"] = values[:-1]
            file[f"action/{key}"] = values[1:]
        for name in settings.cameras:
            camera = Camera(name, settings.height, settings.width)
            frames = [mark_true_color(encode_jpeg(draw_frame(scene, camera))) for scene in script.scenes]
            _write_camera(file.create_group(f"vision/{name}"), camera, frames[:-1])
            if name == "cam_head":
                _write_side_video(files.video, camera, frames)
    write_atomically(files.hdf5, content.getvalue())


def _write_header(file: h5py.File) -> None:
    file.attrs["source_format"] = "RMBench"
    file.attrs["source_path"] = "native_collection"
    file.attrs[SYNTHETIC_ATTRIBUTE] = 1
    file["data_format_version"] = "v1.0"
    file["instructions"] = json.dumps([INSTRUCTION])
    file["additional_info/frequency"] = np.int32(15)


def _write_camera(group: h5py.Group, camera: Camera, frames: list[bytes]) -> None:
    intrinsics = [[camera.width, 0, camera.width / 2], [0, camera.width, camera.height / 2], [0, 0, 1]]
    group["colors"] = np.array(frames)
    group["shape"] = np.array(camera.shape, np.int32)
    group["intrinsic_matrix"] = np.tile(np.array(intrinsics, np.float32), (len(frames), 1, 1))
    group["extrinsics_matrix"] = np.tile(np.eye(4, dtype=np.float32), (len(frames), 1, 1))


def _write_side_video(path: Path, camera: Camera, frames: list[bytes]) -> None:
    with VideoWriter(path, camera, _SIDE_VIDEO) as writer:
        for frame in frames:
            writer.write(TrueColorFrame(frame, camera, swapped=False))


def _invent_robot_values(script: Script) -> dict[str, NDArray[np.float32]]:
    """Return made-up joint angles and poses that follow the hands smoothly, with a row for each frame."""
    columns = {}
    for arm, side in enumerate(("left", "right")):
        hand_positions = np.array([scene.hands[arm] for scene in script.scenes])
        x, y = (hand_positions - HOMES[arm]).T
        gripper = np.array([scene.grippers[arm] for scene in script.scenes])
        zeros = np.zeros_like(x)
        columns[f"{side}_arm_joint_states"] = [2 * x, -3 * y, np.sin(2 * y), x * y, np.sin(x + y), x - y]
        columns[f"{side}_ee_joint_states"] = [gripper]
        # A pose is a position, here at a height of 0.9, and a quaternion, here without any rotation.
        columns[f"{side}_ee_poses"] = [x, -y, zeros + 0.9, zeros + 1, zeros, zeros, zeros]
    return {key: np.stack(values, axis=1).astype(np.float32) for key, values in columns.items()}
