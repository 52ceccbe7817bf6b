"""The record of one evaluated episode. Every reader of result files gives a list of these."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from robomme_data.evaluation.comparison.result_file import ResultFile

NOT_GIVEN = "(not given)"
BENCHMARK, CHECKPOINT = "benchmark", "checkpoint"

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)
_LISTED = 6


@dataclass(frozen=True)
class Origin:
    """What was evaluated, and how. An empty text means that the file does not say."""

    file: ResultFile
    task: str
    run: Mapping[str, str] = field(default_factory=dict)  # such as the policy and the checkpoint
    setting: Mapping[str, str] = field(default_factory=dict)  # such as the split and the step limit
    seed: str = ""  # of the training, or of the whole evaluation; never of one scene
    suite: str = ""
    expected: int = 0  # episodes of the task, where that is known
    finished: bool = True  # whether the evaluator got through all its tasks
    attempts: Path | None = None  # the folder in which the evaluator keeps each attempt under its time
    top_score: float | None = None


class Episode(NamedTuple):
    origin: Origin
    success: float  # 0 or 1, unless `is_bare_rate`
    scene: str = ""  # equal for episodes that start alike, in any evaluation
    number: str = ""  # tells it from the other episodes of its evaluation, but names no scene
    error: bool = False  # the evaluation broke down, which says nothing about the policy
    score: float | None = None
    difficulty: str = ""
    answers: tuple[tuple[str, str], ...] = ()  # the name and the value of each
    is_bare_rate: bool = False  # it stands for an unknown number of episodes, and `success` is their rate


def episodes_of_totals(origin: Origin, successes: int, count: int) -> list[Episode]:
    return [Episode(origin, index < successes, number=str(index)) for index in range(count)]


def episodes_of_rate(origin: Origin, rate: float, videos: Iterable[int] = ()) -> list[Episode]:
    """Turn a rate into episodes, counted by their `videos` or by the user. Otherwise it stays a bare rate."""
    file, numbers = origin.file, set(videos)
    if numbers and numbers == set(range(len(numbers))) and _is_share_of(rate, len(numbers)):
        file.notice("holds only rates, so the episodes are counted by their videos")
        return episodes_of_totals(origin, round(rate * len(numbers)), len(numbers))
    count = file.options.episodes
    if count is None:
        file.notice("does not say how many episodes there were. An interval and a test need --episodes")
    elif _is_share_of(rate, count):
        return episodes_of_totals(origin, round(rate * count), count)
    else:
        file.notice(f"the rate {rate:g} cannot come from {count} episodes, so it has no interval and no test")
    return [Episode(origin, rate, number="all", is_bare_rate=True)]


def _is_share_of(rate: float, count: int) -> bool:
    return abs(rate * count - round(rate * count)) < 1e-4


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def listed(names: Iterable[object]) -> str:
    """List the first few names, each once."""
    texts = list(dict.fromkeys(map(str, names)))
    return ", ".join(texts[:_LISTED]) + (f" and {len(texts) - _LISTED:,} more" if texts[_LISTED:] else "")


def natural_order(name: str) -> tuple[str, str]:
    """Give a key that sorts ckpt9 before ckpt10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
