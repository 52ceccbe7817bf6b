"""RoboTwin's two HDF5 layouts, as RMBench, RoboTwin 2.0 and RoboDojo write them.

In the XPolicyLab layout, `action[t]` is the state at capture t + 1, and the last capture has no row. The
classic layout stores N captures and no action, instruction or rate. Its action is the next row's state, so it
gives the same N - 1 rows.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.episode import ROBOTWIN_CAMERAS, Paraphrases
from robomme_data.core.errors import DataError
from robomme_data.sources.hdf5.contents import read_rate, read_wordings
from robomme_data.sources.hdf5.node import Node
from robomme_data.sources.robotwin.builder import TrajectoryBuilder
from robomme_data.sources.robotwin.sidecars import ORIGINAL_NUMBER, SPARE_CAPTURES
from robomme_data.sources.source import REDUNDANT, TO_ANALYSIS, TO_MANIFEST, ColorVerdict, Episode, Provenance

CLASSIC = "classic"
SYNTHETIC_ATTRIBUTE = "robomme_data_synthetic"

_FREQUENCY = "additional_info/frequency"
_ROBODOJO_ATTRIBUTE = "fix_obs_shift_rgb"
ROBODOJO_HERTZ = 25
_REAL_ROBODOJO_HERTZ = 30
_PHYSICS_STEPS_PER_SECOND = 250
_SIDE_VIDEO_FPS = 30
DEFAULT_SAVE_STRIDE = 15
_SWAPPED = ColorVerdict("writer", "bgr", "the upstream writer of such files swaps red and blue")
_REAL_ROBOT_COLORS = ColorVerdict("writer", "rgb", "RoboDojo's real robots store standard JPEG")


def reader_for(file: Node) -> Callable[[Node], Episode] | None:
    names = set(file.names())
    if names & {"state", "vision"}:
        return read_xpolicylab
    return _read_classic if names & {"joint_action", "observation"} else None


def read_xpolicylab(group: Node) -> Episode:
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
        is_real or _ROBODOJO_ATTRIBUTE in attributes or (is_unlike_robotwin and frequency == ROBODOJO_HERTZ)
    )
    if is_robodojo:
        clocks = dict.fromkeys(("declared", "sim"), Fraction(frequency or ROBODOJO_HERTZ))
    else:
        clocks = clocks_of(frequency or DEFAULT_SAVE_STRIDE)
    wordings, notices = read_wordings(group, "instruction", "instructions")
    trajectory = builder.build(wordings, robot_type, clocks)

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
        color=_REAL_ROBOT_COLORS if is_real else _SWAPPED if is_signed else ColorVerdict(),
        synthetic=SYNTHETIC_ATTRIBUTE in attributes,
        notes={
            ORIGINAL_NUMBER: _original_number(group) if is_converted else None,
            SPARE_CAPTURES: int(not has_actions),  # nothing shows whether its writer dropped the last state
        },
        variant="real" if is_real else None,
        notices=notices,
        unreadable=builder.faults.by_column,
    )
    return Episode(trajectory, provenance, lambda: _annotations(group))


def _read_arms(group: Node, *, has_actions: bool) -> tuple[TrajectoryBuilder, str]:
    names = [*group.names("state"), *group.names("action")]
    prefixes = _arm_prefixes(name for name in names if name.endswith("_joint_states"))
    # Beside two arms, `joint_states` is their concatenation. Alone, it is the one arm.
    arm = "joint_states" if prefixes == [""] and "arm_joint_states" not in names else "arm_joint_states"
    builder = TrajectoryBuilder(group, f"state/{prefixes[0]}{arm}", action_is_next_row=not has_actions)
    builder.account(REDUNDANT, "state/joint_states", "action/joint_states")

    def keys(name: str) -> tuple[str, str | None]:
        return f"state/{name}", f"action/{name}" if has_actions else None

    for prefix in prefixes:
        builder.joints(*keys(f"{prefix}{arm}"), f"{prefix}joint")
        builder.joints(*keys(f"{prefix}ee_joint_states"), f"{prefix}gripper")
        builder.pose(*keys(f"{prefix}ee_poses"), _pose_suffix(prefix))
    return builder, _robot_type_of(prefixes)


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


def _read_classic(group: Node) -> Episode:
    prefixes = _arm_prefixes(group.names("joint_action"))
    builder = TrajectoryBuilder(group, f"joint_action/{prefixes[0]}arm", action_is_next_row=True)
    for prefix in prefixes:
        builder.joints(f"joint_action/{prefix}arm", None, f"{prefix}joint")
        builder.joints(f"joint_action/{prefix}gripper", None, f"{prefix}gripper")
        builder.pose(f"endpose/{prefix}endpose", None, _pose_suffix(prefix))
        builder.account(REDUNDANT, f"endpose/{prefix}gripper", "joint_action/vector")

    members = {"rgb", "intrinsic_cv"}
    cameras = [
        name for name in group.names("observation") if members & set(group.names(f"observation/{name}"))
    ]
    for name in cameras or ["head_camera"]:
        base = f"observation/{name}"
        builder.camera(
            ROBOTWIN_CAMERAS.get(name, name),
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

    trajectory = builder.build(Paraphrases(), _robot_type_of(prefixes), clocks_of(DEFAULT_SAVE_STRIDE))
    provenance = Provenance(
        CLASSIC,
        "RMBench",
        builder.stored_rows,
        builder.fields(),
        color=_SWAPPED,
        unreadable=builder.faults.by_column,
    )
    return Episode(trajectory, provenance)


def clocks_of(frequency: int) -> dict[str, Fraction]:
    """RoboTwin's `frequency` is a stride in physics steps, although its readers take it for hertz."""
    return {
        "declared": Fraction(frequency),
        "sim": Fraction(_PHYSICS_STEPS_PER_SECOND, frequency),
        "video": Fraction(_SIDE_VIDEO_FPS),
    }


def _arm_prefixes(keys: Iterable[str]) -> list[str]:
    """`left_` and `right_` where keys start so, else the empty prefix of a single arm."""
    names = list(keys)
    return [side for side in ("left_", "right_") if any(name.startswith(side) for name in names)] or [""]


def _robot_type_of(prefixes: Sequence[str]) -> str:
    """From the keys alone: the embodiment in a source's path may not reach a policy folder."""
    return "dual_arm" if len(prefixes) == 2 else "single_arm"


def _pose_suffix(prefix: str) -> str:
    return f".{prefix.rstrip('_')}" if prefix else ""
