"""List the members of an archive that a source would read, and remember the list between runs.

Listing a tar file means reading all of it. So the list is stored in a folder that is named after the
archive's path and state. The small text files are unpacked there too, each named after its position.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path, PurePosixPath

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION
from robomme_data.sources.archives import (
    Member,
    TruncatedArchiveError,
    is_archive,
    is_zip,
    read_members,
    strip_archive_suffix,
)
from robomme_data.sources.files import File, FileNames, Role, is_ignored
from robomme_data.sources.scratch import ScratchSpace

_INDEX_FILE = "index.json"


@dataclass(frozen=True)
class ArchiveIndex:
    """The members of one archive that have a role.

    Attributes:
        members: The members, in their stored order. For a truncated archive, these are the complete ones.
        text_folder: The folder in which the text files are unpacked.
        problems: What is wrong with the archive.
        is_assumed: Whether the archive is assumed to have only the one file that it is named after.
    """

    members: Sequence[Member]
    text_folder: Path
    problems: Sequence[Problem] = ()
    is_assumed: bool = False


class ArchiveIndexer:
    """The maker of each archive's index. It reuses an index that an earlier run stored."""

    def __init__(self, scratch: ScratchSpace, names: FileNames) -> None:
        self._scratch = scratch
        self._names = names

    def index(self, archive: File) -> ArchiveIndex:
        """Return the index of `archive`. A fault of the archive is in the index, and is not raised."""
        path_digest = digest_values(archive.path)[:16]
        state_digest = digest_values(archive.state, ENCODING_VERSION)[:16]
        stored_folder = self._scratch.shared_folder / f"{path_digest}-{state_digest}"
        new_folder = self._scratch.run_folder / f"{path_digest}-texts"

        members: list[Member] = []
        try:
            if only_member := self._find_member_named_like_archive(archive):
                return ArchiveIndex([only_member], new_folder, is_assumed=True)
            if (stored_folder / _INDEX_FILE).is_file():
                return _load_index(stored_folder)
            for member in self._read_complete_members(archive, new_folder):
                members.append(member)
        except TruncatedArchiveError as error:
            return ArchiveIndex(members, new_folder, error.problems)
        except DataError as error:
            return ArchiveIndex([], new_folder, error.problems)

        for earlier_folder in self._scratch.shared_folder.glob(f"{path_digest}-*"):
            if earlier_folder != stored_folder:
                shutil.rmtree(earlier_folder, ignore_errors=True)
        return _store_index(members, new_folder, stored_folder)

    def get_role(self, archive: File, member: Member) -> Role | None:
        """Return the role of a member, or None if no source would read it."""
        name = PurePosixPath(member.name)
        if any(is_ignored(part) for part in name.parts):
            return None
        if is_archive(name):  # An inner archive is never opened. It is listed so that it can be reported.
            return Role.SIDE
        # The role may depend on the folder, and `video.zip` stands for a folder called `video`.
        return self._names.role(strip_archive_suffix(archive.path) / name)

    def _find_member_named_like_archive(self, archive: File) -> Member | None:
        """Return the first member of a tar file that is named after it, as `BinFill.h5.tar.xz` is.

        Such an archive is assumed to have no other member, which saves one pass over tens of gigabytes.
        """
        expected = PurePosixPath(strip_archive_suffix(archive.path))
        is_named_after_a_task_file = self._names.role(expected) and self._names.task(expected)
        if is_zip(archive.path) or not is_named_after_a_task_file:
            return None
        with closing(read_members(archive)) as readers:
            for reader in readers:
                if self.get_role(archive, reader.member):
                    has_same_name = PurePosixPath(reader.member.name).name == expected.name
                    return reader.member if has_same_name else None
        return None

    def _read_complete_members(self, archive: File, text_folder: Path) -> Iterator[Member]:
        """Yield each member that has a role, once it is known to be complete. Unpack the text files."""
        text_folder.mkdir()
        position = 0
        skipped = None  # A member that is not unpacked counts as complete when something follows it.
        for reader in read_members(archive):
            if skipped is not None:
                yield skipped
                skipped = None
            role = self.get_role(archive, reader.member)
            if role is None:
                continue
            if role is Role.TEXT:
                self._scratch.require_space(reader.member.size)
                reader.extract(text_folder / str(position))
                yield reader.member
            else:
                skipped = reader.member
            position += 1
        if skipped is not None:
            yield skipped


def _load_index(folder: Path) -> ArchiveIndex:
    rows = json.loads((folder / _INDEX_FILE).read_bytes())
    return ArchiveIndex([Member(name, size) for name, size in rows], folder)


def _store_index(members: Sequence[Member], new_folder: Path, stored_folder: Path) -> ArchiveIndex:
    (new_folder / _INDEX_FILE).write_text(json.dumps([astuple(member) for member in members]))
    try:
        new_folder.rename(stored_folder)
    except OSError:  # Another run has just stored the same index.
        return ArchiveIndex(members, new_folder)
    return ArchiveIndex(members, stored_folder)
