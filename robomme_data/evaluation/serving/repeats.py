"""RoboMME's requests have no number, so a request that comes twice is known by its content."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.history.sampler import Sample

_FRONT = columns.image("front")
_AT_REST = 1e-4  # radians. A joint that is settling moves less than this before it stops


class LatestSteps:
    """The steps that a client's latest request added to the history."""

    def __init__(self) -> None:
        self._states: list[NDArray[np.float32]] = []
        self._last: Sample = {}
        self._has_moved = False

    def remember(self, steps: Sequence[Sample]) -> None:
        """Keep what is needed to recognise these steps. The buffer must have accepted them."""
        self._has_moved = not self._last or _has_moved(self._last, steps)
        self._states = [step[columns.STATE] for step in steps]
        self._last = steps[-1]

    def are_repeated_by(self, steps: Sequence[Sample]) -> bool:
        """Whether these are the same steps again.

        Where nothing moves, new steps look exactly like the old ones. They count, so that a policy can wait.
        """
        if not self._has_moved or len(steps) != len(self._states):
            return False
        if not all(map(np.array_equal, self._states, (step[columns.STATE] for step in steps))):
            return False
        return all(np.array_equal(value, steps[-1].get(key, ())) for key, value in self._last.items())


def _has_moved(before: Sample, steps: Sequence[Sample]) -> bool:
    """Whether the steps end elsewhere than they began, so that the next steps cannot be the same."""
    first, last = steps[0], steps[-1]
    if not np.allclose(last[columns.STATE], before[columns.STATE], rtol=0, atol=_AT_REST):
        return True
    # An object may stop at once, so the scene must have changed within the steps too.
    return not any(np.array_equal(last.get(_FRONT, ()), other.get(_FRONT, ())) for other in (before, first))
