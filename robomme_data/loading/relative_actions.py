"""Find the joints whose targets `relative_actions` makes relative to the current state.

Subtracting the state from anything but a joint target would silently ruin the actions. So where names and
values leave a doubt, the dataset is refused.
"""

import re
from collections.abc import Sequence

import numpy as np

from robomme_data.core.actions import is_gripper
from robomme_data.core.errors import UsageError
from robomme_data.history.robot import RelativeJoint
from robomme_data.loading.episodes import EpisodeRef, Episodes
from robomme_data.storage.manifest import DatasetInfo

_JOINT = re.compile("joint|waist|shoulder|elbow|forearm|wrist", re.IGNORECASE)
_NOT_A_POSITION = re.compile("vel|speed|delta|torque|effort", re.IGNORECASE)
_ADVICE = "If you know which are joint targets, pass their positions: relative_actions=[0, 1, ...]"


def find_relative_joints(info: DatasetInfo, *, relative_actions: bool | Sequence[int]) -> list[RelativeJoint]:
    """Return the joints of a dataset's column `action` that the option `relative_actions` asks for."""
    if not relative_actions:
        return []
    if info.features.has_delta_actions:
        raise UsageError(f"relative_actions cannot be used on {info.name}: its actions are deltas already")
    if relative_actions is True:
        return _find_joints_by_name(info)
    width = min(len(info.features.state_names), len(info.features.action_names))
    if max(relative_actions, default=0) >= width:
        raise UsageError(f"in {info.name}, relative_actions takes positions from 0 to {width - 1}")
    return [RelativeJoint(position, position) for position in relative_actions]


def _find_joints_by_name(info: DatasetInfo) -> list[RelativeJoint]:
    """Return every action but the grippers. Each must be named as a joint, and the same in the state."""
    state_names = info.features.state_names
    action_names = info.features.action_names
    joint_names = [name for name in action_names if not is_gripper(name)]

    refusal = f"relative_actions cannot be used on {info.name}"
    unclear = [name for name in joint_names if not _is_joint_of_state(name, state_names)]
    if unclear:
        cause = f"its actions {', '.join(unclear)} are not named as joints of its state"
        raise UsageError(f"{refusal}: {cause}. {_ADVICE}")
    has_joints_and_grippers = 0 < len(joint_names) < len(action_names)
    if not has_joints_and_grippers:
        raise UsageError(f"{refusal}: the names of its actions do not tell joints from grippers. {_ADVICE}")

    return [
        RelativeJoint(position, state_names.index(name))
        for position, name in enumerate(action_names)
        if name in joint_names
    ]


def _is_joint_of_state(name: str, state_names: Sequence[str]) -> bool:
    is_joint_position = bool(_JOINT.search(name)) and not _NOT_A_POSITION.search(name)
    return is_joint_position and state_names.count(name) == 1


def require_joint_targets(episodes: Episodes, chosen: Sequence[int]) -> None:
    """Raise `UsageError` if, in the first chosen episode of a dataset, the actions do not follow the state.

    Deltas and velocities may be named like joints too. Unlike targets, they lie far from the state.
    """
    first_by_dataset: dict[int, EpisodeRef] = {}
    for episode in chosen:
        ref = episodes[episode]
        first_by_dataset.setdefault(ref.dataset, ref)
    for ref in first_by_dataset.values():
        if not _has_joint_targets(ref):
            raise UsageError(
                f"relative_actions cannot be used on {ref.store.info.name}: in its episode {ref.index} the "
                f"actions do not follow the state, so they may be deltas or velocities. {_ADVICE}"
            )


def _has_joint_targets(ref: EpisodeRef) -> bool:
    info = ref.store.info
    is_robomme = info.features.robot_type == "panda" and info.features.has_video_demo
    if is_robomme:  # Its actions are known to be joint targets.
        return True
    joints = _find_joints_by_name(info)
    tables = ref.store.tables(ref.index)
    actions = tables.action[:, [joint.action_position for joint in joints]]
    states = tables.state[:, [joint.state_position for joint in joints]]
    mean_distance = np.abs(actions - states).mean()
    return bool(mean_distance <= min(np.abs(actions).mean(), np.abs(states).mean()))
