"""Read the files of MME-VLA's evaluator for RoboMME.

They lie in a folder such as `POLICY/ckpt30000/seed7/`. A policy that was told its subgoals has one more
folder below that, named for their source, such as `oracle/`.

progress.json   {"BinFill": {"0": true, "1": false, "2": "error"}}
log.json        {"success_rate": {"BinFill": 0.5}}, written when the evaluation is finished
videos/         BinFill_ep1_error_put one cube_easy.mp4
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    EvaluatedEpisode,
    Origin,
    expand_rate,
)
from robomme_data.evaluation.comparison.notices import list_names
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat, has_json_key
from robomme_data.evaluation.comparison.readers.robomme import (
    NO_SUBGOALS,
    ROBOMME,
    SUBGOALS,
    list_robomme_tasks,
    make_robomme_episode,
    make_robomme_origin,
)
from robomme_data.evaluation.comparison.result_file import (
    EXCLUDED,
    FAILED,
    EpisodeCount,
    ResultFile,
    UnitInterval,
)

_EPISODES_PER_TASK = 50
_SUBGOAL_SOURCES = ("oracle", "qwenvl", "gemini", "memer")
_VIDEO_NAME = re.compile(r"(?P<task>\w+?)_ep(?P<episode>\d+)_(?P<error>error_)?")

_OutcomesByTask = dict[str, dict[EpisodeCount, bool | Literal["error"]]]


class _MmeVlaTotals(BaseModel):
    """The content of `log.json`."""

    success_rate: dict[str, UnitInterval]


class _EpisodeVideo(NamedTuple):
    """What the name of a video says about its episode."""

    task: str
    episode: int
    is_error: bool


def _is_progress(content: Any) -> bool:
    if not isinstance(content, dict) or list_robomme_tasks().isdisjoint(content):
        return False
    return all(isinstance(outcomes, dict) for outcomes in content.values())


def _read_progress(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    tasks = file.validate(_OutcomesByTask, content)
    has_all_episodes = all(len(tasks.get(task, ())) >= _EPISODES_PER_TASK for task in list_robomme_tasks())
    finished = has_all_episodes or file.path.with_name(TOTALS.file_name).is_file()

    videos = _list_videos(file)
    only_failures = [False] * _EPISODES_PER_TASK
    zero_tasks = [task for task, outcomes in tasks.items() if list(outcomes.values()) == only_failures]
    excluded_tasks = _find_excluded_tasks(file, zero_tasks, videos)

    for task, outcomes in tasks.items():
        if task in excluded_tasks:
            continue
        origin = _make_origin(file, task, finished=finished)
        for number, outcome in outcomes.items():
            # An error inside the environment is written as a normal failure. Only the video's name shows it.
            is_hidden_error = outcome is False and _EpisodeVideo(task, number, is_error=True) in videos
            is_error = outcome == "error" or is_hidden_error
            yield make_robomme_episode(origin, number, success=outcome is True, error=is_error)


def _read_totals(file: ResultFile, content: Any) -> Iterator[EvaluatedEpisode]:
    rates = file.validate(_MmeVlaTotals, content).success_rate
    videos = _list_videos(file)
    zero_tasks = [task for task, rate in rates.items() if rate == 0]
    excluded_tasks = _find_excluded_tasks(file, zero_tasks, videos)
    for task, rate in rates.items():
        if task not in excluded_tasks:
            video_numbers = [video.episode for video in videos if video.task == task]
            yield from expand_rate(_make_origin(file, task, finished=True), rate, video_numbers)


def _list_videos(file: ResultFile) -> set[_EpisodeVideo]:
    videos = set()
    for path in file.path.parent.glob("videos/*.mp4"):
        if match := _VIDEO_NAME.match(path.name):
            videos.add(_EpisodeVideo(match["task"], int(match["episode"]), is_error=bool(match["error"])))
    return videos


def _find_excluded_tasks(file: ResultFile, zero_tasks: list[str], videos: set[_EpisodeVideo]) -> list[str]:
    """Return those of the tasks without a success that never ran.

    The evaluator's `exclude_tasks` writes such a task as 50 failures. Only a task that ran has videos.
    """
    filmed_tasks = {video.task for video in videos}
    unfilmed_tasks = [task for task in zero_tasks if task not in filmed_tasks]
    if not unfilmed_tasks or file.options.zero_tasks == FAILED:
        return []
    names = list_names(unfilmed_tasks)
    if not videos and file.options.zero_tasks != EXCLUDED:
        cause = f"has only failures in {names}, which is also how exclude_tasks writes a task that never ran"
        advice = "Keep the folder videos/ beside it, or pass --zero-tasks failed or --zero-tasks excluded."
        raise file.make_error(cause, advice=advice)
    file.add_notice(f"these tasks have only failures and no video, so they are left out: {names}")
    return unfilmed_tasks


def _make_origin(file: ResultFile, task: str, *, finished: bool) -> Origin:
    """Return the origin of a task, with the labels that the folders `POLICY/ckptN/seedN/SOURCE` give."""
    # The innermost folder comes first. The padding is for a file near the root of the disk.
    folders = [*file.folder_names, "", "", ""]
    labels = {BENCHMARK: ROBOMME, "policy": "", SUBGOALS: NO_SUBGOALS, CHECKPOINT: ""}
    seed = ""
    if folders[0] in _SUBGOAL_SOURCES and folders[1].startswith("seed"):
        labels[SUBGOALS] = folders.pop(0)
    if folders[0].startswith("seed"):
        seed = folders.pop(0)
    if folders[0].startswith("ckpt"):
        labels[CHECKPOINT] = folders.pop(0)
        labels["policy"] = folders.pop(0)
    return replace(
        make_robomme_origin(file, task),
        run_labels=labels,
        seed=seed,
        expected_episodes=0 if finished else _EPISODES_PER_TASK,
        finished=finished,
    )


PROGRESS = ResultFormat(
    name="MME-VLA",
    file_name="progress.json",
    recognises=_is_progress,
    read=_read_progress,
    totals_file_name="log.json",
)
TOTALS = ResultFormat(
    name="MME-VLA totals",
    file_name="log.json",
    recognises=lambda content: has_json_key(content, "success_rate", dict),
    read=_read_totals,
)
