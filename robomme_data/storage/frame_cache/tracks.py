"""A track, and the file that stores it."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.storage.array_files import ArrayFile
from robomme_data.storage.frame_cache.records import CacheRecord
from robomme_data.storage.store import Store

# Each thread decodes this many frames before it writes them. That is 5 MB at 224 pixels.
_FRAMES_PER_WRITE = 32


class Track(NamedTuple):
    """The frames of one camera in one episode."""

    store: Store
    episode: int
    camera: str


@dataclass(frozen=True)
class TrackFile:
    """The file of one track in one cache. It need not exist.

    Attributes:
        track: The frames.
        record: The record of the cache.
        path: Where the file is once it is complete.
        array: The shape of the frames in the file.
    """

    track: Track
    record: CacheRecord
    path: Path
    array: ArrayFile

    @classmethod
    def locate(cls, track: Track, record: CacheRecord, root: Path) -> "TrackFile":
        """Return the file that the cache with this record has for a track."""
        store, episode, camera = track
        image_size = record.key.image_size
        frame_shape = (*image_size, 3) if image_size else store.frame_shape(camera)
        shape = (store.info.episodes[episode].length, *frame_shape)
        array = ArrayFile(f"episode-{episode:06d}.{camera}.npy", shape, "uint8")
        return cls(track, record, root / record.key.folder_name / array.name, array)

    @property
    def frame_count(self) -> int:
        """The number of the track's frames."""
        return self.array.shape[0]

    def is_complete(self) -> bool:
        """Return whether the file exists and has its full size."""
        return self.stat_if_complete() is not None

    def stat_if_complete(self) -> os.stat_result | None:
        """Return the file's status, or None if it is missing or has another size."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status if status.st_size == self.array.size else None

    def make_temporary_path(self) -> Path:
        """Return a path that no other process uses, so that two writers can never mix their bytes."""
        return self.path.with_suffix(f".{uuid.uuid4().hex}.tmp")

    def decode_to(self, path: Path) -> None:
        """Decode all frames of the track, and write them to `path`."""
        with path.open("wb") as file:
            file.writelines(self.array.serialize(self._decode_batches()))
        self.track.store.require_unchanged()  # A new conversion may have replaced the frames meanwhile.

    def _decode_batches(self) -> Iterator[Pixels]:
        """Yield the frames in batches. Each batch overwrites the one before it."""
        store, episode, camera = self.track
        frames = np.empty((_FRAMES_PER_WRITE, *self.array.shape[1:]), np.uint8)
        for first in range(0, self.frame_count, _FRAMES_PER_WRITE):
            steps = range(first, min(first + _FRAMES_PER_WRITE, self.frame_count))
            batch = frames[: len(steps)]
            store.decode(episode, camera, list(steps), list(batch), fast=self.record.key.fast_resize)
            yield batch
