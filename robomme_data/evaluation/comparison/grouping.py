"""Group and sort the lists that a comparison works on."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Return the items of each key. The keys and the items keep the order in which they came."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts `ckpt9` before `ckpt10`."""
    padded = re.sub(r"\d+", lambda digits: digits.group().zfill(20), name)
    return padded, name
