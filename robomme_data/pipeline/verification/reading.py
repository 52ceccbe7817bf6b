"""Read an episode of a policy folder from start to end.

This deliberately does not use the loaders' `Store`, so that a fault in the store cannot hide a fault in a
folder.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Camera, Pixels
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media import images
from robomme_data.core.media.video import VideoReader
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, DemoTableReader
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.video_demos import StoredSteps


class ConvertedFrame(NamedTuple):
    """A frame of a policy folder. A frame of a video has no `image`."""

    pixels: Pixels
    image: bytes | None = None


class ConvertedTable:
    """The rows that one file holds of one episode.

    Attributes:
        path: The file.
        steps: The steps of the episode that the rows should hold.
    """

    def __init__(self, path: Path, read: Callable[[Path], pa.Table], episode: int, steps: range) -> None:
        self.path = path
        self.steps = steps
        self._episode = episode
        try:
            self._table = read(path)
            self._table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise DataError(Problem(path, f"damaged table ({error})")) from error

    @property
    def all_rows(self) -> range:
        """The numbers of the rows that the table should have."""
        return range(len(self.steps))

    def require_right_indices(self) -> None:
        """Raise `DataError` unless there is one row for each step, numbered from 0, of the right episode."""
        if len(self._table) != len(self.steps):
            raise DataError(Problem(self.path, f"holds {len(self._table)} rows, not {len(self.steps)}"))
        expected = {columns.FRAME_INDEX: np.array(self.all_rows), columns.EPISODE_INDEX: self._episode}
        for name, values in expected.items():
            if (self.read_values(name, self.all_rows)[:, 0] != values).any():
                cause = f"does not count the rows of episode {self._episode}"
                raise DataError(Problem(self.path, cause, name))

    def get_column(self, name: str) -> pa.ChunkedArray:
        """Return a column. Raise `DataError` if it is missing."""
        if name not in self._table.column_names:
            raise DataError(Problem(self.path, "this column is missing", name))
        return self._table[name]

    def read_values(self, name: str, rows: range) -> NDArray[Any]:
        """Return some rows of a column, of shape (rows, values in a row)."""
        values = self.get_column(name)[rows.start : rows.stop].combine_chunks()
        while pa.types.is_fixed_size_list(values.type):
            values = values.flatten()
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(rows), -1)

    def read_images(self, name: str, rows: range) -> Iterator[bytes]:
        """Yield the encoded images in some rows of a column."""
        for chunk in self.get_column(name)[rows.start : rows.stop].chunks:
            for image in chunk.field("bytes").to_pylist():
                yield image or b""


class ConvertedEpisode:
    """One episode of a policy folder.

    Attributes:
        target: The kind of the folder.
        table: The episode's rows.
        demo_table: The rows of its video demonstration, if the folder keeps those apart.
        is_shard: Whether the frames and the extra columns are in `table`. Otherwise there are videos.
    """

    def __init__(self, target: RowTarget[Any], folder: Path, episode: int, steps: StoredSteps) -> None:
        self.target = target
        self.is_shard = target.needs == "shards"
        self.table = ConvertedTable(
            folder / target.name_table_file(episode), target.read_table, episode, steps.rows
        )
        self.demo_table: ConvertedTable | None = None
        if steps.before_rows:
            read_demo = partial(DemoTableReader().read, episode=episode)
            self.demo_table = ConvertedTable(folder / DEMO_TABLE_FILE, read_demo, episode, steps.before_rows)
        self._folder = folder
        self._episode = episode

    def require_right_rows(self, instruction: str) -> None:
        """Raise `DataError` if the rows are not numbered as this episode's, or have another instruction."""
        self.table.require_right_indices()
        if self.demo_table:
            self.demo_table.require_right_indices()
        if self.is_shard and self.table.get_column(columns.TASK).unique().to_pylist() != [instruction]:
            raise DataError(Problem(self.table.path, "is not the episode's instruction", columns.TASK))

    def get_frames_path(self, camera: Camera) -> Path:
        """Return the file that holds a camera's frames."""
        return self._folder / self.target.name_frames_file(self._episode, camera.name)

    def read_frames(self, camera: Camera) -> Iterator[ConvertedFrame]:
        """Decode and yield all frames of a camera, in order."""
        if not self.is_shard:
            with VideoReader(self.get_frames_path(camera)) as video:
                yield from map(ConvertedFrame, video)
            return
        column = columns.image(camera.name)
        for step, image in enumerate(self.table.read_images(column, self.table.all_rows)):
            try:
                yield ConvertedFrame(images.decode(image), image)
            except images.FrameError as error:
                raise DataError(Problem(self.table.path, f"frame {step}: {error}", column)) from error
