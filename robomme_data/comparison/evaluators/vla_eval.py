"""The `*_aggregate.json` of vla-eval."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, FiniteFloat

from robomme_data.comparison.evaluation import Count, Evaluation, Outcome, ResultFile
from robomme_data.comparison.evaluators.robodojo import Detail, robodojo_evaluation
from robomme_data.comparison.evaluators.robomme import ROBOMME, robomme_outcome, robomme_tasks
from robomme_data.errors import DataError, Problem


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

    @property
    def number(self) -> int:
        return self.episode_id if self.episode_idx is None else self.episode_idx

    @property
    def success(self) -> bool:
        return bool(self.metrics.success)

    @property
    def error(self) -> bool:
        return bool(self.failure_reason)

    @property
    def score(self) -> float | None:
        return self.metrics.score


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


class _Config(BaseModel):
    benchmark: str = ""
    episodes_per_task: Count = 0
    max_steps: int | None = None
    params: _Parameters = _Parameters()


class _Aggregate(BaseModel):
    tasks: list[_Task]
    benchmark: str = ""
    mode: str | None = None
    partial: bool = False
    config: _Config = _Config()


def read_vla_eval(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    aggregate = file.parse(_Aggregate, content)
    config, parameters = aggregate.config, aggregate.config.params
    settings = {
        "mode": aggregate.mode,
        "max_steps": config.max_steps or parameters.max_steps,
        "action_space": parameters.action_space,
    }
    for task in aggregate.tasks:
        for episode in task.episodes:
            if episode.metrics.success is None and not episode.error:
                cause = f"episode {episode.episode_id} has neither metrics.success nor a failure_reason"
                raise DataError(Problem(file.path, cause, task.task))
        evaluation = _evaluation(file, aggregate, task)
        yield replace(
            evaluation,
            settings={**evaluation.settings, **settings},
            expected=config.episodes_per_task,
            finished=not aggregate.partial,
        )


def _evaluation(file: ResultFile, aggregate: _Aggregate, task: _Task) -> Evaluation:
    """Scenes are named as the benchmark's own evaluator has them, so that the two can be paired."""
    parameters, episodes = aggregate.config.params, task.episodes
    if "robodojo" in f"{aggregate.benchmark} {aggregate.config.benchmark}".lower():
        metrics = file.parse(
            list[Detail], [{**dict(each.metrics), "success": each.success} for each in episodes]
        )
        details = [(detail, each.error) for detail, each in zip(metrics, episodes, strict=True)]
        return robodojo_evaluation(task.task, details, parameters.env_config, str(parameters.seed or 0))

    seed = "" if parameters.seed is None else f"seed {parameters.seed}"
    if task.task in robomme_tasks():
        split = parameters.dataset
        outcomes = [
            robomme_outcome(each.number, success=each.success, error=each.error, split=split)
            for each in episodes
        ]
        subgoals = "oracle" if parameters.send_subgoal else "no subgoals"
        variant = {"benchmark": ROBOMME, "subgoals": subgoals}
        return Evaluation(
            task.task, outcomes, seed=seed, variant=variant, settings={"dataset": split, "subgoals": subgoals}
        )

    is_numbered = len({each.episode_id for each in episodes}) == len(episodes)
    outcomes = []
    for each in episodes:
        numbered = f"{aggregate.benchmark} {seed} episode {each.number}" if is_numbered else ""
        scene = numbered if each.seed is None else f"seed {each.seed}"
        outcomes.append(Outcome(each.success, scene, each.error, each.score))
    config = {"config": parameters.task_config or ""}
    suite = episodes[0].suite if episodes else ""
    return Evaluation(task.task, outcomes, suite=suite, seed=seed, variant=config, settings=config)
