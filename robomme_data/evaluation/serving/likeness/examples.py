"""`TrainingExamples` measures how far a thumbnail or a state is from those of training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]  # This is a thumbnail or a state, or several of them along a first axis.

# A value is unlike training if its distance is more than this many times the usual distance. Undoing a fault
# must also shrink the distance by this factor.
_FACTOR = 3


class TrainingExamples:
    """The first thumbnails of one camera in training, or the first states.

    The *distance* of a value is its mean absolute difference from the nearest example.

    Args:
        examples: One value for each of at least two episodes.
        noise: A distance that can occur between two observations of the same scene.

    Attributes:
        usual_distance: The median distance of an example from the other examples, or `noise` if that is more.
    """

    def __init__(self, examples: Values, noise: float) -> None:
        self._examples = examples.astype(np.float64)
        pair_distances = np.array([self._measure_all(example) for example in self._examples])
        np.fill_diagonal(pair_distances, np.inf)
        self.usual_distance = max(noise, float(np.median(pair_distances.min(axis=1))))

    def measure(self, value: Values) -> float:
        """Return the distance of a value."""
        return float(self._measure_all(value).min())

    def is_unlike(self, distance: float) -> bool:
        """Return whether a distance is far above the usual one."""
        return distance > _FACTOR * self.usual_distance

    def is_explained(self, distance: float, distance_without_fault: float) -> bool:
        """Return whether a fault explains a distance: without the fault, the value is like training."""
        if not self.is_unlike(distance) or self.is_unlike(distance_without_fault):
            return False
        return distance > _FACTOR * distance_without_fault

    def _measure_all(self, value: Values) -> NDArray[np.float64]:
        differences = np.abs(self._examples - value).reshape(len(self._examples), -1)
        distances: NDArray[np.float64] = differences.mean(axis=1)
        return distances
