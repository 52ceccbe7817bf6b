"""Read RoboMemArena, which stores each subtask of an episode in a separate file.

    4_drawer_butter_dataset/subtask_data/open_top_drawer_again_6_seed100_task4.hdf5
        data/demo_0/actions              (T, 7)
        data/demo_0/obs/agentview_rgb    (T, 256, 256, 3), upright RGB
        data/demo_0/obs/ee_states        (T, 6)

The name gives the subtask's *primitive* ("open top drawer again"), its *order* (6), the scene seed and the
task. An episode is every row of one seed's files, in order. The primitives and the boundaries between the
files hold the answer, so they become segments. Some downloads also have the uncut episodes, in a folder
`full_trajectory`. `robomemarena.toml` lists the tasks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from itertools import pairwise
from pathlib import Path, PurePath
from statistics import mode, multimode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.episode import (
    Camera,
    Extra,
    FrameSeries,
    Pairing,
    Schema,
    StoredFrame,
    Tables,
    Trajectory,
)
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import read_toml
from robomme_data.core.wording import format_ranges
from robomme_data.sources.checks import EpisodeFaults, require_finite, require_length
from robomme_data.sources.files import File, Role, is_ignored
from robomme_data.sources.hdf5.frames import open_frames
from robomme_data.sources.hdf5.group import COPY_AGAIN, Hdf5Group
from robomme_data.sources.hdf5.opening import SUFFIXES, open_hdf5
from robomme_data.sources.source import (
    LEFT_OUT,
    REDUNDANT,
    TO_ANALYSIS,
    Collection,
    FileSet,
    Location,
    Provenance,
    Selection,
    Source,
    SourceEpisode,
    Survey,
    TaskPath,
)
from robomme_data.sources.tree import Tree

BENCHMARK = "RoboMemArena"
ROBOT = "panda_robosuite"  # Other simulators scale a Panda's deltas differently, and close its gripper at -1.
CONTROL_HERTZ = 20  # The files store no rate. This is the rate of the benchmark's evaluator.
# The rotations are axis-angle vectors. An open gripper has its fingers at +0.04 and -0.04 metres.
_POSE_NAMES = ("x", "y", "z", "rotation_x", "rotation_y", "rotation_z")
STATE_NAMES = (*_POSE_NAMES, "finger_0", "finger_1")
ACTION_NAMES = (*(f"delta_{name}" for name in _POSE_NAMES), "gripper")
JOINTS = Extra("observation.joints", (7,), "float32")

_SUBTASK_FOLDER = "subtask_data"
_UNCUT_FOLDER = "full_trajectory"
_FILE_NAME = re.compile(r"(?P<primitive>.+?)(_(?P<order>\d{1,4}))?_seed\d{1,9}_task(?P<task>\d{1,4})")
_SEED = re.compile(r"seed_?(?P<seed>\d{1,9})")
_TASK_FOLDER = re.compile(r"(?P<task>\d{1,4})_\w+_dataset")  # 4_drawer_butter_dataset

_DEMO = "data/demo_0"
_ACTIONS = "actions"
_POSE = "obs/ee_states"
_FINGERS = "obs/gripper_states"
_JOINTS = "obs/joint_states"
_KEYFRAMES = "keyframe_indices"
_SUBTASK_TEXT = "language_instruction"
_CAMERA_KEYS = {"front": "obs/agentview_rgb", "wrist": "obs/eye_in_hand_rgb"}
_LABEL_KEYS = {"reward": "rewards", "done": "dones"}
_DESTINATIONS = {
    **{key: columns.image(camera) for camera, key in _CAMERA_KEYS.items()},
    **dict.fromkeys([_POSE, _FINGERS], columns.STATE),
    **dict.fromkeys([_KEYFRAMES, f"@{_SUBTASK_TEXT}", *_LABEL_KEYS.values()], TO_ANALYSIS),
    **dict.fromkeys(["obs/ee_pos", "obs/ee_ori", "@num_samples"], REDUNDANT),
    _ACTIONS: columns.ACTION,
    _JOINTS: JOINTS.column,
}

_MAX_METRES_PER_STEP = 0.1  # This is twice the largest move that an action can ask for.
_MIN_CLOSING_METRES = 0.0002  # In the first step of closing, the gap between open fingers shrinks by 0.0008.
_SHOWS_PAIRING_NOTE = "shows_pairing"


class _ArenaTask(NamedTuple):
    """One entry of `robomemarena.toml`."""

    name: str
    subtasks: int = 1
    instruction: str = ""


class _PathFacts(NamedTuple):
    """What the path of a file says. An uncut episode has no primitive and no order."""

    task: int
    seed: int | None
    is_uncut: bool
    primitive: str = ""
    order: int | None = None


class RoboMemArena(Source):
    """The source for RoboMemArena's release. An episode's number is its scene seed."""

    suffixes = SUFFIXES
    format = "hdf5"
    is_self_contained = True
    numbers_are_seeds = True

    def role(self, path: PurePath) -> Role | None:
        """Give an HDF5 file a role only if it is named as RoboMemArena names its files."""
        return Role.EPISODES if _parse_path(path) else None

    def parse_task(self, path: PurePath) -> str | None:
        """Return the name of the task whose number is in the path."""
        facts = _parse_path(path)
        return _get_task(facts.task).name if facts else None

    def find(self, tree: Tree, paths: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        """Make a collection for each task and folder. A file that is named alone brings its whole episode."""
        facts_by_path = _parse_paths(paths)
        notices = []
        if tree.source in facts_by_path and not facts_by_path[tree.source].is_uncut:
            facts_by_path = _find_files_of_episode(tree, facts_by_path[tree.source])
            notices.append(f"{tree.source}: is one subtask, so the other files of its episode are read too.")

        groups = defaultdict[tuple[Path, int], dict[Path, _PathFacts]](dict)
        for path, facts in facts_by_path.items():
            is_in_subfolder = path.parent.name in (_SUBTASK_FOLDER, _UNCUT_FOLDER)
            root = path.parent.parent if is_in_subfolder else path.parent
            groups[root, facts.task][path] = facts

        for (root, task), group in groups.items():
            used = _drop_uncut_copies(group)
            collection = Collection(
                source=self,
                root=tree.get_display_path(root),
                folders=(root, max(used).parent),
                file_sets=_make_file_sets(tree, used),
                task_paths=[TaskPath(_get_task(task).name)],
                notices=list(notices),
            )
            if _TASK_FOLDER.fullmatch(root.name):  # `--task` also takes the release's name for the folder.
                collection.task_paths = [*collection.task_paths, TaskPath(root.name)]
            if len(used) < len(group):
                cause = f"the episodes in {_UNCUT_FOLDER} that also have subtask files are read from those"
                collection.notices.append(f"{collection.root}: {cause}.")
            yield collection

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """List the one episode of the files. Raise `DataError` unless their names give all of it in order."""
        if "path_facts" in file_set.notes:
            _require_complete_episode(file_set)
            return [Location(file_set.files, file_set.number, notes=file_set.notes)]
        with open_hdf5(file_set.files[0]) as root:
            if f"{_DEMO}/{_KEYFRAMES}" not in root:
                return []
        cause = "holds a subtask of RoboMemArena, but its name does not say of which episode"
        advice = "Name it PRIMITIVE_ORDER_seedN_taskN.hdf5, or move it away."
        raise DataError(Problem(file_set.files[0].path, cause, advice=advice))

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        """Open all files of an episode, and read its states and actions."""
        with ExitStack() as stack:
            subtasks: list[_SubtaskFile] = []
            for file, facts in zip(location.files, location.notes["path_facts"], strict=True):
                start = subtasks[-1].steps.stop if subtasks else 0
                subtasks.append(_open_subtask(stack.enter_context(open_hdf5(file)), facts, start))
            yield _open_episode(subtasks)

    def complete(self, tree: Tree, collection: Collection) -> None:
        """Give the episodes whose fingers do not show the pairing that of the other episodes."""
        shown = [survey.recording.pairing for survey in collection.episodes if _shows_pairing(survey)]
        if shown:
            pairing = mode(shown)
            collection.episodes = [
                survey if _shows_pairing(survey) else _with_pairing(survey, pairing)
                for survey in collection.episodes
            ]


def _shows_pairing(survey: Survey) -> bool:
    return bool(survey.provenance.notes[_SHOWS_PAIRING_NOTE])


def _with_pairing(survey: Survey, pairing: Pairing) -> Survey:
    return replace(survey, recording=replace(survey.recording, pairing=pairing))


@cache
def _get_task(number: int) -> _ArenaTask:
    """Return a task of the release. Any other number gives a task without an instruction."""
    tasks = read_toml(Path(__file__).with_suffix(".toml"))
    return _ArenaTask(**tasks.get(str(number), {"name": f"T{number:02}"}))


def _parse_path(path: PurePath) -> _PathFacts | None:
    """Return None for a file that is not RoboMemArena's. An uncut episode may have any name."""
    if path.suffix.lower() not in SUFFIXES or is_ignored(path.name):
        return None
    name = _FILE_NAME.fullmatch(path.stem)
    seeds = _SEED.findall(path.stem)
    seed = int(seeds[-1]) if seeds else None
    if path.parent.name == _UNCUT_FOLDER:
        match = name or _TASK_FOLDER.fullmatch(path.parent.parent.name)
        return _PathFacts(int(match["task"]), seed, is_uncut=True) if match else None
    if name is None:
        return None
    primitive = name["primitive"].replace("_", " ").removesuffix(".")
    order = int(name["order"]) if name["order"] else None
    return _PathFacts(int(name["task"]), seed, is_uncut=False, primitive=primitive, order=order)


def _parse_paths(paths: Sequence[Path]) -> dict[Path, _PathFacts]:
    facts_by_path = {path: _parse_path(path) for path in paths}
    return {path: facts for path, facts in facts_by_path.items() if facts}


def _find_files_of_episode(tree: Tree, named: _PathFacts) -> dict[Path, _PathFacts]:
    """Return the files beside the tree's only file that have its task and seed."""
    neighbours = _parse_paths(tree.list_folder(tree.source.parent))
    episode = named.task, named.seed
    return {path: facts for path, facts in neighbours.items() if (facts.task, facts.seed) == episode}


def _drop_uncut_copies(files: Mapping[Path, _PathFacts]) -> dict[Path, _PathFacts]:
    """Drop each uncut episode that may also be there as subtask files, which have more labels."""
    cut_seeds = {facts.seed for facts in files.values() if not facts.is_uncut}
    if cut_seeds:
        cut_seeds.add(None)  # An uncut episode whose name has no seed may be any of them.
    return {path: facts for path, facts in files.items() if not (facts.is_uncut and facts.seed in cut_seeds)}


def _make_file_sets(tree: Tree, files: Mapping[Path, _PathFacts]) -> list[FileSet]:
    """Make a file set for each seed of one task, with its files in order."""
    paths_by_seed = defaultdict[int | None, list[Path]](list)
    for path in sorted(files, key=lambda path: (files[path].seed or 0, files[path].order or 0)):
        paths_by_seed[files[path].seed].append(path)

    # A last file that is missing leaves no gap. Only the task's known count, or the other seeds, reveal it.
    orders_by_seed = [[files[path].order for path in paths] for paths in paths_by_seed.values()]
    gapless_counts = [len(orders) for orders in orders_by_seed if orders == list(range(len(orders)))]
    usual_count = max(multimode(gapless_counts), default=1)
    file_sets = []
    for seed, paths in paths_by_seed.items():
        path_facts = [files[path] for path in paths]
        subtask_count = max(_get_task(path_facts[0].task).subtasks, usual_count)
        notes = {"path_facts": path_facts, "subtask_count": subtask_count}
        file_sets.append(FileSet(tuple(tree.find(path) or File(path) for path in paths), seed, notes=notes))
    return file_sets


def _require_complete_episode(file_set: FileSet) -> None:
    """Raise `DataError` unless the files are one uncut episode, or have each order exactly once."""
    path_facts: Sequence[_PathFacts] = file_set.notes["path_facts"]
    paths_by_order: dict[int, Path] = {}
    for file, facts in zip(file_set.files, path_facts, strict=True):
        order = 0 if facts.is_uncut else facts.order
        if facts.seed is None:
            raise DataError(Problem(file.path, "its name gives no seed", advice="Add `_seedN` to the name."))
        if order is None:
            advice = f"An early release had uncut episodes with such names. Move those to {_UNCUT_FOLDER}."
            raise DataError(Problem(file.path, "its name gives no subtask order", advice=advice))
        if order in paths_by_order:
            cause = f"has the same seed and order as {paths_by_order[order].name}"
            advice = "An early release had such names. Download the task again, into an empty folder."
            raise DataError(Problem(file.path, cause, advice=advice))
        paths_by_order[order] = file.path

    subtask_count = file_set.notes["subtask_count"]
    last_order = max(paths_by_order)
    if last_order >= subtask_count:
        cause = f"is subtask {last_order}, but the task's subtasks are 0-{subtask_count - 1}"
        advice = f"Move it away, or download every file of seed {file_set.number} into an empty folder."
        raise DataError(Problem(paths_by_order[last_order], cause, advice=advice))
    missing = set(range(subtask_count)) - set(paths_by_order)
    if missing and not path_facts[0].is_uncut:
        cause = f"its episode lacks the file of subtask {format_ranges(missing)}, of 0-{subtask_count - 1}"
        advice = f"Download every file of seed {file_set.number} into this folder."
        raise DataError(Problem(file_set.files[0].path, cause, advice=advice))


class _SubtaskFile(NamedTuple):
    """One open file, and the steps of the episode that it holds."""

    demo: Hdf5Group
    facts: _PathFacts
    steps: range

    def read_vectors(self, key: str, width: int) -> NDArray[np.float32]:
        vectors = self.demo.read_numbers(key, (len(self.steps), width))
        require_finite(vectors, partial(self.demo.make_error, key))
        return vectors

    def read_keyframes(self) -> list[int]:
        if _KEYFRAMES not in self.demo:
            return []
        count = self.demo.open_dataset(_KEYFRAMES).size or 0
        require_length(count, partial(self.demo.make_error, _KEYFRAMES), minimum=0)
        return [int(index) for index in np.nan_to_num(self.demo.read_numbers(_KEYFRAMES, (count,)))]


def _open_subtask(root: Hdf5Group, facts: _PathFacts, start: int) -> _SubtaskFile:
    members = root.list_members("data")
    if members != ["demo_0"]:
        raise root.make_error("data", f"holds {members}, but RoboMemArena's files hold only demo_0 there")
    demo = root.get_subgroup(_DEMO)
    length = demo.count_rows(_ACTIONS)
    require_length(length, partial(demo.make_error, _ACTIONS))
    return _SubtaskFile(demo, facts, range(start, start + length))


def _open_episode(subtasks: Sequence[_SubtaskFile]) -> SourceEpisode:
    first = subtasks[0]
    length = subtasks[-1].steps.stop
    require_length(length, partial(first.demo.make_error, _ACTIONS))
    tables = _read_tables(subtasks)

    faults = EpisodeFaults()
    frames: dict[Camera, FrameSeries] = {}
    for name in _CAMERA_KEYS:
        with faults.collecting(columns.image(name)):
            camera, series = _join_frames(subtasks, name)
            frames[camera] = series
    extras = {}
    with faults.collecting(JOINTS.column):
        joints = _join_vectors(subtasks, _JOINTS, 7)
        extras[JOINTS] = lambda start, stop: joints[start:stop]
    faults.require_usable(list(frames))

    schema = Schema(ROBOT, STATE_NAMES, ACTION_NAMES, tuple(frames), tuple(extras), action_type="pose_delta")
    trajectory = Trajectory(
        length=length,
        instruction=_get_task(first.facts.task).instruction,
        schema=schema,
        clocks=dict.fromkeys(("declared", "sim"), Fraction(CONTROL_HERTZ)),
        tables=lambda: tables,
        frames={camera.name: series for camera, series in frames.items()},
        extras={extra.column: read for extra, read in extras.items()},
    )
    pairing = _detect_pairing(tables)
    provenance = Provenance(
        layout=BENCHMARK,
        benchmark=BENCHMARK,
        captures=length,
        fields=_list_fields(subtasks),
        pairing=pairing or "observation_first",  # The benchmark's own training assumes this.
        credits=(BENCHMARK,),
        has_step_labels=True,
        unreadable=faults.by_column,
        notes={_SHOWS_PAIRING_NOTE: pairing is not None},
    )
    return SourceEpisode(
        trajectory, provenance, partial(_read_annotations, subtasks), partial(_read_step_labels, subtasks)
    )


def _join_vectors(subtasks: Sequence[_SubtaskFile], key: str, width: int) -> NDArray[np.float32]:
    return np.concatenate([subtask.read_vectors(key, width) for subtask in subtasks])


def _read_tables(subtasks: Sequence[_SubtaskFile]) -> Tables:
    """Read the state, which is the pose and both fingers as in the benchmark's own dataset builder."""
    poses = _join_vectors(subtasks, _POSE, len(_POSE_NAMES))
    _require_continuous_joins(subtasks, poses[:, :3].astype(float))
    state = np.hstack([poses, _join_vectors(subtasks, _FINGERS, 2)])
    return Tables(state, _join_vectors(subtasks, _ACTIONS, len(ACTION_NAMES)))


def _require_continuous_joins(subtasks: Sequence[_SubtaskFile], positions: NDArray[np.float64]) -> None:
    """Raise `DataError` unless the hand starts each file about where it ended the one before."""
    for earlier, later in pairwise(subtasks):
        metres = np.linalg.norm(positions[later.steps[0]] - positions[earlier.steps[-1]])
        if metres > _MAX_METRES_PER_STEP:
            cause = f"the hand jumps {metres:.2f} m from the end of subtask {earlier.facts.order}"
            advice = "The episode's files are in a wrong order, or from two releases. Download them again."
            raise later.demo.make_error(_POSE, cause, advice)


def _detect_pairing(tables: Tables) -> Pairing | None:
    """Return whether a row was recorded before or after its action. The benchmark does not document this.

    If the action came first, the fingers have already moved in the first row that tells them to close.
    The result is None if the fingers do not show it.
    """
    gap = tables.state[:, STATE_NAMES.index("finger_0")] - tables.state[:, STATE_NAMES.index("finger_1")]
    has_closed_further = -np.diff(gap) > _MIN_CLOSING_METRES  # Index t compares row t + 1 with row t.
    is_told_to_close = tables.action[:, ACTION_NAMES.index("gripper")] > 0
    first_steps = 1 + np.flatnonzero(is_told_to_close[1:-1] & ~is_told_to_close[:-2])
    moves_early = has_closed_further[first_steps - 1]
    moves_late = has_closed_further[first_steps] & ~moves_early
    if moves_early.sum() == moves_late.sum():
        return None
    return "action_first" if moves_early.sum() > moves_late.sum() else "observation_first"


def _join_frames(subtasks: Sequence[_SubtaskFile], name: str) -> tuple[Camera, FrameSeries]:
    """Check one camera in every file, and return it with a reader of the whole episode's frames."""
    key = _CAMERA_KEYS[name]
    camera, _ = open_frames(subtasks[0].demo, key, name)
    series_by_steps: dict[range, FrameSeries] = {}
    for demo, _, steps in subtasks:
        file_camera, series_by_steps[steps] = open_frames(demo, key, name)
        stored_shape = (demo.count_rows(key), *file_camera.shape)
        expected_shape = (len(steps), *camera.shape)
        if stored_shape != expected_shape:
            raise demo.make_error(key, f"has shape {stored_shape}, not {expected_shape}", COPY_AGAIN)
        demo.require_written(key)

    def read_frames(start: int, stop: int) -> list[StoredFrame]:
        frames: list[StoredFrame] = []
        for steps, series in series_by_steps.items():
            first_row = max(start - steps.start, 0)
            stop_row = min(stop - steps.start, len(steps))
            if first_row < stop_row:
                frames += series.read(first_row, stop_row)
        return frames

    return camera, FrameSeries(f"{_DEMO}/{key}", read_frames)


def _list_fields(subtasks: Sequence[_SubtaskFile]) -> dict[str, str]:
    """Return the destination of each key and attribute that any of the files has."""
    keys: list[str] = []
    for subtask in subtasks:
        keys += subtask.demo.list_leaves()
        keys += [f"@{name}" for name in subtask.demo.list_attributes()]
    return {key: _DESTINATIONS.get(key, LEFT_OUT) for key in keys}


def _list_segments(subtasks: Sequence[_SubtaskFile]) -> list[Segment]:
    return [
        Segment(steps.start, steps.stop, facts.primitive)
        for _, facts, steps in subtasks
        if not facts.is_uncut
    ]


def _read_annotations(subtasks: Sequence[_SubtaskFile]) -> Annotations:
    scene = {_KEYFRAMES: [subtask.read_keyframes() for subtask in subtasks]}
    return Annotations(subtasks[0].facts.seed, scene, _list_segments(subtasks))


def _read_step_labels(subtasks: Sequence[_SubtaskFile]) -> tuple[StepLabels, list[Segment]]:
    labels = defaultdict[str, list[Any]](list)
    for subtask in subtasks:
        demo = subtask.demo
        length = len(subtask.steps)
        labels[_SUBTASK_TEXT] += [demo.read_attribute(_SUBTASK_TEXT)] * length
        labels["is_keyframe"] += np.isin(np.arange(length), subtask.read_keyframes()).tolist()
        for name, key in _LABEL_KEYS.items():
            labels[name] += demo.read_numbers(key, (length,)).tolist() if key in demo else [None] * length
    return dict(labels), _list_segments(subtasks)
