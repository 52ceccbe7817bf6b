"""Reads single frames out of the Arrow shards.

A shard is mapped once, to note where each frame lies. Frames are then read by position, so that no
file stays open and no mapped page counts against the process, however many episodes there are.
"""

import io
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns, paths
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.resize import fitted_size, resize_with_pad
from robomme_data.core.trajectory import Pixels, Tables
from robomme_data.loaders.locate import Folder
from robomme_data.loaders.store import Store, tables_of
from robomme_data.media import images

_CACHE_BYTES = 128 << 20
_ADVICE = "Run `robomme-data verify`, and convert again."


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


class ArrowStore(Store):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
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
                path, key = self.folder.path / paths.shard(episode), columns.image(camera)
                raise DataError(Problem(path, f"frame {step}: {error}", key, _ADVICE)) from error

    def _index(self, episode: int) -> _ShardIndex:
        return self._indices.get(episode, lambda: self._read_index(episode))

    def _read_index(self, episode: int) -> _ShardIndex:
        path = self.file(paths.shard(episode))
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
