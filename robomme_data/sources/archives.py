"""Reading zip and tar files. A member's name is checked, and never decides where a file is written."""

import bz2
import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import byte_size
from robomme_data.sources.files import File, lfs_pointer_problem

MAX_EXPANSION = 500  # RoboMME's recordings expand about 70 times
FREE_EXPANSION_BYTES = 256 << 20  # up to here, any expansion is allowed
MAX_MEMBERS = 1_000_000

READABLE = re.compile(r"\.(zip|tar|tar\.(gz|xz|bz2)|tgz|txz)$", re.IGNORECASE)
UNREADABLE = re.compile(
    r"\.(xz|gz|bz2|zst|7z|rar|z\d\d)$|\.(zip|tar|tgz|xz|gz|bz2|zst|7z)[._-](part[._-]?\w+|\d+|a[a-z])$",
    re.IGNORECASE,
)
COMPRESSIONS = (".xz", ".gz", ".bz2", ".zst")

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error)
_BLOCK_BYTES = 1 << 20
_DOWNLOAD_AGAIN = "Download or copy it again. Episodes that are finished are kept."


def is_archive(path: PurePath) -> bool:
    return bool(READABLE.search(path.name) or UNREADABLE.search(path.name))


def unpacked_name(archive: PurePath) -> str:
    return READABLE.sub("", archive.name) or "_"


class CutArchiveError(DataError):
    """The archive ends early. Unlike after other damage, the members before the cut can be trusted."""


@dataclass(frozen=True)
class Member:
    name: str  # a relative path with forward slashes
    size: int


Copier = Callable[[Path], None]  # writes a member's content to a file


def members_of(archive: File) -> Generator[tuple[Member, Copier], None, None]:
    """The archive's files in stored order. A member can be copied only until the next one is asked for.

    The checksum of a compressed tar file is at its end, so only a full iteration checks it.
    """
    limit = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * archive.size)
    seen: set[str] = set()
    with _explained(archive), archive.readable.open("rb") as file:
        head = file.peek(512)
        if pointer := lfs_pointer_problem(archive.path, head):
            raise DataError(pointer)
        for stored_name, size, fault, open_member in (_zip_entries if head[:2] == b"PK" else _tar_entries)(
            file
        ):
            name, limit = PurePosixPath(stored_name.replace("\\", "/")), limit - size
            if name.is_absolute() or ".." in name.parts or re.match(r"[A-Za-z]:/", str(name)):
                fault = "would be unpacked outside the archive's folder"
            elif str(name) in seen:
                fault = "is in the archive twice"
            elif limit < 0:
                fault = (
                    f"with its {byte_size(size)}, the archive expands past the limit of "
                    f"{MAX_EXPANSION} times its own {byte_size(archive.size)}"
                )
            elif len(seen) == MAX_MEMBERS:
                fault = f"is past the limit of {MAX_MEMBERS:,} members"
            if fault:
                advice = "If you trust the archive, unpack it yourself and convert the folder."
                raise DataError(Problem(archive.path, fault, stored_name, advice))
            seen.add(str(name))
            yield Member(str(name), size), partial(_copy, archive, stored_name, open_member)


# A stored name, a size, what makes the member unacceptable, and a way to open it.
_Entry = tuple[str, int, str, Callable[[], Any]]
_LINK, _SPECIAL = "is a link, which is not followed", "is no ordinary file"


def _zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(("/", "\\")):
                is_link, is_encrypted = stat.S_ISLNK(entry.external_attr >> 16), entry.flag_bits & 1
                fault = _LINK if is_link else "is protected by a password" if is_encrypted else ""
                yield entry.filename, entry.file_size, fault, partial(archive.open, entry)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive, which would lose episodes."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except (tarfile.EmptyHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise EOFError from error
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise ValueError("it holds something that is no zip or tar header") from error


def _tar_entries(file: Any) -> Iterator[_Entry]:
    """The compression is told by content, since a browser may have removed it and kept the name."""
    opener = next(
        (opener for start, opener in _DECOMPRESSORS.items() if file.peek(8).startswith(start)), None
    )
    stream = opener(file) if opener else file
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader) as archive:
        for entry in archive:
            if not entry.isdir():
                fault = _LINK if entry.issym() or entry.islnk() else "" if entry.isfile() else _SPECIAL
                yield entry.name, entry.size, fault, partial(archive.extractfile, entry)
    # Only a little padding may follow. Long runs of zeros are the unwritten part of a download.
    if (rest := stream.read(8 * _BLOCK_BYTES)).strip(b"\0") or len(rest) == 8 * _BLOCK_BYTES:
        raise ValueError("more data follows its end mark")


def _copy(archive: File, name: str, open_member: Callable[[], IO[bytes]], target: Path) -> None:
    def blocks() -> Iterator[bytes]:
        with _explained(archive, name), open_member() as content:
            yield from iter(partial(content.read, _BLOCK_BYTES), b"")

    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("wb") as file:  # a full disk is no fault of the archive, and stays an OSError
            file.writelines(blocks())
    except BaseException:
        target.unlink(missing_ok=True)
        raise


@contextmanager
def _explained(archive: File, member: str = "") -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise DataError(Problem(archive.path, str(error), member, "Unpack it yourself.")) from error
    except (*_READ_ERRORS, tarfile.TarError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(Problem(archive.path, f"unreadable ({error.strerror})")) from error
        # A zip file that lacks its end, where its index is, counts as no zip file at all.
        if isinstance(error, EOFError) or str(error) in ("unexpected end of data", "File is not a zip file"):
            cause = f"the archive is cut short (truncated) at {archive.size:,} bytes"
            raise CutArchiveError(Problem(archive.path, cause, member, _DOWNLOAD_AGAIN)) from error
        raise DataError(
            Problem(archive.path, f"the archive is damaged ({error})", member, _DOWNLOAD_AGAIN)
        ) from error
