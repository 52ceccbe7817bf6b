"""The classic RMBench and RoboTwin 2.0 layout: N captures and no action, instruction or rate.

The action is the next row's state, so N captures give the same N - 1 rows as in the newer layout.
"""

from robomme_data.sources.builder import (
    DEFAULT_SAVE_STRIDE,
    TrajectoryBuilder,
    arm_prefixes,
    pose_suffix,
    robot_type_of,
    robotwin_clocks,
)
from robomme_data.sources.episode import REDUNDANT, Episode, Provenance
from robomme_data.sources.hdf5 import Node

LAYOUT = "classic"

_CAMERA_NAMES = {
    "head_camera": "cam_head",
    "left_camera": "cam_left_wrist",
    "right_camera": "cam_right_wrist",
    "front_camera": "cam_third_view",
}


def episode_groups(file: Node) -> list[str]:
    names = set(file.names())
    return [""] if names & {"joint_action", "observation"} and not names & {"state", "vision"} else []


def read(group: Node) -> Episode:
    prefixes = arm_prefixes(group.names("joint_action"))
    builder = TrajectoryBuilder(group, f"joint_action/{prefixes[0]}arm", action_is_next_row=True)
    for prefix in prefixes:
        builder.joints(f"joint_action/{prefix}arm", None, f"{prefix}joint")
        builder.joints(f"joint_action/{prefix}gripper", None, f"{prefix}gripper")
        builder.pose(f"endpose/{prefix}endpose", None, pose_suffix(prefix))
        builder.account(REDUNDANT, f"endpose/{prefix}gripper", "joint_action/vector")

    members = {"rgb", "intrinsic_cv"}
    cameras = [
        name for name in group.names("observation") if members & set(group.names(f"observation/{name}"))
    ]
    for name in cameras or ["head_camera"]:
        base = f"observation/{name}"
        builder.camera(
            _CAMERA_NAMES.get(name, name),
            f"{base}/rgb",
            intrinsics=[f"{base}/intrinsic_cv"],
            extrinsics=[f"{base}/cam2world_gl"],
            depth=[f"{base}/depth"],
        )
        if f"{base}/cam2world_gl" in group:
            builder.account(REDUNDANT, f"{base}/extrinsic_cv")
    if "third_view_rgb" in group:
        builder.camera("cam_observer", "third_view_rgb")
    if "pointcloud" in group and not group.dataset("pointcloud").size:
        builder.account("left out (empty)", "pointcloud")

    trajectory = builder.build("", robot_type_of(prefixes), robotwin_clocks(DEFAULT_SAVE_STRIDE))
    provenance = Provenance(
        LAYOUT,
        "RMBench",
        builder.stored_rows,
        builder.fields(),
        signed=True,
        unreadable=builder.faults.by_column,
    )
    return Episode(trajectory, provenance)
