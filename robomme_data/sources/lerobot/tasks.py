"""Splitting a dataset's episodes by task, and choosing among them by name or by instruction."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from robomme_data.core.digests import digest_of
from robomme_data.sources.lerobot.metadata import Entry
from robomme_data.sources.source import TaskPath

_LONGEST_NAME = 60

# Each task's episodes, under its name and then the words of `--task` that chose it.
Groups = dict[tuple[TaskPath, ...], list[Entry]]


def grouped(
    entries: Sequence[Entry], tasks: Mapping[int, TaskPath | None], name: str, words: Sequence[str]
) -> Groups:
    """Episodes of no known task go by the dataset's `name`, or by the instruction that chose them.

    There is no group where the words choose nothing.
    """
    texts = {text for entry in entries for text in entry.tasks} if words else set()
    choosers = _choosers(texts, words)
    groups: dict[TaskPath, list[Entry]] = defaultdict(list)
    used: dict[TaskPath, set[str]] = defaultdict(set)
    for entry in entries:
        task = tasks[entry.number]
        path = task or TaskPath(name)
        by_name = {path.task, name}.intersection(words)
        text = next((text for text in entry.tasks if text in choosers), "")
        if by_name or text or not words:
            path = TaskPath(_name_for(text)) if text and not (task or by_name) else path
            groups[path].append(entry)
            used[path].update(by_name, choosers.get(text, ()))
    return {(path, *map(TaskPath, sorted(used[path]))): own for path, own in groups.items()}


def asks_for_any(texts: Collection[str], words: Sequence[str]) -> bool:
    return bool(_choosers(texts, words))


def _choosers(texts: Collection[str], words: Sequence[str]) -> dict[str, Sequence[str]]:
    """The words that ask for each instruction. The command line has cut those at their commas."""
    spelled = {text: _spelled(text) for text in texts}
    known, asked, start = set(spelled.values()), {}, 0
    while start < len(words):
        runs = (words[start:stop] for stop in range(len(words), start, -1))
        run = next((each for each in runs if _spelled(",".join(each)) in known), words[start : start + 1])
        asked[_spelled(",".join(run))], start = run, start + len(run)
    by_name = {text: [name] for text in texts if (name := _name_for(text)) in words}
    return by_name | {text: asked[spelled[text]] for text in texts if spelled[text] in asked}


def _spelled(instruction: str) -> str:
    """Whatever its case, its spaces and its full stop."""
    parts = (" ".join(part.split()).strip(".") for part in instruction.casefold().split(","))
    return ",".join(dict.fromkeys(filter(None, parts)))


def _name_for(instruction: str) -> str:
    name = "_".join(re.findall(r"\w+", instruction.casefold()))
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 7]}_{digest_of(name)[:6]}"
