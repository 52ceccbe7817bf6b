"""An episode's frames, depth maps, instruction and rate, in each way that HDF5 can hold them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import ArraySeries, Camera, FrameSeries, Paraphrases
from robomme_data.core.errors import DataError
from robomme_data.core.limits import MAX_FRAME_SIDE, max_encoded_frame_bytes
from robomme_data.core.media.images import FrameError, Header, decode_depth, read_header
from robomme_data.sources.checks import require_short_instruction
from robomme_data.sources.hdf5.node import Node
from robomme_data.sources.hdf5.rows import row_reader
from robomme_data.sources.text import join_wordings, parse_wordings

_MAX_RATE = 1000


def open_frames(node: Node, key: str, name: str) -> tuple[Camera, FrameSeries]:
    stored = node.dataset(key)
    if holds_encoded_images(node, key):
        header, read_images = _open_images(node, key)
        return Camera(name, header.height, header.width), FrameSeries(key, read_images)
    dtype, shape = stored.dtype, stored.shape
    if not (dtype == np.uint8 and len(shape) == 4 and shape[3] == 3):
        cause = f"holds {dtype} {shape}, which is neither encoded frames nor (T, H, W, 3) uint8"
        raise node.error(key, cause)
    camera, read = checked_camera(node, key, Camera(name, shape[1], shape[2])), row_reader(node, key)
    return camera, FrameSeries(key, lambda start, stop: list(read(start, stop)))


def open_encoded_depth(node: Node, key: str) -> tuple[tuple[int, int], ArraySeries]:
    """The maps' shape, and their values as uint16."""
    first, read_images = _open_images(node, key)

    def decoded(step: int, image: bytes) -> NDArray[np.uint16]:
        try:
            header = read_header(image)
            header.require_size(first.height, first.width)
            if not header.is_gray_png:
                raise FrameError("an encoded depth map must be a gray PNG of 8 or 16 bits")
            return decode_depth(image)
        except FrameError as error:
            raise node.error(key, f"frame {step}: {error}") from error

    def read(start: int, stop: int) -> NDArray[Any]:
        return np.stack([decoded(*each) for each in enumerate(read_images(start, stop), start)])

    read(0, 1)
    return (first.height, first.width), read


def holds_encoded_images(node: Node, key: str) -> bool:
    """As NUL-padded strings, variable-length buffers or padded uint8 rows."""
    stored = node.dataset(key)
    with node.reading(key):
        dtype, axes = stored.dtype, len(stored.shape or ())
    if axes == 2:
        return bool(dtype == np.uint8)
    return axes == 1 and (dtype.kind in "SV" or h5py.check_vlen_dtype(dtype) in (np.uint8, bytes))


def checked_camera(node: Node, key: str, camera: Camera) -> Camera:
    if not (0 < camera.height <= MAX_FRAME_SIDE and 0 < camera.width <= MAX_FRAME_SIDE):
        size = f"{camera.width}x{camera.height}"
        raise node.error(key, f"frames are {size}; the limit is 1 to {MAX_FRAME_SIDE} pixels a side")
    return camera


def _open_images(node: Node, key: str) -> tuple[Header, Callable[[int, int], list[bytes]]]:
    """The first image's header, and a reader of rows. No image past the size limit is loaded."""
    stored = node.dataset(key)
    dtype, read_rows = stored.dtype, row_reader(node, key)
    slot_bytes = stored.shape[1] if stored.ndim == 2 else dtype.itemsize
    limit = max_encoded_frame_bytes(MAX_FRAME_SIDE, MAX_FRAME_SIDE)

    def require_fit(frame: str, size: int) -> None:
        if size > limit:
            raise node.error(key, f"{frame} takes {size:,} bytes; the limit is {limit:,}")

    def read(start: int, stop: int) -> list[bytes]:
        with node.reading(key):
            rows = read_rows(start, stop)
            # Only trailing NULs are padding: a JPEG has hundreds inside, and never ends in one.
            if dtype.kind == "O":
                for step, row in enumerate(rows, start):
                    require_fit(f"frame {step}", len(row))
                return [bytes(row).rstrip(b"\0") for row in rows]
            # Faster than `rstrip` or NumPy's strings, which look at one byte at a time.
            slots = rows.view(np.uint8).reshape(len(rows), slot_bytes)
            ends = [filled.tobytes().rfind(1) + 1 for filled in slots != 0]
            return [slot[:end].tobytes() for slot, end in zip(slots, ends, strict=True)]

    require_fit("a frame", slot_bytes)
    try:
        header = read_header(read(0, 1)[0])
    except FrameError as error:
        raise node.error(key, f"frame 0: {error}") from error
    limit = max_encoded_frame_bytes(header.height, header.width)
    require_fit("a frame", slot_bytes)
    return header, read


def read_wordings(node: Node, *keys: str) -> tuple[Paraphrases, tuple[str, ...]]:
    """Read every wording of the instruction, in the order stored, and give notices with them.

    A fault after the first wording costs only the later ones.
    """
    found: list[Paraphrases] = []
    try:
        for key in keys:
            for value in _stored_wordings(node, key):
                found.append(_checked_wordings(node, key, value))
    except DataError as error:
        if not any(each.seen for each in found):
            raise
        return join_wordings(found), (f"{error} Only the paraphrases before it are kept.",)
    return join_wordings(found), ()


def _stored_wordings(node: Node, key: str) -> Sequence[Any]:
    """The key holds one string or several, or it is a group with `seen` and `unseen`."""
    splits = [name for name in node.names(key) if name in ("seen", "unseen")]
    if splits:
        return [{split: node.texts(f"{key}/{split}") for split in splits}]
    return node.texts(key) if key in node else []


def _checked_wordings(node: Node, key: str, value: Any) -> Paraphrases:
    try:
        wordings = parse_wordings(value)
    except ValueError as error:
        raise node.error(key, str(error)) from error
    for text in wordings.seen + wordings.unseen:
        require_short_instruction(text, partial(node.error, key))
    return wordings


def read_rate(node: Node, key: str) -> int | None:
    if key not in node:
        return None
    rate = float(node.numbers(key, ()))
    if not (1 <= rate <= _MAX_RATE and rate.is_integer()):
        raise node.error(key, f"is {rate:g}, not a whole number from 1 to {_MAX_RATE}")
    return int(rate)
