"""The ways an HDF5 data set can hold one camera's frames."""

from collections.abc import Sequence

import h5py
import numpy as np

from robomme_data.core.features import Camera
from robomme_data.core.limits import MAX_FRAME_SIDE, max_encoded_frame_bytes
from robomme_data.core.trajectory import FrameSeries, StoredFrame
from robomme_data.media.images import FrameError, read_header
from robomme_data.sources.hdf5 import Node


def open_frames(node: Node, key: str, name: str) -> tuple[Camera, FrameSeries]:
    """Open NUL-padded strings, variable-length buffers, padded uint8 rows or raw RGB arrays."""
    stored = node.dataset(key)
    with node.reading(key):
        dtype, shape = stored.dtype, stored.shape
    is_raw = dtype == np.uint8 and len(shape) == 4 and shape[3] == 3
    if dtype == np.uint8 and len(shape) == 2:
        slot_bytes = shape[1]
    elif len(shape) == 1 and (dtype.kind in "SV" or h5py.check_vlen_dtype(dtype) in (np.uint8, bytes)):
        slot_bytes = dtype.itemsize
    elif not is_raw:
        raise node.error(
            key, f"holds {dtype} {shape}, which is neither encoded frames nor (T, H, W, 3) uint8"
        )

    def read(start: int, stop: int) -> Sequence[StoredFrame]:
        with node.reading(key):
            rows = stored[start:stop]
            if is_raw:
                return list(rows)
            if dtype.kind == "S":
                return rows.tolist()  # type: ignore[no-any-return]  # NumPy drops the padding
            # Only trailing NULs are padding: a JPEG has hundreds inside, and never ends in one.
            return [bytes(row).rstrip(b"\0") for row in rows]

    if is_raw:
        return checked_camera(node, key, Camera(name, shape[1], shape[2])), FrameSeries(key, read)
    _check_slot(node, key, slot_bytes, MAX_FRAME_SIDE, MAX_FRAME_SIDE)
    try:
        header = read_header(bytes(read(0, 1)[0]))
    except FrameError as error:
        raise node.error(key, f"frame 0: {error}") from error
    camera = checked_camera(node, key, Camera(name, header.height, header.width))
    _check_slot(node, key, slot_bytes, camera.height, camera.width)
    return camera, FrameSeries(key, read)


def checked_camera(node: Node, key: str, camera: Camera) -> Camera:
    if not (0 < camera.height <= MAX_FRAME_SIDE and 0 < camera.width <= MAX_FRAME_SIDE):
        size = f"{camera.width}x{camera.height}"
        raise node.error(key, f"frames are {size}; the limit is 1 to {MAX_FRAME_SIDE} pixels a side")
    return camera


def _check_slot(node: Node, key: str, slot_bytes: int, height: int, width: int) -> None:
    if slot_bytes > (limit := max_encoded_frame_bytes(height, width)):
        raise node.error(key, f"a frame takes {slot_bytes:,} bytes; the limit is {limit:,}")
