"""Open an HDF5 file for reading, or explain why that is not possible."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from robomme_data.core.errors import DataError, Problem
from robomme_data.sources.files import File, detect_lfs_pointer
from robomme_data.sources.hdf5.group import COPY_AGAIN, H5PY_ERRORS, Hdf5Group
from robomme_data.sources.hdf5.links import LinkResolver

SUFFIXES = (".hdf5", ".h5")

_HDF5_SIGNATURE = b"\x89HDF"
# These start a zip, gzip, xz, bzip2, 7z or zstd file.
_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd")
_TAR_SIGNATURE = b"ustar"
_TAR_SIGNATURE_OFFSET = 257


@contextmanager
def open_hdf5(file: File) -> Iterator[Hdf5Group]:
    """Open an HDF5 file, and give its root group. Raise `DataError` if it cannot be opened."""
    with file.reading() as path:
        try:
            opened = _open_for_reading(path)
        except H5PY_ERRORS as error:
            raise DataError(_explain_failure(path, error)) from error
        with opened:
            yield Hdf5Group(file.path, LinkResolver(file.path, opened))


def _open_for_reading(path: Path) -> h5py.File:
    try:
        # Read-only and network file systems refuse locks.
        file = h5py.File(path, "r", locking=False)
    except OSError:
        # If the user's program has the file open with other flags, HDF5 refuses to open it a second time.
        handle = _find_open_handle(path)
        if handle is None:
            raise
        file = h5py.File(handle.reopen())
    if file.mode == "r+":
        # The user's program may have unsaved edits, and worker processes see only what is on disk.
        file.flush()
    return file


def _find_open_handle(path: Path) -> h5py.h5f.FileID | None:
    """Return the handle through which this process already has the file open, if there is one."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for open_object in h5py.h5f.get_obj_ids(types=kinds):
        with suppress(*H5PY_ERRORS):  # Another thread may have closed the object.
            handle = h5py.h5i.get_file_id(open_object)
            # SEC2 is HDF5's default driver, whose handle is a file descriptor of the operating system.
            has_descriptor = handle.get_access_plist().get_driver() == h5py.h5fd.SEC2
            if has_descriptor and os.path.samestat(os.fstat(handle.get_vfd_handle()), path.stat()):
                return handle
    return None


def _explain_failure(path: Path, error: Exception) -> Problem:
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as read_error:
        if path.is_symlink() and not path.exists():
            return Problem(path, "is a link to a missing file")
        return Problem(path, f"cannot be read ({read_error.strerror})")

    if not head:
        return Problem(path, "the file is empty", advice=COPY_AGAIN)
    if problem := detect_lfs_pointer(path, head):
        return problem
    if head.startswith(_ARCHIVE_SIGNATURES) or head.startswith(_TAR_SIGNATURE, _TAR_SIGNATURE_OFFSET):
        return Problem(path, "is an archive, not an HDF5 file", advice="Unpack it first.")
    if not head.startswith(_HDF5_SIGNATURE):
        return Problem(path, f"is not an HDF5 file: it starts with {head[:8]!r}")
    if "already open for write" in str(error):
        advice = "Close it in that process. If the process was killed, `h5clear -s` may recover it."
        return Problem(path, "the file is open for writing in another process", advice=advice)
    damage = "cut short (truncated)" if "truncated" in str(error) else "cut short or damaged"
    return Problem(path, f"the HDF5 file is {damage} at {path.stat().st_size:,} bytes", advice=COPY_AGAIN)
