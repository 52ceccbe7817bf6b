"""Find the task of each episode, and group the episodes by task.

A *selector* is one value of `--task`. It may be the name of a task, the name of the dataset, an instruction,
or the name that an instruction gets, such as `open_the_drawer`.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import DataError
from robomme_data.sources.lerobot import copies
from robomme_data.sources.lerobot.episode import find_execution_start, read_episode_rows
from robomme_data.sources.lerobot.layout import LeRobotLayout
from robomme_data.sources.lerobot.metadata import EpisodeEntry
from robomme_data.sources.source import Selection, TaskPath
from robomme_data.sources.tree import Tree

_MAX_NAME_LENGTH = 60
_DIGEST_LENGTH = 6

TasksByNumber = dict[int, TaskPath | None]  # None stands for an episode whose task is unknown.


@dataclass
class TaskGroup:
    """The episodes of one task, and the selectors that chose them."""

    task: TaskPath
    entries: list[EpisodeEntry] = field(default_factory=list)
    selectors: set[str] = field(default_factory=set)

    @property
    def task_paths(self) -> tuple[TaskPath, ...]:
        """The task, and then each selector. A conversion matches `--task` against all of these."""
        return (self.task, *(TaskPath(selector) for selector in sorted(self.selectors)))


def is_selected(entry: EpisodeEntry, selection: Selection) -> bool:
    """Return whether `--episodes` selects this episode."""
    return selection.episodes is None or entry.number in selection.episodes


def find_tasks(
    tree: Tree,
    copy: copies.RecognizedCopy,
    layout: LeRobotLayout,
    entries: Sequence[EpisodeEntry],
    selection: Selection,
) -> TasksByNumber:
    """Return the task of each episode. RoboMME's two unmask tasks may need a look at the rows."""
    tasks = {entry.number: copy.find_task(entry) for entry in entries}
    if layout.benchmark != "RoboMME":
        return tasks

    # The rows must not be downloaded if only other tasks are selected.
    other_tasks = {task.task for task in tasks.values() if task} - set(copies.UNMASK_TASKS)
    are_only_other_tasks_selected = bool(selection.tasks) and set(selection.tasks) <= other_tasks

    unmask_entries = [entry for entry in entries if tasks[entry.number] == TaskPath(copies.VIDEO_UNMASK)]
    tasks_by_block = copies.find_unmask_tasks_by_block(unmask_entries)
    tasks.update(tasks_by_block)
    if not are_only_other_tasks_selected:
        undecided = [entry for entry in unmask_entries if entry.number not in tasks_by_block]
        selected = [entry for entry in undecided if is_selected(entry, selection)]
        tasks.update(_find_unmask_tasks_by_rows(tree, layout, selected))
    return tasks


def group_by_task(
    entries: Sequence[EpisodeEntry], tasks: TasksByNumber, dataset_name: str, selectors: Sequence[str]
) -> list[TaskGroup]:
    """Return the groups that the selectors choose, or all groups if there are no selectors.

    Episodes of an unknown task are named after the instruction that chose them, or else after the dataset.
    """
    instructions = {text for entry in entries for text in entry.instructions}
    selectors_by_instruction = match_instructions(instructions, selectors)
    groups: dict[TaskPath, TaskGroup] = {}
    for entry in entries:
        known_task = tasks[entry.number]
        task = known_task or TaskPath(dataset_name)
        matching_names = {task.task, dataset_name}.intersection(selectors)
        instruction = next((text for text in entry.instructions if text in selectors_by_instruction), "")
        if selectors and not matching_names and not instruction:
            continue
        if instruction and not known_task and not matching_names:
            task = TaskPath(_make_name(instruction))

        group = groups.setdefault(task, TaskGroup(task))
        group.entries.append(entry)
        group.selectors.update(matching_names, selectors_by_instruction.get(instruction, ()))
    return list(groups.values())


def match_instructions(instructions: Collection[str], selectors: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return the selectors that ask for each instruction. An instruction that none asks for is left out."""
    if not selectors:
        return {}
    normalized = {text: _normalize(text) for text in instructions}
    selectors_by_text = _rejoin_selectors(selectors, set(normalized.values()))
    matches: dict[str, Sequence[str]] = {}
    for text in instructions:
        if normalized[text] in selectors_by_text:
            matches[text] = selectors_by_text[normalized[text]]
        elif _make_name(text) in selectors:
            matches[text] = [_make_name(text)]
    return matches


def _rejoin_selectors(selectors: Sequence[str], known_texts: set[str]) -> Mapping[str, Sequence[str]]:
    """Undo the command line's split at commas, and return the selectors that make up each known text.

    For example, ["Lift it", "then drop it"] makes up "lift it,then drop it". The longest match wins.
    """
    selectors_by_text = {}
    start = 0
    while start < len(selectors):
        next_start = start + 1
        for stop in range(len(selectors), start, -1):
            text = _normalize(",".join(selectors[start:stop]))
            if text in known_texts:
                selectors_by_text[text] = selectors[start:stop]
                next_start = stop
                break
        start = next_start
    return selectors_by_text


def _normalize(instruction: str) -> str:
    """Remove the differences in letter case, spaces and full stops from an instruction."""
    clauses = [" ".join(clause.split()).strip(".") for clause in instruction.casefold().split(",")]
    # The command line drops empty and repeated values, so the same is done here.
    return ",".join(dict.fromkeys(clause for clause in clauses if clause))


def _make_name(instruction: str) -> str:
    """Return `open_the_drawer` for "Open the drawer.". A long name is shortened, and ends in a digest."""
    name = "_".join(re.findall(r"\w+", instruction.casefold()))
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    ending = f"_{digest_values(name)[:_DIGEST_LENGTH]}"
    return name[: _MAX_NAME_LENGTH - len(ending)] + ending


def _find_unmask_tasks_by_rows(
    tree: Tree, layout: LeRobotLayout, entries: Sequence[EpisodeEntry]
) -> TasksByNumber:
    """Tell the two unmask tasks apart by the length of each episode's video demonstration."""
    if layout.demonstration_column is None:
        return {entry.number: None for entry in entries}

    files_by_number = {}
    for entry in entries:
        if entry.tables and all(table in tree.files for table in entry.tables):
            files_by_number[entry.number] = [tree.files[table] for table in entry.tables]
    all_files = [file for files in files_by_number.values() for file in files]
    tree.fetch(all_files)
    tree.unpacker.unpack(all_files)

    tasks: TasksByNumber = {}
    for number, files in files_by_number.items():
        with suppress(DataError, ValueError):  # The survey reports the fault later.
            rows = read_episode_rows(files, number, layout)
            tasks[number] = copies.find_unmask_task_by_video(find_execution_start(rows, layout))
    return tasks
