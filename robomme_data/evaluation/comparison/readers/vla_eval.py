"""The `*_aggregate.json` of vla-eval, and the merged files of its releases before 0.1.0."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, FiniteFloat, model_validator

from robomme_data.evaluation.comparison.episodes import Episode, Origin
from robomme_data.evaluation.comparison.readers.robodojo import Detail, robodojo_episode, robodojo_origin
from robomme_data.evaluation.comparison.readers.robomme import (
    NO_SUBGOALS,
    SUBGOALS,
    robomme_episode,
    robomme_origin,
    robomme_tasks,
)
from robomme_data.evaluation.comparison.result_file import Count, ResultFile


class _Metrics(BaseModel):
    success: bool | None = None
    score: FiniteFloat | None = None
    layout_id: int | None = None


class _Episode(BaseModel):
    episode_id: int
    metrics: _Metrics = _Metrics()
    failure_reason: str | None = None
    episode_idx: int | None = None  # starts again where the benchmark runs out of scenes
    seed: int | None = None
    suite: str = ""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, episode: Any) -> Any:
        """Before 0.1.0 the success stood outside `metrics`, and an id read `TASK_ep7`."""
        if not isinstance(episode, dict):
            return episode
        upgraded = {"metrics": {"success": episode.get("success")}, **episode}
        if isinstance(episode.get("episode_id"), str):
            upgraded["episode_id"] = re.sub(r".*_ep", "", episode["episode_id"])
        return upgraded

    @property
    def number(self) -> int:
        return self.episode_id if self.episode_idx is None else self.episode_idx

    @property
    def success(self) -> bool:
        return bool(self.metrics.success)

    @property
    def error(self) -> bool:
        return bool(self.failure_reason)


class _Task(BaseModel):
    task: str
    episodes: list[_Episode]


class _Parameters(BaseModel):
    dataset: str = "test"
    seed: int | None = None
    env_config: str = "arx_x5"
    task_config: str | None = None
    action_space: str | None = None
    max_steps: int | None = None
    send_subgoal: bool = False
    suite: str | None = None


class _Config(BaseModel):
    benchmark: str = ""
    episodes_per_task: Count = 0
    max_steps: int | None = None
    params: _Parameters = _Parameters()


class _Merge(BaseModel):
    shards_missing: list[int] = []


class _Aggregate(BaseModel):
    tasks: list[_Task]
    benchmark: str = ""
    mode: str | None = None
    partial: bool = False
    config: _Config = _Config()
    merge_info: _Merge = _Merge()

    def complete(self, origin: Origin) -> Origin:
        """Add what the file says about every benchmark."""
        parameters = self.config.params
        setting = {
            "environment": self.config.benchmark.rpartition(":")[2],
            "suite": parameters.suite,
            "mode": self.mode,
            "max_steps": self.config.max_steps or parameters.max_steps,
            "action_space": parameters.action_space,
        }
        return replace(
            origin,
            setting={**origin.setting, **{key: str(value) for key, value in setting.items() if value}},
            expected=self.config.episodes_per_task,
            finished=not (self.partial or self.merge_info.shards_missing),
        )


def read_vla_eval(file: ResultFile, content: Any) -> Iterator[Episode]:
    """Scenes are named as the benchmark's own evaluator has them, so that the two can be paired."""
    aggregate = file.parse(_Aggregate, content)
    is_robodojo = "robodojo" in f"{aggregate.benchmark} {aggregate.config.benchmark}".lower()
    for task in aggregate.tasks:
        for episode in task.episodes:
            if episode.metrics.success is None and not episode.error:
                cause = f"episode {episode.episode_id} has neither metrics.success nor a failure_reason"
                raise file.error(cause, task.task)
            if episode.success and episode.error:
                cause = f"episode {episode.episode_id} is a success, and also has a failure_reason"
                raise file.error(cause, task.task)
        if is_robodojo:
            yield from _read_robodojo(file, aggregate, task)
        elif task.task in robomme_tasks():
            yield from _read_robomme(file, aggregate, task)
        elif task.episodes:
            yield from _read_other(file, aggregate, task)


def _read_robodojo(file: ResultFile, aggregate: _Aggregate, task: _Task) -> Iterator[Episode]:
    parameters = aggregate.config.params
    origin = robodojo_origin(file, task.task, parameters.env_config, str(parameters.seed or 0))
    origin = aggregate.complete(origin)
    for each in task.episodes:
        detail = file.parse(Detail, {**dict(each.metrics), "success": each.success})
        yield robodojo_episode(origin, task.task, each.episode_id, detail)._replace(error=each.error)


def _read_robomme(file: ResultFile, aggregate: _Aggregate, task: _Task) -> Iterator[Episode]:
    parameters = aggregate.config.params
    origin = aggregate.complete(robomme_origin(file, task.task, split=parameters.dataset))
    run = {**origin.run, SUBGOALS: "oracle" if parameters.send_subgoal else NO_SUBGOALS}
    origin = replace(origin, run=run, seed=_seed_of(parameters))
    for each in task.episodes:
        yield robomme_episode(origin, each.number, success=each.success, error=each.error)


def _read_other(file: ResultFile, aggregate: _Aggregate, task: _Task) -> Iterator[Episode]:
    parameters = aggregate.config.params
    config, seed = {"task_config": parameters.task_config or ""}, _seed_of(parameters)
    origin = aggregate.complete(Origin(file, task.task, config, config, seed, suite=task.episodes[0].suite))
    is_numbered = len({each.episode_id for each in task.episodes}) == len(task.episodes)
    for each in task.episodes:
        numbered = f"{aggregate.benchmark} {seed} episode {each.number}" if is_numbered else ""
        scene = numbered if each.seed is None else f"seed {each.seed}"
        yield Episode(origin, each.success, scene, str(each.episode_id), each.error, each.metrics.score)


def _seed_of(parameters: _Parameters) -> str:
    return "" if parameters.seed is None else f"seed {parameters.seed}"
