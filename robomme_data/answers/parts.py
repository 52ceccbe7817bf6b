"""The parts of an answer that a clue may give away: the whole order, one position, or one item's place."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

WHOLE = "the whole order"

Codes = NDArray[np.intp]  # 0, 1, 2, ...


def parts_of(orders: Sequence[Sequence[Hashable]]) -> dict[str, Codes]:
    """Each scene's label, by the name of the part. Parts that never vary, or repeat another, are left out.

    With many items hardly any order occurs twice, so a clue shows only in the smaller parts.
    """
    labels: dict[str, Iterable[Hashable]] = {WHOLE: map(tuple, orders)}
    labels |= {f"position {at + 1}": items for at, items in enumerate(zip(*orders, strict=True))}
    if len({frozenset(order) for order in orders}) == 1:
        for item in sorted(set(orders[0]), key=str):
            name = item if isinstance(item, str) else f"slot {item}"
            labels[f"the position of {name}"] = [order.index(item) for order in orders]
    parts: dict[str, Codes] = {}
    for name, codes in zip(labels, map(coded, labels.values()), strict=True):
        if codes.any() and not any(np.array_equal(codes, earlier) for earlier in parts.values()):
            parts[name] = codes
    return parts


def coded(values: Iterable[Hashable]) -> Codes:
    """Equal values get equal numbers, counted in the order in which they first occur."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)
