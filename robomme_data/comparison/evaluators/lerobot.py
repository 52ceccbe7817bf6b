"""The `eval_info.json` of `lerobot-eval`, by task and, in lerobot 0.3, by episode."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from robomme_data.comparison.evaluation import Count, Evaluation, Outcome, ResultFile
from robomme_data.comparison.evaluators.robomme import ROBOMME, robomme_outcome, robomme_tasks
from robomme_data.comparison.results_table import NOT_GIVEN


class _Metrics(BaseModel):
    successes: list[bool]


class _Task(BaseModel):
    task_group: str
    task_id: Count
    metrics: _Metrics


class _Episode(BaseModel):
    success: bool
    seed: int | None = None


class _Info(BaseModel):
    per_task: list[_Task] = []
    per_episode: list[_Episode] = []


def read_lerobot(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    info = file.parse(_Info, content)
    if info.per_episode and not info.per_task:
        scenes = ["" if each.seed is None else f"seed {each.seed}" for each in info.per_episode]
        yield Evaluation(NOT_GIVEN, list(map(Outcome, (each.success for each in info.per_episode), scenes)))

    robomme = defaultdict[str, list[_Task]](list)
    for task in info.per_task:
        if task.task_group in robomme_tasks():
            robomme[task.task_group].append(task)
        else:
            outcomes = list(map(Outcome, task.metrics.successes))
            yield Evaluation(f"{task.task_group}/{task.task_id}", outcomes, suite=task.task_group)
    if robomme:
        yield from _robomme_evaluations(file, robomme)


def _robomme_evaluations(file: ResultFile, tasks: dict[str, list[_Task]]) -> Iterator[Evaluation]:
    """There the group is the task, and `task_id` is the first episode of a batch of unknown size."""
    file.notice(
        "lerobot-eval keeps RoboMME's video demonstration from the policy, and by default stops at step 300"
    )
    is_numbered = all(len(each.metrics.successes) == 1 for batches in tasks.values() for each in batches)
    if not is_numbered:
        file.notice(
            "does not say which episodes were played. Beyond eval.batch_size they repeat, "
            "and then the intervals are too narrow"
        )
    for name, batches in tasks.items():
        outcomes = [
            robomme_outcome(batch.task_id, success=success) if is_numbered else Outcome(success)
            for batch in batches
            for success in batch.metrics.successes
        ]
        yield Evaluation(name, outcomes, variant={"benchmark": ROBOMME})
