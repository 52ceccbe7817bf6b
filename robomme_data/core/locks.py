"""A lock between processes that ends with its holder, also on file systems without `flock`."""

import errno
import os
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from robomme_data.core.errors import DataError, Problem

_NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_WAIT_SECONDS = 120
_POLL_SECONDS = 0.05


class Lock:
    """Without `flock`, the holder writes its host and process into a marker file beside `path`."""

    def __init__(self, path: Path) -> None:
        self._flock = FileLock(path, timeout=0) if _has_flock(path.parent) else None
        self.path = path if self._flock else path.with_suffix(".holder")

    def try_acquire(self) -> bool:
        if self._flock:
            try:
                self._flock.acquire()
            except Timeout:
                return False
            return True
        if self._holder_died():
            self.path.unlink(missing_ok=True)
        try:
            with self.path.open("x") as marker:
                marker.write(f"{socket.gethostname()} {os.getpid()}")
        except FileExistsError:
            return False
        return True

    def release(self) -> None:
        if self._flock:
            self._flock.release()
        else:
            self.path.unlink(missing_ok=True)

    def is_held(self) -> bool:
        if not self.try_acquire():
            return True
        self.release()
        return False

    @property
    def advice(self) -> str:
        """A marker of another machine cannot be checked, so the user may have to remove it."""
        return "Wait for it, or stop it." + ("" if self._flock else f" If none runs, delete {self.path}.")

    def __enter__(self) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self.try_acquire():
            if time.monotonic() > deadline:
                raise DataError(Problem(self.path, "another converter holds this lock", advice=self.advice))
            time.sleep(_POLL_SECONDS)

    def __exit__(self, *error: object) -> None:
        self.release()

    def _holder_died(self) -> bool:
        import psutil

        with suppress(OSError, ValueError):
            host, process = self.path.read_text().split()
            return host == socket.gethostname() and not psutil.pid_exists(int(process))
        return False


def _has_flock(folder: Path) -> bool:
    try:
        import fcntl
    except ImportError:  # Windows, whose own locks filelock uses
        return True
    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_FLOCK
    return True
