"""Reads a LeRobot folder of ours frame-exactly: one Parquet file and one video per episode and camera."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.core import columns, paths
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.resize import resize_with_pad
from robomme_data.core.trajectory import Pixels, Tables
from robomme_data.loaders.locate import Folder
from robomme_data.loaders.store import Store
from robomme_data.media.video_reader import VideoReader

_CACHE_BYTES = 128 << 20
_OPEN_VIDEOS = 64


class LeRobotStore(Store):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._tables = BoundedCache[Tables](_CACHE_BYTES, lambda tables: tables.nbytes)
        self._idle_readers = BoundedCache[VideoReader](_OPEN_VIDEOS)

    def tables(self, episode: int) -> Tables:
        return self._tables.get(episode, lambda: self._read_tables(episode))

    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        raise UsageError(f"{self.folder.path} holds video, whose frames have no bytes of their own")

    def decode(
        self, episode: int, camera: str, steps: Sequence[int], outs: Sequence[Pixels], *, scaled: bool
    ) -> None:
        path = self.file(paths.lerobot_video(episode, camera))
        reader = self._idle_readers.take(path) or VideoReader(path)
        for frame, out in zip(reader.frames_at(steps), outs, strict=True):
            if frame.shape == out.shape:
                out[:] = frame
            else:
                resize_with_pad(frame, out)
        self._idle_readers.put(path, reader)

    def _read_tables(self, episode: int) -> Tables:
        path, described = self.file(paths.lerobot_data(episode)), self.info.episodes[episode]
        names = [columns.STATE, columns.ACTION]
        try:
            with path.open("rb") as file:  # no threads: a pool started here would not survive a fork
                table = pq.ParquetFile(file, pre_buffer=False).read(names, use_threads=False)
            buffers = [table[name].combine_chunks().buffers()[-1] for name in names]
            state, action = (
                np.frombuffer(buffer, np.float32, len(table) * table[name].type.list_size).reshape(
                    described.length, -1
                )
                for name, buffer in zip(names, buffers, strict=True)
            )
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error
        return Tables(state, action, described.execution_start)
