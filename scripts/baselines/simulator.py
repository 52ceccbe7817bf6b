"""RoboMME's simulator for a policy that sees only the front camera. It draws no frame that nobody reads.

    python -m scripts.baselines.simulator record CHECKOUT FOLDER TASK EPISODE...
    python -m scripts.baselines.simulator evaluate ARGUMENTS    # those of scripts.rollout.evaluate

The wrist camera keeps its first picture, and the steps that the benchmark itself drops are not drawn.
"""

import os
import sys
from pathlib import Path

from scripts.rollout import evaluate
from scripts.simulator.recorder import record


def draw_less() -> None:
    from mani_skill.envs.sapien_env import BaseEnv
    from mani_skill.sensors.camera import Camera

    read = Camera.get_obs

    def capture(environment) -> None:
        is_dropped = getattr(environment, "current_task_name", "") == "NO RECORD"
        for name, camera in environment.scene.sensors.items():
            if not hasattr(camera, "picture") or (name == "base_camera" and not is_dropped):
                camera.capture()
                camera.picture = None

    def latest_picture(camera, **options):
        camera.picture = camera.picture or read(camera, **options)
        return {key: value.clone() for key, value in camera.picture.items()}

    BaseEnv.capture_sensor_data, Camera.get_obs = capture, latest_picture


def main() -> None:
    (software_driver,) = Path(sys.prefix).glob("share/vulkan/icd.d/lvp_icd*.json")
    os.environ["VK_ICD_FILENAMES"] = str(software_driver)  # before SAPIEN is imported
    draw_less()
    match sys.argv[1:]:
        case ["record", checkout, folder, task, *episodes]:
            for episode in episodes:
                if not any(Path(folder).glob(f"{task}_ep{episode}_*.h5")):
                    finished = record(Path(checkout), task, int(episode), Path(f"{folder}-scratch"))
                    finished.replace(Path(folder, finished.name))
        case ["evaluate", *_]:
            del sys.argv[1]
            evaluate.main()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
