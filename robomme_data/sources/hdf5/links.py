"""Find what a key names in an HDF5 file, and refuse links to other files.

A key is a path such as `episode_0/timestep_3/obs/joint_state`. Each name in it is a link. A hard link is the
normal kind. A soft link names another key. An external link names another file, and h5py would follow it
silently, so we walk a key one link at a time.
"""

import posixpath
from pathlib import Path
from typing import NamedTuple

import h5py

from robomme_data.core.errors import DataError, Problem

_MAX_SOFT_LINKS = 8


class OpenGroup(NamedTuple):
    """An open group: h5py's handle, its key through hard links, and the type of each link in it."""

    handle: h5py.h5g.GroupID
    key: str
    link_types: dict[bytes, int]


class HardLink(NamedTuple):
    """The name of a dataset or group within its parent group."""

    parent: OpenGroup
    name: bytes


class LinkResolver:
    """A resolver of the keys in one open file.

    It keeps each group open with the list of its links, because RoboMME has 21 small datasets for each step,
    and walking down from the root for each would take longer than reading them.
    """

    def __init__(self, path: Path, file: h5py.File) -> None:
        self._file = file
        self._path = path
        self._groups: dict[str, OpenGroup | None] = {}

    def find_link(self, key: str, soft_links: int = 0) -> HardLink | None:
        """Return the hard link that `key` resolves to, or None if the key is missing.

        Args:
            key: A path from the root of the file.
            soft_links: How many soft links were already followed to get here.
        """
        parent_key, _, name = key.rpartition("/")
        parent = self.find_group(parent_key, soft_links)
        if parent is None:
            return None
        if not name:  # The key is the root, which has no link but "." in itself.
            return HardLink(parent, b".")
        link_name = name.encode()
        link_type = parent.link_types.get(link_name)
        if link_type == h5py.h5l.TYPE_HARD:
            return HardLink(parent, link_name)
        if link_type is None:
            return None

        if link_type != h5py.h5l.TYPE_SOFT:
            raise self._make_error(key, "is an external link, which is not followed")
        if soft_links >= _MAX_SOFT_LINKS:
            raise self._make_error(key, "is a soft link that leads in a circle")
        target = parent.handle.links.get_val(link_name).decode()
        absolute_target = posixpath.normpath(posixpath.join("/", parent.key, target))
        return self.find_link(absolute_target.lstrip("/"), soft_links + 1)

    def find_group(self, key: str, soft_links: int = 0) -> OpenGroup | None:
        """Return the group at `key`, or None if the key is missing or is not a group."""
        if key not in self._groups:
            self._groups[key] = self._open_group(key, soft_links)
        return self._groups[key]

    def is_hard_linked_group(self, key: str) -> bool:
        """Return whether `key` is a group, and not a dataset or a soft or external link. It is not opened."""
        if not key:
            return True
        parent_key, _, name = key.rpartition("/")
        parent = self.find_group(parent_key)
        if parent is None or parent.link_types.get(name.encode()) != h5py.h5l.TYPE_HARD:
            return False
        return bool(h5py.h5g.get_objinfo(parent.handle, name.encode()).type == h5py.h5g.GROUP)

    def _open_group(self, key: str, soft_links: int) -> OpenGroup | None:
        if not key:
            return _list_links(h5py.h5g.open(self._file.id, b"/"), "")
        link = self.find_link(key, soft_links)
        if link is None:
            return None
        handle = h5py.h5o.open(link.parent.handle, link.name)
        if not isinstance(handle, h5py.h5g.GroupID):
            return None
        return _list_links(handle, f"{link.parent.key}/{link.name.decode()}".lstrip("/"))

    def _make_error(self, key: str, cause: str) -> DataError:
        return DataError(Problem(self._path, cause, key, "Copy the data into the file."))


def _list_links(handle: h5py.h5g.GroupID, key: str) -> OpenGroup:
    link_types: dict[bytes, int] = {}

    def add_link(name: bytes, link: h5py.h5l.LinkInfo) -> None:
        link_types[name] = link.type

    handle.links.iterate(add_link, info=True)
    return OpenGroup(handle, key, link_types)
