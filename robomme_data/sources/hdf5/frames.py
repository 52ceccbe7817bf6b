"""Read frames and depth maps from a dataset that has one row for each step.

T frames are stored either as raw RGB of shape (T, H, W, 3), or as JPEG or PNG images in one of three ways:

- as T strings of one fixed length, padded with NUL bytes,
- as a (T, length) array of uint8, padded in the same way,
- as T buffers of variable length.
"""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import ArraySeries, Camera, FrameSeries
from robomme_data.core.limits import MAX_FRAME_SIDE, compute_encoded_frame_limit
from robomme_data.core.media.images import FrameError, decode_depth, read_header, require_size_within_limit
from robomme_data.sources.hdf5.group import Hdf5Group, Shape
from robomme_data.sources.hdf5.rows import make_row_reader


def open_frames(group: Hdf5Group, key: str, camera_name: str) -> tuple[Camera, FrameSeries]:
    """Check a dataset of frames, and return its camera and a reader of its frames."""
    if has_encoded_images(group, key):
        images = _EncodedImages(group, key)
        return Camera(camera_name, images.height, images.width), FrameSeries(key, images.read)

    dataset = group.open_dataset(key)
    shape: Shape = dataset.shape or ()
    if dataset.dtype != np.uint8 or len(shape) != 4 or shape[-1] != 3:
        cause = f"holds {dataset.dtype} {shape}, which is neither encoded frames nor (T, H, W, 3) uint8"
        raise group.make_error(key, cause)
    _, height, width, _ = shape
    require_frame_size(group, key, height, width)
    read_rows = make_row_reader(group, key)
    frames = FrameSeries(key, lambda start, stop: list(read_rows(start, stop)))
    return Camera(camera_name, height, width), frames


def open_encoded_depth(group: Hdf5Group, key: str) -> tuple[tuple[int, int], ArraySeries]:
    """Check a dataset of depth PNGs, and return their (height, width) and a reader of their uint16 values."""
    images = _EncodedImages(group, key)

    def decode(step: int, image: bytes) -> NDArray[np.uint16]:
        try:
            header = read_header(image)
            header.require_size(images.height, images.width)
            if not header.is_gray_png:
                raise FrameError("an encoded depth map must be a gray PNG of 8 or 16 bits")
            return decode_depth(image)
        except FrameError as error:
            raise group.make_error(key, f"frame {step}: {error}") from error

    def read_maps(start: int, stop: int) -> NDArray[Any]:
        return np.stack([decode(step, image) for step, image in enumerate(images.read(start, stop), start)])

    read_maps(0, 1)  # This reports the wrong kind of image before any encoding starts.
    return (images.height, images.width), read_maps


def has_encoded_images(group: Hdf5Group, key: str) -> bool:
    """Return whether the dataset has the shape and type of stored JPEG or PNG images."""
    dataset = group.open_dataset(key)
    with group.reading(key):
        dtype = dataset.dtype
        axes = len(dataset.shape or ())
    if axes == 2:
        return bool(dtype == np.uint8)
    has_fixed_length = dtype.kind in "SV"
    has_variable_length = h5py.check_vlen_dtype(dtype) in (np.uint8, bytes)
    return axes == 1 and (has_fixed_length or has_variable_length)


def require_frame_size(group: Hdf5Group, key: str, height: int, width: int) -> None:
    """Raise `DataError` if the raw frames at `key` are empty or too large."""
    try:
        require_size_within_limit(height, width)
    except FrameError as error:
        raise group.make_error(key, str(error)) from error


class _EncodedImages:
    """The images of one dataset, without their padding. The first image gives the size."""

    def __init__(self, group: Hdf5Group, key: str) -> None:
        self._group = group
        self._key = key
        self._read_rows = make_row_reader(group, key)
        dataset = group.open_dataset(key)
        self._has_variable_length = dataset.dtype.kind == "O"
        self._row_bytes = dataset.shape[1] if dataset.ndim == 2 else dataset.dtype.itemsize

        # The limit depends on the picture's size. Until that is known, the largest picture's limit applies.
        self._max_bytes = compute_encoded_frame_limit(MAX_FRAME_SIDE, MAX_FRAME_SIDE)
        try:
            header = read_header(self.read(0, 1)[0])
        except FrameError as error:
            raise group.make_error(key, f"frame 0: {error}") from error
        self.height = header.height
        self.width = header.width
        self._max_bytes = compute_encoded_frame_limit(self.height, self.width)
        self._require_within_limit("a frame", self._row_bytes)

    def read(self, start: int, stop: int) -> list[bytes]:
        self._require_within_limit("a frame", self._row_bytes)
        rows = self._read_rows(start, stop)
        # Only the NUL bytes at the end are padding. A JPEG has hundreds inside, and never ends in one.
        if self._has_variable_length:
            for step, row in enumerate(rows, start):
                self._require_within_limit(f"frame {step}", len(row))
            return [bytes(row).rstrip(b"\0") for row in rows]
        with self._group.reading(self._key):
            padded_images = rows.view(np.uint8).reshape(len(rows), self._row_bytes)
        return [_strip_padding(image) for image in padded_images]

    def _require_within_limit(self, frame: str, size: int) -> None:
        if size > self._max_bytes:
            cause = f"{frame} takes {size:,} bytes; the limit is {self._max_bytes:,}"
            raise self._group.make_error(self._key, cause)


def _strip_padding(image: NDArray[np.uint8]) -> bytes:
    # This is faster than `bytes.rstrip`, which looks at one byte at a time.
    is_nonzero = (image != 0).tobytes()
    end = is_nonzero.rfind(1) + 1
    return image[:end].tobytes()
