"""Build the DataFrame of differences between runs. A difference is tested only if the settings agree."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.core.p_values import holm_correct
from robomme_data.evaluation.comparison.notices import NoticeCollector, list_names
from robomme_data.evaluation.comparison.runs import MEAN, RunResults, TaskResults, find_shared_tasks
from robomme_data.evaluation.comparison.statistics.difference import SuccessDifference, TaskContrast
from robomme_data.evaluation.comparison.statistics.weights import WeightedTask, compute_mean_success

_COLUMNS = [
    "run",
    "against",
    "task",
    "difference",
    "low",
    "high",
    "p_value",
    "paired",
    "p_uncorrected",
    "test",
    "pairs",
    "tasks",
    "episodes_needed",
    "untested",
]


class DifferenceOptions(NamedTuple):
    """The user's choices for the table of differences.

    Attributes:
        confidence: The level of the intervals.
        difference_to_find: The difference in success for which `episodes_needed` is computed.
        settings_that_may_differ: The settings that do not prevent a test when they differ.
    """

    confidence: float
    difference_to_find: float
    settings_that_may_differ: Collection[str]


class _MatchedTask(NamedTuple):
    """The episodes of one task that are compared, and the reason if their difference gets no test."""

    contrast: TaskContrast
    why_untested: str = ""


def tabulate_differences(
    run_pairs: Sequence[tuple[RunResults, RunResults]], options: DifferenceOptions, notices: list[str]
) -> pd.DataFrame:
    """Return, for each pair of runs, a row for each task that both have and one for their mean."""
    rows = []
    for run, against in run_pairs:
        collector = NoticeCollector()
        matches = _match_tasks(run, against, options, collector)
        notices += collector.format(f"{run.name} and {against.name}")
        for task, figures in _compute_rows(matches, options).items():
            rows.append({"run": run.name, "against": against.name, "task": task, **figures})
    return pd.DataFrame(rows, columns=_COLUMNS)


def _match_tasks(
    run: RunResults, against: RunResults, options: DifferenceOptions, notices: NoticeCollector
) -> dict[str, _MatchedTask]:
    shared_tasks = find_shared_tasks([run.tasks, against.tasks])
    for name in run.tasks:
        if name in against.tasks and name not in shared_tasks:
            notices.add("tasks of different benchmarks are not compared", name)
    return {
        name: _match_task(name, run.tasks[name], against.tasks[name], options, notices)
        for name in shared_tasks
    }


def _match_task(
    name: str, first: TaskResults, second: TaskResults, options: DifferenceOptions, notices: NoticeCollector
) -> _MatchedTask:
    all_episodes = TaskContrast(first.seeds, second.seeds, is_paired=False)
    unfair_settings = _find_unfair_settings(name, first, second, options, notices)
    if unfair_settings:
        return _MatchedTask(all_episodes, why_untested=f"unlike {' and '.join(unfair_settings)}")
    if not (first.has_episode_count and second.has_episode_count):
        return _MatchedTask(all_episodes, why_untested="no count of episodes")

    contrast = _choose_episodes(name, first, second, notices)
    if not (contrast.first and contrast.second):
        return _MatchedTask(all_episodes, why_untested="only errors")
    return _MatchedTask(contrast)


def _find_unfair_settings(
    name: str, first: TaskResults, second: TaskResults, options: DifferenceOptions, notices: NoticeCollector
) -> list[str]:
    """Return the settings in which the runs differ, without those that the user allows to differ."""
    unfair_settings = []
    for setting, first_value in first.setting.items():
        if setting not in second.setting or second.setting[setting] == first_value:
            continue
        values = f"{setting} is {first_value} and {second.setting[setting]}"
        if setting in options.settings_that_may_differ:
            notices.add(f"{values}, and that is part of the difference in", name)
        else:
            notices.add(f"{values}, so without --across {setting} there is no test in", name)
            unfair_settings.append(setting)
    return unfair_settings


def _choose_episodes(
    name: str, first: TaskResults, second: TaskResults, notices: NoticeCollector
) -> TaskContrast:
    """Return the episodes to test, without errors. They are paired if most scenes of each run are shared."""
    first_scenes = _list_scenes(first)
    second_scenes = _list_scenes(second)
    shared_scenes = {scene for scene in first_scenes & second_scenes if isinstance(scene, str)}
    counts = f"{len(first_scenes)} and {len(second_scenes)} scenes, {len(shared_scenes)} known to be in both"

    can_pair = len(shared_scenes) > max(len(first_scenes), len(second_scenes)) / 2
    if not can_pair:
        statement = "the scenes differ or have no names, so the differences are not paired for"
        notices.add(statement, f"{name} ({counts})")
        return TaskContrast(first.drop_errors().seeds, second.drop_errors().seeds, is_paired=False)

    if first_scenes != second_scenes:
        notices.add("the differences use only the scenes that are in both, for", f"{name} ({counts})")
    # An error in either run removes the scene from both.
    scenes_with_errors = {episode.scene for episode in first.episodes + second.episodes if episode.error}
    paired_scenes = shared_scenes - scenes_with_errors
    first = first.select(lambda episode: episode.scene in paired_scenes)
    second = second.select(lambda episode: episode.scene in paired_scenes)
    return TaskContrast(first.seeds, second.seeds, is_paired=True)


def _list_scenes(task: TaskResults) -> set[str | int]:
    """Return the name of each scene. A scene without a name is listed by its position, so that it counts."""
    scenes: set[str | int] = set()
    for episodes in task.seeds.values():
        scenes.update(episode.scene or position for position, episode in enumerate(episodes))
    return scenes


def _compute_rows(matches: dict[str, _MatchedTask], options: DifferenceOptions) -> dict[str, dict[str, Any]]:
    """Return the figures of each task and their mean. The mean is a separate test, and is not corrected."""
    if not matches:
        return {}
    alpha = 1 - options.confidence
    tested_tasks = [name for name, match in matches.items() if not match.why_untested]
    alpha_per_task = alpha / max(len(tested_tasks), 1)
    rows = {name: _compute_figures([match], options, alpha_per_task) for name, match in matches.items()}

    corrected = holm_correct([rows[name]["p_uncorrected"] for name in tested_tasks])
    for name, p_value in zip(tested_tasks, corrected, strict=True):
        rows[name]["p_value"] = p_value
    rows[MEAN] = _compute_figures(list(matches.values()), options, alpha)
    return rows


def _compute_figures(
    matches: Sequence[_MatchedTask], options: DifferenceOptions, alpha: float
) -> dict[str, Any]:
    contrasts = [match.contrast for match in matches]
    why_untested = list_names(match.why_untested for match in matches if match.why_untested)
    if why_untested:
        return _compute_untested_figures(contrasts, why_untested)

    difference = SuccessDifference(contrasts)
    estimate = difference.estimate(options.confidence)
    significance = difference.test()
    return {
        "difference": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "test": significance.test,
        "p_value": significance.p_value,
        "p_uncorrected": significance.p_value,
        "paired": all(contrast.is_paired for contrast in contrasts),
        "pairs": sum(map(_count_pairs, contrasts)),
        "tasks": len(contrasts),
        "episodes_needed": difference.count_episodes_needed(options.difference_to_find, alpha),
        "untested": "",
    }


def _compute_untested_figures(contrasts: Sequence[TaskContrast], why_untested: str) -> dict[str, Any]:
    first = compute_mean_success([WeightedTask(contrast.first, weight=1) for contrast in contrasts])
    second = compute_mean_success([WeightedTask(contrast.second, weight=1) for contrast in contrasts])
    return {
        "difference": first - second,
        "test": "none",
        "paired": False,
        "pairs": 0,
        "tasks": len(contrasts),
        "untested": why_untested,
    }


def _count_pairs(contrast: TaskContrast) -> int:
    if not contrast.is_paired:
        return 0
    episodes = chain.from_iterable(contrast.first.values())
    return len({episode.scene for episode in episodes})
