"""A lock between processes. It is free again once its holder has ended, even by `kill -9`."""

import errno
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from robomme_data.core.errors import DataError, Problem

_FLOCK_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_WAIT_SECONDS = 120


class Lock:
    """A lock on the file `path`. As a context manager, it waits until the lock is free.

    On a mount without locks, filelock uses a marker file that names the holder's machine and process.
    """

    def __init__(self, path: Path) -> None:
        self._lock: BaseFileLock
        if _supports_locks(path.parent):
            self._lock = FileLock(path)
        else:
            self._lock = SoftFileLock(path.with_suffix(".holder"))

    def try_acquire(self, wait_seconds: float = 0) -> bool:
        """Take the lock, and return whether that succeeded."""
        # filelock may spend the first attempt on removing the marker of a dead holder.
        for timeout in (0, wait_seconds):
            with suppress(Timeout):
                self._lock.acquire(timeout=timeout)
                return True
        return False

    def release(self) -> None:
        """Give the lock back."""
        self._lock.release()

    def is_taken(self) -> bool:
        """Return whether someone else has the lock."""
        if not self.try_acquire():
            return True
        self.release()
        return False

    @property
    def advice(self) -> str:
        """What a user can do about a lock that is taken. Another machine's marker never expires."""
        return f"Wait for it, or stop it. If it was killed on another machine, delete {self._lock.lock_file}."

    def __enter__(self) -> None:
        if not self.try_acquire(_WAIT_SECONDS):
            path = Path(self._lock.lock_file)
            raise DataError(Problem(path, "another converter holds this lock", advice=self.advice))

    def __exit__(self, *error: object) -> None:
        self.release()


def _supports_locks(folder: Path) -> bool:
    """Try `flock` on a temporary file.

    filelock can fall back to a marker by itself, but some versions then delete the marker of a live holder.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _FLOCK_UNSUPPORTED
    return True
