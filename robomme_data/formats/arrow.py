"""The Arrow folder: one IPC stream file per episode, the format that `datasets` maps without a copy.

To read it, a shard is mapped once, to note where each frame lies. Frames are then read by position, so
that no file stays open and no mapped page counts against the process, however many episodes there are.
"""

import io
import mmap
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.cards.facts import Column, Description, Table
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.dataset.dataset import Folder
from robomme_data.episode import Extra, Features, Pixels, Tables, Trajectory
from robomme_data.errors import DataError, Problem
from robomme_data.formats.arrays import image_array, number_array, record_batch, text_array
from robomme_data.formats.target import (
    CHUNK_SIZE,
    ROW_COLUMNS,
    EncodedDataset,
    FolderFiles,
    RowTarget,
    Store,
    tables_of,
)
from robomme_data.kinds import ARROW
from robomme_data.media import images
from robomme_data.media.images import encode_png
from robomme_data.media.resize import fitted_size, resize_with_pad

_CACHE_BYTES = 128 << 20
_ADVICE = "Run `robomme-data verify`, and convert again."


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

    def store(self, folder: Folder) -> Store:
        return _ArrowStore(self, folder)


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


def shard_batch(
    trajectory: Trajectory,
    tables: Tables,
    features: Features,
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
        return image_array([encode_png(depth) for depth in values.view(np.uint16)])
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


@dataclass(frozen=True)
class _ShardIndex:
    path: str  # not a Path, whose handling would take a tenth of a frame's time
    modified: int
    tables: Tables
    extents: dict[str, NDArray[np.int64]]  # by camera: each frame's position in the file, and its size

    def read(self, camera: str, steps: Sequence[int]) -> list[bytes]:
        frames, extents = [], self.extents[camera][steps].tolist()
        with io.FileIO(self.path) as shard:
            if os.fstat(shard.fileno()).st_mtime_ns != self.modified:
                raise FileNotFoundError(self.path)
            if hasattr(os, "posix_fadvise"):  # lets a cold disk fetch all frames at once, and nothing else
                for position, size in extents:
                    os.posix_fadvise(shard.fileno(), position, size, os.POSIX_FADV_WILLNEED)
            for position, size in extents:
                shard.seek(position)
                frames.append(shard.read(size))
        return frames

    def size(self) -> int:
        return self.tables.nbytes + sum(extents.nbytes for extents in self.extents.values())


class _ArrowStore(Store):
    def __init__(self, target: Arrow, folder: Folder) -> None:
        super().__init__(target, folder)
        self._indices = BoundedCache(_CACHE_BYTES, _ShardIndex.size)
        self._shapes = {camera.name: camera.shape for camera in self.info.features.cameras}

    def tables(self, episode: int) -> Tables:
        return self._index(episode).tables

    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        index = self._index(episode)
        try:
            return index.read(camera, steps)
        except FileNotFoundError:  # replaced: `file` tells whether by the same bytes
            return self._indices.put(episode, self._read_index(episode)).read(camera, steps)

    def decode(
        self, episode: int, camera: str, steps: Sequence[int], outs: Sequence[Pixels], *, scaled: bool
    ) -> None:
        shape = self._shapes[camera]
        for step, frame, out in zip(steps, self.encoded(episode, camera, steps), outs, strict=True):
            try:
                if out.shape == shape:
                    images.decode(frame, out)
                else:
                    fitted = fitted_size(shape, out.shape)
                    pixels = images.decode_at_least(frame, *fitted) if scaled else images.decode(frame)
                    resize_with_pad(pixels, out, fitted)
            except images.FrameError as error:
                path, key = self.folder.path / self.target.table_name(episode), columns.image(camera)
                raise DataError(Problem(path, f"frame {step}: {error}", key, _ADVICE)) from error

    def _index(self, episode: int) -> _ShardIndex:
        return self._indices.get(episode, lambda: self._read_index(episode))

    def _read_index(self, episode: int) -> _ShardIndex:
        path = self.file(self.target.table_name(episode))
        try:
            modified, whole = path.stat().st_mtime_ns, mapped_sparsely(path)
            table = pa.ipc.open_stream(whole).read_all()
            tables = tables_of(table, self.info.episodes[episode])
            extents = {
                camera: _extents(table[columns.image(camera)], whole.address) for camera in self._shapes
            }
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise DataError(Problem(path, f"damaged shard ({error})", advice=_ADVICE)) from error
        return _ShardIndex(str(path), modified, tables, extents)


def mapped_sparsely(path: Path) -> pa.Buffer:
    """For reading a little of a large file. The mapping closes with its last buffer."""
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_RANDOM"):  # else read-ahead from each batch's header pulls in the whole shard
        mapping.madvise(mmap.MADV_RANDOM)
    return pa.py_buffer(mapping)


def _extents(column: pa.ChunkedArray, file_address: int) -> NDArray[np.int64]:
    positions, sizes = [], []
    for chunk in column.chunks:
        _, _, offset_buffer, data, *_ = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(chunk) + 1).astype(np.int64)
        positions.append(offsets[:-1] + (data.address - file_address))
        sizes.append(offsets[1:] - offsets[:-1])
    return np.stack([np.concatenate(positions), np.concatenate(sizes)], axis=1)
