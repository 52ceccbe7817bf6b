"""Finding the collections at a path, whatever level of the tree it names and whichever source holds them."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import number_ranges
from robomme_data.sources.archives import is_archive, unpacked_name
from robomme_data.sources.custom import Reader, as_source
from robomme_data.sources.files import Role
from robomme_data.sources.lerobot.source import LeRobot, dataset_roots
from robomme_data.sources.robomme import RoboMME
from robomme_data.sources.robotwin.source import RoboTwin
from robomme_data.sources.source import Collection, Selection, Source
from robomme_data.sources.tree import Tree
from robomme_data.sources.unpacking import Unpacker

SOURCES: list[Source] = [RoboMME(), RoboTwin(), LeRobot()]  # a file goes to the first that has a role for it

_UNOPENED = "an unopened archive: it is in parts, in another archive, or not a zip or tar file"


@dataclass(frozen=True)
class _Names:
    """What any of the sources reads from a file's name."""

    sources: Sequence[Source]

    def role(self, path: PurePath) -> Role | None:
        return next(filter(None, (source.role(path) for source in self.sources)), None)

    def task(self, path: PurePath) -> str | None:
        return next(filter(None, (source.task_in_name(path) for source in self.sources)), None)

    def number(self, path: PurePath) -> int | None:
        numbers = (source.number_in_name(path) for source in self.sources)
        return next((number for number in numbers if number is not None), None)


@dataclass(frozen=True)
class Discovery:
    collections: list[Collection]
    problems: list[Problem]  # of every archive
    notices: list[str]


@contextmanager
def open_tree(
    source: str | os.PathLike[str], private: Path | None = None, reader: Reader | str | None = None
) -> Iterator[Tree]:
    """`source` is a path or an `hf://` address. Archives are unpacked in `private`, if that is given."""
    names = _Names(SOURCES if reader is None else [as_source(reader)])
    with closing(Unpacker(private, names)) as unpacker:
        yield Tree(source, unpacker, names)


def discover(tree: Tree, selection: Selection) -> Discovery:
    """Archives and files on the Hub are left alone where their paths show that they were not selected."""
    tasks, episodes = selection.tasks, selection.episodes
    by_path = bool(tasks) and tasks_named_by_paths(tree) >= set(tasks)

    def is_of_tasks(path: Path) -> bool:
        return not (by_path and _names_in(path, tree).isdisjoint(tasks))

    def is_selected(path: Path) -> bool:
        number = tree.names.number(path)
        return is_of_tasks(path) and (episodes is None or number is None or number in episodes)

    faults = tree.open_archives(is_selected)
    places: dict[Source, list[Path]] = {source: [] for source in tree.names.sources}
    for place, file in sorted(tree.files.items()):
        if (source := _source_of(place, tree)) and (not tree.hub or file.copy or is_of_tasks(place)):
            places[source].append(place)
    has_originals = any(own for source, own in places.items() if not source.is_copy)
    collections = [
        collection
        for source, own in places.items()
        if not (source.is_copy and has_originals)
        for collection in source.find(tree, own, selection)
    ]
    collections.sort(key=lambda each: (each.folders[-1], [part.files[0].path for part in each.parts[:1]]))
    copies = [
        f"{tree.shown(root)}: a LeRobot dataset beside other episodes was left out. Name it to convert it."
        for root in (dataset_roots(tree) if has_originals and any(each.is_copy for each in places) else ())
    ]
    unopened = []
    for place in filter(is_selected, tree.unopened_archives()):
        path = tree.files[place].path
        if any(_may_continue_in(collection, place, tree) for collection in collections):
            advice = "It may hold episodes or labels. Unpack it first, or pass --skip-bad."
            faults[place] = [Problem(path, _UNOPENED, advice=advice)]
        else:
            unopened.append(Problem(path, _UNOPENED, advice="Unpack it first."))
    for archive, problems in faults.items():
        for collection in collections:
            collection.problems += problems if _may_continue_in(collection, archive, tree) else []

    problems = [problem for problems in faults.values() for problem in problems]
    if not collections:
        raise DataError(*(problems + unopened or [_nothing_found(tree, episodes)]))
    return Discovery(
        collections, problems, [*tree.notices, *copies, *(f"{each.file}: {_UNOPENED}." for each in unopened)]
    )


def tasks_named_by_paths(tree: Tree) -> set[str]:
    """Every name that could be a task's, before any archive is opened."""
    paths = [place for place in tree.files if tree.names.role(place) is Role.EPISODES or is_archive(place)]
    return {name for path in paths for name in _names_in(path, tree)}


def _source_of(place: Path, tree: Tree) -> Source | None:
    """A file that the user names is tried whatever it is called."""
    sources: Sequence[Source] = tree.names.sources
    is_named = place == tree.source and not is_archive(place)
    fallback = [each for each in sources if not each.is_copy][-1] if is_named else None
    return next((each for each in sources if each.role(place) is Role.EPISODES), fallback)


def _names_in(path: Path, tree: Tree) -> set[str]:
    """What may name a task on the way from the source down to `path`."""
    own = tree.names.task(path) or (unpacked_name(path) if is_archive(path) else None)
    return set(filter(None, [*path.relative_to(tree.source).parts[:-1], own]))


def _may_continue_in(collection: Collection, archive: Path, tree: Tree) -> bool:
    if any(file.path.is_relative_to(archive) for part in collection.parts for file in part.files):
        return True
    return archive.parent in collection.folders and tree.names.task(archive) in (
        None,
        collection.task_paths[0].task,
    )


def _nothing_found(tree: Tree, episodes: Container[int] | None) -> Problem:
    numbers = [
        number
        for place in tree.files
        if is_archive(place) and (number := tree.names.number(place)) is not None
    ]
    if numbers and episodes is not None:
        return none_selected(tree.source, numbers)
    sources = tree.names.sources
    suffixes = " or ".join(
        dict.fromkeys(each for source in sources if not source.is_copy for each in source.suffixes)
    )
    signs = f"no {suffixes} file" + (
        ", and no meta/info.json" if any(each.is_copy for each in sources) else ""
    )
    advice = "Name a collection, a LeRobot dataset, a tree of them, an archive or one episode file."
    return Problem(tree.source, f"no episodes here ({signs})", advice=advice)


def none_selected(place: Path, numbers: Iterable[int]) -> Problem:
    return Problem(place, f"--episodes selects none of its episodes, which are {number_ranges(numbers)}")
