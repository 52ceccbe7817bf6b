"""What the names and the numbers of a dataset tell about its actions.

An action is either a *target*, which says where to go, or a *delta*, which says how far to move. A target
replaces the targets before it, so it may be skipped or repeated. A delta adds to those before it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import ActionType, Schema, Tables

_GRIPPER = re.compile("gripper|finger", re.IGNORECASE)

# A target misses the next state by the controller's lag, which is far below this share of the state's std.
_MAX_TRACKING_ERROR = 0.25
_SENSOR_NOISE = 1e-3  # A resting joint has no std to compare with. This is in radians or metres.
# In fewer steps, any two smooth movements can be correlated by chance.
_MIN_STEPS_FOR_CORRELATION = 300
_STRONG_CORRELATION = 0.7
_WEAK_CORRELATION = 0.5
# Of 7 pose deltas, only the 3 translations surely match the state. Its angles may wrap or be in another form.
_MIN_SHARE_OF_DELTAS = 1 / 3


class _Transitions(NamedTuple):
    """Steps of execution from any episodes. Each array has a row for each step."""

    action: NDArray[np.float64]
    next_state: NDArray[np.float64]
    state_change: NDArray[np.float64]


def is_gripper(name: str) -> bool:
    """Return whether a dimension's name is that of a gripper or a finger."""
    return bool(_GRIPPER.search(name))


def list_delta_names(schema: Schema) -> list[str]:
    """Return the names of the action's dimensions for which zero means no movement.

    A gripper's command is not among them: zero would half close or release it. If no name identifies the
    gripper, any dimension could be it, so only those that are named as deltas are returned.
    """
    if not schema.has_delta_actions:
        return []
    has_named_gripper = any(map(is_gripper, schema.action_names))
    if has_named_gripper:
        return [name for name in schema.action_names if not is_gripper(name)]
    return [name for name in schema.action_names if "delta" in name.casefold()]


def has_actions_equal_to_states(tables: Tables) -> bool:
    """Return whether the robot moves, and each dimension of the action copies one of the same step's state.

    The state may be wider than the action, for example by its velocities.
    """
    # If the robot never moves, its actions equal its states however the two are paired.
    is_moving = bool(np.ptp(tables.action, axis=0).any())
    return is_moving and all(_is_in_state(values, tables.state) for values in tables.action.T)


def _is_in_state(values: NDArray[np.float32], state: NDArray[np.float32]) -> bool:
    return bool((state == values[:, None]).all(axis=0).any())


def infer_action_type(episodes: Iterable[Tables]) -> ActionType:
    """Return "absolute" or "delta" if the states and actions clearly show it, and otherwise "unknown"."""
    transitions = _join_transitions(list(episodes))
    if len(transitions.action) == 0:
        return "unknown"
    is_moving = np.ptp(transitions.action, axis=0) > 0
    moving_count = int(is_moving.sum())
    if (_find_tracked_dimensions(transitions) & is_moving).sum() > moving_count / 2:
        return "absolute"
    if len(transitions.action) < _MIN_STEPS_FOR_CORRELATION:
        return "unknown"

    # Correlations do not depend on the order or the units of the dimensions.
    with_change = _find_largest_correlations(transitions.action, transitions.state_change)
    with_state = _find_largest_correlations(transitions.action, transitions.next_state)
    delta_count = (with_change > _STRONG_CORRELATION).sum()
    # A delta is also correlated with a velocity in the state, so a target must not match any change.
    target_count = ((with_state > _STRONG_CORRELATION) & (with_change < _WEAK_CORRELATION)).sum()
    if target_count > moving_count / 2:
        return "absolute"
    if delta_count > target_count and delta_count >= _MIN_SHARE_OF_DELTAS * moving_count:
        return "delta"
    return "unknown"


def _join_transitions(episodes: Sequence[Tables]) -> _Transitions:
    states = [tables.state[tables.execution_start :] for tables in episodes]
    actions = [tables.action[tables.execution_start : -1] for tables in episodes]
    return _Transitions(
        action=np.concatenate(actions, dtype=np.float64),
        next_state=np.concatenate([state[1:] for state in states], dtype=np.float64),
        state_change=np.concatenate([np.diff(state, axis=0) for state in states], dtype=np.float64),
    )


def _find_tracked_dimensions(transitions: _Transitions) -> NDArray[np.bool_]:
    """Return, for each dimension of the action, whether the next state is close to it in that dimension."""
    action_width = transitions.action.shape[1]
    width = min(action_width, transitions.next_state.shape[1])
    next_state = transitions.next_state[:, :width]
    errors = np.abs(transitions.action[:, :width] - next_state).mean(axis=0)
    is_tracked = np.zeros(action_width, np.bool_)
    is_tracked[:width] = errors < np.maximum(_MAX_TRACKING_ERROR * next_state.std(axis=0), _SENSOR_NOISE)
    return is_tracked


def _find_largest_correlations(
    action: NDArray[np.float64], other: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return, for each dimension of the action, its largest absolute correlation with one of `other`."""
    correlations = _standardize(action).T @ _standardize(other) / len(action)
    return np.asarray(np.abs(correlations).max(axis=1))


def _standardize(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each dimension mean 0 and std 1. A constant dimension becomes zero."""
    std = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
    return np.asarray((rows - rows.mean(axis=0)) / std)
