"""RoboMME's two evaluators: that of the challenge, and MME-VLA's."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from robomme_data.core.tasks.spec import built_in_specs
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    Episode,
    Origin,
    episodes_of_rate,
    episodes_of_totals,
    listed,
)
from robomme_data.evaluation.comparison.result_file import EXCLUDED, FAILED, Count, Rate, ResultFile
from robomme_data.evaluation.comparison.rows import SPLIT

ROBOMME, ROBOMME_PLUS = "RoboMME", "RoboMME-Plus"
SUBGOALS, NO_SUBGOALS = "subgoals", "no subgoals"

_TEST_EPISODES = 50
_DIFFICULTIES = ("easy", "easy", "medium", "hard")  # in turn; the val split has exceptions
_ENDINGS = ("success", "fail", "failure", "timeout")
_SUBGOAL_SOURCES = ("oracle", "qwenvl", "gemini", "memer")


@cache
def robomme_tasks() -> frozenset[str]:
    return frozenset(spec.name for spec in built_in_specs().values() if spec.benchmark == ROBOMME)


def robomme_origin(file: ResultFile, task: str, **setting: object) -> Origin:
    """By default it is the original benchmark's test split, with its video demonstrations."""
    given = {key: str(value) for key, value in setting.items() if value}
    whole = {BENCHMARK: ROBOMME, SPLIT: "test", "demonstration": "shown"} | given
    return Origin(file, task, run={BENCHMARK: whole[BENCHMARK]}, setting=whole)


def robomme_episode(origin: Origin, number: int, *, success: bool, error: bool = False) -> Episode:
    """The benchmark fixes each episode's seed and difficulty, so every evaluator plays the same scenes."""
    benchmark, split = origin.setting[BENCHMARK], origin.setting[SPLIT]
    difficulty = ""
    if benchmark == ROBOMME and split in ("test", "train"):
        difficulty = _DIFFICULTIES[number % len(_DIFFICULTIES)]
    elif benchmark == ROBOMME_PLUS and split == "test" and origin.task != "MoveCube":
        difficulty = "easy" if number < 10 else "medium" if number < 25 else "hard"
    return Episode(origin, success, f"{split} episode {number}", str(number), error, difficulty=difficulty)


class _Config(BaseModel):
    num_episodes: Count = 0
    dataset: str = "test"
    max_steps: int | None = None
    action_space: str | None = None

    def origin(self, file: ResultFile, task: str, *, finished: bool = True) -> Origin:
        origin = robomme_origin(
            file, task, split=self.dataset, max_steps=self.max_steps, action_space=self.action_space
        )
        return replace(origin, expected=self.num_episodes, finished=finished)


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


class _Video(NamedTuple):
    task: str
    episode: int
    is_error: bool


def read_challenge(file: ResultFile, content: Any) -> Iterator[Episode]:
    progress = file.parse(_Progress, content)
    for task, episodes in progress.completed.items():
        origin = progress.config.origin(file, task, finished=progress.finished)
        for number, episode in episodes.items():
            ending = str(episode.outcome).strip().lower()
            yield robomme_episode(origin, number, success=ending == "success", error=ending not in _ENDINGS)


def read_challenge_totals(file: ResultFile, content: Any) -> Iterator[Episode]:
    metrics = file.parse(_Metrics, content)
    file.notice("holds only totals. Pairs, difficulties and errors need the progress.json that goes with it")
    for task, totals in metrics.per_task.items():
        if totals.success_count > totals.num_episodes:
            raise file.error("has more successes than episodes", f"per_task.{task}")
        origin = metrics.config.origin(file, task)
        yield from episodes_of_totals(origin, totals.success_count, totals.num_episodes)


def read_mme_vla(file: ResultFile, content: Any) -> Iterator[Episode]:
    tasks = file.parse(dict[str, dict[Count, bool | Literal["error"]]], content)
    is_whole = all(len(tasks.get(task, ())) >= _TEST_EPISODES for task in robomme_tasks())
    finished = is_whole or file.path.with_name("log.json").is_file()
    videos = _list_videos(file)
    zeros = [task for task, endings in tasks.items() if list(endings.values()) == [False] * _TEST_EPISODES]
    excluded = _find_excluded(file, zeros, videos)
    for task, endings in tasks.items():
        if task in excluded:
            continue
        origin = _mme_vla_origin(file, task, finished=finished)
        for number, ending in endings.items():
            # An error inside the environment is written as a plain failure. Only the video's name tells.
            error = ending == "error" or (not ending and _Video(task, number, is_error=True) in videos)
            yield robomme_episode(origin, number, success=ending is True, error=error)


def read_mme_vla_totals(file: ResultFile, content: Any) -> Iterator[Episode]:
    rates = file.parse(_Log, content).success_rate
    videos = _list_videos(file)
    excluded = _find_excluded(file, [task for task, rate in rates.items() if rate == 0], videos)
    for task, rate in rates.items():
        if task not in excluded:
            filmed = [video.episode for video in videos if video.task == task]
            yield from episodes_of_rate(_mme_vla_origin(file, task, finished=True), rate, filmed)


def _list_videos(file: ResultFile) -> set[_Video]:
    videos = set()
    for path in file.path.parent.glob("videos/*.mp4"):
        found = re.match(r"(\w+?)_ep(\d+)_(error_)?", path.name)
        if found:
            videos.add(_Video(found[1], int(found[2]), bool(found[3])))
    return videos


def _find_excluded(file: ResultFile, zeros: list[str], videos: set[_Video]) -> list[str]:
    """Tell which tasks without a success never ran. `exclude_tasks` writes those as 50 failures."""
    filmed = {video.task for video in videos}
    doubtful = [task for task in zeros if task not in filmed]
    if not doubtful or file.options.zero_tasks == FAILED:
        return []
    if not (filmed or file.options.zero_tasks == EXCLUDED):
        cause = f"has only failures in {listed(doubtful)}, as exclude_tasks writes for tasks that never ran"
        advice = "Keep the folder videos/ beside it, or give --zero-tasks failed or --zero-tasks excluded."
        raise file.error(cause, advice=advice)
    file.notice(f"these tasks have only failures and no video, so they are left out: {listed(doubtful)}")
    return doubtful


def _mme_vla_origin(file: ResultFile, task: str, *, finished: bool) -> Origin:
    """Its folder is POLICY/ckptN/seedN, and below that the source of subgoals, if there is one."""
    folders = [*file.folders, "", "", ""]
    is_guided = folders[0] in _SUBGOAL_SOURCES and folders[1].startswith("seed")
    subgoals = folders.pop(0) if is_guided else NO_SUBGOALS
    seed = folders.pop(0) if folders[0].startswith("seed") else ""
    checkpoint, policy = folders[:2] if folders[0].startswith("ckpt") else ("", "")
    return replace(
        robomme_origin(file, task),
        run={BENCHMARK: ROBOMME, "policy": policy, SUBGOALS: subgoals, CHECKPOINT: checkpoint},
        seed=seed,
        expected=0 if finished else _TEST_EPISODES,
        finished=finished,
    )
