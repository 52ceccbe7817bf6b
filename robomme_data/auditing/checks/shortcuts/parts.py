"""Split an answer into *parts*: simple questions about it, such as "which item is at position 1?".

An order of 6 items has 720 values, so hardly any value occurs twice, and no test could see a pattern in the
whole order. A shortcut that reveals it also reveals its parts, and those have few values.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from robomme_data.auditing.task import merge_nearby_points
from robomme_data.core.tasks.rules import AnswerKind

WHOLE_ORDER = "the whole order"
WHOLE_ANSWER = "the whole answer"
LENGTH = "the length"

# A count or a point with more distinct values than this is read only roughly.
MAX_DISTINCT_NUMBERS = 12

# Class labels give each scene's class as 0, 1, 2 and so on. They have shape (scenes,).
ClassLabels = NDArray[np.intp]
_RawParts = dict[str, Iterable[Hashable]]


def encode_labels(values: Iterable[Hashable]) -> ClassLabels:
    """Number the distinct values in the order in which they occur: "b", "a", "b" becomes 0, 1, 0."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)


def split_into_parts(values: Sequence[Any], kind: AnswerKind) -> dict[str, ClassLabels]:
    """Return the labels of each part by its name, given the answer in each scene.

    The whole answer is a part too, under the name that `get_whole_part_name` returns.

    A part is left out if it never varies, or if it divides the scenes just as an earlier part does. So the
    result is empty if every scene has the same answer.
    """
    classes = merge_nearby_points(values) if kind == "point" else values
    if len(set(classes)) == 1:
        return {}
    raw_parts: _RawParts
    if kind == "sequence":
        raw_parts = _split_sequences(values)
    elif kind == "class":
        raw_parts = {WHOLE_ANSWER: classes}
    else:
        axis_names = ["the count"] if kind == "count" else ["the row", "the column"]
        raw_parts = _split_numbers(values, classes, axis_names)
    parts: dict[str, ClassLabels] = {}
    for name, raw_labels in raw_parts.items():
        labels = encode_labels(raw_labels)
        is_repeat = any(np.array_equal(labels, earlier) for earlier in parts.values())
        if labels.max() > 0 and not is_repeat:
            parts[name] = labels
    return parts


def get_whole_part_name(parts: Mapping[str, ClassLabels]) -> str:
    """Return the name of the part that is the whole answer."""
    return WHOLE_ORDER if WHOLE_ORDER in parts else WHOLE_ANSWER


def _split_sequences(sequences: Sequence[Sequence[Hashable]]) -> _RawParts:
    """Return as parts the sequence, its length, the item at each position, and the position of each item."""
    parts: _RawParts = {
        WHOLE_ORDER: [tuple(sequence) for sequence in sequences],
        LENGTH: [len(sequence) for sequence in sequences],
    }
    for position, items in enumerate(zip_longest(*sequences), 1):
        parts[f"position {position}"] = items
    all_have_the_same_items = len({frozenset(sequence) for sequence in sequences}) == 1
    if all_have_the_same_items:
        for item in sorted(set(sequences[0]), key=str):
            # The items of a slot order are the numbers of start positions.
            name = item if isinstance(item, str) else f"slot {item}"
            parts[f"the position of {name}"] = [sequence.index(item) for sequence in sequences]
    return parts


def _split_numbers(values: Sequence[Any], classes: Sequence[Any], axis_names: Sequence[str]) -> _RawParts:
    """Return as parts the whole count or point, and for the half and the third in which each number lies."""
    axes = np.array(values, float).reshape(len(values), -1).T  # (1 or 2, scenes)
    halves: _RawParts = {}
    thirds: _RawParts = {}
    for name, numbers in zip(axis_names, axes, strict=True):
        halves[f"the half of {name}"] = _assign_bins(numbers, 2)
        thirds[f"the third of {name}"] = _assign_bins(numbers, 3)
    whole = classes
    if len(set(classes)) > MAX_DISTINCT_NUMBERS:
        # Points that are spread over the image never repeat, so their quadrant stands for the whole answer.
        whole = list(zip(*halves.values(), strict=True))
    return {WHOLE_ANSWER: whole, **halves, **thirds}


def _assign_bins(numbers: NDArray[np.float64], bin_count: int) -> list[int]:
    """Return each number's bin. The bins are about equally full, and equal numbers share a bin."""
    return [int(bin_count * (rank - 0.5) / len(numbers)) for rank in stats.rankdata(numbers)]
