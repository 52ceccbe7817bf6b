"""RoboDojo's `_result.json`, and how its leaderboard groups the tasks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import BENCHMARK, CHECKPOINT, NOT_GIVEN, Episode, Origin
from robomme_data.evaluation.comparison.result_file import Rate, ResultFile

ROBODOJO = "RoboDojo"

_EPISODES = 50
_HALVED = "Generalization"  # 25 episodes of TASK and 25 of TASK_random
_DIMENSIONS = {
    _HALVED: """arrange_largest_number fold_clothes hang_mugs make_toast pack_objects_into_box
        pour_liquid_into_cup push_T sort_nesting_dolls_by_size stack_blocks stack_bowls
        store_laptop_and_headphones sweep_blocks""",
    "Long-Horizon": """classify_objects fill_egg_holder fill_pen_holder make_kong organize_table
        play_stacking_toy play_tic_tac_toe put_bottles_into_dustbin""",
    "Memory": """cover_blocks imitate_sorting_sequence match_and_pick_from_conveyor press_by_number
        swap_T swap_blocks""",
    "Open": """align_blocks classify_objects_by_language general_pickup pick_from_conveyor_by_image
        pour_by_language solve_equation stack_blocks_by_language store_tools_in_toolbox""",
    "Precision": """build_tower deposit_coin fasten_screws insert_key insert_tubes play_Xylophone
        plug_in_charger pour_balls_into_vase""",
}
_SUITES = {task: suite for suite, tasks in _DIMENSIONS.items() for task in tasks.split()}


class Detail(BaseModel):
    success: bool
    score: Rate | None = None
    layout_id: int | None = None


class _Result(BaseModel):
    details: dict[int, Detail]
    eval_time: int | None = None  # a number of episodes
    task_name: str = NOT_GIVEN


def read_robodojo(file: ResultFile, content: Any) -> Iterator[Episode]:
    result = file.parse(_Result, content)
    if result.eval_time not in (None, len(result.details)):
        cause = f"says that it has {result.eval_time} episodes, and lists {len(result.details)}"
        raise file.error(cause, advice="Correct eval_time if the list is whole.")
    task, origin = _read_folders(file, result.task_name)
    for number, detail in result.details.items():
        yield robodojo_episode(replace(origin, expected=_EPISODES), task, number, detail)


def _read_folders(file: ResultFile, default_task: str) -> tuple[str, Origin]:
    """Read TASK/POLICY/CONFIG/SEED_INFO/ATTEMPT. INFO is several folders if the checkpoint is a path."""
    folders = file.folders
    top = next((index for index, name in enumerate(folders) if re.match(r"\d+_ckpt_name=", name)), 1)
    found = re.fullmatch(r"(\d+)(?:_(.*))?", "/".join(folders[top:0:-1]))
    if not found or len(folders) < top + 5:
        return default_task, robodojo_origin(file, default_task, "", "")
    config, policy, task = folders[top + 1 : top + 4]
    origin = robodojo_origin(file, task, config, found[1])
    info = found[2] or ""
    action_type = "".join(re.findall(r"action_type=([^,]*)", info))
    checkpoint = re.sub(r"ckpt_name=|,?action_type=[^,]*", "", info)
    run = {**origin.run, "policy": policy, "action_type": action_type, CHECKPOINT: checkpoint}
    return task, replace(origin, run=run, attempts=file.path.parents[1])


def robodojo_origin(file: ResultFile, task: str, config: str, seed: str) -> Origin:
    base = task.removesuffix("_random")
    name = base if _SUITES.get(base) == _HALVED else task
    setting = {BENCHMARK: ROBODOJO, "task_config": config}
    seed = seed and f"seed {seed}"
    return Origin(file, name, setting, setting, seed, suite=_SUITES.get(name, ""), top_score=100)


def robodojo_episode(origin: Origin, task: str, number: int, detail: Detail) -> Episode:
    """Each config and seed has its own numbered layouts. `task` keeps its ending `_random`."""
    layouts = f"{task} {origin.setting['task_config']} {origin.seed}"
    scene = "" if detail.layout_id is None else f"{layouts} layout {detail.layout_id}"
    score = None if detail.score is None else 100 * detail.score
    return Episode(origin, detail.success, scene, f"{task} {number}", score=score)
