"""Reads a LeRobot folder of ours frame-exactly: one Parquet file and one video per episode and camera."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.core import columns, paths
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.manifest import LEROBOT_V21
from robomme_data.core.resize import resize_with_pad
from robomme_data.core.trajectory import Pixels, Tables
from robomme_data.loaders.locate import Folder
from robomme_data.loaders.store import Store, tables_of
from robomme_data.media.video_reader import VideoReader

_CACHE_BYTES = 128 << 20
_OPEN_VIDEOS = 64


class LeRobotStore(Store):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._tables = BoundedCache[Tables](_CACHE_BYTES, lambda tables: tables.nbytes)
        self._idle_readers = BoundedCache[VideoReader](_OPEN_VIDEOS)
        self._is_v21 = folder.manifest.kind == LEROBOT_V21

    def tables(self, episode: int) -> Tables:
        return self._tables.get(episode, lambda: self._read_tables(episode))

    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        raise UsageError(f"{self.folder.path} holds video, whose frames have no bytes of their own")

    def decode(
        self, episode: int, camera: str, steps: Sequence[int], outs: Sequence[Pixels], *, scaled: bool
    ) -> None:
        path = self.file(self._video_name(episode, camera))
        reader = self._idle_readers.take(path) or VideoReader(path)
        for frame, out in zip(reader.frames_at(steps), outs, strict=True):
            if frame.shape == out.shape:
                out[:] = frame
            else:
                resize_with_pad(frame, out)
        self._idle_readers.put(path, reader)

    def _video_name(self, episode: int, camera: str) -> str:
        if self._is_v21:
            return paths.lerobot_v21_video(episode, columns.image(camera))
        return paths.lerobot_video(episode, camera)

    def _read_tables(self, episode: int) -> Tables:
        name = paths.lerobot_v21_data(episode) if self._is_v21 else paths.lerobot_data(episode)
        path, described = self.file(name), self.info.episodes[episode]
        try:
            with path.open("rb") as file:  # no threads: a pool started here would not survive a fork
                parquet = pq.ParquetFile(file, pre_buffer=False)
                table = parquet.read([columns.STATE, columns.ACTION], use_threads=False)
            return tables_of(table, described)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error
