"""msgpack messages with arrays in them. Only numbers and images are ever built from what a client sends."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.limits import MAX_FRAME_SIDE, MAX_TEXT_BYTES
from robomme_data.core.media import images
from robomme_data.core.wording import byte_size, excerpt

MAX_MESSAGE_BYTES = 2_000_000_000  # as sent, and again for the images in it once they are decoded
MAX_LIST_LENGTH = 20_000  # and of any axis of an array but a lone one, which may hold an encoded image
MAX_MAP_LENGTH = 1024
MAX_VALUES = 2_000_000  # in all lists and maps: each takes far more memory than the byte that sends it
MAX_AXES = 6

Message = dict[Any, Any]
ArrayWriter = Callable[[NDArray[Any]], Message]
_Value = TypeVar("_Value")

_NUMBERS = [np.dtype(order + code) for code in "?bBhHiIqQefd" for order in "><"]
_TYPES = {spelling: dtype for dtype in _NUMBERS for spelling in (dtype.str, dtype.name)}


def decode(content: bytes | bytearray) -> Message:
    """Takes the arrays of openpi, of msgpack-numpy and of vla-eval. They are read-only."""
    reader = _Reader(decode_images=False)
    message = _unpack(content, reader)
    if not reader.encoded_images:
        return message
    require_decodable(reader.encoded_images)
    del message, reader
    return _unpack(content, _Reader(decode_images=True))


def require_decodable(encoded_images: Iterable[bytes]) -> None:
    """Refuse, from their headers alone, the images of one message if they would take too much memory."""
    size = sum(3 * header.height * header.width for header in map(_image_header, encoded_images))
    if size > MAX_MESSAGE_BYTES:
        raise UsageError(
            f"the message's images decode to {byte_size(size)}; the limit is {byte_size(MAX_MESSAGE_BYTES)}"
        )


def _unpack(content: bytes | bytearray, reader: "_Reader") -> Message:
    try:
        message = msgpack.unpackb(
            content,
            object_hook=reader.read_map,
            list_hook=reader.counted,
            strict_map_key=False,
            max_array_len=MAX_LIST_LENGTH,
            max_map_len=MAX_MAP_LENGTH,
            max_str_len=MAX_TEXT_BYTES,
            max_ext_len=0,
        )
    except UsageError:
        raise
    except (ValueError, TypeError) as error:
        raise UsageError(f"the message is not msgpack, or is past a limit ({excerpt(error, 120)})") from error
    if not isinstance(message, dict):
        raise UsageError(f"a message is a map, not {_described(message)}")
    return message


class _Reader:
    def __init__(self, *, decode_images: bool) -> None:
        self._decode_images = decode_images
        self._values = 0
        self.encoded_images: list[bytes] = []

    def counted(self, values: Any) -> Any:
        self._values += 1 + len(values)
        if self._values > MAX_VALUES:
            raise UsageError(f"the message holds more than {MAX_VALUES:,} values outside arrays")
        return values

    def read_map(self, content: Message) -> Any:
        get = self.counted(content).get
        if b"__ndarray__" in content:
            return _array(get(b"data"), get(b"dtype"), get(b"shape"))
        if b"__npgeneric__" in content:
            return field(content, b"data", (int, float, str))
        if b"nd" in content:
            shape = get(b"shape") if content[b"nd"] is True else []
            array = _array(get(b"data"), get(b"type"), shape)
            return array if content[b"nd"] is True else array.item()
        if "__image__" in content and "dtype" not in content:
            encoded = field(content, "data", bytes)
            self.encoded_images.append(encoded)
            return decode_image(encoded)[0] if self._decode_images else encoded
        if "__ndarray__" in content or "__image__" in content:
            return _array(get("data"), get("dtype"), get("shape"))
        return content


def _array(data: object, spelling: object, shape: object) -> NDArray[Any]:
    if not isinstance(spelling, str) or spelling not in _TYPES:
        raise UsageError(f"an array holds booleans, integers or floats, not {excerpt(spelling)}")
    if not (
        isinstance(shape, list)
        and len(shape) <= MAX_AXES
        and all(type(side) is int and side >= 0 for side in shape)
        and (len(shape) == 1 or max(shape, default=0) <= MAX_LIST_LENGTH)
    ):
        limit = f"{MAX_AXES} axes of {MAX_LIST_LENGTH:,}"
        raise UsageError(f"an array cannot have the shape {excerpt(shape)}; the limit is {limit}")
    size = math.prod(shape) * _TYPES[spelling].itemsize
    if not isinstance(data, bytes) or len(data) != size:
        raise UsageError(f"an array of shape {shape} and type {spelling} needs exactly {size:,} bytes")
    if len(shape) > 2 and max(shape[-3:-1]) > MAX_FRAME_SIDE:
        raise UsageError(f"an image has the shape {shape}; the limit is {MAX_FRAME_SIDE} pixels a side")
    return np.frombuffer(data, _TYPES[spelling]).reshape(shape)


def _image_header(encoded: bytes) -> images.Header:
    try:
        return images.read_header(encoded)
    except images.FrameError as error:
        raise UsageError(str(error)) from error


def decode_image(encoded: bytes) -> tuple[Pixels, bool]:
    """The pixels of a JPEG or PNG as a standard decoder gives them, and whether it is marked true colour."""
    header = _image_header(encoded)
    try:
        return images.decode(encoded, np.empty((header.height, header.width, 3), np.uint8)), header.marked
    except images.FrameError as error:
        raise UsageError(str(error)) from error


def encode(message: Message, write_array: ArrayWriter) -> bytes:
    content: bytes = msgpack.packb(message, default=write_array)
    return content


def field(
    message: Mapping[Any, Any],
    key: str | bytes,
    kind: type[_Value] | tuple[type[Any], ...],
    default: _Value | None = None,
) -> _Value:
    """The value of a key, checked for its type. Without a `default`, the key is required."""
    value = message.get(key)
    if value is None and default is not None:
        return default
    if value is None:
        raise UsageError(f"the message lacks {key!r}")
    if not isinstance(value, kind):
        names = " or ".join(each.__name__ for each in (kind if isinstance(kind, tuple) else [kind]))
        raise UsageError(f"{key!r} must be {names}, not {_described(value)}")
    return value


def numbers(value: object, name: str, axes: int = 1) -> NDArray[np.float32]:
    """An array or nested lists, as float32."""
    try:
        array = np.asarray(value)
    except ValueError:  # rows of different lengths
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.ndim != axes:
        raise UsageError(f"{name} must be a {axes}-dimensional array of numbers, not {_described(value)}")
    return array.astype(np.float32)


def _described(value: object) -> str:
    return f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
