"""A feature folder: a `.npy` file for each episode and camera, and one of TokenDrop's patch scores.

A small folder stays mapped, which makes reading a memory copy. A large one is read by position, which is
faster than mapping a file anew for each sample.
"""

import io
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.extents import read_extents_into
from robomme_data.core.media.encoders import EncoderRecord
from robomme_data.core.recycling import empty_array
from robomme_data.history.token_drop import GRID, scored_steps
from robomme_data.storage.cards.facts import Description, Table
from robomme_data.storage.dataset import EMBED_AGAIN, READ_FROM, Folder
from robomme_data.storage.finding import locate_features
from robomme_data.storage.formats.target import CHUNK_SIZE, FolderFiles, Target
from robomme_data.storage.kinds import FEATURES
from robomme_data.storage.manifest import MANIFEST_FILE, Manifest
from robomme_data.storage.store import FolderReader

ENCODER = "encoder"  # among the folder's options: its `EncoderRecord`
FILE_PATTERN = "data/*/chunk-*/episode-*.npy"

_MAPPED_FILES, _MAPPED_BYTES = 64, 2 << 30  # each map holds a file open, and its pages count as resident


@dataclass(frozen=True)
class ArrayFile:
    name: str
    shape: tuple[int, ...]
    dtype: str

    def mapped(self, path: Path) -> np.memmap[Any, Any]:
        """The array at `path`, provided that it is as described."""
        try:
            array: np.memmap[Any, Any] = np.lib.format.open_memmap(path, "r")
        except Exception as error:  # NumPy's parser of headers raises many kinds
            raise DataError(Problem(path, f"damaged array ({error})", advice=EMBED_AGAIN)) from error
        if (array.shape, array.dtype.name) != (self.shape, self.dtype):
            cause = f"holds {array.dtype} {array.shape}, not {self.dtype} {self.shape}"
            raise DataError(Problem(path, cause, advice=EMBED_AGAIN))
        return array

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def episode_files(
    record: EncoderRecord, episode: int, length: int, camera: str
) -> tuple[ArrayFile, ArrayFile]:
    """The features, and the patch scores."""
    place = f"{camera}/chunk-{episode // CHUNK_SIZE:03d}/episode-{episode:06d}.npy"
    return (
        ArrayFile(f"data/features.{place}", (length, *record.shapes[camera]), record.dtype),
        ArrayFile(f"data/scores.{place}", (len(scored_steps(length - 1)), GRID * GRID), "float32"),
    )


def record_of(folder: Folder) -> EncoderRecord:
    try:
        return EncoderRecord.from_dict(folder.manifest.options.get(ENCODER))
    except UsageError as error:
        advice = "Delete the folder and embed again."
        raise DataError(Problem(folder.path / MANIFEST_FILE, str(error), advice=advice)) from error


class FeatureFolder(Target[Manifest]):
    """`embed` writes its arrays, and hands it a manifest that lists them."""

    kind = FEATURES
    purpose = "for load_windows(features=...)"
    contents = "an encoder's features of the frames"
    needs = None

    def files(self, dataset: Manifest) -> FolderFiles:
        return iter(dataset.files.items())

    def describe(self, dataset: Manifest) -> Description:
        facts = {
            "record": EncoderRecord.from_dict(dataset.options[ENCODER]),
            "read_from": dataset.options[READ_FROM]["kind"],
        }
        return Description(
            dataset.dataset, [], [Table("arrays", FILE_PATTERN, [])], "application/x-npy", facts
        )


def open_features(frames: Folder, features: object) -> "FeatureStore":
    """The features of a policy folder, by their name, folder or Hub id. Those of other frames are refused."""
    return FeatureStore(locate_features(frames, features))


_maps = BoundedCache[NDArray[Any]](
    _MAPPED_BYTES, lambda array: max(array.nbytes, _MAPPED_BYTES // _MAPPED_FILES)
)


class FeatureStore(FolderReader):
    """Reads a feature folder at random. Steps may come in any order, and a negative one gives zeros."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.record = record_of(folder)
        self._path = os.fspath(folder.path)
        arrays = len(self.info.episodes) * len(self.record.shapes)
        self._is_mapped = arrays <= _MAPPED_FILES and folder.size <= _MAPPED_BYTES

    def rows(self, episode: int, camera: str, steps: ArrayLike) -> NDArray[Any]:
        """Of shape (len(steps), *record.shapes[camera])."""
        return self._gather(episode, camera, np.asarray(steps, np.int64), self.record.shapes[camera])

    def tokens(self, episode: int, camera: str, steps: ArrayLike, positions: ArrayLike) -> NDArray[Any]:
        """One token of the 8x8 grid for each step."""
        width, picked = self.record.token_width(camera), np.asarray(steps, np.int64)
        indices = np.where(picked < 0, -1, picked * GRID * GRID + np.asarray(positions, np.int64))
        return self._gather(episode, camera, indices, (width,))

    def scores(self, episode: int, camera: str) -> NDArray[np.float32]:
        """TokenDrop's patch scores of the frames as recorded."""
        file = self._files(episode, camera)[1]
        return np.array(file.mapped(self.file(file.name)))

    def _files(self, episode: int, camera: str) -> tuple[ArrayFile, ArrayFile]:
        return episode_files(self.record, episode, self.info.episodes[episode].length, camera)

    def _gather(
        self, episode: int, camera: str, indices: NDArray[np.int64], shape: tuple[int, ...]
    ) -> NDArray[Any]:
        """From the file's numbers, cut into items of `shape`."""
        self.require_unchanged()
        gathered = empty_array((len(indices), *shape), np.dtype(self.record.dtype))
        count = self.info.episodes[episode].length * math.prod(self.record.shapes[camera]) // math.prod(shape)
        if indices.max(initial=0) >= count:
            raise IndexError(f"episode {episode} has no such step")
        if self._is_mapped:
            items = _maps.get(
                (self._path, self.fingerprint, episode, camera), lambda: self._map(episode, camera)
            )
            items.reshape(-1, *shape).take(indices, 0, gathered, "clip")  # the default mode would copy twice
        else:
            self._read(episode, camera, indices, gathered)
        gathered[indices < 0] = 0
        return gathered

    def _map(self, episode: int, camera: str) -> NDArray[Any]:
        with self._open(episode, camera) as (file, start):
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, self.record.dtype, offset=start)

    def _read(self, episode: int, camera: str, indices: NDArray[np.int64], out: NDArray[Any]) -> None:
        size, content = out.strides[0], out.reshape(-1).view(np.uint8).data
        slots = (indices >= 0).nonzero()[0]
        outs = [content[first : first + size] for first in (slots * size).tolist()]
        with self._open(episode, camera) as (file, start):
            if read_extents_into(file, (start + indices[slots] * size).tolist(), outs) != size * len(outs):
                raise DataError(Problem(Path(file.name), "was cut short", advice=EMBED_AGAIN))

    @contextmanager
    def _open(self, episode: int, camera: str) -> Iterator[tuple[io.FileIO, int]]:
        """With the position of its numbers. The size tells that, and parsing the header would take long."""
        described = self._files(episode, camera)[0]
        size = self.folder.manifest.files[described.name].size
        try:
            file = io.FileIO(f"{self._path}/{described.name}")
        except OSError:
            self.file(described.name)  # which says what is wrong
            raise
        with file:
            if os.fstat(file.fileno()).st_size != size:
                self.file(described.name)
            yield file, size - described.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)
