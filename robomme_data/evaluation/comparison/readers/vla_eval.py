"""Read vla-eval's `*_aggregate.json`, and the merged files of its releases before 0.1.0.

    {"benchmark": "RoboMME", "config": {...},
     "tasks": [{"task": "BinFill", "episodes": [{"episode_id": 0, "metrics": {"success": true}}]}]}

vla-eval runs several benchmarks. Scenes get the names that the reader of the benchmark's own evaluator gives
them, so that the results of the two evaluators can be paired.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, FiniteFloat, model_validator

from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat, has_json_key
from robomme_data.evaluation.comparison.readers.robodojo import (
    RoboDojoOutcome,
    make_robodojo_episode,
    make_robodojo_origin,
)
from robomme_data.evaluation.comparison.readers.robomme import (
    NO_SUBGOALS,
    SUBGOALS,
    list_robomme_tasks,
    make_robomme_episode,
    make_robomme_origin,
)
from robomme_data.evaluation.comparison.result_file import EpisodeCount, ResultFile


class _VlaEvalMetrics(BaseModel):
    """The outcome of one episode."""

    success: bool | None = None
    score: FiniteFloat | None = None
    layout_id: int | None = None


class _VlaEvalEpisode(BaseModel):
    """One episode of a task."""

    episode_id: int
    metrics: _VlaEvalMetrics = _VlaEvalMetrics()
    failure_reason: str | None = None
    episode_idx: int | None = None  # This starts again at 0 after the benchmark's last scene.
    seed: int | None = None
    suite: str = ""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, episode: Any) -> Any:
        """Read an episode from before 0.1.0, with its success outside `metrics` and an id like `lift_ep7`."""
        if not isinstance(episode, dict):
            return episode
        upgraded = {"metrics": {"success": episode.get("success")}, **episode}
        if isinstance(episode.get("episode_id"), str):
            upgraded["episode_id"] = re.sub(r".*_ep", "", episode["episode_id"])
        return upgraded

    @property
    def scene_number(self) -> int:
        """The number that the benchmark has for the episode's scene."""
        return self.episode_id if self.episode_idx is None else self.episode_idx

    @property
    def is_success(self) -> bool:
        """Whether the policy solved the task."""
        return bool(self.metrics.success)

    @property
    def is_error(self) -> bool:
        """Whether the evaluation itself failed."""
        return bool(self.failure_reason)


class _VlaEvalTask(BaseModel):
    """One task, with its episodes."""

    task: str
    episodes: list[_VlaEvalEpisode]


class _VlaEvalParameters(BaseModel):
    """The arguments of the benchmark's adapter."""

    dataset: str = "test"
    seed: int | None = None
    env_config: str = "arx_x5"
    task_config: str | None = None
    action_space: str | None = None
    max_steps: int | None = None
    send_subgoal: bool = False
    suite: str | None = None

    @property
    def seed_label(self) -> str:
        """The seed of the whole evaluation, as `Origin.seed` holds it."""
        return "" if self.seed is None else f"seed {self.seed}"


class _VlaEvalConfig(BaseModel):
    """The configuration of the evaluation."""

    benchmark: str = ""  # This is the adapter, as "module:Class".
    episodes_per_task: EpisodeCount = 0
    max_steps: int | None = None
    params: _VlaEvalParameters = _VlaEvalParameters()


class _VlaEvalMergeInfo(BaseModel):
    """What vla-eval noted when it merged the shards of an evaluation."""

    shards_missing: list[int] = []


class _VlaEvalAggregate(BaseModel):
    """The content of the whole file."""

    tasks: list[_VlaEvalTask]
    benchmark: str = ""
    mode: str | None = None
    partial: bool = False
    config: _VlaEvalConfig = _VlaEvalConfig()
    merge_info: _VlaEvalMergeInfo = _VlaEvalMergeInfo()


def _is_aggregate(content: Any) -> bool:
    return has_json_key(content, "tasks") and ("benchmark" in content or "harness_version" in content)


def _read_aggregate(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    aggregate = file.validate(_VlaEvalAggregate, content)
    is_robodojo = "robodojo" in f"{aggregate.benchmark} {aggregate.config.benchmark}".lower()
    for task in aggregate.tasks:
        _require_clear_outcomes(file, task)
        if is_robodojo:
            yield from _read_robodojo_task(file, aggregate, task)
        elif task.task in list_robomme_tasks():
            yield from _read_robomme_task(file, aggregate, task)
        elif task.episodes:
            yield from _read_other_task(file, aggregate, task)


def _require_clear_outcomes(file: ResultFile, task: _VlaEvalTask) -> None:
    for episode in task.episodes:
        if episode.metrics.success is None and not episode.is_error:
            cause = f"episode {episode.episode_id} has neither metrics.success nor a failure_reason"
            raise file.make_error(cause, task.task)
        if episode.is_success and episode.is_error:
            cause = f"episode {episode.episode_id} is a success, and also has a failure_reason"
            raise file.make_error(cause, task.task)


def _read_robodojo_task(
    file: ResultFile, aggregate: _VlaEvalAggregate, task: _VlaEvalTask
) -> Iterator[EvaluatedEpisode]:
    parameters = aggregate.config.params
    origin = make_robodojo_origin(file, task.task, parameters.env_config, seed=str(parameters.seed or 0))
    origin = _add_common_facts(origin, aggregate)
    for episode in task.episodes:
        outcome = file.validate(RoboDojoOutcome, {**dict(episode.metrics), "success": episode.is_success})
        evaluated = make_robodojo_episode(origin, task.task, episode.episode_id, outcome)
        yield replace(evaluated, error=episode.is_error)


def _read_robomme_task(
    file: ResultFile, aggregate: _VlaEvalAggregate, task: _VlaEvalTask
) -> Iterator[EvaluatedEpisode]:
    parameters = aggregate.config.params
    origin = _add_common_facts(make_robomme_origin(file, task.task, split=parameters.dataset), aggregate)
    subgoals = "oracle" if parameters.send_subgoal else NO_SUBGOALS
    origin = replace(origin, run_labels={**origin.run_labels, SUBGOALS: subgoals}, seed=parameters.seed_label)
    for episode in task.episodes:
        yield make_robomme_episode(
            origin, episode.scene_number, success=episode.is_success, error=episode.is_error
        )


def _read_other_task(
    file: ResultFile, aggregate: _VlaEvalAggregate, task: _VlaEvalTask
) -> Iterator[EvaluatedEpisode]:
    parameters = aggregate.config.params
    setting = {"task_config": parameters.task_config or ""}
    origin = Origin(
        file,
        task.task,
        run_labels=setting,
        setting=setting,
        seed=parameters.seed_label,
        suite=task.episodes[0].suite,
    )
    origin = _add_common_facts(origin, aggregate)

    has_unique_ids = len({episode.episode_id for episode in task.episodes}) == len(task.episodes)
    for episode in task.episodes:
        if episode.seed is not None:
            scene = f"seed {episode.seed}"
        elif has_unique_ids:
            scene = f"{aggregate.benchmark} {origin.seed} episode {episode.scene_number}"
        else:
            scene = ""
        yield EvaluatedEpisode(
            origin,
            episode.is_success,
            scene,
            number=str(episode.episode_id),
            error=episode.is_error,
            score=episode.metrics.score,
        )


def _add_common_facts(origin: Origin, aggregate: _VlaEvalAggregate) -> Origin:
    """Return the origin with the settings and the progress that vla-eval records for every benchmark."""
    config = aggregate.config
    recorded = {
        "environment": config.benchmark.rpartition(":")[2],
        "suite": config.params.suite,
        "mode": aggregate.mode,
        "max_steps": config.max_steps or config.params.max_steps,
        "action_space": config.params.action_space,
    }
    setting = dict(origin.setting)
    setting.update({key: str(value) for key, value in recorded.items() if value})
    is_partial = aggregate.partial or bool(aggregate.merge_info.shards_missing)
    return replace(
        origin, setting=setting, expected_episodes=config.episodes_per_task, finished=not is_partial
    )


AGGREGATE = ResultFormat(
    name="vla-eval", file_name="_aggregate.json", recognises=_is_aggregate, read=_read_aggregate
)
