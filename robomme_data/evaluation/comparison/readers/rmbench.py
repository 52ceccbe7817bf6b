"""Read the text files of RMBench's evaluator, which RoboTwin 2.0 writes too.

They lie in a folder such as `eval_result/swap_T/pi05/demo_clean/last/2026-03-01 10:00:00/`, which gives the
task, the policy, the config, the checkpoint and the time of the attempt.

    eval_log.txt                                         _result.txt
    Eval log for swap_T | pi05 | demo_clean | last       Timestamp: 2026-03-01 10:00:00
    Timestamp: 2026-03-01 10:00:00                       Instruction Type: unseen
    episode_id=0, seed=100000, result=Success            Success Rate: 0.75

An evaluation over the network writes no log, and its `_result.txt` has the rate alone on a line.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    NOT_GIVEN,
    EvaluatedEpisode,
    Origin,
    expand_rate,
)
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat
from robomme_data.evaluation.comparison.result_file import ResultFile, read_result_text, starts_with_date

RMBENCH = "RMBench"
EPISODES_PER_TASK = 100
RATE_TOLERANCE = 1e-3  # A stated rate may differ by this much from the rate of the logged episodes.
RANDOMIZED_CONFIG = "demo_random"  # The stock configs with domain randomisation start with this.

_SCENE_SEEDS_PER_SEED = 100_000  # The scene seeds of `--seed S` count up from (S + 1) times this.
_RESULTS_FOLDER = "eval_result"
_SUMMARY_FILE = "_result.txt"

_LOG_TITLE = "Eval log for "
_TIMESTAMP = "Timestamp:"
_EPISODE_LINE = re.compile(
    r"episode_id=(?P<number>\d+),.*?\bseed=(?P<seed>\d{1,18}),.*?\bresult=(?P<result>Success|Fail)\b"
)
_RATE_LINE = re.compile(r"^(?:Success Rate:)? *(\d+\.?\d*) *$", re.MULTILINE)
_INSTRUCTION_TYPE_LINE = re.compile(r"^Instruction Type: *(\S+)", re.MULTILINE)
_STOCK_CONFIGS = ("demo_clean", RANDOMIZED_CONFIG)


class _EvaluationNames(NamedTuple):
    """The names in the title of a log, or in the folders above a file."""

    task: str
    policy: str = ""
    config: str = ""
    checkpoint: str = ""


class _LoggedEpisode(NamedTuple):
    """One line of a log."""

    number: str
    scene_seed: int
    success: bool


def name_evaluator_seed(scene_seed: int) -> str:
    """Return the `--seed` whose evaluation plays this scene seed, as in "seed 0", or "" if it is negative."""
    seed = scene_seed // _SCENE_SEEDS_PER_SEED - 1
    return f"seed {seed}" if seed >= 0 else ""


def read_timestamp(file: ResultFile) -> str:
    """Return the time at which a file's evaluation started, as the file spells it, or ""."""
    match = re.search(rf"^{_TIMESTAMP}(.*)", read_result_text(file.path), re.MULTILINE)
    return match[1].strip() if match else ""


def read_results_beside(other_file: ResultFile) -> list[EvaluatedEpisode]:
    """Return the episodes of the evaluator's file in the same folder as `other_file`, if there is one."""
    for result_format, name in ((LOG, LOG.file_name), (SUMMARY, _SUMMARY_FILE)):
        path = other_file.path.with_name(name)
        text = read_result_text(path) if path.is_file() else ""
        if result_format.recognises(text):
            file = ResultFile(path, other_file.user_path, result_format.name, other_file.options)
            return list(result_format.read(file, text))
    return []


def _is_log(content: Any) -> bool:
    return isinstance(content, str) and content.startswith(_LOG_TITLE)


def _is_summary(content: Any) -> bool:
    return isinstance(content, str) and content.startswith(_TIMESTAMP) and "Instruction Type:" in content


def _read_log(file: ResultFile, text: str) -> Iterator[EvaluatedEpisode]:
    title, *lines = (line.strip() for line in text.split("\n"))
    logged = _parse_episode_lines(file, lines)
    if not logged:
        return
    summary_path = file.path.with_name(_SUMMARY_FILE)
    summary = read_result_text(summary_path) if summary_path.is_file() else ""
    _require_same_rate(file, logged, summary)

    names = _EvaluationNames(*title.removeprefix(_LOG_TITLE).split(" | ", 3))
    origin = replace(
        _make_origin(file, names, summary),
        seed=name_evaluator_seed(min(episode.scene_seed for episode in logged)),
        # The evaluator writes the summary last, so a log with a summary is finished at any length.
        expected_episodes=0 if summary else EPISODES_PER_TASK,
    )
    for episode in logged:
        yield EvaluatedEpisode(origin, episode.success, f"seed {episode.scene_seed}", episode.number)


def _parse_episode_lines(file: ResultFile, lines: list[str]) -> list[_LoggedEpisode]:
    """Return the episodes in the lines that follow the title of a log."""
    episodes = []
    last_line_number = len(lines) + 1
    for line_number, line in enumerate(lines, start=2):
        if match := _EPISODE_LINE.match(line):
            episodes.append(_LoggedEpisode(match["number"], int(match["seed"]), match["result"] == "Success"))
        elif line_number == last_line_number and line.startswith("e"):  # It starts like "episode_id=".
            file.add_notice(f"line {line_number} is cut off, so it is left out")
        elif line and not line.startswith(_TIMESTAMP):
            raise file.make_error(f"{format_excerpt(line)} is not an episode's result", f"line {line_number}")
    return episodes


def _require_same_rate(file: ResultFile, episodes: list[_LoggedEpisode], summary: str) -> None:
    stated_rate = _find_rate(summary)
    logged_rate = sum(episode.success for episode in episodes) / len(episodes)
    if stated_rate is not None and abs(stated_rate - logged_rate) > RATE_TOLERANCE:
        cause = f"its episodes give {logged_rate:.1%}, and the _result.txt beside it says {stated_rate:.1%}"
        raise file.make_error(cause, advice="Remove the file that is wrong.")


def _read_summary(file: ResultFile, text: str) -> list[EvaluatedEpisode]:
    rate = _find_rate(text)
    if rate is None or rate > 1:
        raise file.make_error("does not give exactly one success rate between 0 and 1")
    video_numbers = list_video_numbers(file)
    names = _read_folder_names(file)
    if names:
        return expand_rate(_make_origin(file, names, text), rate, video_numbers)

    # Two files without a task may be of different tasks. With no attempts folder and no episode numbers,
    # they are never treated as attempts or seeds of one task.
    names = _EvaluationNames(file.options.default_task or NOT_GIVEN)
    origin = replace(_make_origin(file, names, text), attempts_folder=None)
    return [replace(episode, number="") for episode in expand_rate(origin, rate, video_numbers)]


def _find_rate(summary: str) -> float | None:
    rates = _RATE_LINE.findall(summary)
    return float(rates[0]) if len(rates) == 1 else None


def list_video_numbers(file: ResultFile) -> list[int]:
    """Return the numbers of the episodes whose videos lie beside a file."""
    numbers = []
    for path in file.path.parent.glob("episode*.mp4"):
        if match := re.fullmatch(r"episode(?P<number>\d+)\.mp4", path.name):
            numbers.append(int(match["number"]))
    return numbers


def _read_folder_names(file: ResultFile) -> _EvaluationNames | None:
    """Return the names in the folders `TASK/POLICY/CONFIG/CHECKPOINT/TIME`, or None if none is the task.

    A checkpoint may take several folders, and a user's copy may have fewer folders.
    """
    folder = file.path.parent
    if starts_with_date(folder.name):
        folder = folder.parent

    task_index = _find_task_folder(folder.parts, file)
    if task_index is not None:
        task, *inner_folders = folder.parts[task_index:]
    elif file.user_path in folder.parents:
        task, *inner_folders = folder.relative_to(file.user_path).parts
        has_usual_depth = len(inner_folders) in (0, 3)
        if not has_usual_depth and file.user_path.name != _RESULTS_FOLDER:
            advice = f"Give the folder that holds the tasks' folders, and name it {_RESULTS_FOLDER}."
            raise file.make_error("its folders do not tell which of them is the task", advice=advice)
    else:
        return None

    if len(inner_folders) < 3:
        return _EvaluationNames(task, checkpoint="/".join(inner_folders))
    policy, config, *checkpoint_folders = inner_folders
    return _EvaluationNames(task, policy, config, "/".join(checkpoint_folders))


def _find_task_folder(folders: tuple[str, ...], file: ResultFile) -> int | None:
    """Return the index of the task among the folders, which are listed outermost first."""
    # First choice: the task lies two folders above a stock config, such as `demo_clean`.
    for index in reversed(range(1, len(folders) - 3)):
        task, policy, config = folders[index : index + 3]
        has_stock_config = (
            _is_stock_config(config) and not _is_stock_config(task) and not _is_stock_config(policy)
        )
        # If the user named the folder just above the config, this may be a copy laid out as RUN/CONFIG/TASK.
        may_be_copy = len(file.user_path.parts) == index + 2
        if has_stock_config and not may_be_copy:
            return index

    # Second choice: a folder has the name of a known task, and is not above `eval_result`.
    first_index = 0
    for index, name in enumerate(folders):
        if name.endswith(_RESULTS_FOLDER):
            first_index = index + 1
    for index in range(first_index, len(folders)):
        if file.options.specs.has_task(folders[index]):
            return index

    # Last choice: `eval_result` has all four folders below it, and the first is the task.
    if first_index > 0 and len(folders) - first_index >= 4:
        return first_index
    return None


def _is_stock_config(folder_name: str) -> bool:
    return folder_name.startswith(_STOCK_CONFIGS)


def _make_origin(file: ResultFile, names: _EvaluationNames, summary: str) -> Origin:
    suffix = "".join(re.findall(r"^_result_(.+)\.txt$", file.path.name))  # `_result_clean.txt` has one.
    setting = {
        BENCHMARK: RMBENCH,
        "task_config": names.config,
        "instructions": "".join(_INSTRUCTION_TYPE_LINE.findall(summary)),
        "suffix": suffix,
    }
    labels = {
        "policy": names.policy,
        **setting,
        "suffix": suffix or "no suffix",
        CHECKPOINT: names.checkpoint,
    }
    folder = file.path.parent
    attempts_folder = folder.parent if starts_with_date(folder.name) else None
    return Origin(file, names.task, labels, setting, attempts_folder=attempts_folder)


LOG = ResultFormat(
    name="RMBench log",
    file_name="eval_log.txt",
    recognises=_is_log,
    read=_read_log,
    totals_file_name=_SUMMARY_FILE,
)
SUMMARY = ResultFormat(
    name="RMBench summary", file_name="_result*.txt", recognises=_is_summary, read=_read_summary
)
