"""Find the collections at a path, which may name one file, one collection or a whole tree.

Several sources read HDF5 files, so a file's source is chosen in two steps. Here its name decides which source
groups it into a collection, since a file on the Hub or in an archive cannot be opened yet. Then, in the
survey, its content decides which source reads it.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_ranges
from robomme_data.sources.archives import is_archive, strip_archive_suffix
from robomme_data.sources.code_as_memory import CodeAsMemory
from robomme_data.sources.custom import Reader
from robomme_data.sources.files import Role
from robomme_data.sources.lerobot.source import LeRobotSource
from robomme_data.sources.mikasa import MikasaRobo
from robomme_data.sources.reader_source import make_reader_source
from robomme_data.sources.robomemarena import RoboMemArena
from robomme_data.sources.robomme import RoboMME
from robomme_data.sources.robotwin.source import RoboTwin
from robomme_data.sources.source import Collection, Selection, Source
from robomme_data.sources.tree import Tree
from robomme_data.sources.unpacking import Unpacker

# The first source that recognises a file's name groups it. RoboTwin takes any HDF5 file that is left.
SOURCES: list[Source] = [RoboMME(), CodeAsMemory(), RoboMemArena(), RoboTwin(), MikasaRobo(), LeRobotSource()]

_UNOPENED = "an unopened archive: it is in parts, in another archive, or not a zip or tar file"


@dataclass(frozen=True)
class Discovery:
    """The collections that were found, the problems of archives and of broken datasets, and notices."""

    collections: list[Collection]
    problems: list[Problem]
    notices: list[str]


@dataclass(frozen=True)
class _SourceList:
    """Several sources as one `FileNames`. The first source that knows a file's name gives the answer."""

    sources: Sequence[Source]

    def role(self, path: PurePath) -> Role | None:
        roles = (source.role(path) for source in self.sources)
        return next((role for role in roles if role is not None), None)

    def task(self, path: PurePath) -> str | None:
        tasks = (source.parse_task(path) for source in self.sources)
        return next((task for task in tasks if task), None)

    def number(self, path: PurePath) -> int | None:
        numbers = (source.parse_episode_number(path) for source in self.sources)
        return next((number for number in numbers if number is not None), None)


@contextmanager
def open_tree(
    source: str | os.PathLike[str], private: Path | None = None, reader: Reader | str | None = None
) -> Iterator[Tree]:
    """List the files at a path or an `hf://` address.

    Args:
        source: The path or address.
        private: The folder in which archives are unpacked. The default is a temporary folder.
        reader: A user's reader, which then replaces all the built-in sources.
    """
    sources = _SourceList(SOURCES if reader is None else [make_reader_source(reader)])
    with closing(Unpacker(private, sources)) as unpacker:
        yield Tree(source, unpacker, sources)


def discover(tree: Tree, selection: Selection) -> Discovery:
    """Find the collections in a tree. Raise `DataError` if there is none.

    An archive is not opened, and a file is not downloaded, if its path shows that it was not selected.
    """
    path_filter = _PathFilter(tree, selection)
    archive_problems = dict(tree.open_archives(path_filter.is_selected))
    collections, problems = _find_collections(tree, selection, path_filter)

    # An archive that we cannot open is a problem beside a collection, and only a notice elsewhere.
    stray_archives = []
    for archive in filter(path_filter.is_selected, tree.list_unopened_archives()):
        shown_path = tree.files[archive].path
        if any(_may_belong_to(archive, collection, tree) for collection in collections):
            advice = "It may hold episodes or labels. Unpack it first, or pass --skip-bad."
            archive_problems[archive] = [Problem(shown_path, _UNOPENED, advice=advice)]
        else:
            stray_archives.append(Problem(shown_path, _UNOPENED, advice="Unpack it first."))
    problems += _assign_archive_problems(archive_problems, collections, tree)

    if not collections:
        causes = problems + stray_archives
        if not causes:
            causes = [_explain_empty_tree(tree, selection)]
        raise DataError(*causes)
    archive_notices = [f"{problem.file}: {_UNOPENED}." for problem in stray_archives]
    return Discovery(collections, problems, [*tree.notices, *archive_notices])


def list_possible_tasks(tree: Tree) -> set[str]:
    """Return every folder or file name that could be the name of a task. No archive is opened for this."""
    names = set()
    for path in tree.files:
        if tree.names.role(path) is Role.EPISODES or is_archive(path):
            names |= _list_names_in_path(path, tree)
    return names


def describe_empty_selection(path: Path, numbers: Iterable[int]) -> Problem:
    """Return the problem to report if `--episodes` selects none of the episode `numbers` at `path`."""
    return Problem(path, f"--episodes selects none of its episodes, which are {format_ranges(numbers)}")


class _PathFilter:
    """A filter that tells from a path alone whether the file may hold a selected episode."""

    def __init__(self, tree: Tree, selection: Selection) -> None:
        self._tree = tree
        self._tasks = set(selection.tasks)
        self._episodes = selection.episodes
        # If no path names a selected task, any file may hold that task.
        self._paths_name_all_tasks = bool(self._tasks) and self._tasks <= list_possible_tasks(tree)

    def has_selected_task(self, path: Path) -> bool:
        if not self._paths_name_all_tasks:
            return True
        return bool(self._tasks & _list_names_in_path(path, self._tree))

    def is_selected(self, path: Path) -> bool:
        number = self._tree.names.number(path)
        has_selected_number = self._episodes is None or number is None or number in self._episodes
        return has_selected_number and self.has_selected_task(path)


def _list_names_in_path(path: Path, tree: Tree) -> set[str]:
    """Return the names that may be a task's: the folders below the tree's top, and the file's name."""
    names = set(path.relative_to(tree.source).parts[:-1])
    task = tree.names.task(path)
    if not task and is_archive(path):
        task = strip_archive_suffix(path)
    if task:
        names.add(task)
    return names


def _find_collections(
    tree: Tree, selection: Selection, path_filter: _PathFilter
) -> tuple[list[Collection], list[Problem]]:
    found: list[Collection | Problem] = []
    for source, paths in _assign_files_to_sources(tree, path_filter).items():
        found += source.find(tree, paths, selection)
    collections = [item for item in found if isinstance(item, Collection)]
    problems = [item for item in found if isinstance(item, Problem)]
    return sorted(collections, key=_get_sort_key), problems


def _get_sort_key(collection: Collection) -> tuple[Path, Path]:
    episode_folder = collection.episode_folder
    if not collection.file_sets:
        return episode_folder, Path("/")
    first_file_set = collection.file_sets[0]
    return episode_folder, first_file_set.files[0].path


def _assign_files_to_sources(tree: Tree, path_filter: _PathFilter) -> dict[Source, list[Path]]:
    paths_by_source: dict[Source, list[Path]] = {source: [] for source in tree.names.sources}
    for path, file in sorted(tree.files.items()):
        source = _choose_source(path, tree)
        if source is None:
            continue
        needs_download = tree.hub is not None and file.copy is None
        if not needs_download or path_filter.has_selected_task(path):
            paths_by_source[source].append(path)
    return paths_by_source


def _choose_source(path: Path, tree: Tree) -> Source | None:
    sources: Sequence[Source] = tree.names.sources
    for source in sources:
        if source.role(path) is Role.EPISODES:
            return source
    if path == tree.source and not is_archive(path):
        # The user named this one file, so we try it whatever it is called.
        return next(source for source in sources if source.is_default)
    return None


def _assign_archive_problems(
    problems_by_archive: Mapping[Path, Sequence[Problem]], collections: Sequence[Collection], tree: Tree
) -> list[Problem]:
    """Give each archive's problems to the collections that it may belong to. Return all the problems."""
    all_problems: list[Problem] = []
    for archive, problems in problems_by_archive.items():
        all_problems += problems
        for collection in collections:
            if _may_belong_to(archive, collection, tree):
                collection.problems += problems
    return all_problems


def _may_belong_to(archive: Path, collection: Collection, tree: Tree) -> bool:
    """Return whether the archive may hold episodes or labels of the collection."""
    for file_set in collection.file_sets:
        if any(file.path.is_relative_to(archive) for file in file_set.files):
            return True
    names_other_task = tree.names.task(archive) not in (None, collection.task_paths[0].task)
    return archive.parent in collection.folders and not names_other_task


def _explain_empty_tree(tree: Tree, selection: Selection) -> Problem:
    archive_numbers = [tree.names.number(path) for path in tree.files if is_archive(path)]
    numbers = [number for number in archive_numbers if number is not None]
    if numbers and selection.episodes is not None:
        return describe_empty_selection(tree.source, numbers)

    sources: Sequence[Source] = tree.names.sources
    suffixes: list[str] = []
    for source in sources:
        if not source.is_copy:
            suffixes += [suffix for suffix in source.suffixes if suffix not in suffixes]
    missing = f"no {' or '.join(suffixes)} file"
    if any(source.is_copy for source in sources):
        missing += ", and no meta/info.json"
    advice = "Name a collection, a LeRobot dataset, a tree of them, an archive or one episode file."
    return Problem(tree.source, f"no episodes here ({missing})", advice=advice)
