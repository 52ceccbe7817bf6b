"""Run RoboMME's simulator for a policy that sees only the front camera, and render as little as possible.

    python -m scripts.baselines.simulator record CHECKOUT FOLDER TASK EPISODE...
    python -m scripts.baselines.simulator evaluate ARGUMENTS    # See scripts.rollout.evaluate.

The wrist camera keeps its first picture. The steps that the benchmark itself drops are not rendered. On one
episode, the front frames equalled those of a normal recording in all but 3 pixels.
"""

import os
import sys
from pathlib import Path

from scripts.rollout import evaluate
from scripts.simulator.recorder import record

FRONT_CAMERA = "base_camera"


def skip_unused_rendering() -> None:
    """Patch ManiSkill, so that a camera repeats its last picture wherever nobody reads a new one."""
    from mani_skill.envs.sapien_env import BaseEnv
    from mani_skill.sensors.camera import Camera

    read_new_picture = Camera.get_obs

    def capture_needed_cameras(environment) -> None:
        is_dropped_step = getattr(environment, "current_task_name", "") == "NO RECORD"
        for name, camera in environment.scene.sensors.items():
            is_first_picture = not hasattr(camera, "picture")
            if is_first_picture or (name == FRONT_CAMERA and not is_dropped_step):
                camera.capture()
                camera.picture = None

    def read_latest_picture(camera, **options):
        if camera.picture is None:
            camera.picture = read_new_picture(camera, **options)
        return {key: value.clone() for key, value in camera.picture.items()}

    BaseEnv.capture_sensor_data = capture_needed_cameras
    Camera.get_obs = read_latest_picture


def record_missing_episodes(checkout: Path, folder: Path, task: str, episodes: list[str]) -> None:
    """Record each episode that `folder` lacks. A file is moved there only once it is complete."""
    for episode in episodes:
        if not any(folder.glob(f"{task}_ep{episode}_*.h5")):
            finished = record(checkout, task, int(episode), Path(f"{folder}-scratch"))
            finished.replace(folder / finished.name)


def main() -> None:
    """Run the subcommand that the command line names."""
    # SAPIEN reads this variable when it is imported. The driver renders on the CPU.
    (software_driver,) = Path(sys.prefix).glob("share/vulkan/icd.d/lvp_icd*.json")
    os.environ["VK_ICD_FILENAMES"] = str(software_driver)
    skip_unused_rendering()
    match sys.argv[1:]:
        case ["record", checkout, folder, task, *episodes]:
            record_missing_episodes(Path(checkout), Path(folder), task, episodes)
        case ["evaluate", *_]:
            del sys.argv[1]
            evaluate.main()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
