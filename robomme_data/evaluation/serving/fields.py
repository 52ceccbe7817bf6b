"""Read the fields of a client's message, with errors that name the field. It needs no msgpack."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError

Message = dict[Any, Any]
_Value = TypeVar("_Value")


def get_field(
    message: Mapping[Any, Any],
    key: str | bytes,
    expected_type: type[_Value] | tuple[type[Any], ...],
    default: _Value | None = None,
) -> _Value:
    """Return the value of a key, or raise `UsageError` if it has another type.

    Without a `default`, the key is required.
    """
    value = message.get(key)
    if value is None:
        if default is None:
            raise UsageError(f"the message lacks {key!r}")
        return default
    if not isinstance(value, expected_type):
        allowed_types = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        names = " or ".join(allowed.__name__ for allowed in allowed_types)
        raise UsageError(f"{key!r} must be {names}, not {describe_type(value)}")
    return value


def as_floats(value: object, name: str, axes: int = 1) -> NDArray[np.float32]:
    """Return an array or nested lists as float32, or raise a `UsageError` that calls the value `name`."""
    try:
        array = np.asarray(value)
    except ValueError:  # The rows have different lengths.
        array = None
    if array is None or array.dtype.kind not in "biuf" or array.ndim != axes:
        raise UsageError(f"{name} must be a {axes}-dimensional array of numbers, not {describe_type(value)}")
    return array.astype(np.float32)


def describe_type(value: object) -> str:
    """Return the type of a value for an error, with the shape if it is an array."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return type(value).__name__
