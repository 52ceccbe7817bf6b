"""This example reader converts robomimic-style HDF5 files, as LIBERO-Mem and RoboMemArena describe them.

LIBERO-Mem has one file for each task, such as `lift_bowl_demo.hdf5`, with a demo for each episode.
RoboMemArena has one file for each subtask of an episode, such as `pick_red_2_seed7_task4.hdf5`.
Look at `inspect --preview` first, because some datasets of this family store their frames upside down.
"""

import re
from contextlib import ExitStack, contextmanager
from functools import partial

import h5py
import numpy as np

from robomme_data import EpisodeData, Reader

# RoboMemArena's file names hold the answer, so they become subtasks and never the instruction.
SUBTASK = re.compile(r"(?P<text>.+?)(_(?P<order>\d+))?_seed(?P<seed>\d+)_task(?P<task>\d+)\.hdf5")


class Robomimic(Reader):
    suffixes = (".hdf5",)

    def group(self, path):
        if match := SUBTASK.fullmatch(path.name):  # An episode is all the files of one task and scene seed.
            return f"task{match['task']}", match["seed"]
        return path.stem.removesuffix("_demo"), path.name

    def episodes(self, files):
        name, path = next(iter(files.items()))
        if match := SUBTASK.fullmatch(name):
            return [int(match["seed"])]
        with h5py.File(path) as file:
            return [int(key.removeprefix("demo_")) for key in file["data"]]

    @contextmanager
    def open(self, files, number):
        names = sort_subtasks(files)
        with ExitStack() as stack:
            groups = [stack.enter_context(h5py.File(files[name]))["data"] for name in names]
            if SUBTASK.fullmatch(names[0]):
                demos = [get_only_demo(group) for group in groups]
                yield join_demos(demos, seed=number, subtasks=list_subtasks(names, demos))
            else:
                yield join_demos([groups[0][f"demo_{number}"]])


def sort_subtasks(names):
    """Sort an episode's file names. Some of RoboMemArena's names lack the order, or repeat it."""
    if len(names) == 1:
        return list(names)
    names_by_order = {SUBTASK.fullmatch(name)["order"]: name for name in names}
    if None in names_by_order or len(names_by_order) < len(names):
        raise ValueError(f"the order of {', '.join(names)} is unclear")
    return [names_by_order[order] for order in sorted(names_by_order, key=int)]


def get_only_demo(group):
    if len(group) != 1:
        raise ValueError("a subtask's file must hold one demo")
    return next(iter(group.values()))


def list_subtasks(names, demos):
    subtasks = []
    start = 0
    for name, demo in zip(names, demos, strict=True):
        stop = start + len(demo["actions"])
        subtasks.append((start, stop, SUBTASK.fullmatch(name)["text"].replace("_", " ")))
        start = stop
    return subtasks


def join_demos(demos, **labels):
    """Join demos, one after the other, into one episode."""
    starts = np.cumsum([0, *(len(demo["actions"]) for demo in demos)])

    def read_all(key):
        return np.concatenate([demo[key][()] for demo in demos])

    def read_frame(key, step):
        index = np.searchsorted(starts, step, side="right") - 1
        return demos[index][key][step - starts[index]]

    return EpisodeData(
        fps=20,
        state=np.hstack([read_all("obs/ee_states"), read_all("obs/gripper_states")]),
        action=read_all("actions"),
        cameras={
            "front": partial(read_frame, "obs/agentview_rgb"),
            "wrist": partial(read_frame, "obs/eye_in_hand_rgb"),
        },
        robot_type="panda",
        **labels,
    )
