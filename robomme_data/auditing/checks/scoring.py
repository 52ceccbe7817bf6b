"""Scores: what guessing earns by a task's spec."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache

import pandas as pd
from scipy import stats

from robomme_data.answers.reader import AnalysisReader, not_applicable
from robomme_data.answers.task import MIN_SCENES, Task, classes_of, too_few_scenes
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.errors import plain_scalar, unknown_choice
from robomme_data.core.tasks.spec import Scoring, TaskSpec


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
    for answer in task.targets:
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
