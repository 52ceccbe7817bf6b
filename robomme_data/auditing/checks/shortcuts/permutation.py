"""A permutation test of whether any column of a candidate shortcut predicts any part of the answer.

Each pair of a column and a part gets a *score* from a one-way analysis of variance. The score is an
approximate p-value, so lower is stronger, and parts with few and with many labels are on one scale. The best
score is then compared with the best scores under shuffled answers. That makes the final p-value exact,
however rough the approximation is.

In the shapes below, a *group* is the set of scenes that have one label in one part.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from robomme_data.auditing.checks.shortcuts.columns import ScaledColumns
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels

_FIRST_BATCH_SHUFFLES = 50
_MAX_BATCH_VALUES = 1_000_000
_ENOUGH_EXTREME_SHUFFLES = 20
# Scores span many powers of ten, so two that differ by less than this share count as equal.
_RELATIVE_TIE = 1e-2
# This is well above the rounding error of float32.
_MIN_UNEXPLAINED = 1e-4
_MAX_LOG_ARRANGEMENTS = 200


class VarianceAnalysis:
    """A one-way analysis of variance of many columns against each part of an answer."""

    def __init__(self, parts: Mapping[str, ClassLabels]) -> None:
        self._group_members = _build_group_members(parts)  # (groups, scenes)
        groups_per_part = [labels.max() + 1 for labels in parts.values()]
        # This matrix adds up the groups of each part. It has shape (parts, groups).
        self._part_groups = np.repeat(np.eye(len(parts), dtype=np.float32), groups_per_part, axis=1)

    def count_shuffles_per_batch(self, columns: ScaledColumns) -> int:
        """Return how many shuffles `explain` can take at once without needing much memory."""
        return max(1, _MAX_BATCH_VALUES // (len(self._group_members) * max(columns.shape)))

    def explain(self, columns: ScaledColumns, shuffles: NDArray[np.intp]) -> NDArray[np.float32]:
        """Return the share of each column's variance that each part explains, as (parts, shuffles, columns).

        Each row of `shuffles` is an order of the scenes.
        """
        part_count, group_count = self._part_groups.shape
        members = self._group_members.take(shuffles, axis=1)  # (groups, shuffles, scenes)
        sums = members.reshape(-1, len(columns)) @ columns  # (groups * shuffles, columns)
        # A column has mean 0 and length 1, so these squares are the shares of its variance that each
        # group explains. They are computed in place, because the array is large.
        explained_by_group = np.square(sums, out=sums).reshape(group_count, -1)
        explained = self._part_groups @ explained_by_group  # (parts, shuffles * columns)
        return explained.reshape(part_count, len(shuffles), -1)


class PermutationTest:
    """A test of scaled columns of shape (scenes, columns) against the parts of one answer.

    Attributes:
        score: The best score of any column and part, with the true answers.
    """

    def __init__(self, columns: ScaledColumns, parts: Mapping[str, ClassLabels]) -> None:
        self._columns = columns
        self._scene_count = len(columns)
        group_sizes = [np.bincount(labels) for labels in parts.values()]
        groups_per_part = np.array([len(sizes) for sizes in group_sizes])  # (parts,)
        self._analysis = VarianceAnalysis(parts)
        # With shuffled answers, the share of a column's variance that a part leaves unexplained follows
        # about the distribution Beta(a, b). Both parameters have shape (parts, 1).
        self._beta_a = np.maximum(self._scene_count - groups_per_part, 1)[:, None] / 2
        self._beta_b = (groups_per_part - 1)[:, None] / 2
        self._min_unexplained = self._find_min_unexplained(group_sizes)  # (parts, columns)

        true_order = np.arange(self._scene_count)
        (true_score,) = self._score_shuffles(true_order[None])
        self.score = float(true_score)

    def compute_p_value(self, max_shuffles: int, seed: int) -> float:
        """Return the share of shuffles that score at least as well as the true answers.

        Shuffling stops early once enough of them have done so (Besag and Clifford, 1991). Data without a
        shortcut, which is the usual case, therefore needs few shuffles.
        """
        rng = np.random.default_rng(seed)
        max_batch_size = self._analysis.count_shuffles_per_batch(self._columns)
        shuffle_count = extreme_count = 0
        while shuffle_count < max_shuffles and extreme_count < _ENOUGH_EXTREME_SHUFFLES:
            doubling_size = max(_FIRST_BATCH_SHUFFLES, shuffle_count)
            batch_size = min(doubling_size, max_batch_size, max_shuffles - shuffle_count)
            true_orders = np.tile(np.arange(self._scene_count), (batch_size, 1))
            scores = self._score_shuffles(rng.permuted(true_orders, axis=1))
            extreme_count += int(np.sum(scores <= self.score * (1 + _RELATIVE_TIE)))
            shuffle_count += batch_size
        return (1 + extreme_count) / (1 + shuffle_count)

    def _score_shuffles(self, shuffles: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the best score for each order of the scenes. `shuffles` has shape (shuffles, scenes)."""
        unexplained = 1 - self._analysis.explain(self._columns, shuffles)  # (parts, shuffles, columns)
        np.maximum(unexplained, self._min_unexplained[:, None], out=unexplained)
        of_best_column = unexplained.min(axis=2).clip(max=1).astype(float)  # (parts, shuffles)
        scores = special.betainc(self._beta_a, self._beta_b, of_best_column)
        return np.asarray(scores.min(axis=0))

    def _find_min_unexplained(self, group_sizes: Sequence[NDArray[np.intp]]) -> NDArray[np.float32]:
        """Return, for each part and column, the unexplained share below which the score stops improving.

        A word that occurs once coincides with an answer that occurs once in 1 of n shuffles. That perfect fit
        would score as well as a true shortcut, and so hide it. Therefore no score may be better than the
        probability of one arrangement of the column's values, or of the part's labels.
        """
        by_column = []
        for column in self._columns.T:
            _, tie_sizes = np.unique(column, return_counts=True)
            by_column.append(_log_arrangements(tie_sizes))
        by_part = []
        for sizes in group_sizes:
            # Groups of equal size can swap their labels, and the fit stays the same.
            log_label_swaps = special.gammaln(np.bincount(sizes) + 1).sum()
            by_part.append(_log_arrangements(sizes) - log_label_swaps)
        # Most columns have the same number of arrangements, and `betaincinv` is slow.
        distinct, distinct_index = np.unique(by_column, return_inverse=True)
        log_arrangements = np.minimum.outer(by_part, distinct).clip(0, _MAX_LOG_ARRANGEMENTS)
        limits = special.betaincinv(self._beta_a, self._beta_b, np.exp(-log_arrangements))
        return np.asarray(np.fmax(limits, _MIN_UNEXPLAINED)[:, distinct_index], np.float32)


def _build_group_members(parts: Mapping[str, ClassLabels]) -> NDArray[np.float32]:
    """Return a row for each group, which is 1 / sqrt(its size) at its scenes and 0 at the others."""
    is_member = np.vstack([np.eye(labels.max() + 1)[labels].T for labels in parts.values()])
    sizes = is_member.sum(axis=1, keepdims=True)
    return np.asarray(is_member / np.sqrt(sizes), np.float32)


def _log_arrangements(sizes: NDArray[np.intp]) -> float:
    """Return the logarithm of the number of ways to divide the scenes into groups of these sizes."""
    return float(special.gammaln(sizes.sum() + 1) - special.gammaln(sizes + 1).sum())
