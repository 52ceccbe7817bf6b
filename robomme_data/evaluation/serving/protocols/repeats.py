"""Recognise a repeated request by its content, since RoboMME's requests carry no number."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.history.sampler import Sample

_FRONT = columns.image("front")
_AT_REST_RADIANS = 1e-4  # A joint that is settling moves less than this before it stops.


class RepeatDetector:
    """A memory of the steps that a client's latest request added to the history."""

    def __init__(self) -> None:
        self._states: list[NDArray[np.float32]] = []
        self._last_step: Sample = {}
        self._has_moved = False

    def remember(self, steps: Sequence[Sample]) -> None:
        """Keep what is needed to recognise these steps. The buffer must have accepted them."""
        is_first_request = not self._last_step
        self._has_moved = is_first_request or _has_moved(self._last_step, steps)
        self._states = [step[columns.STATE] for step in steps]
        self._last_step = steps[-1]

    def is_repeat(self, steps: Sequence[Sample]) -> bool:
        """Return whether these are the remembered steps again.

        While nothing moves, new steps look exactly like the old ones. They count as new, so that a
        policy can wait.
        """
        if not self._has_moved or len(steps) != len(self._states):
            return False
        for step, state in zip(steps, self._states, strict=True):
            if not np.array_equal(step[columns.STATE], state):
                return False
        return all(np.array_equal(value, steps[-1].get(key, ())) for key, value in self._last_step.items())


def _has_moved(step_before: Sample, steps: Sequence[Sample]) -> bool:
    """Return whether the robot or the scene moved during these steps, so that the next steps must differ."""
    last_step = steps[-1]
    if not np.allclose(last_step[columns.STATE], step_before[columns.STATE], rtol=0, atol=_AT_REST_RADIANS):
        return True
    # An object may have jumped before the first step and then stopped. So the picture must also have changed
    # from the first step to the last.
    return not _has_same_picture(last_step, step_before) and not _has_same_picture(last_step, steps[0])


def _has_same_picture(step: Sample, other: Sample) -> bool:
    return np.array_equal(step.get(_FRONT, ()), other.get(_FRONT, ()))
