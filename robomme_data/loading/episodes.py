"""The episodes of one or several joined datasets, with their labels and their cached features."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from numpy.typing import NDArray

from robomme_data.core.errors import UsageError
from robomme_data.loading.selection import is_several
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import choose_best_folders, expand_sources, locate, locate_features
from robomme_data.storage.formats.features import FeatureStore
from robomme_data.storage.kinds import POLICY
from robomme_data.storage.manifest import EpisodeInfo
from robomme_data.storage.registry import open_store
from robomme_data.storage.store import Store

# One name, folder or Hub id, or a list of them.
Locations = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_Value = TypeVar("_Value")


class EpisodeLabels(Protocol):
    """The labels of one episode, as far as a loader needs them."""

    @property
    def targets(self) -> Mapping[str, NDArray[Any]]:
        """For each `label.*` key, an array with a value for every step."""

    @property
    def subtask_starts(self) -> tuple[int, ...]:
        """The first step of each subtask. It is empty if the episode has no segments."""

    @property
    def seed(self) -> int | None:
        """The scene seed, if the source recorded it."""

    def at(self, step: int) -> dict[str, Any]:
        """Return the `targets` of one step."""


@runtime_checkable
class DatasetLabels(Protocol):
    """What a loader needs of `labels=`. This is a protocol so that loaders never import the answers."""

    folder: Folder

    @property
    def episodes(self) -> Any:
        """A table with a row for each episode, and the columns `task_name` and `source_episode`."""

    def episode_labels(self, episode: int) -> EpisodeLabels:
        """Return the labels of one episode."""


@dataclass(frozen=True)
class EpisodeRef:
    """Where one episode of the joined datasets is stored.

    Attributes:
        store: The store of its dataset.
        dataset: The position of its dataset among the joined ones.
        index: Its `episode_index` within that dataset.
        dataset_labels: The labels of that dataset, if the user passed them.
    """

    store: Store
    dataset: int
    index: int
    dataset_labels: DatasetLabels | None

    @property
    def info(self) -> EpisodeInfo:
        """What the manifest says about the episode."""
        return self.store.info.episodes[self.index]

    @property
    def labels(self) -> EpisodeLabels | None:
        """The episode's labels, if the user passed any."""
        return self.dataset_labels.episode_labels(self.index) if self.dataset_labels else None

    @property
    def scene_seed(self) -> int | None:
        """The seed of the episode's scene, if the labels tell it."""
        labels = self.labels
        return labels.seed if labels else None

    @property
    def task_name(self) -> str:
        """The name of the episode's dataset. In a merged dataset with labels, it is the name of its task."""
        if self.dataset_labels and self.store.is_merged:
            return str(self.dataset_labels.episodes["task_name"][self.index])
        return self.store.info.name

    @property
    def task_or_instruction(self) -> str:
        """The episode's key in `Windows.tasks`.

        This is `task_name`, except in a merged dataset without labels. There only the instruction tells
        the tasks apart.
        """
        if self.store.is_merged and not self.dataset_labels:
            return self.info.task
        return self.task_name


class Episodes:
    """The episodes of the joined datasets. Their indices continue from one dataset to the next.

    Args:
        folders: The policy folder of each dataset.
        labels: The labels of each dataset, or None.
        feature_folders: The feature folder of each dataset, or none at all.
    """

    def __init__(
        self,
        folders: Sequence[Folder],
        labels: Sequence[DatasetLabels] | None,
        feature_folders: Sequence[Folder] = (),
    ) -> None:
        self.stores = [open_store(folder) for folder in folders]
        self.labels = labels
        self.feature_stores = [FeatureStore(folder) for folder in feature_folders]
        # The first episode of each dataset, and then the total. Datasets of 4 and 3 episodes give [0, 4, 7].
        episode_counts = (len(folder.info.episodes) for folder in folders)
        self._first_episodes = list(accumulate(episode_counts, initial=0))

    @classmethod
    def find(
        cls,
        source: Locations,
        revision: str | None,
        labels: DatasetLabels | Sequence[DatasetLabels] | None,
        features: Locations | None,
    ) -> "Episodes":
        """Open the datasets that these arguments of `load_windows` name. No episode is downloaded yet."""
        sources = source if is_several(source) and isinstance(source, Iterable) else [source]
        located = [locate(name, *POLICY, revision=revision, fetch=False) for name in expand_sources(sources)]
        folders = choose_best_folders(located)
        if not folders:
            raise UsageError("name at least one dataset")
        paired_labels = None if labels is None else _pair_labels(folders, labels)
        feature_folders = [] if features is None else _find_feature_folders(folders, features)
        return cls(folders, paired_labels, feature_folders)

    def export_folders(self) -> dict[str, Any]:
        """Return what `reopen` needs: the labels, and the path and the fingerprint of each folder."""
        return {
            "folders": [_describe_folder(store.folder) for store in self.stores],
            "labels": self.labels,
            "feature_folders": [_describe_folder(store.folder) for store in self.feature_stores],
        }

    @classmethod
    def reopen(cls, exported: Mapping[str, Any]) -> "Episodes":
        """Open the same folders again, or raise `DataError` if one of them has changed."""
        folders = [_reopen_folder(description) for description in exported["folders"]]
        feature_folders = [_reopen_folder(description) for description in exported["feature_folders"]]
        return cls(folders, exported["labels"], feature_folders)

    def __len__(self) -> int:
        return self._first_episodes[-1]

    def __getitem__(self, episode: int) -> EpisodeRef:
        dataset = bisect_right(self._first_episodes, episode) - 1
        index = episode - self._first_episodes[dataset]
        dataset_labels = self.labels[dataset] if self.labels else None
        return EpisodeRef(self.stores[dataset], dataset, index, dataset_labels)

    @cached_property
    def empty_labels(self) -> dict[str, Any]:
        """An empty value, such as "" or False, for each label that any of several datasets has.

        All samples of a batch need the same keys, even if only some datasets have a label.
        """
        empty_labels = {}
        if self.labels and len(self.stores) > 1:
            for dataset_labels in self.labels:
                for key, example in dataset_labels.episode_labels(0).at(0).items():
                    empty_labels[key] = type(example)()
        return empty_labels

    def fetch(self, episodes: Sequence[int] | None) -> None:
        """Download these episodes of the datasets that are on the Hub. None downloads all their files."""
        for dataset, (first, stop) in enumerate(pairwise(self._first_episodes)):
            indices = None
            if episodes is not None:
                indices = [episode - first for episode in episodes if first <= episode < stop]
            self.stores[dataset].folder.fetch(indices)
            if self.feature_stores:
                self.feature_stores[dataset].folder.fetch(indices)

    def require_agreement(self, what: str, values: Sequence[_Value | None]) -> _Value:
        """Return the value that all datasets have, or raise `UsageError` if they differ.

        `values` has an item for each dataset. It is None if the question does not apply to that dataset.
        """
        first, *others = (value for value in values if value is not None)
        if any(other != first for other in others):
            pairs = zip(self.stores, values, strict=True)
            details = "; ".join(f"{store.info.name}: {value}" for store, value in pairs if value is not None)
            raise UsageError(f"the datasets disagree on the {what}. {details}")
        return first


def _pair_labels(folders: Sequence[Folder], labels: object) -> list[DatasetLabels]:
    """Return the labels of each folder. They are matched as siblings if possible, and else by their order."""
    paired: list[Any] = list(labels) if isinstance(labels, list | tuple) else [labels]
    by_stem = {item.folder.stem: item for item in paired if isinstance(item, DatasetLabels)}
    if all(folder.stem in by_stem for folder in folders):
        paired = [by_stem[folder.stem] for folder in folders]

    if len(paired) != len(folders) or not all(isinstance(item, DatasetLabels) for item in paired):
        names = ", ".join(folder.info.name for folder in folders)
        raise UsageError(f"labels takes what load_analysis(...) returns, one for each dataset: {names}")
    for folder, dataset_labels in zip(folders, paired, strict=True):
        dataset_labels.folder.require_same_recordings(folder)
    return paired


def _find_feature_folders(folders: Sequence[Folder], features: Locations) -> list[Folder]:
    if not isinstance(features, list | tuple):
        return [locate_features(folder, features) for folder in folders]
    if len(features) != len(folders):
        raise UsageError("features takes one name, or a list with one for each dataset")
    return [locate_features(folder, name) for folder, name in zip(folders, features, strict=True)]


def _describe_folder(folder: Folder) -> dict[str, str]:
    return {"path": str(folder.path), "fingerprint": folder.manifest.fingerprint}


def _reopen_folder(description: Mapping[str, str]) -> Folder:
    return Folder.open_unchanged(Path(description["path"]), description["fingerprint"])
