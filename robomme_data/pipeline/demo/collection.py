"""Write a collection of demo episodes with its sidecar files, and keep the episodes that exist already."""

import json
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from robomme_data.core.episode import Camera
from robomme_data.core.errors import DataError, Problem, make_choice_error
from robomme_data.core.files import write_atomically
from robomme_data.core.processes import Progress, no_progress, open_process_pool
from robomme_data.pipeline.demo.drawing import CAMERAS
from robomme_data.pipeline.demo.episode_files import name_files, write_episode, write_json
from robomme_data.pipeline.demo.scenes import Script, write_script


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


@dataclass(frozen=True)
class DemoSettings:
    """The settings that say what to draw. The defaults are those of the real collection.

    Attributes:
        episodes: The number of episodes. Each has its number as its scene seed.
        config: The task's config, which sets the length of the cleanup and the start of the cue.
        speed: Each move is this many times shorter than in the real recordings. 1 gives about 2,920 frames.
        cameras: The cameras to draw.
        height: The height of a frame, in pixels.
        width: The width of a frame, in pixels.
        compact: Draw a new picture only about every two seconds. Store raw frames in place of JPEG, and no
            side video, poses or camera matrices.
    """

    episodes: int = 50
    config: str = "demo_clean"
    speed: int = 1
    cameras: tuple[str, ...] = CAMERAS
    height: int = 240
    width: int = 320
    compact: bool = False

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


def draw_collection(
    root: Path,
    settings: DemoSettings,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> None:
    """Draw the episodes that `root` does not have yet, and write the sidecar files.

    Args:
        root: A folder that is new, empty or an earlier demo.
        settings: What to draw.
        workers: The number of processes. The default is one for each core.
        executor: Draws the episodes, instead of those processes.
        progress: Is called with the episodes done and their total.
    """
    for seed in find_outdated_seeds(root, settings):
        for path in name_files(root, seed):
            path.unlink(missing_ok=True)
    write_json(root / _SETTINGS_FILE, asdict(settings))

    missing_seeds = [seed for seed in range(settings.episodes) if not name_files(root, seed).hdf5.exists()]
    if missing_seeds:
        progress(0, len(missing_seeds))
    with open_process_pool(workers, executor) as pool:
        finished = pool.map(partial(_draw_episode, root, settings), missing_seeds)
        for done, _ in enumerate(finished, 1):
            progress(done, len(missing_seeds))
    _write_sidecars(root, settings)


def _draw_episode(root: Path, settings: DemoSettings, seed: int) -> None:
    cameras = [Camera(name, settings.height, settings.width) for name in settings.cameras]
    write_episode(name_files(root, seed), settings.write_script(seed), cameras, compact=settings.compact)


def find_outdated_seeds(root: Path, settings: DemoSettings) -> range:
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
    write_json(root / "scene_info.json", scenes)
    write_json(root / "language_annotation.json", segments)
    seeds = "".join(f"{seed} " for seed in range(settings.episodes))
    write_atomically(root / "seed.txt", seeds.encode())
