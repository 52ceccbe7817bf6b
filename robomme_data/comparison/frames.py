"""The tables of a comparison as DataFrames: success by task, suite and difficulty, and the differences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from robomme_data.comparison.evaluation import listed
from robomme_data.comparison.evaluators.robodojo import ROBODOJO
from robomme_data.comparison.runs import MEAN, Run, Task, grouped
from robomme_data.comparison.statistics import Contrast, Difference, holm, mean_over_seeds, success_interval

_SUCCESS = ["episodes", "success", "low", "high", "tasks", "seeds", "errors", "finished", "chance", "score"]
_DIFFERENCES = [
    *("run", "against", "task", "difference", "low", "high", "p_value", "paired"),
    *("p_uncorrected", "test", "pairs", "tasks", "episodes_needed"),
]
_DIFFICULTY_ORDER = {"easy": 0, "medium": 1, "hard": 2}


def by_task(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    rows = []
    for run in runs:
        for name, task in sorted(run.tasks.items(), key=lambda item: (item[1].suite, item[0])):
            rows.append({"run": run.name, "task": name, **_success([[task]], confidence)})
        mean = _success([list(run.tasks.values())], confidence)
        rows.append({"run": run.name, "task": MEAN, **mean, "finished": run.finished})
    return pd.DataFrame(rows, columns=["run", "task", *_SUCCESS])


def by_suite(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    rows = []
    for run in runs:
        suites = grouped((task for task in run.tasks.values() if task.suite), lambda task: task.suite)
        groups = {name: [suites[name]] for name in sorted(suites)}
        if len(suites) > 1 and any(task.benchmark == ROBODOJO for task in run.tasks.values()):
            groups["mean of suites"] = list(suites.values())  # its leaderboard's overall figure
        rows += [
            {"run": run.name, "suite": name, **_success(each, confidence)} for name, each in groups.items()
        ]
    return pd.DataFrame(rows, columns=["run", "suite", *_SUCCESS])


def by_difficulty(runs: Sequence[Run], confidence: float) -> pd.DataFrame:
    rows = []
    for run in runs:
        levels = {each.difficulty for task in run.tasks.values() for each in task.outcomes} - {""}
        for level in sorted(levels, key=lambda level: (_DIFFICULTY_ORDER.get(level, 3), level)):
            groups = {name: [part] for name, task in run.tasks.items() if (part := _at(task, level)).seeds}
            groups[MEAN] = [part for (part,) in groups.values()]
            for name, tasks in groups.items():
                rows.append(
                    {"run": run.name, "task": name, "difficulty": level, **_success([tasks], confidence)}
                )
    return pd.DataFrame(rows, columns=["run", "task", "difficulty", *_SUCCESS]).drop(columns="chance")


def _at(task: Task, difficulty: str) -> Task:
    return task.where(lambda outcome: outcome.difficulty == difficulty)


def _success(groups: Sequence[Sequence[Task]], confidence: float) -> dict[str, Any]:
    """The mean of the groups' means. A figure that one task lacks is left empty."""
    weighted = [(task, 1 / len(groups) / len(group)) for group in groups for task in group]
    tasks = [task for task, _ in weighted]
    interval = success_interval([(task.seeds, weight) for task, weight in weighted], confidence)
    has_one_scale = len({scale for task in tasks for scale in task.scales}) <= 1
    return {
        "episodes": sum(max(map(len, task.seeds.values())) for task in tasks),
        **dict(zip(("success", "low", "high"), map(float, interval), strict=True)),
        "tasks": len(tasks),
        "seeds": max(len(task.seeds) for task in tasks),
        "errors": sum(each.error for task in tasks for each in task.outcomes),
        "finished": all(task.finished for task in tasks),
        "chance": sum(
            weight * (math.nan if task.chance is None else task.chance) for task, weight in weighted
        ),
        "score": sum(weight * _score(task) for task, weight in weighted) if has_one_scale else math.nan,
    }


def _score(task: Task) -> float:
    return (
        mean_over_seeds(
            [(0 if each.error else math.nan) if each.score is None else each.score for each in outcomes]
            for outcomes in task.seeds.values()
        )
        if any(each.score is not None for each in task.outcomes)
        else math.nan
    )


def differences(
    pairs: Sequence[tuple[Run, Run]],
    order: Sequence[str],
    confidence: float,
    wanted: float,
    notices: list[str],
) -> pd.DataFrame:
    """`order` lists the tasks. `wanted` is the difference for which the episodes are counted."""
    rows = []
    for run, against in pairs:
        contrasts = dict(_contrasts(run, against, order, notices))
        if not contrasts:
            continue
        alpha = 1 - confidence
        found = {
            name: _difference([each], confidence, wanted, alpha / len(contrasts))
            for name, each in contrasts.items()
        }
        corrected = holm([each["p_uncorrected"] for each in found.values()])
        found[MEAN] = _difference(list(contrasts.values()), confidence, wanted, alpha)
        for (name, row), p_value in zip(
            found.items(), [*corrected, found[MEAN]["p_uncorrected"]], strict=True
        ):
            rows.append({"run": run.name, "against": against.name, "task": name, "p_value": p_value, **row})
    return pd.DataFrame(rows, columns=_DIFFERENCES)


def _difference(
    contrasts: Sequence[Contrast], confidence: float, wanted: float, alpha: float
) -> dict[str, Any]:
    difference = Difference(contrasts)
    return {
        **dict(zip(("difference", "low", "high"), map(float, difference.interval(confidence)), strict=True)),
        **dict(zip(("test", "p_uncorrected"), difference.test(), strict=True)),
        "paired": all(each.paired for each in contrasts),
        "pairs": sum(
            len({outcome.scene for outcomes in each.first.values() for outcome in outcomes})
            for each in contrasts
            if each.paired
        ),
        "tasks": len(contrasts),
        "episodes_needed": difference.episodes_needed(wanted, alpha),
    }


def _contrasts(
    run: Run, against: Run, order: Sequence[str], notices: list[str]
) -> Iterator[tuple[str, Contrast]]:
    """The tasks that both have. One is paired if most scenes of each run are also in the other."""
    lacking, trimmed, unpaired = [], [], []
    for name in order:
        first, second = run.tasks.get(name), against.tasks.get(name)
        if not (first and second) or _are_namesakes(first, second):
            lacking += [name] if first or second else []
            continue
        scenes = [_scenes(task) for task in (first, second)]
        shared = set.intersection(*({each for each in found if isinstance(each, str)} for found in scenes))
        sizes = f"{name} ({len(scenes[0])} and {len(scenes[1])} scenes, {len(shared)} known to be in both)"
        is_paired = 2 * len(shared) > max(map(len, scenes))
        if is_paired and scenes[0] != scenes[1]:
            trimmed.append(sizes)
            first, second = (task.where(lambda each: each.scene in shared) for task in (first, second))  # noqa: B023
        elif not is_paired:
            unpaired.append(sizes)
        yield name, Contrast(first.seeds, second.seeds, is_paired)

    for cases, text in (
        (lacking, "unequal task sets, so their means are not comparable. The differences leave out"),
        (trimmed, "unequal episode sets. The differences use only the scenes that are in both, for"),
        (unpaired, "unequal or unnamed episode sets, so the differences are not paired for"),
    ):
        if cases:
            notices.append(f"{run.name} and {against.name}: {text} {listed(cases)}.")


def _are_namesakes(first: Task, second: Task) -> bool:
    """RMBench and RoboDojo both have a swap_T."""
    return bool(first.benchmark and second.benchmark) and first.benchmark != second.benchmark


def _scenes(task: Task) -> set[str | int]:
    """An episode whose scene is unknown stands under its position, and matches nothing."""
    return {each.scene or index for outcomes in task.seeds.values() for index, each in enumerate(outcomes)}


def mismatches(runs: Sequence[Run]) -> Iterator[str]:
    """Notices of settings and scales that differ, within a run or between runs."""
    settings = {
        (key, value, run.name): None
        for run in runs
        for task in run.tasks.values()
        for key, value in sorted(task.settings)
    }
    for key, found in grouped(settings, lambda each: each[0]).items():
        by_run = grouped(found, lambda each: each[2])
        if len({value for _, value, _ in found}) > 1:
            cases = (
                f"{' and '.join(value for _, value, _ in each)} in {name}" for name, each in by_run.items()
            )
            yield f"The evaluations differ in {key}: {listed(cases)}."
    scales = grouped(
        (
            (scale, f"{run.name} {name}")
            for run in runs
            for name, task in run.tasks.items()
            for scale in sorted(task.scales)
        ),
        lambda each: each[0],
    )
    if len(scales) > 1:
        cases = (
            f"{'over 100' if math.isinf(top) else f'0-{top:g}'} in {listed(name for _, name in each)}"
            for top, each in scales.items()
        )
        yield f"Scores are on different scales, and no mean mixes them: {'; '.join(cases)}."
