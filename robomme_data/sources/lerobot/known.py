"""Recognising the benchmarks' LeRobot copies, and restoring the names and clocks that they lost.

The signs are cameras, widths, instructions and lengths. A label is none, so it changes no policy column.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.files import read_toml
from robomme_data.sources import robomme
from robomme_data.sources.lerobot.layout import Layout
from robomme_data.sources.lerobot.metadata import Entry, Feature
from robomme_data.sources.robotwin import layouts as robotwin
from robomme_data.sources.source import TaskPath

UNMASK_TASKS = ("VideoUnmask", "VideoUnmaskSwap")

_RELEASED_EPISODES = 100  # of each RoboMME task
_ROBOMME_CAMERAS = {"image": "front", "wrist_image": "wrist", "front": "front", "wrist": "wrist"}
_TWO_ARM_CAMERAS = {"cam_high": "cam_head", **ROBOTWIN_CAMERAS}
_PLUS_COLUMN = "action.native_sequence"
_TWO_ARMS = tuple(
    f"{side}_{part}"
    for side in ("left", "right")
    for part in (*(f"joint_{index}" for index in range(6)), "gripper")
)


@dataclass(frozen=True)
class Copy:
    layout: Layout
    task_of: Callable[[Entry], TaskPath | None] = lambda entry: None
    restored: str = ""  # what it gets back, for a notice; empty where it is no known copy


def recognise(features: Mapping[str, Feature], entries: Sequence[Entry], layout: Layout) -> Copy:
    widths = {sum(features[key].width for key in keys) for keys in (layout.state, layout.action)}

    def is_mostly_of(benchmark: str) -> bool:
        return 2 * sum(bool(_by_instruction(benchmark, entry)) for entry in entries) > len(entries)

    has_robommes_cameras = not _ROBOMME_CAMERAS.keys().isdisjoint(layout.cameras.values())
    is_plus = _PLUS_COLUMN in features
    if widths == {8} and has_robommes_cameras and (is_plus or is_mostly_of("RoboMME")):
        return _robomme(layout, is_plus=is_plus)
    if widths not in ({14}, {16}):
        return Copy(layout)
    if is_mostly_of("RMBench"):
        return _two_arms(layout, "RMBench", widths, robotwin.clocks_of(robotwin.DEFAULT_SAVE_STRIDE))
    if layout.fps == robotwin.ROBODOJO_HERTZ and is_mostly_of("RoboDojo"):
        return _two_arms(layout, "RoboDojo", widths, dict.fromkeys(("declared", "sim"), layout.fps))
    if sum(entry.length for entry in entries) == _facts()["robotwin"]["rows"]:
        copy = _two_arms(layout, "RoboTwin", widths, robotwin.clocks_of(robotwin.DEFAULT_SAVE_STRIDE))
        order = "the tasks in alphabetical blocks, each with its clean episodes first"
        return replace(copy, task_of=_robotwin_task, restored=f"{copy.restored}; {order}")
    return Copy(layout)


def _robomme(layout: Layout, *, is_plus: bool) -> Copy:
    restored = replace(
        _renamed(layout, _ROBOMME_CAMERAS),
        robot_type=robomme.ROBOT,
        state_names=robomme.STATE_NAMES,
        action_names=robomme.ACTION_NAMES,
        clocks=robomme.clocks_of(Fraction(robomme.CONTROL_HERTZ), is_plus=is_plus),
        pairing="observation_first" if is_plus else "action_first",
        benchmark="RoboMME-Plus" if is_plus else "RoboMME",
        variant="plus" if is_plus else None,
    )

    def task_of(entry: Entry) -> TaskPath | None:
        task, listed = _by_instruction("RoboMME", entry), entry.fields.get("task")
        is_open = task is None or task.task in UNMASK_TASKS
        return TaskPath(listed) if is_plus and is_open and isinstance(listed, str) else task

    changes = f"{_changes(layout, restored)}; rows paired {restored.pairing}"
    changes += ". A subgoal that repeats, as a move of PatternLock may, counts as one segment"
    return Copy(restored, task_of, changes)


def needs_demonstration(layout: Layout, instruction: str) -> bool:
    """Tell whether this is an episode of a RoboMME task that shows its cue in a video."""
    return layout.benchmark == "RoboMME" and instruction.casefold().startswith("watch the video")


def _two_arms(layout: Layout, benchmark: str, widths: set[int], clocks: dict[str, Fraction]) -> Copy:
    restored = replace(_renamed(layout, _TWO_ARM_CAMERAS), clocks=clocks, benchmark=benchmark)
    if widths == {len(_TWO_ARMS)} and all(map(_fits_two_arms, (layout.state_names, layout.action_names))):
        restored = replace(restored, robot_type="dual_arm", state_names=_TWO_ARMS, action_names=_TWO_ARMS)
        vectors = "state and action as six joints and a gripper, left and then right"
    elif benchmark == "RoboDojo" and widths == {16}:  # its look-alike, whose names say joints
        restored = replace(restored, state_names=(), action_names=(), variant="ee")
        vectors = "state and action as end-effector poses, since they are 16 wide"
    else:
        vectors = "state and action as they are named"
    return Copy(
        restored, lambda entry: _by_instruction(benchmark, entry), f"{_changes(layout, restored)}; {vectors}"
    )


def _fits_two_arms(declared: Sequence[str]) -> bool:
    """Tell whether the declared names allow the benchmarks' order: a gripper after each arm, left first."""
    if len(declared) != len(_TWO_ARMS):
        return True
    for name, usual in zip(declared, _TWO_ARMS, strict=True):
        if any(word in name.casefold() and word not in usual for word in ("left", "right", "gripper")):
            return False
    return True


def _renamed(layout: Layout, names: dict[str, str]) -> Layout:
    cameras = {key: names.get(name, name) for key, name in layout.cameras.items()}
    return replace(layout, cameras=cameras) if len({*cameras.values()}) == len(cameras) else layout


def _changes(declared: Layout, restored: Layout) -> str:
    renamed = [f"{key} as {name}" for key, name in restored.cameras.items() if name != declared.cameras[key]]
    clocks = ", ".join(f"{name} {rate}" for name, rate in restored.clocks.items())
    return "; ".join([*renamed, f"the clocks {clocks} (it declares {declared.fps} fps)"])


def _by_instruction(benchmark: str, entry: Entry) -> TaskPath | None:
    """Several texts in one episode are subtasks, and so no sign."""
    return _task_with(benchmark, entry.tasks[0]) if len(entry.tasks) == 1 else None


@cache
def _task_with(benchmark: str, instruction: str) -> TaskPath | None:
    patterns, text = _facts()["instructions"].get(benchmark, {}), " ".join(instruction.split())
    return next((TaskPath(task) for task, each in patterns.items() if re.search(each, text, re.I)), None)


def _robotwin_task(entry: Entry) -> TaskPath | None:
    facts = _facts()["robotwin"]
    block, position = divmod(entry.number, facts["episodes_a_task"])
    config = "demo_clean" if position < facts["clean_episodes"] else "demo_randomized"
    return TaskPath(facts["tasks"][block], config) if block < len(facts["tasks"]) else None


def unmask_tasks_by_block(entries: Sequence[Entry]) -> dict[int, TaskPath]:
    """By episode number, where these episodes of the two tasks are those of the release, in its blocks."""
    tasks = {rows: TaskPath(task) for task, rows in _facts()["unmask"]["rows"].items()}
    blocks = (entries[at : at + _RELEASED_EPISODES] for at in range(0, len(entries), _RELEASED_EPISODES))
    return {
        entry.number: task
        for block in blocks
        if (task := tasks.get(sum(entry.length for entry in block)))
        for entry in block
    }


def unmask_task_by_video(steps: int) -> TaskPath:
    return TaskPath(UNMASK_TASKS[steps > _facts()["unmask"]["longest_video_without_a_swap"]])


def robomme_boundaries(subgoals: Sequence[str | None]) -> list[bool]:
    """A copy does not mark where a subgoal repeats. Only RouteStick's moves all have one length."""
    facts = _facts()["route"]
    return [
        step % facts["steps_a_move"] == 0 and (text or "").startswith(facts["move"])
        for step, text in enumerate(subgoals)
    ]


@cache
def _facts() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("known.toml"))
