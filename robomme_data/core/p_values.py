"""Correct p-values for multiple testing."""

import math
from collections.abc import Sequence


def holm_correct(p_values: Sequence[float]) -> list[float]:
    """Return the p-values with Holm's correction, in the order in which they were given.

    The correction bounds the chance of any false alarm, however the tests depend on each other. The smallest
    of n p-values is multiplied by n, the next by n - 1, and so on, and none may fall below the one before.
    For example, [0.04, 0.01, 0.03] becomes [0.06, 0.03, 0.06].

    NaN stands for a test that was not made. It stays NaN, and does not count towards n.
    """
    tested = [index for index, p_value in enumerate(p_values) if not math.isnan(p_value)]
    tested.sort(key=lambda index: p_values[index])

    corrected = [math.nan] * len(p_values)
    largest_so_far = 0.0
    for rank, index in enumerate(tested):
        remaining_tests = len(tested) - rank
        largest_so_far = max(largest_so_far, float(p_values[index]) * remaining_tests)
        corrected[index] = min(largest_so_far, 1.0)
    return corrected
