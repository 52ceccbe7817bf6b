"""Unpack the episode files of archives a few at a time, so that the disk never has to hold them all.

A *batch* is the episode files that are on disk together. It is removed when the next batch is unpacked.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import measure_free_space
from robomme_data.sources.archive_index import ArchiveIndexer
from robomme_data.sources.archives import Member, MemberReader, is_zip, read_members
from robomme_data.sources.files import File, FileNames, Role
from robomme_data.sources.scratch import ScratchSpace

_MIN_BATCH_BYTES = 256 << 20  # A batch that ends in the middle of an archive has at least this size.

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class _PackedFile:
    """A member that is unpacked only when it is needed.

    Attributes:
        archive: The archive that contains it.
        member: Its name and size.
        position: Its position among the members of all listed archives, in their stored order.
        copy: The path to which it is unpacked.
        is_assumed_alone: Whether its archive was not listed any further, because it is named after it.
    """

    archive: File
    member: Member
    position: int
    copy: Path
    is_assumed_alone: bool


@dataclass(frozen=True)
class UnpackedBatch(Generic[_Item]):
    """One batch of the caller's items.

    Attributes:
        ready: The items whose files can be read now.
        failed: The items whose files could not be unpacked, each with the reasons.
    """

    ready: list[_Item]
    failed: list[tuple[_Item, Sequence[Problem]]]


class Unpacker:
    """The unpacker of archives, which extracts members on demand. Close it to remove what it has unpacked.

    Args:
        private: The folder in which to unpack, or None for the system's temporary folder.
        names: Tells the role of each member.

    Attributes:
        problems: Every fault that was found in an archive so far.
    """

    def __init__(self, private: Path | None, names: FileNames) -> None:
        self.problems: list[Problem] = []
        self._scratch = ScratchSpace(private)
        self._indexer = ArchiveIndexer(self._scratch, names)
        self._packed_files: dict[Path, _PackedFile] = {}  # The key is `File.path`.
        self._current_batch: list[_PackedFile] = []
        self._kept_until_closed: set[_PackedFile] = set()

    def close(self) -> None:
        """Remove the unpacked files."""
        self._scratch.close()

    def list_files(self, archive: File) -> tuple[dict[PurePosixPath, File], Sequence[Problem]]:
        """Return the members of an archive that have a role, by name, and the faults of the archive.

        The text files can be read at once. The other files must be unpacked first.
        """
        index = self._indexer.index(archive)
        self.problems += index.problems
        archive_state = archive.state
        files = {}
        for position, member in enumerate(index.members):
            path = archive.path / member.name
            if self._indexer.get_role(archive, member) is Role.TEXT:
                copy = index.text_folder / str(position)
            else:
                copy = self._register(path, archive, member, is_assumed_alone=index.is_assumed)
            state = replace(archive_state, size=member.size) if archive_state else None
            files[PurePosixPath(member.name)] = File(path, copy, state)
        return files, index.problems

    def unpack(self, files: Iterable[File]) -> None:
        """Unpack those of these files that are in an archive, and keep them until `close`."""
        wanted = self._find_packed_files(file.path for file in files)
        self._kept_until_closed.update(wanted)
        self._scratch.require_space(sum(packed.member.size for packed in wanted))
        for problems in self._unpack_in_order(wanted):
            if problems:
                raise DataError(*problems)

    def count_needed_bytes(self, paths: Iterable[Path]) -> int:
        """Return the least free space that is needed to unpack these files one after another."""
        largest = max((packed.member.size for packed in self._find_packed_files(paths)), default=0)
        freed = sum(packed.member.size for packed in self._current_batch)
        return max(0, largest - freed)

    def unpack_in_batches(
        self, items: Sequence[_Item], list_item_files: Callable[[_Item], Sequence[File]], workers: int = 1
    ) -> Iterator[UnpackedBatch[_Item]]:
        """Yield `items` in batches, and unpack the files of each batch just before it is yielded.

        The items that are in no archive come first. The last batch stays on disk, so that the next call can
        start with it.

        Args:
            items: The work to do, such as one job for each episode.
            list_item_files: Returns the files of an item. The first is its episode file, which is unpacked
                with its batch. The others are unpacked at the start, and stay until `close`.
            workers: The number of workers that each batch must keep busy.
        """
        unpacked_items = []
        items_by_path: dict[Path, list[_Item]] = defaultdict(list)
        other_files: list[File] = []
        for item in items:
            files = list_item_files(item)
            other_files += files[1:]
            if files and files[0].path in self._packed_files:
                items_by_path[files[0].path].append(item)
            else:
                unpacked_items.append(item)

        self.unpack(other_files)
        if unpacked_items:
            yield UnpackedBatch(unpacked_items, [])
        if items_by_path:
            yield from self._unpack_batches(items_by_path, workers)

    def _register(self, path: Path, archive: File, member: Member, *, is_assumed_alone: bool) -> Path:
        """Record a member for later unpacking, and return the path that it will have then."""
        position = len(self._packed_files)
        copy = self._scratch.run_folder / str(position)
        self._packed_files[path] = _PackedFile(archive, member, position, copy, is_assumed_alone)
        return copy

    def _find_packed_files(self, paths: Iterable[Path]) -> list[_PackedFile]:
        """Return the members among `paths`, each once and in their stored order."""
        members = {self._packed_files[path] for path in paths if path in self._packed_files}
        return sorted(members, key=lambda packed: packed.position)

    def _unpack_batches(
        self, items_by_path: Mapping[Path, list[_Item]], workers: int
    ) -> Iterator[UnpackedBatch[_Item]]:
        items_by_file = {self._packed_files[path]: items for path, items in items_by_path.items()}
        wanted = self._find_packed_files(items_by_path)
        if all(packed in self._current_batch and packed.copy.exists() for packed in wanted):
            yield UnpackedBatch([item for packed in wanted for item in items_by_file[packed]], [])
            return

        # The archive of the current batch goes first, so that its files are used before they are removed.
        current_archives = {packed.archive.path for packed in self._current_batch}
        wanted.sort(key=lambda packed: packed.archive.path not in current_archives)
        self._scratch.require_space(self.count_needed_bytes(items_by_path))
        # The other half of the free space is for the output.
        max_batch_bytes = measure_free_space(self._scratch.run_folder) / 2

        with closing(self._unpack_in_order(wanted)) as results:
            for batch in _split_into_batches(wanted, items_by_file, workers, max_batch_bytes):
                self._replace_current_batch(batch)
                outcome: UnpackedBatch[_Item] = UnpackedBatch([], [])
                for packed in batch:
                    problems = next(results)  # This unpacks the file.
                    if problems:
                        outcome.failed.extend((item, problems) for item in items_by_file[packed])
                    else:
                        outcome.ready.extend(items_by_file[packed])
                yield outcome

    def _replace_current_batch(self, batch: list[_PackedFile]) -> None:
        for packed in set(self._current_batch) - set(batch) - self._kept_until_closed:
            packed.copy.unlink(missing_ok=True)
        self._current_batch = batch

    def _unpack_in_order(self, wanted: Sequence[_PackedFile]) -> Generator[Sequence[Problem], None, None]:
        """Unpack one file each time the caller advances, and yield its problems, which are usually none."""
        for _, files_of_one_archive in groupby(wanted, key=lambda packed: packed.archive.path):
            yield from self._unpack_from_one_archive(list(files_of_one_archive))

    def _unpack_from_one_archive(self, wanted: Sequence[_PackedFile]) -> Iterator[Sequence[Problem]]:
        """Unpack files as `_unpack_in_order` does. Their one archive is read once, from front to back."""
        archive = wanted[0].archive
        problems: Sequence[Problem] = ()
        with closing(read_members(archive)) as readers:
            for packed in wanted:
                # A zip file can be read past a damaged member. In a tar file, all later members are lost.
                if is_zip(archive.path):
                    problems = ()
                if not problems and not packed.copy.exists():
                    problems = self._try_to_extract(packed, readers)
                yield problems

    def _try_to_extract(self, packed: _PackedFile, readers: Iterator[MemberReader]) -> Sequence[Problem]:
        try:
            _advance_to(packed, readers).extract(packed.copy)
            if packed.is_assumed_alone:
                self._require_no_other_member(packed.archive, readers)
        except DataError as error:
            packed.copy.unlink(missing_ok=True)
            self.problems += error.problems
            return error.problems
        return ()

    def _require_no_other_member(self, archive: File, readers: Iterator[MemberReader]) -> None:
        """Read the rest of an archive that was not listed to its end. This also checks its checksum."""
        for reader in readers:
            if self._indexer.get_role(archive, reader.member):
                cause = "is a second file in an archive that is named after its first file"
                advice = "Give the archive another name, and all its files will be read."
                raise DataError(Problem(archive.path, cause, reader.member.name, advice))


def _advance_to(packed: _PackedFile, readers: Iterator[MemberReader]) -> MemberReader:
    for reader in readers:
        if reader.member == packed.member:
            return reader
    cause = "changed during the conversion"
    raise DataError(Problem(packed.archive.path, cause, advice="Run the command again."))


def _split_into_batches(
    files: Sequence[_PackedFile],
    items_by_file: Mapping[_PackedFile, Sequence[object]],
    workers: int,
    max_batch_bytes: float,
) -> Iterator[list[_PackedFile]]:
    """Split `files` into batches that keep the workers busy. A batch has one file at least."""
    batch: list[_PackedFile] = []
    item_count = 0
    batch_bytes = 0
    for packed in files:
        starts_new_archive = bool(batch) and packed.archive is not batch[-1].archive
        if starts_new_archive:
            has_enough_work = item_count >= workers
        else:
            has_enough_work = item_count >= 2 * workers and batch_bytes >= _MIN_BATCH_BYTES
        would_be_too_large = batch_bytes + packed.member.size > max_batch_bytes
        if batch and (has_enough_work or would_be_too_large):
            yield batch
            batch = []
            item_count = 0
            batch_bytes = 0
        batch.append(packed)
        item_count += len(items_by_file[packed])
        batch_bytes += packed.member.size
    yield batch
