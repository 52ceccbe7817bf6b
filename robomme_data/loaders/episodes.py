"""The episodes of one or several datasets, with indices that continue across them."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import Any

from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import EpisodeInfo
from robomme_data.errors import UsageError
from robomme_data.formats.arrow import Arrow
from robomme_data.formats.lerobot import LeRobot, LeRobotV21
from robomme_data.formats.target import EncodedDataset, RowTarget, Store
from robomme_data.loaders.labels import EpisodeLabels, Labels

_TARGETS: dict[str, RowTarget[Any]] = {
    each.kind: each for each in (Arrow(), LeRobot(), LeRobotV21[EncodedDataset]())
}

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class EpisodeRef:
    store: Store
    index: int  # within its own dataset
    labels_of_dataset: Labels | None

    @property
    def info(self) -> EpisodeInfo:
        return self.store.info.episodes[self.index]

    @property
    def labels(self) -> EpisodeLabels | None:
        return self.labels_of_dataset.episode_labels(self.index) if self.labels_of_dataset else None

    @property
    def seed(self) -> int | None:
        """Of its scene, where labels tell it."""
        return labels.seed if (labels := self.labels) else None

    @property
    def task_name(self) -> str:
        """Its dataset's name, and within a merged dataset its task, where labels tell it."""
        name = self.store.info.name
        if self.labels_of_dataset and self.store.is_merged:
            return f"{self.labels_of_dataset.episodes['task_name'][self.index]} in {name}"
        return name


class Episodes:
    def __init__(self, folders: Sequence[Folder], labels: Sequence[Labels] | None) -> None:
        if not folders:
            raise UsageError("name at least one dataset")
        if labels is not None:
            if len(labels) != len(folders) or not all(isinstance(each, Labels) for each in labels):
                raise UsageError("labels takes what load_analysis(...) returns, one for each dataset")
            for folder, each in zip(folders, labels, strict=True):
                each.folder.require_same_recordings(folder)
        self.stores = [_TARGETS[folder.kind].store(folder) for folder in folders]
        self.labels = labels
        self._firsts = list(accumulate((len(folder.info.episodes) for folder in folders), initial=0))
        self._agreed("state", [folder.info.features.state_names for folder in folders])
        self._agreed("action", [folder.info.features.action_names for folder in folders])
        self._agreed(
            "pairing of observation and action, so their targets are one step apart",
            [folder.info.pairing for folder in folders],
        )

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, episode: int) -> EpisodeRef:
        dataset = bisect_right(self._firsts, episode) - 1
        return EpisodeRef(
            self.stores[dataset],
            episode - self._firsts[dataset],
            self.labels[dataset] if self.labels else None,
        )

    @property
    def cameras(self) -> list[str]:
        """Those that every dataset has."""
        names = [store.info.features.camera_names for store in self.stores]
        return [name for name in names[0] if all(name in others for others in names)]

    def frame_shape(self, camera: str) -> tuple[int, int, int]:
        shapes = [
            each.shape for store in self.stores for each in store.info.features.cameras if each.name == camera
        ]
        self._agreed(f"size of {camera} (pass image_size)", shapes)
        return shapes[0]

    def clock(self, clock: Clock) -> Fraction:
        rates = [resolve_clock(clock, store.info.rates) for store in self.stores]
        self._agreed(f"clock {clock!r} (pass a number)", rates)
        return rates[0]

    def _agreed(self, what: str, values: Sequence[object]) -> None:
        if len(set(values)) > 1:
            found = "; ".join(
                f"{store.info.name}: {value}" for store, value in zip(self.stores, values, strict=True)
            )
            raise UsageError(f"the datasets disagree on the {what}. {found}")
