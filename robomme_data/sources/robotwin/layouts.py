"""Read RoboTwin's two HDF5 file layouts, as RMBench, RoboTwin 2.0 and RoboDojo write them.

A *capture* is one recorded frame with its state. Both file layouts turn N captures into N - 1 steps, and
the action of step t is the state at capture t + 1.

The XPolicyLab layout stores those N - 1 steps, with keys such as these:

    state/left_arm_joint_states, action/left_arm_joint_states, vision/cam_head/colors, instructions

The classic layout stores all N captures, and no action, instruction or rate:

    joint_action/left_arm, endpose/left_endpose, observation/head_camera/rgb
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import ROBOTWIN_CAMERAS, Paraphrases
from robomme_data.core.errors import DataError
from robomme_data.sources.hdf5.group import Hdf5Group
from robomme_data.sources.hdf5.metadata import read_instruction, read_rate
from robomme_data.sources.robotwin.builder import TrajectoryBuilder
from robomme_data.sources.robotwin.numbering import ORIGINAL_NUMBER, SPARE_CAPTURES
from robomme_data.sources.source import (
    REDUNDANT,
    TO_ANALYSIS,
    TO_MANIFEST,
    ColorVerdict,
    Provenance,
    SourceEpisode,
)

CLASSIC = "classic"
SYNTHETIC_ATTRIBUTE = "robomme_data_synthetic"
ROBODOJO_HERTZ = 25
DEFAULT_SAVE_STRIDE = 15
RMBENCH_CREDITS = ("RMBench", "RoboTwin")  # RMBench is built on RoboTwin.
_ARM_NAMES = ("joint_0", "joint_1", "joint_2", "joint_3", "joint_4", "joint_5", "gripper")
TWO_ARM_NAMES = (*(f"left_{name}" for name in _ARM_NAMES), *(f"right_{name}" for name in _ARM_NAMES))

_FREQUENCY = "additional_info/frequency"
_ROBODOJO_ATTRIBUTE = "fix_obs_shift_rgb"
_REAL_ROBODOJO_HERTZ = 30
_PHYSICS_STEPS_PER_SECOND = 250
_SIDE_VIDEO_FPS = 30

_SWAPPED_COLORS = ColorVerdict("writer", "bgr", "the upstream writer of such files swaps red and blue")
_REAL_ROBOT_COLORS = ColorVerdict("writer", "rgb", "RoboDojo's real robots store standard JPEG")


def has_known_layout(root: Hdf5Group) -> bool:
    """Return whether a file has the groups of either file layout."""
    return _is_xpolicylab(root) or _is_classic(root)


def read_episode(root: Hdf5Group) -> SourceEpisode:
    """Open the episode of a file in either file layout."""
    if _is_classic(root) and not _is_xpolicylab(root):
        return _read_classic(root)
    return _read_xpolicylab(root)


def make_clocks(frequency: int) -> dict[str, Fraction]:
    """Return the steps per second on each clock, from the `frequency` that RoboTwin stores.

    That number is a stride in physics steps, although RoboTwin's readers read it as hertz. So a frequency
    of 15 is declared as 15 Hz, but means 250 / 15 = 16.67 Hz in the simulator.
    """
    return {
        "declared": Fraction(frequency),
        "sim": Fraction(_PHYSICS_STEPS_PER_SECOND, frequency),
        "video": Fraction(_SIDE_VIDEO_FPS),
    }


def _is_xpolicylab(root: Hdf5Group) -> bool:
    return not {"state", "vision"}.isdisjoint(root.list_members())


def _is_classic(root: Hdf5Group) -> bool:
    return not {"joint_action", "observation"}.isdisjoint(root.list_members())


@dataclass(frozen=True)
class _Dialect:
    """The program that wrote a file in the XPolicyLab layout, and what follows from that."""

    name: str
    benchmark: str
    clocks: dict[str, Fraction]
    color: ColorVerdict
    variant: str | None = None


def _read_xpolicylab(root: Hdf5Group) -> SourceEpisode:
    has_actions = bool(root.list_members("action"))
    names = root.list_members("state") + root.list_members("action")
    prefixes = _find_arm_prefixes([name for name in names if name.endswith("_joint_states")])
    # Beside two arms, `joint_states` is their concatenation. If it stands alone, it is the only arm.
    is_only_arm = prefixes == [""] and "arm_joint_states" not in names
    arm = "joint_states" if is_only_arm else "arm_joint_states"

    builder = TrajectoryBuilder(root, f"state/{prefixes[0]}{arm}", action_is_next_row=not has_actions)
    _record_xpolicylab_metadata(builder)
    for prefix in prefixes:
        _add_xpolicylab_arm(builder, prefix, arm, has_actions=has_actions)
    _add_xpolicylab_cameras(builder, root)

    dialect = _identify_dialect(root)
    instruction = read_instruction(root, "instruction", "instructions")
    trajectory = builder.build(instruction.wordings, _name_robot(prefixes), dialect.clocks)
    provenance = Provenance(
        layout=f"XPolicyLab ({dialect.name})",
        benchmark=dialect.benchmark,
        captures=builder.length + 1,
        fields=builder.list_fields(),
        color=dialect.color,
        credits=_find_credits(root, dialect),
        variant=dialect.variant,
        synthetic=SYNTHETIC_ATTRIBUTE in root.list_attributes(),
        unreadable=builder.faults.by_column,
        notices=instruction.notices,
        notes={
            ORIGINAL_NUMBER: _read_original_number(root) if _is_converted(root) else None,
            # Without actions, nothing shows whether the writer dropped the last capture.
            SPARE_CAPTURES: 0 if has_actions else 1,
        },
    )
    return SourceEpisode(trajectory, provenance, partial(_read_annotations, root))


def _record_xpolicylab_metadata(builder: TrajectoryBuilder) -> None:
    builder.set_destination(columns.TASK, "instruction", "instructions")
    builder.set_destination(TO_ANALYSIS, "subtasks", "@source_path")
    builder.set_destination(TO_MANIFEST, _FREQUENCY, "data_format_version", "@data_format_version")
    builder.set_destination(
        TO_MANIFEST, "@source_format", f"@{_ROBODOJO_ATTRIBUTE}", f"@{SYNTHETIC_ATTRIBUTE}"
    )
    builder.set_destination(REDUNDANT, "state/joint_states", "action/joint_states")


def _add_xpolicylab_arm(builder: TrajectoryBuilder, prefix: str, arm: str, *, has_actions: bool) -> None:
    def get_keys(name: str) -> tuple[str, str | None]:
        action_key = f"action/{prefix}{name}" if has_actions else None
        return f"state/{prefix}{name}", action_key

    builder.add_joints(*get_keys(arm), name=f"{prefix}joint")
    builder.add_joints(*get_keys("ee_joint_states"), name=f"{prefix}gripper")
    builder.add_poses(*get_keys("ee_poses"), suffix=_get_pose_suffix(prefix))


def _add_xpolicylab_cameras(builder: TrajectoryBuilder, root: Hdf5Group) -> None:
    cameras = _list_cameras(root, "vision", camera_keys={"colors", "shape", "intrinsic_matrix"})
    # If there is no camera, adding the usual one reports its key as missing.
    for name in cameras or ["cam_head"]:
        group = f"vision/{name}"
        builder.set_destination(REDUNDANT, f"{group}/shape")
        builder.add_camera(
            name,
            f"{group}/colors",
            intrinsics=[f"{group}/intrinsic_matrix"],
            extrinsics=[f"{group}/extrinsics_matrix", f"{group}/extrinsic_matrix"],
            depth=[f"{group}/depths", f"{group}/approximate_depths"],
        )


def _identify_dialect(root: Hdf5Group) -> _Dialect:
    attributes = root.list_attributes()
    frequency = read_rate(root, _FREQUENCY)
    # RoboTwin's writers set `source_format`, and every writer derived from them stores `instructions`.
    is_like_robotwin = "source_format" in attributes or "instructions" in root
    names_its_writer = (
        "source_format" in attributes or "data_format_version" in attributes or "data_format_version" in root
    )
    color = _SWAPPED_COLORS if names_its_writer else ColorVerdict()
    # RoboDojo's frequency really is in hertz.
    robodojo_clocks = dict.fromkeys(("declared", "sim"), Fraction(frequency or ROBODOJO_HERTZ))

    if not is_like_robotwin and frequency == _REAL_ROBODOJO_HERTZ and "instruction" in root:
        return _Dialect("RoboDojo, real robot", "RoboDojo", robodojo_clocks, _REAL_ROBOT_COLORS, "real")
    if _ROBODOJO_ATTRIBUTE in attributes or (not is_like_robotwin and frequency == ROBODOJO_HERTZ):
        return _Dialect("RoboDojo", "RoboDojo", robodojo_clocks, color)
    name = "converted" if _is_converted(root) else "native"
    return _Dialect(name, "RMBench", make_clocks(frequency or DEFAULT_SAVE_STRIDE), color)


def _find_credits(root: Hdf5Group, dialect: _Dialect) -> tuple[str, ...]:
    """Return the works that a file proves to come from. Only an attribute tells RMBench from RoboTwin."""
    if dialect.benchmark == "RoboDojo":
        return ("RoboDojo",)
    if root.read_attribute("source_format") == "RMBench":
        return RMBENCH_CREDITS
    return ("RoboTwin",)


def _is_converted(root: Hdf5Group) -> bool:
    """Return whether RoboTwin's converter made the file from one in the classic layout."""
    return "instruction" in root and "source_format" in root.list_attributes()


def _read_original_number(root: Hdf5Group) -> int | None:
    """Return the number in a `source_path` such as `/old/data/episode12.hdf5`."""
    try:
        source_path = root.read_attribute("source_path")
    except DataError:
        return None  # The fault is reported with the annotations, where it affects only labels.
    match = re.search(r"episode(\d{1,9})\.hdf5$", source_path)
    return int(match[1]) if match else None


def _read_annotations(root: Hdf5Group) -> Annotations:
    scene = {}
    if "subtasks" in root:
        scene["subtasks"] = "\n".join(root.read_texts("subtasks"))
    if "source_path" in root.list_attributes():
        scene["source_path"] = root.read_attribute("source_path")
    return Annotations(scene=scene)


def _read_classic(root: Hdf5Group) -> SourceEpisode:
    prefixes = _find_arm_prefixes(root.list_members("joint_action"))
    builder = TrajectoryBuilder(root, f"joint_action/{prefixes[0]}arm", action_is_next_row=True)
    for prefix in prefixes:
        builder.add_joints(f"joint_action/{prefix}arm", None, name=f"{prefix}joint")
        builder.add_joints(f"joint_action/{prefix}gripper", None, name=f"{prefix}gripper")
        builder.add_poses(f"endpose/{prefix}endpose", None, suffix=_get_pose_suffix(prefix))
        builder.set_destination(REDUNDANT, f"endpose/{prefix}gripper", "joint_action/vector")
    _add_classic_cameras(builder, root)
    if "pointcloud" in root and not root.open_dataset("pointcloud").size:
        builder.set_destination("left out (empty)", "pointcloud")

    trajectory = builder.build(Paraphrases(), _name_robot(prefixes), make_clocks(DEFAULT_SAVE_STRIDE))
    provenance = Provenance(
        layout=CLASSIC,
        benchmark="RMBench",
        captures=builder.stored_rows,
        fields=builder.list_fields(),
        color=_SWAPPED_COLORS,
        credits=("RoboTwin",),  # RMBench wrote this layout too, but nothing in a file shows that.
        unreadable=builder.faults.by_column,
    )
    return SourceEpisode(trajectory, provenance)


def _add_classic_cameras(builder: TrajectoryBuilder, root: Hdf5Group) -> None:
    cameras = _list_cameras(root, "observation", camera_keys={"rgb", "intrinsic_cv"})
    # If there is no camera, adding the usual one reports its key as missing.
    for name in cameras or ["head_camera"]:
        group = f"observation/{name}"
        builder.add_camera(
            ROBOTWIN_CAMERAS.get(name, name),
            f"{group}/rgb",
            intrinsics=[f"{group}/intrinsic_cv"],
            extrinsics=[f"{group}/cam2world_gl"],
            depth=[f"{group}/depth"],
        )
        if f"{group}/cam2world_gl" in root:
            builder.set_destination(REDUNDANT, f"{group}/extrinsic_cv")
    if "third_view_rgb" in root:
        builder.add_camera("cam_observer", "third_view_rgb")


def _list_cameras(root: Hdf5Group, parent: str, camera_keys: set[str]) -> list[str]:
    """List the groups in `parent` that have any of `camera_keys`."""
    names = root.list_members(parent)
    return [name for name in names if not camera_keys.isdisjoint(root.list_members(f"{parent}/{name}"))]


def _find_arm_prefixes(names: Sequence[str]) -> list[str]:
    """Return which of `left_` and `right_` start a name. A single arm has the empty prefix."""
    prefixes = []
    for prefix in ("left_", "right_"):
        if any(name.startswith(prefix) for name in names):
            prefixes.append(prefix)
    return prefixes or [""]


def _name_robot(prefixes: Sequence[str]) -> str:
    """Name the robot from the keys alone. The source's path says more, but a policy must not see it."""
    return "dual_arm" if len(prefixes) == 2 else "single_arm"


def _get_pose_suffix(prefix: str) -> str:
    return f".{prefix.rstrip('_')}" if prefix else ""
