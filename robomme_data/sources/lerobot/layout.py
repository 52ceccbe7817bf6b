"""Choose which features of a LeRobot dataset a policy gets, and under which names.

This is an allow-list. Every column that is not chosen here goes to the analysis folder.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from robomme_data.core import columns
from robomme_data.core.episode import ActionType, Pairing
from robomme_data.core.errors import DataError, Problem, make_choice_error
from robomme_data.core.limits import MAX_CAMERAS, MAX_VECTOR_WIDTH
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.lerobot.info import LeRobotFeature
from robomme_data.sources.lerobot.metadata import LeRobotMetadata
from robomme_data.sources.text import get_first_wording, parse_free_text

# LeRobot adds these columns to every dataset.
BOOKKEEPING_COLUMNS = ("index", "episode_index", "frame_index", "timestamp", "task_index")

_STATE_KEYS = ("observation.state", "state", "observation.qpos", "qpos")
_ACTION_KEYS = ("action", "actions")
_DEMONSTRATION_KEYS = ("is_video_demo", "is_demo")
_CAMERA_PREFIX = re.compile(r"(observations?\.)?(images?\.)?")
_MAX_NAME_LENGTH = 64

_Features = Mapping[str, LeRobotFeature]


@dataclass(frozen=True)
class LeRobotLayout:
    """The file layout that all episodes of a dataset share. No label has any effect on it.

    Attributes:
        version: The version of LeRobot's format, such as "v3.0".
        fps: The rate by which the dataset's timestamps count, even if it was recorded at another rate.
        state_columns: The columns that are joined into the state, in order.
        action_columns: The columns that are joined into the action, in order.
        demonstration_column: The column that marks the rows of a video demonstration, if there is one.
        cameras: The converted name of each camera, by its feature.
        video_features: The cameras that are stored as videos. The others are images in the tables.
        robot_type: The name of the robot.
        state_names: The name of each number in the state. It is empty if the dataset declares none.
        action_names: The same for the action.
        clocks: The steps a second, by the name of the clock.
        pairing: Whether the observation or the action of a row came first.
        action_type: What an action is. LeRobot's metadata does not say, so only a known copy has a type.
        benchmark: The benchmark that the dataset is a copy of, or "".
        credits: The works to cite for the dataset, with the benchmark first.
        variant: An ending for the dataset's name, such as "plus".
        synthetic: Whether `robomme-data demo` drew the episodes.
    """

    version: str
    fps: Fraction
    state_columns: tuple[str, ...]
    action_columns: tuple[str, ...]
    demonstration_column: str | None
    cameras: Mapping[str, str]
    video_features: tuple[str, ...]
    robot_type: str
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    clocks: Mapping[str, Fraction]
    pairing: Pairing = "observation_first"
    action_type: ActionType = "unknown"
    benchmark: str = ""
    credits: tuple[str, ...] = ()
    variant: str | None = None
    synthetic: bool = False


def read_declared_layout(
    metadata: LeRobotMetadata, camera_features: Collection[str], kept_columns: Collection[str]
) -> LeRobotLayout:
    """Return the layout that `meta/info.json` declares. The state and the action may still have no column."""
    info = metadata.info
    if len(camera_features) > MAX_CAMERAS:
        cause = f"has {len(camera_features)} cameras; the limit is {MAX_CAMERAS}"
        raise DataError(Problem(metadata.info_file.path, cause, "features"))

    state_key = _find_first_column(_STATE_KEYS, info.features)
    action_key = _find_first_column(_ACTION_KEYS, info.features)
    state_columns = (state_key,) if state_key else ()
    action_columns = (action_key,) if action_key else ()
    demonstration_keys = [key for key in _DEMONSTRATION_KEYS if key not in kept_columns]
    return LeRobotLayout(
        version=info.codebase_version,
        fps=info.rate,
        state_columns=state_columns,
        action_columns=action_columns,
        demonstration_column=_find_first_column(demonstration_keys, info.features),
        cameras=_name_cameras(camera_features),
        video_features=tuple(key for key in camera_features if info.features[key].dtype == "video"),
        robot_type=_parse_robot_type(info.robot_type),
        state_names=_name_vector(state_columns, info.features),
        action_names=_name_vector(action_columns, info.features),
        clocks={"declared": info.rate},
    )


def apply_vector_flags(
    layout: LeRobotLayout, metadata: LeRobotMetadata, state: Sequence[str], action: Sequence[str]
) -> LeRobotLayout:
    """Apply `--state` and `--action`. Raise `DataError` if the state or the action still has no column."""
    features = metadata.info.features
    choices = _list_columns(features, without=(*BOOKKEEPING_COLUMNS, layout.demonstration_column))
    _require_choices("--state", state, choices)
    _require_choices("--action", action, choices)
    if state and tuple(state) != layout.state_columns:
        names = _name_vector(state, features)
        layout = replace(layout, state_columns=tuple(state), state_names=names)
        if layout.action_type == "absolute":  # The actions may not be targets for this other state.
            layout = replace(layout, action_type="unknown")
    if action and tuple(action) != layout.action_columns:
        names = _name_vector(action, features)
        layout = replace(layout, action_columns=tuple(action), action_names=names, action_type="unknown")

    problems = []
    if not layout.state_columns:
        problems.append(_describe_missing_vector(metadata, "state", _STATE_KEYS, choices))
    if not layout.action_columns:
        problems.append(_describe_missing_vector(metadata, "action", _ACTION_KEYS, choices))
    if problems:
        raise DataError(*problems)
    return layout


def choose_cameras(layout: LeRobotLayout, names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the features of the cameras that `--cameras` names, or of all cameras if it is not given."""
    if names is None:
        return tuple(layout.cameras)
    _require_choices("camera", names, list(layout.cameras.values()))
    return tuple(key for key, name in layout.cameras.items() if name in names)


def choose_kept_columns(layout: LeRobotLayout, features: _Features, names: Sequence[str]) -> tuple[str, ...]:
    """Check the columns that `--keep` names, and return them sorted."""
    output_columns = (columns.STATE, columns.ACTION, columns.TASK, columns.IS_VIDEO_DEMO)
    taken = (*BOOKKEEPING_COLUMNS, *layout.state_columns, *layout.action_columns, *output_columns)
    # The name of a kept column is printed on a card, so it must be simple.
    choices = [key for key in _list_columns(features, without=taken) if re.fullmatch(r"[\w./-]+", key)]
    _require_choices("--keep", names, choices)
    return tuple(sorted(names))


def _list_columns(features: _Features, without: Collection[str | None]) -> list[str]:
    return [key for key, feature in features.items() if not feature.is_picture and key not in without]


def _find_first_column(keys: Sequence[str], features: _Features) -> str | None:
    return next((key for key in keys if key in features and not features[key].is_picture), None)


def _require_choices(what: str, values: Sequence[str], choices: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise make_choice_error(what, value, choices)


def _describe_missing_vector(
    metadata: LeRobotMetadata, vector: str, usual_keys: Sequence[str], choices: Sequence[str]
) -> Problem:
    cause = f"none is called {' or '.join(usual_keys)}; it has {format_excerpt(choices, 600)}"
    advice = f"Name the columns of the {vector}, in order: --{vector} A,B."
    return Problem(metadata.info_file.path, cause, "features", advice)


def _parse_robot_type(value: Any) -> str:
    try:
        return _make_safe_name(get_first_wording(parse_free_text(value))) or "unknown"
    except ValueError:
        return "unknown"


def _name_vector(keys: Sequence[str], features: _Features) -> tuple[str, ...]:
    """Name each number in these columns. With several columns, names are like `joints.elbow` or `grip.0`."""
    if len(keys) == 1:
        return _parse_dimension_names(features[keys[0]].names)
    names = []
    for key in keys:
        width = min(features[key].width, MAX_VECTOR_WIDTH)
        declared = _parse_dimension_names(features[key].names)
        are_declared_names_usable = len(declared) == len(set(declared)) == width
        endings = declared if are_declared_names_usable else range(width)
        names += [_make_safe_name(f"{key}.{ending}") for ending in endings]
    return tuple(names)


def _parse_dimension_names(names: Any) -> tuple[str, ...]:
    """Read `["a", "b"]`, `[["a", "b"]]`, `{"motors": ["a", "b"]}` or `{"a": 0, "b": 1}`."""
    if isinstance(names, str):
        return (_make_safe_name(names),)
    if isinstance(names, dict):
        if all(isinstance(value, int) for value in names.values()):
            return _parse_dimension_names(sorted(names, key=lambda name: names[name]))
        return _parse_dimension_names(list(names.values()))
    if isinstance(names, list):
        return tuple(name for item in names for name in _parse_dimension_names(item))
    return ()


def _name_cameras(keys: Collection[str]) -> dict[str, str]:
    """Return a name for each camera: `top` for `observation.images.top`."""
    short_names = {}
    for key in sorted(keys):
        without_prefix = _CAMERA_PREFIX.sub("", key, count=1)
        short_names[key] = _make_safe_name(without_prefix).replace(".", "_").lstrip("-")

    # Each name becomes that of a folder, so the names must differ even where letter case is ignored.
    counts = Counter(name.casefold() for name in short_names.values())
    names = {}
    for position, (key, name) in enumerate(short_names.items()):
        is_usable = name != "" and counts[name.casefold()] == 1
        names[key] = name if is_usable else f"{name or 'camera'}_{position}"
    return names


def _make_safe_name(name: str) -> str:
    """Return a name that is safe on a card and in the config files of other tools."""
    return re.sub(r"[^\w.-]", "_", name)[:_MAX_NAME_LENGTH]
