"""Record or evaluate easy RoboMME scenes of any seed, for a policy that sees only the front camera.

    python -m scripts.baselines.simulator record CHECKOUT FOLDER TASK SEED...
    python -m scripts.baselines.simulator evaluate CHECKOUT ARGUMENTS    # See scripts.rollout.evaluate.

In both commands, an episode's number is its scene seed.

To save time, the steps that the benchmark drops are not rendered. The wrist camera is rendered in the first
step of the video and of the execution, and repeats that picture in the other steps.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

from scripts.rollout import evaluate
from scripts.simulator.recorder import record_scene

DIFFICULTY = "easy"
FRONT_CAMERA = "base_camera"
DROPPED_SUBTASK = "NO RECORD"  # RoboMME neither records these steps nor shows them to a policy.


def skip_unused_rendering() -> None:
    """Patch ManiSkill, so that a camera repeats its last picture wherever nobody reads a new one."""
    from mani_skill.envs.sapien_env import BaseEnv
    from mani_skill.sensors.camera import Camera

    read_new_picture = Camera.get_obs

    def capture_needed_cameras(environment: Any) -> None:
        is_kept_step = getattr(environment, "current_task_name", "") != DROPPED_SUBTASK
        follows_kept_step = getattr(environment, "was_kept_step", False)
        environment.was_kept_step = is_kept_step
        for name, camera in environment.scene.sensors.items():
            is_needed = is_kept_step and (name == FRONT_CAMERA or not follows_kept_step)
            if is_needed or not hasattr(camera, "picture"):
                camera.capture()
                camera.picture = None

    def read_latest_picture(camera: Any, **options: Any) -> dict[str, Any]:
        if camera.picture is None:
            camera.picture = read_new_picture(camera, **options)
        return {key: value.clone() for key, value in camera.picture.items()}

    BaseEnv.capture_sensor_data = capture_needed_cameras
    Camera.get_obs = read_latest_picture


def record_missing_scenes(checkout: Path, folder: Path, task: str, seeds: list[int]) -> None:
    """Record each scene that `folder` lacks. A file is moved there only once it is complete."""
    scratch = Path(f"{folder}-scratch")
    for seed in seeds:
        if not any(folder.glob(f"{task}_ep{seed}_*.h5")):
            finished = record_scene(checkout, task, seed, scratch, seed=seed, difficulty=DIFFICULTY)
            finished.replace(folder / finished.name)
            print(f"Recorded {finished.name} after {time.process_time():.0f} CPU seconds", flush=True)


def use_episode_numbers_as_seeds(checkout: Path) -> None:
    """Patch RoboMME's evaluator, which otherwise looks up an episode's seed in the list of a split."""
    sys.path.insert(0, str(checkout / "src"))
    from robomme.env_record_wrapper import BenchmarkEnvBuilder

    BenchmarkEnvBuilder.resolve_episode = lambda builder, episode: (episode, DIFFICULTY)


def main() -> None:
    """Run the subcommand that the command line names."""
    # SAPIEN and torch read these variables when they are imported. The driver renders on the CPU.
    (software_driver,) = Path(sys.prefix).glob("share/vulkan/icd.d/lvp_icd*.json")
    os.environ.update(VK_ICD_FILENAMES=str(software_driver), OMP_NUM_THREADS="1")
    skip_unused_rendering()
    match sys.argv[1:]:
        case ["record", checkout, folder, task, *seeds]:
            record_missing_scenes(Path(checkout), Path(folder), task, [int(seed) for seed in seeds])
        case ["evaluate", checkout, *_]:
            use_episode_numbers_as_seeds(Path(checkout))
            del sys.argv[1]
            evaluate.main()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
