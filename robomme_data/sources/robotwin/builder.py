"""Assemble a trajectory from HDF5 datasets that each have one row for every step.

Only the keys that a file layout names reach the trajectory. An unknown key may hold the answer, so it is
left out. The builder records where each key went.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import (
    ArraySeries,
    Camera,
    Extra,
    FrameSeries,
    Paraphrases,
    Schema,
    Tables,
    Trajectory,
    rank_camera,
)
from robomme_data.core.limits import MAX_CAMERAS, MAX_VECTOR_WIDTH
from robomme_data.sources.checks import CAMERA_NAME, EpisodeFaults, require_finite, require_length
from robomme_data.sources.hdf5.extras import OpenExtra, open_depth, open_matrix, open_pose
from robomme_data.sources.hdf5.frames import open_frames
from robomme_data.sources.hdf5.group import Hdf5Group
from robomme_data.sources.hdf5.unwritten import find_shared_blank_tail
from robomme_data.sources.source import LEFT_OUT
from robomme_data.sources.text import get_first_wording


@dataclass
class _Vector:
    """A state or an action, which grows by one arm or gripper at a time."""

    names: list[str] = field(default_factory=list)
    blocks: list[NDArray[np.float32]] = field(default_factory=list)  # Each has shape (steps, width).

    def append(self, name: str, values: NDArray[np.float32]) -> None:
        width = values.shape[1]
        if width == 1 and name.endswith("gripper"):
            self.names.append(name)
        else:
            self.names += [f"{name}_{index}" for index in range(width)]
        self.blocks.append(values)


class TrajectoryBuilder:
    """The builder of a trajectory. Tell it what each key of a file means, and then call `build`.

    Args:
        root: The file's root group.
        length_key: The dataset whose number of rows all others must have.
        action_is_next_row: Whether the file stores no actions. A step's action is then the next row's state,
            and the last row gives no step.

    Attributes:
        stored_rows: The rows of each dataset in the file.
        length: The steps of the trajectory.
        faults: The faults that were found so far.
    """

    def __init__(self, root: Hdf5Group, length_key: str, *, action_is_next_row: bool) -> None:
        self._root = root
        self._length_key = length_key
        self.stored_rows = root.count_rows(length_key)
        unused_rows = 1 if action_is_next_row else 0
        require_length(self.stored_rows, partial(root.make_error, length_key), minimum=1 + unused_rows)
        self.length = self.stored_rows - unused_rows
        self.faults = EpisodeFaults()

        self._destinations: dict[str, str] = {}
        self._state = _Vector()
        self._action = _Vector()
        self._frames: dict[Camera, FrameSeries] = {}
        self._extras: dict[Extra, ArraySeries] = {}
        # If these datasets are all blank at the end, the recorder stopped early.
        self._state_keys: list[str] = []
        self._frame_keys: list[str] = []

    def set_destination(self, destination: str, *keys: str) -> None:
        """Record where `keys` go. An attribute is named with `@`, as in `@source_path`."""
        self._destinations |= dict.fromkeys(keys, destination)

    def list_fields(self) -> dict[str, str]:
        """Return every key and attribute of the file, with its destination."""
        attributes = [f"@{name}" for name in self._root.list_attributes()]
        return {key: self._destinations.get(key, LEFT_OUT) for key in self._root.list_leaves() + attributes}

    def add_joints(self, state_key: str, action_key: str | None, name: str) -> None:
        """Append an arm or a gripper to the state and action. Without `action_key`, use the next state."""
        state = self._read_vectors(state_key, is_state=True)
        if action_key is None:
            self.set_destination(f"{columns.STATE}, {columns.ACTION}", state_key)
            action = None if state is None else state[1:]
        else:
            self.set_destination(columns.STATE, state_key)
            self.set_destination(columns.ACTION, action_key)
            action = self._read_vectors(action_key, is_state=False)
        if state is not None and action is not None:
            self._state.append(name, state[: self.length])
            self._action.append(name, action)

    def add_poses(self, state_key: str, action_key: str | None, suffix: str) -> None:
        """Add an end effector's pose and its target, if the file has them.

        Args:
            state_key: The key of the measured pose.
            action_key: The key of the target. If it is None, the target is the next row's pose.
            suffix: The end of the columns' names, such as ".left".
        """
        observed_column = f"observation.pose{suffix}"
        target_column = f"action.pose{suffix}"
        self._add_extra([state_key], observed_column, open_pose)
        if action_key is None:
            self._add_extra([state_key], target_column, partial(open_pose, first_row=1))
            self.set_destination(f"{observed_column}, {target_column}", state_key)
        else:
            self._add_extra([action_key], target_column, open_pose)

    def add_camera(
        self,
        name: str,
        key: str,
        *,
        intrinsics: Sequence[str] = (),
        extrinsics: Sequence[str] = (),
        depth: Sequence[str] = (),
    ) -> None:
        """Add a camera's frames. Each keyword lists the keys to try for one of its optional columns."""
        self.set_destination(columns.image(name), key)
        with self.faults.collecting(columns.image(name)):
            self._add_frames(name, key)
        self._add_extra(intrinsics, f"observation.intrinsics.{name}", open_matrix, name)
        self._add_extra(extrinsics, f"observation.extrinsics.{name}", open_matrix, name)
        self._add_extra(depth, columns.DEPTH_PREFIX + name, open_depth, name)

    def build(self, wordings: Paraphrases, robot_type: str, clocks: Mapping[str, Fraction]) -> Trajectory:
        """Return the trajectory. Raise `DataError` with all the faults if the episode is unusable."""
        self._require_finished_recording()
        cameras = sorted(self._frames, key=lambda camera: rank_camera(camera.name))
        self.faults.require_usable(cameras)
        schema = Schema(
            robot_type=robot_type,
            state_names=tuple(self._state.names),
            action_names=tuple(self._action.names),
            cameras=tuple(cameras),
            extras=tuple(sorted(self._extras, key=lambda extra: extra.column)),
        )
        schema = schema.with_cameras(schema.camera_names)  # This drops the extras of unreadable cameras.
        tables = Tables(np.hstack(self._state.blocks), np.hstack(self._action.blocks))
        return Trajectory(
            length=self.length,
            instruction=get_first_wording(wordings),
            schema=schema,
            clocks=clocks,
            tables=lambda: tables,
            frames={camera.name: self._frames[camera] for camera in cameras},
            extras={extra.column: self._extras[extra] for extra in schema.extras},
            paraphrases=wordings,
        )

    def _require_finished_recording(self) -> None:
        """Raise `DataError` if every joint and every camera ends in blank rows.

        A black frame or a zero alone may be real data.
        """
        if not (self._state_keys and self._frame_keys):
            return
        with self._root.reading(""):
            datasets = (self._root.open_dataset(key) for key in self._state_keys + self._frame_keys)
            row = find_shared_blank_tail(datasets, self.stored_rows)
        if row is not None:
            evidence = f" (of {self.stored_rows} rows): the state and every camera are blank there"
            raise self._root.make_unwritten_error("", row, evidence)

    def _get_shape(self, key: str) -> tuple[int, ...]:
        """Return a dataset's shape. A scalar or empty dataset counts as having no rows."""
        return self._root.open_dataset(key).shape or (0,)

    def _require_row_count(self, key: str) -> None:
        self._root.require_rows_as_in(key, self._length_key)

    def _read_vectors(self, key: str, *, is_state: bool) -> NDArray[np.float32] | None:
        """Read a dataset as (rows, width). If it has a fault, record that and return None."""
        with self.faults.collecting():
            self._require_row_count(key)
            row_shape = self._get_shape(key)[1:] or (1,)
            if len(row_shape) > 1 or not 0 < row_shape[0] <= MAX_VECTOR_WIDTH:
                cause = f"rows have shape {row_shape}; the limit is {MAX_VECTOR_WIDTH} numbers"
                raise self._root.make_error(key, cause)
            with self._root.reading(key):
                if is_state and self._root.open_dataset(key).dtype.kind in "fiu":
                    self._state_keys.append(key)
            values = self._root.read_numbers(key, (self.stored_rows, *row_shape))
            require_finite(values, partial(self._root.make_error, key))
            return values
        return None

    def _add_frames(self, name: str, key: str) -> None:
        if not CAMERA_NAME.fullmatch(name):
            raise self._root.make_error(key, "a camera's name may hold only letters, digits, '_' and '-'")
        if len(self._frames) == MAX_CAMERAS:
            raise self._root.make_error(key, f"the limit is {MAX_CAMERAS} cameras")
        if any(camera.name == name for camera in self._frames):
            raise self._root.make_error(key, f"is a second camera that would be called {name}")
        self._require_row_count(key)
        camera, frames = open_frames(self._root, key, name)
        self._frame_keys.append(key)
        self._root.require_written(key)
        self._frames[camera] = frames

    def _add_extra(
        self, keys: Sequence[str], column: str, open_extra: OpenExtra, camera: str | None = None
    ) -> None:
        """Add an optional column from the first of `keys` that the file has."""
        with self.faults.collecting(column):
            key = next((key for key in keys if key in self._root), None)
            if key is None:
                return
            self.set_destination(column, key)
            # RoboDojo stores one (3, 3) matrix for the whole episode. All else has a row for each step.
            is_fixed_matrix = open_extra is open_matrix and len(self._get_shape(key)) == 2
            if not is_fixed_matrix:
                self._require_row_count(key)
            stored = open_extra(self._root, key, column)
            self._extras[Extra(column, stored.shape, stored.dtype, camera)] = stored.read
