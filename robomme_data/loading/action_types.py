"""The rules of a loader that depend on whether actions are targets or deltas. See `core/actions.py`."""

from collections.abc import Sequence
from dataclasses import replace

from robomme_data.core.episode import ActionType, Schema
from robomme_data.core.errors import UsageError
from robomme_data.history.robot import Robot
from robomme_data.history.sample import Assembly

_TARGET_POSE_PREFIX = "action.pose"


def find_action_type(schema: Schema, action_columns: Sequence[str]) -> ActionType:
    """Return the type of the action that these columns make. Columns of target poses are always absolute."""
    has_only_poses = all(column.startswith(_TARGET_POSE_PREFIX) for column in action_columns)
    return "absolute" if has_only_poses else schema.action_type


def join_action_types(robots: Sequence[Robot]) -> list[Robot]:
    """Return the robots of joined datasets, with what each needs to know of the others' action types."""
    if robots[0].pad_to is not None:  # All robots have the same `pad_to`.
        has_deltas = any(robot.has_delta_actions for robot in robots)
        return [replace(robot, names_action_space=has_deltas) for robot in robots]

    # Without `pad_to`, all datasets are of one robot. So an unknown type is that of the other datasets.
    known_types = {robot.action_type for robot in robots} - {"unknown"}
    if len(known_types) != 1:
        return list(robots)
    (action_type,) = known_types
    return [replace(robot, action_type=action_type) for robot in robots]


def require_skippable_actions(assembly: Assembly) -> None:
    """Raise `UsageError` if `action_fps` would leave out actions that are not known to be targets.

    Adding up the deltas would be wrong too. A controller clips each delta, and starts it from the position
    that the robot has reached, which lags behind the commands.
    """
    robot = assembly.robot
    if assembly.pace == 1 or robot.action_type == "absolute":
        return
    refusal = f"action_fps would leave out actions of {', '.join(robot.datasets)}"
    if robot.has_delta_actions:
        raise UsageError(
            f"{refusal}, which are deltas, so the robot would move less far. Leave out action_fps"
        )
    raise UsageError(
        f"{refusal}, and its numbers do not show that they are targets. Leaving out deltas would change the "
        "motion. If they are targets, convert it again with --action-type absolute --overwrite"
    )


def require_one_kind_of_action(robots: Sequence[Robot]) -> None:
    """Raise `UsageError` if one set of statistics would describe deltas together with other actions."""
    action_spaces = sorted({robot.action_space for robot in robots})
    if len(action_spaces) > 1 and any(robot.has_delta_actions for robot in robots):
        raise UsageError(
            f"one set of statistics cannot describe the action spaces {' and '.join(action_spaces)}. "
            "Load them separately. In your own training loop, normalized() gives each its statistics"
        )
