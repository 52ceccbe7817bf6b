"""A dataset's scoring, and what a policy earns by it that moves perfectly and remembers nothing."""

import math
from dataclasses import asdict, dataclass
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

from robomme_data.answers.requirements import not_applicable
from robomme_data.errors import plain_scalar, unknown_choice
from robomme_data.tasks.scoring import Scoring

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis


@dataclass(frozen=True)
class Baseline:
    success_rate: float
    mean_score: float
    score_std: float  # of one episode


@cache
def guessing_baseline(scoring: Scoring) -> Baseline | None:
    odds = scoring.guessing_odds()
    if not odds:
        return None
    mean = sum(score * chance for score, chance in odds.items())
    variance = sum((score - mean) ** 2 * chance for score, chance in odds.items())
    return Baseline(float(odds.get(scoring.scores[-1], 0)), mean, math.sqrt(variance))


def guessing_table(analysis: "Analysis") -> pd.DataFrame:
    baselines = {task: guessing_baseline(scoring) for task, scoring in _scorings(analysis).items()}
    rows = [{"task_name": task, **asdict(baseline)} for task, baseline in baselines.items() if baseline]
    if not rows:
        raise not_applicable(analysis, "no task spec has a [scoring.guesser]")
    return pd.DataFrame(rows)


def scoring_of(analysis: "Analysis", task: str | None) -> Scoring:
    scorings, task = _scorings(analysis), plain_scalar(task)
    if task is None and len(scorings) == 1:
        (task,) = scorings
    if not isinstance(task, str) or task not in scorings:
        raise unknown_choice("task", task, scorings)
    return scorings[task]


def _scorings(analysis: "Analysis") -> dict[str, Scoring]:
    scorings = {task: spec.scoring for task, spec in analysis.specs.items() if spec.scoring}
    if not scorings:
        raise not_applicable(analysis, "no task spec with a [scoring] says how an episode is scored")
    return scorings
