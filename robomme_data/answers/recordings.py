"""The frames and states that a dataset's answers are compared with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.dataset.dataset import folders_in
from robomme_data.episode import Camera, Pixels
from robomme_data.loaders.episodes import Episodes

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

_Item = TypeVar("_Item")


class Recordings:
    """Read as the window loader reads them, from the Arrow or the LeRobot folder."""

    def __init__(self, analysis: "Analysis") -> None:
        (self._store,) = Episodes(folders_in(analysis.policy_folder), None).stores
        self.info = self._store.info
        self.cameras = self.info.features.cameras

    def frames(self, episode: int, camera: Camera, steps: Sequence[int]) -> Pixels:
        distinct, positions = np.unique(steps, return_inverse=True)
        frames = np.empty((len(distinct), *camera.shape), np.uint8)
        self._store.decode(episode, camera.name, distinct.tolist(), list(frames), scaled=False)
        return frames[positions]

    def states(self, episode: int, steps: Sequence[int]) -> NDArray[np.float32]:
        return self._store.tables(episode).state[list(steps)]


def spread(among: Sequence[_Item], count: int) -> list[_Item]:
    """`count` of them, evenly from the first to the last. They repeat where there are fewer."""
    return [among[index] for index in np.linspace(0, len(among) - 1, count, dtype=int)]


def at_most(among: Sequence[_Item], limit: int) -> list[_Item]:
    return spread(among, min(limit, len(among)))
