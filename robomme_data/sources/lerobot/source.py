"""Find the LeRobot datasets in a tree of files, and offer their episodes as a `Source`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePath

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_ranges
from robomme_data.sources.files import Role
from robomme_data.sources.lerobot.dataset import MIKASA_COLLECTOR_FILE, LeRobotFolder
from robomme_data.sources.lerobot.episode import ODDITIES_NOTE, open_episode
from robomme_data.sources.lerobot.info import INFO_FILE
from robomme_data.sources.lerobot.locator import LOCATOR_NOTE
from robomme_data.sources.mikasa import parse_task_name
from robomme_data.sources.source import Collection, FileSet, Location, Selection, Source, SourceEpisode
from robomme_data.sources.tree import Tree

# A dataset has at most three levels of folders, as in `videos/top/chunk-000/file-000.mp4`.
_MAX_FOLDER_DEPTH = 3


class LeRobotSource(Source):
    """The source for datasets in LeRobot's formats v2.0, v2.1 and v3.0."""

    suffixes = (".parquet",)
    format = "lerobot"
    is_copy = True

    def role(self, path: PurePath) -> Role | None:
        """Return the role of a file: metadata is text, a video is a side file, and a table has episodes."""
        folders = path.parent.parts[-_MAX_FOLDER_DEPTH:]
        if "meta" in folders and path.suffix in (".json", ".jsonl", ".parquet"):
            return Role.TEXT
        if path.name == MIKASA_COLLECTOR_FILE:
            return Role.TEXT
        if "videos" in folders and path.suffix == ".mp4":
            return Role.SIDE
        return super().role(path)

    def find(self, tree: Tree, paths: Sequence[Path], selection: Selection) -> Iterator[Collection | Problem]:
        """Yield a collection for each selected task of each dataset, or the problems of a broken one."""
        roots = find_dataset_roots(tree)
        if paths and not roots:
            _refuse_part_of_dataset(tree)
        unfinished = _find_unfinished_roots(paths, roots)
        for root in _select_roots([*roots, *unfinished], set(selection.tasks)):
            if root in unfinished:
                cause = f"has the tables of a LeRobot dataset, but no {INFO_FILE}"
                advice = "Finish its download, or move it away."
                yield Problem(tree.get_display_path(root), cause, advice=advice)
                continue
            try:
                yield from LeRobotFolder(tree, root, selection).list_collections(self)
            except DataError as error:
                yield from error.problems

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """Return the one episode that a file set of this source has."""
        name = file_set.notes[LOCATOR_NOTE].name
        return [Location(file_set.files, file_set.number, name, notes=file_set.notes)]

    def open(self, location: Location) -> AbstractContextManager[SourceEpisode]:
        """Open an episode for a conversion."""
        return open_episode(location.notes[LOCATOR_NOTE])

    def open_to_verify(self, location: Location) -> AbstractContextManager[SourceEpisode]:
        """Open an episode with a second, independent way of finding each row's frame."""
        return open_episode(location.notes[LOCATOR_NOTE], to_verify=True)

    def complete(self, tree: Tree, collection: Collection) -> None:
        """Add one notice for each oddity, and not for each episode, since most episodes tend to share it."""
        numbers_by_oddity = defaultdict(list)
        for survey in collection.episodes:
            for oddity in survey.provenance.notes[ODDITIES_NOTE]:
                numbers_by_oddity[oddity].append(survey.location.number or 0)
        for oddity, numbers in numbers_by_oddity.items():
            collection.notices.append(f"{collection.root}: episode {format_ranges(numbers)}: {oddity}.")


def find_dataset_roots(tree: Tree) -> list[Path]:
    """Return the sorted folders of the tree that have a `meta/info.json`."""
    info_files = [path for path in tree.files if path.parts[-2:] == INFO_FILE.parts]
    return sorted(path.parent.parent for path in info_files)


def _find_unfinished_roots(tables: Sequence[Path], roots: Sequence[Path]) -> list[Path]:
    """Return the sorted folders that have tables where LeRobot keeps them, and are not among `roots`."""
    folders = {table.parents[2] for table in tables if table.match("data/chunk-*/*.parquet")}
    return sorted(folders.difference(roots))


def _select_roots(roots: Sequence[Path], tasks: set[str]) -> Sequence[Path]:
    """Return the datasets to open. If `--task` names only folders, the other datasets are left out."""
    names_by_root = {root: {root.name, parse_task_name(root.name) or root.name} for root in roots}
    folder_names = {name for names in names_by_root.values() for name in names}
    if not tasks or not tasks <= folder_names:
        return roots
    return [root for root in roots if names_by_root[root] & tasks]


def _refuse_part_of_dataset(tree: Tree) -> None:
    """Raise `DataError` if the source lies inside a dataset, as its `data` folder does."""
    for folder in tree.source.parents[:_MAX_FOLDER_DEPTH]:
        if tree.find(folder / INFO_FILE):
            cause = f"is only a part of the LeRobot dataset {folder}"
            advice = "Name that folder, and select episodes with --episodes."
            raise DataError(Problem(tree.source, cause, advice=advice))
