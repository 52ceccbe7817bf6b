"""The Arrow folder: one IPC stream file per episode, the format that `datasets` maps without a copy.

To read it, a shard is indexed once. Its frames and tables are then read by position, so
that no file stays open and no mapped page counts against the process, however many episodes there are.
"""

import math
import mmap
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.episode import Extra, Pixels, Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media import images, png
from robomme_data.core.media.resize import fitted_size, resize_with_pad
from robomme_data.storage.cards.facts import Column, Description, Table
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import (
    column_to_numpy,
    image_array,
    number_array,
    record_batch,
    text_array,
)
from robomme_data.storage.formats.shard_index import ReplacedError, ShardIndex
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
_MAX_BATCH_BYTES = 64 << 20  # of decoded pixels
_CACHE_BYTES = 32 << 20  # of state and actions, which are quick to read again
_INDEX_BYTES = 160 << 20  # enough for 6 million steps from four cameras
_MAPPED_BATCHES = 16  # enough for several readers in order; their pages count against the process
_ADVICE = "Run `robomme-data verify`, and convert again."

_Value = TypeVar("_Value")


class Arrow(RowTarget[EncodedDataset]):
    kind = ARROW
    purpose = "for datasets and load_windows"
    contents = "Arrow shards, for `datasets`"
    needs = "shards"

    def files(self, dataset: EncodedDataset) -> FolderFiles:
        return (
            (self.table_name(index), each.shard) for index, each in enumerate(dataset.episodes) if each.shard
        )

    def describe(self, dataset: EncodedDataset) -> Description:
        images = {camera: columns.image(camera) for camera in dataset.info.features.camera_names}
        frames = (Column(name, "image") for name in images.values())
        rows = Table(
            "default", "data/chunk-*/episode-*.arrow", [*ROW_COLUMNS, Column(columns.TASK, "text"), *frames]
        )
        media_type = "application/vnd.apache.arrow.stream"
        return Description(dataset.info, dataset.specs, [rows], media_type, {"image_columns": images})

    def table_name(self, episode: int) -> str:
        return f"data/chunk-{episode // CHUNK_SIZE:03d}/episode-{episode:06d}.arrow"

    def frames_name(self, episode: int, camera: str) -> str:
        return self.table_name(episode)

    def read_table(self, path: Path) -> pa.Table:
        return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()

    def store(self, folder: Folder) -> "ArrowStore":
        return ArrowStore(self, folder)


@dataclass(frozen=True)
class Stamp:
    """The part of a shard that can change without touching a pixel."""

    episode_index: int
    task: str
    fps: float

    def arrays(self, start: int, stop: int) -> dict[str, pa.Array]:
        steps = np.arange(start, stop, dtype=np.int64)
        return {
            columns.TASK: text_array([self.task] * len(steps)),
            columns.EPISODE_INDEX: number_array(np.full_like(steps, self.episode_index)),
            columns.FRAME_INDEX: number_array(steps),
            columns.TIMESTAMP: number_array((steps / self.fps).astype(np.float32)),
        }


def rows_a_batch(features: Schema) -> int:
    """It depends on the shapes alone, so that shards are the same on every machine."""
    row_bytes = sum(math.prod(camera.shape) for camera in features.cameras)
    row_bytes += sum(math.prod(extra.shape) * np.dtype(extra.dtype).itemsize for extra in features.extras)
    return int(np.clip(_MAX_BATCH_BYTES // max(1, row_bytes), 1, _MAX_BATCH_ROWS))


def shard_batch(
    trajectory: Trajectory,
    tables: Tables,
    features: Schema,
    stamp: Stamp,
    rows: range,
    images: Mapping[str, Sequence[bytes]],
) -> pa.RecordBatch:
    arrays = {columns.image(camera): image_array(frames) for camera, frames in images.items()}
    arrays[columns.STATE] = number_array(tables.state[rows.start : rows.stop])
    arrays[columns.ACTION] = number_array(tables.action[rows.start : rows.stop])
    arrays |= stamp.arrays(rows.start, rows.stop)
    if features.has_video_demo:
        arrays[columns.IS_VIDEO_DEMO] = number_array(tables.is_video_demo[rows.start : rows.stop])
    for extra in features.extras:
        arrays[extra.column] = _extra_array(extra, trajectory.extras[extra.column](rows.start, rows.stop))
    return record_batch(arrays)


def is_stored_as_png(extra: Extra) -> bool:
    return extra.column.startswith(columns.DEPTH_PREFIX) and extra.dtype in ("int16", "uint16")


def _extra_array(extra: Extra, values: NDArray[Any]) -> pa.Array:
    if is_stored_as_png(extra):
        return image_array([png.encode(depth) for depth in values.view(np.uint16)])
    return text_array(values.tolist()) if extra.dtype == "str" else number_array(values)


def write_shard(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.OSFile(str(path), "wb") as file:
        stream = None
        for batch in batches:
            stream = stream or pa.ipc.new_stream(file, batch.schema)
            stream.write_batch(batch)
        if stream:
            stream.close()


def restamp_shard(source: Path, target: Path, stamp: Stamp) -> None:
    """Copy a shard under another stamp, giving the bytes that a fresh conversion would."""

    def restamped(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        start = 0
        for batch in batches:
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield record_batch(arrays | stamp.arrays(start, start + len(batch)))
            start += len(batch)

    with pa.OSFile(str(source)) as file:
        write_shard(target, restamped(pa.ipc.open_stream(file)))


class ArrowStore(Store):
    def __init__(self, target: Arrow, folder: Folder) -> None:
        super().__init__(target, folder)
        self._indices = BoundedCache[ShardIndex](_INDEX_BYTES, attrgetter("nbytes"))
        self._tables = BoundedCache[Tables](_CACHE_BYTES, attrgetter("nbytes"))
        self._batches = BoundedCache[pa.RecordBatch](_MAPPED_BATCHES)
        self._mapped_tables = BoundedCache[pa.Table](8)

    def tables(self, episode: int) -> Tables:
        def read() -> Tables:
            state, action = self._read(episode, ShardIndex.vectors)
            return Tables(state, action, self.info.episodes[episode].execution_start)

        return self._tables.get(episode, read)

    def batches(self, episode: int) -> list[pa.RecordBatch]:
        return self._read(episode, lambda index: index.mapped_batches(slice(None)))

    def rest_of_batch(self, episode: int, step: int) -> pa.RecordBatch:
        """The rows from `step` to the end of its record batch."""

        def read(index: ShardIndex) -> pa.RecordBatch:
            number, row = index.batch_of(step)
            only = slice(number, number + 1)
            return self._batches.get((episode, number), lambda: index.mapped_batches(only)[0]).slice(row)

        return self._read(episode, read)

    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        return self._read(episode, lambda index: index.frames(columns.image(camera), steps))

    def decode(
        self,
        episode: int,
        camera: str,
        steps: Sequence[int],
        outs: Sequence[Pixels],
        *,
        scaled: bool = False,
        fast: bool = False,
    ) -> None:
        shape = self.frame_shape(camera)
        for step, frame, out in zip(steps, self.encoded(episode, camera, steps), outs, strict=True):
            try:
                if out.shape == shape:
                    images.decode(frame, out)
                else:
                    fitted = fitted_size(shape, out.shape)
                    pixels = images.decode_at_least(frame, *fitted) if scaled else images.decode(frame)
                    resize_with_pad(pixels, out, fitted, fast=fast)
            except images.FrameError as error:
                path, key = self.folder.path / self.target.table_name(episode), columns.image(camera)
                raise DataError(Problem(path, f"frame {step}: {error}", key, _ADVICE)) from error

    def extra_rows(self, episode: int, extra: Extra, steps: NDArray[np.int64] | None = None) -> NDArray[Any]:
        path = self.file(self.target.table_name(episode))
        length = self.info.episodes[episode].length
        try:
            table = self._mapped_tables.get(
                path, lambda: pa.ipc.open_stream(mapped_sparsely(path)).read_all()
            )
            if len(table) != length:
                raise ValueError(f"{len(table)} rows, not {length}")
            column = table[extra.column]
            if steps is None:
                return _extra_values(column, extra)
            rows = np.zeros((len(steps), *extra.shape), extra.dtype)
            for step in np.unique(steps[steps >= 0]).tolist():
                rows[steps == step] = _extra_values(column.slice(step, 1), extra)
            return rows
        except (pa.ArrowException, OSError, ValueError, KeyError, images.FrameError) as error:
            raise DataError(Problem(path, f"damaged shard ({error})", extra.column, _ADVICE)) from error

    def _read(self, episode: int, read: Callable[[ShardIndex], _Value]) -> _Value:
        try:
            try:
                return read(self._indices.get(episode, lambda: self._index(episode)))
            except ReplacedError:  # the manifest tells whether by the same bytes
                return read(self._indices.put(episode, self._index(episode)))
        except (pa.ArrowException, OSError, ValueError, KeyError, struct.error, ReplacedError) as error:
            path = self.file(self.target.table_name(episode))  # which names a missing or a cut file
            raise DataError(Problem(path, f"damaged shard ({error})", advice=_ADVICE)) from error

    def _index(self, episode: int) -> ShardIndex:
        name, length = self.target.table_name(episode), self.info.episodes[episode].length
        index = ShardIndex(f"{self.folder.path}/{name}")
        self.require_unchanged()
        if len(index) != length or index.size != self.folder.manifest.files[name].size:
            raise ValueError(f"{len(index)} rows, not {length}")
        return index


def _extra_values(column: pa.ChunkedArray, extra: Extra) -> NDArray[Any]:
    if is_stored_as_png(extra):
        depth_maps = [images.decode_depth(image["bytes"]) for image in column.to_pylist()]
        return np.stack(depth_maps).view(extra.dtype)
    return column_to_numpy(column, extra.dtype, extra.shape)


def mapped_sparsely(path: Path) -> pa.Buffer:
    """For reading a little of a large file. The mapping closes with its last buffer."""
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_RANDOM"):  # else read-ahead from each batch's header pulls in the whole shard
        mapping.madvise(mmap.MADV_RANDOM)
    return pa.py_buffer(mapping)
