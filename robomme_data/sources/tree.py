"""Show the files of a source as one tree, whether they are on disk, on the Hub or in archives.

Each file has a *tree path*. For an ordinary file, that is its path. For a member of an archive, it is the
path that the member would have after unpacking: `cups/data/a.hdf5` for `data/a.hdf5` in `cups.zip`.
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePath, PurePosixPath

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import walk_folders
from robomme_data.sources.archives import (
    Member,
    is_archive,
    is_one_compressed_file,
    is_supported_archive,
    read_members,
    strip_archive_suffix,
)
from robomme_data.sources.files import File, FileNames, Role, is_ignored
from robomme_data.sources.hub import HUB_ROOT, HubSource, as_hub_address
from robomme_data.sources.unpacking import Unpacker
from robomme_data.storage.manifest import MANIFEST_FILE


class Tree:
    """The files of one source. The members of an archive appear once `open_archives` has listed it.

    Attributes:
        source: The absolute path of the source, or its `hf://` address as a path.
        files: The files at or below `source`, by their tree path.
        hub: The repository that has the files, or None for a local source.
        unpacker: Unpacks the members of archives.
        names: Tells what the name of a file means to the sources.
        notices: What the user should know about the archives.
    """

    def __init__(self, source: str | os.PathLike[str], unpacker: Unpacker, names: FileNames) -> None:
        self.unpacker = unpacker
        self.names = names
        self.files: dict[Path, File] = {}
        self.notices: list[str] = []
        self._hub_files_outside: dict[Path, File] = {}  # Sidecars may lie just outside the source.
        self._paths_by_folder: dict[Path, set[Path]] = defaultdict(set)
        self._archive_paths_by_folder: dict[Path, Path] = {}  # For example, `cups` stands for `cups.zip`.
        self._problems_by_opened_archive: dict[Path, Sequence[Problem]] = {}

        address = as_hub_address(source)
        self.hub = HubSource(address, names) if address else None
        if self.hub:
            self.source = self.hub.path
            paths = list(self.hub.sizes)
        else:
            # Links are not resolved, because those in the Hub's cache point to files named by their hash.
            self.source = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
            paths = _list_local_files(self.source)
        for path in paths:
            self._add(path, File(path), is_inside=path.is_relative_to(self.source))

    def find(self, path: Path) -> File | None:
        """Return the file with this tree path, or None. It may lie outside the source, as a sidecar can."""
        if listed := self.files.get(path) or self._hub_files_outside.get(path):
            return listed
        if not self.hub and os.path.lexists(path):
            return File(path)
        return None

    def list_folder(self, folder: Path) -> list[Path]:
        """Return the sorted tree paths directly in `folder`. On a local disk, these include subfolders."""
        paths = set(self._paths_by_folder.get(folder, ()))
        if not self.hub:
            with suppress(OSError):  # The folder may exist only in an archive.
                paths.update(folder.iterdir())
        return sorted(paths)

    def list_files_below(self, folder: Path) -> list[Path]:
        """Return the sorted tree paths of the source's files in `folder`, at any depth."""
        paths: list[Path] = []
        for parent, children in self._paths_by_folder.items():
            if parent.is_relative_to(folder):
                paths += [path for path in children if path in self.files]
        return sorted(paths)

    def list_folder_names(self, folder: Path) -> Sequence[str]:
        """Return the names of the folders on the way to `folder`. On the Hub, the repository is the first."""
        if self.hub:
            _user, *names = folder.relative_to(HUB_ROOT).parts
            return tuple(names)
        return folder.parts[1:]

    def get_display_path(self, folder: Path) -> Path:
        """Return the path by which messages name `folder`. It includes the archive's name, if any."""
        for top in (folder, *folder.parents):
            if top in self._archive_paths_by_folder and not folder.exists():
                return self._archive_paths_by_folder[top] / folder.relative_to(top)
        return folder

    def fetch(self, files: Iterable[File]) -> None:
        """Download those of these files that are still on the Hub."""
        if self.hub:
            missing = {file.path: file for file in files if file.copy is None}
            self.hub.download(list(missing.values()))

    def open_archives(self, is_wanted: Callable[[Path], bool]) -> dict[Path, Sequence[Problem]]:
        """Add the members of the wanted archives to `files`. Return the problems of each faulty archive."""
        archives = [file for file in self.files.values() if _can_be_opened(file) and is_wanted(file.path)]
        self.fetch(archives)
        faulty = {}
        for archive in archives:
            if archive.path not in self._problems_by_opened_archive:
                self._problems_by_opened_archive[archive.path] = self._open_archive(archive)
            if problems := self._problems_by_opened_archive[archive.path]:
                faulty[archive.path] = problems
        return faulty

    def list_unopened_archives(self) -> list[Path]:
        """Return the tree paths of the archives that the user must unpack, and has not unpacked yet.

        Such an archive has an unsupported format, is split into several files, or is inside another archive.
        """
        return [path for path in self.files if self._needs_manual_unpacking(path)]

    def _add(self, path: Path, file: File, *, is_inside: bool = True) -> None:
        if is_inside:
            self.files[path] = file
        else:
            self._hub_files_outside[path] = file
        self._paths_by_folder[path.parent].add(path)

    def _needs_manual_unpacking(self, path: Path) -> bool:
        if not is_archive(path) or _can_be_opened(self.files[path]):
            return False
        # "cups.tar.zst" is unpacked already if "cups.tar" or "cups" lies beside it.
        without_last_suffix = path.with_suffix("")
        first_name, _, _ = path.name.partition(".")
        if self.find(without_last_suffix) or self.find(path.with_name(first_name or "_")):
            return False
        if is_one_compressed_file(path):  # "episode0.hdf5.gz" matters, but "run.log.gz" does not.
            return self.names.role(without_last_suffix) is not None
        return True

    def _open_archive(self, archive: File) -> Sequence[Problem]:
        # If "X.h5" lies beside "X.h5.tar.xz", the archive is not needed.
        unpacked_path = archive.path.with_name(strip_archive_suffix(archive.path))
        if self._is_episode_file(unpacked_path) and unpacked_path in self.files:
            self._require_size_as_in_archive(self.files[unpacked_path], archive)
            return []

        members, problems = self.unpacker.list_files(archive)
        if members:
            return [*problems, *self._add_members(archive.path, members)]
        if not problems:
            self.notices.append(f"{archive.path}: the archive holds no episodes.")
        return problems

    def _require_size_as_in_archive(self, user_copy: File, archive: File) -> None:
        member = _find_member_named(user_copy.path.name, archive)
        if member is not None and member.size != self._get_size(user_copy):
            raise _make_two_versions_error(user_copy, archive.path)

    def _add_members(self, archive: Path, members: Mapping[PurePosixPath, File]) -> list[Problem]:
        """Give each member its tree path. Return a problem for each that collides with another archive's."""
        folder = self._find_user_unpacked_folder(archive, members) or self._choose_folder(archive, members)
        self._record_archive_folders(archive, folder, members)
        problems = []
        for name, member in members.items():
            path = folder / name
            existing = self.files.get(path)
            if existing is None:
                self._add(path, member)
            elif not existing.is_in_archive:
                if not self._is_same_file(existing, member, path):
                    raise _make_two_versions_error(existing, archive)
            elif not _is_same_member_in_another_format(existing, member, archive):
                advice = "Convert one of the two archives at a time."
                problems.append(
                    Problem(archive, f"would be unpacked over {existing.path}", str(name), advice)
                )
        return problems

    def _record_archive_folders(self, archive: Path, folder: Path, names: Iterable[PurePosixPath]) -> None:
        """Remember which folders stand for the archive, so that messages can name it."""
        if folder != archive.parent:
            self._archive_paths_by_folder[folder] = archive
            return
        top_folders = {name.parts[0] for name in names if len(name.parts) > 1}
        for top_folder in top_folders:
            self._archive_paths_by_folder[folder / top_folder] = archive / top_folder

    def _find_user_unpacked_folder(self, archive: Path, members: Mapping[PurePosixPath, File]) -> Path | None:
        """Return the folder in which the user has already unpacked some episode of the archive, if any."""
        episodes = {name: member for name, member in members.items() if self._is_episode_file(name)}
        for folder in (archive.with_name(strip_archive_suffix(archive)), archive.parent):
            for name, member in episodes.items():
                existing = self.files.get(folder / name)
                if existing and not existing.is_in_archive and self._get_size(existing) == member.size:
                    return folder
        return None

    def _choose_folder(self, archive: Path, names: Collection[PurePosixPath]) -> Path:
        """Return the folder in which the members appear.

        That is usually a folder with the archive's name, because the name may tell the task.
        """
        if self._do_members_belong_beside(archive, names):
            return archive.parent
        return archive.with_name(strip_archive_suffix(archive))

    def _do_members_belong_beside(self, archive: Path, names: Collection[PurePosixPath]) -> bool:
        episodes = [name for name in names if self._is_episode_file(name)]
        if not episodes:
            # These are sidecars. "video/episode0.mp4" has a role as it is, but "episode0.mp4" needs a folder.
            return all(self.names.role(name) for name in names)
        episode_folder = archive.parent / episodes[0].parent
        if len(episodes) == len(names) and self._is_data_folder_of_collection(episode_folder):
            return True

        archive_name = strip_archive_suffix(archive)
        repeats_archive_name = all(archive_name in (name.parts[0], name.stem) for name in episodes)
        has_no_folders = all(len(name.parts) == 1 for name in names)
        files_name_their_tasks = all(self.names.task(name) for name in episodes)
        return repeats_archive_name or (has_no_folders and files_name_their_tasks)

    def _is_data_folder_of_collection(self, folder: Path) -> bool:
        """Return whether `folder` is called `data` and has sidecars beside it, or in a folder beside it."""
        if folder.name != "data":
            return False
        for neighbour in self.list_folder(folder.parent):
            for path in (neighbour, *self.list_folder(neighbour)):
                if self.names.role(path) in (Role.TEXT, Role.SIDE):
                    return True
        return False

    def _is_same_file(self, user_copy: File, member: File, path: Path) -> bool:
        """Compare text files by content. Other members are still packed, so only their size is known."""
        if self._get_size(user_copy) != member.size:
            return False
        if self.names.role(path) is not Role.TEXT:
            return True
        self.fetch([user_copy])
        return filecmp.cmp(user_copy.readable, member.readable, shallow=False)

    def _is_episode_file(self, path: PurePath) -> bool:
        return self.names.role(path) is Role.EPISODES

    def _get_size(self, file: File) -> int:
        if self.hub and file.copy is None:
            return self.hub.sizes[file.path]
        return file.size


def _can_be_opened(file: File) -> bool:
    return is_supported_archive(file.path) and not file.is_in_archive


def _find_member_named(file_name: str, archive: File) -> Member | None:
    """Read an archive only as far as the member with this name. Return None if the archive is broken."""
    with suppress(DataError), closing(read_members(archive)) as readers:
        for reader in readers:
            if PurePosixPath(reader.member.name).name == file_name:
                return reader.member
    return None


def _is_same_member_in_another_format(existing: File, member: File, archive: Path) -> bool:
    """Return whether two members are one file that was packed twice, as in `cups.zip` and `cups.tar`."""
    # Only whole names count, because "2.zip" is not another format of "12.zip".
    names_on_path = set()
    for name in PurePath(os.path.relpath(existing.path, archive.parent)).parts:
        path = PurePath(name)
        names_on_path |= {name, path.stem, strip_archive_suffix(path)}
    return existing.size == member.size and strip_archive_suffix(archive) in names_on_path


def _make_two_versions_error(user_copy: File, archive: Path) -> DataError:
    # Callers raise this at once instead of collecting it, because --skip-bad must not choose a version.
    cause = f"differs from the file of that name in {archive}, and nothing shows which one you mean"
    advice = "Move one of the two away, or name the one that you mean as the source."
    return DataError(Problem(user_copy.path, cause, advice=advice))


def _list_local_files(source: Path) -> list[Path]:
    if not source.exists():
        raise DataError(Problem(source, "no such file or folder", advice="Check the path."))
    if not source.is_dir():
        return [source]

    paths = []
    for folder in walk_folders(source):
        # A converted folder is skipped, unless it is a LeRobot folder that the user named as the source.
        is_named_lerobot_folder = folder.path == source and (source / "meta/info.json").exists()
        if MANIFEST_FILE in folder.files and not is_named_lerobot_folder:
            folder.subfolders.clear()
            continue
        folder.subfolders[:] = [name for name in folder.subfolders if not is_ignored(name)]
        paths += [folder.path / name for name in folder.files if not is_ignored(name)]
    return sorted(paths)
