"""Guarded access to HDF5: every fault names its file and key, and nothing outside the file is read."""

import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_TEXT_BYTES
from robomme_data.core.wording import excerpt
from robomme_data.sources.files import File, lfs_pointer_problem
from robomme_data.sources.hdf5.storage import first_unwritten_row

SUFFIXES = (".hdf5", ".h5")

_LIBRARY_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError, MemoryError)
_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd")
_MAX_LINK_HOPS = 8
_MAX_LISTED_KEYS = 1000
_COPY_AGAIN = "Copy or collect it again."
_FILTER_NAMES = {
    307: "BZip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "Bitshuffle",
    32015: "Zstd",
    32026: "Blosc2",
}


class Node:
    """One group of an open file. Keys are paths below it."""

    def __init__(self, path: Path, file: h5py.File, prefix: str = "") -> None:
        self.path = path
        self._file = file
        self._prefix = prefix
        self._plain_groups = {""}  # reached through hard links alone

    def child(self, key: str) -> "Node":
        return Node(self.path, self._file, self.full_key(key))

    def full_key(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")

    def error(self, key: str, cause: str, advice: str = "") -> DataError:
        return DataError(Problem(self.path, cause, self.full_key(key), advice))

    def unwritten_error(self, key: str, row: int, evidence: str = "") -> DataError:
        advice = "The recorder probably stopped early. Collect it again, or cut the episode before that row."
        return self.error(key, f"row {row} was never written{evidence}", advice)

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except _LIBRARY_ERRORS as error:
            raise self.error(key, f"cannot be read ({error})", _COPY_AGAIN) from error

    def __contains__(self, key: str) -> bool:
        with self.reading(key):
            return self._resolve(self.full_key(key)) is not None

    def first_of(self, *keys: str) -> str | None:
        return next((key for key in keys if key in self), None)

    def names(self, key: str = "") -> list[str]:
        """The members of a group; none where `key` is missing or no group."""
        with self.reading(key):
            resolved = self._resolve(self.full_key(key))
            if resolved is None or (resolved and not self._is_plain_group(resolved)):
                return []
            names = list(h5py.h5g.open(self._file.id, f"/{resolved}".encode()))
        return [name.decode(errors="backslashreplace") for name in names]

    def leaves(self, key: str = "") -> list[str]:
        """Every key below `key` that is not a group. No link is followed."""
        found: list[str] = []
        pending = [key]
        with self.reading(key):
            while pending and len(found) + len(pending) < _MAX_LISTED_KEYS:
                current = pending.pop()
                full = self.full_key(current)
                if full and not (self._file.id.links.exists(full.encode()) and self._is_plain_group(full)):
                    found.append(current)
                elif current.count("/") < _MAX_LINK_HOPS:
                    pending += [f"{current}/{name}".lstrip("/") for name in self.names(current)]
        return sorted(found)

    def attributes(self) -> list[str]:
        with self.reading(""):
            return [str(name) for name in self._file.attrs]

    def attribute(self, name: str) -> str:
        with self.reading(name):
            if name not in self._file.attrs:
                return ""
            stored = self._file.attrs.get_id(name)
            self._require_short_text(f"@{name}", math.prod(stored.shape or ()) * stored.dtype.itemsize)
            value = self._file.attrs[name]
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        self._require_short_text(f"@{name}", len(text))
        return text

    def dataset(self, key: str) -> h5py.Dataset:
        with self.reading(key):
            return h5py.Dataset(self._open(key), readonly=True)

    def holds_text(self, key: str) -> bool:
        with self.reading(key):
            return h5py.check_string_dtype(self._open(key).dtype) is not None

    def require_written(self, key: str) -> None:
        """Call this once the shape is known to be within the limits, since it may read rows."""
        with self.reading(key):
            row = first_unwritten_row(self.dataset(key))
        if row is not None:
            raise self.unwritten_error(key, row)

    def numbers(self, key: str, shape: tuple[int, ...], dtype: str = "float32") -> NDArray[Any]:
        """A whole dataset as `shape`, which it may match apart from axes of length one. Text is parsed."""
        with self.reading(key):
            values = self._checked_numbers(key, shape, dtype)
        if values.dtype == dtype:
            return values
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow is reported later, as infinity
            return values.astype(dtype)

    def texts(self, key: str) -> list[str]:
        """A string, or an array of strings, as a list."""
        with self.reading(key):
            stored = self._open(key)
            shape, stored_type = stored.shape, stored.dtype
            if shape is None or (count := math.prod(shape)) == 0:
                return []
            if h5py.check_string_dtype(stored_type) is None:
                raise self.error(key, f"holds {stored_type}, not text")
            self._require_short_text(key, count * stored_type.itemsize)
            values = np.empty(shape, stored_type)
            stored.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
            encoded = values.reshape(-1).tolist()
            self._require_short_text(key, sum(map(len, encoded)))
            return [text.decode("utf-8-sig") for text in encoded]

    def text(self, key: str) -> str:
        return next(iter(self.texts(key)), "")

    def _checked_numbers(self, key: str, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        stored = self._open(key)
        stored_type, offset = stored.dtype, stored.get_offset()
        if stored_type.kind in "SO" and self.holds_text(key):
            return self._parsed_numbers(key, stored.shape, shape, dtype)
        if stored_type.kind not in "fiub" or _squeezed(stored.shape) != _squeezed(shape):
            raise self.error(key, f"holds {stored_type} {stored.shape}, not numbers of shape {shape}")
        if stored_type != dtype and not (dtype == "float32" or np.can_cast(stored_type, dtype)):
            raise self.error(key, f"holds {stored_type}, not {dtype}")
        if offset is None:
            self.require_written(key)
        values, memory_type = np.empty(shape, stored_type), h5py.h5t.py_create(stored_type)
        stored.read(h5py.h5s.ALL, h5py.h5s.ALL, values, memory_type)
        return values

    def _require_short_text(self, key: str, size: int) -> None:
        if size > MAX_TEXT_BYTES:
            raise self.error(key, f"holds more than the limit of {MAX_TEXT_BYTES:,} bytes of text")

    def _parsed_numbers(
        self, key: str, stored_shape: tuple[int, ...] | None, shape: tuple[int, ...], dtype: str
    ) -> NDArray[Any]:
        texts = self.texts(key)
        if _squeezed(stored_shape) == _squeezed(shape):
            parse = int if np.dtype(dtype).kind in "iu" else float
            with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
                return np.array([parse(text) for text in texts], dtype).reshape(shape)
        found = excerpt(texts[0] if len(texts) == 1 else texts)
        raise self.error(key, f"holds the text {found}, not {'numbers' if shape else 'a number'}")

    def _open(self, key: str) -> h5py.h5d.DatasetID:
        resolved = self._resolve(self.full_key(key))
        if resolved is None:
            raise self.error(key, "this key is missing", "The file is incomplete or of another layout.")
        stored = h5py.h5d.open(self._file.id, resolved.encode())
        if stored.get_offset() is None:  # anything but one contiguous run of this file
            creation = stored.get_create_plist()
            if creation.get_external_count() or creation.get_layout() == h5py.h5d.VIRTUAL:
                raise self.error(key, "keeps its data in another file, which is not followed")
            if stored.shape is not None and all(stored.shape) and not stored.get_storage_size():
                raise self.error(key, f"was created with shape {stored.shape} but never written", _COPY_AGAIN)
            for index in range(creation.get_nfilters()):
                self._require_filter(key, creation.get_filter(index)[0])
        return stored

    def _require_filter(self, key: str, number: int) -> None:
        if h5py.h5z.filter_avail(number):
            return
        try:
            import hdf5plugin  # noqa: F401  # registers its filters
        except ImportError:
            advice = "Run `pip install hdf5plugin`."
        else:
            advice = "hdf5plugin does not provide it. Point HDF5_PLUGIN_PATH to the filter's library."
        if not h5py.h5z.filter_avail(number):
            name = f" ({_FILTER_NAMES[number]})" if number in _FILTER_NAMES else ""
            raise self.error(key, f"is compressed with HDF5 filter {number}{name}, which is missing", advice)

    def _is_plain_group(self, full: str) -> bool:
        file, name = self._file.id, full.encode()
        is_hard = file.links.get_info(name).type == h5py.h5l.TYPE_HARD
        return bool(is_hard and h5py.h5g.get_objinfo(file, name).type == h5py.h5g.GROUP)

    def _resolve(self, full: str, hops: int = 0) -> str | None:
        """The path of hard links that `full` stands for, or None where it is missing."""
        if full in self._plain_groups:
            return full
        parent, _, name = full.rpartition("/")
        resolved_parent = self._resolve(parent, hops)
        if resolved_parent is None:
            return None
        if resolved_parent not in self._plain_groups:
            if not self._is_plain_group(resolved_parent):
                return None
            self._plain_groups.add(resolved_parent)
        link = f"{resolved_parent}/{name}".lstrip("/")
        links = self._file.id.links
        if not links.exists(link.encode()):
            return None
        kind = links.get_info(link.encode()).type
        if kind == h5py.h5l.TYPE_HARD:
            return link
        if kind == h5py.h5l.TYPE_SOFT and hops < _MAX_LINK_HOPS:
            target = posixpath.join(f"/{resolved_parent}", links.get_val(link.encode()).decode())
            return self._resolve(posixpath.normpath(target).lstrip("/"), hops + 1)
        cause = "is an external link, which is not followed" if hops < _MAX_LINK_HOPS else "links in a circle"
        raise DataError(Problem(self.path, cause, link, "Copy the data into the file."))


def _squeezed(shape: tuple[int, ...] | None) -> list[int] | None:
    return None if shape is None else [side for side in shape if side != 1]


@contextmanager
def open_file(source: File) -> Iterator[Node]:
    with source.reading() as path, ExitStack() as stack:
        try:
            file = stack.enter_context(_open_beside_other_handles(path))
            node = Node(source.path, file)
        except _LIBRARY_ERRORS as error:
            raise DataError(_why_unopened(path, error)) from error
        yield node


def _open_beside_other_handles(path: Path) -> h5py.File:
    """Without a lock, since read-only and network file systems refuse them.

    But HDF5 opens a file once per process, so where the caller has it open we must use the caller's flags.
    """
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError:
        handle = _find_open_handle(path)
        if handle is None:
            raise
        file = h5py.File(handle.reopen())
    if file.mode == "r+":  # the caller's own edits, which we and the workers read from disk
        file.flush()
    return file


def _find_open_handle(path: Path) -> h5py.h5f.FileID | None:
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for open_object in h5py.h5f.get_obj_ids(types=kinds):
        with suppress(*_LIBRARY_ERRORS):
            handle = h5py.h5i.get_file_id(open_object)
            if handle.get_access_plist().get_driver() != h5py.h5fd.SEC2:
                continue
            if os.path.samestat(os.fstat(handle.get_vfd_handle()), path.stat()):
                return handle
    return None


def _why_unopened(path: Path, error: Exception) -> Problem:
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as cause:
        broken_link = path.is_symlink() and not path.exists()
        return Problem(path, "a link to a missing file" if broken_link else f"unreadable ({cause.strerror})")
    if not head:
        return Problem(path, "the file is empty", advice=_COPY_AGAIN)
    if pointer := lfs_pointer_problem(path, head):
        return pointer
    if head.startswith(_ARCHIVE_SIGNATURES) or head[257:262] == b"ustar":
        return Problem(path, "an archive, not an HDF5 file", advice="Unpack it first.")
    if not head.startswith(b"\x89HDF"):
        return Problem(path, f"not an HDF5 file: it starts with {head[:8]!r}")
    if "already open for write" in str(error):
        advice = "Close it there. If its writer was killed, `h5clear -s` may recover it."
        return Problem(path, "the file is open for writing in another process", advice=advice)
    state = "cut short (truncated)" if "truncated" in str(error) else "cut short or damaged"
    return Problem(path, f"the HDF5 file is {state} at {path.stat().st_size:,} bytes", advice=_COPY_AGAIN)
