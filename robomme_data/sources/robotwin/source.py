"""Read a folder of numbered HDF5 files, one for each episode, with sidecars beside it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path, PurePath

from robomme_data.core.errors import Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import Role
from robomme_data.sources.hdf5.opening import SUFFIXES, open_hdf5
from robomme_data.sources.robotwin import colors, layouts, sidecars
from robomme_data.sources.robotwin.labels import attach_sidecars
from robomme_data.sources.robotwin.numbering import BY_SOURCE_PATH, NUMBERING, get_sidecar_number
from robomme_data.sources.source import (
    Collection,
    FileSet,
    Location,
    Selection,
    Source,
    SourceEpisode,
    Survey,
    TaskPath,
)
from robomme_data.sources.tree import Tree

_EPISODE_NUMBER = re.compile(r"episode[_-]?(\d{1,9})(?!\d)", re.IGNORECASE)  # episode7, episode_0000007
_FINAL_NUMBER = re.compile(r"(\d{1,9})$")  # run_7
# A config is a set of the collector's settings, such as `demo_clean` or `aloha-agilex_clean_50`.
_CONFIG = re.compile(r"demo_(clean|random)[\w-]*|[\w-]+_(clean|randomized)_\d+")
_EMBODIMENT = re.compile(r"(aloha|arx|franka|piper|ur5)[\w-]*", re.IGNORECASE)


class RoboTwin(Source):
    """The source for the collections of RoboTwin 2.0, RMBench and RoboDojo."""

    suffixes = SUFFIXES
    format = "hdf5"
    is_default = True

    def role(self, path: PurePath) -> Role | None:
        """Give a role to every HDF5 file and to the sidecars."""
        return super().role(path) or sidecars.get_role(path)

    def parse_episode_number(self, path: PurePath) -> int | None:
        """Return the number in a name that starts like `episode_0000007`."""
        match = _EPISODE_NUMBER.match(path.name)
        return int(match[1]) if match else None

    def find(self, tree: Tree, paths: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        """Make a collection of each folder of episodes, and find its root, its task and its side videos."""
        for collection in self.group_by_folder(tree, paths):
            root = _find_root(tree, collection)
            episode_folder = collection.episode_folder
            folders = (root,) if root == episode_folder else (root, episode_folder)
            yield replace(
                collection,
                root=tree.get_display_path(root),
                folders=folders,
                file_sets=_attach_side_videos(tree, folders, collection.file_sets, selection.sidecar_numbers),
                task_paths=_parse_task_paths(tree.list_folder_names(root)),
            )

    def list_episodes(self, file_set: FileSet) -> list[Location]:
        """List the file's only episode, if the file has one of RoboTwin's file layouts."""
        with open_hdf5(file_set.files[0]) as root:
            if not layouts.has_known_layout(root):
                return []
        return [Location(file_set.files, _guess_number(file_set))]

    def describe_unknown_layout(self, file_set: FileSet) -> Problem:
        """Return a problem that shows the keys that the file has, and those that we expected."""
        with open_hdf5(file_set.files[0]) as root:
            cause = f"has no known layout; its keys are {format_excerpt(root.list_members())}"
        advice = "Expected `state` and `vision`, `joint_action` and `observation`, or `episode_<n>` groups."
        return Problem(root.path, cause, advice=advice)

    @contextmanager
    def open(self, location: Location) -> Iterator[SourceEpisode]:
        """Open an episode, and check all but its frames."""
        with open_hdf5(location.files[0]) as root:
            yield layouts.read_episode(root)

    def examine(
        self, file_set: FileSet, episode: SourceEpisode, survey: Survey, notices: list[str]
    ) -> Survey:
        """Find the episode's colour order from its side videos."""
        number = get_sidecar_number(survey, file_set.notes.get(NUMBERING))
        videos = sidecars.select_side_videos(file_set.side_files, number)
        return colors.examine_episode(survey, episode.trajectory, videos, notices)

    def complete(self, tree: Tree, collection: Collection) -> None:
        """Add the labels of the sidecars, and decide the colour order across the episodes."""
        if len(collection.file_sets) > 1:
            _drop_unnumbered_episodes(collection)
        if collection.episodes and collection.episodes[0].provenance.layout == layouts.CLASSIC:
            # If the path can be understood in two ways, the second is that of the classic layout.
            collection.task_paths = list(reversed(collection.task_paths))
        attach_sidecars(tree, collection)
        collection.episodes = colors.share_evidence(collection.episodes)


def _find_root(tree: Tree, collection: Collection) -> Path:
    """Return the folder with the collection's sidecars. The episodes' `data` folder may be a link."""
    episode_folder = collection.episode_folder
    parents = [
        folder.parent for folder in (episode_folder, episode_folder.resolve()) if folder.name == "data"
    ]
    # The parents come first, so that a stray sidecar among the episodes does not hide the others.
    for folder in (*parents, episode_folder):
        if sidecars.has_sidecars(tree, folder):
            return folder
    return collection.folders[0]


def _attach_side_videos(
    tree: Tree, folders: Sequence[Path], file_sets: Sequence[FileSet], numbering: str | None
) -> list[FileSet]:
    """Give each file set its side videos, and a note on how the sidecars are numbered."""
    if numbering is None and any(tree.find(folder / sidecars.CONVERSION_RECORD) for folder in folders):
        numbering = BY_SOURCE_PATH
    videos_by_number = sidecars.find_side_videos(tree, folders)
    all_videos = tuple(chain.from_iterable(videos_by_number.values()))

    updated = []
    for file_set in file_sets:
        number = _guess_number(file_set)
        if numbering == BY_SOURCE_PATH:
            videos = all_videos  # Which one is right is known only once the file is open.
        elif number in videos_by_number:
            videos = tuple(videos_by_number[number])
        else:
            videos = ()
        updated.append(replace(file_set, side_files=videos, notes={NUMBERING: numbering}))
    return updated


def _guess_number(file_set: FileSet) -> int | None:
    """Return the episode's number, also from a name such as `my_episode7_copy` or `run_7`."""
    stem = file_set.files[0].path.stem
    match = _EPISODE_NUMBER.search(stem) or _FINAL_NUMBER.search(stem)
    return int(match[1]) if match else None


def _drop_unnumbered_episodes(collection: Collection) -> None:
    """Refuse each file without a number, because the number gives its order and its labels."""
    numbered = []
    for survey in collection.episodes:
        if survey.location.number is None:
            advice = "Name it like episode_0000000.hdf5, or move it away."
            problem = Problem(survey.location.file, "has no episode number in its name", advice=advice)
            collection.problems.append(problem)
        else:
            numbered.append(survey)
    collection.episodes = numbered


def _parse_task_paths(folder_names: Sequence[str]) -> list[TaskPath]:
    """Return the ways to understand the path of a collection's root, the likeliest first.

    If the path fits none of the upstream folder trees, the root's name is the task.
    """
    # An archive that is unpacked into a folder of the same name gives that name twice in a row.
    names = [name for name, _ in groupby(folder_names)]
    padded_names = ["", "", "", "", *names]
    great_grandparent, grandparent, parent, name = padded_names[-4:]
    parent = parent or name
    is_embodiment = _EMBODIMENT.fullmatch(name) is not None

    if _CONFIG.fullmatch(name):
        # For example: press_button/demo_clean
        return [TaskPath(parent, config=name)]
    if _CONFIG.fullmatch(grandparent) and (great_grandparent == "data" or is_embodiment):
        # For example: data/demo_clean/press_button/aloha_agilex
        return [TaskPath(parent, config=grandparent, embodiment=name)]
    if _CONFIG.fullmatch(parent) and is_embodiment:
        # For example: press_button/demo_clean/aloha_agilex
        return [TaskPath(grandparent or parent, config=parent, embodiment=name)]
    if grandparent in ("RoboDojo", "RoboDojo_real") or is_embodiment:
        # For example: RoboDojo/cover_blocks/arx_x5
        return [TaskPath(parent, embodiment=name)]
    if grandparent == "data":
        # For example: data/press_button/my_config. In the classic layout, the last name is the config.
        return [TaskPath(name), TaskPath(parent, config=name)]
    return [TaskPath(name)]
