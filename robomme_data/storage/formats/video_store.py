"""The store of a LeRobot folder. It gives each episode whole, with its video demonstration."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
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
from robomme_data.storage.formats.arrays import column_to_numpy, read_parquet
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, DemoTableReader
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.store import Store
from robomme_data.storage.video_demos import find_stored_steps, lacks_demo_frames

_CACHE_BYTES = 128 << 20
_OPEN_VIDEOS = 64
_KINDS_WITH_DEMO_FRAMES = (kinds.ARROW, kinds.LEROBOT)


class VideoStore(Store):
    """The store of a folder with Parquet tables and videos. It decodes exactly the requested frames."""

    def __init__(self, target: RowTarget[Any], folder: Folder) -> None:
        # This is imported late, so that reading an Arrow folder never loads the video library.
        from robomme_data.core.media.video import VideoReader

        _require_demo_frames(folder)
        super().__init__(target, folder)
        folder.fetch_file(DEMO_TABLE_FILE)  # It must be fetched now, since a worker process cannot download.
        self._open_video = VideoReader
        self._demo_reader = DemoTableReader()
        self._tables = BoundedCache[Tables](_CACHE_BYTES, attrgetter("nbytes"))
        self._idle_readers = BoundedCache[VideoReader](_OPEN_VIDEOS)

    def decode(
        self,
        episode: int,
        camera: str,
        steps: Sequence[int],
        outs: Sequence[Pixels],
        *,
        fast: bool = False,
    ) -> None:
        path = self.file(self.target.name_frames_file(episode, camera))
        # A reader leaves the cache while it works, because only one thread at a time may use it.
        reader = self._idle_readers.take(path) or self._open_video(path)
        for frame, out in zip(reader.read_steps(steps), outs, strict=True):
            if frame.shape == out.shape:
                out[:] = frame
            else:
                resize_with_pad(frame, out, fast=fast)
        self._idle_readers.put(path, reader)

    def read_encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        raise UsageError(f"{self.folder.path} holds videos, so its frames are not separate encoded images")

    def tables(self, episode: int) -> Tables:
        return self._tables.get(episode, lambda: self._read_tables(episode))

    def read_extra_rows(
        self, episode: int, extra: Extra, steps: NDArray[np.int64] | None = None
    ) -> NDArray[Any]:
        raise UsageError(f"{extra.column} is only in the Arrow folder, not in {self.folder.path}")

    def _read_tables(self, episode: int) -> Tables:
        info = self.info.episodes[episode]
        stored_steps = find_stored_steps(self.folder.manifest, info)
        sections = []
        if stored_steps.before_rows:
            read_demo = partial(self._demo_reader.read, episode=episode)
            sections.append(self._read_section(DEMO_TABLE_FILE, read_demo, len(stored_steps.before_rows)))
        read_rows = partial(read_parquet, names=[columns.STATE, columns.ACTION])
        sections.append(
            self._read_section(self.target.name_table_file(episode), read_rows, len(stored_steps.rows))
        )

        state = np.concatenate([section.state for section in sections])
        action = np.concatenate([section.action for section in sections])
        return Tables(state, action, info.execution_start)

    def _read_section(self, name: str, read: Callable[[Path], pa.Table], length: int) -> Tables:
        """Return the `length` states and actions that one file holds of an episode."""
        path = self.file(name)
        try:
            table = read(path)
            if len(table) != length:
                raise ValueError(f"{len(table)} rows, not {length}")
            state = column_to_numpy(table[columns.STATE], "float32", (len(self.schema.state_names),))
            action = column_to_numpy(table[columns.ACTION], "float32", (len(self.schema.action_names),))
        except (pa.ArrowException, OSError, ValueError, LookupError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error
        return Tables(state, action)


def _require_demo_frames(folder: Folder) -> None:
    if not lacks_demo_frames(folder.manifest):
        return
    shown_path = Path(folder.repository.id) if folder.repository else folder.path
    if sibling := Dataset.find_around(folder).find_current(_KINDS_WITH_DEMO_FRAMES):
        advice = f"Use {sibling.path}."
    else:
        stem = shown_path.name.removesuffix(kinds.get_suffix(folder.kind))
        names = " or ".join(stem + kinds.get_suffix(kind) for kind in _KINDS_WITH_DEMO_FRAMES)
        advice = f"Use {names}, which `robomme-data convert` writes with --to arrow,lerobot."
    cause = "holds no video demonstrations, since LeRobot v2.1 cannot store them"
    raise DataError(Problem(shown_path, cause, advice=advice))
