"""A folder of numbered HDF5 files with sidecars beside it, somewhere in one of RoboTwin's trees."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePath

from robomme_data.core.errors import Problem
from robomme_data.core.wording import excerpt
from robomme_data.sources.files import Role
from robomme_data.sources.hdf5.node import SUFFIXES, open_file
from robomme_data.sources.robotwin import colors, layouts, sidecars
from robomme_data.sources.source import (
    Collection,
    Episode,
    Location,
    Part,
    Selection,
    Source,
    Survey,
    TaskPath,
)
from robomme_data.sources.tree import Tree

_NUMBERED = re.compile(r"episode[_-]?(\d{1,9})(?!\d)", re.IGNORECASE)
_CONFIG = re.compile(r"demo_(clean|random)[\w-]*|[\w-]+_(clean|randomized)_\d+")
_EMBODIMENT = re.compile(r"(aloha|arx|franka|piper|ur5)[\w-]*", re.IGNORECASE)


class RoboTwin(Source):
    suffixes = SUFFIXES
    format = "hdf5"

    def role(self, path: PurePath) -> Role | None:
        return super().role(path) or sidecars.role(path)

    def number_in_name(self, path: PurePath) -> int | None:
        return int(match[1]) if (match := _NUMBERED.match(path.name)) else None

    def find(self, tree: Tree, places: Sequence[Path], selection: Selection) -> Iterator[Collection]:
        for collection in super().find(tree, places, selection):
            folder = collection.folders[-1]
            # The parent comes first, so that a stray sidecar among the episodes does not hide the others.
            parents = [each.parent for each in (folder, folder.resolve()) if each.name == "data"]
            root = next(
                (each for each in (*parents, folder) if sidecars.lie_in(tree, each)), collection.folders[0]
            )
            folders = tuple(dict.fromkeys([root, folder]))
            has_record = any(tree.find(each / sidecars.CONVERSION_RECORD) for each in folders)
            numbering = selection.sidecar_numbers or (sidecars.BY_SOURCE if has_record else None)
            videos = sidecars.side_videos(tree, folders)
            every_video = tuple(video for own in videos.values() for video in own)
            is_renumbered = numbering == sidecars.BY_SOURCE
            parts = [
                replace(
                    part,
                    side_files=every_video if is_renumbered else videos.get(_number_of(part), ()),
                    notes={sidecars.NUMBERING: numbering},
                )
                for part in collection.parts
            ]
            task_paths = _read_path(tree.folder_names(root))
            yield replace(
                collection, root=tree.shown(root), folders=folders, parts=parts, task_paths=task_paths
            )

    def episodes_in(self, part: Part) -> list[Location]:
        with open_file(part.files[0]) as file:
            return [Location(part.files, _number_of(part))] if layouts.reader_for(file) else []

    def unknown_layout(self, part: Part) -> Problem:
        advice = "Expected `state` and `vision`, `joint_action` and `observation`, or `episode_<n>` groups."
        with open_file(part.files[0]) as file:
            return Problem(
                part.files[0].path, f"no known layout; its keys are {excerpt(file.names())}", advice=advice
            )

    @contextmanager
    def open(self, location: Location) -> Iterator[Episode]:
        with open_file(location.files[0]) as file:
            yield (layouts.reader_for(file) or layouts.read_xpolicylab)(file)

    def examine(self, part: Part, episode: Episode, survey: Survey, notices: list[str]) -> Survey:
        number = sidecars.sidecar_number(survey, part.notes.get(sidecars.NUMBERING))
        return colors.examined(
            survey, episode.trajectory, sidecars.by_camera(part.side_files, number), notices
        )

    def complete(self, tree: Tree, collection: Collection) -> None:
        if len(collection.parts) > 1:  # sidecars are joined on the number
            cause, advice = (
                "no episode number in its name",
                "Name it like episode_0000000.hdf5, or move it away.",
            )
            unnumbered = [each.location.file for each in collection.episodes if each.location.number is None]
            collection.problems += [Problem(file, cause, advice=advice) for file in unnumbered]
            collection.episodes = [each for each in collection.episodes if each.location.number is not None]
        if any(each.provenance.layout == layouts.CLASSIC for each in collection.episodes[:1]):
            collection.task_paths = collection.task_paths[::-1]
        sidecars.join(tree, collection)
        collection.episodes = colors.agreed(collection.episodes)


def _number_of(part: Part) -> int | None:
    name = part.files[0].path.stem
    match = _NUMBERED.search(name) or re.search(r"(\d{1,9})$", name)
    return int(match[1]) if match else None


def _read_path(folders: Sequence[str]) -> list[TaskPath]:
    """By an upstream tree that fits, else the folder's own name. A second reading is the classic layout's."""
    # An archive that is unpacked into a folder of its own name gives that name twice.
    above, upper, parent, own = ("", "", "", "", *(name for name, _ in groupby(folders)))[-4:]
    parent, is_robot = parent or own, _EMBODIMENT.fullmatch(own)
    if _CONFIG.fullmatch(own):  # <task>/<config>
        return [TaskPath(parent, own)]
    if _CONFIG.fullmatch(upper) and (above == "data" or is_robot):  # <config>/<task>/<robot>
        return [TaskPath(parent, upper, own)]
    if _CONFIG.fullmatch(parent) and is_robot:  # <task>/<config>/<robot>
        return [TaskPath(upper or parent, parent, own)]
    if upper in ("RoboDojo", "RoboDojo_real") or is_robot:  # RoboDojo/<task>/<robot>
        return [TaskPath(parent, None, own)]
    # The classic tree is data/<task>/<config>, where the config may be the user's own.
    return [TaskPath(own), TaskPath(parent, own)] if upper == "data" else [TaskPath(own)]
