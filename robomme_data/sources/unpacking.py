"""Unpacking archives a piece at a time, into a private folder.

What an archive holds is noted there, with its small text files, so that it is listed only once. Episodes and
side videos are there only while they are read.
"""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import astuple, dataclass, replace
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION
from robomme_data.core.locks import Lock
from robomme_data.core.wording import byte_size
from robomme_data.sources.archives import (
    Copier,
    CutArchiveError,
    Member,
    is_archive,
    members_of,
    unpacked_name,
)
from robomme_data.sources.files import File, FileNames, Role, is_litter

_PIECE_BYTES = 256 << 20  # a piece ends within an archive only past this size
_INDEX = "index.json"

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class _Packed:
    archive: File
    member: Member
    position: int  # among all members that were listed
    copy: Path
    is_sole: bool  # its archive is named after it, and was not listed any further


@dataclass(frozen=True)
class Piece(Generic[_Item]):
    """Items whose files can be read now, and those whose files could not be unpacked."""

    ready: list[_Item]
    failed: list[tuple[_Item, Sequence[Problem]]]


class Unpacker:
    """Works in `private`, else in the system's temporary folder. Close it to remove what it unpacked."""

    def __init__(self, private: Path | None, names: FileNames) -> None:
        self._names = names
        self.problems: list[Problem] = []  # every fault of an archive, so far
        self._private = private
        self._packed: dict[Path, _Packed] = {}  # by the path that names each member
        self._cleanup = ExitStack()
        self._folders: tuple[Path, Path] | None = None
        self._piece: list[_Packed] = []
        self._pinned: set[Path] = set()  # unpacked until the end

    def close(self) -> None:
        self._cleanup.close()

    def list_files(self, archive: File) -> tuple[dict[PurePosixPath, File], Sequence[Problem]]:
        """Its episodes, sidecars and inner archives, and its faults. Of a cut one, those before the cut."""
        scratch = self._open_folders()[1] / digest_of(archive.path)[:16]
        members: list[Member] = []
        problems: Sequence[Problem] = ()
        sole, texts = None, scratch / "texts"
        try:
            if sole := self._sole_member(archive):
                members.append(sole)
            else:
                texts = self._noted(archive, texts, members)
        except DataError as error:
            members, problems = members if isinstance(error, CutArchiveError) else [], error.problems
            self.problems += problems
        files, state = {}, archive.state
        for number, member in enumerate(members):
            name, is_text = PurePosixPath(member.name), self._role(archive, member) is Role.TEXT
            copy = (texts if is_text else scratch) / str(number)
            files[name] = file = File(archive.path / name, copy, state and replace(state, size=member.size))
            if not is_text:
                self._packed[file.path] = _Packed(archive, member, len(self._packed), copy, bool(sole))
        return files, problems

    def unpack(self, files: Iterable[File]) -> None:
        """Until the unpacker is closed: for side videos, and the further files of an episode."""
        wanted = sorted({file.path for file in files} & self._packed.keys(), key=self._position)
        self._pinned.update(wanted)
        self._require_space(sum(self._packed[path].member.size for path in wanted))
        for problems in self._unpacked([self._packed[path] for path in wanted]):
            if problems:
                raise DataError(*problems)

    def bytes_needed(self, paths: Iterable[Path]) -> int:
        """The least free space with which `pieces` can go through these files."""
        sizes = (self._packed[path].member.size for path in paths if path in self._packed)
        return max(0, max(sizes, default=0) - sum(packed.member.size for packed in self._piece))

    def pieces(
        self, items: Sequence[_Item], files_of: Callable[[_Item], Sequence[File]], width: int = 1
    ) -> Iterator[Piece[_Item]]:
        """Go through `items`, unpacking the files of a few at a time: enough for `width` workers.

        Those in no archive come first. The last piece stays on disk, for the next call to start with.
        """
        by_path: dict[Path, list[_Item]] = {}
        plain: list[_Item] = []
        for item in items:
            first = next((file.path for file in files_of(item)[:1] if file.path in self._packed), None)
            (by_path.setdefault(first, []) if first else plain).append(item)
        self.unpack(file for item in items for file in files_of(item)[1:])
        if plain:
            yield Piece(plain, [])
        if not (paths := sorted(by_path, key=self._position)):
            return
        if all(self._packed[path] in self._piece and self._packed[path].copy.exists() for path in paths):
            yield Piece([item for path in paths for item in by_path[path]], [])
            return
        at_hand = {packed.archive.path for packed in self._piece}
        paths.sort(key=lambda path: self._packed[path].archive.path not in at_hand)
        self._require_space(self.bytes_needed(paths))
        with closing(self._unpacked([self._packed[path] for path in paths])) as unpacked:
            for group in self._grouped(paths, lambda path: len(by_path[path]), width):
                current = [self._packed[path] for path in group]
                for packed in self._piece:
                    if packed not in current and packed.archive.path / packed.member.name not in self._pinned:
                        packed.copy.unlink(missing_ok=True)
                self._piece = current
                piece: Piece[_Item] = Piece([], [])
                for path, problems in zip(group, islice(unpacked, len(group)), strict=True):
                    if problems:
                        piece.failed.extend((item, problems) for item in by_path[path])
                    else:
                        piece.ready.extend(by_path[path])
                yield piece

    def _position(self, path: Path) -> int:
        return self._packed[path].position

    def _grouped(
        self, paths: Sequence[Path], jobs_in: Callable[[Path], int], width: int
    ) -> Iterator[list[Path]]:
        room = shutil.disk_usage(self._open_folders()[1]).free / 2  # the rest is for the output
        group: list[Path] = []
        jobs = size = 0
        for path in paths:
            packed = self._packed[path]
            if group:
                same_archive = packed.archive is self._packed[group[-1]].archive
                is_full = jobs >= 2 * width and size >= _PIECE_BYTES if same_archive else jobs >= width
                if is_full or size + packed.member.size > room:
                    yield group
                    group, jobs, size = [], 0, 0
            group.append(path)
            jobs, size = jobs + jobs_in(path), size + packed.member.size
        yield group

    def _unpacked(self, wanted: Sequence[_Packed]) -> Generator[Sequence[Problem], None, None]:
        """The faults of each member, as it is unpacked. An archive is read once, from front to back."""
        for _, of_archive in groupby(wanted, key=lambda packed: packed.archive.path):
            group = list(of_archive)
            stopped: Sequence[Problem] = ()
            with closing(members_of(group[0].archive)) as members:
                for packed in group:
                    problems = stopped
                    try:
                        if not (stopped or packed.copy.exists()):
                            self._unpack(packed, members)
                    except DataError as error:
                        packed.copy.unlink(missing_ok=True)
                        problems = error.problems
                        self.problems += problems
                        # Only a zip file's members can be read past a damaged one.
                        stopped = () if packed.archive.path.suffix.lower() == ".zip" else problems
                    yield problems

    def _noted(self, archive: File, scratch: Path, members: list[Member]) -> Path:
        """Fill `members`, from an earlier run's note if there is one. Returns the text files' folder."""
        kept, place = self._open_folders()[0], digest_of(archive.path)[:16]
        folder = kept / f"{place}-{digest_of(archive.state, ENCODING_VERSION)[:16]}"
        if (folder / _INDEX).is_file():
            members += [Member(*each) for each in json.loads((folder / _INDEX).read_bytes())]
            return folder
        self._read_through(archive, scratch, members)
        (scratch / _INDEX).write_text(json.dumps(list(map(astuple, members))))
        for outdated in set(kept.glob(f"{place}-*")) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)
        try:
            return scratch.rename(folder)
        except OSError:  # a converter beside this one was quicker
            return scratch

    def _read_through(self, archive: File, texts: Path, members: list[Member]) -> None:
        texts.mkdir(parents=True)
        is_last_whole = True
        try:
            for member, copy in members_of(archive):
                is_last_whole = True
                role = self._role(archive, member)
                if role is Role.TEXT:
                    self._require_space(member.size)
                    copy(texts / str(len(members)))
                members += [member] if role else []
                is_last_whole = role in (None, Role.TEXT)
        except CutArchiveError:
            if not is_last_whole:
                members.pop()
            raise

    def _role(self, archive: File, member: Member) -> Role | None:
        """A member may be meant for a folder of the archive's name. An inner archive is only listed."""
        name = PurePosixPath(member.name)
        if any(map(is_litter, name.parts)):
            return None
        return Role.SIDE if is_archive(name) else self._names.role(unpacked_name(archive.path) / name)

    def _sole_member(self, archive: File) -> Member | None:
        """Listing a tar file reads it all, so one named after a task's file is taken to hold only that."""
        expected = PurePosixPath(unpacked_name(archive.path))
        if (
            not (self._names.role(expected) and self._names.task(expected))
            or archive.path.suffix.lower() == ".zip"
        ):
            return None
        with closing(members_of(archive)) as members:
            first = next((member for member, _ in members if self._role(archive, member)), None)
        return first if first and PurePosixPath(first.name).name == expected.name else None

    def _unpack(self, packed: _Packed, members: Iterator[tuple[Member, Copier]]) -> None:
        path = packed.archive.path
        copy = next((copy for member, copy in members if member == packed.member), None)
        if copy is None:
            raise DataError(Problem(path, "changed during the conversion", advice="Run the command again."))
        copy(packed.copy)
        for member, _ in members if packed.is_sole else ():  # this also reaches the archive's checksum
            if self._role(packed.archive, member):
                advice = "Give the archive another name, and all its files will be read."
                raise DataError(
                    Problem(path, "is a second file in an archive named after one", member.name, advice)
                )

    def _require_space(self, needed: int) -> None:
        folder = self._open_folders()[1] if needed else None
        if folder and needed > (free := shutil.disk_usage(folder).free):
            sizes = f"{byte_size(needed)} is needed and {byte_size(free)} is free"
            cause = f"not enough disk space to unpack: {sizes}"
            advice = (
                "Free some." if self._private else "Free some, or set TMPDIR to a folder on a larger disk."
            )
            raise DataError(Problem(self._private or folder.parent, cause, advice=advice))

    def _open_folders(self) -> tuple[Path, Path]:
        """The folder that later runs find again, and this run's own. Both are made on first use."""
        if self._folders is None:
            if self._private is None:
                kept = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="robomme-data-")))
            else:
                kept = self._private / ".archives"  # no dataset's name starts with a dot
                self._cleanup.callback(
                    _remove_if_empty, [path for path in (kept, *kept.parents) if not path.exists()]
                )
                kept.mkdir(parents=True, exist_ok=True)
            self._folders = kept, self._own_scratch(kept)
        return self._folders

    def _own_scratch(self, kept: Path) -> Path:
        for other in kept.glob("unpacked-*/"):  # of a converter that was killed, unless it is locked
            with suppress(OSError):
                if other.is_dir() and not Lock(other.with_suffix(".lock")).is_held():
                    _remove_scratch(other)
        scratch = kept / f"unpacked-{uuid.uuid4().hex}"
        self._cleanup.callback(scratch.with_suffix(".lock").unlink, missing_ok=True)
        self._cleanup.enter_context(Lock(scratch.with_suffix(".lock")))
        self._cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        scratch.mkdir()
        return scratch


def _remove_scratch(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.with_suffix(".lock").unlink(missing_ok=True)


def _remove_if_empty(folders: Sequence[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
