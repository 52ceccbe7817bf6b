"""This module runs RoboMME's episode generator, with the released ManiSkill in place of RoboMME's fork."""

import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

# RoboMME's release has this size. ManiSkill's wrist camera has only half of it.
_FRAME_SIZE = {"width": 256, "height": 256}
# These methods of RoboMME's recorder draw a preview video. They do not affect the HDF5 file.
_VIDEO_METHODS = (
    "_video_prepare_step_frames",
    "_video_compose_planner_online_rows",
    "_video_apply_overlays",
    "_video_append_step_frame",
    "_video_flush_episode_files",
)


def record_episode(checkout: Path, task: str, episode: int, folder: Path) -> Path:
    """Record an episode with the scene seed and difficulty of the released one. Return its HDF5 file."""
    listing = checkout / f"src/robomme/env_metadata/train/record_dataset_{task}_metadata.json"
    entries = json.loads(listing.read_bytes())["records"] if listing.exists() else []
    entry = next((entry for entry in entries if entry["episode"] == episode), None)
    if entry is None:
        sys.exit(f"{listing.parent} lists no episode {episode} of {task}")
    return record_scene(checkout, task, episode, folder, seed=entry["seed"], difficulty=entry["difficulty"])


def record_scene(
    checkout: Path, task: str, episode: int, folder: Path, *, seed: int, difficulty: str
) -> Path:
    """Record the scene of any seed, under this episode number. Return its HDF5 file."""
    # The generator is in the benchmark's `tests` folder, which any package of that name would hide.
    other_paths = [path for path in sys.path if not Path(path, "tests/__init__.py").exists()]
    sys.path = [str(checkout), *other_paths]
    with patched_simulator():
        from tests._shared import dataset_generation as generator

        # The recorder keeps no step unless `save_video` is set.
        case = generator.DatasetCase(task, episode, seed, difficulty, save_video=True, mode_tag="")
        with patch.multiple(generator.RobommeRecordWrapper, **dict.fromkeys(_VIDEO_METHODS, _do_nothing)):
            # The generator's public function hides every error, and goes on to other scene seeds.
            solved = generator._run_one_episode(case, seed, folder)  # noqa: SLF001
    if not solved:
        sys.exit(f"the benchmark's planner did not solve episode {episode} of {task}; try another --episode")
    return folder / "hdf5_files" / f"{task}_ep{episode}_seed{seed}.h5"


def _do_nothing(*arguments: Any, **options: Any) -> None:
    return None


@contextmanager
def patched_simulator() -> Iterator[None]:
    """Make ManiSkill behave like RoboMME's fork, and render on the CPU."""
    (software_driver,) = Path(sys.prefix).glob("share/vulkan/icd.d/lvp_icd*.json")
    os.environ.update(VK_ICD_FILENAMES=str(software_driver), HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    with _render_on_cpu(), _patch_stick_robot():
        yield


@cache
def _keep_renderer_alive() -> Any:
    """Return a render system that is never freed. Without one, each episode compiles the shaders again."""
    from sapien import render

    return render.RenderSystem()


@contextmanager
def _render_on_cpu() -> Iterator[None]:
    import gymnasium
    from sapien import render

    _keep_renderer_alive()
    # SAPIEN cannot be asked for Mesa's device by name, but finds it if no device is given.
    make_render_system = render.RenderSystem
    with (
        patch.object(render, "RenderSystem", lambda device: make_render_system()),
        patch.object(
            gymnasium, "make", partial(gymnasium.make, render_backend="cpu", sensor_configs=_FRAME_SIZE)
        ),
    ):
        yield


@contextmanager
def _patch_stick_robot() -> Iterator[None]:
    """Give the stick robot of PatternLock and RouteStick a wrist camera, and let its planner start."""
    from mani_skill.agents.robots import PandaStick
    from mani_skill.examples.motionplanning.panda import motionplanner_stick as planners
    from mani_skill.sensors.camera import CameraConfig
    from sapien import Pose

    def make_wrist_camera(robot: Any) -> list[Any]:
        """Mount the camera where the gripper's URDF has it. The fork may mount it elsewhere."""
        pose = Pose([0.0465, -0.02, 0.036], [0, 0.5**0.5, 0, 0.5**0.5])
        hand = robot.robot.links_map["panda_hand"]
        return [CameraConfig("hand_camera", pose, fov=math.pi / 2, mount=hand, **_FRAME_SIZE)]

    def start_planner(planner: Any, env: Any, **options: Any) -> None:
        options.pop("visualize_target_grasp_pose")
        planners.BaseMotionPlanningSolver.__init__(planner, env, **options)

    with (
        patch.object(PandaStick, "_sensor_configs", property(make_wrist_camera)),
        patch.object(planners.PandaStickMotionPlanningSolver, "__init__", start_planner),
    ):
        yield
