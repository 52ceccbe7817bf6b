"""Reading the episodes of a LeRobot folder whole, with their video demonstrations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.episode import Extra, Pixels, Tables
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.media.resize import resize_with_pad
from robomme_data.storage import kinds
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.formats.arrays import read_parquet
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, DemoTableReader
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.store import Store
from robomme_data.storage.video_demos import find_stored_steps, lacks_demo_frames

_CACHE_BYTES = 128 << 20
_OPEN_VIDEOS = 64
_VECTORS = (columns.STATE, columns.ACTION)
_WITH_DEMO_FRAMES = (kinds.ARROW, kinds.LEROBOT)


class VideoStore(Store):
    """Reads frame-exactly."""

    def __init__(self, target: RowTarget[Any], folder: Folder) -> None:
        from robomme_data.core.media.video import (
            VideoReader,  # on use: the Arrow folder needs no video library
        )

        _require_demo_frames(folder)
        super().__init__(target, folder)
        folder.fetch_file(DEMO_TABLE_FILE)  # now, since a worker process downloads nothing
        self._open_video = VideoReader
        self._demo_reader = DemoTableReader()
        self._tables = BoundedCache[Tables](_CACHE_BYTES, lambda tables: tables.nbytes)
        self._idle_readers = BoundedCache[VideoReader](_OPEN_VIDEOS)

    def tables(self, episode: int) -> Tables:
        return self._tables.get(episode, lambda: self._read_tables(episode))

    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        raise UsageError(f"{self.folder.path} holds video, whose frames have no bytes of their own")

    def extra_rows(self, episode: int, extra: Extra, steps: NDArray[np.int64] | None = None) -> NDArray[Any]:
        raise UsageError(f"{extra.column} is only in the Arrow folder, not in {self.folder.path}")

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
        path = self.file(self.target.frames_name(episode, camera))
        reader = self._idle_readers.take(path) or self._open_video(path)
        for frame, out in zip(reader.frames_at(steps), outs, strict=True):
            if frame.shape == out.shape:
                out[:] = frame
            else:
                resize_with_pad(frame, out, fast=fast)
        self._idle_readers.put(path, reader)

    def _read_tables(self, episode: int) -> Tables:
        info = self.info.episodes[episode]
        held = find_stored_steps(self.folder.manifest, info)
        parts = []
        if held.before_rows:
            demos = self.file(DEMO_TABLE_FILE)
            with _naming_damage(demos):
                parts.append(_vectors(self._demo_reader.read(demos, episode), held.before_rows))
        path = self.file(self.target.table_name(episode))
        with _naming_damage(path):
            parts.append(_vectors(read_parquet(path, _VECTORS), held.rows))
        states, actions = zip(*parts, strict=True)
        return Tables(np.concatenate(states), np.concatenate(actions), info.execution_start)


def _require_demo_frames(folder: Folder) -> None:
    if not lacks_demo_frames(folder.manifest):
        return
    place = Path(folder.repository.id) if folder.repository else folder.path
    sibling = Dataset.around(folder).current(_WITH_DEMO_FRAMES)
    if sibling:
        advice = f"Use {sibling.path}."
    else:
        stem = place.name.removesuffix(kinds.suffix(folder.kind))
        names = " or ".join(stem + kinds.suffix(kind) for kind in _WITH_DEMO_FRAMES)
        advice = f"Use {names}, which `robomme-data convert` writes with --to arrow,lerobot."
    cause = "holds no video demonstrations, since LeRobot v2.1 has no place for them"
    raise DataError(Problem(place, cause, advice=advice))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error


def _vectors(table: pa.Table, steps: range) -> list[NDArray[np.float32]]:
    """Return the state and the action of a table that has a row for each of `steps`."""
    if len(table) != len(steps):
        raise ValueError(f"{len(table)} rows, not {len(steps)}")
    return [_as_numpy(table[name]) for name in _VECTORS]


def _as_numpy(column: pa.ChunkedArray) -> NDArray[np.float32]:
    """From the buffers, because `to_numpy` imports pandas, which takes longer than all the rest."""
    width = column.type.list_size
    chunks = [np.frombuffer(chunk.buffers()[-1], np.float32, len(chunk) * width) for chunk in column.chunks]
    return np.concatenate(chunks).reshape(-1, width)
