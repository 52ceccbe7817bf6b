"""Read the two files of RoboMME's challenge evaluator.

progress.json   {"completed": {"BinFill": {"0": {"outcome": "success"}}}, "config": {...}}
metrics.json    {"per_task": {"BinFill": {"success_count": 3, "num_episodes": 10}}}
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode, Origin, expand_totals
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat, has_json_key
from robomme_data.evaluation.comparison.readers.robomme import make_robomme_episode, make_robomme_origin
from robomme_data.evaluation.comparison.result_file import EpisodeCount, ResultFile

# Any other outcome means that the evaluation itself failed.
_REGULAR_OUTCOMES = ("success", "fail", "failure", "timeout")


class _ChallengeConfig(BaseModel):
    """The evaluator's arguments."""

    num_episodes: EpisodeCount = 0
    dataset: str = "test"
    max_steps: int | None = None
    action_space: str | None = None


class _ChallengeEpisode(BaseModel):
    """One episode in `progress.json`."""

    outcome: str | None


class _ChallengeProgress(BaseModel):
    """The content of `progress.json`."""

    completed: dict[str, dict[EpisodeCount, _ChallengeEpisode]]
    config: _ChallengeConfig = _ChallengeConfig()
    finished: bool = True


class _ChallengeTaskTotals(BaseModel):
    """One task in `metrics.json`."""

    success_count: EpisodeCount
    num_episodes: EpisodeCount


class _ChallengeMetrics(BaseModel):
    """The content of `metrics.json`."""

    per_task: dict[str, _ChallengeTaskTotals]
    config: _ChallengeConfig = _ChallengeConfig()


def _read_progress(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    progress = file.validate(_ChallengeProgress, content)
    for task, episodes in progress.completed.items():
        origin = _make_origin(file, task, progress.config, finished=progress.finished)
        for number, episode in episodes.items():
            outcome = str(episode.outcome).strip().lower()
            is_error = outcome not in _REGULAR_OUTCOMES
            yield make_robomme_episode(origin, number, success=outcome == "success", error=is_error)


def _read_totals(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    metrics = file.validate(_ChallengeMetrics, content)
    file.add_notice("holds only totals. Pairs, difficulties and errors need the evaluation's progress.json")
    for task, totals in metrics.per_task.items():
        if totals.success_count > totals.num_episodes:
            raise file.make_error("has more successes than episodes", f"per_task.{task}")
        origin = _make_origin(file, task, metrics.config, finished=True)
        yield from expand_totals(origin, totals.success_count, totals.num_episodes)


def _make_origin(file: ResultFile, task: str, config: _ChallengeConfig, *, finished: bool) -> Origin:
    origin = make_robomme_origin(
        file, task, split=config.dataset, max_steps=config.max_steps, action_space=config.action_space
    )
    return replace(origin, expected_episodes=config.num_episodes, finished=finished)


PROGRESS = ResultFormat(
    name="RoboMME challenge",
    file_name="progress.json",
    recognises=lambda content: has_json_key(content, "completed", dict),
    read=_read_progress,
    totals_file_name="metrics.json",
)
TOTALS = ResultFormat(
    name="RoboMME challenge totals",
    file_name="metrics.json",
    recognises=lambda content: has_json_key(content, "per_task", dict),
    read=_read_totals,
)
