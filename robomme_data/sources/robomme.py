"""Read RoboMME and RoboMME-Plus, which store a group of small datasets for each step.

A file holds one episode or a hundred, with keys such as these:

    episode_0/setup/task_goal
    episode_0/timestep_0/obs/front_rgb          (256, 256, 3)
    episode_0/timestep_0/obs/joint_state        (7,)
    episode_0/timestep_0/action/joint_action    (8,)
    episode_0/timestep_0/info/simple_subgoal

The state and the action of a step stay together, with no shift, as in RoboMME's dataset builder. RoboMME
records a step's observation after its action has run. RoboMME-Plus records the observation first. Its
`joint_action` is always 8 wide, although its simulator takes 7 values for a stick and 15 in MoveCube.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import (
    Annotations,
    Segment,
    StepLabels,
    expand_episode_metadata,
    find_segments,
)
from robomme_data.core.episode import Camera, Extra, FrameSeries, Schema, StoredFrame, Tables, Trajectory
from robomme_data.core.errors import DataError
from robomme_data.sources.checks import (
    EpisodeFaults,
    count_demonstration_steps,
    require_finite,
    require_length,
)
from robomme_data.sources.files import Role, strip_download_number
from robomme_data.sources.hdf5.frames import require_frame_size
from robomme_data.sources.hdf5.group import Hdf5Group, Shape
from robomme_data.sources.hdf5.metadata import read_instruction, read_rate
from robomme_data.sources.hdf5.opening import SUFFIXES, open_hdf5
from robomme_data.sources.source import (
    LEFT_OUT,
    TO_ANALYSIS,
    TO_MANIFEST,
    FileSet,
    Location,
    Provenance,
    Source,
    SourceEpisode,
)
from robomme_data.sources.text import get_first_wording

ROBOT = "panda"
PLUS_CREDITS = ("RoboMME-Plus", "RoboMME")
CONTROL_HERTZ = 20  # RoboMME stores no rate. This is the default of its simulator, ManiSkill.
_VIDEO_FPS = 30
_JOINT_NAMES = tuple(f"joint_{index}" for index in range(7))
STATE_NAMES = (*_JOINT_NAMES, "finger")
ACTION_NAMES = (*_JOINT_NAMES, "gripper")
_CAMERAS = ("front", "wrist")

_RELEASE_NAME = re.compile(r"record_dataset_(?P<task>\w+)")  # record_dataset_BinFill
_RECORDER_NAME = re.compile(r"(?P<task>\w+?)_ep(?P<number>\d{1,9})_seed\d+\w*")  # BinFill_ep64_seed10400
_EPISODE_GROUP = re.compile(r"episode_(?P<number>\d{1,9})")

# A key that starts with `setup/` is stored once for the episode. Any other key is stored for each step.
_JOINTS = "obs/joint_state"
_FINGERS = "obs/gripper_state"
_ACTION = "action/joint_action"
_IS_VIDEO_DEMO = "info/is_video_demo"
_GOAL = "setup/task_goal"
_SEED = "setup/seed"
_PLUS_RATE = "setup/control_freq"
_PLUS_ACTION = "action/native_joint_action"
_SCENE_TEXTS = ("setup/difficulty", "setup/available_multi_choices", "setup/episode_metadata")

_ROBOT_EXTRAS = {
    "obs/eef_state": Extra("observation.pose", (6,), "float32"),
    "action/eef_action": Extra("action.pose", (7,), "float32"),
    _FINGERS: Extra("observation.fingers", (2,), "float32"),
    "obs/is_gripper_close": Extra("observation.is_gripper_close", (), "bool"),
}


def _read_flag(group: Hdf5Group, key: str) -> bool:
    return bool(group.read_numbers(key, ()))


def _read_waypoint(group: Hdf5Group, key: str) -> Any:
    return group.read_numbers(key, (7,), "float64").tolist()


# These labels hold the answer, and go only to the analysis folder.
_STEP_LABEL_READERS: dict[str, Callable[[Hdf5Group, str], Any]] = {
    "info/simple_subgoal": Hdf5Group.read_text,
    "info/simple_subgoal_online": Hdf5Group.read_text,
    "info/grounded_subgoal": Hdf5Group.read_text,
    "info/grounded_subgoal_online": Hdf5Group.read_text,
    "info/is_subgoal_boundary": _read_flag,
    "info/is_completed": _read_flag,
    "action/choice_action": Hdf5Group.read_text,
    "action/waypoint_action": _read_waypoint,
    "action/waypoint_action_valid": _read_flag,
}


class RoboMME(Source):
    """The source for the files of RoboMME's release and those that its recorder writes."""

    suffixes = SUFFIXES
    format = "hdf5"
    is_self_contained = True

    def role(self, path: PurePath) -> Role | None:
        """Give an HDF5 file a role only if it is named as RoboMME names its files."""
        return super().role(path) if self.parse_task(path) else None

    def parse_task(self, path: PurePath) -> str | None:
        """Return the task in a name such as `record_dataset_BinFill.h5.tar.xz`."""
        stem = _remove_suffixes(path)
        match = _RELEASE_NAME.fullmatch(stem) or _RECORDER_NAME.fullmatch(stem)
        return match["task"] if match else None

    def parse_episode_number(self, path: PurePath) -> int | None:
        """Return the number in a name such as `BinFill_ep64_seed10400.h5`."""
        stem = _remove_suffixes(path)
        if _RELEASE_NAME.fullmatch(stem):
            return None
        match = _RECORDER_NAME.fullmatch(stem)
        return int(match["number"]) if match else None

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """List the file's `episode_<n>` groups."""
        with open_hdf5(file_set.files[0]) as root:
            names = root.list_members()
            has_steps = any(f"{name}/timestep_0" in root for name in names)
            if "schema" in root.list_attributes() and not has_steps:  # This is a package of Code-as-Memory.
                return []
        if "state" in names or "vision" in names:  # This is one of RoboTwin's files.
            return []
        locations = []
        for name in names:
            if match := _EPISODE_GROUP.fullmatch(name):
                locations.append(Location(file_set.files, int(match["number"]), name))
        return locations

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        """Open an episode, and check its first step. The other steps are checked when they are read."""
        with open_hdf5(location.files[0]) as root:
            yield _RoboMMEEpisode(root.get_subgroup(location.group)).open()


def make_clocks(rate: Fraction, *, is_plus: bool) -> dict[str, Fraction]:
    """Return the steps per second on each clock, for an episode that was recorded at `rate`."""
    return {"declared": rate, "sim": rate, "video": rate if is_plus else Fraction(_VIDEO_FPS)}


class _RoboMMEEpisode:
    """One `episode_<n>` group."""

    def __init__(self, group: Hdf5Group) -> None:
        self._group = group
        self._length = _count_steps(group)
        self._faults = EpisodeFaults()

    def open(self) -> SourceEpisode:
        is_plus = self._has_key(_PLUS_ACTION) or self._has_key(_PLUS_RATE)
        rate = Fraction(read_rate(self._group, _PLUS_RATE) or CONTROL_HERTZ)
        cameras = self._find_cameras()
        extras = self._find_extras(cameras)
        self._faults.require_usable(cameras)
        goal = read_instruction(self._group, _GOAL)

        schema = Schema(
            ROBOT, STATE_NAMES, ACTION_NAMES, cameras, tuple(extras.values()), has_video_demo=True
        )
        trajectory = Trajectory(
            length=self._length,
            instruction=get_first_wording(goal.wordings),
            schema=schema,
            clocks=make_clocks(rate, is_plus=is_plus),
            tables=self._read_tables,
            frames={camera.name: self._open_frames(camera) for camera in cameras},
            extras={extra.column: partial(self._read_extra, key, extra) for key, extra in extras.items()},
            paraphrases=goal.wordings,
        )
        benchmark = "RoboMME-Plus" if is_plus else "RoboMME"
        provenance = Provenance(
            layout=benchmark,
            benchmark=benchmark,
            captures=self._length,
            fields=self._list_fields(),
            has_step_labels=True,
            has_slow_tables=True,
            pairing="observation_first" if is_plus else "action_first",
            credits=PLUS_CREDITS if is_plus else ("RoboMME",),
            variant="plus" if is_plus else None,
            unreadable=self._faults.by_column,
            notices=goal.notices,
        )
        return SourceEpisode(trajectory, provenance, self._read_annotations, self._read_step_labels)

    def _has_key(self, key: str) -> bool:
        return _get_step_key(key, 0) in self._group

    def _list_fields(self) -> dict[str, str]:
        """Return the destination of each key. The keys of the first step stand for those of all steps."""
        group = self._group
        keys = group.get_subgroup("timestep_0").list_leaves()
        if "setup" in group:
            keys += group.list_leaves("setup")
        keys += [name for name in group.list_members() if name != "setup" and not _is_step_group(name)]
        destinations = _list_destinations()
        return {key: destinations.get(key, LEFT_OUT) for key in keys}

    def _find_cameras(self) -> tuple[Camera, ...]:
        """Return the cameras whose first frame can be read."""
        cameras = []
        for name in _CAMERAS:
            with self._faults.collecting(columns.image(name)):
                key = _get_step_key(f"obs/{name}_rgb", 0)
                shape: Shape = self._group.open_dataset(key).shape or ()
                if len(shape) != 3 or shape[-1] != 3:
                    raise self._group.make_error(key, f"has shape {shape}, not (H, W, 3)")
                height, width, _ = shape
                require_frame_size(self._group, key, height, width)
                self._group.read_numbers(key, shape, "uint8")
                cameras.append(Camera(name, height, width))
        return tuple(cameras)

    def _find_extras(self, cameras: tuple[Camera, ...]) -> dict[str, Extra]:
        """Return, by key, the extras that the first step has and that can be read there."""
        candidates = dict(_ROBOT_EXTRAS)
        for camera in cameras:
            candidates |= _list_camera_matrices(camera.name)
            depth_key = f"obs/{camera.name}_depth"
            with self._faults.collecting(columns.DEPTH_PREFIX + camera.name):
                if self._has_key(depth_key):
                    candidates[depth_key] = self._describe_depth(depth_key, camera)

        extras = {}
        for key, extra in candidates.items():
            with self._faults.collecting(extra.column):
                if self._has_key(key):
                    self._read_extra(key, extra, 0, 1)
                    extras[key] = extra
        return extras

    def _describe_depth(self, key: str, camera: Camera) -> Extra:
        first_key = _get_step_key(key, 0)
        with self._group.reading(first_key):
            dtype = self._group.open_dataset(first_key).dtype
        if dtype.kind not in "fiu":
            raise self._group.make_error(first_key, f"holds {dtype}, not numbers")
        column = columns.DEPTH_PREFIX + camera.name
        return Extra(column, (camera.height, camera.width), dtype.name, camera.name)

    def _read_steps(self, key: str, steps: range, shape: Shape, dtype: str = "float32") -> list[NDArray[Any]]:
        if _is_setup_key(key):
            value = self._group.read_numbers(key, shape, dtype)
            return [value for _ in steps]
        return [self._group.read_numbers(_get_step_key(key, step), shape, dtype) for step in steps]

    def _read_extra(self, key: str, extra: Extra, start: int, stop: int) -> NDArray[Any]:
        return np.stack(self._read_steps(key, range(start, stop), extra.shape, extra.dtype))

    def _open_frames(self, camera: Camera) -> FrameSeries:
        key = f"obs/{camera.name}_rgb"

        def read_frames(start: int, stop: int) -> list[StoredFrame]:
            return list(self._read_steps(key, range(start, stop), camera.shape, "uint8"))

        return FrameSeries(self._group.get_full_key(f"timestep_*/{key}"), read_frames)

    def _read_tables(self) -> Tables:
        steps = range(self._length)
        joints = np.stack(self._read_steps(_JOINTS, steps, (7,)))
        fingers = np.stack(self._read_steps(_FINGERS, steps, (2,)))
        action = np.stack([self._read_action(step) for step in steps])

        faults = EpisodeFaults()
        for key, values in ((_JOINTS, joints), (_FINGERS, fingers), (_ACTION, action)):
            with faults.collecting():
                require_finite(values, partial(self._group.make_error, f"timestep_*/{key}"))
        if faults.fatal:
            raise DataError(*faults.fatal)

        # RoboMME's dataset builder takes only the first finger into the state.
        state = np.hstack([joints, fingers[:, :1]])
        return Tables(state, action, self._execution_start)

    def _read_action(self, step: int) -> NDArray[np.float32]:
        key = _get_step_key(_ACTION, step)
        try:
            return self._group.read_numbers(key, (8,))
        except DataError as error:
            if self._group.is_text(key) and self._group.read_text(key) == "None":
                cause = 'is the text "None": the recorder had no action for this step'
                advice = "RoboMME's dataset builder fails on it too. Record the episode again, or skip it."
                raise self._group.make_error(key, cause, advice) from error
            raise

    @cached_property
    def _execution_start(self) -> int:
        def make_error(step: int, cause: str) -> DataError:
            return self._group.make_error(_get_step_key(_IS_VIDEO_DEMO, step), cause)

        flags = np.stack(self._read_steps(_IS_VIDEO_DEMO, range(self._length), ()))
        return count_demonstration_steps(flags, make_error)

    def _read_annotations(self) -> Annotations:
        group = self._group
        scene: dict[str, Any] = {
            key.removeprefix("setup/"): group.read_text(key) for key in _SCENE_TEXTS if key in group
        }
        scene["task_goal"] = list(read_instruction(group, _GOAL).wordings.seen)
        seed = int(group.read_numbers(_SEED, (), "int64")) if _SEED in group else None
        return Annotations(seed, expand_episode_metadata(scene))

    def _read_step_labels(self) -> tuple[StepLabels, list[Segment]]:
        execution_start = self._execution_start
        labels = {}
        for key, read_label in _STEP_LABEL_READERS.items():
            if self._has_key(key):
                _, name = key.split("/")
                labels[name] = [
                    read_label(self._group, _get_step_key(key, step)) for step in range(self._length)
                ]
        subgoals = labels.get("simple_subgoal", [])
        return labels, find_segments(subgoals, execution_start, labels.get("is_subgoal_boundary"))


def _remove_suffixes(path: PurePath) -> str:
    stem, _, _ = path.name.partition(".")
    return strip_download_number(stem)


def _is_setup_key(key: str) -> bool:
    return key.startswith("setup/")


def _is_step_group(name: str) -> bool:
    return name.startswith("timestep_")


def _get_step_key(key: str, step: int) -> str:
    return key if _is_setup_key(key) else f"timestep_{step}/{key}"


def _count_steps(group: Hdf5Group) -> int:
    """Count an episode's steps. Raise `DataError` if their numbers have a gap."""
    names = {name for name in group.list_members() if _is_step_group(name)}
    require_length(len(names), partial(group.make_error, ""))
    for step in range(len(names)):
        if f"timestep_{step}" not in names:
            raise group.make_error(f"timestep_{step}", f"this step is missing among {len(names)}")
    return len(names)


def _list_camera_matrices(camera: str) -> dict[str, Extra]:
    intrinsics = Extra(f"observation.intrinsics.{camera}", (3, 3), "float32", camera)
    extrinsics = Extra(f"observation.extrinsics.{camera}", (3, 4), "float32", camera)
    return {f"setup/{camera}_camera_intrinsic": intrinsics, f"obs/{camera}_camera_extrinsic": extrinsics}


def _list_destinations() -> dict[str, str]:
    """Return the destination of every key that we know."""
    destinations = dict.fromkeys([*_STEP_LABEL_READERS, _SEED, *_SCENE_TEXTS], TO_ANALYSIS)
    extras = dict(_ROBOT_EXTRAS)
    for camera in _CAMERAS:
        extras |= _list_camera_matrices(camera)
        destinations[f"obs/{camera}_rgb"] = columns.image(camera)
        destinations[f"obs/{camera}_depth"] = columns.DEPTH_PREFIX + camera
    destinations |= {key: extra.column for key, extra in extras.items()}
    return destinations | {
        _JOINTS: columns.STATE,
        _FINGERS: columns.STATE,
        _ACTION: columns.ACTION,
        _IS_VIDEO_DEMO: columns.IS_VIDEO_DEMO,
        _GOAL: columns.TASK,
        _PLUS_RATE: TO_MANIFEST,
        _PLUS_ACTION: "left out (joint_action in the simulator's own format)",
    }
