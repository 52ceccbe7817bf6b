"""Describe one file of a source, whether it is on disk, on the Hub or in an archive."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path, PurePath
from typing import Any, Protocol

from robomme_data.core.errors import DataError, Problem

# RoboTwin's collector keeps its pickled plans in the first folder. macOS adds the second to zip files.
_IGNORED_FOLDERS = ("_traj_data", "__MACOSX")


class Role(Enum):
    """What a file is to its source. The role decides when the file is taken out of an archive."""

    EPISODES = auto()  # It is large, so only a few such files are unpacked at a time.
    SIDE = auto()  # It goes with an episode, as a video does. It stays unpacked until the command ends.
    TEXT = auto()  # It is small and every run reads it, so it stays unpacked between runs.


class FileNames(Protocol):
    """What the sources can tell from the name of a file, without opening it."""

    @property
    def sources(self) -> Sequence[Any]:
        """Each `Source` that may read the files."""

    def role(self, path: PurePath) -> Role | None:
        """Return the role of a file with this name, or None if no source would read it."""

    def task(self, path: PurePath) -> str | None:
        """Return the task that a file or its archive is named after, if any."""

    def number(self, path: PurePath) -> int | None:
        """Return the number of the one episode that a file or its archive is named after, if any."""


def is_ignored(name: str) -> bool:
    """Return whether a file or folder with this name is never part of a source."""
    return name.startswith(".") or name in _IGNORED_FOLDERS


def strip_download_number(stem: str) -> str:
    """Remove the ` (1)` that a browser or a file manager adds to a name that is taken."""
    return re.sub(r" ?\(\d+\)$", "", stem)


def detect_lfs_pointer(path: Path, head: bytes, key: str = "") -> Problem | None:
    """Return a problem if `head`, the first bytes of a file, shows that the file is a Git LFS pointer."""
    if head.startswith(b"version https://git-lfs"):
        return Problem(path, "a Git LFS pointer, not the data", key, "Run `git lfs pull`.")
    return None


@dataclass(frozen=True)
class FileState:
    """What the file system records about a file. While this stays equal, the content has not changed.

    Attributes:
        size: The size in bytes.
        modified: The time of the last write, in nanoseconds. A tool can set this back.
        changed: The time of the last change of any kind. No tool can set this back.
        inode: The number of the file on its disk.
    """

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "FileState | None":
        """Return the state of the file at `path`, or None if it cannot be read."""
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def is_unwritten_since(self, earlier: "FileState") -> bool:
        """Compare only the size and the time of the last write. Two machines may disagree on the rest."""
        return self.size == earlier.size and self.modified == earlier.modified


@dataclass
class File:
    """One file of a source.

    Attributes:
        path: The path that messages show. For a member of an archive, it is like `cups.zip/data/a.hdf5`.
        copy: Where the content is, if not at `path`: in the Hub's cache, or unpacked from an archive.
        packed_state: For a member of an archive, the state of the archive with the size of the member.
    """

    path: Path
    copy: Path | None = field(default=None, repr=False)
    packed_state: FileState | None = None

    @property
    def readable(self) -> Path:
        """The path to open."""
        return self.copy or self.path

    @property
    def is_in_archive(self) -> bool:
        """Whether the file is a member of an archive."""
        return self.packed_state is not None

    @property
    def state(self) -> FileState | None:
        """The present state of the file, or None if it is missing."""
        return self.packed_state or FileState.of(self.readable)

    @property
    def size(self) -> int:
        """The size in bytes, or 0 if the file is missing."""
        state = self.state
        return state.size if state else 0

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield the path to open. A `DataError` that names the copy is raised again with the file's path."""
        try:
            yield self.readable
        except DataError as error:
            problems = [
                replace(problem, file=self.path) if problem.file == self.copy else problem
                for problem in error.problems
            ]
            raise DataError(*problems) from error
