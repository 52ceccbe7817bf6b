"""Assembles a trajectory from HDF5 keys by allow-list, and keeps the account of where each key went."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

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
    camera_rank,
)
from robomme_data.core.limits import MAX_CAMERAS, MAX_FRAME_SIDE, MAX_VECTOR_WIDTH
from robomme_data.sources.checks import CAMERA_NAME, Faults, non_finite_problems, require_length
from robomme_data.sources.hdf5.contents import (
    holds_encoded_images,
    open_encoded_depth,
    open_frames,
)
from robomme_data.sources.hdf5.node import Node
from robomme_data.sources.hdf5.rows import row_reader
from robomme_data.sources.hdf5.storage import start_of_shared_blank_tail
from robomme_data.sources.source import LEFT_OUT
from robomme_data.sources.text import first_wording


class TrajectoryBuilder:
    """For layouts that keep each quantity in one dataset with a row per step."""

    def __init__(self, node: Node, length_key: str, *, action_is_next_row: bool) -> None:
        self._node = node
        self._length_key = length_key
        self.stored_rows = (node.dataset(length_key).shape or (0,))[0]
        self.rows = self.stored_rows - action_is_next_row
        require_length(self.stored_rows, partial(node.error, length_key), minimum=1 + action_is_next_row)
        self.faults = Faults()
        self._state_keys: list[str] = []
        self._frame_keys: list[str] = []
        self._fields: dict[str, str] = {}
        self._names: dict[str, list[str]] = {columns.STATE: [], columns.ACTION: []}
        self._parts: dict[str, list[NDArray[np.float32]]] = {columns.STATE: [], columns.ACTION: []}
        self._cameras: dict[Camera, FrameSeries] = {}
        self._extras: dict[Extra, ArraySeries] = {}

    def account(self, destination: str, *keys: str) -> None:
        self._fields |= dict.fromkeys(keys, destination)

    def fields(self) -> dict[str, str]:
        """Every key of the file, and where it went."""
        keys = [*self._node.leaves(), *(f"@{name}" for name in self._node.attributes())]
        return {key: self._fields.get(key, LEFT_OUT) for key in keys}

    def joints(self, state_key: str, action_key: str | None, name: str) -> None:
        """Append to state and action. Without `action_key`, the action is the next row's state."""
        state = self._vectors(state_key, is_state=True)
        action = self._vectors(action_key, is_state=False) if action_key else state
        if state is None or action is None:
            return
        self.account(columns.STATE if action_key else f"{columns.STATE}, {columns.ACTION}", state_key)
        self.account(columns.ACTION, *filter(None, [action_key]))
        for column, values in (
            (columns.STATE, state[: self.rows]),
            (columns.ACTION, action if action_key else state[1:]),
        ):
            width = values.shape[1]
            self._parts[column].append(values)
            is_gripper = width == 1 and name.endswith("gripper")
            self._names[column] += [name] if is_gripper else [f"{name}_{index}" for index in range(width)]

    def pose(self, state_key: str, action_key: str | None, suffix: str) -> None:
        """An optional end-effector pose. Without `action_key`, its target is the next row's pose."""
        self.extra([state_key], f"observation.pose{suffix}")
        self.extra([action_key or state_key], f"action.pose{suffix}", shift=0 if action_key else 1)

    def camera(self, name: str, key: str, **extras: Sequence[str]) -> None:
        """A camera, with the keys to try for each of its optional `intrinsics`, `extrinsics` and `depth`."""
        self.account(columns.image(name), key)
        with self.faults.collecting(columns.image(name)):
            self._add_camera(name, key)
        for kind, keys in extras.items():
            self.extra(keys, f"observation.{kind}.{name}", camera=name)

    def extra(self, keys: Sequence[str], column: str, camera: str | None = None, shift: int = 0) -> None:
        """An optional column, from the first of `keys` that the file has."""
        with self.faults.collecting(column):
            if key := self._node.first_of(*keys):
                self.account(f"{self._fields[key]}, {column}" if shift else column, key)
                self._add_extra(key, column, camera, shift)

    def build(self, wordings: Paraphrases, robot_type: str, clocks: Mapping[str, Fraction]) -> Trajectory:
        self._require_finished_recording()
        cameras = sorted(self._cameras, key=lambda camera: camera_rank(camera.name))
        self.faults.require_usable(cameras)
        features = Schema(
            robot_type,
            tuple(self._names[columns.STATE]),
            tuple(self._names[columns.ACTION]),
            tuple(cameras),
            tuple(sorted(self._extras, key=lambda extra: extra.column)),
        ).with_cameras([camera.name for camera in cameras])
        tables = Tables(np.hstack(self._parts[columns.STATE]), np.hstack(self._parts[columns.ACTION]))
        frames = {camera.name: self._cameras[camera] for camera in cameras}
        extras = {extra.column: self._extras[extra] for extra in features.extras}
        instruction = first_wording(wordings)
        return Trajectory(self.rows, instruction, features, clocks, lambda: tables, frames, extras, wordings)

    def _require_finished_recording(self) -> None:
        """A black frame or a zero may be data. An end that is blank in every joint and camera is not."""
        if not (self._state_keys and self._frame_keys):
            return
        with self._node.reading(""):
            datasets = map(self._node.dataset, self._state_keys + self._frame_keys)
            row = start_of_shared_blank_tail(datasets, self.stored_rows)
        if row is not None:
            evidence = f" (of {self.stored_rows} rows): the state and every camera are blank there"
            raise self._node.unwritten_error("", row, evidence)

    def _row_shape(self, key: str) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._node.dataset(key).shape or (0,)
        if shape[0] != self.stored_rows:
            raise self._node.error(key, f"has {shape[0]} rows, but {self._length_key} has {self.stored_rows}")
        return shape[1:]

    def _vectors(self, key: str, *, is_state: bool) -> NDArray[np.float32] | None:
        """None where they cannot be read."""
        with self.faults.collecting():
            shape = self._row_shape(key) or (1,)
            if len(shape) > 1 or not 0 < shape[0] <= MAX_VECTOR_WIDTH:
                cause = f"rows have shape {shape}; the limit is {MAX_VECTOR_WIDTH} numbers"
                raise self._node.error(key, cause)
            with self._node.reading(key):
                if is_state and self._node.dataset(key).dtype.kind in "fiu":
                    self._state_keys.append(key)
            values = self._node.numbers(key, (self.stored_rows, *shape))
            self.faults.fatal += non_finite_problems(values, partial(self._node.error, key))
            return values
        return None

    def _add_camera(self, name: str, key: str) -> None:
        if not CAMERA_NAME.fullmatch(name):
            raise self._node.error(key, "a camera's name may hold only letters, digits, '_' and '-'")
        if len(self._cameras) == MAX_CAMERAS:
            raise self._node.error(key, f"the limit is {MAX_CAMERAS} cameras")
        if any(camera.name == name for camera in self._cameras):
            raise self._node.error(key, f"a second camera that would be called {name}")
        self._row_shape(key)
        camera, series = open_frames(self._node, key, name)
        self._frame_keys.append(key)
        self._node.require_written(key)
        self._cameras[camera] = series

    def _add_extra(self, key: str, column: str, camera: str | None, shift: int) -> None:
        node, stored = self._node, self._node.dataset(key)
        is_depth = column.startswith(columns.DEPTH_PREFIX)
        is_static = camera is not None and not is_depth and len(stored.shape or ()) == 2
        shape = stored.shape if is_static else self._row_shape(key)
        if is_depth and holds_encoded_images(node, key):
            shape, decode = open_encoded_depth(node, key)
            node.require_written(key)
            self._extras[Extra(column, shape, "uint16", camera)] = decode
            return
        if is_depth and shape[2:] == (1,):
            shape = shape[:2]
        with node.reading(key):
            stored_type = stored.dtype
        largest = MAX_FRAME_SIDE if is_depth else MAX_VECTOR_WIDTH
        if len(shape) != (2 if camera else 1) or not all(0 < side <= largest for side in shape):
            raise node.error(key, f"rows have shape {shape}, which does not fit {column}")
        parsed = node.numbers(key, stored.shape) if node.holds_text(key) and not is_depth else None
        if parsed is None and stored_type.kind not in "fiu":
            raise node.error(key, f"holds {stored_type}, not numbers")
        node.require_written(key)
        dtype = stored_type.name if is_depth else "float32"
        read_rows = row_reader(node, key) if parsed is None else lambda start, stop: parsed[start:stop]

        def read(start: int, stop: int) -> NDArray[Any]:
            with node.reading(key), np.errstate(over="ignore", invalid="ignore"):
                values = read_rows(0, shape[0]) if is_static else read_rows(start + shift, stop + shift)
                return np.broadcast_to(values.reshape(-1, *shape), (stop - start, *shape)).astype(dtype)

        self._extras[Extra(column, shape, dtype, camera)] = read
