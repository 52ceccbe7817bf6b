"""A permutation test of whether any column of a clue tells any part of the answer.

A column and a part are scored by a one-way analysis of variance, as an approximate p-value. That
puts parts with few and with many labels on one scale. The best score is then compared with the best
scores under shuffled answers, so the result is exact however rough the approximation is.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special

from robomme_data.answers.parts import Codes
from robomme_data.answers.prepared import Values

_FIRST_SHUFFLES, _ENOUGH_AS_EXTREME = 50, 20
_VALUES_AT_ONCE = 1_000_000
_TIE = 1e-2  # between scores, which span many powers of ten
_MIN_UNEXPLAINED = 1e-4  # well above the rounding of float32
_MAX_LOG_ODDS = 200


class Probe:
    """`values` are `prepared`, and have at least one column."""

    def __init__(self, values: Values, parts: Mapping[str, Codes]) -> None:
        self._values, self._parts = values, parts
        sizes = [np.bincount(labels) for labels in parts.values()]
        members = np.vstack([np.eye(labels.max() + 1)[labels].T for labels in parts.values()])
        self._members = (members / np.sqrt(members.sum(axis=1, keepdims=True))).astype(np.float32)
        counts = np.array([len(each) for each in sizes])
        self._by_part = np.repeat(np.eye(len(parts), dtype=np.float32), counts, axis=1)
        # Under shuffling, the share of a column that a part leaves unexplained is about Beta(*shape).
        self._shape = np.maximum(len(values) - counts, 1)[:, None] / 2, (counts - 1)[:, None] / 2
        self._floors = self._least_unexplained(sizes)
        self.score = float(self._scores(np.arange(len(values))[None])[0])  # lower is more telling

    def p_value(self, max_shuffles: int, seed: int) -> float:
        """Shuffling stops once enough shuffles do as well (Besag and Clifford, 1991): clean data is quick."""
        rng, scenes = np.random.default_rng(seed), np.arange(len(self._values))
        at_once = max(1, _VALUES_AT_ONCE // (len(self._members) * max(self._values.shape)))
        shuffles = as_extreme = 0
        while shuffles < max_shuffles and as_extreme < _ENOUGH_AS_EXTREME:
            count = min(max(_FIRST_SHUFFLES, shuffles), at_once, max_shuffles - shuffles)
            scores = self._scores(rng.permuted(np.tile(scenes, (count, 1)), axis=1))
            as_extreme += int(np.sum(scores <= self.score * (1 + _TIE)))
            shuffles += count
        return (1 + as_extreme) / (1 + shuffles)

    def _scores(self, shuffles: Codes) -> NDArray[np.float64]:
        """For each shuffle, the score of the best column and part."""
        sums = self._members.take(shuffles, axis=1).reshape(-1, len(self._values)) @ self._values
        explained = self._by_part @ np.square(sums, out=sums).reshape(len(self._members), -1)
        unexplained = 1 - explained.reshape(len(self._parts), len(shuffles), -1)
        least = np.maximum(unexplained, self._floors[:, None], out=unexplained).min(axis=2)
        return np.asarray(special.betainc(*self._shape, least.clip(max=1).astype(float)).min(axis=0))

    def _least_unexplained(self, sizes: list[Codes]) -> Values:
        """By part and column, where a score stops improving: at the chance of one arrangement.

        A word that occurs once meets an answer that occurs once in 1 of n shuffles. Without this limit, that
        perfect fit would score as well as a true clue, and hide it.
        """
        by_column = [_log_arrangements(np.unique(each, return_counts=True)[1]) for each in self._values.T]
        distinct, columns = np.unique(by_column, return_inverse=True)
        # Labels that occur equally often can trade places, and the fit stays the same.
        by_part = [_log_arrangements(each) - special.gammaln(np.bincount(each) + 1).sum() for each in sizes]
        log_odds = np.minimum.outer(by_part, distinct).clip(0, _MAX_LOG_ODDS)
        floors = special.betaincinv(*self._shape, np.exp(-log_odds))
        return np.asarray(np.fmax(floors, _MIN_UNEXPLAINED)[:, columns], np.float32)


def _log_arrangements(sizes: Codes) -> float:
    return float(special.gammaln(sizes.sum() + 1) - special.gammaln(sizes + 1).sum())
