"""Finding the collections of a source, whatever level of the tree it names."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import number_ranges
from robomme_data.sources import archives
from robomme_data.sources.files import File, is_episode_file, number_in_name, robomme_task
from robomme_data.sources.tree import Tree

_UNOPENED = "an unopened archive: it is in parts, in another archive, or not a zip or tar file"


@dataclass(frozen=True)
class Collection:
    """The episode files of one task, recorded together."""

    root: Path  # as messages name it
    folders: tuple[Path, ...]  # the places of its root, and of its episodes if that is another folder
    files: tuple[File, ...]
    task_in_file_names: str | None = None
    problems: list[Problem] = field(default_factory=list)  # of archives that may hold more of it


@dataclass(frozen=True)
class Discovery:
    collections: list[Collection]
    problems: list[Problem]  # of every archive
    notices: list[str]


def discover(tree: Tree, tasks: Sequence[str] = (), episodes: Container[int] | None = None) -> Discovery:
    """Archives and files on the Hub are left alone where their paths show that they were not selected."""
    is_of_tasks = _task_filter(tree, tasks)

    def is_selected(path: Path) -> bool:
        number = number_in_name(path)
        return is_of_tasks(path) and (episodes is None or number is None or number in episodes)

    faults = tree.open_archives(is_selected)
    grouped: dict[tuple[Path, str | None], list[File]] = {}
    for place, file in sorted(tree.files.items()):
        is_named_file = place == tree.source and not _is_archive(place)
        if (is_episode_file(place) or is_named_file) and (not tree.hub or file.copy or is_of_tasks(place)):
            grouped.setdefault((place.parent, robomme_task(place)), []).append(file)
    collections = [_collection(tree, folder, task, files) for (folder, task), files in grouped.items()]
    for archive, problems in faults.items():
        for collection in collections:
            if _may_continue_in(collection, archive):
                collection.problems.extend(problems)

    problems = [problem for problems in faults.values() for problem in problems]
    unopened = [Problem(path, _UNOPENED, advice="Unpack it first.") for path in tree.unopened_archives()]
    if not collections:
        raise DataError(*(problems + unopened or [_nothing_found(tree, episodes)]))
    return Discovery(
        collections, problems, [*tree.notices, *(f"{each.file}: {_UNOPENED}." for each in unopened)]
    )


def _is_archive(path: Path) -> bool:
    return bool(archives.READABLE.search(path.name) or archives.UNREADABLE.search(path.name))


def _names_in(path: Path, source: Path) -> set[str]:
    """What may name a task on the way from the source down to `path`."""
    own = robomme_task(path) or (None if is_episode_file(path) else archives.READABLE.sub("", path.name))
    return set(filter(None, [*path.relative_to(source).parts[:-1], own]))


def tasks_named_by_paths(tree: Tree) -> set[str]:
    """Every name that could be a task's, before any archive is opened."""
    paths = [place for place in tree.files if is_episode_file(place) or _is_archive(place)]
    return {name for path in paths for name in _names_in(path, tree.source)}


def _task_filter(tree: Tree, tasks: Sequence[str]) -> Callable[[Path], bool]:
    """Lets everything pass unless each task is named by some path."""
    if not (tasks and tasks_named_by_paths(tree) >= set(tasks)):
        return lambda _: True
    return lambda path: not _names_in(path, tree.source).isdisjoint(tasks)


def _collection(tree: Tree, folder: Path, task: str | None, files: Iterable[File]) -> Collection:
    # The parent comes first, so that a stray sidecar among the episodes does not hide the others.
    parents = [each.parent for each in (folder, folder.resolve()) if each.name == "data"]
    root = next(
        filter(tree.has_sidecars, (*parents, folder)), folder.parent if folder.name == "data" else folder
    )
    return Collection(tree.shown(root), tuple(dict.fromkeys([root, folder])), tuple(files), task)


def _may_continue_in(collection: Collection, archive: Path) -> bool:
    if any(file.path.is_relative_to(archive) for file in collection.files):
        return True
    return archive.parent in collection.folders and robomme_task(archive) in (
        None,
        collection.task_in_file_names,
    )


def _nothing_found(tree: Tree, episodes: Container[int] | None) -> Problem:
    numbers = {number_in_name(place) for place in tree.files if _is_archive(place)} - {None}
    if numbers and episodes is not None:
        listed = number_ranges(number or 0 for number in numbers)
        return Problem(tree.source, f"--episodes selects none of its episodes, which are {listed}")
    advice = "Name a collection, its data/ folder, a tree of collections, an archive or one episode file."
    return Problem(tree.source, "no episodes here (no .hdf5 or .h5 file)", advice=advice)
