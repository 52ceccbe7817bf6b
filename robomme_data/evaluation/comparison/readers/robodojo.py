"""Read RoboDojo's `_result.json`, and group the tasks as RoboDojo's leaderboard does.

The file lies in a folder such as `swap_T/pi05/arx_x5/0_ckpt_name=a,action_type=joint/2026-07-11_00-00-00/`,
which gives the task, the policy, the config, the seed with the checkpoint, and the time of the attempt.

_result.json   {"eval_time": 50, "details": {"0": {"layout_id": 0, "success": true, "score": 1.0}}}
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    NOT_GIVEN,
    EvaluatedEpisode,
    Origin,
)
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat, has_json_key
from robomme_data.evaluation.comparison.result_file import ResultFile, UnitInterval

ROBODOJO = "RoboDojo"

_EPISODES_PER_TASK = 50
_TOP_SCORE = 100  # The file scores an episode from 0 to 1, and the leaderboard from 0 to 100.

# A task of this suite has 25 episodes under its own name, and 25 under the name TASK_random.
_GENERALIZATION = "Generalization"
_TASKS_BY_SUITE = {
    _GENERALIZATION: """arrange_largest_number fold_clothes hang_mugs make_toast pack_objects_into_box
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


class RoboDojoOutcome(BaseModel):
    """The outcome of one episode."""

    success: bool
    score: UnitInterval | None = None
    layout_id: int | None = None


class _RoboDojoResult(BaseModel):
    """The content of `_result.json`."""

    details: dict[int, RoboDojoOutcome]
    eval_time: int | None = None  # In spite of its name, this is the number of episodes.
    task_name: str = NOT_GIVEN


def make_robodojo_origin(file: ResultFile, task: str, config: str, seed: str) -> Origin:
    """Return the origin of a RoboDojo task. `TASK_random` counts as `TASK`, as on the leaderboard."""
    base_task = task.removesuffix("_random")
    name = base_task if _find_suite(base_task) == _GENERALIZATION else task
    setting = {BENCHMARK: ROBODOJO, "task_config": config}
    return Origin(
        file,
        name,
        run_labels=setting,
        setting=setting,
        seed=f"seed {seed}" if seed else "",
        suite=_find_suite(name),
        top_score=_TOP_SCORE,
    )


def make_robodojo_episode(
    origin: Origin, task: str, number: int, outcome: RoboDojoOutcome
) -> EvaluatedEpisode:
    """Return a RoboDojo episode. Unlike `origin.task`, `task` still has its ending `_random`."""
    scene = ""
    if outcome.layout_id is not None:
        # Each config and each seed has its own numbered scene layouts.
        scene = f"{task} {origin.setting['task_config']} {origin.seed} layout {outcome.layout_id}"
    score = None if outcome.score is None else _TOP_SCORE * outcome.score
    return EvaluatedEpisode(origin, outcome.success, scene, number=f"{task} {number}", score=score)


def _find_suite(task: str) -> str:
    for suite, tasks in _TASKS_BY_SUITE.items():
        if task in tasks.split():
            return suite
    return ""


def _read_result(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    result = file.validate(_RoboDojoResult, content)
    if result.eval_time not in (None, len(result.details)):
        cause = f"says that it has {result.eval_time} episodes, and lists {len(result.details)}"
        raise file.make_error(cause, advice="If no episode is missing, correct eval_time.")
    task, origin = _read_folder_names(file, default_task=result.task_name)
    origin = replace(origin, expected_episodes=_EPISODES_PER_TASK)
    for number, outcome in result.details.items():
        yield make_robodojo_episode(origin, task, number, outcome)


def _read_folder_names(file: ResultFile, default_task: str) -> tuple[str, Origin]:
    """Return the task and the origin that the folders `TASK/POLICY/CONFIG/SEED_INFO/ATTEMPT` give."""
    folders = file.folder_names  # The innermost, ATTEMPT, comes first.
    seed_index = _find_seed_folder(folders)
    seed_and_info = "/".join(reversed(folders[1 : seed_index + 1]))
    outer_folders = folders[seed_index + 1 : -1]  # The last name, that of the disk's root, is empty.
    match = re.fullmatch(r"(?P<seed>\d+)(?:_(?P<info>.*))?", seed_and_info)
    if not match or len(outer_folders) < 3:
        return default_task, make_robodojo_origin(file, default_task, config="", seed="")

    config, policy, task = outer_folders[:3]
    info = match["info"] or ""
    origin = make_robodojo_origin(file, task, config, match["seed"])
    labels = {
        **origin.run_labels,
        "policy": policy,
        "action_type": "".join(re.findall(r"action_type=([^,]*)", info)),
        CHECKPOINT: re.sub(r"ckpt_name=|,?action_type=[^,]*", "", info),
    }
    return task, replace(origin, run_labels=labels, attempts_folder=file.path.parent.parent)


def _find_seed_folder(folders: list[str]) -> int:
    """Return the index of the folder in which SEED_INFO starts.

    A checkpoint that is a path makes several folders of it, as in `0_ckpt_name=run1/9,action_type=joint`.
    """
    for index, name in enumerate(folders):
        if re.match(r"\d+_ckpt_name=", name):
            return index
    return 1


RESULT = ResultFormat(
    name="RoboDojo",
    file_name="_result.json",
    recognises=lambda content: has_json_key(content, "details", dict),
    read=_read_result,
)
