"""A `Store` reads the frames and tables of a converted folder in any order.

Loaders, the audit, the viewer and `embed` all read through a store. Get one from `registry.open_store`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from robomme_data.core.episode import Extra, Pixels, Schema, Tables
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import MANIFEST_FILE


class EpisodeLayout(Protocol):
    """How a kind of folder names and stores an episode's files. `RowTarget` defines these members."""

    def stored_schema(self, recorded: Schema) -> Schema:
        """Return the columns as the folder stores them."""

    def name_table_file(self, episode: int) -> str:
        """Return the path, within the folder, of an episode's table."""

    def name_frames_file(self, episode: int, camera: str) -> str:
        """Return the path, within the folder, of the file with an episode's frames from one camera."""

    def read_table(self, path: Path) -> pa.Table:
        """Return the whole table of one episode."""


class FolderReader:
    """A reader of one folder's files, which raises an error once the folder has been written again.

    After a new conversion, whatever a reader has cached about the old files would give wrong data.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.info = folder.info
        self.fingerprint = folder.manifest.fingerprint
        self._manifest_path = str(folder.path / MANIFEST_FILE)
        self._manifest_version = self._stat_manifest()

    def file(self, name: str) -> Path:
        """Return the path of a file, after checking that the folder is unchanged and the file complete."""
        self.require_unchanged()
        return self.folder.file(name)

    def require_unchanged(self) -> None:
        """Raise `DataError` if the folder holds other data than when it was opened."""
        version = self._stat_manifest()
        if version != self._manifest_version:
            Folder.open_unchanged(self.folder.path, self.fingerprint)
            self._manifest_version = version

    def _stat_manifest(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._manifest_path)  # noqa: PTH116 - A Path is too slow for every sample.
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


class Store(FolderReader, ABC):
    """Random access to the episodes of one folder. Steps count from the start of the video demonstration.

    Attributes:
        target: The kind of the folder, which knows the names of its files.
        schema: The columns as they are stored. A trainer's preset may rearrange the state and the action.
    """

    def __init__(self, target: EpisodeLayout, folder: Folder) -> None:
        super().__init__(folder)
        self.target = target
        self.schema = target.stored_schema(self.info.features)
        self._frame_shapes = {camera.name: camera.shape for camera in self.schema.cameras}

    @property
    def is_merged(self) -> bool:
        """Whether `--merge` made the folder, so that it may hold several tasks and repeat a scene."""
        return bool(self.folder.manifest.options.get("merge"))

    def frame_shape(self, camera: str) -> tuple[int, int, int]:
        """Return the height, the width and the 3 channels of a camera's stored frames."""
        return self._frame_shapes[camera]

    def frames(
        self, episode: int, camera: str, steps: ArrayLike, size: tuple[int, int] | None = None
    ) -> Pixels:
        """Return the RGB frames at `steps`, of shape (len(steps), height, width, 3).

        The steps may come in any order and may repeat. With `size`, a height and a width, the frames are
        resized with padding.
        """
        wanted = np.asarray(steps, np.int64)
        distinct, positions = np.unique(wanted, return_inverse=True)
        shape = (*size, 3) if size else self.frame_shape(camera)
        frames = np.empty((len(distinct), *shape), np.uint8)
        self.decode(episode, camera, distinct.tolist(), list(frames))
        if np.array_equal(wanted, distinct):
            return frames
        return frames[positions]

    @abstractmethod
    def decode(
        self,
        episode: int,
        camera: str,
        steps: Sequence[int],
        outs: Sequence[Pixels],
        *,
        fast: bool = False,
    ) -> None:
        """Decode the frames at `steps`, which must be rising, into the arrays `outs`.

        A frame is resized with padding if its array has another size. `fast` is the `fast_resize` of
        `load_windows`.
        """

    @abstractmethod
    def read_encoded(self, episode: int, camera: str, steps: Sequence[int]) -> list[bytes]:
        """Return the JPEG or PNG bytes of the frames at `steps`, for a caller that decodes them itself."""

    @abstractmethod
    def tables(self, episode: int) -> Tables:
        """Return the states and actions of an episode. The arrays are cached, so do not change them."""

    @abstractmethod
    def read_extra_rows(
        self, episode: int, extra: Extra, steps: NDArray[np.int64] | None = None
    ) -> NDArray[Any]:
        """Return a numeric extra column at `steps`, of shape (len(steps), *extra.shape).

        A negative step gives zeros. Without `steps`, return the whole episode.
        """

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the folder, so that a worker process starts with empty caches."""
        return type(self), (self.target, self.folder)
