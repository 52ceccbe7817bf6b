"""Which episodes show one scene, and so must stay on one side of a split."""

import warnings
from collections.abc import Hashable, Mapping, Sequence

from robomme_data.core.errors import UsageError
from robomme_data.loading.episodes import EpisodeRef

Scene = list[int]  # of episodes
Refs = Mapping[int, EpisodeRef]  # by episode

_PASS_LABELS = "Pass labels=load_analysis(...) to load_windows, which tells the seed of each episode."


def find_scenes(refs: Refs) -> list[Scene]:
    """Group copies, and a task's episodes that have the same seed. Without a seed, their number counts."""
    task_of = {episode: number for number, task in enumerate(_find_tasks(refs)) for episode in task}
    marks: dict[int, list[Hashable]] = {}
    for episode, ref in refs.items():
        marks[episode] = [(task_of[episode], _place_in_task(ref)), _content(episode, ref)]
    scenes = _group_by_marks(marks)
    if has_copies(refs):
        return scenes

    # Other tasks' episodes of that seed go along, in case they are configs that we cannot recognise.
    # With copies that is not done, since they would tie the seeds of all tasks into a few scenes.
    for episode, ref in refs.items():
        marks[episode].append(("index", ref.index) if ref.seed is None else ("seed", ref.seed))
    wider = _group_by_marks(marks)
    return wider if len(wider) > 1 else scenes


def has_copies(refs: Refs) -> bool:
    return len({_content(episode, ref) for episode, ref in refs.items()}) < len(refs)


def drop_copies(refs: Refs) -> dict[int, EpisodeRef]:
    """Keep the first of the copies in each task."""
    firsts: dict[Hashable, int] = {}
    for episode, ref in refs.items():
        firsts.setdefault((ref.task, _content(episode, ref)), episode)
    return {episode: refs[episode] for episode in firsts.values()}


def require_known_scenes(refs: Refs) -> None:
    """Refuse merged collections with one instruction, unless labels tell which episodes repeat a scene."""
    collections: dict[tuple[int, str], int | None] = {}
    for ref in refs.values():
        first = collections.setdefault((ref.dataset, ref.info.task), ref.info.collection)
        if first != ref.info.collection and not ref.labels_of_dataset:
            raise UsageError(
                f"{ref.store.info.name} merges collections that share the instruction {ref.info.task!r}, "
                f"so a scene could be on both sides of the split. {_PASS_LABELS}"
            )


def warn_of_unknown_seeds(refs: Refs) -> None:
    """Tell where only the episode indices stand for the scenes, and may not match them."""
    unseeded = {ref.info.task for ref in refs.values() if ref.seed is None}
    recordings: dict[str, str] = {}  # by instruction. Datasets with equal recordings agree in every index
    for ref in refs.values():
        if ref.info.task not in unseeded:
            continue
        info = ref.store.info
        if ref.store.is_merged and ref.info.collection is None:
            cause = f"{info.name} was merged by an earlier release, which did not record its collections"
        elif recordings.setdefault(ref.info.task, info.recordings) != info.recordings:
            cause = f"{info.name} shares an instruction with another dataset"
        else:
            continue
        advice = "A source recorded no seeds." if ref.labels_of_dataset else _PASS_LABELS
        warnings.warn(
            f"{cause}. Without seeds, the split takes episodes with different indices for different scenes. "
            f"{advice}",
            stacklevel=4,
        )
        return


def _find_tasks(refs: Refs) -> list[list[int]]:
    """Group the collections that share an instruction or, by their labels, the name of a task."""
    marks: dict[int, list[Hashable]] = {}
    for episode, ref in refs.items():
        marks[episode] = [("collection", ref.dataset, ref.info.collection), ("instruction", ref.info.task)]
        if ref.labels_of_dataset:
            marks[episode].append(("name", ref.labels_of_dataset.episodes["task_name"][ref.index]))
    return _group_by_marks(marks)


def _place_in_task(ref: EpisodeRef) -> Hashable:
    if ref.seed is not None:
        return "seed", ref.seed
    # Merging numbers the episodes through, and only the labels keep the numbers that they had.
    if ref.labels_of_dataset and ref.store.is_merged and ref.info.collection is not None:
        return "number", ref.labels_of_dataset.episodes["source_episode"][ref.index]
    return "number", ref.index


def _content(episode: int, ref: EpisodeRef) -> Hashable:
    """Formats 1 and 2 record no content, so none of their episodes counts as a copy."""
    return "content", ref.info.content or episode


def _group_by_marks(marks: Mapping[int, Sequence[Hashable]]) -> list[list[int]]:
    """Group the episodes that share a mark, directly or through other episodes."""
    holders: dict[Hashable, list[int]] = {}
    for episode, own in marks.items():
        for mark in own:
            holders.setdefault(mark, []).append(episode)

    groups, seen = [], set()
    for first in marks:
        group, waiting = [], [first]
        while waiting:
            episode = waiting.pop()
            if episode not in seen:
                seen.add(episode)
                group.append(episode)
                for mark in marks[episode]:
                    waiting += holders.pop(mark, [])
        if group:
            groups.append(group)
    return groups
