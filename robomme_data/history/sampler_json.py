"""Write samplers as JSON, and find their classes again by name.

`Anchored(FrameSamp(8))` is written as:

    {"sampler": "Anchored", "inner": {"sampler": "FrameSamp", "frames": 8}}

The JSON never names a module, since modules move and a user's script may run as `__main__`.
"""

import inspect
import json
import sys
from dataclasses import fields, is_dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from robomme_data.core.errors import UsageError, make_choice_error
from robomme_data.core.exports import PACKAGE

# A dataclass field with this key in its metadata is written under another name: that of its argument.
ARGUMENT_NAME = "argument_name"

# All subclasses of `Sampler` by their name in JSON, oldest first. A name has several classes if a notebook
# ran a cell again, or if two modules chose the same name.
_classes_by_name: dict[str, list[type]] = {}


def register(sampler_class: type) -> None:
    """Make a subclass of `Sampler` known under its name."""
    name = _get_json_name(sampler_class)
    _classes_by_name[name] = [*_classes_by_name.get(name, []), sampler_class]


def list_built_in_classes() -> dict[str, type]:
    """Return the samplers of this package by name."""
    latest = {name: classes[-1] for name, classes in _classes_by_name.items()}
    return {name: sampler_class for name, sampler_class in latest.items() if _is_built_in(sampler_class)}


def write(sampler: object) -> str:
    """Return the JSON of a sampler, or raise `UsageError` if it has none."""
    try:
        return json.dumps(_encode(sampler))
    except TypeError as error:
        raise UsageError(f"{sampler!r} cannot be written as JSON: {error}") from error


def read(text: str) -> object:
    """Parse JSON, and turn each object in it that has the key "sampler" into a sampler."""
    try:
        return json.loads(text, object_hook=_decode)
    except UsageError:
        raise
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UsageError(f"this is not a sampler's JSON: {error}") from error


def _encode(value: Any) -> Any:
    if _is_sampler(value):
        return _encode_sampler(value)
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value


def _encode_sampler(sampler: Any) -> dict[str, Any]:
    sampler_class = type(sampler)
    if not is_dataclass(sampler):
        raise TypeError("it is not a dataclass")
    if _was_defined_again(sampler_class):
        raise TypeError(f"its class {sampler_class.__name__} was defined again. Create the sampler again")
    settings = {}
    for field in fields(sampler):
        name = field.metadata.get(ARGUMENT_NAME, field.name)
        settings[name] = _encode(getattr(sampler, field.name))
    return {"sampler": _get_json_name(sampler_class), **settings}


def _decode(content: dict[str, Any]) -> Any:
    if list(content) == ["fraction"]:
        return Fraction(*content["fraction"])
    if "sampler" not in content:
        return content
    sampler_class = _find_class(content.pop("sampler"))
    # A frozen dataclass is hashable only if its settings are, so lists become tuples.
    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in content.items()}
    for name, parameter in inspect.signature(sampler_class).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:  # `Combined(*samplers)` takes no keyword.
            positional_settings = settings.pop(name, ())
            return sampler_class(*positional_settings, **settings)
    return sampler_class(**settings)


def _find_class(name: str) -> type:
    """Return the one class of this name. If it was defined several times in one file, return the latest."""
    if name not in _classes_by_name:
        raise make_choice_error("sampler", name, sorted(_classes_by_name))
    classes = _classes_by_name[name]
    distinct = {_locate_definition(sampler_class): sampler_class for sampler_class in classes}
    if len(distinct) > 1:
        full_names = " and ".join(map(_get_full_name, distinct.values()))
        raise UsageError(f"{full_names} have the same name. Rename the class that you do not mean")
    return classes[-1]


def _locate_definition(sampler_class: type) -> tuple[str, str]:
    # The file counts, not the module, since a script may run as `__main__` and be imported by name too.
    module = sys.modules.get(sampler_class.__module__)
    file = getattr(module, "__file__", sampler_class.__module__)
    return file, sampler_class.__qualname__


def _was_defined_again(sampler_class: type) -> bool:
    namesakes = _classes_by_name[_get_json_name(sampler_class)]
    latest = {_get_full_name(namesake): namesake for namesake in namesakes}
    return latest[_get_full_name(sampler_class)] is not sampler_class


def _get_json_name(sampler_class: type) -> str:
    """Return the class's name. A user's class that is named like a built-in one gets "user." in front."""
    name = sampler_class.__name__
    is_name_taken = any(map(_is_built_in, _classes_by_name.get(name, [])))
    if is_name_taken and not _is_built_in(sampler_class):
        return f"user.{name}"
    return name


def _get_full_name(sampler_class: type) -> str:
    return f"{sampler_class.__module__}.{sampler_class.__qualname__}"


def _is_sampler(value: object) -> bool:
    return type(value) in _classes_by_name.get(_get_json_name(type(value)), [])


def _is_built_in(sampler_class: type) -> bool:
    package, _, _ = sampler_class.__module__.partition(".")
    return package == PACKAGE
