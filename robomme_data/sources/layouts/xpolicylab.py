"""The XPolicyLab trajectory layout, as RMBench, RoboTwin 2.0 and RoboDojo write it.

Its actions are already shifted: `action[t]` is the state at capture t + 1, and the last capture has no row.
"""

import re
from fractions import Fraction

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.errors import DataError
from robomme_data.sources.builder import (
    DEFAULT_SAVE_STRIDE,
    TrajectoryBuilder,
    arm_prefixes,
    pose_suffix,
    read_rate,
    robot_type_of,
    robotwin_clocks,
)
from robomme_data.sources.episode import REDUNDANT, TO_ANALYSIS, TO_MANIFEST, Episode, Provenance
from robomme_data.sources.hdf5 import Node
from robomme_data.sources.stored_instruction import first_instruction

SYNTHETIC_ATTRIBUTE = "robomme_data_synthetic"

_FREQUENCY = "additional_info/frequency"
_ROBODOJO_ATTRIBUTE = "fix_obs_shift_rgb"
_ROBODOJO_HERTZ = 25
_REAL_ROBODOJO_HERTZ = 30


def episode_groups(file: Node) -> list[str]:
    return [""] if {"state", "vision"} & set(file.names()) else []


def read(group: Node) -> Episode:
    attributes = group.attributes()
    has_actions = bool(group.names("action"))
    builder, robot_type = _read_arms(group, has_actions=has_actions)
    _read_cameras(group, builder)

    builder.account(columns.TASK, "instruction", "instructions")
    builder.account(TO_ANALYSIS, "subtasks", "@source_path")
    builder.account(TO_MANIFEST, _FREQUENCY, "data_format_version", "@data_format_version", "@source_format")
    builder.account(TO_MANIFEST, f"@{_ROBODOJO_ATTRIBUTE}", f"@{SYNTHETIC_ATTRIBUTE}")

    frequency = read_rate(group, _FREQUENCY)
    # RoboTwin's writers set `source_format`, and all of its descendants store a list of `instructions`.
    is_unlike_robotwin = "source_format" not in attributes and "instructions" not in group
    is_real = is_unlike_robotwin and frequency == _REAL_ROBODOJO_HERTZ and "instruction" in group
    is_robodojo = (
        is_real or _ROBODOJO_ATTRIBUTE in attributes or (is_unlike_robotwin and frequency == _ROBODOJO_HERTZ)
    )
    if is_robodojo:
        clocks = dict.fromkeys(("declared", "sim"), Fraction(frequency or _ROBODOJO_HERTZ))
    else:
        clocks = robotwin_clocks(frequency or DEFAULT_SAVE_STRIDE)
    trajectory = builder.build(first_instruction(group, "instruction", "instructions"), robot_type, clocks)

    is_converted = "instruction" in group and "source_format" in attributes
    dialect = "RoboDojo" if is_robodojo else "converted" if is_converted else "native"
    is_signed = "data_format_version" in group or bool(
        {"source_format", "data_format_version"} & {*attributes}
    )
    provenance = Provenance(
        layout=f"XPolicyLab ({dialect}{', real robot' if is_real else ''})",
        benchmark="RoboDojo" if is_robodojo else "RMBench",
        captures=builder.rows + 1,
        fields=builder.fields(),
        may_lack_a_capture=not has_actions,  # nothing shows whether its writer dropped the last state
        signed=is_signed and not is_real,  # the real robots store standard JPEG
        synthetic=SYNTHETIC_ATTRIBUTE in attributes,
        original_number=_original_number(group) if is_converted else None,
        variant="real" if is_real else None,
        unreadable=builder.faults.by_column,
    )
    return Episode(trajectory, provenance, lambda: _annotations(group))


def _read_arms(group: Node, *, has_actions: bool) -> tuple[TrajectoryBuilder, str]:
    names = [*group.names("state"), *group.names("action")]
    prefixes = arm_prefixes(name for name in names if name.endswith("_joint_states"))
    # Beside two arms, `joint_states` is their concatenation. Alone, it is the one arm.
    arm = "joint_states" if prefixes == [""] and "arm_joint_states" not in names else "arm_joint_states"
    builder = TrajectoryBuilder(group, f"state/{prefixes[0]}{arm}", action_is_next_row=not has_actions)
    builder.account(REDUNDANT, "state/joint_states", "action/joint_states")

    def keys(name: str) -> tuple[str, str | None]:
        return f"state/{name}", f"action/{name}" if has_actions else None

    for prefix in prefixes:
        builder.joints(*keys(f"{prefix}{arm}"), f"{prefix}joint")
        builder.joints(*keys(f"{prefix}ee_joint_states"), f"{prefix}gripper")
        builder.pose(*keys(f"{prefix}ee_poses"), pose_suffix(prefix))
    return builder, robot_type_of(prefixes)


def _read_cameras(group: Node, builder: TrajectoryBuilder) -> None:
    members = {"colors", "shape", "intrinsic_matrix"}
    cameras = [name for name in group.names("vision") if members & set(group.names(f"vision/{name}"))]
    for name in cameras or ["cam_head"]:
        base = f"vision/{name}"
        builder.account(REDUNDANT, f"{base}/shape")
        builder.camera(
            name,
            f"{base}/colors",
            intrinsics=[f"{base}/intrinsic_matrix"],
            extrinsics=[f"{base}/extrinsics_matrix", f"{base}/extrinsic_matrix"],
            depth=[f"{base}/depths", f"{base}/approximate_depths"],
        )


def _original_number(group: Node) -> int | None:
    try:
        match = re.search(r"episode(\d{1,9})\.hdf5$", group.attribute("source_path"))
    except DataError:
        return None  # reported with the annotations, where it costs no policy row
    return int(match[1]) if match else None


def _annotations(group: Node) -> Annotations:
    scene = {"subtasks": "\n".join(group.texts("subtasks"))} if "subtasks" in group else {}
    if "source_path" in group.attributes():
        scene["source_path"] = group.attribute("source_path").encode(errors="replace").decode()
    return Annotations(scene=scene)
