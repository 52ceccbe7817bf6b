"""Open optional columns that have one row for each step: poses, camera matrices and depth maps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import ArraySeries
from robomme_data.core.limits import MAX_FRAME_SIDE, MAX_VECTOR_WIDTH
from robomme_data.sources.hdf5.frames import has_encoded_images, open_encoded_depth
from robomme_data.sources.hdf5.group import Hdf5Group, Shape
from robomme_data.sources.hdf5.rows import make_row_reader


class StoredExtra(NamedTuple):
    """The shape and type of one step's value, and a function that reads some steps."""

    shape: Shape
    dtype: str
    read: ArraySeries


# Each of the functions below takes a group, the dataset's key, and the column's name for messages.
OpenExtra = Callable[[Hdf5Group, str, str], StoredExtra]


def open_pose(group: Hdf5Group, key: str, column: str, first_row: int = 0) -> StoredExtra:
    """Open poses of shape (rows, 7). Step 0 gets the row `first_row`."""
    shape = group.open_dataset(key).shape[1:]
    _require_shape(group, key, column, shape, axes=1, max_side=MAX_VECTOR_WIDTH)
    read_rows = _open_float_rows(group, key)
    return StoredExtra(shape, "float32", lambda start, stop: read_rows(start + first_row, stop + first_row))


def open_matrix(group: Hdf5Group, key: str, column: str) -> StoredExtra:
    """Open a matrix for each step, such as (rows, 3, 3), or one fixed matrix for all, such as (3, 3)."""
    stored_shape = group.open_dataset(key).shape
    is_fixed = len(stored_shape) == 2
    shape = stored_shape if is_fixed else stored_shape[1:]
    _require_shape(group, key, column, shape, axes=2, max_side=MAX_VECTOR_WIDTH)
    read_rows = _open_float_rows(group, key)

    def repeat_matrix(start: int, stop: int) -> NDArray[Any]:
        matrix = read_rows(0, shape[0])
        return np.repeat(matrix[None], stop - start, axis=0)

    return StoredExtra(shape, "float32", repeat_matrix if is_fixed else read_rows)


def open_depth(group: Hdf5Group, key: str, column: str) -> StoredExtra:
    """Open depth maps that are PNGs, or an array (rows, H, W) or (rows, H, W, 1), whose type is kept."""
    if has_encoded_images(group, key):
        size, read_maps = open_encoded_depth(group, key)
        group.require_written(key)
        return StoredExtra(size, "uint16", read_maps)

    shape = group.open_dataset(key).shape[1:]
    if shape[2:] == (1,):
        shape = shape[:2]
    _require_shape(group, key, column, shape, axes=2, max_side=MAX_FRAME_SIDE)
    _require_written_numbers(group, key)
    dtype = group.open_dataset(key).dtype.name
    read_rows = make_row_reader(group, key)

    def read_arrays(start: int, stop: int) -> NDArray[Any]:
        return read_rows(start, stop).reshape(stop - start, *shape).astype(dtype)

    return StoredExtra(shape, dtype, read_arrays)


def _require_shape(group: Hdf5Group, key: str, column: str, shape: Shape, axes: int, max_side: int) -> None:
    if len(shape) != axes or not all(0 < side <= max_side for side in shape):
        raise group.make_error(key, f"rows have shape {shape}, which does not fit {column}")


def _require_written_numbers(group: Hdf5Group, key: str) -> None:
    with group.reading(key):
        dtype = group.open_dataset(key).dtype
    if dtype.kind not in "fiu":
        raise group.make_error(key, f"holds {dtype}, not numbers")
    group.require_written(key)


def _open_float_rows(group: Hdf5Group, key: str) -> ArraySeries:
    """Return a function that reads rows as float32, whether they are stored as numbers or as text."""
    if group.is_text(key):
        parsed = group.read_numbers(key, group.open_dataset(key).shape)
        return lambda start, stop: parsed[start:stop]

    _require_written_numbers(group, key)
    read_rows = make_row_reader(group, key)

    def read_floats(start: int, stop: int) -> NDArray[Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            return read_rows(start, stop).astype(np.float32)

    return read_floats
