"""`TrainingExamples` measures how far a thumbnail or a state is from those of training."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]  # This is a thumbnail or a state, or several of them along a first axis.

# A fault must increase the distance by this factor. In RoboMME's training scenes, each fault of a camera gave
# about 10 or more. Correct frames of new scenes, in RoboMME, RMBench and RoboTwin, gave at most 1.2.
_FACTOR = 3


class Metric(NamedTuple):
    """How distances are measured for one kind of value.

    Attributes:
        combine: The function that makes a distance of the absolute differences, such as `np.mean`.
        noise: A distance that can occur between two observations of the same scene.
        tolerance: A distance that a new scene can have, even if all training scenes are the same.
    """

    combine: Callable[..., Values]
    noise: float
    tolerance: float


class TrainingExamples:
    """The first thumbnails of one camera in training, or the first states.

    The *distance* of a value is its distance from the nearest example.

    Args:
        examples: One value for each of at least two episodes.
        metric: How distances are measured.

    Attributes:
        usual_distance: The median distance of an example from the others, or the noise if that is larger.
    """

    def __init__(self, examples: Values, metric: Metric) -> None:
        self._examples = examples.astype(np.float32)
        self._metric = metric
        pair_distances = np.array([self._measure_all(example) for example in self._examples])
        np.fill_diagonal(pair_distances, np.inf)
        self.usual_distance = max(metric.noise, float(np.median(pair_distances.min(axis=1))))

    def measure(self, value: Values) -> float:
        """Return the distance of a value."""
        return float(self._measure_all(value).min())

    def is_unlike(self, distance: float) -> bool:
        """Return whether a distance is too large for a new scene of the kind that training had."""
        return distance > max(_FACTOR * self.usual_distance, self._metric.tolerance)

    def is_explained(self, distance: float, distance_without_fault: float) -> bool:
        """Return whether a distance is far above the usual one, and undoing a fault removes most of it."""
        if self.is_unlike(distance_without_fault):
            return False
        return distance > _FACTOR * max(self.usual_distance, distance_without_fault)

    def _measure_all(self, value: Values) -> Values:
        differences = np.abs(self._examples - value).reshape(len(self._examples), -1)
        return self._metric.combine(differences, axis=1)
