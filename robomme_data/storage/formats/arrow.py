"""The Arrow folder. Each episode is one shard: an Arrow IPC stream, which `datasets` maps without a copy.

`ArrowStore` indexes a shard once, and then reads its frames and tables by position. So no file stays open
and no mapped page counts as the process's memory, however many episodes there are.
"""

import io
import math
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.episode import Extra, Pixels, Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media import images, png
from robomme_data.core.media.resize import resize_with_pad
from robomme_data.storage.cards.facts import Column, FolderDescription, Table
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import (
    column_to_numpy,
    record_batch,
    to_image_array,
    to_number_array,
    to_text_array,
)
from robomme_data.storage.formats.shard_index import ShardIndex
from robomme_data.storage.formats.target import (
    CHUNK_SIZE,
    ROW_COLUMNS,
    EncodedDataset,
    FolderFiles,
    RowTarget,
)
from robomme_data.storage.kinds import ARROW
from robomme_data.storage.store import Store

_MAX_BATCH_ROWS = 64
_MAX_BATCH_BYTES = 64 << 20  # This counts decoded pixels.
_CACHE_BYTES = 32 << 20  # States and actions are quick to read again, so their cache is small.
_INDEX_BYTES = 192 << 20  # This is enough for 6 million steps from four cameras.
_MAPPED_SHARDS = 8  # Each keeps a file open, and its pages count as the process's memory.
_DAMAGE_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, images.FrameError)
_ADVICE = "Run `robomme-data verify`, and convert again."


class ArrowTarget(RowTarget[EncodedDataset]):
    """The folder of Arrow shards."""

    kind = ARROW
    purpose = "for datasets and load_windows"
    contents = "Arrow shards, for `datasets`"
    needs = "shards"

    def files(self, dataset: EncodedDataset) -> FolderFiles:
        for index, episode in enumerate(dataset.episodes):
            if episode.shard:
                yield self.name_table_file(index), episode.shard

    def describe(self, dataset: EncodedDataset) -> FolderDescription:
        image_columns = {camera: columns.image(camera) for camera in dataset.info.features.camera_names}
        all_columns = [*ROW_COLUMNS, Column(columns.TASK, "text")]
        all_columns += [Column(name, "image") for name in image_columns.values()]
        return FolderDescription(
            dataset.info,
            dataset.specs,
            [Table("default", "data/chunk-*/episode-*.arrow", all_columns)],
            media_type="application/vnd.apache.arrow.stream",
            template_facts={"image_columns": image_columns},
        )

    def name_table_file(self, episode: int) -> str:
        return f"data/chunk-{episode // CHUNK_SIZE:03d}/episode-{episode:06d}.arrow"

    def name_frames_file(self, episode: int, camera: str) -> str:
        return self.name_table_file(episode)

    def read_table(self, path: Path) -> pa.Table:
        with pa.memory_map(str(path)) as file:  # The mapping lasts as long as the table, without the file.
            return pa.ipc.open_stream(file).read_all()

    def open_store(self, folder: Folder) -> "ArrowStore":
        return ArrowStore(self, folder)


@dataclass(frozen=True)
class Stamp:
    """The values in a shard that can change without any frame being encoded again."""

    episode_index: int
    task: str
    fps: float

    def arrays(self, start: int, stop: int) -> dict[str, pa.Array]:
        """Return the columns that hold these values, for the rows from `start` to `stop`."""
        steps = np.arange(start, stop, dtype=np.int64)
        return {
            columns.TASK: to_text_array([self.task] * len(steps)),
            columns.EPISODE_INDEX: to_number_array(np.full_like(steps, self.episode_index)),
            columns.FRAME_INDEX: to_number_array(steps),
            columns.TIMESTAMP: to_number_array((steps / self.fps).astype(np.float32)),
        }


def choose_batch_size(schema: Schema) -> int:
    """Return the number of rows in a record batch. Only the shapes decide it, so every machine agrees."""
    row_bytes = sum(math.prod(camera.shape) for camera in schema.cameras)
    row_bytes += sum(math.prod(extra.shape) * np.dtype(extra.dtype).itemsize for extra in schema.extras)
    rows_that_fit = _MAX_BATCH_BYTES // max(1, row_bytes)
    return max(1, min(rows_that_fit, _MAX_BATCH_ROWS))


def build_shard_batch(
    trajectory: Trajectory,
    tables: Tables,
    schema: Schema,
    stamp: Stamp,
    rows: range,
    frames: Mapping[str, Sequence[bytes]],
) -> pa.RecordBatch:
    """Return the record batch for `rows`, given each camera's encoded frames for those rows."""
    arrays = {columns.image(camera): to_image_array(encoded) for camera, encoded in frames.items()}
    arrays[columns.STATE] = to_number_array(tables.state[rows.start : rows.stop])
    arrays[columns.ACTION] = to_number_array(tables.action[rows.start : rows.stop])
    arrays |= stamp.arrays(rows.start, rows.stop)
    if schema.has_video_demo:
        arrays[columns.IS_VIDEO_DEMO] = to_number_array(tables.is_video_demo[rows.start : rows.stop])
    for extra in schema.extras:
        read_rows = trajectory.extras[extra.column]
        arrays[extra.column] = _encode_extra(extra, read_rows(rows.start, rows.stop))
    return record_batch(arrays)


def is_stored_as_png(extra: Extra) -> bool:
    """Return whether an extra column is 16-bit depth, which is stored as one PNG for each row."""
    return extra.column.startswith(columns.DEPTH_PREFIX) and extra.dtype in ("int16", "uint16")


def _encode_extra(extra: Extra, values: NDArray[Any]) -> pa.Array:
    if is_stored_as_png(extra):
        return to_image_array([png.encode(depth_map) for depth_map in values.view(np.uint16)])
    if extra.dtype == "str":
        return to_text_array(values.tolist())
    return to_number_array(values)


def _decode_extra(extra: Extra, column: pa.ChunkedArray) -> NDArray[Any]:
    if is_stored_as_png(extra):
        depth_maps = [images.decode_depth(image["bytes"]) for image in column.to_pylist()]
        return np.stack(depth_maps).view(extra.dtype)
    return column_to_numpy(column, extra.dtype, extra.shape)


def write_shard(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """Write record batches as a shard. The first batch gives the Arrow schema."""
    with pa.OSFile(str(path), "wb") as file:
        writer = None
        for batch in batches:
            if writer is None:
                writer = pa.ipc.new_stream(file, batch.schema)
            writer.write_batch(batch)
        if writer is not None:
            writer.close()


def restamp_shard(source: Path, target: Path, stamp: Stamp) -> None:
    """Copy a shard with another stamp. The copy has the bytes that a fresh conversion would give."""
    with pa.OSFile(str(source)) as file:
        write_shard(target, _restamp_batches(pa.ipc.open_stream(file), stamp))


def _restamp_batches(batches: Iterable[pa.RecordBatch], stamp: Stamp) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        yield record_batch(arrays | stamp.arrays(start, start + len(batch)))
        start += len(batch)


def map_for_sparse_reads(path: Path) -> pa.Buffer:
    """Map a large file of which little will be read. The mapping closes with the last buffer that uses it."""
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Without this advice, the read-ahead after each record batch's header would load the whole shard.
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)
    return pa.py_buffer(mapping)


class ArrowStore(Store):
    """The store of an Arrow folder."""

    def __init__(self, target: ArrowTarget, folder: Folder) -> None:
        super().__init__(target, folder)
        self._indices = BoundedCache[ShardIndex](_INDEX_BYTES, attrgetter("nbytes"))
        self._tables = BoundedCache[Tables](_CACHE_BYTES, attrgetter("nbytes"))
        self._mapped_shards = BoundedCache[pa.Table](_MAPPED_SHARDS)

    def decode(
        self,
        episode: int,
        camera: str,
        steps: Sequence[int],
        outs: Sequence[Pixels],
        *,
        fast: bool = False,
    ) -> None:
        stored_shape = self.frame_shape(camera)
        for step, image, out in zip(steps, self.read_encoded(episode, camera, steps), outs, strict=True):
            try:
                if out.shape == stored_shape:
                    images.decode(image, out)
                else:
                    resize_with_pad(images.decode(image), out, fast=fast)
            except images.FrameError as error:
                path = self.folder.path / self.target.name_table_file(episode)
                problem = Problem(path, f"frame {step}: {error}", columns.image(camera), _ADVICE)
                raise DataError(problem) from error

    def read_encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        with self._reporting_damage(episode), self._open_shard(episode) as file:
            return self._get_index(episode, file).read_frames(file, columns.image(camera), steps)

    def tables(self, episode: int) -> Tables:
        return self._tables.get(episode, lambda: self._read_tables(episode))

    def read_extra_rows(
        self, episode: int, extra: Extra, steps: NDArray[np.int64] | None = None
    ) -> NDArray[Any]:
        path = self.file(self.target.name_table_file(episode))
        with self._reporting_damage(episode, extra.column):
            table = self._mapped_shards.get(
                path, lambda: pa.ipc.open_stream(map_for_sparse_reads(path)).read_all()
            )
            self._require_length(episode, len(table))
            column = table[extra.column]
            if steps is None:
                return _decode_extra(extra, column)
            rows = np.zeros((len(steps), *extra.shape), extra.dtype)
            for step in np.unique(steps[steps >= 0]).tolist():
                rows[steps == step] = _decode_extra(extra, column.slice(step, 1))
            return rows

    def batches(self, episode: int) -> list[pa.RecordBatch]:
        """Return the record batches of an episode. They are memory-mapped, and keep no file open."""
        path = self.file(self.target.name_table_file(episode))
        with self._reporting_damage(episode):
            table = self.target.read_table(path)
            self._require_length(episode, len(table))
        return list(table.to_batches())

    def _read_tables(self, episode: int) -> Tables:
        with self._reporting_damage(episode), self._open_shard(episode) as file:
            index = self._get_index(episode, file)
            state = index.read_vectors(file, columns.STATE)
            action = index.read_vectors(file, columns.ACTION)
        return Tables(state, action, self.info.episodes[episode].execution_start)

    def _open_shard(self, episode: int) -> io.FileIO:
        # Building a `Path` would take a tenth of the time that a frame takes.
        return io.FileIO(f"{self.folder.path}/{self.target.name_table_file(episode)}")

    def _get_index(self, episode: int, file: io.FileIO) -> ShardIndex:
        # A shard that was replaced gets another key, so an old index is never applied to new bytes.
        status = os.fstat(file.fileno())
        key = (episode, status.st_mtime_ns, status.st_size)
        return self._indices.get(key, lambda: self._build_index(episode))

    def _build_index(self, episode: int) -> ShardIndex:
        path = self.file(self.target.name_table_file(episode))
        frame_columns = [columns.image(camera) for camera in self.schema.camera_names]
        index = ShardIndex(map_for_sparse_reads(path), frame_columns)
        self.require_unchanged()  # A new conversion may have replaced the shard in the meantime.
        self._require_length(episode, index.rows)
        return index

    def _require_length(self, episode: int, rows: int) -> None:
        length = self.info.episodes[episode].length
        if rows != length:
            raise ValueError(f"{rows} rows, not {length}")

    @contextmanager
    def _reporting_damage(self, episode: int, column: str = "") -> Iterator[None]:
        try:
            yield
        except _DAMAGE_ERRORS as error:
            # `file` raises a better error if the shard is missing or truncated.
            path = self.file(self.target.name_table_file(episode))
            raise DataError(Problem(path, f"damaged shard ({error})", column, _ADVICE)) from error
