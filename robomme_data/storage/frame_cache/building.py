"""Write the missing tracks of some caches, on threads, together with any other process that needs them.

A process locks a track while it writes it, and skips the tracks that others have locked. At the end it
waits for those. The system frees the locks of a killed process, so another process then writes its tracks.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from robomme_data.core.files import flush_to_disk
from robomme_data.storage.frame_cache.budget import DiskBudget, DiskUsage
from robomme_data.storage.frame_cache.inventory import list_caches, make_track_lock
from robomme_data.storage.frame_cache.progress import BuildProgress
from robomme_data.storage.frame_cache.tracks import TrackFile

_POLL_SECONDS = 0.05
# A process that finishes no track for this long may be suspended. Its tracks are decoded until they appear.
_PATIENCE_SECONDS = 120


class _Attempt(Enum):
    """The result of trying to write one track."""

    COMPLETE = auto()
    LOCKED = auto()
    NO_ROOM = auto()


def make_room(root: Path, needed_bytes: int, caches_in_use: set[Path]) -> DiskUsage:
    """Delete what no run can use any more, and return the usage after that.

    The cache of a dataset that was converted again is always deleted. A dataset that is missing may be on a
    disk that is not mounted now, so its cache is deleted only if the space is needed.
    """
    caches_without_source = []
    for cache in list_caches(root):
        with suppress(OSError):  # It may be another user's cache, in a shared root.
            cache.delete_abandoned_files()
            state = "current" if cache.path in caches_in_use else cache.check_source()
            if state == "replaced":
                cache.delete()
            elif state == "missing":
                caches_without_source.append(cache)

    usage = DiskUsage.measure(root)
    for cache in caches_without_source:
        if needed_bytes > usage.room:
            with suppress(OSError):
                cache.delete()
            usage = DiskUsage.measure(root)
    return usage


def choose_files_that_fit(files: Sequence[TrackFile], room: int) -> list[TrackFile]:
    """Return the files that fit into `room` bytes. Earlier ones are preferred, so all ranks choose alike."""
    chosen = []
    for file in files:
        if file.array.size <= room:
            chosen.append(file)
            room -= file.array.size
    return chosen


class TrackBuilder:
    """The writer of track files.

    Args:
        budget: The room on the disk.
        threads: How many threads decode at one time.
    """

    def __init__(self, budget: DiskBudget, threads: int) -> None:
        self._budget = budget
        self._threads = threads
        self._decoding_permits = threading.Semaphore(threads)

    def build(self, files: Sequence[TrackFile]) -> None:
        """Return once each file is complete, has no room, or is locked by a process that does not advance."""
        progress = BuildProgress(sum(file.frame_count for file in files))
        # Half of the threads decode, while the other half can wait for the disk.
        with ThreadPoolExecutor(2 * self._threads, "robomme-data-cache") as pool:
            advanced_at = time.monotonic()
            while files and time.monotonic() - advanced_at < _PATIENCE_SECONDS:
                locked_files = self._try_all(files, pool, progress)
                if len(locked_files) < len(files):
                    advanced_at = time.monotonic()
                else:
                    time.sleep(_POLL_SECONDS)
                files = locked_files
        progress.finish()

    def _try_all(
        self, files: Sequence[TrackFile], pool: ThreadPoolExecutor, progress: BuildProgress
    ) -> list[TrackFile]:
        """Try each file once, and return those that another process is writing."""
        locked_files = []
        try:
            for file, attempt in zip(files, pool.map(self._try_file, files), strict=True):
                if attempt is _Attempt.COMPLETE:
                    progress.add(file.frame_count)
                elif attempt is _Attempt.LOCKED:
                    locked_files.append(file)
        except BaseException:
            pool.shutdown(cancel_futures=True)
            raise
        return locked_files

    def _try_file(self, file: TrackFile) -> _Attempt:
        if file.is_complete():
            return _Attempt.COMPLETE
        lock = make_track_lock(file.path)
        if not lock.try_acquire():
            return _Attempt.LOCKED
        try:
            if file.is_complete():  # Another process finished it just before we got the lock.
                return _Attempt.COMPLETE
            if not self._budget.try_spend(file.array.size):
                return _Attempt.NO_ROOM
            self._write(file)
            return _Attempt.COMPLETE
        finally:
            lock.release()

    def _write(self, file: TrackFile) -> None:
        temporary = file.make_temporary_path()
        try:
            with self._decoding_permits:
                file.decode_to(temporary)
            flush_to_disk(temporary)
            temporary.replace(file.path)
        finally:
            temporary.unlink(missing_ok=True)
