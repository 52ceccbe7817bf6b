"""The files of a source, with each archive standing for its members as they would lie once unpacked."""

import filecmp
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePath, PurePosixPath

from robomme_data.core.errors import DataError, Problem
from robomme_data.sources import archives
from robomme_data.sources.archives import unpacked_name
from robomme_data.sources.files import File, FileNames, Role, is_litter
from robomme_data.sources.hub import HUB_ROOT, HubSource, as_hub_address
from robomme_data.sources.unpacking import Unpacker
from robomme_data.storage.manifest import MANIFEST_FILE


class Tree:
    """Files are found by their place: a file's path, or for a member the path that unpacking would give."""

    def __init__(self, source: str | os.PathLike[str], unpacker: Unpacker, names: FileNames) -> None:
        self.unpacker, self.names = unpacker, names
        uri = as_hub_address(source)
        self.hub = HubSource(uri, names) if uri else None
        # Not resolved, since that would lead into a Hub cache's blobs.
        self.source = self.hub.path if self.hub else Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
        self.files: dict[Path, File] = {}  # at or below the source, by place
        self.notices: list[str] = []
        self._beside: dict[Path, File] = {}  # on the Hub, those around the source
        self._children: dict[Path, set[Path]] = {}
        self._mounts: dict[Path, Path] = {}  # the archive that each place of a folder stands for
        self._opened: dict[Path, Sequence[Problem]] = {}  # the archives, each with its faults
        for path in self.hub.sizes if self.hub else _local_files(self.source):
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

    def below(self, folder: Path) -> list[Path]:
        """The places of the source's files in `folder`, at any depth."""
        folders = (each for each in self._children if each.is_relative_to(folder))
        return sorted(place for each in folders for place in self._children[each] if place in self.files)

    def folder_names(self, folder: Path) -> Sequence[str]:
        """Those down to `folder`: on the Hub, from the repository's own name on."""
        return (folder.relative_to(HUB_ROOT) if self.hub else folder).parts[1:]

    def shown(self, folder: Path) -> Path:
        """A folder's name in messages: inside its archive, unless it exists on disk."""
        mount = next((each for each in (folder, *folder.parents) if each in self._mounts), None)
        return self._mounts[mount] / folder.relative_to(mount) if mount and not folder.exists() else folder

    def fetch(self, files: Iterable[File]) -> None:
        """Download those that are on the Hub."""
        if self.hub:
            self.hub.download(list({file.path: file for file in files if file.copy is None}.values()))

    def open_archives(self, wanted: Callable[[Path], bool]) -> dict[Path, Sequence[Problem]]:
        """Put their members among the files. Returns the faults of each archive that has some."""
        found = [file for place, file in self.files.items() if archives.READABLE.search(place.name)]
        packed = [file for file in found if wanted(file.path) and not file.packed_state]
        self.fetch(packed)
        for archive in packed:
            if archive.path not in self._opened:
                self._opened[archive.path] = self._open_archive(archive)
        return {each.path: self._opened[each.path] for each in packed if self._opened[each.path]}

    def unopened_archives(self) -> list[Path]:
        """The places of archives of other formats, in parts or inside another one, that are not unpacked."""
        return [place for place in self.files if self._is_unopened(place)]

    def _open_archive(self, archive: File) -> Sequence[Problem]:
        if copy := self._episode_file_beside(archive.path):
            self._require_size_in_header(copy, archive)
            return []
        members, problems = self.unpacker.list_files(archive)
        if members:
            return [*problems, *self._mount(archive.path, members)]
        if not problems:
            self.notices.append(f"{archive.path}: the archive holds no episodes.")
        return problems

    def _is_unopened(self, place: Path) -> bool:
        if not archives.is_archive(place):
            return False
        if archives.READABLE.search(place.name) and not self.files[place].packed_state:
            return False
        inner = place.with_suffix("")
        if self.find(inner) or self.find(place.with_name(place.name.partition(".")[0] or "_")):
            return False
        # One compressed file, such as run.log.gz, matters only if we would read it.
        is_one_file = place.suffix.lower() in archives.COMPRESSIONS and not archives.is_archive(inner)
        return not is_one_file or self.names.role(inner) is not None

    def _add(self, place: Path, file: File, *, is_inside: bool = True) -> None:
        (self.files if is_inside else self._beside)[place] = file
        self._children.setdefault(place.parent, set()).add(place)

    def _episode_file_beside(self, archive: Path) -> File | None:
        """`X.h5`, where that lies beside `X.h5.tar.xz`."""
        unpacked = archive.with_name(unpacked_name(archive))
        return self.files.get(unpacked) if self._holds_episodes(unpacked) else None

    def _require_size_in_header(self, copy: File, archive: File) -> None:
        """Compare sizes, reading only the archive's start. A broken archive leaves the copy to be read."""
        member = None
        with suppress(DataError), closing(archives.members_of(archive)) as members:
            member = next((each for each, _ in members if PurePath(each.name).name == copy.path.name), None)
        if member and member.size != self._size(copy):
            raise _two_versions(copy, archive.path)

    def _is_same(self, copy: File, member: File, name: PurePath) -> bool:
        """Compare small text files by content. The others are still packed, so only their size is known."""
        if self._size(copy) != member.size:
            return False
        if self.names.role(name) is not Role.TEXT:
            return True
        self.fetch([copy])
        return filecmp.cmp(copy.readable, member.readable, shallow=False)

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
            elif not other.packed_state:
                if not self._is_same(other, member, folder / name):
                    raise _two_versions(other, archive)
            elif other.size != member.size or unpacked_name(archive) not in str(other.path):
                advice = "Convert one of the two archives at a time."
                yield Problem(archive, f"would be unpacked over {other.path}", str(name), advice)

    def _folder_of_copy(self, archive: Path, members: Mapping[PurePosixPath, File]) -> Path | None:
        """Where the user has unpacked it already, wholly or in part."""
        for folder in (archive.with_name(unpacked_name(archive)), archive.parent):
            pairs = (
                (self.files.get(folder / name), member)
                for name, member in members.items()
                if self._holds_episodes(name)
            )
            if any(
                copy and not copy.packed_state and self._size(copy) == member.size for copy, member in pairs
            ):
                return folder
        return None

    def _folder_for(self, archive: Path, names: Collection[PurePosixPath]) -> Path:
        """A folder of the archive's name, which may tell the task, unless its files belong beside it."""
        stem, episodes = unpacked_name(archive), [name for name in names if self._holds_episodes(name)]
        is_loose = all(len(name.parts) == 1 for name in names)
        if not episodes:
            beside = all(map(self.names.role, names))
        elif len(episodes) == len(names) and self._completes_a_collection(
            archive.parent / episodes[0].parent
        ):
            beside = True
        else:
            named_alike = all(stem in (name.parts[0], name.stem) for name in episodes)
            beside = named_alike or (is_loose and all(map(self.names.task, episodes)))
        return archive.parent if beside else archive.with_name(stem)

    def _completes_a_collection(self, episode_folder: Path) -> bool:
        around = (
            place for each in self.within(episode_folder.parent) for place in (each, *self.within(each))
        )
        return episode_folder.name == "data" and any(
            self.names.role(place) in (Role.TEXT, Role.SIDE) for place in around
        )

    def _holds_episodes(self, path: PurePath) -> bool:
        return self.names.role(path) is Role.EPISODES

    def _size(self, file: File) -> int:
        return self.hub.sizes[file.path] if self.hub and file.copy is None else file.size


def _two_versions(copy: File, archive: Path) -> DataError:
    """It is raised, and not collected, since --skip-bad must not choose between the two."""
    cause = f"differs from the file of that name in {archive}, and nothing shows which is meant"
    advice = "Move one of the two away, or name the one that you mean as the source."
    return DataError(Problem(copy.path, cause, advice=advice))


def _local_files(source: Path) -> list[Path]:
    if not source.exists():
        raise DataError(Problem(source, "no such file or folder", advice="Check the path."))
    return sorted(_walk(source, set())) if source.is_dir() else [source]


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    is_named_for_lerobot = not visited and (folder / "meta/info.json").exists()
    is_our_output = (folder / MANIFEST_FILE).exists() and not is_named_for_lerobot
    if is_our_output or folder.resolve() in visited:  # the second is a circle of links
        return
    visited.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(Problem(folder, f"cannot be listed ({error.strerror})")) from error
    for path in paths:
        if not is_litter(path.name):
            yield from _walk(path, visited) if path.is_dir() else [path]
