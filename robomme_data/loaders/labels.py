"""What a loader asks of `labels=`. It is a protocol, so that loaders never import the analysis package."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from robomme_data.dataset.dataset import Folder


@dataclass(frozen=True)
class EpisodeLabels:
    targets: Mapping[str, NDArray[Any]]  # by `label.*` key, a value per step
    subtask_starts: tuple[int, ...]  # empty where the episode has no segments
    seed: int | None


@runtime_checkable
class Labels(Protocol):
    folder: Folder

    @property
    def episodes(self) -> Any:
        """A table with a row per episode, and a column `task_name`."""

    def episode_labels(self, episode: int) -> EpisodeLabels: ...
