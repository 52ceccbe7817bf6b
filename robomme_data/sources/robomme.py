"""The RoboMME layout: a group per episode, and in it a group of tiny datasets per step.

State and action are paired as RoboMME's own builder pairs them, with no shift. In the original, a step's
observation follows its action. RoboMME-Plus has the same groups, but records the observation first.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment, StepLabels, segments_of
from robomme_data.core.episode import (
    ArraySeries,
    Camera,
    Extra,
    FrameSeries,
    Schema,
    Tables,
    Trajectory,
)
from robomme_data.core.errors import DataError
from robomme_data.sources.checks import Faults, demonstration_length, non_finite_problems, require_length
from robomme_data.sources.files import Role
from robomme_data.sources.hdf5.contents import checked_camera, read_rate, read_wordings
from robomme_data.sources.hdf5.node import SUFFIXES, Node, open_file
from robomme_data.sources.source import (
    LEFT_OUT,
    TO_ANALYSIS,
    TO_MANIFEST,
    Episode,
    Location,
    Part,
    Provenance,
    Source,
)
from robomme_data.sources.text import first_wording

ROBOT, CONTROL_HERTZ = "panda", 20
STATE_NAMES, ACTION_NAMES = (
    (*(f"joint_{index}" for index in range(7)), last) for last in ("finger", "gripper")
)

_FILE_NAME = re.compile(r"record_dataset_(?P<whole>\w+)|(?P<single>\w+?)_ep(?P<number>\d{1,9})_seed\d+\w*")
_CAMERAS = ("front", "wrist")
_VIDEO_FPS = 30
_FIRST = "timestep_0"
_GOAL, _ACTION = "setup/task_goal", "action/joint_action"
_PLUS_RATE, _PLUS_ACTION = "setup/control_freq", "action/native_joint_action"
_DESTINATIONS = {
    "obs/joint_state": columns.STATE,
    "obs/gripper_state": columns.STATE,
    _ACTION: columns.ACTION,
    "info/is_video_demo": columns.IS_VIDEO_DEMO,
    _GOAL: columns.TASK,
    _PLUS_RATE: TO_MANIFEST,
    _PLUS_ACTION: "left out (joint_action in the simulator's own format)",
    **{f"obs/{camera}_rgb": columns.image(camera) for camera in _CAMERAS},
}
_EXTRAS = {
    "obs/eef_state": Extra("observation.pose", (6,), "float32"),
    "action/eef_action": Extra("action.pose", (7,), "float32"),
    "obs/gripper_state": Extra("observation.fingers", (2,), "float32"),
    "obs/is_gripper_close": Extra("observation.is_gripper_close", (), "bool"),
    **{
        key: Extra(f"observation.{kind}.{camera}", shape, "float32", camera)
        for camera in _CAMERAS
        for key, kind, shape in (
            (f"setup/{camera}_camera_intrinsic", "intrinsics", (3, 3)),
            (f"obs/{camera}_camera_extrinsic", "extrinsics", (3, 4)),
        )
    },
}
_SETUP_TEXTS = ("difficulty", "available_multi_choices", "episode_metadata")
_STEP_LABELS: dict[str, Callable[[Node, str], Any]] = {
    "info/simple_subgoal": Node.text,
    "info/simple_subgoal_online": Node.text,
    "info/grounded_subgoal": Node.text,
    "info/grounded_subgoal_online": Node.text,
    "info/is_subgoal_boundary": lambda group, key: bool(group.numbers(key, ())),
    "info/is_completed": lambda group, key: bool(group.numbers(key, ())),
    "action/choice_action": Node.text,
    "action/waypoint_action": lambda group, key: group.numbers(key, (7,), "float64").tolist(),
    "action/waypoint_action_valid": lambda group, key: bool(group.numbers(key, ())),
}


class RoboMME(Source):
    suffixes = SUFFIXES
    format = "hdf5"
    self_contained = True

    def role(self, path: PurePath) -> Role | None:
        return super().role(path) if self.task_in_name(path) else None

    def task_in_name(self, path: PurePath) -> str | None:
        match = _FILE_NAME.fullmatch(path.name.partition(".")[0])
        return match and (match["whole"] or match["single"])

    def number_in_name(self, path: PurePath) -> int | None:
        match = _FILE_NAME.fullmatch(path.name.partition(".")[0])
        return int(match["number"]) if match and match["number"] else None

    def episodes_in(self, part: Part) -> list[Location]:
        with open_file(part.files[0]) as file:
            names = file.names()
        matches = (
            []
            if {"state", "vision"} & set(names)
            else (re.fullmatch(r"episode_(\d{1,9})", name) for name in names)
        )
        return [Location(part.files, int(match[1]), match[0]) for match in matches if match]

    @contextmanager
    def open(self, location: Location) -> Iterator[Episode]:
        with open_file(location.files[0]) as file:
            yield _read(file.child(location.group))


def clocks_of(rate: Fraction, *, is_plus: bool) -> dict[str, Fraction]:
    return {"declared": rate, "sim": rate, "video": rate if is_plus else Fraction(_VIDEO_FPS)}


def _read(group: Node) -> Episode:
    length, faults = _count_steps(group), Faults()
    is_plus = bool(group.first_of(_at(_PLUS_ACTION, 0), _PLUS_RATE))
    rate = Fraction(read_rate(group, _PLUS_RATE) or CONTROL_HERTZ)
    cameras = _cameras(group, faults)
    extras = _extras(group, cameras, faults)
    faults.require_usable(cameras)
    execution_start = cache(lambda: _execution_start(group, length))
    goals, notices = read_wordings(group, _GOAL)
    trajectory = Trajectory(
        length,
        first_wording(goals),
        Schema(ROBOT, STATE_NAMES, ACTION_NAMES, cameras, tuple(extras.values()), has_video_demo=True),
        clocks_of(rate, is_plus=is_plus),
        lambda: Tables(*_state_and_action(group, length), execution_start()),
        {camera.name: _frames(group, camera) for camera in cameras},
        {extra.column: _series(group, key, extra.shape, extra.dtype) for key, extra in extras.items()},
        goals,
    )
    benchmark = "RoboMME-Plus" if is_plus else "RoboMME"
    provenance = Provenance(
        layout=benchmark,
        benchmark=benchmark,
        captures=length,
        fields=_fields(group),
        has_step_labels=True,
        has_slow_tables=True,
        pairing="observation_first" if is_plus else "action_first",
        variant="plus" if is_plus else None,
        unreadable=faults.by_column,
        notices=notices,
    )
    return Episode(
        trajectory,
        provenance,
        lambda: _annotations(group),
        lambda: _step_labels(group, length, execution_start()),
    )


def _fields(group: Node) -> dict[str, str]:
    destinations = {
        **dict.fromkeys([*_STEP_LABELS, *(f"setup/{name}" for name in ("seed", *_SETUP_TEXTS))], TO_ANALYSIS),
        **{key: extra.column for key, extra in _EXTRAS.items()},
        **{f"obs/{camera}_depth": columns.DEPTH_PREFIX + camera for camera in _CAMERAS},
        **_DESTINATIONS,
    }
    keys = group.child(_FIRST).leaves() + (group.leaves("setup") if "setup" in group else [])
    keys += [name for name in group.names() if name != "setup" and not name.startswith("timestep_")]
    return {key: destinations.get(key, LEFT_OUT) for key in keys}


def _count_steps(group: Node) -> int:
    steps = {name for name in group.names() if name.startswith("timestep_")}
    require_length(len(steps), partial(group.error, ""))
    for step in range(len(steps)):
        if f"timestep_{step}" not in steps:
            raise group.error(f"timestep_{step}", f"this step is missing among {len(steps)}")
    return len(steps)


def _cameras(group: Node, faults: Faults) -> tuple[Camera, ...]:
    """Those whose first frame can be read."""
    cameras = []
    for name in _CAMERAS:
        with faults.collecting(columns.image(name)):
            key = f"{_FIRST}/obs/{name}_rgb"
            shape: tuple[int, ...] = group.dataset(key).shape or ()
            if len(shape) != 3 or shape[2] != 3:
                raise group.error(key, f"has shape {shape}, not (H, W, 3)")
            camera = checked_camera(group, key, Camera(name, shape[0], shape[1]))
            _frames(group, camera).read(0, 1)
            cameras.append(camera)
    return tuple(cameras)


def _extras(group: Node, cameras: tuple[Camera, ...], faults: Faults) -> dict[str, Extra]:
    """The optional columns that can be read at the first step, by source key."""
    candidates = {key: extra for key, extra in _EXTRAS.items() if extra.camera is None}
    for camera in cameras:
        candidates |= {key: extra for key, extra in _EXTRAS.items() if extra.camera == camera.name}
        key, column = f"obs/{camera.name}_depth", columns.DEPTH_PREFIX + camera.name
        with faults.collecting(column), group.reading(_at(key, 0)):
            if _at(key, 0) in group:
                dtype = group.dataset(_at(key, 0)).dtype
                if dtype.kind not in "fiu":
                    raise group.error(_at(key, 0), f"holds {dtype}, not numbers")
                candidates[key] = Extra(column, (camera.height, camera.width), dtype.name, camera.name)
    extras = {}
    for key, extra in candidates.items():
        with faults.collecting(extra.column):
            if _at(key, 0) in group:
                group.numbers(_at(key, 0), extra.shape, extra.dtype)
                extras[key] = extra
    return extras


def _at(key: str, step: int) -> str:
    return key if key.startswith("setup/") else f"timestep_{step}/{key}"


def _series(group: Node, key: str, shape: tuple[int, ...], dtype: str = "float32") -> ArraySeries:
    def read(start: int, stop: int) -> NDArray[Any]:
        return np.stack([group.numbers(_at(key, step), shape, dtype) for step in range(start, stop)])

    return read


def _frames(group: Node, camera: Camera) -> FrameSeries:
    key = f"obs/{camera.name}_rgb"
    return FrameSeries(
        group.full_key(f"timestep_*/{key}"),
        lambda start, stop: [
            group.numbers(_at(key, step), camera.shape, "uint8") for step in range(start, stop)
        ],
    )


def _state_and_action(group: Node, length: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    widths = {"obs/joint_state": 7, "obs/gripper_state": 2}
    values = {key: _series(group, key, (width,))(0, length) for key, width in widths.items()}
    values[_ACTION] = np.stack([_action(group, step) for step in range(length)])
    problems = [
        problem
        for key, rows in values.items()
        for problem in non_finite_problems(rows, partial(group.error, f"timestep_*/{key}"))
    ]
    if problems:
        raise DataError(*problems)
    joints, fingers, action = values.values()
    return np.hstack([joints, fingers[:, :1]]), action


def _action(group: Node, step: int) -> NDArray[np.float32]:
    key = _at(_ACTION, step)
    try:
        return group.numbers(key, (8,))
    except DataError as error:
        if group.holds_text(key) and group.text(key) == "None":
            cause = 'is the text "None": the recorder had no action for this step'
            advice = "RoboMME's own dataset builder fails on it too. Record the episode again, or skip it."
            raise group.error(key, cause, advice) from error
        raise


def _execution_start(group: Node, length: int) -> int:
    key = "info/is_video_demo"
    flags = _series(group, key, ())(0, length)
    return demonstration_length(flags, lambda step, cause: group.error(_at(key, step), cause))


def _annotations(group: Node) -> Annotations:
    goals = list(read_wordings(group, _GOAL)[0].seen)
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
    return labels, segments_of(texts, execution_start, labels.get("is_subgoal_boundary")) if texts else []
