"""Statistics that a trainer can divide by.

Trainers divide by a standard deviation or by the span between two statistics. An idle arm, or a gripper that
closes in few rows, leaves those at or near zero, and a recorded value then normalises to millions.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robomme_data.core.statistics import Statistics
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.formats.target import FolderFiles
from robomme_data.storage.manifest import WIDENED_SUFFIX

LARGEST_NORMALISED = 10

_IDLE_SPAN = 1e-3  # in radians or metres, no more than a sensor's noise
_IDLE_SCALE = 0.1  # a drift at rollout stays small once normalised, and so does a policy's noise once applied
_SPANS = (("min", "max"), ("q01", "q99"), ("q10", "q90"))  # the widest first


@dataclass(frozen=True)
class SafeStatistics:
    """Of one vector column, over a whole dataset."""

    dimensions: Sequence[str]
    exact: Statistics
    safe: Statistics

    @classmethod
    def of(
        cls, dimensions: Sequence[str], exact: Statistics, padding: Collection[str] = ()
    ) -> "SafeStatistics":
        """The `padding` dimensions were never recorded, and stay as they are."""
        least, most, mean = exact["min"], exact["max"], exact["mean"]
        is_idle = (most - least < _IDLE_SPAN) & ~np.isin(dimensions, list(padding))
        farthest = np.maximum(most - mean, mean - least)
        is_narrow = farthest > LARGEST_NORMALISED * exact["std"]
        std = np.where(is_narrow, farthest / (LARGEST_NORMALISED - 1), exact["std"])
        safe = exact | {"std": np.where(is_idle, _IDLE_SCALE, std)}

        # A span that is too narrow gives way to the next wider one.
        wider = np.where(is_idle, mean - _IDLE_SCALE, least), np.where(is_idle, mean + _IDLE_SCALE, most)
        for low, high in (span for span in _SPANS if span[0] in exact):
            middle, half = (exact[high] + exact[low]) / 2, (exact[high] - exact[low]) / 2
            is_narrow = is_idle | (np.maximum(most - middle, middle - least) > LARGEST_NORMALISED * half)
            wider = np.where(is_narrow, wider[0], exact[low]), np.where(is_narrow, wider[1], exact[high])
            safe[low], safe[high] = wider
        return cls(dimensions, exact, safe)

    def of_episode(self, own: Statistics) -> Statistics:
        """An episode's statistics, such that LeRobot arrives at the safe ones when it pools the episodes."""
        added_variance = self.safe["std"] ** 2 - self.exact["std"] ** 2
        widened = self.safe | {"std": np.sqrt(own["std"] ** 2 + added_variance)}
        return {
            name: np.where(self.safe[name] == self.exact[name], values, widened[name])
            for name, values in own.items()
        }

    def replaced(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        """By dimension, the exact values of those statistics among `names` that were widened."""
        return {
            dimension: {name: self.exact[name][at] for name in widened}
            for at, dimension in enumerate(self.dimensions)
            if (widened := [name for name in names if self.safe[name][at] != self.exact[name][at]])
        }


def widened_file(stem: str, columns: Mapping[str, SafeStatistics], names: Sequence[str]) -> FolderFiles:
    """For the file that holds the statistics `names`. There is none where all of them are exact."""
    if content := {column: found for column, each in columns.items() if (found := each.replaced(names))}:
        yield stem + WIDENED_SUFFIX, f"{json.dumps(content, indent=2)}\n".encode()


def widening_notices(dataset: Dataset) -> Iterator[str]:
    """Read from the finished folders, so that a rerun which computes nothing says the same."""
    files = [
        each.path / name
        for each in dataset.folders
        for name in each.manifest.files
        if name.endswith(WIDENED_SUFFIX)
    ]
    columns = [dimensions for file in files for dimensions in json.loads(file.read_bytes()).values()]
    if widened := dict.fromkeys(dimension for dimensions in columns for dimension in dimensions):
        yield (
            f"{dataset.name}: little or rare movement in {', '.join(widened)}. Exact statistics would "
            f"normalise such values to huge numbers, so they were widened. "
            f"*{WIDENED_SUFFIX} has the exact ones."
        )
