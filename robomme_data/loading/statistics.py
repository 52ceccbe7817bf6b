"""Statistics of the numbers that samples hold, computed from the tables alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.statistics import STATISTIC_NAMES, Statistics, exact_statistics
from robomme_data.history.sampler import Steps
from robomme_data.loading.extras import is_image_like
from robomme_data.loading.samples import SampleReader, StoredEpisode
from robomme_data.storage.formats.safe_statistics import SafeStatistics

PlainStatistics = dict[str, dict[str, list[Any]]]  # by a sample's key, and then by the statistic's name

# One episode's share of a key: its width, and the values of one dimension. Chunks overlap, and those of
# all dimensions at once would take `action_horizon` times the memory of the tables.
_Part = tuple[int, Callable[[int], NDArray[Any]]]


def sample_statistics(reader: SampleReader, steps: Mapping[int, range], *, exact: bool) -> PlainStatistics:
    """Describe the samples at these steps of each episode."""
    robot = reader.assemblies[0].robot
    shapes = {key: each.shape for key, each in robot.columns.items() if not is_image_like(key, each.shape)}
    parts: dict[str, list[_Part]] = {}
    for episode, sampled in steps.items():
        stored, at = reader.stored(episode), np.array(sampled, np.int64)
        found = {columns.STATE: _plain(stored.states()[at]), columns.ACTION: _chunks(stored, at)}
        found |= {key: _plain(stored.rows(key, at)) for key in shapes}
        if robot.past_actions:  # which are absolute, and come from any step of execution but the last
            found[columns.HISTORY_ACTION] = _plain(stored.all_actions()[stored.execution_start : -1])
        for key, part in found.items():
            parts.setdefault(key, []).append(part)

    described = {}
    for key, own in parts.items():
        widths = [width for width, _ in own]
        shape = shapes.get(key, (robot.pad_to or widths[0],))
        statistics = _joined(own, shape or (1,))
        if not exact:
            statistics = _widen(statistics, first_padded=min(widths))
        described[key] = {name: values.tolist() for name, values in statistics.items()}
    return described


def _widen(exact: Statistics, first_padded: int) -> Statistics:
    """Make them safe to divide by, also for the zeros that `pad_to` adds to a narrower robot."""
    least, most = exact["min"].copy(), exact["max"].copy()
    least[first_padded:] = least[first_padded:].clip(max=0)
    most[first_padded:] = most[first_padded:].clip(min=0)
    unnamed = np.full(least.shape, "").tolist()
    return SafeStatistics.of(unnamed, exact | {"min": least, "max": most}).safe


def _plain(rows: NDArray[Any]) -> _Part:
    flat = rows.reshape(len(rows), int(np.prod(rows.shape[1:])))
    return flat.shape[1], lambda dimension: flat[:, dimension]


def _chunks(stored: StoredEpisode, steps: Steps) -> _Part:
    """The unmasked entries of the chunks at these steps."""
    actions, robot = stored.all_actions(), stored.assembly.robot
    origins = robot.origin(stored.states()[steps])

    def values(dimension: int) -> NDArray[np.float32]:
        rows = steps[:, None] + stored.action_offsets
        chunks: NDArray[np.float32] = (
            actions[:, dimension].take(rows, mode="clip") - origins[:, dimension, None]
        )
        return chunks[rows < len(actions)]

    return actions.shape[1], values


def _joined(parts: Sequence[_Part], shape: tuple[int, ...]) -> Statistics:
    """Each dimension over the episodes that have it. One that none has is all zeros, as in the samples."""
    statistics = {name: np.zeros(shape) for name in STATISTIC_NAMES}
    count = 0
    for dimension in range(max(width for width, _ in parts)):
        values = np.concatenate([read(dimension) for width, read in parts if dimension < width])
        count = max(count, len(values))
        exact = exact_statistics(values) if len(values) else {}
        for name in statistics.keys() & exact.keys():
            statistics[name].flat[dimension] = exact[name][0]
    return statistics | {"count": np.array([count])}
