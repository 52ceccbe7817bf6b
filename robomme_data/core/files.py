"""Helpers for files: user folders, checksums, atomic writes, walking a folder, and free disk space."""

import errno
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_size

# Increase this number whenever the same source gives another result: in reading it, in what the converter
# remembers about its files, or in encoding it. Archives are then unpacked again, episodes are encoded again,
# and frames are cached again. tests/compatibility/test_encoding.py pins the results.
ENCODING_VERSION = 3

# A file has this name while it is copied from another disk. The name is fixed, so that the next copy
# replaces whatever a killed run has left.
INCOMING = ".incoming.tmp"

_BLOCK_BYTES = 1 << 20


def get_cache_folder() -> Path:
    """Return the folder for files that can be made again, by default `~/.cache/robomme-data`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robomme-data"


def get_state_folder() -> Path:
    """Return the folder for what is remembered between runs, by default `~/.local/state/robomme-data`."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "robomme-data"


@dataclass(frozen=True, slots=True)
class Checksum:
    """A file's SHA-256 in hexadecimal, and its size in bytes."""

    sha256: str
    size: int

    @classmethod
    def of_bytes(cls, content: bytes) -> "Checksum":
        """Return the checksum of a file with this content."""
        return cls(hashlib.sha256(content).hexdigest(), len(content))

    @classmethod
    def of_file(cls, path: Path) -> "Checksum":
        """Read a file, and return its checksum."""
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            return cls(digest.hexdigest(), file.tell())


def flush_to_disk(path: Path) -> None:
    """Wait until the disk holds the file. A power cut can otherwise leave zeros in it, at its full size."""
    with path.open("r+b") as file:  # Windows flushes only a file that is open for writing.
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Write a file so that nobody ever sees half of it.

    The content goes to a temporary file in `scratch`, or else beside `path`. That temporary file is then
    flushed and renamed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        temporary.write_bytes(content)
        flush_to_disk(temporary)
        move_atomically(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def move_atomically(source: Path, target: Path) -> None:
    """Move a file so that nobody ever sees half of it, even if `target` is on another disk."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        incoming = target.with_name(INCOMING)
        try:
            shutil.copyfile(source, incoming)
            flush_to_disk(incoming)
            incoming.replace(target)
        finally:
            incoming.unlink(missing_ok=True)
        source.unlink()


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, which may start with a byte order mark."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


@dataclass(frozen=True)
class FolderListing:
    """What one folder contains.

    Attributes:
        path: The folder.
        subfolders: The sorted names of its subfolders. Remove a name to keep `walk_folders` out of it.
        files: The sorted names of everything else in it, broken links included.
    """

    path: Path
    subfolders: list[str]
    files: list[str]


def walk_folders(top: Path) -> Iterator[FolderListing]:
    """Yield the listing of `top` and of each folder below it, in sorted order and parents first.

    Links to folders are followed. A folder that has several paths is listed once, so a loop of links
    ends. Raises `DataError` for a folder that cannot be read.
    """
    visited = set()
    for name, subfolders, files in os.walk(top, onerror=_refuse_unreadable, followlinks=True):
        folder = Path(name)
        real_folder = folder.resolve()
        if real_folder in visited:
            subfolders.clear()
            continue
        visited.add(real_folder)
        subfolders.sort()
        yield FolderListing(folder, subfolders, sorted(files))


def _refuse_unreadable(error: OSError) -> NoReturn:
    raise DataError(Problem(Path(error.filename), f"cannot be read ({error.strerror})")) from error


def _find_nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, or else the nearest folder above it that does."""
    path = path.absolute()
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def measure_free_space(folder: Path) -> int:
    """Return the free bytes on the disk that holds `folder`, or that would hold it."""
    return shutil.disk_usage(_find_nearest_existing(folder)).free


def require_disk_space(folder: Path, needed: float, advice: str) -> None:
    """Raise `DataError`, with `advice`, if the disk of `folder` has fewer than `needed` free bytes."""
    free = measure_free_space(folder)
    if needed > free:
        cause = (
            f"not enough disk space: about {format_size(needed)} is needed and {format_size(free)} is free"
        )
        raise DataError(Problem(folder, cause, advice=advice))
