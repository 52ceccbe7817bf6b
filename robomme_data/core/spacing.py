"""Pick items that are evenly spaced over a sequence, such as a few frames of an episode."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

_Item = TypeVar("_Item")


def pick_evenly(items: Sequence[_Item], count: int) -> list[_Item]:
    """Return exactly `count` items, from the first to the last. Items repeat if there are too few."""
    indexes = np.linspace(0, len(items) - 1, count, dtype=int)
    return [items[index] for index in indexes]


def pick_at_most(items: Sequence[_Item], limit: int) -> list[_Item]:
    """Return all items if there are at most `limit`, and otherwise `limit` evenly spaced ones."""
    return pick_evenly(items, min(limit, len(items)))
