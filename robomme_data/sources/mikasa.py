"""Read MIKASA-Robo's NumPy files, each of which holds one episode.

The original release has files such as `RememberColor3-v0/train_data_7.npz`, with these arrays:

    rgb                      (steps, 128, 128, 6)   the front camera's RGB, and then the wrist camera's
    joints                   (steps, 25)            the tool's pose, 9 joint positions, 9 joint velocities
    action                   (steps, 8)             7 changes of a joint, and the gripper's target
    reward, success, done    (steps,)

The collectors of the later VLA suite write `remember_color_3_vla_v0/train_data_7.npz`. There, `proprio` of
width 7 replaces `joints`, an action is a change of the tool's pose, and `language_instruction` is stored.

In both, the observation of a row comes before its action. No array holds the answer, but `reward` measures
the distance to the hidden target. Only the folder's name tells the task.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations, Segment, StepLabels
from robomme_data.core.episode import ActionType, Camera, FrameSeries, Pixels, Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.images import FrameError, require_size_within_limit
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.core.wording import format_excerpt, format_ranges
from robomme_data.sources.checks import require_length, require_short_instruction, to_vectors
from robomme_data.sources.files import Role, strip_download_number
from robomme_data.sources.npz import NpzFile, open_npz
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

BENCHMARK = "MIKASA-Robo"
ROBOT = "panda"
# The files store no rate. This is the default of the benchmark's simulator, ManiSkill.
CLOCKS = {"declared": Fraction(20), "sim": Fraction(20)}

_POSE_AXES = ("x", "y", "z", "roll", "pitch", "yaw")
VLA_STATE_NAMES = (*_POSE_AXES, "gripper_width")
VLA_ACTION_NAMES = (*(f"delta_{axis}" for axis in _POSE_AXES), "gripper")

_JOINT_NAMES = tuple(f"joint_{index}" for index in range(7))
_POSITION_NAMES = (*_JOINT_NAMES, "finger", "other_finger")
_VELOCITY_NAMES = tuple(f"{name}_velocity" for name in _POSITION_NAMES)
_STATE_NAMES = ("x", "y", "z", "qw", "qx", "qy", "qz", *_POSITION_NAMES, *_VELOCITY_NAMES)
_ACTION_NAMES = (*(f"delta_{name}" for name in _JOINT_NAMES), "gripper")

_FRAMES = "rgb"
_ACTION = "action"
_INSTRUCTION = "language_instruction"
_SEED = "episode_seed"
_PICKLED_BATCH = "episode_data"
_SUCCESS = "success"
_STEP_LABELS = ("reward", _SUCCESS, "done")
_CHANNELS_BY_CAMERA = {"front": slice(0, 3), "wrist": slice(3, 6)}
_CHANNELS = 6

_FILE_NAME = re.compile(r"train_data_(batch_)?(?P<number>\d{1,9})", re.IGNORECASE)
_TASK_ID = re.compile(r"\w+-v\d+")  # The id of a task that a user added to the benchmark also has this form.
_FILES_TO_RECOGNISE_A_FOLDER = 3  # The first file alone might be damaged.
_UNBATCH = "Let the collector finish: it splits each batch into episodes, and then removes it."

# Before mikasa-robo-suite 0.0.5, the cameras saw a green ball that marks where the correct cup must go.
_HAS_GREEN_NOTE = "has_green"
_TASK_WITH_GOAL_MARKER = "ShellGamePush-v0"
_MIN_MARKER_GREENNESS = 100  # The marker's green exceeds its red and its blue by more than this.
_MIN_MARKER_SHARE = 0.001  # The marker covers more of the front view, and nothing else there is green.
_MARKER_CAUSE = "the frames show the answer: a green marker lies in front of the correct cup in every step"
_MARKER_ADVICE = (
    "Collect the task again with mikasa-robo-suite 0.0.5 or later, which hides the marker. "
    "--task or --skip-bad converts the rest."
)
_UNKNOWN_TASK_CAUSE = (
    "its name gives no task, and the frames have a green area, "
    f"which in {_TASK_WITH_GOAL_MARKER} is the answer"
)
_UNKNOWN_TASK_ADVICE = "Name the folder after its task, such as RememberColor3-v0."


@dataclass(frozen=True)
class _MikasaLayout:
    """What differs between the files of the original release and those of the VLA suite."""

    name: str
    state_key: str
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    action_type: ActionType


_LAYOUTS = (
    _MikasaLayout(BENCHMARK, "joints", _STATE_NAMES, _ACTION_NAMES, "joint_delta"),
    _MikasaLayout(f"{BENCHMARK} VLA", "proprio", VLA_STATE_NAMES, VLA_ACTION_NAMES, "pose_delta"),
)


def parse_task_name(name: str) -> str | None:
    """Return the benchmark's id of the task that a folder is named after, or None if it names no task.

    Both `RememberColor3-VLA-v0` and `remember_color_3_vla_v0` give "RememberColor3-VLA-v0".
    """
    return _index_tasks().get(_simplify(name))


class MikasaRobo(Source):
    """The source for MIKASA-Robo's original release, and for the files that its collectors write."""

    suffixes = (".npz",)
    format = "npz"
    is_self_contained = True

    def role(self, path: PurePath) -> Role | None:
        """Give a file a role if it is named as the collectors name theirs, or lies in a task's folder."""
        is_ours = self.parse_episode_number(path) is not None or parse_task_name(path.parent.name)
        return super().role(path) if is_ours else None

    def parse_task(self, path: PurePath) -> str | None:
        """Return the task in a path such as `RememberColor3-v0/train_data_7.npz`."""
        return parse_task_name(path.parent.name) if self.role(path) else None

    def parse_episode_number(self, path: PurePath) -> int | None:
        """Return the number in a name such as `train_data_7.npz`."""
        match = _FILE_NAME.fullmatch(strip_download_number(path.stem))
        return int(match["number"]) if match and super().role(path) else None

    def find(self, tree: Tree, paths: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        """Yield a collection for each folder, unless its files belong to another program.

        Other programs name files `train_data_0.npz` too. Beside other episodes, a folder therefore counts
        only if its name or its arrays are those of the benchmark.
        """
        episode_files = [path for path in tree.files if tree.names.role(path) is Role.EPISODES]
        has_other_episodes = any(self.role(path) is None for path in episode_files)
        for collection in self.group_by_folder(tree, paths):
            folder_name = collection.episode_folder.name
            if parse_task_name(folder_name):
                yield replace(collection, task_paths=[*collection.task_paths, TaskPath(folder_name)])
            elif not has_other_episodes or _has_known_arrays(tree, collection):
                yield collection

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """Return the file's one episode."""
        if file_set.number is None:
            cause = "its name gives no episode number"
            advice = "Name it train_data_N.npz, or move it away."
            raise DataError(Problem(file_set.files[0].path, cause, advice=advice))
        return [Location(file_set.files, file_set.number)]

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        """Open an episode, and read its frames, states and actions."""
        with open_npz(location.files[0]) as file:
            yield _open_episode(file)

    def examine(
        self, file_set: FileSet, episode: SourceEpisode, survey: Survey, notices: list[str]
    ) -> Survey:
        """Note whether the first frame of the front camera has an area of pure green."""
        (frame,) = episode.trajectory.frames["front"].read(0, 1)
        red, green, blue = np.moveaxis(np.asarray(frame, np.int16), -1, 0)
        is_green = green - np.maximum(red, blue) > _MIN_MARKER_GREENNESS
        notes = {_HAS_GREEN_NOTE: bool(is_green.mean() > _MIN_MARKER_SHARE)}
        return replace(survey, provenance=replace(survey.provenance, notes=notes))

    def complete(self, tree: Tree, collection: Collection) -> None:
        """Report the two known faults of the original release, each once for the whole task."""
        task = collection.task_paths[0].task
        is_original_release = collection.episodes[0].provenance.layout == BENCHMARK
        if task == _TASK_WITH_GOAL_MARKER:
            _refuse_green_episodes(collection, _MARKER_CAUSE, _MARKER_ADVICE)
        if is_original_release and not parse_task_name(task) and not _TASK_ID.fullmatch(task):
            _refuse_green_episodes(collection, _UNKNOWN_TASK_CAUSE, _UNKNOWN_TASK_ADVICE)
        if is_original_release and task.startswith("Rotate"):
            collection.notices.append(
                f"{collection.root}: the files do not store the angle by which the peg must turn, so a "
                "policy cannot learn to follow it. The instructions of the VLA suite have that angle."
            )


@cache
def _index_tasks() -> dict[str, str]:
    """Return the id of each task by its simplified name. Every task has a built-in spec."""
    return {_simplify(spec.name): spec.name for spec in list_built_in_specs() if spec.benchmark == BENCHMARK}


def _simplify(task: str) -> str:
    return re.sub(r"[-_]", "", strip_download_number(task)).casefold().removesuffix("v0")


def _has_known_arrays(tree: Tree, collection: Collection) -> bool:
    files = [file_set.files[0] for file_set in collection.file_sets[:_FILES_TO_RECOGNISE_A_FOLDER]]
    tree.fetch(files)
    for file in files:
        with suppress(DataError):
            tree.unpacker.unpack([file])
            with open_npz(file) as content:
                _choose_layout(content)
            return True
    return False


def _refuse_green_episodes(collection: Collection, cause: str, advice: str) -> None:
    """Replace the episodes that start with an area of pure green by one problem."""
    marked = [survey for survey in collection.episodes if survey.provenance.notes[_HAS_GREEN_NOTE]]
    if not marked:
        return
    collection.episodes = [
        survey for survey in collection.episodes if not survey.provenance.notes[_HAS_GREEN_NOTE]
    ]
    numbers = format_ranges(survey.location.number or 0 for survey in marked)
    collection.problems.append(Problem(collection.root, cause, f"episode {numbers}", advice))


def _choose_layout(file: NpzFile) -> _MikasaLayout:
    for layout in _LAYOUTS:
        if {_FRAMES, layout.state_key, _ACTION} <= set(file.keys):
            return layout
    if _PICKLED_BATCH in file.keys:
        raise file.make_error(_PICKLED_BATCH, "is a pickled batch of episodes, which is never read", _UNBATCH)
    keys = format_excerpt(file.keys)
    cause = f"has the arrays {keys}, but MIKASA-Robo's files have rgb, action, and joints or proprio"
    raise file.make_error("", cause, "For another layout, write a reader and pass --reader.")


def _open_episode(file: NpzFile) -> SourceEpisode:
    layout = _choose_layout(file)
    frames = _read_frames(file)
    steps, height, width, _ = frames.shape
    state = _read_vectors(file, layout.state_key, (steps, len(layout.state_names)))
    action = _read_vectors(file, _ACTION, (steps, len(layout.action_names)))
    instruction = file.read_text(_INSTRUCTION).strip() if _INSTRUCTION in file.keys else ""
    require_short_instruction(instruction, partial(file.make_error, _INSTRUCTION))

    cameras = tuple(Camera(name, height, width) for name in _CHANNELS_BY_CAMERA)
    schema = Schema(ROBOT, layout.state_names, layout.action_names, cameras, action_type=layout.action_type)
    trajectory = Trajectory(
        length=steps,
        instruction=instruction,
        schema=schema,
        clocks=CLOCKS,
        tables=lambda: Tables(state, action),
        frames={camera.name: _select_camera(frames, camera) for camera in cameras},
        extras={},
    )
    provenance = Provenance(
        layout=layout.name,
        benchmark=BENCHMARK,
        captures=steps,
        fields=_list_fields(file, layout),
        has_step_labels=True,
        credits=(BENCHMARK,),
    )
    read_annotations = partial(_read_annotations, file, steps)
    return SourceEpisode(trajectory, provenance, read_annotations, partial(_read_step_labels, file, steps))


def _read_frames(file: NpzFile) -> NDArray[np.uint8]:
    """Read the array that has both cameras."""
    frames = file.read_array(_FRAMES)
    make_error = partial(file.make_error, _FRAMES)
    if frames.ndim == 5:  # A batch has the shape (steps, episodes, height, width, channels).
        raise make_error(f"has shape {frames.shape}, so it is a batch of episodes", _UNBATCH)
    if frames.dtype != np.uint8 or frames.shape[3:] != (_CHANNELS,):
        raise make_error(f"is {frames.dtype} {frames.shape}, not uint8 (steps, height, width, {_CHANNELS})")
    steps, height, width, _ = frames.shape
    require_length(steps, make_error)
    try:
        require_size_within_limit(height, width)
    except FrameError as error:
        raise make_error(str(error)) from error
    return frames


def _read_vectors(file: NpzFile, key: str, shape: tuple[int, int]) -> NDArray[np.float32]:
    return to_vectors(file.read_numbers(key, shape), partial(file.make_error, key))


def _select_camera(frames: NDArray[np.uint8], camera: Camera) -> FrameSeries:
    channels = _CHANNELS_BY_CAMERA[camera.name]

    def read_frames(start: int, stop: int) -> list[Pixels]:
        return list(np.ascontiguousarray(frames[start:stop, ..., channels]))

    return FrameSeries(_name_channels(channels), read_frames)


def _name_channels(channels: slice) -> str:
    return f"{_FRAMES}[..., {channels.start}:{channels.stop}]"


def _list_fields(file: NpzFile, layout: _MikasaLayout) -> dict[str, str]:
    """Return the destination of each array."""
    destinations = dict.fromkeys([*_STEP_LABELS, _SEED], TO_ANALYSIS) | {
        layout.state_key: columns.STATE,
        _ACTION: columns.ACTION,
        _INSTRUCTION: columns.TASK,
        "episode_length": REDUNDANT,
        "success_once": REDUNDANT,
    }
    fields = {key: destinations.get(key, LEFT_OUT) for key in file.keys if key != _FRAMES}
    for camera, channels in _CHANNELS_BY_CAMERA.items():
        fields[_name_channels(channels)] = columns.image(camera)
    return fields


def _read_annotations(file: NpzFile, steps: int) -> Annotations:
    """Return the scene seed, and the number of steps until the task was first solved.

    The original release goes on to the time limit after that, and may also hold episodes that fail.
    """
    scene = {}
    if _SUCCESS in file.keys:
        successful_steps = np.flatnonzero(file.read_numbers(_SUCCESS, (steps,)))
        if len(successful_steps) > 0:
            scene["steps_to_success"] = int(successful_steps[0]) + 1
    return Annotations(_read_seed(file), scene)


def _read_seed(file: NpzFile) -> int | None:
    if _SEED not in file.keys:
        return None
    seed = file.read_numbers(_SEED, ())
    if not np.can_cast(seed.dtype, np.int64):
        raise file.make_error(_SEED, f"is {seed.dtype}, not int64")
    return int(seed)


def _read_step_labels(file: NpzFile, steps: int) -> tuple[StepLabels, list[Segment]]:
    """Return the reward and the two flags. Each describes the moment after the action of its step."""
    return {key: file.read_numbers(key, (steps,)).tolist() for key in _STEP_LABELS if key in file.keys}, []
