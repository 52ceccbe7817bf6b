"""Find the faults of a state: joints in other units, a gripper in other units, or another order."""

from collections.abc import Sequence

import numpy as np

from robomme_data.core.actions import is_gripper
from robomme_data.evaluation.serving.likeness.examples import Metric, TrainingExamples, Values
from robomme_data.history.first_observations import FirstObservations

# A state's units are unknown, so these two are shares of a typical dimension's largest value, which is about
# 1 radian on the benchmarks' robots. RoboMME's stick starts from poses that differ by about 0.4 radians.
_NOISE_SHARE = 0.1
_TOLERANCE_SHARE = 0.5
# A gripper opens fully in nearly every episode, so its largest value in training is close to its limit.
# The margin is below 2, since the opening between two fingers is twice the position of one finger.
_GRIPPER_MARGIN = 1.5

_DEGREES = "the joints are in degrees, and training had radians"
_RADIANS = "the joints are in radians, and training had degrees"
_ORDER = "the dimensions are in another order"


class StateFaultFinder:
    """The `FaultFinder` of the state. Every dimension but a gripper's opening counts as a joint.

    Args:
        training: The first observations of training.
        state_names: The name of each dimension.
    """

    def __init__(self, training: FirstObservations, state_names: Sequence[str]) -> None:
        size = float(training.largest_state.mean())
        # One wrong dimension is enough to mislead a policy, so the largest difference is the distance.
        metric = Metric(np.max, noise=_NOISE_SHARE * size, tolerance=_TOLERANCE_SHARE * size)
        self.examples = TrainingExamples(training.states, metric)
        # Two states that differ only in their order are equal once both are sorted.
        self._sorted_examples = TrainingExamples(np.sort(training.states), metric)
        self._is_gripper = np.array([_is_opening(name) for name in state_names])
        self._largest_opening = float(training.largest_state[self._is_gripper].max(initial=0))

    def find_fault(self, value: Values) -> str | None:
        """Return the name of the fault that a state surely has, or None."""
        distance = self.examples.measure(value)
        distances_without_fault = {
            _RADIANS: self.examples.measure(self._scale_joints(value, 180 / np.pi)),
            _ORDER: self._sorted_examples.measure(np.sort(value)),
        }
        # Converting from degrees brings any pose close to zero. That proves nothing if training starts there.
        distance_at_zero = self.examples.measure(self._scale_joints(value, 0))
        if self.examples.is_unlike(distance_at_zero):
            distances_without_fault[_DEGREES] = self.examples.measure(self._scale_joints(value, np.pi / 180))
        fault = min(distances_without_fault, key=distances_without_fault.__getitem__)
        if self.examples.is_explained(distance, distances_without_fault[fault]):
            return fault

        opening = np.abs(value[self._is_gripper]).max(initial=0)
        # If the gripper is always 0 in training, as with RoboMME's stick, training does not tell its unit.
        if self._largest_opening > 0 and opening > _GRIPPER_MARGIN * self._largest_opening:
            return (
                "a gripper is in other units, such as percent: "
                f"it is {opening:.3g}, and in training it was at most {self._largest_opening:.3g}"
            )
        return None

    def simulate_faults(self, value: Values) -> dict[str, Values]:
        """Return what the state would be with each fault, by the fault's name."""
        faulty = {
            _DEGREES: self._scale_joints(value, 180 / np.pi),
            "the last dimension comes first": np.roll(value, 1),
        }
        if self._is_gripper.any():
            faulty["a gripper is in percent"] = np.where(self._is_gripper, 100 * value, value)
        # Two neighbouring dimensions are the two fingers of one arm.
        has_two_fingers = (self._is_gripper[1:] & self._is_gripper[:-1]).any()
        has_two_arms = self._is_gripper.sum() == 2 and not has_two_fingers
        if has_two_arms:
            faulty["the two arms are exchanged"] = np.roll(value, len(value) // 2)
        return faulty

    def _scale_joints(self, state: Values, factor: float) -> Values:
        return np.where(self._is_gripper, state, factor * state)


def _is_opening(name: str) -> bool:
    """Return whether a dimension is the position of a gripper or a finger, and not its velocity."""
    return is_gripper(name) and "vel" not in name.casefold()
