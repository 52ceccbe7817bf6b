"""`Robot`: how one robot's values become those of a sample, and how a policy's actions become the robot's.

A camera can have two names. The robot and its dataset use the *recorded name*. A sample uses the name that
`camera_names` gives it. Likewise a *robot key* is a sample's key with the recorded name of its camera.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import DELTA_TYPES, ActionType, Pairing
from robomme_data.core.errors import UsageError
from robomme_data.history.normalization import Normalization
from robomme_data.history.sampler import Sample, Steps


@dataclass(frozen=True)
class ArrayType:
    """The shape and the dtype that a value has at one step."""

    shape: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        is_numeric = np.dtype(self.dtype).kind in "biuf"
        if not is_numeric or any(side < 0 for side in self.shape):
            raise UsageError(f"{self.dtype} {self.shape} is not an array of numbers")

    @property
    def nbytes(self) -> int:
        """The size of one value in bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def make_zeros(self, count: int) -> NDArray[Any]:
        """Return an array of `count` values that are all zero."""
        return np.zeros((count, *self.shape), self.dtype)


class RelativeJoint(NamedTuple):
    """A joint whose target is relative to the state, given by its positions in the action and the state."""

    action_position: int
    state_position: int


@dataclass(frozen=True)
class Robot:
    """What a dataset and the options of `load_windows` say about a robot. The defaults change no value.

    A buffer's JSON stores these fields by name, so never rename one.

    Attributes:
        datasets: The fingerprint of each dataset that was recorded with this robot, by the dataset's name.
        robot_type: The kind of robot, as its dataset names it.
        state_names: The name of each number in the state.
        action_names: The name of each number in the action, after `action_columns` are joined.
        action_columns: The columns that are joined to make the action.
        pairing: Whether a row holds the action that follows its observation, or the one that led to it.
        has_video_demo: Whether episodes may start with a video demonstration.
        past_actions: Whether samples have `history.action`.
        relative: The joints whose targets are relative to the current state.
        pad_to: The width to which state and action are padded with zeros, if any.
        cameras: The recorded name of each camera in use, by its name in a sample.
        camera_masks: Whether this robot has each camera. It is empty unless different robots may be mixed.
        absent: The type of each key of a camera that this robot lacks. Samples have zeros there.
        features: The cameras whose frames are encoded to features.
        columns: The type of each further `observation.*` column.
        frame_shapes: The shapes that each camera's frames had in training, by its recorded name.
            It is empty in a buffer that was saved with format 2.
        normalization: The numbers that normalise states and actions, if samples are normalised.
        action_type: Whether the actions are targets or deltas.
        names_action_space: Whether samples have the key `action_space`.
    """

    datasets: Mapping[str, str] = field(default_factory=dict, compare=False)
    robot_type: str = field(default="", compare=False)
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    action_columns: tuple[str, ...] = (columns.ACTION,)
    pairing: Pairing = "observation_first"
    has_video_demo: bool = False
    past_actions: bool = False
    relative: tuple[RelativeJoint, ...] = ()
    pad_to: int | None = None
    cameras: Mapping[str, str] = field(default_factory=dict)
    camera_masks: Mapping[str, bool] = field(default_factory=dict)
    absent: Mapping[str, ArrayType] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    columns: Mapping[str, ArrayType] = field(default_factory=dict)
    frame_shapes: Mapping[str, tuple[tuple[int, int, int], ...]] = field(default_factory=dict)
    normalization: Normalization | None = None
    action_type: ActionType = "absolute"
    names_action_space: bool = False

    def __post_init__(self) -> None:
        state_width = len(self.state_names)
        action_width = len(self.action_names)
        if self.pad_to is not None and self.pad_to < max(state_width, action_width):
            raise UsageError(
                f"pad_to={self.pad_to} is too small for {', '.join(self.datasets)}, whose state has "
                f"{state_width} numbers and whose action has {action_width}"
            )
        for action_position, state_position in self.relative:
            if not (0 <= action_position < action_width and 0 <= state_position < state_width):
                raise UsageError("a relative action lies outside the action or the state")
        if self.normalization is not None:
            widths = {key: len(scaling.center) for key, scaling in self.normalization.scalings.items()}
            if widths != self.normalized_widths:
                raise UsageError(f"a normalisation of the widths {widths} does not fit this robot")

    @property
    def has_delta_actions(self) -> bool:
        """Whether the actions are known to be changes, and not targets."""
        return self.action_type in DELTA_TYPES

    @property
    def action_space(self) -> str:
        """The robot type and the action type, such as "panda/joint_delta".

        Unlike an index, this name does not depend on which other datasets are loaded.
        """
        return f"{self.robot_type}/{self.action_type}"

    @property
    def normalized_widths(self) -> dict[str, int]:
        """The unpadded width of each key that has a scaling in a normalisation."""
        widths = {columns.STATE: len(self.state_names), columns.ACTION: len(self.action_names)}
        if self.past_actions:
            widths[columns.HISTORY_ACTION] = len(self.action_names)
        return widths

    def to_robot_key(self, key: str) -> str:
        """Return a sample's key with the recorded name of its camera."""
        return self._robot_keys.get(key, key)

    def to_robot_keys(self, keys: Iterable[str]) -> list[str]:
        """Return the robot keys for a sample's keys, without repeats and without absent cameras."""
        lacking = {
            columns.image(camera) for camera, is_present in self.camera_masks.items() if not is_present
        }
        robot_keys = (self.to_robot_key(key) for key in keys if key not in lacking)
        return list(dict.fromkeys(robot_keys))

    def describe_in_sample(self) -> Sample:
        """Return the keys that tell which cameras and numbers are real, and what the actions mean."""
        description: Sample = {}
        for camera, is_present in self.camera_masks.items():
            description[columns.camera_mask(camera)] = np.bool_(is_present)
        if self.pad_to is not None:
            description[columns.STATE_DIMENSIONS] = np.arange(self.pad_to) < len(self.state_names)
            description[columns.ACTION_DIMENSIONS] = np.arange(self.pad_to) < len(self.action_names)
        if self.names_action_space:
            description[columns.ACTION_SPACE] = self.action_space
        return description

    def normalize_and_pad(self, key: str, rows: NDArray[np.float32], steps: Steps) -> NDArray[np.float32]:
        """Return states or actions as a sample has them: normalised, and padded with zeros to `pad_to`.

        Args:
            key: One of the keys of `normalized_widths`.
            rows: The values, with shape (N, D).
            steps: The step of each row, with shape (N,). The row of a negative step is zero, and stays zero.
        """
        if self.normalization is not None:
            rows = self.normalization.scalings[key].apply(rows)
            rows[steps < 0] = 0
        if self.pad_to is None:
            return rows
        padded = np.zeros((len(rows), self.pad_to), np.float32)
        padded[:, : rows.shape[1]] = rows
        return padded

    def restore_actions(self, chunk: NDArray[np.float32], state: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a sample's chunk as the robot takes it: unpadded, in recorded units, and not relative.

        Args:
            chunk: The actions, with shape (n, D).
            state: The state at the sample's step, as the robot gave it.
        """
        actions = chunk[:, : len(self.action_names)]
        if self.normalization is not None:
            actions = self.normalization.scalings[columns.ACTION].undo(actions)
        return actions + self.compute_action_origin(state)

    def compute_action_origin(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return what is subtracted from an absolute action to make it relative to each of these states.

        States of shape (..., state width) give (..., action width), with zeros where actions stay absolute.
        """
        origin = np.zeros((*states.shape[:-1], len(self.action_names)), np.float32)
        if self.relative:
            action_positions, state_positions = zip(*self.relative, strict=True)
            origin[..., action_positions] = states[..., state_positions]
        return origin

    @cached_property
    def _robot_keys(self) -> dict[str, str]:
        robot_keys = {}
        for camera, recorded_name in self.cameras.items():
            robot_keys[columns.image(camera)] = columns.image(recorded_name)
            robot_keys[columns.features(camera)] = columns.features(recorded_name)
        return robot_keys
