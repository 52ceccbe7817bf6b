"""openpi's norm stats, from the tables alone, and the facts that its data config needs.

openpi normalises after its transforms, so the statistics are those of action chunks, not of the action
column. They hold for `adapt_to_pi=False`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.storage.formats.lerobot import LeRobotTables, LeRobotV21, json_bytes
from robomme_data.storage.formats.safe_statistics import SafeStatistics, widened_file
from robomme_data.storage.formats.target import EncodedDataset, EncodedEpisode, FolderFiles

_ACTION_HORIZON = 50  # the default of pi0 and pi0.5
_WRITTEN = ("mean", "std", "q01", "q99")

_Summary = dict[str, float]  # the statistics of one dimension


class Openpi(LeRobotV21[EncodedDataset]):
    kind = "openpi"
    purpose = "for openpi"
    contents = "Parquet and video, for openpi"
    image_keys: ClassVar = {"cam_head": columns.image("cam_high")}

    def meta_files(self, tables: LeRobotTables) -> FolderFiles:
        return chain(super().meta_files(tables), _norm_stats(tables.info.features, tables.episodes))

    def describe_loading(self, features: Schema) -> dict[str, "OpenpiConfig"]:
        return {"openpi": OpenpiConfig(features)}


@dataclass(frozen=True)
class OpenpiConfig:
    """What differs between robots in the config on the card."""

    features: Schema

    @property
    def relative(self) -> list[bool]:
        """For each action, whether it is taken relative to the state: joints are, grippers are not."""
        pairs = zip(self.features.state_names, self.features.action_names, strict=False)
        return [held == commanded and "gripper" not in commanded for held, commanded in pairs]

    @property
    def mask(self) -> list[int]:
        """The same as the arguments of openpi's `make_bool_mask`."""
        return [len(list(run)) * (1 if is_relative else -1) for is_relative, run in groupby(self.relative)]

    @property
    def images(self) -> dict[str, str]:
        """The column for each of the model's three views, under the names that `AlohaInputs` takes."""
        cameras = self.features.camera_names
        main = next((camera for camera in cameras if "wrist" not in camera), cameras[0])
        views = {"cam_high": main}
        for camera in cameras:
            if "wrist" in camera and camera != main:
                views.setdefault("cam_right_wrist" if "right" in camera else "cam_left_wrist", camera)
        return {view: Openpi().image_key(camera) for view, camera in views.items()}


def _norm_stats(features: Schema, episodes: Sequence[EncodedEpisode]) -> FolderFiles:
    """An asset for joint actions as stored, and one for joint actions relative to the chunk's first state."""
    tables = [episode.execution() for episode in episodes]
    state = [_summary(each.state[:, at] for each in tables) for at in range(len(features.state_names))]
    absolute = [_summary(_chunks(each, at) for each in tables) for at in range(len(features.action_names))]
    delta = absolute.copy()
    for at, is_relative in enumerate(OpenpiConfig(features).relative):
        if is_relative:
            delta[at] = _summary(_chunks(each, at) - each.state[:, at, None] for each in tables)
    for asset, actions in (("absolute", absolute), ("delta", delta)):
        vectors = {
            "state": _safe(features.state_names, state),
            "actions": _safe(features.action_names, actions),
        }
        stats = {key: {name: each.safe[name] for name in _WRITTEN} for key, each in vectors.items()}
        yield f"assets/{asset}/norm_stats.json", json_bytes({"norm_stats": stats})
        yield from widened_file(f"assets/{asset}/norm_stats", vectors, _WRITTEN)


def _chunks(tables: Tables, dimension: int) -> NDArray[np.float32]:
    """Of shape (rows, horizon). Past the episode's end, LeRobot repeats the last action."""
    padded = np.pad(tables.action[:, dimension], (0, _ACTION_HORIZON - 1), mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _ACTION_HORIZON)


def _summary(parts: Iterable[NDArray[np.float32]]) -> _Summary:
    values = np.concatenate(list(parts), dtype=np.float64)
    moments = {"min": values.min(), "max": values.max(), "mean": values.mean(), "std": values.std()}
    q01, q99 = np.quantile(values, [0.01, 0.99], overwrite_input=True)
    return moments | {"q01": q01, "q99": q99}


def _safe(dimensions: Sequence[str], summaries: Sequence[_Summary]) -> SafeStatistics:
    return SafeStatistics.of(
        dimensions, {name: np.array([each[name] for each in summaries]) for name in summaries[0]}
    )
