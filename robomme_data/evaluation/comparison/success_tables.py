"""Build the DataFrames of success: by task, by suite, by difficulty and by answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.evaluation.comparison.episodes import NOT_GIVEN
from robomme_data.evaluation.comparison.grouping import group_by, natural_sort_key
from robomme_data.evaluation.comparison.notices import list_names
from robomme_data.evaluation.comparison.readers.robodojo import ROBODOJO
from robomme_data.evaluation.comparison.runs import MEAN, RunResults, TaskResults, find_shared_tasks
from robomme_data.evaluation.comparison.statistics.rates import compute_p_above_chance, estimate_success
from robomme_data.evaluation.comparison.statistics.weights import WeightedTask, compute_mean_success

_SUCCESS_COLUMNS = ["episodes", "success", "low", "high", "tasks", "seeds", "errors", "finished"]
_COLUMNS_WITH_CHANCE = [*_SUCCESS_COLUMNS, "chance", "score", "p_chance"]
_DIFFICULTY_RANKS = {"easy": 0, "medium": 1, "hard": 2}


class _TaskInMean(NamedTuple):
    """A task, with the weight that it has in the mean of one row."""

    task: TaskResults
    weight: float


def tabulate_by_task(runs: Sequence[RunResults], confidence: float) -> pd.DataFrame:
    """Return a row for each run and task, and one for each run's mean over the tasks that all runs have."""
    shared_tasks = find_shared_tasks([run.tasks for run in runs])
    rows = []
    for run in runs:
        for name, task in run.tasks.items():
            figures = _compute_figures_with_chance(_weigh_equally([task]), confidence)
            rows.append({"run": run.name, "task": name, **figures})
        if shared_tasks:
            tasks = [run.tasks[name] for name in shared_tasks]
            figures = _compute_figures_with_chance(_weigh_equally(tasks), confidence)
            rows.append({"run": run.name, "task": MEAN, **figures, "finished": run.finished})
    return pd.DataFrame(rows, columns=["run", "task", *_COLUMNS_WITH_CHANCE])


def tabulate_by_suite(runs: Sequence[RunResults], confidence: float) -> pd.DataFrame:
    """Return a row for each run and suite. RoboDojo also gets the mean of its suites."""
    rows = []
    for run in runs:
        for suite in sorted(_list_suites(run)):
            tasks = _find_shared_tasks_of_suite(run, suite, runs)
            if tasks:
                figures = _compute_figures_with_chance(_weigh_equally(tasks), confidence)
                rows.append({"run": run.name, "suite": suite, **figures})

        shared_tasks = [run.tasks[name] for name in find_shared_tasks([other.tasks for other in runs])]
        suites = group_by((task for task in shared_tasks if task.suite), lambda task: task.suite)
        is_robodojo = any(task.benchmark == ROBODOJO for task in run.tasks.values())
        if is_robodojo and len(suites) > 1:  # Its leaderboard weighs the suites equally.
            mean_of_suites = []
            for tasks in suites.values():
                mean_of_suites += _weigh_equally(tasks, total_weight=1 / len(suites))
            figures = _compute_figures_with_chance(mean_of_suites, confidence)
            rows.append({"run": run.name, "suite": "mean of suites", **figures})
    return pd.DataFrame(rows, columns=["run", "suite", *_COLUMNS_WITH_CHANCE])


def tabulate_by_difficulty(runs: Sequence[RunResults], confidence: float) -> pd.DataFrame:
    """Return a row for each run, difficulty and task, and for the mean over the shared tasks."""
    splits = {run.name: _split_by_difficulty(run) for run in runs}
    rows = []
    for run_name, split in splits.items():
        for difficulty, tasks in split.items():
            tasks_by_row = {name: [task] for name, task in tasks.items()}
            tasks_of_runs = [other[difficulty] for other in splits.values() if difficulty in other]
            shared_tasks = find_shared_tasks(tasks_of_runs)
            if shared_tasks:
                tasks_by_row[MEAN] = [tasks[name] for name in shared_tasks]
            for name, row_tasks in tasks_by_row.items():
                figures = _compute_figures(_weigh_equally(row_tasks), confidence)
                rows.append({"run": run_name, "task": name, "difficulty": difficulty, **figures})
    return pd.DataFrame(rows, columns=["run", "task", "difficulty", *_SUCCESS_COLUMNS, "score"])


def tabulate_by_answer(runs: Sequence[RunResults], confidence: float) -> pd.DataFrame:
    """Return a row for each run, task, answer and value of that answer.

    There is no test against chance here, since a policy that always gives one answer gets that one right.
    """
    rows = []
    for run in runs:
        for name, task in run.tasks.items():
            answers = set(chain.from_iterable(episode.answers for episode in task.episodes))
            for answer in sorted(answers):
                for value, selection in _split_by_answer(task, answer).items():
                    figures = _compute_figures(_weigh_equally([selection]), confidence)
                    rows.append({"run": run.name, "task": name, "answer": answer, "value": value, **figures})
    return pd.DataFrame(rows, columns=["run", "task", "answer", "value", *_SUCCESS_COLUMNS, "score"])


def explain_means(runs: Sequence[RunResults]) -> Iterator[str]:
    """Yield notices about what the means over tasks leave out."""
    shared_tasks = find_shared_tasks([run.tasks for run in runs])
    all_tasks = chain.from_iterable(run.tasks for run in runs)
    other_tasks = [name for name in all_tasks if name not in shared_tasks]
    if not shared_tasks:
        yield "The runs have no task of one benchmark in common, so there is no mean over tasks."
    elif other_tasks:
        yield f"Means are over the tasks that all runs have. They leave out {list_names(other_tasks)}."

    tasks_by_scale = defaultdict(list)
    for run in runs:
        for name, task in run.tasks.items():
            if task.score_scale:
                scale = "over 100" if math.isinf(task.score_scale) else f"0-{task.score_scale:g}"
                tasks_by_scale[scale].append(f"{run.name} {name}")
    if len(tasks_by_scale) > 1:
        cases = "; ".join(f"{scale} in {list_names(tasks)}" for scale, tasks in tasks_by_scale.items())
        yield f"Scores are on different scales, and no mean mixes them: {cases}."


def _list_suites(run: RunResults) -> set[str]:
    return {task.suite for task in run.tasks.values() if task.suite}


def _find_shared_tasks_of_suite(run: RunResults, suite: str, runs: Sequence[RunResults]) -> list[TaskResults]:
    """Return the run's tasks of a suite that are in every run that has any task of that suite."""
    names = find_shared_tasks([other.tasks for other in runs if suite in _list_suites(other)])
    return [run.tasks[name] for name in names if run.tasks[name].suite == suite]


def _split_by_difficulty(run: RunResults) -> dict[str, dict[str, TaskResults]]:
    """Return the run's tasks for each difficulty, with only the episodes of that difficulty."""
    split: dict[str, dict[str, TaskResults]] = defaultdict(dict)
    for name, task in run.tasks.items():
        for difficulty in {episode.difficulty for episode in task.episodes if episode.difficulty}:
            split[difficulty][name] = _select_difficulty(task, difficulty)
    return {difficulty: split[difficulty] for difficulty in sorted(split, key=_rank_difficulty)}


def _rank_difficulty(difficulty: str) -> tuple[int, str]:
    """Return a key that sorts easy, medium and hard first, and any other difficulty by its name."""
    return _DIFFICULTY_RANKS.get(difficulty, len(_DIFFICULTY_RANKS)), difficulty


def _select_difficulty(task: TaskResults, difficulty: str) -> TaskResults:
    return task.select(lambda episode: episode.difficulty == difficulty)


def _split_by_answer(task: TaskResults, answer: str) -> dict[str, TaskResults]:
    values = {episode.answers.get(answer, NOT_GIVEN) for episode in task.episodes}
    return {value: _select_answer(task, answer, value) for value in sorted(values, key=natural_sort_key)}


def _select_answer(task: TaskResults, answer: str, value: str) -> TaskResults:
    return task.select(lambda episode: episode.answers.get(answer, NOT_GIVEN) == value)


def _weigh_equally(tasks: Sequence[TaskResults], total_weight: float = 1.0) -> list[_TaskInMean]:
    return [_TaskInMean(task, total_weight / len(tasks)) for task in tasks]


def _compute_figures(mean: Sequence[_TaskInMean], confidence: float) -> dict[str, Any]:
    """Return the figures of one row. A figure is left out if one of the row's tasks lacks it."""
    tasks = [task for task, _ in mean]
    weighted_tasks = [WeightedTask(task.seeds, weight) for task, weight in mean]
    episodes = chain.from_iterable(task.episodes for task in tasks)
    figures: dict[str, Any] = {
        "success": compute_mean_success(weighted_tasks),
        "tasks": len(tasks),
        "seeds": max(len(task.seeds) for task in tasks),
        "errors": sum(episode.error for episode in episodes),
        "finished": all(task.finished for task in tasks),
    }
    if all(task.has_episode_count for task in tasks):
        estimate = estimate_success(weighted_tasks, confidence)
        figures["episodes"] = sum(map(_count_episodes_of_largest_seed, tasks))
        figures["low"] = estimate.low
        figures["high"] = estimate.high
    score_scales = {task.score_scale for task in tasks} - {None}
    if len(score_scales) <= 1:
        figures["score"] = sum(weight * _compute_mean_score(task) for task, weight in mean)
    return figures


def _compute_figures_with_chance(mean: Sequence[_TaskInMean], confidence: float) -> dict[str, Any]:
    figures = _compute_figures(mean, confidence)
    chance = 0.0
    for task, weight in mean:
        if task.chance is None:
            return figures
        chance += weight * task.chance
    figures["chance"] = chance

    without_errors = [WeightedTask(task.drop_errors().seeds, weight) for task, weight in mean]
    can_test = "episodes" in figures and all(task.seeds for task in without_errors)
    if can_test:
        figures["p_chance"] = compute_p_above_chance(without_errors, chance)
    return figures


def _count_episodes_of_largest_seed(task: TaskResults) -> int:
    return max(len(episodes) for episodes in task.seeds.values())


def _compute_mean_score(task: TaskResults) -> float:
    """Return the mean over seeds, or NaN if scores are missing. An episode with an error scores 0."""
    unscored = [episode for episode in task.episodes if episode.score is None]
    has_no_scores = len(unscored) == len(task.episodes)
    if has_no_scores or not all(episode.error for episode in unscored):
        return math.nan
    seed_means = []
    for episodes in task.seeds.values():
        seed_means.append(math.fsum(episode.score or 0 for episode in episodes) / len(episodes))
    return math.fsum(seed_means) / len(seed_means)
