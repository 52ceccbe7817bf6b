"""openpi's folder. It is LeRobot v2.1 with openpi's normalisation statistics added.

openpi normalises after its transforms, so the action statistics are those of action chunks, not those of the
action column. They are right for a config with `adapt_to_pi=False`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.statistics import STATISTIC_NAMES, Statistics, compute_exact_statistics
from robomme_data.storage.formats.lerobot import LeRobotV21Target
from robomme_data.storage.formats.lerobot_metadata import encode_json
from robomme_data.storage.formats.lerobot_tables import LeRobotTables
from robomme_data.storage.formats.safe_statistics import SafeStatistics, build_widened_file
from robomme_data.storage.formats.target import EncodedDataset, FolderFiles

_ACTION_HORIZON = 50  # This is the default of pi0 and pi0.5.
_STATISTICS = ("mean", "std", "q01", "q99")


class OpenpiTarget(LeRobotV21Target[EncodedDataset]):
    """The folder that `--preset openpi` writes."""

    kind = "openpi"
    purpose = "for openpi"
    contents = "Parquet and video, for openpi"
    image_keys: ClassVar[Mapping[str, str]] = {"cam_head": columns.image("cam_high")}

    def make_meta_files(self, tables: LeRobotTables) -> FolderFiles:
        yield from super().make_meta_files(tables)
        yield from _build_assets(tables.schema, [episode.load_execution() for episode in tables.episodes])

    def describe_loading(self, schema: Schema) -> dict[str, "OpenpiConfig"]:
        return {"openpi": OpenpiConfig(schema)}


@dataclass(frozen=True)
class OpenpiConfig:
    """The values that depend on the robot in the openpi config that the folder's card shows."""

    schema: Schema

    @property
    def asset(self) -> str:
        """The config's `asset_id`. In openpi's words, actions that stay as they are stored are absolute."""
        return "absolute" if self.schema.has_delta_actions else "delta"

    @property
    def is_relative(self) -> list[bool]:
        """For each action dimension, whether the state is subtracted. It is for joints, not for grippers."""
        pairs = zip(self.schema.state_names, self.schema.action_names, strict=False)
        if self.schema.has_delta_actions:
            return [False for _ in pairs]
        return [state == action and "gripper" not in action for state, action in pairs]

    @property
    def mask(self) -> list[int]:
        """The arguments of openpi's `make_bool_mask`. Six joints and then a gripper give [6, -1]."""
        arguments = []
        for is_relative, run in groupby(self.is_relative):
            count = len(list(run))
            arguments.append(count if is_relative else -count)
        return arguments

    @property
    def images(self) -> dict[str, str]:
        """The column for each of the model's three views, by the name that `AlohaInputs` gives the view."""
        cameras = self.schema.camera_names
        main_camera = next((camera for camera in cameras if "wrist" not in camera), cameras[0])
        views = {"cam_high": main_camera}
        for camera in cameras:
            if "wrist" in camera and camera != main_camera:
                view = "cam_right_wrist" if "right" in camera else "cam_left_wrist"
                views.setdefault(view, camera)
        return {view: OpenpiTarget().name_image_key(camera) for view, camera in views.items()}


def format_norm_stats(state: Mapping[str, Any], actions: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of openpi's `norm_stats.json`, given the statistics of states and action chunks."""
    return {
        "norm_stats": {
            "state": {name: state[name] for name in _STATISTICS},
            "actions": {name: actions[name] for name in _STATISTICS},
        }
    }


def _build_assets(schema: Schema, episodes: Sequence[Tables]) -> FolderFiles:
    """Yield one asset for the actions as they are stored, and one for openpi's `DeltaActions`.

    Deltas get only the first, so that a config which would subtract the state from them fails in openpi.
    """
    # Each dimension is measured alone. All chunks at once would take 50 times the memory of the tables.
    state = []
    for dimension in range(len(schema.state_names)):
        state.append(_measure(tables.state[:, dimension] for tables in episodes))
    absolute = []
    for dimension in range(len(schema.action_names)):
        absolute.append(_measure(_build_chunks(tables, dimension) for tables in episodes))
    delta = absolute.copy()
    for dimension, is_relative in enumerate(OpenpiConfig(schema).is_relative):
        if is_relative:
            delta[dimension] = _measure(_build_relative_chunks(tables, dimension) for tables in episodes)

    assets = {"absolute": absolute} if schema.has_delta_actions else {"absolute": absolute, "delta": delta}
    safe_state = SafeStatistics.of(schema.state_names, _join_dimensions(state))
    for asset, actions in assets.items():
        exact = _join_dimensions(actions)
        safe_actions = SafeStatistics.of(schema.action_names, exact, is_delta=schema.has_delta_actions)
        stem = f"assets/{asset}/norm_stats"
        yield f"{stem}.json", encode_json(format_norm_stats(safe_state.safe, safe_actions.safe))
        yield from build_widened_file(stem, {"state": safe_state, "actions": safe_actions}, _STATISTICS)


def _build_chunks(tables: Tables, dimension: int) -> NDArray[np.float32]:
    """Return each row's chunk, of shape (rows, horizon). Past the end, LeRobot repeats the last action."""
    padded = np.pad(tables.action[:, dimension], (0, _ACTION_HORIZON - 1), mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _ACTION_HORIZON)


def _build_relative_chunks(tables: Tables, dimension: int) -> NDArray[np.float32]:
    return _build_chunks(tables, dimension) - tables.state[:, dimension, None]


def _measure(episode_values: Iterable[NDArray[np.float32]]) -> Statistics:
    return compute_exact_statistics(np.concatenate(list(episode_values)).ravel())


def _join_dimensions(dimensions: Sequence[Statistics]) -> Statistics:
    exact = {}
    for name in STATISTIC_NAMES:
        exact[name] = np.concatenate([statistics[name] for statistics in dimensions])
    return exact
