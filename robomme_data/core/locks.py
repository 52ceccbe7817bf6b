"""A lock between processes. It is free again once its holder has ended, even by `kill -9`."""

import errno
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from robomme_data.core.errors import DataError, Problem

# Some network mounts answer `flock` with these errors. filelock itself handles only ENOSYS.
_FLOCK_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP)
_WAIT_SECONDS = 120


class Lock:
    """A lock on the file `path`. As a context manager, it waits until the lock is free.

    On a mount without locks, filelock uses a marker file that names the holder's machine and process.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: BaseFileLock = FileLock(path)

    def try_acquire(self, wait_seconds: float = 0) -> bool:
        """Take the lock, and return whether that succeeded."""
        try:
            self._acquire(wait_seconds)
        except Timeout:
            return False
        return True

    def release(self) -> None:
        """Give the lock back."""
        self._lock.release()

    def is_held(self) -> bool:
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
            raise DataError(Problem(self._path, "another converter holds this lock", advice=self.advice))

    def __exit__(self, *error: object) -> None:
        self.release()

    def _acquire(self, wait_seconds: float) -> None:
        try:
            self._lock.acquire(timeout=wait_seconds)
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED:
                raise
            self._lock = SoftFileLock(self._path.with_suffix(".holder"))
            self._lock.acquire(timeout=wait_seconds)
