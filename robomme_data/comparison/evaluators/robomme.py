"""RoboMME's two evaluators: that of the challenge, and MME-VLA's."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from robomme_data.comparison.evaluation import (
    Count,
    Evaluation,
    Outcome,
    Rate,
    ResultFile,
    anonymous_outcomes,
    listed,
)
from robomme_data.errors import DataError, Problem
from robomme_data.tasks.spec import built_in_specs

ROBOMME = "RoboMME"

_TEST_EPISODES = 50
_DIFFICULTIES = ("easy", "easy", "medium", "hard")  # in turn; the val split has exceptions
_ENDINGS = ("success", "fail", "failure", "timeout")
_SUBGOAL_SOURCES = ("oracle", "qwenvl", "gemini", "memer")


def robomme_tasks() -> set[str]:
    return {spec.name for spec in built_in_specs().values() if spec.benchmark == ROBOMME}


def robomme_outcome(episode: int, *, success: bool, error: bool = False, split: str = "test") -> Outcome:
    """The benchmark fixes each episode's seed and difficulty, so every evaluator plays the same scenes."""
    difficulty = _DIFFICULTIES[episode % len(_DIFFICULTIES)] if split in ("test", "train") else ""
    return Outcome(success, f"{split} episode {episode}", error, difficulty=difficulty)


class _Config(BaseModel):
    num_episodes: Count = 0
    dataset: str = "test"
    max_steps: int | None = None
    action_space: str | None = None

    def evaluation(self, task: str, outcomes: list[Outcome], *, finished: bool = True) -> Evaluation:
        return Evaluation(
            task,
            outcomes,
            variant={"benchmark": ROBOMME},
            settings=self.model_dump(exclude={"num_episodes"}, exclude_none=True),
            expected=self.num_episodes,
            finished=finished,
        )


class _Ending(BaseModel):
    outcome: str | None


class _Progress(BaseModel):
    completed: dict[str, dict[Count, _Ending]]
    config: _Config = _Config()
    finished: bool = True


class _Totals(BaseModel):
    success_count: Count
    num_episodes: Count


class _Metrics(BaseModel):
    per_task: dict[str, _Totals]
    config: _Config = _Config()


class _Log(BaseModel):
    success_rate: dict[str, Rate]


def read_challenge(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    progress = file.parse(_Progress, content)
    for task, episodes in progress.completed.items():
        endings = {number: str(each.outcome).strip().lower() for number, each in episodes.items()}
        outcomes = [
            robomme_outcome(
                number,
                success=ending == "success",
                error=ending not in _ENDINGS,
                split=progress.config.dataset,
            )
            for number, ending in endings.items()
        ]
        yield progress.config.evaluation(task, outcomes, finished=progress.finished)


def read_challenge_totals(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    metrics = file.parse(_Metrics, content)
    file.notice("holds only totals. Pairs, difficulties and errors need the progress.json that goes with it")
    for task, totals in metrics.per_task.items():
        if totals.success_count > totals.num_episodes:
            raise DataError(Problem(file.path, "has more successes than episodes", f"per_task.{task}"))
        yield metrics.config.evaluation(task, anonymous_outcomes(totals.success_count, totals.num_episodes))


def read_mme_vla(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    tasks = file.parse(dict[str, dict[Count, bool | Literal["error"]]], content)
    is_whole = all(len(tasks.get(task, ())) >= _TEST_EPISODES for task in robomme_tasks())
    finished = is_whole or file.path.with_name("log.json").is_file()
    videos = "\n".join(video.name for video in file.path.parent.glob("videos/*.mp4"))
    filmed = set(re.findall(r"^(\w+?)_ep\d+_", videos, re.MULTILINE))
    # An error inside the environment is written as a plain failure. Only the video's name tells.
    broken = set(re.findall(r"^(\w+?)_ep(\d+)_error_", videos, re.MULTILINE))

    doubtful = [
        task
        for task, episodes in tasks.items()
        if list(episodes.values()) == [False] * _TEST_EPISODES and task not in filmed
    ]
    if doubtful:
        verdict = "They have no videos, so they are left out" if filmed else "They count as failures here"
        file.notice(
            f"50 failures in {listed(doubtful)}, which is how exclude_tasks writes tasks that never ran. "
            f"{verdict}"
        )
    for task, episodes in tasks.items():
        if not (filmed and task in doubtful):
            outcomes = [
                robomme_outcome(
                    number,
                    success=ending is True,
                    error=ending == "error" or (not ending and (task, str(number)) in broken),
                )
                for number, ending in episodes.items()
            ]
            yield _mme_vla_evaluation(file, task, outcomes, finished=finished)


def read_mme_vla_totals(file: ResultFile, content: Any) -> Iterator[Evaluation]:
    file.notice(
        f"holds only rates, so {_TEST_EPISODES} episodes a task are assumed. Pairs need its progress.json"
    )
    for task, rate in file.parse(_Log, content).success_rate.items():
        yield _mme_vla_evaluation(file, task, file.successes_of(rate, _TEST_EPISODES), finished=True)


def _mme_vla_evaluation(
    file: ResultFile, task: str, outcomes: list[Outcome], *, finished: bool
) -> Evaluation:
    """Its folder is POLICY/ckptN/seedN, and below that the source of subgoals, if there is one."""
    folders = [*file.folders, "", "", ""]
    is_guided = folders[0] in _SUBGOAL_SOURCES and folders[1].startswith("seed")
    subgoals = folders.pop(0) if is_guided else "no subgoals"
    seed = folders.pop(0) if folders[0].startswith("seed") else ""
    checkpoint, policy = folders[:2] if folders[0].startswith("ckpt") else ("", "")
    return Evaluation(
        task,
        outcomes,
        seed=seed,
        checkpoint=checkpoint,
        variant={"benchmark": ROBOMME, "policy": policy, "subgoals": subgoals},
        settings={"dataset": "test", "subgoals": subgoals},
        expected=0 if finished else _TEST_EPISODES,
        finished=finished,
    )
