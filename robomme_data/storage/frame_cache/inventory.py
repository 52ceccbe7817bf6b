"""List and delete the caches in a root. Files that we did not write are neither counted nor deleted."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robomme_data.core.errors import DataError
from robomme_data.core.locks import Lock
from robomme_data.storage.frame_cache.records import FOLDER_PREFIX, RECORD_FILE, CacheRecord
from robomme_data.storage.manifest import read_manifest

# What has become of a cache's dataset: it is unchanged, it was converted again, or it cannot be found.
SourceState = Literal["current", "replaced", "missing"]

# This matches a track, "episode-000012.cam_head.npy", and its lock and temporary files.
_TRACK_FILE = re.compile(r"episode-\d+\.(?P<camera>.+)\.(npy|lock|holder|[0-9a-f]{32}\.tmp)")


def make_track_lock(track_path: Path) -> Lock:
    """Return the lock that a process holds while it writes this track."""
    return Lock(track_path.with_suffix(".lock"))


@dataclass(frozen=True)
class StoredCache:
    """A cache on disk."""

    path: Path
    record: CacheRecord

    @property
    def name(self) -> str:
        """The name by which a user deletes the cache."""
        return self.path.name

    def measure_size(self) -> int:
        """Return the bytes in the cache's tracks, including those that are being written."""
        size = 0
        for path in self._list_files():
            with suppress(FileNotFoundError):  # Another process has renamed or deleted it.
                size += path.stat().st_size
        return size

    def count_episodes(self) -> int:
        """Return the number of episodes that have a finished track of any camera."""
        track_names = [path.name for path in self._list_files() if path.suffix == ".npy"]
        return len({name.partition(".")[0] for name in track_names})

    def check_source(self) -> SourceState:
        """Return whether the folder that the frames came from still holds them."""
        try:
            manifest = read_manifest(Path(self.record.source))
        except DataError:
            return "missing"
        if manifest is None or not manifest.finished:
            return "missing"
        return "current" if manifest.fingerprint == self.record.key.fingerprint else "replaced"

    def delete(self) -> None:
        """Delete the cache. A run that still uses it decodes its frames from then on."""
        for path in self._list_files():
            path.unlink(missing_ok=True)
        if any(path.suffix == ".npy" for path in self._list_files()):
            return  # A run is adding tracks. Without the record, they could never be listed or deleted.
        (self.path / RECORD_FILE).unlink(missing_ok=True)
        with suppress(OSError):  # The folder stays if the user has put other files into it.
            self.path.rmdir()

    def delete_abandoned_files(self) -> None:
        """Delete the temporary files of processes that were killed while they wrote."""
        for path in self._list_files():
            if path.suffix != ".tmp":
                continue
            track_path = path.with_suffix("").with_suffix(".npy")
            if not make_track_lock(track_path).is_taken():
                path.unlink(missing_ok=True)

    def _list_files(self) -> list[Path]:
        files = []
        for path in self.path.glob("episode-*"):
            match = _TRACK_FILE.fullmatch(path.name)
            if match and match["camera"] in self.record.cameras:
                files.append(path)
        return files


def list_caches(root: Path) -> list[StoredCache]:
    """Return the caches in a root, which need not exist."""
    caches = []
    for folder in sorted(root.glob(f"{FOLDER_PREFIX}*")):
        record = CacheRecord.read(folder)
        if record and record.key.folder_name == folder.name:
            caches.append(StoredCache(folder, record))
    return caches
