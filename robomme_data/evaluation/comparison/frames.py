"""The tables of success as DataFrames: by task, suite, difficulty and answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from robomme_data.evaluation.comparison.episodes import NOT_GIVEN, Episode, grouped, listed, natural_order
from robomme_data.evaluation.comparison.readers.robodojo import ROBODOJO
from robomme_data.evaluation.comparison.runs import MEAN, Run, Task, find_shared_tasks
from robomme_data.evaluation.comparison.statistics import (
    mean_over_seeds,
    mean_success,
    p_value_against_chance,
    success_interval,
)

_SUCCESS = ["episodes", "success", "low", "high", "tasks", "seeds", "errors", "finished"]
_WITH_CHANCE = [*_SUCCESS, "chance", "score", "p_chance"]
_DIFFICULTY_ORDER = {"easy": 0, "medium": 1, "hard": 2}

_Groups = Sequence[Sequence[Task]]  # each group weighs the same, and so does each task within it


def by_task(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    shared = find_shared_tasks([run.tasks for run in runs])
    rows = []
    for run in runs:
        for name, task in run.tasks.items():
            rows.append({"run": run.name, "task": name, **_with_chance([[task]], confidence)})
        if shared:
            mean = _with_chance([[run.tasks[name] for name in shared]], confidence)
            rows.append({"run": run.name, "task": MEAN, **mean, "finished": run.finished})
    return pd.DataFrame(rows, columns=["run", "task", *_WITH_CHANCE])


def by_suite(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    """A suite's mean is over the tasks that are in all runs that have the suite."""
    shared = find_shared_tasks([run.tasks for run in runs])
    rows = []
    for run in runs:
        for suite in sorted({task.suite for task in run.tasks.values()} - {""}):
            peers = [
                other.tasks for other in runs if any(task.suite == suite for task in other.tasks.values())
            ]
            tasks = [run.tasks[name] for name in find_shared_tasks(peers) if run.tasks[name].suite == suite]
            if tasks:
                rows.append({"run": run.name, "suite": suite, **_with_chance([tasks], confidence)})
        suites = grouped((run.tasks[name] for name in shared), lambda task: task.suite)
        suites.pop("", None)
        if len(suites) > 1 and any(task.benchmark == ROBODOJO for task in run.tasks.values()):
            overall = _with_chance(list(suites.values()), confidence)  # as on its leaderboard
            rows.append({"run": run.name, "suite": "mean of suites", **overall})
    return pd.DataFrame(rows, columns=["run", "suite", *_WITH_CHANCE])


def by_difficulty(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    levels = {run.name: _split_by_difficulty(run) for run in runs}
    rows = []
    for run, own_levels in levels.items():
        for level, tasks in own_levels.items():
            groups = {name: [task] for name, task in tasks.items()}
            shared = find_shared_tasks([other[level] for other in levels.values() if level in other])
            if shared:
                groups[MEAN] = [tasks[name] for name in shared]
            for name, group in groups.items():
                rows.append({"run": run, "task": name, "difficulty": level, **_success([group], confidence)})
    return pd.DataFrame(rows, columns=["run", "task", "difficulty", *_SUCCESS, "score"])


def _split_by_difficulty(run: Run) -> dict[str, Mapping[str, Task]]:
    levels = {each.difficulty for task in run.tasks.values() for each in task.episodes} - {""}
    split: dict[str, Mapping[str, Task]] = {}
    for level in sorted(levels, key=lambda level: (_DIFFICULTY_ORDER.get(level, 3), level)):
        tasks = {name: _at_difficulty(task, level) for name, task in run.tasks.items()}
        split[level] = {name: task for name, task in tasks.items() if task.seeds}
    return split


def _at_difficulty(task: Task, difficulty: str) -> Task:
    return task.where(lambda episode: episode.difficulty == difficulty)


def by_answer(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    """There is no test against chance here: a policy that always gives one answer gets that one right."""
    rows = []
    for run in runs:
        for name, task in run.tasks.items():
            for answer in sorted({answer for each in task.episodes for answer, _ in each.answers}):
                for value, part in _split_by_answer(task, answer):
                    success = _success([[part]], confidence)
                    rows.append({"run": run.name, "task": name, "answer": answer, "value": value, **success})
    return pd.DataFrame(rows, columns=["run", "task", "answer", "value", *_SUCCESS, "score"])


def _split_by_answer(task: Task, answer: str) -> Iterator[tuple[str, Task]]:
    def value_of(episode: Episode) -> str:
        return dict(episode.answers).get(answer, NOT_GIVEN)

    for value in sorted(set(map(value_of, task.episodes)), key=natural_order):
        yield value, task.where(lambda episode: value_of(episode) == value)  # noqa: B023


def _weigh(groups: _Groups) -> list[tuple[Task, float]]:
    return [(task, 1 / len(groups) / len(group)) for group in groups for task in group]


def _success(groups: _Groups, confidence: float) -> dict[str, Any]:
    """Give the mean of the groups' means. A figure that one task lacks is left out."""
    weighted = _weigh(groups)
    tasks = [task for task, _ in weighted]
    seeds = [(task.seeds, weight) for task, weight in weighted]
    row: dict[str, Any] = {
        "success": mean_success(seeds),
        "tasks": len(tasks),
        "seeds": max(len(task.seeds) for task in tasks),
        "errors": sum(each.error for task in tasks for each in task.episodes),
        "finished": all(task.finished for task in tasks),
    }
    if all(task.is_counted for task in tasks):
        interval = success_interval(seeds, confidence)
        episodes = sum(max(map(len, task.seeds.values())) for task in tasks)
        row |= {"episodes": episodes, "low": float(interval.low), "high": float(interval.high)}
    if len({task.scale for task in tasks} - {None}) <= 1:
        row["score"] = sum(weight * _mean_score(task) for task, weight in weighted)
    return row


def _with_chance(groups: _Groups, confidence: float) -> dict[str, Any]:
    row, weighted = _success(groups, confidence), _weigh(groups)
    if any(task.chance is None for task, _ in weighted):
        return row
    row["chance"] = sum(weight * (task.chance or 0) for task, weight in weighted)
    sound = [(task.without_errors().seeds, weight) for task, weight in weighted]
    if "episodes" in row and all(seeds for seeds, _ in sound):
        row["p_chance"] = p_value_against_chance(sound, row["chance"])
    return row


def _mean_score(task: Task) -> float:
    """An episode that broke down without a score earns 0."""
    episodes = task.episodes
    if all(each.score is None for each in episodes):
        return math.nan
    if any(each.score is None and not each.error for each in episodes):
        return math.nan
    return mean_over_seeds([each.score or 0 for each in found] for found in task.seeds.values())


def explain_means(runs: Sequence[Run]) -> Iterator[str]:
    """Yield notices of what the means leave out."""
    shared = find_shared_tasks([run.tasks for run in runs])
    others = [name for run in runs for name in run.tasks if name not in shared]
    if not shared:
        yield "No task is in all runs, under one benchmark, so there is no mean over tasks."
    elif others:
        yield f"Means are over the tasks that all runs have. They leave out {listed(others)}."

    scales = grouped(
        (
            (task.scale, f"{run.name} {name}")
            for run in runs
            for name, task in run.tasks.items()
            if task.scale
        ),
        lambda pair: pair[0],
    )
    if len(scales) > 1:
        cases = []
        for top, found in scales.items():
            scale = "over 100" if math.isinf(top) else f"0-{top:g}"
            cases.append(f"{scale} in {listed(name for _, name in found)}")
        yield f"Scores are on different scales, and no mean mixes them: {'; '.join(cases)}."
