"""A file of a source, whether it lies on disk, on the Hub or in an archive, and what its name says."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path, PurePath
from typing import Any, Protocol

from robomme_data.core.errors import DataError, Problem

_LITTER_FOLDERS = ("_traj_data", "__MACOSX")


class Role(Enum):
    """What a file is to its source, which decides how it is taken out of an archive."""

    EPISODES = auto()  # large: unpacked a piece at a time
    SIDE = auto()  # unpacked for the survey
    TEXT = auto()  # small, and read on every run: unpacked once and kept


class FileNames(Protocol):
    @property
    def sources(self) -> Sequence[Any]:
        """Each `Source` that may read the files."""

    def role(self, path: PurePath) -> Role | None: ...

    def task(self, path: PurePath) -> str | None:
        """The task that a file or its archive is named after."""

    def number(self, path: PurePath) -> int | None:
        """The one episode that it is named after."""


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER_FOLDERS


def lfs_pointer_problem(path: Path, head: bytes, key: str = "") -> Problem | None:
    """The problem to report if `head`, the start of a file, is that of a Git LFS pointer."""
    if head.startswith(b"version https://git-lfs"):
        return Problem(path, "a Git LFS pointer, not the data", key, "Run `git lfs pull`.")
    return None


@dataclass(frozen=True)
class FileState:
    """Equal states vouch for equal content: a tool can restore `modified`, but not `changed`."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "FileState | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def is_unwritten_since(self, earlier: "FileState") -> bool:
        """The looser test, for comparing across machines, whose mounts may disagree on the other fields."""
        return (self.size, self.modified) == (earlier.size, earlier.modified)


@dataclass
class File:
    path: Path  # as messages name it; for a member, its archive's path and then its own name
    # Where it is read if not at `path`: in the Hub's cache, or unpacked.
    copy: Path | None = field(default=None, repr=False)
    packed_state: FileState | None = None  # for a member: its own size, and the rest from its archive

    @property
    def readable(self) -> Path:
        return self.copy or self.path

    @property
    def state(self) -> FileState | None:
        return self.packed_state or FileState.of(self.readable)

    @property
    def size(self) -> int:
        return state.size if (state := self.state) else 0

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Gives the path to open, and reports what goes wrong there under the file's own name."""
        try:
            yield self.readable
        except DataError as error:
            named = (
                replace(each, file=self.path) if each.file == self.copy else each for each in error.problems
            )
            raise DataError(*named) from error
