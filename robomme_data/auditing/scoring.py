"""Scores: what guessing earns by a task's spec, and a policy's evaluation results measured against that."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from robomme_data.answers.reader import AnalysisReader, not_applicable
from robomme_data.answers.task import MIN_SCENES, Task, classes_of, too_few_scenes
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.comparison.results_table import NOT_GIVEN, RUN_SEED, episode_table
from robomme_data.comparison.rows import (
    CUE_ORDER,
    FILE,
    RUN_COLUMNS,
    SCORE,
    SUCCESS,
    SUITE,
    TASK,
    read_rows,
    read_text,
)
from robomme_data.errors import plain_scalar, unknown_choice
from robomme_data.tasks.spec import Scoring, TaskSpec, built_in_specs

_COLUMNS = (
    *("by", "group", "n", "success_rate", "success_low", "success_high", "chance_success", "p_value"),
    *("mean_score", "score_low", "score_high", "chance_score"),
)
_RUN_KEYS = (FILE, *RUN_COLUMNS, RUN_SEED)  # rows that differ in any of these are summarised apart


def check_guessing(report: DatasetReport, task: Task) -> None:
    if task.spec.chance_rate is not None:
        table = report.tables["guessing"] = _guessing_rows({task.name: task.spec})
        rate, score = table.loc[0, ["success_rate", "mean_score"]]
        scores = "" if pd.isna(score) else f" and scores {score:.1f}"
        report.add(
            "guessing", Outcome.INFO, f"perfect motion without memory succeeds {rate:.1%} of the time{scores}"
        )
        return
    task.require_answers()
    for answer in [*task.orders, *task.answers]:
        values = classes_of(task.in_scenes(answer), answer.rule.kind)
        if answer.intends("instruction"):
            report.add("guessing", Outcome.INFO, "the instruction gives it", subject=answer.name)
        elif len(values) < MIN_SCENES:
            report.add("guessing", Outcome.UNDECIDED, too_few_scenes(len(values)), subject=answer.name)
        else:
            most = max(Counter(values).values())
            low, high = stats.binomtest(most, len(values)).proportion_ci()
            share = f"{most / len(values):.0%} of {len(values)} scenes (95% interval {low:.0%} to {high:.0%})"
            report.add(
                "guessing", Outcome.INFO, f"the most common value is right in {share}", subject=answer.name
            )


@dataclass(frozen=True)
class _Baseline:
    """What a policy earns that moves perfectly and remembers nothing."""

    success_rate: float
    mean_score: float
    score_std: float  # of one episode


@cache
def _guessing_baseline(scoring: Scoring) -> _Baseline | None:
    odds = scoring.guessing_odds()
    if not odds:
        return None
    mean = sum(score * chance for score, chance in odds.items())
    variance = sum((score - mean) ** 2 * chance for score, chance in odds.items())
    return _Baseline(float(odds.get(scoring.scores[-1], 0)), mean, math.sqrt(variance))


def guessing_table(analysis: AnalysisReader) -> pd.DataFrame:
    table = _guessing_rows(analysis.specs)
    if table.empty:
        raise not_applicable(
            analysis, "no task spec with a [scoring.guesser] or a chance says what guessing earns"
        )
    return table


def _guessing_rows(specs: Mapping[str, TaskSpec]) -> pd.DataFrame:
    rows = []
    for task, spec in specs.items():
        if spec.chance_rate is not None:
            baseline = spec.scoring and _guessing_baseline(spec.scoring)
            rows.append(
                {"task_name": task, **asdict(baseline or _Baseline(spec.chance_rate, math.nan, math.nan))}
            )
    return pd.DataFrame(rows)


def scoring_of(analysis: AnalysisReader, task: str | None) -> Scoring:
    scorings, task = _scorings(analysis), plain_scalar(task)
    if task is None and len(scorings) == 1:
        (task,) = scorings
    if not isinstance(task, str) or task not in scorings:
        raise unknown_choice("task", task, scorings)
    return scorings[task]


def _scorings(analysis: AnalysisReader) -> dict[str, Scoring]:
    scorings = {task: spec.scoring for task, spec in analysis.specs.items() if spec.scoring}
    if not scorings:
        raise not_applicable(analysis, "no task spec with a [scoring] says how an episode is scored")
    return scorings


def results_table(
    paths: Sequence[Path], analyses: Sequence[AnalysisReader], confidence: float
) -> pd.DataFrame:
    """The datasets supply their specs, and the task of a file that names none.

    Files, policies and runs are summarised apart, under leading columns that exist only where they differ.
    """
    specs = [*built_in_specs().values(), *(spec for each in analyses for spec in each.specs.values())]
    known = {spec.name.casefold(): spec for spec in specs}
    own_tasks = {task for each in analyses for task in each.episodes["task_name"]}
    default_task = own_tasks.pop() if len(own_tasks) == 1 else ""
    files = [
        episode_table(read_rows(path, read_text(path)), known, default_task) for path in dict.fromkeys(paths)
    ]
    episodes = pd.concat(files, ignore_index=True)
    summaries = [
        dict(zip(_RUN_KEYS, names, strict=True)) | summary
        for names, run in episodes.groupby(list(_RUN_KEYS), sort=False)
        for summary in _summaries(run, confidence)
    ]
    differing = [key for key in _RUN_KEYS if episodes[key].nunique() > 1]
    return pd.DataFrame(summaries, columns=[*differing, *_COLUMNS])


def _summaries(run: pd.DataFrame, confidence: float) -> Iterator[dict[str, Any]]:
    if run[SCORE].notna().all() and not _has_one_scale(run):
        warnings.warn(
            f"{run[FILE].iloc[0]}: the tasks' scores may be on different scales, so no mean mixes them.",
            stacklevel=1,
        )
    yield {"by": "all", "group": "all", **_summary(run, confidence)}
    for column in (TASK, SUITE, CUE_ORDER):
        if (run[column] != NOT_GIVEN).any():
            for name, group in run.groupby(column):
                yield {"by": column, "group": name, **_summary(group, confidence)}


def _summary(episodes: pd.DataFrame, confidence: float) -> dict[str, Any]:
    """A figure is left empty unless every episode of the group gives it."""
    count = len(episodes)
    baselines = {scoring and _guessing_baseline(scoring) for scoring in episodes["scoring"]}
    baseline = baselines.pop() if len(baselines) == 1 else None
    summary: dict[str, Any] = {"n": count}
    if baseline:
        summary |= {"chance_success": baseline.success_rate, "chance_score": baseline.mean_score}
    if episodes[SUCCESS].notna().all():
        successes = int(episodes[SUCCESS].sum())
        low, high = stats.binomtest(successes, count).proportion_ci(confidence)
        summary |= {"success_rate": successes / count, "success_low": low, "success_high": high}
        if baseline:
            summary["p_value"] = stats.binom.sf(successes - 1, count, baseline.success_rate)
    if episodes[SCORE].notna().all() and _has_one_scale(episodes):
        scores = episodes[SCORE].to_numpy()
        summary["mean_score"] = scores.mean()
        if np.ptp(scores):  # equal scores say nothing of the spread
            low, high = stats.t.interval(confidence, count - 1, scores.mean(), stats.sem(scores))
            if episodes["top_score"].notna().all():
                low, high = max(low, 0), min(high, episodes["top_score"].max())
            summary |= {"score_low": low, "score_high": high}
    return summary


def _has_one_scale(episodes: pd.DataFrame) -> bool:
    """A task's scale is the top of its ladder. Without one it is the highest score, and at least 1."""
    tops = episodes["top_score"].fillna(episodes[SCORE].clip(lower=1))
    return bool(tops.groupby(episodes[TASK]).max().nunique() == 1)
