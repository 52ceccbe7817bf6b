"""Statistics that a trainer can safely divide by.

Trainers divide by a standard deviation, or by the range between two statistics such as q01 and q99. For an
idle arm, or a gripper that closes in few rows, that divisor is zero or tiny, and a recorded value normalises
to millions. Such a statistic is *widened*: it is replaced by one that gives a larger divisor. A file
`*.widened.json` beside the statistics keeps the exact values of all that were widened.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.statistics import Statistics
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.formats.target import FolderFiles
from robomme_data.storage.manifest import WIDENED_SUFFIX

LARGEST_NORMALISED = 10  # With safe statistics, no recorded value normalises to more than this.

_IDLE_RANGE = 1e-3  # A dimension that moves less, in radians or metres, shows only a sensor's noise.
_IDLE_RANGE_OF_DELTAS = _IDLE_RANGE / 100  # Deltas add up, so 100 of these make a real movement.
# This is the divisor for an idle dimension. It keeps a drift at rollout small after normalisation, and it
# keeps a policy's noise small when the action is played.
_IDLE_SCALE = 0.1
_RANGES = (("min", "max"), ("q01", "q99"), ("q10", "q90"))  # The widest range must come first.


@dataclass(frozen=True)
class SafeStatistics:
    """The statistics of one vector column over a whole dataset, before and after widening.

    Attributes:
        dimensions: The names of the vector's dimensions.
        exact: The measured statistics.
        safe: The statistics to store.
    """

    dimensions: Sequence[str]
    exact: Statistics
    safe: Statistics

    @classmethod
    def of(
        cls,
        dimensions: Sequence[str],
        exact: Statistics,
        padding: Collection[str] = (),
        *,
        is_delta: bool = False,
    ) -> "SafeStatistics":
        """Widen `exact` where it is needed. The `padding` dimensions were never recorded, and stay zero."""
        is_padding = np.isin(dimensions, list(padding))
        idle_range = _IDLE_RANGE_OF_DELTAS if is_delta else _IDLE_RANGE
        is_idle = (exact["max"] - exact["min"] < idle_range) & ~is_padding
        safe = exact | {"std": _widen_std(exact, is_idle)} | _widen_ranges(exact, is_idle)
        return cls(dimensions, exact, safe)

    def widen_episode(self, episode: Statistics) -> Statistics:
        """Change an episode's statistics so that LeRobot gets the safe ones when it pools all episodes."""
        added_variance = self.safe["std"] ** 2 - self.exact["std"] ** 2
        widened = self.safe | {"std": np.sqrt(episode["std"] ** 2 + added_variance)}
        return {
            name: np.where(self.safe[name] == self.exact[name], values, widened[name])
            for name, values in episode.items()
        }

    def list_replaced(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return, by dimension, the exact values of those statistics among `names` that were widened."""
        replaced: dict[str, dict[str, float]] = {}
        for index, dimension in enumerate(self.dimensions):
            for name in names:
                if self.safe[name][index] != self.exact[name][index]:
                    replaced.setdefault(dimension, {})[name] = self.exact[name][index]
        return replaced


def _measure_largest_distance(exact: Statistics, centre: NDArray[Any]) -> NDArray[Any]:
    """Return how far each dimension's recorded values get from `centre`."""
    return np.asarray(np.maximum(exact["max"] - centre, centre - exact["min"]))


def _widen_std(exact: Statistics, is_idle: NDArray[np.bool_]) -> NDArray[Any]:
    largest_distance = _measure_largest_distance(exact, exact["mean"])
    is_too_small = largest_distance > LARGEST_NORMALISED * exact["std"]
    # The farthest value then normalises to 9, which leaves a margin below the limit.
    std = np.where(is_too_small, largest_distance / (LARGEST_NORMALISED - 1), exact["std"])
    return np.where(is_idle, _IDLE_SCALE, std)


def _widen_ranges(exact: Statistics, is_idle: NDArray[np.bool_]) -> Statistics:
    """Replace each range that is too narrow by the next wider range."""
    wider_low = np.where(is_idle, exact["mean"] - _IDLE_SCALE, exact["min"])
    wider_high = np.where(is_idle, exact["mean"] + _IDLE_SCALE, exact["max"])
    safe = {}
    for low, high in _RANGES:
        middle = (exact[high] + exact[low]) / 2
        half_width = (exact[high] - exact[low]) / 2
        is_too_narrow = is_idle | (_measure_largest_distance(exact, middle) > LARGEST_NORMALISED * half_width)
        wider_low = np.where(is_too_narrow, wider_low, exact[low])
        wider_high = np.where(is_too_narrow, wider_high, exact[high])
        safe[low] = wider_low
        safe[high] = wider_high
    return safe


def build_widened_file(stem: str, columns: Mapping[str, SafeStatistics], names: Sequence[str]) -> FolderFiles:
    """Yield `STEM.widened.json` for a file that stores the statistics `names`, if any of them was widened."""
    content = {}
    for column, statistics in columns.items():
        if replaced := statistics.list_replaced(names):
            content[column] = replaced
    if content:
        yield stem + WIDENED_SUFFIX, f"{json.dumps(content, indent=2)}\n".encode()


def list_widening_notices(dataset: Dataset) -> Iterator[str]:
    """Yield a notice if any statistics were widened.

    It is read from the finished folders, so that a rerun which computes nothing gives the same notice.
    """
    dimensions: list[str] = []
    for folder in dataset.folders:
        paths = [folder.path / name for name in folder.manifest.files if name.endswith(WIDENED_SUFFIX)]
        for path in paths:
            for replaced in json.loads(path.read_bytes()).values():
                dimensions.extend(replaced.keys())
    if dimensions:
        yield (
            f"{dataset.name}: little or rare movement in {', '.join(dict.fromkeys(dimensions))}. A trainer "
            "would normalise such values to huge numbers, so its statistics were widened. You need not act; "
            f"*{WIDENED_SUFFIX} keeps the measured ones."
        )
