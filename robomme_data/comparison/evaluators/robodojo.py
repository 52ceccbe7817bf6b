"""RoboDojo's `_result.json`, and how its leaderboard groups the tasks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from robomme_data.comparison.evaluation import Evaluation, Outcome, Rate, ResultFile
from robomme_data.comparison.results_table import NOT_GIVEN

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


def read_robodojo(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    """Its folder is TASK/POLICY/CONFIG/SEED_INFO/ATTEMPT."""
    result = file.parse(_Result, content)
    if result.eval_time not in (None, len(result.details)):
        file.notice(f"says that it has {result.eval_time} episodes, and lists {len(result.details)}")
    episodes = [(detail, False) for detail in result.details.values()]
    found = re.fullmatch(r"(\d+)(?:_(.*))?", file.folders[1]) if len(file.folders) > 5 else None
    if not found:
        yield replace(robodojo_evaluation(result.task_name, episodes, "", ""), expected=_EPISODES)
        return
    config, policy, task = file.folders[2:5]
    evaluation = robodojo_evaluation(task, episodes, config, found[1])
    info = found[2] or ""
    action_type = "".join(re.findall(r"action_type=([^,]*)", info))
    yield replace(
        evaluation,
        checkpoint=info,
        variant={**evaluation.variant, "policy": policy, "action_type": action_type},
        expected=_EPISODES,
        attempts=file.path.parents[1],
    )


def robodojo_evaluation(task: str, episodes: list[tuple[Detail, bool]], config: str, seed: str) -> Evaluation:
    """`episodes` also say whether each broke down. Each config and seed has its own numbered layouts."""
    base = task.removesuffix("_random")
    name = base if _SUITES.get(base) == _HALVED else task
    outcomes = [
        Outcome(
            detail.success,
            "" if detail.layout_id is None else f"{task} {config} seed {seed} layout {detail.layout_id}",
            error,
            None if detail.score is None else 100 * detail.score,
        )
        for detail, error in episodes
    ]
    return Evaluation(
        name,
        outcomes,
        suite=_SUITES.get(name, ""),
        seed=seed and f"seed {seed}",
        half=task.removeprefix(name),
        variant={"benchmark": ROBODOJO, "config": config},
        settings={"config": config},
        top_score=100,
    )
