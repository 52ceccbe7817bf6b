"""openpi's norm stats, from the tables alone. Its own script decodes every frame to get them.

openpi normalises after its transforms, so the statistics are those of action chunks, not of the action
column. They hold for `adapt_to_pi=False`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.features import Features
from robomme_data.core.trajectory import Tables
from robomme_data.writers.encoded import EncodedEpisode, FolderFiles
from robomme_data.writers.lerobot_tables import json_bytes

_ACTION_HORIZON = 50  # the default of pi0 and pi0.5
_NAMES = ("mean", "std", "q01", "q99")

_Summary = tuple[float, ...]  # of one dimension, in the order of `_NAMES`


def openpi_files(features: Features, episodes: Sequence[EncodedEpisode]) -> FolderFiles:
    """An asset for joint actions as stored, and one for joint actions relative to the chunk's first state."""
    tables = [episode.tables() for episode in episodes]
    state = [_summary(each.state[:, at] for each in tables) for at in range(len(features.state_names))]
    absolute = [_summary(_chunks(each, at) for each in tables) for at in range(len(features.action_names))]
    delta = absolute.copy()
    for at, (held, commanded) in enumerate(zip(features.state_names, features.action_names, strict=False)):
        if held == commanded and "gripper" not in commanded:
            delta[at] = _summary(_chunks(each, at) - each.state[:, at, None] for each in tables)
    for asset, actions in (("absolute", absolute), ("delta", delta)):
        stats = {"state": _by_name(state), "actions": _by_name(actions)}
        yield f"assets/{asset}/norm_stats.json", json_bytes({"norm_stats": stats})


def _chunks(tables: Tables, dimension: int) -> NDArray[np.float32]:
    """Of shape (rows, horizon). Past the episode's end, LeRobot repeats the last action."""
    padded = np.pad(tables.action[:, dimension], (0, _ACTION_HORIZON - 1), mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _ACTION_HORIZON)


def _summary(parts: Iterable[NDArray[np.float32]]) -> _Summary:
    values = np.concatenate(list(parts), dtype=np.float64)
    return values.mean(), values.std(), *np.quantile(values, [0.01, 0.99], overwrite_input=True)


def _by_name(dimensions: Sequence[_Summary]) -> dict[str, Any]:
    return dict(zip(_NAMES, np.transpose(dimensions), strict=True))
