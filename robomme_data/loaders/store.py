"""What a window loader needs of a policy folder, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.manifest import EpisodeInfo
from robomme_data.core.trajectory import Pixels, Tables
from robomme_data.loaders.locate import Folder, unchanged_folder


class Store(ABC):
    """Pickles as its path, and refuses to go on once the folder has been converted again."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.info = folder.info
        self.fingerprint = folder.manifest.fingerprint
        self._manifest_state = self._stat_manifest()

    @property
    def is_merged(self) -> bool:
        """Whether `--merge` made it, so that it may hold several tasks and repeat a scene."""
        return bool(self.folder.manifest.options.get("merge"))

    @abstractmethod
    def tables(self, episode: int) -> Tables: ...

    @abstractmethod
    def encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        """The frames as stored, for a decoder of the caller's."""

    @abstractmethod
    def decode(
        self, episode: int, camera: str, steps: Sequence[int], outs: Sequence[Pixels], *, scaled: bool
    ) -> None:
        """Decode rising `steps` into `outs`, resizing with padding where those have another size."""

    def file(self, name: str) -> Path:
        """Call this to open a file: after a reconversion, what was cached of the old one would mislead."""
        if (state := self._stat_manifest()) != self._manifest_state:
            unchanged_folder(self.folder.path, self.fingerprint)
            self._manifest_state = state
        return self.folder.file(name)

    def _stat_manifest(self) -> tuple[int, int] | None:
        try:
            status = self.folder.manifest_path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (type(self), self.folder.path, self.fingerprint)


def _reopened(kind: type[Store], path: Path, fingerprint: str) -> Store:
    return kind(unchanged_folder(path, fingerprint))


def tables_of(table: pa.Table, episode: EpisodeInfo) -> Tables:
    if len(table) != episode.length:
        raise ValueError(f"{len(table)} rows, not {episode.length}")
    return Tables(_vectors(table[columns.STATE]), _vectors(table[columns.ACTION]), episode.execution_start)


def _vectors(column: pa.ChunkedArray) -> NDArray[np.float32]:
    """From the buffers, because `to_numpy` imports pandas, which takes longer than all the rest."""
    width = column.type.list_size
    chunks = [np.frombuffer(chunk.buffers()[-1], np.float32, len(chunk) * width) for chunk in column.chunks]
    return np.concatenate(chunks).reshape(-1, width)
