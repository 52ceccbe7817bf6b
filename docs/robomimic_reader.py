"""This example reader converts robomimic-style HDF5 files, as LIBERO-Mem describes them.

There is one file for each task, such as `lift_bowl_demo.hdf5`, with a group `data/demo_N` for each episode.
Look at `inspect --preview` first, because some datasets of this family store their frames upside down.
"""

from contextlib import contextmanager

import h5py
import numpy as np

from robomme_data import EpisodeData, Reader


class Robomimic(Reader):
    suffixes = (".hdf5",)

    def group(self, path):
        task = path.stem.removesuffix("_demo")
        return task, path.name

    def episodes(self, files):
        (path,) = files.values()
        with h5py.File(path) as file:
            return [int(key.removeprefix("demo_")) for key in file["data"]]

    @contextmanager
    def open(self, files, number):
        (path,) = files.values()
        with h5py.File(path) as file:
            demo = file[f"data/demo_{number}"]
            pose_names = ["x", "y", "z", "rotation_x", "rotation_y", "rotation_z"]
            yield EpisodeData(
                fps=20,
                state=np.hstack([demo["obs/ee_states"], demo["obs/gripper_states"]]),
                state_names=[*pose_names, "finger_0", "finger_1"],
                action=demo["actions"][()],
                action_names=[*(f"delta_{name}" for name in pose_names), "gripper"],
                action_type="pose_delta",
                cameras={
                    "front": lambda step: demo["obs/agentview_rgb"][step],
                    "wrist": lambda step: demo["obs/eye_in_hand_rgb"][step],
                },
                robot_type="panda_robosuite",
            )
