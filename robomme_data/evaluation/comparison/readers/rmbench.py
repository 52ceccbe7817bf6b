"""The text files of RMBench's evaluator, which RoboTwin 2.0 writes too."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from robomme_data.core.wording import excerpt
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    NOT_GIVEN,
    Episode,
    Origin,
    episodes_of_rate,
)
from robomme_data.evaluation.comparison.result_file import ResultFile, is_time

RMBENCH = "RMBench"
LOG_TITLE, SUMMARY_TITLE = "Eval log for ", "Timestamp:"

_EPISODES = 100
_RESULTS = "eval_result"
_SEED_BLOCK = 100_000  # the scenes of `--seed S` count up from (S + 1) times this
_EPISODE = re.compile(r"episode_id=(\d+),.*?\bseed=(\d{1,18}),.*?\bresult=(Success|Fail)\b")
_RATE = re.compile(r"^(?:Success Rate:)? *(\d+\.?\d*) *$", re.MULTILINE)  # bare, except beside a log
_INSTRUCTIONS = re.compile(r"^Instruction Type: *(\S+)", re.MULTILINE)
_STOCK_CONFIG = re.compile(r"demo_(clean|random)")


class _Names(NamedTuple):
    task: str
    policy: str = ""
    config: str = ""
    checkpoint: str = ""


def read_log(file: ResultFile, text: str) -> Iterator[Episode]:
    title, *lines = (line.strip() for line in text.split("\n"))
    played = []
    for number, line in enumerate(lines, 2):
        found = _EPISODE.match(line)
        if found:
            played.append((found[1], int(found[2]), found[3] == "Success"))
        elif line.startswith("e") and number == len(lines) + 1:
            file.notice(f"line {number} is cut off, so it is left out")
        elif line and not line.startswith(SUMMARY_TITLE):
            raise file.error(f"{excerpt(line)} is not an episode's result", f"line {number}")
    if not played:
        return

    summary = file.beside("_result.txt") or ""
    stated, counted = _read_rate(summary), sum(success for _, _, success in played) / len(played)
    if stated is not None and abs(stated - counted) > 1e-3:
        cause = f"its episodes give {counted:.1%}, and the _result.txt beside it says {stated:.1%}"
        raise file.error(cause, advice="Remove the file that is wrong.")
    block = min(seed for _, seed, _ in played) // _SEED_BLOCK
    origin = replace(
        _origin(file, _Names(*title.removeprefix(LOG_TITLE).split(" | ", 3)), summary),
        seed=f"seed {block - 1}" if block else "",
        expected=0 if summary else _EPISODES,
    )
    for episode, seed, success in played:
        yield Episode(origin, success, f"seed {seed}", episode)


def read_summary(file: ResultFile, text: str) -> list[Episode]:
    rate = _read_rate(text)
    if rate is None or rate > 1:
        raise file.error("does not give exactly one success rate between 0 and 1")
    videos = "\n".join(video.name for video in file.path.parent.glob("episode*.mp4"))
    filmed = map(int, re.findall(r"^episode(\d+)\.mp4$", videos, re.MULTILINE))
    names = _read_folders(file)
    if names:
        return episodes_of_rate(_origin(file, names, text), rate, filmed)
    # Another file without a task may be of any task, so it is not taken for an attempt or a seed.
    origin = replace(_origin(file, _Names(file.options.default_task or NOT_GIVEN), text), attempts=None)
    return [episode._replace(number="") for episode in episodes_of_rate(origin, rate, filmed)]


def _read_rate(summary: str) -> float | None:
    rates = _RATE.findall(summary)
    return float(rates[0]) if len(rates) == 1 else None


def _read_folders(file: ResultFile) -> _Names | None:
    """Read TASK/POLICY/CONFIG/CHECKPOINT/TIME. A checkpoint may be several folders. Copies may have fewer."""
    folder = file.path.parents[1] if is_time(file.folders[0]) else file.path.parent
    start = _find_task_folder(folder.parts, file)
    if start is not None:
        task, *others = folder.parts[start:]
    elif file.given not in folder.parents:
        return None
    else:
        task, *others = folder.relative_to(file.given).parts
        if len(others) not in (0, 3) and file.given.name != _RESULTS:
            advice = "Give the folder that holds the tasks' folders, and name it eval_result."
            raise file.error("its folders do not tell which of them is the task", advice=advice)
    if len(others) < 3:
        return _Names(task, checkpoint="/".join(others))
    return _Names(task, others[0], others[1], "/".join(others[2:]))


def _find_task_folder(folders: tuple[str, ...], file: ResultFile) -> int | None:
    """Find the task by a stock config two folders below it, by its own name, or by the folder above it."""
    is_config = [bool(_STOCK_CONFIG.match(name)) for name in folders]
    for start in reversed(range(1, len(folders) - 3)):
        is_copy = len(file.given.parts) == start + 2  # it could be a user's RUN/CONFIG/TASK
        if is_config[start : start + 3] == [False, False, True] and not is_copy:
            return start
    top = max((index + 1 for index, name in enumerate(folders) if name.endswith(_RESULTS)), default=0)
    for start in range(top, len(folders)):
        if folders[start].casefold() in file.options.specs:
            return start
    return top if top and len(folders) - top >= 4 else None


def _origin(file: ResultFile, names: _Names, summary: str) -> Origin:
    setting = {
        BENCHMARK: RMBENCH,
        "task_config": names.config,
        "instructions": "".join(_INSTRUCTIONS.findall(summary)),
        "suffix": "".join(re.findall(r"^_result_(.+)\.txt$", file.path.name)),  # as in _result_clean.txt
    }
    run = {"policy": names.policy, **setting, CHECKPOINT: names.checkpoint}
    run["suffix"] = setting["suffix"] or "no suffix"
    attempts = file.path.parents[1] if is_time(file.folders[0]) else None
    return Origin(file, names.task, run, setting, attempts=attempts)
