"""Recognise the LeRobot copies of the benchmarks, and restore the names and clocks that they lost.

A copy is recognised by its robot, cameras, widths, instructions and lengths. Labels are never used, so a
label cannot change a policy column. The facts about each benchmark are in `copies.toml`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any

from robomme_data.core.episode import ROBOTWIN_CAMERAS, ActionType
from robomme_data.core.files import read_toml
from robomme_data.sources import mikasa, robomme
from robomme_data.sources.lerobot.info import LeRobotFeature
from robomme_data.sources.lerobot.layout import LeRobotLayout
from robomme_data.sources.lerobot.metadata import EpisodeEntry
from robomme_data.sources.robotwin import layouts as robotwin
from robomme_data.sources.source import TaskPath

# These two tasks of RoboMME have the same instructions, so both are first recognised as VideoUnmask.
VIDEO_UNMASK = "VideoUnmask"
VIDEO_UNMASK_SWAP = "VideoUnmaskSwap"
UNMASK_TASKS = (VIDEO_UNMASK, VIDEO_UNMASK_SWAP)

_ROBOMME_WIDTH = 8
_ROBOMME_EPISODES_PER_TASK = 100
_ROBOMME_CAMERAS = {"image": "front", "wrist_image": "wrist", "front": "front", "wrist": "wrist"}
_ROBOMME_PLUS_COLUMN = "action.native_sequence"

_MIKASA_ROBOT = "mikasa_robo"  # MIKASA-Robo's converter declares this `robot_type`.
_MIKASA_CAMERAS = {"top": "front"}

# RoboMME-Plus and RMBench are built on another benchmark, which is cited too.
_CREDITS = {"RoboMME-Plus": robomme.PLUS_CREDITS, "RMBench": robotwin.RMBENCH_CREDITS}

_TWO_ARM_CAMERAS = {"cam_high": "cam_head", **ROBOTWIN_CAMERAS}
_SIX_JOINTS_WIDTH = 14  # Each arm has six joints and a gripper.
_POSE_WIDTH = 16  # Each arm has a pose or seven joints, and a gripper.


@dataclass(frozen=True)
class RecognizedCopy:
    """What is known about a dataset once it is compared with the benchmarks.

    Attributes:
        layout: The layout with the benchmark's names and clocks, or the declared one for another dataset.
        find_task: Returns the benchmark's task that an episode shows, or None if that is unknown.
        restored_facts: A text for a notice that lists what was restored. It is empty for another dataset.
    """

    layout: LeRobotLayout
    find_task: Callable[[EpisodeEntry], TaskPath | None] = lambda entry: None
    restored_facts: str = ""


def recognize_copy(
    features: Mapping[str, LeRobotFeature], entries: Sequence[EpisodeEntry], layout: LeRobotLayout, name: str
) -> RecognizedCopy:
    """Compare a dataset with each benchmark, and return what follows from the first that fits.

    The dataset's `name` never decides the benchmark. It tells only the task of a dataset of MIKASA-Robo.
    """
    width = sum(features[key].width for key in layout.state_columns)
    action_width = sum(features[key].width for key in layout.action_columns)
    if width != action_width:
        return RecognizedCopy(layout)

    if layout.robot_type == _MIKASA_ROBOT and width == len(mikasa.VLA_STATE_NAMES):
        return _restore_mikasa(layout, name)
    has_robomme_camera = any(camera in _ROBOMME_CAMERAS for camera in layout.cameras.values())
    if width == _ROBOMME_WIDTH and has_robomme_camera:
        if _ROBOMME_PLUS_COLUMN in features:
            return _restore_robomme(layout, is_plus=True)
        if _are_most_from("RoboMME", entries):
            return _restore_robomme(layout, is_plus=False)
    if width in (_SIX_JOINTS_WIDTH, _POSE_WIDTH):
        return _recognize_two_arm_copy(entries, layout, width)
    return RecognizedCopy(layout)


def needs_demonstration(layout: LeRobotLayout, instruction: str) -> bool:
    """Return whether this is the instruction of a RoboMME task that shows its cue in a video."""
    return layout.benchmark.startswith("RoboMME") and instruction.casefold().startswith("watch the video")


def find_unmask_tasks_by_block(entries: Sequence[EpisodeEntry]) -> dict[int, TaskPath]:
    """Return the task of each episode that lies in a block of RoboMME's release, by episode number.

    The release has 100 episodes of each unmask task in a row, and the two blocks differ in their total rows.
    """
    tasks_by_rows = {rows: TaskPath(task) for task, rows in _read_facts()["unmask"]["rows"].items()}
    tasks: dict[int, TaskPath] = {}
    for start in range(0, len(entries), _ROBOMME_EPISODES_PER_TASK):
        block = entries[start : start + _ROBOMME_EPISODES_PER_TASK]
        if task := tasks_by_rows.get(sum(entry.length for entry in block)):
            tasks |= {entry.number: task for entry in block}
    return tasks


def find_unmask_task_by_video(demonstration_steps: int) -> TaskPath:
    """Return the unmask task that has a video demonstration of this length."""
    has_swap = demonstration_steps > _read_facts()["unmask"]["longest_video_without_a_swap"]
    return TaskPath(VIDEO_UNMASK_SWAP if has_swap else VIDEO_UNMASK)


def find_route_boundaries(subgoals: Sequence[str | None]) -> list[bool]:
    """Return for each step whether a move of RouteStick starts there.

    A copy does not mark where a subgoal ends and the same subgoal starts again. That can be restored only
    for RouteStick, whose moves all have the same length.
    """
    facts = _read_facts()["route"]
    boundaries = []
    for step, subgoal in enumerate(subgoals):
        is_move = subgoal is not None and subgoal.startswith(facts["move"])
        boundaries.append(is_move and step % facts["steps_per_move"] == 0)
    return boundaries


def _attribute_to(layout: LeRobotLayout, benchmark: str, action_type: ActionType) -> LeRobotLayout:
    works = _CREDITS.get(benchmark, (benchmark,))
    return replace(layout, benchmark=benchmark, credits=works, action_type=action_type)


def _restore_mikasa(declared: LeRobotLayout, name: str) -> RecognizedCopy:
    layout = replace(
        _rename_cameras(declared, _MIKASA_CAMERAS),
        robot_type=mikasa.ROBOT,
        state_names=mikasa.VLA_STATE_NAMES,
        action_names=mikasa.VLA_ACTION_NAMES,
        clocks=mikasa.CLOCKS,
    )
    layout = _attribute_to(layout, mikasa.BENCHMARK, "pose_delta")
    # An instruction cannot tell the task: RememberColor3 and RememberColor9 have the same one.
    task = mikasa.parse_task_name(name)
    task_path = TaskPath(task) if task else None
    restored = f"{_describe_changes(declared, layout)}; actions as changes of the tool's pose"
    return RecognizedCopy(layout, lambda entry: task_path, restored)


def _restore_robomme(declared: LeRobotLayout, *, is_plus: bool) -> RecognizedCopy:
    layout = replace(
        _rename_cameras(declared, _ROBOMME_CAMERAS),
        robot_type=robomme.ROBOT,
        state_names=robomme.STATE_NAMES,
        action_names=robomme.ACTION_NAMES,
        clocks=robomme.make_clocks(Fraction(robomme.CONTROL_HERTZ), is_plus=is_plus),
    )
    find_task: Callable[[EpisodeEntry], TaskPath | None]
    if is_plus:
        layout = _attribute_to(layout, "RoboMME-Plus", "absolute")
        layout = replace(layout, pairing="observation_first", variant="plus")
        find_task = _find_robomme_plus_task
    else:
        layout = _attribute_to(layout, "RoboMME", "absolute")
        layout = replace(layout, pairing="action_first")
        find_task = partial(_find_task_by_instruction, "RoboMME")
    restored = (
        f"{_describe_changes(declared, layout)}; rows paired {layout.pairing}. "
        "A subgoal that repeats, as a move of RouteStick may, counts as one segment"
    )
    return RecognizedCopy(layout, find_task, restored)


def _find_robomme_plus_task(entry: EpisodeEntry) -> TaskPath | None:
    """Return the task that the instruction identifies, or else the one that the metadata names."""
    listed_task = entry.other_fields.get("task")
    fallback = TaskPath(listed_task) if isinstance(listed_task, str) else None
    return _find_task_by_instruction("RoboMME-Plus", entry) or fallback


def _recognize_two_arm_copy(
    entries: Sequence[EpisodeEntry], layout: LeRobotLayout, width: int
) -> RecognizedCopy:
    robotwin_clocks = robotwin.make_clocks(robotwin.DEFAULT_SAVE_STRIDE)
    if _are_most_from("RMBench", entries):
        return _restore_two_arms(layout, "RMBench", width, robotwin_clocks)
    if layout.fps == robotwin.ROBODOJO_HERTZ and _are_most_from("RoboDojo", entries):
        return _restore_two_arms(layout, "RoboDojo", width, {"declared": layout.fps, "sim": layout.fps})
    if sum(entry.length for entry in entries) == _read_facts()["robotwin"]["rows"]:
        copy = _restore_two_arms(layout, "RoboTwin", width, robotwin_clocks)
        order = "the tasks in alphabetical blocks, each with its clean episodes first"
        return RecognizedCopy(copy.layout, _find_robotwin_task, f"{copy.restored_facts}; {order}")
    return RecognizedCopy(layout)


def _restore_two_arms(
    declared: LeRobotLayout, benchmark: str, width: int, clocks: Mapping[str, Fraction]
) -> RecognizedCopy:
    layout = replace(_rename_cameras(declared, _TWO_ARM_CAMERAS), clocks=clocks)
    layout = _attribute_to(layout, benchmark, "absolute")
    has_usual_order = _allows_usual_order(declared.state_names) and _allows_usual_order(declared.action_names)
    if width == _SIX_JOINTS_WIDTH and has_usual_order:
        layout = replace(
            layout,
            robot_type="dual_arm",
            state_names=robotwin.TWO_ARM_NAMES,
            action_names=robotwin.TWO_ARM_NAMES,
        )
        vectors = "state and action as six joints and a gripper, left and then right"
    elif width == _POSE_WIDTH and benchmark == "RoboDojo":
        # RoboDojo has a second copy with poses, whose declared names wrongly say joints.
        layout = replace(layout, state_names=(), action_names=(), variant="ee")
        vectors = "state and action as end-effector poses, since they are 16 wide"
    else:
        vectors = "state and action as they are named"
    restored = f"{_describe_changes(declared, layout)}; {vectors}"
    return RecognizedCopy(layout, partial(_find_task_by_instruction, benchmark), restored)


def _allows_usual_order(declared_names: Sequence[str]) -> bool:
    """Return whether the names allow the benchmarks' order: the left arm first, a gripper after each arm."""
    if len(declared_names) != len(robotwin.TWO_ARM_NAMES):
        return True  # Such names say nothing about the order.
    for name, usual_name in zip(declared_names, robotwin.TWO_ARM_NAMES, strict=True):
        for word in ("left", "right", "gripper"):
            if word in name.casefold() and word not in usual_name:
                return False
    return True


def _find_robotwin_task(entry: EpisodeEntry) -> TaskPath | None:
    facts = _read_facts()["robotwin"]
    block, position = divmod(entry.number, facts["episodes_per_task"])
    if block >= len(facts["tasks"]):
        return None
    config = "demo_clean" if position < facts["clean_episodes"] else "demo_randomized"
    return TaskPath(facts["tasks"][block], config)


def _rename_cameras(layout: LeRobotLayout, new_names: Mapping[str, str]) -> LeRobotLayout:
    """Rename the cameras, unless two of them would then have the same name."""
    cameras = {key: new_names.get(name, name) for key, name in layout.cameras.items()}
    are_distinct = len(set(cameras.values())) == len(cameras)
    return replace(layout, cameras=cameras) if are_distinct else layout


def _describe_changes(declared: LeRobotLayout, restored: LeRobotLayout) -> str:
    changes = [f"{key} as {name}" for key, name in restored.cameras.items() if name != declared.cameras[key]]
    clocks = ", ".join(f"{name} {rate}" for name, rate in restored.clocks.items())
    changes.append(f"the clocks {clocks} (it declares {declared.fps} fps)")
    return "; ".join(changes)


def _are_most_from(benchmark: str, entries: Sequence[EpisodeEntry]) -> bool:
    recognized = sum(_find_task_by_instruction(benchmark, entry) is not None for entry in entries)
    return recognized > len(entries) / 2


def _find_task_by_instruction(benchmark: str, entry: EpisodeEntry) -> TaskPath | None:
    if len(entry.instructions) != 1:  # Several texts in one episode are subtasks, and so they are labels.
        return None
    return _match_instruction(benchmark, entry.instructions[0])


@cache
def _match_instruction(benchmark: str, instruction: str) -> TaskPath | None:
    text = " ".join(instruction.split())
    for task, pattern in _read_facts()["instructions"].get(benchmark, {}).items():
        if re.search(pattern, text, re.IGNORECASE):
            return TaskPath(task)
    return None


@cache
def _read_facts() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("copies.toml"))
