"""Decode and encode msgpack messages that have arrays in them.

Only numbers, text and images are ever built from what a client sends. Nothing is unpickled.

msgpack has no arrays, so each client sends an array as a map. These are the forms:

    openpi          {b"__ndarray__": True, b"data": ..., b"dtype": "<f4", b"shape": [2, 8]}
    openpi, scalar  {b"__npgeneric__": True, b"data": 1.5}
    msgpack-numpy   {b"nd": True, b"data": ..., b"type": "<f4", b"shape": [2, 8]}; a scalar has False
    vla-eval        {"__ndarray__": True, "data": ..., "dtype": "<f4", "shape": [2, 8]}
    vla-eval, image {"__image__": True, "data": ...}, with a JPEG or PNG, or with "dtype" and "shape" if raw
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import msgpack
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_FRAME_SIDE, MAX_TEXT_BYTES
from robomme_data.core.media import images
from robomme_data.core.wording import format_excerpt, format_size
from robomme_data.evaluation.serving.fields import Message, describe_type, get_field

MAX_MESSAGE_BYTES = 2_000_000_000  # This limits a message as sent, and also its decoded images.
MAX_LIST_LENGTH = 20_000  # This also limits each axis of an array that has several.
MAX_MAP_LENGTH = 1024
MAX_VALUES = 2_000_000  # This counts all lists and maps. A value takes far more memory than its one byte.
MAX_AXES = 6

ArrayWriter = Callable[[NDArray[Any]], Message]


def _list_number_types() -> dict[str, np.dtype[Any]]:
    """Return the types of booleans, integers and floats, under names such as "<f4" and "float32"."""
    types = {}
    for type_code in "?bBhHiIqQefd":
        for byte_order in "><":  # A name such as "float32" means little-endian, so that order comes last.
            dtype = np.dtype(byte_order + type_code)
            types[dtype.str] = dtype
            types[dtype.name] = dtype
    return types


_NUMBER_TYPES = _list_number_types()


def decode(content: bytes | bytearray) -> Message:
    """Return the message in these bytes, or raise `UsageError`. Its arrays are read-only."""
    # The first pass leaves JPEGs and PNGs encoded, so that their total size is known before any is decoded.
    first_pass = _MessageReader(decodes_images=False)
    message = first_pass.read(content)
    if not first_pass.encoded_images:
        return message
    require_decodable(first_pass.encoded_images)
    del message, first_pass  # This frees their memory for the second pass.
    return _MessageReader(decodes_images=True).read(content)


def encode(message: Message, write_array: ArrayWriter) -> bytes:
    """Return the bytes of a message. `write_array` turns each array into the map that the client expects."""
    content: bytes = msgpack.packb(message, default=write_array)
    return content


class _MessageReader:
    """One pass over a message, which turns the maps that stand for arrays into arrays."""

    def __init__(self, *, decodes_images: bool) -> None:
        self.encoded_images: list[bytes] = []
        self._decodes_images = decodes_images
        self._value_count = 0

    def read(self, content: bytes | bytearray) -> Message:
        try:
            message = msgpack.unpackb(
                content,
                object_hook=self._read_map,
                list_hook=self._read_list,
                strict_map_key=False,
                max_array_len=MAX_LIST_LENGTH,
                max_map_len=MAX_MAP_LENGTH,
                max_str_len=MAX_TEXT_BYTES,
                max_ext_len=0,
            )
        except UsageError:  # This is a ValueError too, but it names its cause already.
            raise
        except (ValueError, TypeError) as error:
            detail = format_excerpt(error, 120)
            raise UsageError(f"the message is not msgpack, or is past a limit ({detail})") from error
        if not isinstance(message, dict):
            raise UsageError(f"a message must be a map, not {describe_type(message)}")
        return message

    def _read_list(self, values: list[Any]) -> list[Any]:
        self._count_values(1 + len(values))
        return values

    def _read_map(self, content: Message) -> Any:
        self._count_values(1 + len(content))
        if b"__ndarray__" in content:
            return _build_array(content.get(b"data"), content.get(b"dtype"), content.get(b"shape"))
        if b"__npgeneric__" in content:
            return get_field(content, b"data", (int, float, str))
        if content.get(b"nd") is True:
            return _build_array(content.get(b"data"), content.get(b"type"), content.get(b"shape"))
        if b"nd" in content:
            return _build_array(content.get(b"data"), content.get(b"type"), shape=[]).item()
        if "__image__" in content and "dtype" not in content:
            return self._read_image(get_field(content, "data", bytes))
        if "__ndarray__" in content or "__image__" in content:
            return _build_array(content.get("data"), content.get("dtype"), content.get("shape"))
        return content

    def _read_image(self, encoded: bytes) -> Pixels | bytes:
        self.encoded_images.append(encoded)
        return decode_image(encoded) if self._decodes_images else encoded

    def _count_values(self, count: int) -> None:
        self._value_count += count
        if self._value_count > MAX_VALUES:
            raise UsageError(f"the message holds more than {MAX_VALUES:,} values outside arrays")


def _build_array(data: object, type_name: object, shape: object) -> NDArray[Any]:
    if not isinstance(type_name, str) or type_name not in _NUMBER_TYPES:
        raise UsageError(f"an array must hold booleans, integers or floats, not {format_excerpt(type_name)}")
    if not _is_allowed_shape(shape):
        limit = f"{MAX_AXES} axes of {MAX_LIST_LENGTH:,}"
        raise UsageError(f"an array cannot have the shape {format_excerpt(shape)}; the limit is {limit}")

    dtype = _NUMBER_TYPES[type_name]
    size = math.prod(shape) * dtype.itemsize
    if not isinstance(data, bytes) or len(data) != size:
        raise UsageError(f"an array of shape {shape} and type {type_name} needs exactly {size:,} bytes")
    if len(shape) >= 3:
        *_, height, width, _ = shape  # Such an array holds images: (..., H, W, channels).
        if max(height, width) > MAX_FRAME_SIDE:
            raise UsageError(f"an image has the shape {shape}; the limit is {MAX_FRAME_SIDE} pixels a side")
    return np.frombuffer(data, dtype).reshape(shape)


def _is_allowed_shape(shape: object) -> TypeGuard[list[int]]:
    if not isinstance(shape, list) or len(shape) > MAX_AXES:
        return False
    if not all(type(length) is int and length >= 0 for length in shape):
        return False
    # An array with one axis may be longer, since it may hold the bytes of a JPEG.
    return len(shape) == 1 or max(shape, default=0) <= MAX_LIST_LENGTH


def require_decodable(encoded_images: Iterable[bytes]) -> None:
    """Raise `UsageError` if these JPEGs and PNGs would take too much memory. Only their headers are read."""
    size = 0
    for encoded in encoded_images:
        header = read_image_header(encoded)
        size += header.height * header.width * 3
    if size > MAX_MESSAGE_BYTES:
        limit = format_size(MAX_MESSAGE_BYTES)
        raise UsageError(f"the message's images decode to {format_size(size)}; the limit is {limit}")


def read_image_header(encoded: bytes) -> images.ImageHeader:
    """Return the header of a JPEG or PNG, or raise `UsageError`."""
    try:
        return images.read_header(encoded)
    except images.FrameError as error:
        raise UsageError(str(error)) from error


def decode_image(encoded: bytes) -> Pixels:
    """Return the (H, W, 3) pixels of a JPEG or PNG, as a standard decoder gives them."""
    header = read_image_header(encoded)
    pixels = np.empty((header.height, header.width, 3), np.uint8)
    try:
        return images.decode(encoded, pixels)
    except images.FrameError as error:
        raise UsageError(str(error)) from error
