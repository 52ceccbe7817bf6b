"""Put the observations of RoboMME's environment under the keys of a sample.

The environment gives a list for each kind of data, with one entry for each step:

    {"front_rgb_list": [(256, 256, 3), ...], "joint_state_list": [(7,), ...], "task_goal": ["...", ...], ...}
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.fields import as_floats, get_field
from robomme_data.history.sampler import Sample

_JOINTS = "joint_state_list"
_FINGERS = "gripper_state_list"
_LIST_COLUMNS = {
    _FINGERS: "observation.fingers",
    "eef_state_list": "observation.pose",
    "front_rgb_list": columns.image("front"),
    "wrist_rgb_list": columns.image("wrist"),
    "front_depth_list": "observation.depth.front",
    "wrist_depth_list": "observation.depth.wrist",
    "front_camera_extrinsic_list": "observation.extrinsics.front",
    "wrist_camera_extrinsic_list": "observation.extrinsics.wrist",
}
_CONSTANT_COLUMNS = {
    "front_camera_intrinsic": "observation.intrinsics.front",
    "wrist_camera_intrinsic": "observation.intrinsics.wrist",
}


def read_instruction(message: Mapping[str, Any]) -> str:
    """Return the first wording of the instruction, which is also the one that a conversion stores."""
    instruction: Any = get_field(message, "task_goal", (list, tuple, str))
    if isinstance(instruction, list | tuple) and instruction:
        instruction = instruction[0]
    if not isinstance(instruction, str):
        raise UsageError("task_goal must be a list of texts")
    return instruction


def read_steps(message: Mapping[str, Any], instruction: str) -> list[Sample]:
    """Return one observation for each entry of the message's lists."""
    optional_keys = message.keys() & _LIST_COLUMNS
    lists = {key: get_field(message, key, list) for key in (_JOINTS, _FINGERS, *optional_keys)}
    lengths = {key: len(lists[key]) for key in sorted(lists)}
    if len(set(lengths.values())) > 1 or not lengths[_JOINTS]:
        raise UsageError(f"the lists must be equally long and not empty, but have the lengths {lengths}")
    constants = {column: message[key] for key, column in _CONSTANT_COLUMNS.items() if key in message}

    joint_states = lists.pop(_JOINTS)
    steps = []
    for index, joint_state in enumerate(joint_states):
        joints = as_floats(joint_state, _JOINTS)
        fingers = as_floats(lists[_FINGERS][index], _FINGERS)
        observation = {_LIST_COLUMNS[key]: values[index] for key, values in lists.items()}
        observation |= constants
        # The state is the 7 joints and the first finger.
        observation[columns.STATE] = np.hstack([joints, fingers[:1]])
        observation[columns.TASK] = instruction
        steps.append(observation)
    return steps
