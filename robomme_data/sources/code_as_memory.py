"""Read Code-as-Memory's packages, which hold demonstrations of four other benchmarks in one file layout.

A package has a `manifest.json` with the scene seeds, and one file `h5/record_dataset_<task>.h5` for each
task. A file has attributes (`@`) and arrays with one row for each of T frames, such as these:

    @schema, @benchmark, @task
    episode_7/@goal, episode_7/@action_alignment
    episode_7/front_rgb     (T, H, W, 3), upright RGB
    episode_7/front_depth   (T, H, W), in millimetres
    episode_7/joints        (T, 7)

An episode gets the names, clocks and pairing that its benchmark's own files get. No subtask is stored.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import (
    ArraySeries,
    Camera,
    Extra,
    FrameSeries,
    Pairing,
    Paraphrases,
    Schema,
    Tables,
    Trajectory,
)
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources import mikasa, robomemarena, robomme
from robomme_data.sources.checks import (
    EpisodeFaults,
    count_demonstration_steps,
    require_finite,
    require_length,
    require_short_instruction,
)
from robomme_data.sources.files import FileState, Role
from robomme_data.sources.hdf5.extras import OpenExtra, open_depth, open_matrix, open_pose
from robomme_data.sources.hdf5.frames import open_frames
from robomme_data.sources.hdf5.group import COPY_AGAIN, Hdf5Group
from robomme_data.sources.hdf5.opening import SUFFIXES, open_hdf5
from robomme_data.sources.robotwin import layouts as robotwin
from robomme_data.sources.source import (
    LEFT_OUT,
    REDUNDANT,
    TO_ANALYSIS,
    Collection,
    FileSet,
    Location,
    Provenance,
    Source,
    SourceEpisode,
    TaskPath,
)
from robomme_data.sources.text import read_json
from robomme_data.sources.tree import Tree

_MANIFEST = "manifest.json"
_FILE_NAME = re.compile(r"record_dataset_(?P<task>[\w-]+)\..*")  # record_dataset_RememberColor3-VLA-v0.h5
_EPISODE_GROUP = re.compile(r"episode_(?P<number>\d{1,9})")
_TASK_NOTE = "task"

_GENERAL_SCHEMA = "cam-demonstrations/2"
_RELEASED_ROBOMME_SCHEMA = "cap-regular-fewshot/2"
_SCHEMAS = (_GENERAL_SCHEMA, "cam-demonstrations/1", _RELEASED_ROBOMME_SCHEMA)  # The last two are RoboMME's.
_UNKNOWN_WRITER = "Its rows may have another meaning. Upgrade robomme-data, or read it with --reader."

_DESTINATIONS = {
    **dict.fromkeys(("step", "tcp_quaternion_wxyz"), REDUNDANT),
    "is_demo": columns.IS_VIDEO_DEMO,
    "@goal": columns.TASK,
    "@difficulty": TO_ANALYSIS,
    **dict.fromkeys(("@episode", "@action_alignment", "@step_semantics"), "left out (describes the file)"),
    **dict.fromkeys(("waypoint_action", "waypoint_action_valid"), "left out (reveals the answer)"),
}

_Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class _Package:
    """The meaning of the arrays in one benchmark's package.

    Attributes:
        credits: The benchmark, and then the works that it is built on.
        schema: The benchmark's schema, without cameras and extras.
        cameras: The name of each camera, by the prefix of its arrays.
        state_widths: The arrays that the state is made of, in order, and the width of each.
        action_key: The array of actions. If it is None, a step's action is the next row's state.
        vector_columns: The column of each optional array.
        alignments: The start of each `action_alignment` text that upstream writes, and how many rows at the
            end of such an episode give no step.
        reduce_state: A function from the joined arrays of `state_widths` to the state.
    """

    credits: tuple[str, ...]
    schema: Schema
    clocks: Mapping[str, Fraction]
    cameras: Mapping[str, str]
    state_widths: Mapping[str, int]
    action_key: str | None
    vector_columns: Mapping[str, str]
    alignments: Mapping[str, int]
    pairing: Pairing = "observation_first"
    reduce_state: Callable[[_Vectors], _Vectors] = lambda state: state


def _add_up_fingers(state: _Vectors) -> _Vectors:
    opening = state[:, -2:].sum(axis=1, keepdims=True)
    return np.hstack([state[:, :-2], opening])


# The rows are copied from RoboMME's release, so they are paired as they are there.
_ROBOMME = _Package(
    credits=("RoboMME",),
    schema=Schema(robomme.ROBOT, robomme.STATE_NAMES, robomme.ACTION_NAMES, (), has_video_demo=True),
    clocks=robomme.make_clocks(Fraction(robomme.CONTROL_HERTZ), is_plus=False),
    cameras={"front": "front", "wrist": "wrist"},
    state_widths={"joints": 7, "fingers": 2},
    reduce_state=lambda state: state[:, :-1],  # RoboMME keeps only the first finger.
    action_key="joint_action",
    vector_columns={"tcp": "observation.pose", "eef_action": "action.pose", "fingers": "observation.fingers"},
    alignments={"Unspecified by source": 0},
    pairing="action_first",
)
# The rows are the captures of RMBench's collector, whose rule is that an action is the next capture's state.
_RMBENCH = _Package(
    credits=robotwin.RMBENCH_CREDITS,
    schema=Schema("dual_arm", robotwin.TWO_ARM_NAMES, robotwin.TWO_ARM_NAMES, ()),
    clocks=robotwin.make_clocks(robotwin.DEFAULT_SAVE_STRIDE),
    cameras={
        "head": "cam_head",
        "left_wrist": "cam_left_wrist",
        "right_wrist": "cam_right_wrist",
        "front": "cam_third_view",
    },
    state_widths={"left_joints": 6, "left_gripper": 1, "right_joints": 6, "right_gripper": 1},
    action_key=None,
    vector_columns={"left_ee_pose": "observation.pose.left", "right_ee_pose": "observation.pose.right"},
    # The last row has no next state. The release also ends with a snapshot, which is not a capture.
    alignments={"Sampled native scripted-expert states": 2, "No commands are recorded.": 1},
)
_MIKASA = _Package(
    credits=(mikasa.BENCHMARK,),
    schema=Schema(
        mikasa.ROBOT, mikasa.VLA_STATE_NAMES, mikasa.VLA_ACTION_NAMES, (), action_type="pose_delta"
    ),
    clocks=mikasa.CLOCKS,
    cameras={"front": "front", "wrist": "wrist"},
    state_widths={"tcp": 6, "fingers": 2},
    reduce_state=_add_up_fingers,
    action_key="action",
    vector_columns={"joints": "observation.joints", "fingers": "observation.fingers"},
    alignments={"action[t] is the released expert command issued after observing frame t;": 0},
)
_ROBOMEMARENA = _Package(
    credits=(robomemarena.BENCHMARK,),
    schema=Schema(
        robomemarena.ROBOT, robomemarena.STATE_NAMES, robomemarena.ACTION_NAMES, (), action_type="pose_delta"
    ),
    clocks=dict.fromkeys(("declared", "sim"), Fraction(robomemarena.CONTROL_HERTZ)),
    cameras={"agentview": "front", "wrist": "wrist"},
    state_widths={"tcp": 6, "fingers": 2},
    action_key="action",
    vector_columns={"joints": robomemarena.JOINTS.column},
    alignments={"action[t] is the replayed command sent with robot.step semantics after frame t;": 0},
)
_PACKAGES = {
    "robomme": _ROBOMME,
    "rmbench": _RMBENCH,
    **dict.fromkeys(("mikasa_robo", "mikasa_robo_v2"), _MIKASA),
    "robomemarena": _ROBOMEMARENA,
}


class CodeAsMemory(Source):
    """The source for the packages of RoboMME, RMBench, MIKASA-Robo and RoboMemArena."""

    suffixes = SUFFIXES
    format = "hdf5"
    is_self_contained = True

    def role(self, path: PurePath) -> Role | None:
        """Give a role to the manifest, and to an HDF5 file that is named after a task."""
        if path.name == _MANIFEST:
            return Role.TEXT
        return super().role(path) if self.parse_task(path) else None

    def parse_task(self, path: PurePath) -> str | None:
        """Return the task in a name such as `record_dataset_RememberColor3-VLA-v0.h5`."""
        match = _FILE_NAME.fullmatch(path.name)
        return match["task"] if match else None

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """List the `episode_<n>` groups of a file that names its schema."""
        with open_hdf5(file_set.files[0]) as root:
            matches = list(filter(None, map(_EPISODE_GROUP.fullmatch, root.list_members())))
            if not matches or "schema" not in root.list_attributes():
                return []
            _find_package(root)  # An unknown package is reported once, and not for each episode.
        return [Location(file_set.files, int(match["number"]), match.string) for match in matches]

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        """Open an episode, and check all but its frames."""
        with open_hdf5(location.files[0]) as root:
            yield _PackagedEpisode(root, location.group).open()

    def complete(self, tree: Tree, collection: Collection) -> None:
        """Take the task from the files' content, and the scene seeds from the manifest."""
        tasks = sorted({survey.provenance.notes.get(_TASK_NOTE, "") for survey in collection.episodes} - {""})
        if len(tasks) > 1:
            cause = f"holds several tasks ({', '.join(tasks)}) in files whose names do not tell them apart"
            advice = "Name each file record_dataset_<task>.h5."
            collection.problems.append(Problem(collection.root, cause, advice=advice))
            collection.episodes = []
        elif tasks:
            collection.task_paths = [TaskPath(tasks[0])]
            try:
                _attach_seeds(tree, collection, tasks[0])
            except DataError as error:
                collection.label_problems += error.problems


def _find_package(root: Hdf5Group) -> _Package:
    """Return the package that a file belongs to. Raise `DataError` for an unknown schema or benchmark."""
    schema = root.read_attribute("schema")
    if schema not in _SCHEMAS:
        cause = f"is the unknown schema {format_excerpt(schema)}, not one of {', '.join(_SCHEMAS)}"
        raise root.make_error("@schema", cause, _UNKNOWN_WRITER)
    if schema != _GENERAL_SCHEMA:
        return _ROBOMME
    benchmark = root.read_attribute("benchmark")
    if benchmark not in _PACKAGES:
        cause = f"is the unknown benchmark {format_excerpt(benchmark)}, not one of {', '.join(_PACKAGES)}"
        raise root.make_error("@benchmark", cause, _UNKNOWN_WRITER)
    return _PACKAGES[benchmark]


class _PackagedEpisode:
    """One `episode_<n>` group. Only the arrays that its package names reach the trajectory."""

    def __init__(self, root: Hdf5Group, name: str) -> None:
        self._root = root
        self._group = root.get_subgroup(name)
        self._package = _find_package(root)
        self._rows = self._group.count_rows("step")
        self._faults = EpisodeFaults()

    def open(self) -> SourceEpisode:
        package = self._package
        trajectory = self._open_trajectory()
        benchmark, *_ = package.credits
        provenance = Provenance(
            layout=f"Code-as-Memory's {benchmark} package",
            benchmark=benchmark,
            captures=self._rows,
            fields=self._list_fields(),
            pairing=package.pairing,
            credits=(*package.credits, "Code-as-Memory"),
            variant="code_as_memory",
            unreadable=self._faults.by_column,
            notes={_TASK_NOTE: self._root.read_attribute("task")},
        )
        return SourceEpisode(trajectory, provenance, self._read_annotations)

    def _open_trajectory(self) -> Trajectory:
        tables = self._read_tables()
        frames = self._open_cameras()
        extras = self._open_extras()
        self._faults.require_usable(list(frames))
        schema = replace(self._package.schema, cameras=tuple(frames), extras=tuple(extras))
        schema = schema.with_cameras(schema.camera_names)  # This drops the extras of unreadable cameras.
        goal = self._group.read_attribute("goal")
        require_short_instruction(goal, partial(self._group.make_error, "@goal"))
        return Trajectory(
            length=len(tables),
            instruction=goal,
            schema=schema,
            clocks=self._package.clocks,
            tables=lambda: tables,
            frames={camera.name: series for camera, series in frames.items()},
            extras={extra.column: extras[extra] for extra in schema.extras},
            paraphrases=Paraphrases((goal,) if goal else ()),
        )

    def _count_spare_rows(self) -> int:
        """Count the last rows, which give no step. Raise `DataError` if the pairing of rows is unknown."""
        if self._root.read_attribute("schema") == _RELEASED_ROBOMME_SCHEMA:
            return 0  # Its episodes have no `action_alignment`, and only one package has this schema.
        alignment = self._group.read_attribute("action_alignment")
        for start, spare_rows in self._package.alignments.items():
            if alignment.startswith(start):
                return spare_rows
        cause = f"is the unknown text {format_excerpt(alignment)}, so no action can be paired with its frame"
        raise self._group.make_error("@action_alignment", cause, _UNKNOWN_WRITER)

    def _read_tables(self) -> Tables:
        package = self._package
        spare_rows = self._count_spare_rows()
        require_length(self._rows, partial(self._group.make_error, "step"), minimum=1 + spare_rows)
        self._require_consecutive_steps()
        length = self._rows - spare_rows

        blocks = [self._read_vectors(key, width) for key, width in package.state_widths.items()]
        state = package.reduce_state(np.hstack(blocks))
        if package.action_key is None:
            action = state[1:]
        else:
            action = self._read_vectors(package.action_key, len(package.schema.action_names))
        return Tables(state[:length], action[:length], self._count_demonstration_steps())

    def _require_consecutive_steps(self) -> None:
        """Raise `DataError` if rows were removed, or if the writer stopped and left zeros."""
        steps = self._group.read_numbers("step", (self._rows,), "int64")
        wrong_rows = np.flatnonzero(steps != np.arange(self._rows))
        if len(wrong_rows) > 0:
            cause = f"row {wrong_rows[0]} holds step {steps[wrong_rows[0]]}, so some steps are missing"
            raise self._group.make_error("step", cause, COPY_AGAIN)

    def _read_vectors(self, key: str, width: int) -> _Vectors:
        values = self._group.read_numbers(key, (self._rows, width))
        require_finite(values, partial(self._group.make_error, key))
        return values

    def _count_demonstration_steps(self) -> int:
        def make_error(step: int, cause: str) -> DataError:
            return self._group.make_error("is_demo", f"row {step} {cause}")

        steps = count_demonstration_steps(self._group.read_numbers("is_demo", (self._rows,)), make_error)
        if steps > 0 and not self._package.schema.has_video_demo:
            raise make_error(0, "is true, but this benchmark has no video demonstrations")
        return steps

    def _open_cameras(self) -> dict[Camera, FrameSeries]:
        frames = {}
        for prefix, name in self._package.cameras.items():
            key = f"{prefix}_rgb"
            with self._faults.collecting(columns.image(name)):
                self._group.require_rows_as_in(key, "step")
                camera, series = open_frames(self._group, key, name)
                self._group.require_written(key)
                frames[camera] = replace(series, key=self._group.get_full_key(key))
        return frames

    def _open_extras(self) -> dict[Extra, ArraySeries]:
        extras = {}
        for optional in _list_optional_arrays(self._package):
            with self._faults.collecting(optional.column):
                if optional.key not in self._group:
                    continue
                # Most packages store one (3, 3) matrix of intrinsics for the whole episode.
                if self._group.open_dataset(optional.key).shape != (3, 3):
                    self._group.require_rows_as_in(optional.key, "step")
                stored = optional.open_extra(self._group, optional.key, optional.column)
                extras[Extra(optional.column, stored.shape, stored.dtype, optional.camera)] = stored.read
        return extras

    def _list_fields(self) -> dict[str, str]:
        package = self._package
        destinations = dict(_DESTINATIONS)
        for optional in _list_optional_arrays(package):
            destinations.setdefault(optional.key, optional.column)
        destinations |= {f"{prefix}_rgb": columns.image(name) for prefix, name in package.cameras.items()}
        if package.action_key is None:
            destinations |= dict.fromkeys(package.state_widths, f"{columns.STATE}, {columns.ACTION}")
        else:
            destinations |= dict.fromkeys(package.state_widths, columns.STATE)
            destinations[package.action_key] = columns.ACTION
        if not package.schema.has_video_demo:
            destinations["is_demo"] = REDUNDANT
        keys = self._group.list_leaves() + [f"@{name}" for name in self._group.list_attributes()]
        return {key: destinations.get(key, LEFT_OUT) for key in keys}

    def _read_annotations(self) -> Annotations:
        difficulty = self._group.read_attribute("difficulty")
        return Annotations(scene={"difficulty": difficulty} if difficulty else {})


class _OptionalArray(NamedTuple):
    """An array that becomes an extra column if an episode has it."""

    key: str
    column: str
    open_extra: OpenExtra
    camera: str | None = None


def _list_optional_arrays(package: _Package) -> Iterator[_OptionalArray]:
    for key, column in package.vector_columns.items():
        yield _OptionalArray(key, column, open_pose)
        if package.action_key is None:  # As with the joints, the target is the next row's pose.
            target_column = column.replace("observation", "action")
            yield _OptionalArray(key, target_column, partial(open_pose, first_row=1))
    for prefix, camera in package.cameras.items():
        yield _OptionalArray(f"{prefix}_K", f"observation.intrinsics.{camera}", open_matrix, camera)
        yield _OptionalArray(f"{prefix}_extrinsic", f"observation.extrinsics.{camera}", open_matrix, camera)
        yield _OptionalArray(f"{prefix}_depth", columns.DEPTH_PREFIX + camera, open_depth, camera)


def _attach_seeds(tree: Tree, collection: Collection, task: str) -> None:
    """Give each episode the scene seed that the manifest beside its `h5` folder lists for it."""
    folder = collection.episode_folder
    manifest = tree.find((folder.parent if folder.name == "h5" else folder) / _MANIFEST)
    seeds: Mapping[tuple[str, int, int], int] = {}
    if manifest is not None:
        tree.fetch([manifest])
        with manifest.reading() as path:
            seeds = _read_seeds(path, manifest.state)
        collection.sidecars = [_MANIFEST]

    surveys = []
    for survey in collection.episodes:
        seed = seeds.get((task, survey.location.number or 0, survey.provenance.captures))
        surveys.append(replace(survey, annotations=replace(survey.annotations, seed=seed)))
    collection.episodes = surveys
    if any(survey.annotations.seed is None for survey in surveys):
        notice = f"{collection.root}: no {_MANIFEST} lists every episode; the analysis tables lack seeds."
        collection.notices.append(notice)


@lru_cache(maxsize=1)  # Up to 90 tasks share one manifest of several megabytes.
def _read_seeds(path: Path, _state: FileState | None) -> dict[tuple[str, int, int], int]:
    """Return the seeds by task, episode and number of rows. The rows tell another package's episodes apart.

    The manifest is like `{"tasks": {"BinFill": {"episodes": [{"episode": 0, "seed": 4000, "frames": 5}]}}}`.
    The file's state is an argument only so that a changed file is read again.
    """
    seeds = {}
    content = read_json(path, dict)
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # Other programs use this file name too.
        for task, listing in content["tasks"].items():
            for entry in listing["episodes"]:
                seeds[task, entry["episode"], entry["frames"]] = int(entry["seed"])
    return seeds
