"""Put XPolicyLab's observations under the keys of a sample.

An observation looks like this:

    {
        "instruction": "swap the blocks",
        "state": {"left_arm_joint_state": (6,), "left_ee_joint_state": (1,), ...},
        "vision": {"cam_head": {"color": (H, W, 3) or a JPEG, "depth": (H, W), ...}, ...},
    }

RMBench and RoboDojo mean different things by some keys, so the reader first determines which client it has.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_CAMERAS
from robomme_data.evaluation.serving.episode_buffer import OBSERVER, THIRD_VIEW
from robomme_data.evaluation.serving.fields import Message, as_floats, get_field
from robomme_data.evaluation.serving.messages import decode_image, read_image_header
from robomme_data.evaluation.serving.served_episode import ServedEpisode
from robomme_data.history.sampler import Sample

_POSE_COLUMNS = {
    "ee_pose": "observation.pose",
    "left_ee_pose": "observation.pose.left",
    "right_ee_pose": "observation.pose.right",
}
_MATRIX_COLUMN_PREFIXES = {
    "intrinsic_matrix": "observation.intrinsics.",
    "extrinsic_matrix": "observation.extrinsics.",
    "extrinsics_matrix": "observation.extrinsics.",  # If both names come, this one wins, as in a conversion.
}
_RMBENCH_CASE_KEYS = {"task_name", "seed", "action_type"}
_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0])  # The camera's y and z axes point the other way.


def read_observation(
    content: Message, case: Message, episode: ServedEpisode
) -> tuple[Sample, dict[str, int]]:
    """Return an observation under the keys of a sample, and the length of each entry of its state.

    Args:
        content: The observation as the client sent it.
        case: The payload of the client's latest `prepare_case`. It may be empty.
        episode: The episode that the observation belongs to.
    """
    state: Message = get_field(content, "state", dict)
    joint_states = _read_joint_states(state)
    observation: Sample = {
        columns.STATE: np.hstack(list(joint_states.values())),
        columns.TASK: _read_instruction(content),
    }
    observation |= {column: state[key] for key, column in _POSE_COLUMNS.items() if key in state}

    cameras = _get_cameras(content)
    is_rmbench = _RMBENCH_CASE_KEYS.issubset(case) or any(map(_has_opencv_extrinsics, cameras.values()))
    if _may_show_observer(cameras, content):
        if is_rmbench:
            cameras.setdefault(OBSERVER, cameras[THIRD_VIEW])
        if not episode.inputs.allow_as_third_view(is_surely_observer=is_rmbench):
            del cameras[THIRD_VIEW]

    for name, camera in cameras.items():
        observation |= _read_matrices(name, camera)
        observation |= _read_depth(name, camera, episode, is_rmbench=is_rmbench)
        if "color" in camera:
            observation[columns.image(name)] = _read_true_colors(camera["color"])
    return observation, {key: len(values) for key, values in joint_states.items()}


def list_encoded_frames(observations: Iterable[Message]) -> list[bytes]:
    """Return the JPEGs and PNGs in these observations, without decoding them."""
    frames = []
    for content in observations:
        for camera in _get_cameras(content).values():
            encoded = _get_encoded_frame(camera.get("color"))
            if encoded is not None:
                frames.append(encoded)
    return frames


def _read_joint_states(state: Message) -> dict[str, NDArray[np.float32]]:
    """Return the arm and the gripper of each side, in the order in which a conversion joins them."""
    sides = [side for side in ("left_", "right_") if f"{side}arm_joint_state" in state]
    if not sides:
        sides = [""]  # The keys of a robot with one arm name no side.
    joint_states = {}
    for side in sides:
        for key in (f"{side}arm_joint_state", f"{side}ee_joint_state"):
            joint_states[key] = as_floats(state.get(key), f"state.{key}")
    return joint_states


def _read_instruction(content: Message) -> str:
    """Return the first wording of the instruction. Either key may hold a text, or a list of texts."""
    instruction = content.get("instruction", content.get("instructions"))
    if isinstance(instruction, list) and instruction:
        instruction = instruction[0]
    if not isinstance(instruction, str):
        raise UsageError("an observation needs a text in 'instruction' or 'instructions'")
    return instruction


def _get_cameras(content: Message) -> dict[str, Message]:
    vision: Message = get_field(content, "vision", dict, default={})
    if len(vision) > MAX_CAMERAS:
        raise UsageError(f"the limit is {MAX_CAMERAS} cameras")
    return {str(name): get_field(vision, name, dict) for name in vision}


def _may_show_observer(cameras: dict[str, Message], content: Message) -> bool:
    """Return whether the client's third view may be RMBench's observer camera, and not the recorded one."""
    if THIRD_VIEW not in cameras:
        return False
    has_matrices = bool(cameras[THIRD_VIEW].keys() & _MATRIX_COLUMN_PREFIXES)  # The observer has none.
    is_robodojo = "action" in content  # Only RoboDojo adds this key. It sends the third view that it records.
    return not has_matrices and not is_robodojo


def _has_opencv_extrinsics(camera: Message) -> bool:
    """Return whether the camera has RMBench's 3x4 matrix. Other clients and all recordings have 4x4."""
    matrix = camera.get("extrinsics_matrix")
    return matrix is not None and as_floats(matrix, "extrinsics_matrix", axes=2).shape == (3, 4)


def _read_matrices(name: str, camera: Message) -> Sample:
    matrices = {
        prefix + name: camera[key] for key, prefix in _MATRIX_COLUMN_PREFIXES.items() if key in camera
    }
    if _has_opencv_extrinsics(camera):
        world_to_camera = np.asarray(camera["extrinsics_matrix"])
        matrices[f"observation.extrinsics.{name}"] = _convert_extrinsics(world_to_camera)
    return matrices


def _convert_extrinsics(world_to_camera: NDArray[Any]) -> NDArray[np.float32]:
    """Turn OpenCV's 3x4 world-to-camera matrix into OpenGL's 4x4 camera-to-world matrix."""
    rotation = world_to_camera[:, :3]
    translation = world_to_camera[:, 3]
    camera_to_world = np.eye(4, dtype=np.float32)
    camera_to_world[:3, :3] = rotation.T @ _OPENCV_TO_OPENGL
    camera_to_world[:3, 3] = -rotation.T @ translation
    return camera_to_world


def _read_depth(name: str, camera: Message, episode: ServedEpisode, *, is_rmbench: bool) -> Sample:
    """Return the camera's depth map if it has the unit of training.

    RoboDojo has floats in metres and integers in millimetres. RMBench has millimetres, whatever their type.
    """
    column = columns.DEPTH_PREFIX + name
    training_dtype = episode.inputs.get_training_dtype(column)
    if training_dtype is None:
        return {}
    was_trained_on_floats = training_dtype.kind == "f"
    for key in ("depth", "approximate_depth"):
        if key not in camera:
            continue
        depth = np.asarray(camera[key])
        has_floats = depth.dtype.kind == "f"
        if is_rmbench or has_floats == was_trained_on_floats:
            return {column: depth}
        reason = f"Its {key} is {depth.dtype} and training had {training_dtype}, so their units may differ"
        episode.inputs.explain_missing_key(column, reason)
    return {}


def _get_encoded_frame(color: object) -> bytes | None:
    """Return the JPEG or PNG in a camera's `color`, which may be an array with one axis. Pixels give None."""
    if isinstance(color, np.ndarray) and color.ndim == 1:
        return color.tobytes()
    return color if isinstance(color, bytes) else None


def _read_true_colors(color: Any) -> Any:
    """Return a camera's frame as RGB pixels.

    XPolicyLab encodes RGB with OpenCV, which expects BGR. So red and blue are swapped in an encoded frame,
    unless the frame has XPolicyLab's marker for true colours. Its recordings follow the same rule.
    """
    encoded = _get_encoded_frame(color)
    if encoded is None:
        return color
    pixels = decode_image(encoded)
    if read_image_header(encoded).marked:
        return pixels
    return pixels[..., ::-1]
