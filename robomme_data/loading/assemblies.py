"""Build the `Assembly` of each joined dataset, such that all their samples have the same keys and shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from pydantic import TypeAdapter

from robomme_data.core import columns
from robomme_data.core.clocks import compute_pace, resolve_clock
from robomme_data.core.episode import Extra
from robomme_data.core.errors import UsageError
from robomme_data.core.memory import require_memory
from robomme_data.history.events import require_grippers
from robomme_data.history.normalization import Normalization
from robomme_data.history.robot import ArrayType, RelativeJoint, Robot
from robomme_data.history.sample import Assembly
from robomme_data.loading.action_types import find_action_type, join_action_types, require_skippable_actions
from robomme_data.loading.cameras import JoinedCameras
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.relative_actions import find_relative_joints
from robomme_data.storage.kinds import ARROW
from robomme_data.storage.store import Store

_MAX_SHARE_OF_MEMORY = 0.25  # A loader holds several samples at once, so nobody could train on a larger one.
_FLOAT_BYTES = 4

# This matches `action.pose`, and also an action under a name such as `observation.last_action`.
_ACTION_COLUMN = re.compile(r"^action|[._]action", re.IGNORECASE)
# A sample already uses these names after "observation." or "history.", so no further column may have them.
_RESERVED_NAME = re.compile(
    r"(state|task|steps|mask|age|patches|positions)$|(images|features|label|history)\."
)


def build_assemblies(episodes: Episodes, options: WindowOptions) -> list[Assembly]:
    """Return an assembly for each dataset, or raise `UsageError` if the options do not suit the datasets."""
    robots = [_describe_robot(store, options) for store in episodes.stores]
    robots = join_action_types(robots)
    for dataset, fields in (options.normalization or {}).items():
        normalization = TypeAdapter(Normalization).validate_python(fields)
        robots[dataset] = replace(robots[dataset], normalization=normalization)
    clocks = [resolve_clock(options.clock, store.info.rates) for store in episodes.stores]
    _require_joinable(episodes, options, robots, clocks)
    cameras = JoinedCameras(episodes, options, clocks[0])

    assemblies = []
    for dataset, (robot, clock) in enumerate(zip(robots, clocks, strict=True)):
        assembly = Assembly(
            history=options.history,
            clock=clock,
            cameras=cameras.choice.current,
            history_cameras=cameras.choice.history,
            pixels=cameras.choice.pixels,
            pace=compute_pace(clock, options.action_fps),
            robot=cameras.add_to_robot(robot, dataset),
            decode=options.decode,
        )
        require_skippable_actions(assembly)
        assemblies.append(assembly)

    if options.history is not None:
        require_grippers(options.history, robots)
        slot_counts = [options.history.slots(clock) for clock in clocks]
        episodes.require_agreement(f"slots of {options.history!r} (pass fps or frames)", slot_counts)
    _require_memory_for_window(assemblies[0], cameras.types)
    _require_memory_for_step(assemblies[0], cameras.types, options.action_horizon)
    _require_memory_for_future(assemblies[0], cameras.types, len(options.future))
    return assemblies


def _require_joinable(
    episodes: Episodes, options: WindowOptions, robots: Sequence[Robot], clocks: Sequence[Fraction]
) -> None:
    for key in options.columns:
        episodes.require_agreement(f"type of {key}", [robot.columns[key] for robot in robots])
    if options.pad_to is not None:  # With this option, the user says that the robots may differ.
        return
    widest = max(max(robot.normalized_widths.values()) for robot in robots)
    advice = f"(pass pad_to={widest} to join different robots)"
    episodes.require_agreement(f"state {advice}", [robot.state_names for robot in robots])
    episodes.require_agreement(f"action {advice}", [robot.action_names for robot in robots])
    episodes.require_agreement(f"action type {advice}", [robot.action_type for robot in robots])
    episodes.require_agreement(
        f"pairing of observation and action, so their targets are one step apart {advice}",
        [robot.pairing for robot in robots],
    )
    episodes.require_agreement(f"clock {options.clock!r} (pass a number)", clocks)


def _describe_robot(store: Store, options: WindowOptions) -> Robot:
    """Return a dataset's robot, still without its cameras."""
    schema = store.info.features
    action_names, relative_joints = _join_action_columns(store, options)
    return Robot(
        datasets={store.info.name: store.fingerprint},
        robot_type=schema.robot_type,
        state_names=schema.state_names,
        action_names=tuple(action_names),
        action_columns=options.action_columns,
        action_type=find_action_type(schema, options.action_columns),
        pairing=store.info.pairing,
        has_video_demo=schema.has_video_demo,
        past_actions=options.past_actions,
        relative=tuple(relative_joints),
        pad_to=options.pad_to,
        columns={column: _find_observation_type(store, column) for column in options.columns},
    )


def _join_action_columns(store: Store, options: WindowOptions) -> tuple[list[str], list[RelativeJoint]]:
    """Return the name of each number in the joined `action_columns`, and the relative joints among them."""
    names: list[str] = []
    relative_joints = []
    for column in options.action_columns:
        if column == columns.ACTION:
            offset = len(names)
            for joint in find_relative_joints(store.info, relative_actions=options.relative_actions):
                relative_joints.append(RelativeJoint(offset + joint.action_position, joint.state_position))
            names += store.info.features.action_names
        else:  # The column "action.pose.left" gives "pose.left_0", "pose.left_1", and so on.
            width = math.prod(_find_action_array(store, column).shape)
            prefix = column.removeprefix(f"{columns.ACTION}.")
            names += [f"{prefix}_{position}" for position in range(width)]
    if options.relative_actions and not relative_joints:
        raise UsageError(
            "relative_actions is for the joint targets of the column 'action', which action_columns "
            "leaves out. Poses stay absolute, since a rotation cannot be subtracted"
        )
    return names, relative_joints


def _find_observation_type(store: Store, column: str) -> ArrayType:
    if _ACTION_COLUMN.search(column) or column.startswith(columns.LABEL_PREFIX):
        raise UsageError(
            f"columns takes observations, never an action or a label such as {column!r}. For actions, "
            "use past_actions=True or action_columns="
        )
    extras = [extra for extra in _list_extras(store, "columns") if not _ACTION_COLUMN.search(extra.column)]
    return _find_column_type(store, "columns", column, extras)


def _find_action_array(store: Store, column: str) -> ArrayType:
    extras = [extra for extra in _list_extras(store, "action_columns") if _ACTION_COLUMN.search(extra.column)]
    return _find_column_type(store, "action_columns", column, extras, other_choices=[columns.ACTION])


def _list_extras(store: Store, option: str) -> list[Extra]:
    if store.folder.kind != ARROW:
        raise UsageError(f"{option} needs the Arrow folder: {store.folder.path} has only state and action")
    return [
        extra
        for extra in store.info.features.extras
        if not _RESERVED_NAME.match(extra.column.removeprefix(columns.OBSERVATION_PREFIX))
    ]


def _find_column_type(
    store: Store, option: str, column: str, extras: Sequence[Extra], other_choices: Sequence[str] = ()
) -> ArrayType:
    by_column = {extra.column: extra for extra in extras}
    if column not in by_column:
        choices = ", ".join([*other_choices, *by_column]) or "it has none"
        raise UsageError(f"{store.info.name} has no column {column!r} for {option}; choose from: {choices}")
    extra = by_column[column]
    if extra.dtype == "str":
        raise UsageError(f"{option} takes numbers, and {column!r} holds text; read it with load_dataset")
    return ArrayType(extra.shape, extra.dtype)


def _require_memory_for_window(assembly: Assembly, camera_types: Mapping[str, ArrayType]) -> None:
    history = assembly.history
    if history is None:
        return
    robot = assembly.robot
    camera_keys = [
        columns.features(camera) for camera in assembly.history_cameras if camera in robot.features
    ]
    if assembly.decode:
        camera_keys += [key for key in assembly.history_keys if key in camera_types]

    slot_bytes = sum(camera_types[key].nbytes for key in camera_keys) // history.slots_per_frame
    slot_bytes += sum(column.nbytes for column in robot.columns.values())
    slot_bytes += _FLOAT_BYTES * (robot.pad_to or len(robot.state_names))
    slots = history.slots(assembly.clock)
    require_memory(
        f"one window of {history!r} has {slots:,} slots and",
        slots * slot_bytes,
        "lower its fps, or pass history_cameras or image_size",
        _MAX_SHARE_OF_MEMORY,
    )


def _require_memory_for_future(
    assembly: Assembly, camera_types: Mapping[str, ArrayType], step_count: int
) -> None:
    step_bytes = sum(camera_types[key].nbytes for key in assembly.future_keys if key in camera_types)
    require_memory(
        f"the future of one sample has {step_count:,} steps and",
        step_count * step_bytes,
        "pass fewer steps as future, or a smaller image_size",
        _MAX_SHARE_OF_MEMORY,
    )


def _require_memory_for_step(
    assembly: Assembly, camera_types: Mapping[str, ArrayType], action_horizon: int
) -> None:
    require_memory(
        "one frame of each camera",
        sum(camera_types[columns.image(camera)].nbytes for camera in assembly.cameras),
        "pass fewer cameras or a smaller image_size",
        _MAX_SHARE_OF_MEMORY,
    )
    action_width = assembly.robot.pad_to or len(assembly.robot.action_names)
    require_memory(
        f"a chunk of {action_horizon:,} actions of {action_width:,} numbers",
        _FLOAT_BYTES * action_horizon * action_width,
        "lower action_horizon",
        _MAX_SHARE_OF_MEMORY,
    )
