"""The files of a source, with each archive standing for its members as they would lie once unpacked."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.manifest import MANIFEST_FILE
from robomme_data.sources import archives
from robomme_data.sources.files import (
    SIDECAR_FOLDERS,
    TEXT_SIDECARS,
    File,
    is_episode_file,
    is_litter,
    robomme_task,
)
from robomme_data.sources.hub import HubSource, is_hub_source
from robomme_data.sources.unpacking import Unpacker


class Tree:
    """Files are found by their place: a file's path, or for a member the path that unpacking would give."""

    def __init__(self, source: str | os.PathLike[str], unpacker: Unpacker) -> None:
        self.unpacker = unpacker
        self.hub = HubSource(str(source)) if is_hub_source(source) else None
        # Not resolved, since that would lead into a Hub cache's blobs.
        self.source = self.hub.path if self.hub else Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
        self.files: dict[Path, File] = {}  # at or below the source, by place
        self.notices: list[str] = []
        self._beside: dict[Path, File] = {}  # on the Hub, those around the source
        self._children: dict[Path, set[Path]] = {}
        self._mounts: dict[Path, Path] = {}  # the archive that each place of a folder stands for
        for path in self.hub.files if self.hub else _local_files(self.source):
            self._add(path, File(path), is_inside=path.is_relative_to(self.source))

    def find(self, place: Path) -> File | None:
        """Sidecars may lie above the source."""
        listed = self.files.get(place) or self._beside.get(place)
        return listed or (File(place) if not self.hub and os.path.lexists(place) else None)

    def within(self, folder: Path) -> list[Path]:
        """The places of the files directly in `folder`."""
        places = set(self._children.get(folder, ()))
        with suppress(OSError):
            places |= set(() if self.hub else folder.iterdir())
        return sorted(places)

    def has_sidecars(self, folder: Path) -> bool:
        in_folders = (self.within(folder / name) for name in SIDECAR_FOLDERS)
        return any(self.find(folder / name) for name in TEXT_SIDECARS) or any(in_folders)

    def shown(self, folder: Path) -> Path:
        """A folder's name in messages: inside its archive, unless it exists on disk."""
        mount = next((each for each in (folder, *folder.parents) if each in self._mounts), None)
        return self._mounts[mount] / folder.relative_to(mount) if mount and not folder.exists() else folder

    def fetch(self, files: Iterable[File]) -> None:
        """Download those that are on the Hub."""
        if self.hub:
            self.hub.download([file for file in files if file.copy is None])

    def open_archives(self, wanted: Callable[[Path], bool]) -> dict[Path, Sequence[Problem]]:
        """Put their members among the files. Returns the faults of each archive that has some."""
        found = [file for place, file in self.files.items() if archives.READABLE.search(place.name)]
        packed = [file for file in found if wanted(file.path) and not self._is_unpacked_episode(file.path)]
        self.fetch(packed)
        faults = {}
        for archive in packed:
            members, problems = self.unpacker.list_files(archive)
            if members:
                problems = [*problems, *self._mount(archive.path, members)]
            elif not problems:
                self.notices.append(f"{archive.path}: the archive holds no episodes.")
            if problems:
                faults[archive.path] = problems
        return faults

    def unopened_archives(self) -> list[Path]:
        """Those of other formats, in parts, or inside another one, unless an unpacked copy is there."""
        return [
            file.path
            for place, file in self.files.items()
            if (
                file.packed_state
                if archives.READABLE.search(place.name)
                else archives.UNREADABLE.search(place.name)
            )
            and not self.find(place.with_name(place.name.partition(".")[0] or "_"))
            and not self.find(place.with_suffix(""))
        ]

    def _add(self, place: Path, file: File, *, is_inside: bool = True) -> None:
        (self.files if is_inside else self._beside)[place] = file
        self._children.setdefault(place.parent, set()).add(place)

    def _is_unpacked_episode(self, archive: Path) -> bool:
        unpacked = archive.with_name(_stem(archive))
        return is_episode_file(unpacked) and unpacked in self.files

    def _mount(self, archive: Path, members: Mapping[PurePosixPath, File]) -> Iterator[Problem]:
        folder = self._folder_of_copy(archive, members) or self._folder_for(archive, members)
        if folder != archive.parent:
            self._mounts[folder] = archive
        else:
            self._mounts |= {
                folder / name.parts[0]: archive / name.parts[0] for name in members if name.parent.name
            }
        for name, member in members.items():
            if (other := self.files.get(folder / name)) is None:
                self._add(folder / name, member)
            elif other.packed_state and not (other.size == member.size and _stem(archive) in str(other.path)):
                advice = "Convert one of the two archives at a time."
                yield Problem(archive, f"would be unpacked over {other.path}", str(name), advice)
            elif is_episode_file(name) and self._size(other) != member.size:
                self.notices.append(f"{other.path}: was read in place of {member.path}, which differs.")

    def _folder_of_copy(self, archive: Path, members: Mapping[PurePosixPath, File]) -> Path | None:
        """Where the user has unpacked it already, wholly or in part."""
        for folder in (archive.with_name(_stem(archive)), archive.parent):
            pairs = (
                (self.files.get(folder / name), member)
                for name, member in members.items()
                if is_episode_file(name)
            )
            if any(
                copy and not copy.packed_state and self._size(copy) == member.size for copy, member in pairs
            ):
                return folder
        return None

    def _folder_for(self, archive: Path, names: Collection[PurePosixPath]) -> Path:
        """A folder of the archive's name, which may tell the task, unless its files belong beside it."""
        stem, episodes = _stem(archive), [name for name in names if is_episode_file(name)]
        is_loose = all(len(name.parts) == 1 for name in names)
        if not episodes:
            beside = not (is_loose and stem in SIDECAR_FOLDERS)
        elif len(episodes) == len(names) and self._would_find_sidecars(archive.parent / episodes[0].parent):
            beside = True
        else:
            named_alike = all(stem in (name.parts[0], name.stem) for name in episodes)
            beside = named_alike or (is_loose and all(map(robomme_task, episodes)))
        return archive.parent if beside else archive.with_name(stem)

    def _would_find_sidecars(self, episode_folder: Path) -> bool:
        return episode_folder.name == "data" and self.has_sidecars(episode_folder.parent)

    def _size(self, file: File) -> int:
        return self.hub.files[file.path] if self.hub and file.copy is None else file.size


@contextmanager
def open_tree(source: str | os.PathLike[str], private: Path | None = None) -> Iterator[Tree]:
    """`source` is a path or an `hf://` address. Archives are unpacked in `private`, if that is given."""
    with closing(Unpacker(private)) as unpacker:
        yield Tree(source, unpacker)


def _stem(archive: Path) -> str:
    return archives.READABLE.sub("", archive.name) or "_"


def _local_files(source: Path) -> list[Path]:
    if not source.exists():
        raise DataError(Problem(source, "no such file or folder", advice="Check the path."))
    return sorted(_walk(source, set())) if source.is_dir() else [source]


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited or (folder / MANIFEST_FILE).exists():  # a circle of links, or our output
        return
    visited.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(Problem(folder, f"cannot be listed ({error.strerror})")) from error
    for path in paths:
        if not is_litter(path.name):
            yield from _walk(path, visited) if path.is_dir() else [path]
