"""Read the `eval_info.json` of `lerobot-eval`.

today         {"per_task": [{"task_group": "libero_10", "task_id": 3, "metrics": {"successes": [true]}}]}
lerobot 0.3   {"per_episode": [{"success": true, "seed": 1000}]}
"""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import NOT_GIVEN, EvaluatedEpisode, Origin, expand_rate
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat, has_json_key
from robomme_data.evaluation.comparison.readers.robomme import (
    list_robomme_tasks,
    make_robomme_episode,
    make_robomme_origin,
)
from robomme_data.evaluation.comparison.result_file import EpisodeCount, ResultFile


class _EvalInfoMetrics(BaseModel):
    """The outcomes of one entry of `per_task`."""

    successes: list[bool]


class _EvalInfoTask(BaseModel):
    """One entry of `per_task`."""

    task_group: str
    task_id: EpisodeCount
    metrics: _EvalInfoMetrics


class _EvalInfoEpisode(BaseModel):
    """One entry of `per_episode`."""

    success: bool
    seed: int | None = None


class _EvalInfo(BaseModel):
    """The content of `eval_info.json`."""

    per_task: list[_EvalInfoTask] = []
    per_episode: list[_EvalInfoEpisode] = []


def _is_eval_info(content: Any) -> bool:
    return has_json_key(content, "per_task", list) or has_json_key(content, "per_episode", list)


def _read_eval_info(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    info = file.validate(_EvalInfo, content)
    if not info.per_task:
        yield from _read_episode_list(file, info.per_episode)
    for group, entries in group_by(info.per_task, lambda entry: entry.task_group).items():
        if group in list_robomme_tasks():
            yield from _read_robomme_task(file, group, entries)
        else:
            yield from _read_suite(file, group, entries)


def _read_episode_list(file: ResultFile, episodes: list[_EvalInfoEpisode]) -> Iterator[EvaluatedEpisode]:
    origin = Origin(file, file.options.default_task or NOT_GIVEN)
    for number, episode in enumerate(episodes):
        scene = "" if episode.seed is None else f"seed {episode.seed}"
        yield EvaluatedEpisode(origin, episode.success, scene, str(number))


def _read_suite(file: ResultFile, suite: str, tasks: list[_EvalInfoTask]) -> Iterator[EvaluatedEpisode]:
    for task in tasks:
        origin = Origin(file, f"{suite}/{task.task_id}", suite=suite)
        for number, success in enumerate(task.metrics.successes):
            yield EvaluatedEpisode(origin, success, number=str(number))


def _read_robomme_task(file: ResultFile, task: str, batches: list[_EvalInfoTask]) -> list[EvaluatedEpisode]:
    """Return the episodes of a RoboMME task.

    For RoboMME, `task_group` is the task, and `task_id` is the first episode of a batch of unknown size.
    """
    file.add_notice(
        "lerobot-eval hides RoboMME's video demonstration from the policy, and by default stops at step 300"
    )
    origin = make_robomme_origin(file, task, demonstration="withheld")
    if all(len(batch.metrics.successes) == 1 for batch in batches):
        return [
            make_robomme_episode(origin, batch.task_id, success=batch.metrics.successes[0])
            for batch in batches
        ]

    successes: list[bool] = []
    for batch in batches:
        successes += batch.metrics.successes
    if not successes:
        return []
    if file.options.episodes and file.options.episodes > len(successes):
        raise file.make_error(f"has {len(successes)} episodes, which is fewer than --episodes", task)
    # Episodes beyond `eval.batch_size` are repeats, and the file does not show how many episodes differ.
    return expand_rate(origin, sum(successes) / len(successes))


EVAL_INFO = ResultFormat(
    name="lerobot-eval", file_name="eval_info.json", recognises=_is_eval_info, read=_read_eval_info
)
