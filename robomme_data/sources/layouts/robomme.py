"""The RoboMME layout: a group per episode, and in it a group of tiny data sets per step.

State and action are paired as RoboMME's own builder pairs them, with no shift.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.errors import DataError
from robomme_data.core.features import Camera, Extra, Features
from robomme_data.core.trajectory import ArraySeries, FrameSeries, Tables, Trajectory
from robomme_data.sources.builder import check_length, non_finite_problems
from robomme_data.sources.episode import LEFT_OUT, TO_ANALYSIS, Episode, Provenance
from robomme_data.sources.frame_containers import checked_camera
from robomme_data.sources.hdf5 import Node

_CAMERAS = ("front", "wrist")
_CLOCKS = {"declared": Fraction(20), "sim": Fraction(20), "video": Fraction(30)}
_JOINTS = tuple(f"joint_{index}" for index in range(7))
_FIRST = "timestep_0"
_POLICY_KEYS = {
    "obs/joint_state": columns.STATE,
    "obs/gripper_state": columns.STATE,
    "action/joint_action": columns.ACTION,
    "info/is_video_demo": columns.IS_VIDEO_DEMO,
    "setup/task_goal": columns.TASK,
    **{f"obs/{camera}_rgb": columns.image(camera) for camera in _CAMERAS},
}
_SETUP_TEXTS = ("difficulty", "available_multi_choices")
_STEP_LABELS: dict[str, Callable[[Node, str], Any]] = {
    "info/simple_subgoal": Node.text,
    "info/simple_subgoal_online": Node.text,
    "info/grounded_subgoal": Node.text,
    "info/grounded_subgoal_online": Node.text,
    "info/is_subgoal_boundary": lambda group, key: bool(group.numbers(key, ())),
    "info/is_completed": lambda group, key: bool(group.numbers(key, ())),
    "action/choice_action": Node.text,
    "action/waypoint_action": lambda group, key: group.numbers(key, (7,), "float64").tolist(),
}


def episode_groups(file: Node) -> list[str]:
    names = file.names()
    groups = [name for name in names if re.fullmatch(r"episode_\d{1,9}", name)]
    return [] if {"state", "vision"} & set(names) else groups


def read(group: Node) -> Episode:
    length = _count_steps(group)
    cameras = tuple(_camera(group, name) for name in _CAMERAS)
    extras = _extras(group, cameras)
    goals = group.texts("setup/task_goal") if "setup/task_goal" in group else []
    execution_start = cache(lambda: _execution_start(group, length))
    trajectory = Trajectory(
        length,
        next((goal for goal in goals if goal.strip()), ""),
        Features(
            "panda",
            (*_JOINTS, "finger"),
            (*_JOINTS, "gripper"),
            cameras,
            tuple(extras.values()),
            has_video_demo=True,
        ),
        _CLOCKS,
        lambda: Tables(*_state_and_action(group, length), execution_start()),
        {camera.name: _frames(group, camera) for camera in cameras},
        {extra.column: _series(group, key, extra.shape, extra.dtype) for key, extra in extras.items()},
    )
    destinations = {
        **dict.fromkeys([*_STEP_LABELS, *(f"setup/{name}" for name in ("seed", *_SETUP_TEXTS))], TO_ANALYSIS),
        **{key: extra.column for key, extra in extras.items()},
        **_POLICY_KEYS,
    }
    keys = group.child(_FIRST).leaves() + (group.leaves("setup") if "setup" in group else [])
    keys += [name for name in group.names() if name != "setup" and not name.startswith("timestep_")]
    fields = {key: destinations.get(key, LEFT_OUT) for key in keys}
    return Episode(
        trajectory,
        Provenance("RoboMME", "RoboMME", length, fields, read_by_step=True, pairing="action_first"),
        lambda: _annotations(group, goals),
        lambda: _step_labels(group, length, execution_start()),
    )


def _count_steps(group: Node) -> int:
    steps = {name for name in group.names() if name.startswith("timestep_")}
    check_length(group, "", len(steps), minimum=1)
    for step in range(len(steps)):
        if f"timestep_{step}" not in steps:
            raise group.error(f"timestep_{step}", f"this step is missing among {len(steps)}")
    return len(steps)


def _camera(group: Node, name: str) -> Camera:
    key = f"{_FIRST}/obs/{name}_rgb"
    shape: tuple[int, ...] = group.dataset(key).shape or ()
    if len(shape) != 3 or shape[2] != 3:
        raise group.error(key, f"has shape {shape}, not (H, W, 3)")
    return checked_camera(group, key, Camera(name, shape[0], shape[1]))


def _extras(group: Node, cameras: tuple[Camera, ...]) -> dict[str, Extra]:
    """The optional columns that this episode has, by source key."""
    extras = {
        "obs/eef_state": Extra("observation.pose", (6,), "float32"),
        "action/eef_action": Extra("action.pose", (7,), "float32"),
        "obs/gripper_state": Extra("observation.fingers", (2,), "float32"),
        "obs/is_gripper_close": Extra("observation.is_gripper_close", (), "bool"),
    }
    for camera in cameras:
        name, depth = camera.name, f"obs/{camera.name}_depth"
        extras[f"setup/{name}_camera_intrinsic"] = Extra(
            f"observation.intrinsics.{name}", (3, 3), "float32", name
        )
        extras[f"obs/{name}_camera_extrinsic"] = Extra(
            f"observation.extrinsics.{name}", (3, 4), "float32", name
        )
        if _at(depth, 0) in group:
            dtype = group.dataset(_at(depth, 0)).dtype.name
            extras[depth] = Extra(columns.DEPTH_PREFIX + name, (camera.height, camera.width), dtype, name)
    return {key: extra for key, extra in extras.items() if _at(key, 0) in group}


def _at(key: str, step: int) -> str:
    return key if key.startswith("setup/") else f"timestep_{step}/{key}"


def _series(group: Node, key: str, shape: tuple[int, ...], dtype: str = "float32") -> ArraySeries:
    def read(start: int, stop: int) -> NDArray[Any]:
        return np.stack([group.numbers(_at(key, step), shape, dtype) for step in range(start, stop)])

    return read


def _frames(group: Node, camera: Camera) -> FrameSeries:
    key = f"obs/{camera.name}_rgb"
    series = _series(group, key, camera.shape, "uint8")
    return FrameSeries(group.full_key(f"timestep_*/{key}"), lambda start, stop: list(series(start, stop)))


def _state_and_action(group: Node, length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    widths = {"obs/joint_state": 7, "obs/gripper_state": 2, "action/joint_action": 8}
    values = {key: _series(group, key, (width,))(0, length) for key, width in widths.items()}
    problems = [
        problem
        for key, rows in values.items()
        for problem in non_finite_problems(group, f"timestep_*/{key}", rows)
    ]
    if problems:
        raise DataError(*problems)
    joints, fingers, action = values.values()
    return np.hstack([joints, fingers[:, :1]]), action


def _execution_start(group: Node, length: int) -> int:
    is_video = _series(group, "info/is_video_demo", ())(0, length) != 0
    start = length if is_video.all() else int(is_video.argmin())
    if is_video[start:].any():
        key = _at("info/is_video_demo", start + int(is_video[start:].argmax()))
        raise group.error(key, f"is true although execution began at step {start}")
    return start


def _annotations(group: Node, goals: list[str]) -> Annotations:
    scene: dict[str, Any] = {
        name: group.text(f"setup/{name}") for name in _SETUP_TEXTS if f"setup/{name}" in group
    }
    seed = int(group.numbers("setup/seed", (), "int64")) if "setup/seed" in group else None
    return Annotations(seed, scene | {"task_goal": goals})


def _step_labels(group: Node, length: int, execution_start: int) -> tuple[StepLabels, list[Segment]]:
    labels = {
        key.split("/")[1]: [read_label(group, _at(key, step)) for step in range(length)]
        for key, read_label in _STEP_LABELS.items()
        if _at(key, 0) in group
    }
    texts = labels.get("simple_subgoal")
    if texts is None:
        return labels, []
    is_boundary = labels.get("is_subgoal_boundary", [False] * length)
    starts = [
        step
        for step in range(length)
        if step in (0, execution_start) or is_boundary[step] or texts[step] != texts[step - 1]
    ]
    return labels, [
        Segment(start, stop, texts[start], "video" if start < execution_start else "execution")
        for start, stop in pairwise([*starts, length])
    ]
