"""How one robot's own values become those of a sample, and how a policy's actions become the robot's."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Pairing
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sample


@dataclass(frozen=True)
class ArrayType:
    """Of one step's value."""

    shape: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        if np.dtype(self.dtype).kind not in "biuf" or min(self.shape, default=0) < 0:
            raise UsageError(f"{self.dtype} {self.shape} is not an array of numbers")

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def zeros(self, steps: int) -> NDArray[Any]:
        return np.zeros((steps, *self.shape), self.dtype)


@dataclass(frozen=True)
class Robot:
    """What a dataset and the options of `load_windows` say about it. The defaults change no value."""

    datasets: Mapping[str, str] = field(default_factory=dict, compare=False)  # fingerprints by name
    robot_type: str = field(default="", compare=False)
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()  # of the joined `action_columns`
    action_columns: tuple[str, ...] = (columns.ACTION,)
    pairing: Pairing = "observation_first"
    has_video_demo: bool = False
    past_actions: bool = False
    relative: tuple[tuple[int, int], ...] = ()  # positions in the action, and in the state to subtract
    pad_to: int | None = None
    cameras: Mapping[str, str] = field(default_factory=dict)  # its own names, by those in a sample
    camera_masks: Mapping[str, bool] = field(default_factory=dict)  # where robots are mixed: which it has
    absent: Mapping[str, ArrayType] = field(default_factory=dict)  # the keys of the cameras that it lacks
    features: tuple[str, ...] = ()  # the cameras that are encoded
    columns: Mapping[str, ArrayType] = field(default_factory=dict)
    # By its own cameras, the shapes of the recorded frames. Empty in a buffer that was saved with format 2.
    frame_shapes: Mapping[str, tuple[tuple[int, int, int], ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        actions, states = len(self.action_names), len(self.state_names)
        if self.pad_to is not None and self.pad_to < max(actions, states):
            raise UsageError(
                f"pad_to={self.pad_to} is too small for {', '.join(self.datasets)}, whose state has "
                f"{states} numbers and whose action has {actions}"
            )
        if not all(0 <= target < actions and 0 <= held < states for target, held in self.relative):
            raise UsageError("a relative action lies outside the action or the state")

    def own_key(self, key: str) -> str:
        return self._renamed.get(key, key)

    def own_keys(self, keys: Iterable[str]) -> list[str]:
        """Without repeats, and without the cameras that it lacks."""
        lacking = {columns.image(camera) for camera, present in self.camera_masks.items() if not present}
        return list(dict.fromkeys(self.own_key(key) for key in keys if key not in lacking))

    def masks(self) -> Sample:
        masks: Sample = {columns.camera_mask(name): np.bool_(has) for name, has in self.camera_masks.items()}
        if self.pad_to is not None:
            masks[columns.STATE_DIMENSIONS] = np.arange(self.pad_to) < len(self.state_names)
            masks[columns.ACTION_DIMENSIONS] = np.arange(self.pad_to) < len(self.action_names)
        return masks

    def padded(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        if self.pad_to is None:
            return rows
        padded = np.zeros((len(rows), self.pad_to), np.float32)
        padded[:, : rows.shape[1]] = rows
        return padded

    def origin(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """What is subtracted from an action at these states: zero in each dimension that stays absolute."""
        origin = np.zeros((*states.shape[:-1], len(self.action_names)), np.float32)
        if self.relative:
            targets, held = zip(*self.relative, strict=True)
            origin[..., targets] = states[..., held]
        return origin

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {
            key(name): key(own)
            for name, own in self.cameras.items()
            for key in (columns.image, columns.features)
            if name != own
        }
