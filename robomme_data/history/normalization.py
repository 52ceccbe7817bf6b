"""`Normalization`: the numbers that normalise one robot's states and actions, in training and at rollout.

A buffer's JSON and pickled windows store the fields of these classes by name, so never rename one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError

NormalizationKind = Literal["standard", "quantiles"]


@dataclass(frozen=True)
class Scaling:
    """The center and the scale of each dimension. A value is normalised to `(value - center) / scale`."""

    center: tuple[float, ...]
    scale: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.center) != len(self.scale):
            raise UsageError("a normalisation needs one scale for each center")
        is_finite = np.isfinite(self._center_array).all() and np.isfinite(self._scale_array).all()
        if not is_finite or (self._scale_array <= 0).any():
            raise UsageError("a normalisation needs finite centers, and finite scales above 0")

    def apply(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a new array with the normalised values of `rows`, which have shape (N, D)."""
        return (rows - self._center_array) / self._scale_array

    def undo(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a new array with normalised `rows` of shape (N, D) in their recorded units."""
        return rows * self._scale_array + self._center_array

    @cached_property
    def _center_array(self) -> NDArray[np.float32]:
        return np.array(self.center, np.float32)

    @cached_property
    def _scale_array(self) -> NDArray[np.float32]:
        return np.array(self.scale, np.float32)


@dataclass(frozen=True)
class Normalization:
    """The normalisation of one robot, without the padding of `pad_to`.

    Attributes:
        kind: Which statistics gave the scalings.
        scalings: The scaling of `observation.state`, of `action`, and with past actions of `history.action`.
            Past and future states use the scaling of the current state.
    """

    kind: NormalizationKind
    scalings: Mapping[str, Scaling]
