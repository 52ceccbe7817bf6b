"""The episodes of one or several datasets, with their labels and their cached features."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol, TypeVar, runtime_checkable

from numpy.typing import NDArray

from robomme_data.core.errors import UsageError
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrow import Arrow
from robomme_data.storage.formats.features import FeatureStore, open_features
from robomme_data.storage.formats.lerobot import LeRobot, LeRobotV21
from robomme_data.storage.formats.target import EncodedDataset, RowTarget, Store
from robomme_data.storage.manifest import EpisodeInfo

GivenFeatures = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_Value = TypeVar("_Value")
_TARGETS: dict[str, RowTarget[Any]] = {
    each.kind: each for each in (Arrow(), LeRobot(), LeRobotV21[EncodedDataset]())
}


class EpisodeLabels(Protocol):
    @property
    def targets(self) -> Mapping[str, NDArray[Any]]:
        """By `label.*` key, a value per step."""

    @property
    def subtask_starts(self) -> tuple[int, ...]:
        """Empty where the episode has no segments."""

    @property
    def seed(self) -> int | None: ...

    def at(self, step: int) -> dict[str, Any]:
        """The `targets` of one step."""


@runtime_checkable
class Labels(Protocol):
    """What a loader asks of `labels=`. A protocol, so that loaders never import the answers."""

    folder: Folder

    @property
    def episodes(self) -> Any:
        """A table with a row per episode, and a column `task_name`."""

    def episode_labels(self, episode: int) -> EpisodeLabels: ...


@dataclass(frozen=True)
class EpisodeRef:
    store: Store
    dataset: int  # its position among those that are joined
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
        """The seed of its scene, where labels tell it."""
        return labels.seed if (labels := self.labels) else None

    @property
    def task_name(self) -> str:
        """Its dataset's name, and within a merged dataset its task, where labels tell it."""
        if self.labels_of_dataset and self.store.is_merged:
            return str(self.labels_of_dataset.episodes["task_name"][self.index])
        return self.store.info.name

    @property
    def task(self) -> str:
        """The same, but its instruction in a merged dataset without labels, which holds no task names."""
        return self.info.task if self.store.is_merged and not self.labels_of_dataset else self.task_name

    def frame_shape(self, camera: str) -> tuple[int, int, int]:
        return next(each.shape for each in self.store.info.features.cameras if each.name == camera)


class Episodes:
    """Episode indices continue across the datasets."""

    def __init__(
        self, folders: Sequence[Folder], labels: Sequence[Labels] | None, features: GivenFeatures = None
    ) -> None:
        if not folders:
            raise UsageError("name at least one dataset")
        self.labels = None if labels is None else _pair_labels(folders, labels)
        self.stores = [_TARGETS[folder.kind].store(folder) for folder in folders]
        self._firsts = list(accumulate((len(folder.info.episodes) for folder in folders), initial=0))
        self.features: list[FeatureStore] = []
        if features is not None:
            names: Any = features if isinstance(features, list | tuple) else [features] * len(folders)
            if len(names) != len(folders):
                raise UsageError("features takes one name, or a list with one for each dataset")
            self.features = list(map(open_features, folders, names))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, episode: int) -> EpisodeRef:
        dataset = bisect_right(self._firsts, episode) - 1
        return EpisodeRef(
            self.stores[dataset],
            dataset,
            episode - self._firsts[dataset],
            self.labels[dataset] if self.labels else None,
        )

    @cached_property
    def blank_labels(self) -> dict[str, Any]:
        """An empty value for each label of any dataset, since the samples of a batch need the same keys."""
        firsts = [each.episode_labels(0).at(0) for each in self.labels or ()] if len(self.stores) > 1 else []
        return {key: type(value)() for targets in firsts for key, value in targets.items()}

    def fetch(self, episodes: Sequence[int] | None) -> None:
        """Download the files of these episodes, or all files, of the datasets that are on the Hub."""
        for stores in (self.stores, self.features):
            for store, own in zip(stores, map(range, self._firsts, self._firsts[1:]), strict=False):
                wanted = None if episodes is None else [at - own.start for at in episodes if at in own]
                store.folder.fetch(wanted)

    def agreed(self, what: str, values: Sequence[_Value | None]) -> _Value:
        """The one value that the datasets have. None stands for a dataset that has no say."""
        given = [
            (store, value) for store, value in zip(self.stores, values, strict=True) if value is not None
        ]
        if any(value != given[0][1] for _, value in given):
            found = "; ".join(f"{store.info.name}: {value}" for store, value in given)
            raise UsageError(f"the datasets disagree on the {what}. {found}")
        return given[0][1]


def _pair_labels(folders: Sequence[Folder], labels: Sequence[Labels]) -> list[Labels]:
    """Give each folder its labels: those of its sibling, or else those at its position."""
    by_stem = {each.folder.stem: each for each in labels if isinstance(each, Labels)}
    if all(folder.stem in by_stem for folder in folders):
        labels = [by_stem[folder.stem] for folder in folders]
    if len(labels) != len(folders) or not all(isinstance(each, Labels) for each in labels):
        names = ", ".join(folder.info.name for folder in folders)
        raise UsageError(f"labels takes what load_analysis(...) returns, one for each dataset: {names}")
    for folder, each in zip(folders, labels, strict=True):
        each.folder.require_same_recordings(folder)
    return list(labels)
