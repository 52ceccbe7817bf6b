"""Read the members of zip and tar files.

A member's name is checked, but it never decides where the member is written. The caller chooses that path.
"""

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
from io import BufferedReader
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_size
from robomme_data.sources.files import File, detect_lfs_pointer

MAX_EXPANSION = 500  # RoboMME's recordings expand about 70 times.
FREE_EXPANSION_BYTES = 256 << 20  # An archive of any size may expand to this size.
MAX_MEMBERS = 1_000_000

_SUPPORTED_SUFFIX = re.compile(r"\.(zip|tar|tar\.(gz|xz|bz2)|tgz|txz)$", re.IGNORECASE)
_OTHER_FORMAT_SUFFIX = re.compile(r"\.(xz|gz|bz2|zst|7z|rar|z\d\d)$", re.IGNORECASE)
# This matches one file of a split archive, such as "x.tar.zst.part01", "x.tar.gz.001" or "x.tar.aa".
_SPLIT_ARCHIVE_SUFFIX = re.compile(
    r"\.(zip|tar|tgz|xz|gz|bz2|zst|7z)[._-](part[._-]?\w+|\d+|a[a-z])$", re.IGNORECASE
)
_COMPRESSION_SUFFIXES = (".xz", ".gz", ".bz2", ".zst")

_ZIP_SIGNATURE = b"PK"
_DECOMPRESSORS_BY_SIGNATURE: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_BLOCK_BYTES = 1 << 20
_MAX_PADDING_BYTES = 8 << 20

_IS_A_LINK = "is a link, which is not followed"
_DOWNLOAD_AGAIN = "Download or copy it again. Finished episodes are kept."


def is_archive(path: PurePath) -> bool:
    """Return whether the name is that of an archive or a compressed file, in any format."""
    suffixes = (_SUPPORTED_SUFFIX, _OTHER_FORMAT_SUFFIX, _SPLIT_ARCHIVE_SUFFIX)
    return any(suffix.search(path.name) for suffix in suffixes)


def is_supported_archive(path: PurePath) -> bool:
    """Return whether the name is that of an archive which `read_members` can read."""
    return _SUPPORTED_SUFFIX.search(path.name) is not None


def is_zip(path: PurePath) -> bool:
    """Return whether the name is that of a zip file. Unlike a tar file, it has an index of its members."""
    return path.suffix.lower() == ".zip"


def is_one_compressed_file(path: PurePath) -> bool:
    """Return whether the name is like `run.log.gz`, and not like `episodes.tar.gz`."""
    return path.suffix.lower() in _COMPRESSION_SUFFIXES and not is_archive(path.with_suffix(""))


def strip_archive_suffix(archive: PurePath) -> str:
    """Return the name of an archive without its suffix: `BinFill.h5` for `BinFill.h5.tar.xz`."""
    return _SUPPORTED_SUFFIX.sub("", archive.name) or "_"


class TruncatedArchiveError(DataError):
    """The archive ends early. Unlike after other damage, its complete members can be trusted."""


@dataclass(frozen=True)
class Member:
    """A file in an archive. Its name is a relative path with forward slashes."""

    name: str
    size: int


@dataclass(frozen=True)
class _StoredEntry:
    """A file as its archive states it, before any check. `fault` says why it cannot be unpacked."""

    name: str
    size: int
    fault: str | None
    open: Callable[[], Any]


@dataclass(frozen=True)
class MemberReader:
    """A member that `read_members` has reached. It can be extracted until the next one is asked for."""

    member: Member
    _archive: File
    _entry: _StoredEntry

    def extract(self, target: Path) -> None:
        """Write the member's content to `target`. After a failure, no file is left there."""
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # An error in writing, such as a full disk, is not the archive's fault. It stays an OSError.
            with target.open("wb") as file:
                file.writelines(self._read_blocks())
        except BaseException:
            target.unlink(missing_ok=True)
            raise

    def _read_blocks(self) -> Iterator[bytes]:
        with explain_read_errors(self._archive, self._entry.name), self._entry.open() as content:
            while block := content.read(_BLOCK_BYTES):
                yield block


def read_members(archive: File) -> Generator[MemberReader, None, None]:
    """Yield the files of an archive in their stored order. Raise `DataError` for an unsafe or damaged one.

    The checksum of a compressed tar file is at its end, so only a complete iteration checks it.
    """
    seen_names: set[str] = set()
    unpacked_bytes = 0
    with explain_read_errors(archive), archive.readable.open("rb") as file:
        for entry in _read_entries(archive, file):
            name = PurePosixPath(entry.name.replace("\\", "/"))
            unpacked_bytes += entry.size
            fault = (
                _find_fault_in_name(name, seen_names)
                or _find_exceeded_limit(archive, entry, unpacked_bytes, len(seen_names) + 1)
                or entry.fault
            )
            if fault:
                advice = "If you trust the archive, unpack it yourself and convert the folder."
                raise DataError(Problem(archive.path, fault, entry.name, advice))
            seen_names.add(str(name))
            yield MemberReader(Member(str(name), entry.size), archive, entry)


def _find_fault_in_name(name: PurePosixPath, seen_names: set[str]) -> str | None:
    has_drive_letter = re.match(r"[A-Za-z]:/", str(name))
    if name.is_absolute() or has_drive_letter or ".." in name.parts:
        return "would be unpacked outside the archive's folder"
    if str(name) in seen_names:
        return "is in the archive twice"
    return None


def _find_exceeded_limit(archive: File, entry: _StoredEntry, unpacked_bytes: int, count: int) -> str | None:
    if unpacked_bytes > FREE_EXPANSION_BYTES and unpacked_bytes > MAX_EXPANSION * archive.size:
        return (
            f"with its {format_size(entry.size)}, the archive expands past the limit of "
            f"{MAX_EXPANSION} times its size of {format_size(archive.size)}"
        )
    if count > MAX_MEMBERS:
        return f"is past the limit of {MAX_MEMBERS:,} members"
    return None


def _read_entries(archive: File, file: BufferedReader) -> Iterator[_StoredEntry]:
    # The content tells the format, because a browser may decompress a download and keep its name.
    head = file.peek(512)
    if problem := detect_lfs_pointer(archive.path, head):
        raise DataError(problem)
    if head.startswith(_ZIP_SIGNATURE):
        return _read_zip_entries(file)
    for signature, decompress in _DECOMPRESSORS_BY_SIGNATURE.items():
        if head.startswith(signature):
            return _read_tar_entries(decompress(file))
    return _read_tar_entries(file)


def _read_zip_entries(file: BufferedReader) -> Iterator[_StoredEntry]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            is_folder = info.filename.endswith(("/", "\\"))
            if is_folder:
                continue
            unix_mode = info.external_attr >> 16
            is_encrypted = info.flag_bits & 1
            fault = None
            if stat.S_ISLNK(unix_mode):
                fault = _IS_A_LINK
            elif is_encrypted:
                fault = "is protected by a password"
            yield _StoredEntry(info.filename, info.file_size, fault, partial(archive.open, info))


class _StrictTarInfo(tarfile.TarInfo):
    """A tar header that raises an error if it is missing or damaged.

    By default tarfile treats such a header as the end of the archive, which would silently lose episodes.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """Read the next header of `archive`."""
        try:
            return super().fromtarfile(archive)
        except (tarfile.EmptyHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise EOFError from error
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise ValueError("it has bytes that are not a zip or tar header") from error


def _read_tar_entries(stream: Any) -> Iterator[_StoredEntry]:
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictTarInfo) as archive:
        for info in archive:
            if info.isdir():
                continue
            fault = None
            if info.issym() or info.islnk():
                fault = _IS_A_LINK
            elif not info.isfile():
                fault = "is not an ordinary file"
            yield _StoredEntry(info.name, info.size, fault, partial(archive.extractfile, info))

    # Only a few zeros may follow the end mark. A long run of them is the unwritten rest of a download.
    padding = stream.read(_MAX_PADDING_BYTES)
    if padding.strip(b"\0") or len(padding) == _MAX_PADDING_BYTES:
        raise ValueError("more data follows its end mark")


@contextmanager
def explain_read_errors(archive: File, member_name: str = "") -> Iterator[None]:
    """Turn an error in reading a zip or tar file into a `DataError` that says what is wrong with it."""
    try:
        yield
    except NotImplementedError as error:  # zipfile lacks some compression methods.
        raise DataError(Problem(archive.path, str(error), member_name, "Unpack it yourself.")) from error
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(Problem(archive.path, f"cannot be read ({error.strerror})")) from error
        if _is_truncation(error):
            cause = f"the archive is cut short (truncated) at {archive.size:,} bytes"
            raise TruncatedArchiveError(Problem(archive.path, cause, member_name, _DOWNLOAD_AGAIN)) from error
        cause = f"the archive is damaged ({error})"
        raise DataError(Problem(archive.path, cause, member_name, _DOWNLOAD_AGAIN)) from error


def _is_truncation(error: Exception) -> bool:
    # A zip file has its index at its end. Without the index, zipfile does not recognise the file at all.
    return isinstance(error, EOFError) or str(error) in ("unexpected end of data", "File is not a zip file")
