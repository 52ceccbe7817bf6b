"""The `eval_info.json` of `lerobot-eval`, by task and, in lerobot 0.3, by episode."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import NOT_GIVEN, Episode, Origin, episodes_of_rate, grouped
from robomme_data.evaluation.comparison.readers.robomme import robomme_episode, robomme_origin, robomme_tasks
from robomme_data.evaluation.comparison.result_file import Count, ResultFile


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


def read_lerobot(file: ResultFile, content: Any) -> Iterator[Episode]:
    info = file.parse(_Info, content)
    if not info.per_task:
        origin = Origin(file, file.options.default_task or NOT_GIVEN)
        for number, episode in enumerate(info.per_episode):
            scene = "" if episode.seed is None else f"seed {episode.seed}"
            yield Episode(origin, episode.success, scene, str(number))
    for group, tasks in grouped(info.per_task, lambda task: task.task_group).items():
        if group in robomme_tasks():
            yield from _read_robomme(file, group, tasks)
            continue
        for task in tasks:
            origin = Origin(file, f"{group}/{task.task_id}", suite=group)
            for number, success in enumerate(task.metrics.successes):
                yield Episode(origin, success, number=str(number))


def _read_robomme(file: ResultFile, task: str, batches: list[_Task]) -> Iterator[Episode]:
    """There the group is the task, and `task_id` is the first episode of a batch of unknown size."""
    file.notice(
        "lerobot-eval keeps RoboMME's video demonstration from the policy, and by default stops at step 300"
    )
    origin = robomme_origin(file, task, demonstration="withheld")
    successes = [success for batch in batches for success in batch.metrics.successes]
    if all(len(batch.metrics.successes) == 1 for batch in batches):
        for batch in batches:
            yield robomme_episode(origin, batch.task_id, success=batch.metrics.successes[0])
    elif successes:
        if (file.options.episodes or 0) > len(successes):
            raise file.error(f"has {len(successes)} episodes, which is fewer than --episodes", task)
        # Episodes beyond eval.batch_size repeat, and the file does not show how many differ.
        yield from episodes_of_rate(origin, sum(successes) / len(successes))
