"""XPolicyLab's observations under the keys of a sample. Its clients mean different things by one key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_CAMERAS
from robomme_data.evaluation.serving.messages import Message, decode_image, field, numbers
from robomme_data.evaluation.serving.trial import OBSERVER, THIRD_VIEW, Trial
from robomme_data.history.sampler import Sample

_POSES = {"ee_pose": "", "left_ee_pose": ".left", "right_ee_pose": ".right"}
_MATRICES = {
    "intrinsic_matrix": "observation.intrinsics.",
    "extrinsic_matrix": "observation.extrinsics.",
    "extrinsics_matrix": "observation.extrinsics.",  # where both come, this one counts, as in a conversion
}
_RMBENCH_CASE = {"task_name", "seed", "action_type"}
_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0])


def read_observation(content: Message, case: Message, trial: Trial) -> tuple[Sample, dict[str, int]]:
    """Return the observation, and the width of each part of its state.

    Args:
        content: What the client sent.
        case: The payload of its latest `prepare_case`, if any.
        trial: The episode that the observation belongs to.
    """
    state: Message = field(content, "state", dict)
    sides = [side for side in ("left_", "right_") if f"{side}arm_joint_state" in state] or [""]
    keys = [f"{side}{part}_joint_state" for side in sides for part in ("arm", "ee")]
    parts = {key: numbers(state.get(key), f"state.{key}") for key in keys}
    observation: Sample = {
        columns.STATE: np.hstack(list(parts.values())),
        columns.TASK: _instruction(content),
        **{f"observation.pose{suffix}": state[key] for key, suffix in _POSES.items() if key in state},
    }
    cameras = _cameras(content)
    is_rmbench = case.keys() >= _RMBENCH_CASE or any(map(_has_opencv_extrinsics, cameras.values()))
    third_view = cameras.get(THIRD_VIEW)
    # The observer has no matrices, and only RoboDojo adds `action`. Its third view is the one it records.
    if third_view is not None and not third_view.keys() & _MATRICES and "action" not in content:
        if is_rmbench:
            cameras.setdefault(OBSERVER, third_view)
        if not trial.accepts_as_third_view(is_observer=is_rmbench):
            del cameras[THIRD_VIEW]
    for name, camera in cameras.items():
        observation |= _read_matrices(name, camera)
        observation |= _read_depth(name, camera, trial, is_rmbench=is_rmbench)
        if "color" in camera:
            observation[columns.image(name)] = _true_colors(camera["color"])
    return observation, {key: len(part) for key, part in parts.items()}


def encoded_frames(content: Message) -> list[bytes]:
    """Return the JPEGs and PNGs in an observation, without decoding them."""
    colors = [_as_bytes(camera.get("color")) for camera in _cameras(content).values()]
    return [color for color in colors if isinstance(color, bytes)]


def _cameras(content: Message) -> dict[str, Message]:
    vision: Message = field(content, "vision", dict, {})
    if len(vision) > MAX_CAMERAS:
        raise UsageError(f"the limit is {MAX_CAMERAS} cameras")
    return {str(name): field(vision, name, dict) for name in vision}


def _instruction(content: Message) -> str:
    """Return the first wording. Either key may hold a text, or a list of texts."""
    given = content.get("instruction", content.get("instructions"))
    if isinstance(given, list) and given:
        given = given[0]
    if not isinstance(given, str):
        raise UsageError("an observation needs a text in 'instruction' or 'instructions'")
    return given


def _has_opencv_extrinsics(camera: Message) -> bool:
    """RMBench sends world-to-camera as 3x4. XPolicyLab's standard, and each recording, has 4x4."""
    matrix = camera.get("extrinsics_matrix")
    return matrix is not None and numbers(matrix, "extrinsics_matrix", axes=2).shape == (3, 4)


def _read_matrices(name: str, camera: Message) -> Sample:
    matrices = {prefix + name: camera[key] for key, prefix in _MATRICES.items() if key in camera}
    if _has_opencv_extrinsics(camera):
        matrices[f"observation.extrinsics.{name}"] = _camera_to_world(np.asarray(camera["extrinsics_matrix"]))
    return matrices


def _camera_to_world(world_to_camera: NDArray[Any]) -> NDArray[np.float32]:
    """Turn OpenCV's 3x4 world-to-camera matrix into OpenGL's 4x4 camera-to-world."""
    rotation, translation = world_to_camera[:, :3], world_to_camera[:, 3]
    matrix = np.eye(4, dtype=np.float32)
    matrix[:3, :3] = rotation.T @ _OPENCV_TO_OPENGL
    matrix[:3, 3] = -rotation.T @ translation
    return matrix


def _read_depth(name: str, camera: Message, trial: Trial, *, is_rmbench: bool) -> Sample:
    """Return the depth map in the unit of training.

    RoboDojo has floats in metres and integers in millimetres. RMBench has millimetres, whatever their type.
    """
    column = columns.DEPTH_PREFIX + name
    trained = trial.column_type(column)
    if trained is None:
        return {}
    for key in ("depth", "approximate_depth"):
        if key not in camera:
            continue
        depth = np.asarray(camera[key])
        if is_rmbench or (depth.dtype.kind == "f") == (trained.kind == "f"):
            return {column: depth}
        trial.explain_absence(
            column, f"Its {key} is {depth.dtype} and training had {trained}, so their units may differ"
        )
    return {}


def _as_bytes(color: Any) -> Any:
    """An encoded frame may come as an array of one axis."""
    return color.tobytes() if isinstance(color, np.ndarray) and color.ndim == 1 else color


def _true_colors(color: Any) -> Any:
    """XPolicyLab encodes RGB with OpenCV, which takes it for BGR. As in its files, a marker overrules."""
    color = _as_bytes(color)
    if not isinstance(color, bytes):
        return color
    pixels, is_marked = decode_image(color)
    return pixels if is_marked else pixels[..., ::-1]
