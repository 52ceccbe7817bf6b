"""Windows as a `LeRobotDataset`, through LeRobot's registry of storage formats.

LeRobot gets a folder of metadata alone, in which each row is one of our samples. Its sampler, its split and
its resuming thus never meet a step of a video demonstration.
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
from robomme_data.training.lerobot.rows import Rows

STORAGE_FORMAT = "robomme-data"

_EMPTY = "", range(0)
_offered: dict[Path, Rows] = {}  # by metadata folder. Workers get theirs with the pickled reader


@contextmanager
def offered(rows: Rows) -> Iterator[Path]:
    """A `root` at which `LeRobotDataset` finds these rows, in this process."""
    register_dataset_reader(STORAGE_FORMAT, __name__)
    with TemporaryDirectory(prefix="robomme-data-") as name:
        root = Path(name)
        _write_metadata(rows, root)
        _offered[root] = rows
        try:
            yield root
        finally:
            del _offered[root]


def _write_metadata(rows: Rows, root: Path) -> None:
    # Episodes keep their indices, so those that were not chosen are listed too, as empty.
    listed = [rows.episodes.get(index, _EMPTY) for index in range(max(rows.episodes) + 1)]
    tasks = rows.tasks
    info = DatasetInfo(
        codebase_version="v3.0",
        fps=rows.fps,
        features=rows.features,
        total_episodes=len(listed),
        total_frames=len(rows.windows),
        total_tasks=len(tasks),
        storage_format=STORAGE_FORMAT,
    )
    episodes = {
        columns.EPISODE_INDEX: range(len(listed)),
        "tasks": [[task] for task, _ in listed],
        "length": [len(indices) for _, indices in listed],
        "dataset_from_index": [indices.start for _, indices in listed],
        "dataset_to_index": [indices.stop for _, indices in listed],
    }
    write_info(info, root)
    write_stats(rows.statistics, root)
    write_tasks(pd.DataFrame({"task_index": range(len(tasks))}, index=tasks), root)
    write_episodes(datasets.Dataset.from_dict(episodes), root)


class WindowsReader(DatasetReader):  # type: ignore[misc]
    """It reads nothing as its parent does. But LeRobot takes `hf_dataset` from no other class of reader."""

    def __init__(
        self,
        root: str | Path,
        episodes: list[int] | None,
        image_transforms: Callable[[Any], Any] | None,
        **_: object,
    ) -> None:
        self._rows = _offered[Path(root)]
        self.episodes = list(self._rows.episodes) if episodes is None else episodes
        ranges = (self._rows.episodes.get(each, _EMPTY)[1] for each in self.episodes)
        self._indices = np.fromiter(chain.from_iterable(ranges), np.int64)
        self.set_image_transforms(image_transforms)

    @property
    def num_frames(self) -> int:
        return len(self._indices)

    @property
    def num_episodes(self) -> int:
        return len(self.episodes)

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int]:
        return {index: position for position, index in enumerate(self._indices.tolist())}

    @property
    def hf_dataset(self) -> datasets.Dataset:
        """The task of each row. Without it, LeRobot's training loop ignores `--max_eval_samples`."""
        listed = [self._rows.episodes.get(each, _EMPTY) for each in self.episodes]
        task_indices = {task: index for index, task in enumerate(self._rows.tasks)}
        column = [task_indices[task] for task, indices in listed for _ in indices]
        return datasets.Dataset.from_dict({"task_index": column})

    def get_item(self, idx: int) -> Sample:
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[Sample]:
        return [self._as_tensors(item) for item in self._rows.read(self._indices[list(indices)].tolist())]

    def _as_tensors(self, item: Sample) -> Sample:
        item = {key: each if isinstance(each, str) else torch.as_tensor(each) for key, each in item.items()}
        for key in self._rows.inputs.frames:
            if self._image_transforms and key.startswith(columns.IMAGE_PREFIX):
                item[key] = self._image_transforms(item[key])
                if item[key].ndim == 4:  # a change of contrast turns black into grey
                    item[key][item[f"{key}_is_pad"]] = 0
        return item


DATASET_READER = WindowsReader
