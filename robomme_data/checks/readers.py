"""Reading a policy folder's episodes whole, with every check on the way."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robomme_data.core import columns, paths
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Camera
from robomme_data.core.manifest import ARROW, LEROBOT
from robomme_data.core.trajectory import Pixels
from robomme_data.media import images
from robomme_data.media.video_reader import VideoReader
from robomme_data.writers.dialects import OWN_DIALECT, V21_DIALECTS, Dialect


class EpisodeReader:
    """One episode of a policy folder. It shares no code with the window loader, and so can check it."""

    def __init__(self, folder: Path, episode: int, dialect: Dialect = OWN_DIALECT) -> None:
        self.dialect = dialect
        self._folder, self._episode = folder, episode
        self.table_path = folder / self._table_name()
        try:
            self.table = self._read_table()
            self.table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(Problem(self.table_path, f"damaged table ({error})")) from error

    def _table_name(self) -> str:
        return paths.lerobot_data(self._episode)

    def _read_table(self) -> pa.Table:
        with self.table_path.open("rb") as file:
            return pq.ParquetFile(file).read(use_threads=False)

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.table.column_names:
            raise DataError(Problem(self.table_path, "this column is missing", name))
        return self.table[name]

    def numbers(self, name: str, rows: range) -> NDArray[Any]:
        """Of shape (rows, values a row)."""
        values = self.column(name)[rows.start : rows.stop].combine_chunks()
        while pa.types.is_fixed_size_list(values.type):
            values = values.flatten()
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(rows), -1)

    def frames_path(self, camera: Camera) -> Path:
        return self._folder / paths.lerobot_video(self._episode, camera.name)

    def frames(self, camera: Camera) -> Iterator[tuple[bytes | None, Pixels]]:
        """Each frame's own bytes where it has any, and its pixels."""
        with VideoReader(self.frames_path(camera)) as video:
            yield from ((None, pixels) for pixels in video)


class V21Reader(EpisodeReader):
    def _table_name(self) -> str:
        return paths.lerobot_v21_data(self._episode)

    def frames_path(self, camera: Camera) -> Path:
        return self._folder / paths.lerobot_v21_video(self._episode, self.dialect.image_key(camera.name))


class ShardReader(EpisodeReader):
    def _table_name(self) -> str:
        return paths.shard(self._episode)

    def _read_table(self) -> pa.Table:
        return pa.ipc.open_stream(pa.memory_map(str(self.table_path))).read_all()

    def frames_path(self, camera: Camera) -> Path:
        return self.table_path

    def frames(self, camera: Camera) -> Iterator[tuple[bytes | None, Pixels]]:
        key = columns.image(camera.name)
        for step, image in enumerate(self.images(key, range(len(self.table)))):
            try:
                yield image, images.decode(image)
            except images.FrameError as error:
                raise DataError(Problem(self.table_path, f"frame {step}: {error}", key)) from error

    def images(self, name: str, rows: range) -> Iterator[bytes]:
        for chunk in self.column(name)[rows.start : rows.stop].chunks:
            yield from (image or b"" for image in chunk.field("bytes").to_pylist())


READERS: dict[str, Callable[[Path, int], EpisodeReader]] = {
    ARROW: ShardReader,
    LEROBOT: EpisodeReader,
    **{kind: partial(V21Reader, dialect=dialect) for kind, dialect in V21_DIALECTS.items()},
}
