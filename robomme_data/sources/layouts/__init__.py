"""One module per HDF5 layout. A new module here is found by itself, and must fit `Layout`."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from robomme_data.core.wording import excerpt
from robomme_data.sources.episode import Episode, Location
from robomme_data.sources.hdf5 import Node, open_file


class Layout(Protocol):
    def episode_groups(self, file: Node) -> list[str]:
        """The groups that hold an episode each: `[""]` for the whole file, none for another layout."""

    def read(self, group: Node) -> Episode:
        """Check one episode's keys and shapes. Frames are read later, on demand."""


@cache
def _layouts() -> list[Layout]:
    return [
        cast(Layout, import_module(f"{__name__}.{module.name}")) for module in pkgutil.iter_modules(__path__)
    ]


def detect(file: Node) -> tuple[Layout, list[str]]:
    for layout in _layouts():
        if groups := layout.episode_groups(file):
            return layout, groups
    advice = "Expected `state` and `vision`, `joint_action` and `observation`, or `episode_<n>` groups."
    raise file.error("", f"no known layout; its keys are {excerpt(file.names())}", advice)


@contextmanager
def open_episode(location: Location) -> Iterator[Episode]:
    with location.stored.reading() as path, open_file(path) as file:
        layout, _ = detect(file)
        yield layout.read(file.child(location.group))
