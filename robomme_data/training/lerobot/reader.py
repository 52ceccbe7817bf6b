"""Let `LeRobotDataset` read our windows, through LeRobot's registry of storage formats.

LeRobot gets a temporary folder that has only metadata, in which each row is one of our samples. So its
sampler, its split and its resuming never meet a step of a video demonstration.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import numpy as np
import pandas as pd
import torch
from lerobot.datasets.dataset_reader import DatasetReader
from lerobot.datasets.io_utils import write_episodes, write_info, write_stats, write_tasks
from lerobot.datasets.storage import register_dataset_reader
from lerobot.datasets.utils import DatasetInfo

from robomme_data.core import columns
from robomme_data.history.sampler import Sample
from robomme_data.training.lerobot.rows import EpisodeRowRange, LeRobotRows

_STORAGE_FORMAT = "robomme-data"
# An episode that was not chosen is listed without rows, so that the others keep their indices.
_NO_ROWS = EpisodeRowRange("", range(0))

# LeRobot gives a reader only the metadata folder, so the reader looks its rows up here. A worker process does
# not need this, because it gets the rows with the pickled reader.
_rows_by_root: dict[Path, LeRobotRows] = {}


@contextmanager
def register_rows(rows: LeRobotRows) -> Iterator[Path]:
    """Yield a temporary `root` at which `LeRobotDataset` finds these rows, in this process."""
    register_dataset_reader(_STORAGE_FORMAT, __name__)
    with TemporaryDirectory(prefix="robomme-data-") as folder:
        root = Path(folder)
        _write_metadata(rows, root)
        _rows_by_root[root] = rows
        try:
            yield root
        finally:
            del _rows_by_root[root]


def _write_metadata(rows: LeRobotRows, root: Path) -> None:
    episodes = [rows.episodes.get(index, _NO_ROWS) for index in range(max(rows.episodes) + 1)]
    instructions = rows.instructions
    info = DatasetInfo(
        codebase_version="v3.0",
        fps=rows.fps,
        features=rows.features,
        total_episodes=len(episodes),
        total_frames=len(rows.windows),
        total_tasks=len(instructions),
        storage_format=_STORAGE_FORMAT,
    )
    episode_table = {
        columns.EPISODE_INDEX: range(len(episodes)),
        "tasks": [[episode.instruction] for episode in episodes],
        "length": [len(episode.rows) for episode in episodes],
        "dataset_from_index": [episode.rows.start for episode in episodes],
        "dataset_to_index": [episode.rows.stop for episode in episodes],
    }
    write_info(info, root)
    write_stats(rows.statistics, root)
    write_tasks(pd.DataFrame({"task_index": range(len(instructions))}, index=instructions), root)
    write_episodes(datasets.Dataset.from_dict(episode_table), root)


class WindowsReader(DatasetReader):  # type: ignore[misc]
    """The reader behind `LeRobotDataset`, for the rows that `register_rows` registered.

    It uses none of the reading code of `DatasetReader`. It inherits from that class only because LeRobot
    takes `hf_dataset` from no other kind of reader.
    """

    def __init__(
        self,
        root: str | Path,
        episodes: list[int] | None,
        image_transforms: Callable[[Any], Any] | None,
        **_: object,
    ) -> None:
        self._rows = _rows_by_root[Path(root)]
        self._augment = image_transforms
        self.episodes = list(self._rows.episodes) if episodes is None else episodes
        self._episode_rows = [self._rows.episodes.get(index, _NO_ROWS) for index in self.episodes]
        row_numbers = chain.from_iterable(episode.rows for episode in self._episode_rows)
        self._row_numbers = np.fromiter(row_numbers, np.int64)

    @property
    def num_frames(self) -> int:
        """The number of rows in this reader's episodes."""
        return len(self._row_numbers)

    @property
    def num_episodes(self) -> int:
        """The number of this reader's episodes."""
        return len(self.episodes)

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int]:
        """The index in this reader, for each row number of the whole dataset."""
        return {row: index for index, row in enumerate(self._row_numbers.tolist())}

    @property
    def hf_dataset(self) -> datasets.Dataset:
        """The `task_index` of each row. Without it, LeRobot's training loop ignores `--max_eval_samples`."""
        task_indices = {instruction: index for index, instruction in enumerate(self._rows.instructions)}
        column = []
        for episode in self._episode_rows:
            column += [task_indices[episode.instruction] for _ in episode.rows]
        return datasets.Dataset.from_dict({"task_index": column})

    def set_image_transforms(self, image_transforms: Callable[[Any], Any] | None) -> None:
        """Replace the augmentation of the images."""
        self._augment = image_transforms

    def clear_image_transforms(self) -> None:
        """Remove the augmentation of the images."""
        self._augment = None

    def get_item(self, idx: int) -> Sample:
        """Return the item at one index of this reader."""
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[Sample]:
        """Return the items at these indices of this reader, as tensors."""
        items = self._rows.read(self._row_numbers[list(indices)].tolist())
        for item in items:
            for key, value in item.items():
                if not isinstance(value, str):
                    item[key] = torch.as_tensor(value)
            self._augment_images(item)
        return items

    def _augment_images(self, item: Sample) -> None:
        if self._augment is None:
            return
        for key in self._rows.inputs.image_keys:
            images = self._augment(item[key])
            has_time_axis = images.ndim == 4
            if has_time_axis:  # Padding must stay black, and a change of contrast would make it gray.
                images[item[f"{key}_is_pad"]] = 0
            item[key] = images


# LeRobot's registry looks for this name.
DATASET_READER = WindowsReader
