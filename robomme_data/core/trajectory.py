"""The half of an episode that a policy may see."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.features import Features

Pixels = NDArray[np.uint8]
StoredFrame = bytes | Pixels  # an encoded image, or raw RGB


@dataclass(frozen=True)
class Tables:
    """The numbers of one episode, a row per step. `action[t]` is the target for `state[t]`."""

    state: NDArray[np.float32]
    action: NDArray[np.float32]
    execution_start: int = 0  # steps before this one are a video demonstration

    def __len__(self) -> int:
        return len(self.state)

    @property
    def is_video_demo(self) -> NDArray[np.bool_]:
        return np.arange(len(self)) < self.execution_start

    @property
    def nbytes(self) -> int:
        return self.state.nbytes + self.action.nbytes

    def timestamps(self, fps: int) -> NDArray[np.float32]:
        return (np.arange(len(self)) / fps).astype(np.float32)


@dataclass(frozen=True)
class FrameSeries:
    """One camera's frames, read on demand by `read(start, stop)`."""

    key: str  # where the source keeps them, for messages
    read: Callable[[int, int], Sequence[StoredFrame]]


ArraySeries = Callable[[int, int], NDArray[Any]]


@dataclass(frozen=True)
class Trajectory:
    length: int
    instruction: str  # empty where the file holds none
    features: Features
    clocks: Mapping[str, Fraction]
    tables: Callable[[], Tables]
    frames: Mapping[str, FrameSeries]  # by camera
    extras: Mapping[str, ArraySeries]  # by column
