"""The guessing check, which reports what a policy earns with perfect motion and no memory. It never fails."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import pandas as pd
from scipy import stats

from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import MIN_SCENES, AnswerValues, AuditedTask, describe_too_few_scenes
from robomme_data.core.tasks.spec import TaskSpec


@dataclass(frozen=True)
class _GuessingResult:
    """What guessing earns in one episode. The scores are NaN if the spec has no guesser."""

    success_rate: float
    mean_score: float = math.nan
    score_std: float = math.nan


def check_guessing(report: DatasetReport, task: AuditedTask) -> None:
    """Add the spec's chance rate. If it has none, add how often each answer's most common value is right."""
    result = _compute_guessing_result(task.spec)
    if result is None:
        task.require_answers()
        for answer in task.targets:
            outcome, detail = _judge_most_common_value(task, answer)
            report.add("guessing", outcome, detail, subject=answer.name)
        return
    report.tables["guessing"] = build_guessing_table({task.name: task.spec})
    detail = f"perfect motion without memory succeeds {result.success_rate:.1%} of the time"
    if not math.isnan(result.mean_score):
        detail += f" and scores {result.mean_score:.1f}"
    report.add("guessing", CheckOutcome.INFO, detail)


def build_guessing_table(specs: Mapping[str, TaskSpec]) -> pd.DataFrame:
    """Return a row for each task whose spec has a chance rate."""
    rows = []
    for task_name, spec in specs.items():
        if result := _compute_guessing_result(spec):
            rows.append({"task_name": task_name, **asdict(result)})
    return pd.DataFrame(rows)


def _compute_guessing_result(spec: TaskSpec) -> _GuessingResult | None:
    if spec.chance_rate is None:
        return None
    odds = spec.scoring.compute_guessing_odds() if spec.scoring else {}
    if not odds:
        return _GuessingResult(spec.chance_rate)
    mean = sum(score * probability for score, probability in odds.items())
    variance = sum((score - mean) ** 2 * probability for score, probability in odds.items())
    return _GuessingResult(spec.chance_rate, mean, math.sqrt(variance))


def _judge_most_common_value(task: AuditedTask, answer: AnswerValues) -> tuple[CheckOutcome, str]:
    if answer.is_meant_to_show_in("instruction"):
        return CheckOutcome.INFO, "the instruction gives this answer"
    values = task.list_scene_values(answer)
    scene_count = len(values)
    if scene_count < MIN_SCENES:
        return CheckOutcome.UNDECIDED, describe_too_few_scenes(scene_count)
    hits = max(Counter(values).values())
    low, high = stats.binomtest(hits, scene_count).proportion_ci()
    share = f"{hits / scene_count:.0%} of {scene_count} scenes (95% interval {low:.0%} to {high:.0%})"
    return CheckOutcome.INFO, f"the most common value is right in {share}"
