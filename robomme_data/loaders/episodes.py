"""The episodes of one or several datasets, their labels, and which of them to hold out for validation."""

import warnings
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from robomme_data.core.clocks import Clock, exact, resolve_clock
from robomme_data.core.digests import digest_of
from robomme_data.core.wording import counted
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import EpisodeInfo
from robomme_data.errors import UsageError
from robomme_data.formats.arrow import Arrow
from robomme_data.formats.lerobot import LeRobot, LeRobotV21
from robomme_data.formats.target import EncodedDataset, RowTarget, Store
from robomme_data.loaders.selection import plain_seed

_TARGETS: dict[str, RowTarget[Any]] = {
    each.kind: each for each in (Arrow(), LeRobot(), LeRobotV21[EncodedDataset]())
}


@dataclass(frozen=True)
class EpisodeLabels:
    targets: Mapping[str, NDArray[Any]]  # by `label.*` key, a value per step
    subtask_starts: tuple[int, ...]  # empty where the episode has no segments
    seed: int | None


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
        name = self.store.info.name
        if self.labels_of_dataset and self.store.is_merged:
            return f"{self.labels_of_dataset.episodes['task_name'][self.index]} in {name}"
        return name


class Episodes:
    """Episode indices continue across the datasets."""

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
        """The cameras that every dataset has."""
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

    def fetch(self, episodes: Sequence[int] | None) -> None:
        """Download the files of these episodes, or all files, of the datasets that are on the Hub."""
        for store, own in zip(self.stores, map(range, self._firsts, self._firsts[1:]), strict=True):
            store.folder.fetch(None if episodes is None else [at - own.start for at in episodes if at in own])

    def _agreed(self, what: str, values: Sequence[object]) -> None:
        if len(set(values)) > 1:
            found = "; ".join(
                f"{store.info.name}: {value}" for store, value in zip(self.stores, values, strict=True)
            )
            raise UsageError(f"the datasets disagree on the {what}. {found}")


def split_episodes(
    episodes: Episodes, chosen: Sequence[int], validation: float, seed: int
) -> tuple[list[int], list[int]]:
    """The training and the validation episodes.

    The draw is among the indices that episodes have in their own dataset, so labels do not change it.
    """
    share, seed = float(exact("validation", validation)), plain_seed(seed)
    if share >= 1:
        raise UsageError(f"validation is the share to hold out, below 1, not {validation}")
    refs = {episode: episodes[episode] for episode in chosen}
    shuffled = sorted({ref.index for ref in refs.values()}, key=lambda at: digest_of(seed, ("number", at)))
    drawn = set(shuffled[: min(len(shuffled) - 1, max(1, round(share * len(shuffled))))])
    scene_seeds = {episode: ref.seed for episode, ref in refs.items()}
    held_out = _with_whole_scenes({each for each in chosen if refs[each].index in drawn}, scene_seeds, seed)
    if not 0 < len(held_out) < len(chosen):
        raise UsageError(f"cannot hold out a share of {validation} of 1 scene")

    training = [episode for episode in chosen if episode not in held_out]
    validating = [episode for episode in chosen if episode in held_out]
    if unknown := [refs[episode] for episode in chosen if scene_seeds[episode] is None]:
        _warn_of_unknown_seeds(unknown, {ref.store for ref in refs.values()})
    for side, members in (("validation", validating), ("training", training)):
        if lacking := {ref.task_name for ref in refs.values()} - {refs[each].task_name for each in members}:
            advice = "Try another share or seed, or load and split each task on its own."
            warnings.warn(f"no {side} episode for {', '.join(sorted(lacking))}. {advice}", stacklevel=3)
    return training, validating


def _with_whole_scenes(drawn: set[int], scene_seeds: Mapping[int, int | None], seed: int) -> set[int]:
    """Move each scene that the draw has cut to one side, keeping the size of the draw as well as possible."""
    scenes: dict[int, set[int]] = {}
    for episode, scene_seed in scene_seeds.items():
        if scene_seed is not None:
            scenes.setdefault(scene_seed, set()).add(episode)
    cut = [scene for scene in scenes.values() if scene & drawn and scene - drawn]
    cut.sort(key=lambda scene: (-len(scene & drawn) / len(scene), digest_of(seed, min(scene))))
    held_out = drawn.difference(*cut)
    for scene in cut:
        comes_closer = len(held_out) + len(scene) / 2 <= len(drawn)
        if not held_out or (comes_closer and len(held_out) + len(scene) < len(scene_seeds)):
            held_out |= scene
    return held_out


def _warn_of_unknown_seeds(unknown: Sequence[EpisodeRef], stores: Collection[Store]) -> None:
    """One collection never repeats a seed, but two may."""
    if len(stores) > 1 or any(store.is_merged for store in stores):
        advice = (
            "Their source recorded none."
            if unknown[0].labels_of_dataset
            else "Pass labels=load_analysis(...), which tells the seed and the task of each episode."
        )
        warnings.warn(
            f"several collections are joined, and the seeds of {counted(len(unknown), 'episode')} are "
            f"unknown, so episodes of one scene may be on both sides of the split. {advice}",
            stacklevel=4,
        )
