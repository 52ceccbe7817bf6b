"""Copy frames out of track files: from memory maps, as far as they fit into memory, and else by position.

A copy from a map is one NumPy call at the speed of memory, during which other Python threads can run.
But a map is slow once its file no longer stays in memory, because the system then also reads the frames
around each requested one. A read by position takes only the requested frames from the disk.
"""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.storage.frame_cache.tracks import TrackFile

_MAX_MAPS = 8192  # Linux allows a process 65,530 maps by default.
_MAPPED_SHARE_OF_MEMORY = 0.5


class _MappedTrack(NamedTuple):
    """The frames of a mapped file, of shape (steps, height, width, 3), and the identity of that file."""

    frames: Pixels
    inode: int


class TrackReader:
    """A reader of track files. It keeps no file open, and threads and forked processes may share it.

    It has no lock, since a fork could copy the lock while it is taken. A race can only miscount the maps.
    """

    def __init__(self) -> None:
        self._maps: dict[Path, _MappedTrack] = {}
        self._bytes_left_to_map = _MAPPED_SHARE_OF_MEMORY * psutil.virtual_memory().total

    def read(self, file: TrackFile, steps: NDArray[np.int64], out: Pixels) -> bool:
        """Fill `out` with the frames at `steps`. Return False if the file is missing or cut short."""
        # The file is checked each time, since reading past its end through a map would end the process.
        status = file.stat_if_complete()
        if status is None:
            self._unmap(file)  # The disk gets a deleted file's space back only after this.
            return False
        frames = self._find_mapped_frames(file, status)
        if frames is None:
            return _read_by_position(file, steps, out)
        _copy_frames(frames, steps, out)
        return True

    def _find_mapped_frames(self, file: TrackFile, status: os.stat_result) -> Pixels | None:
        """Return the file's frames, which are mapped at their first use. Return None if there is no room."""
        mapped = self._maps.get(file.path)
        if mapped and mapped.inode == status.st_ino:
            return mapped.frames
        self._unmap(file)
        if len(self._maps) >= _MAX_MAPS or file.array.nbytes > self._bytes_left_to_map:
            return None
        with suppress(OSError, ValueError):  # The file has changed just now, or the system refuses the map.
            frames = _map_frames(file)
            self._maps[file.path] = _MappedTrack(frames, status.st_ino)
            self._bytes_left_to_map -= frames.nbytes
            return frames
        return None

    def _unmap(self, file: TrackFile) -> None:
        if mapped := self._maps.pop(file.path, None):
            self._bytes_left_to_map += mapped.frames.nbytes


def _map_frames(file: TrackFile) -> Pixels:
    with pa.memory_map(str(file.path)) as mapping:  # Unlike NumPy's map, this one keeps no file open.
        content = mapping.read_buffer()
    return np.frombuffer(content, np.uint8, offset=len(file.array.header)).reshape(file.array.shape)


def _copy_frames(frames: Pixels, steps: NDArray[np.int64], out: Pixels) -> None:
    is_real = steps >= 0
    real_slots = np.flatnonzero(is_real)
    if len(real_slots) > 0:
        span = slice(real_slots[0], real_slots[-1] + 1)
        # In its default mode, `take` would copy each frame twice.
        frames.take(steps[span], axis=0, out=out[span], mode="clip")
    if len(real_slots) < len(steps):
        out[~is_real] = 0


def _read_by_position(file: TrackFile, steps: NDArray[np.int64], out: Pixels) -> bool:
    try:
        with io.FileIO(file.path) as opened:
            file.array.read_rows(opened, len(file.array.header), steps, out)
    except (OSError, EOFError):
        return False
    return True
