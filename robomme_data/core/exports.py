"""Let a public class be known by its public name, so that pickles survive when modules move."""

from typing import TypeVar

PACKAGE = "robomme_data"

_Class = TypeVar("_Class", bound=type)


def exported(cls: _Class) -> _Class:
    """Make pickle name this class `robomme_data.<Name>`, and not by the module that defines it.

    The class must be listed in `robomme_data/__init__.pyi`, where pickle then looks it up.
    """
    cls.__module__ = PACKAGE
    return cls
