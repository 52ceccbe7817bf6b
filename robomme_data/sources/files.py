"""A file of a source, whether it lies on disk, on the Hub or in an archive, and what its name says."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from robomme_data.core.errors import DataError, Problem

SCENES = "scene_info.json"
SEGMENTS = "language_annotation.json"
SEEDS = "seed.txt"
CONVERSION_RECORD = "conversion_meta.json"
TEXT_SIDECARS = (SCENES, SEGMENTS, SEEDS, CONVERSION_RECORD)
INSTRUCTION_FOLDERS = ("instruction", "instructions")
VIDEO_FOLDERS = ("video", "preview_video")
SIDECAR_FOLDERS = (*INSTRUCTION_FOLDERS, *VIDEO_FOLDERS)

NUMBERED_FILE = re.compile(r"episode[_-]?(\d{1,9})(?!\d)", re.IGNORECASE)

_ROBOMME_FILE = re.compile(r"record_dataset_(?P<whole>\w+)|(?P<single>\w+?)_ep(?P<number>\d{1,9})_seed\d+\w*")
_LITTER_FOLDERS = ("_traj_data", "__MACOSX")


def is_episode_file(path: PurePath) -> bool:
    return path.suffix.lower() in (".hdf5", ".h5")


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER_FOLDERS


def robomme_task(path: PurePath) -> str | None:
    """The task that a file of RoboMME is named after, packed or not."""
    match = _ROBOMME_FILE.fullmatch(path.name.partition(".")[0])
    return match and (match["whole"] or match["single"])


def number_in_name(path: PurePath) -> int | None:
    """The episode that a file is named after, packed or not. None if it may hold several."""
    if match := NUMBERED_FILE.match(path.name):
        return int(match[1])
    match = _ROBOMME_FILE.fullmatch(path.name.partition(".")[0])
    return int(match["number"]) if match and match["number"] else None


def episode_number(name: str) -> int | None:
    """Of an HDF5 group, or of a file that is known to hold one episode."""
    match = NUMBERED_FILE.search(name) or re.search(r"(\d{1,9})$", name)
    return int(match[1]) if match else None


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
    copy: Path | None = None  # where it is read if not at `path`: in the Hub's cache, or unpacked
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

    def named(self, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        """Faults that were found in the copy, under the file's own name."""
        return tuple(replace(each, file=self.path) if each.file == self.copy else each for each in problems)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Gives the path to open, and reports what goes wrong there under the file's own name."""
        try:
            yield self.readable
        except DataError as error:
            raise DataError(*self.named(error.problems)) from error
