"""The statistical tests of the balance check. They work on counts of scenes, and know nothing of tasks.

A table of counts has shape (conditions, outcomes). With one row, the test asks whether all outcomes are
equally likely. With several rows, it asks whether the outcome is independent of the condition. The measures
also take a stack of tables, of shape (tables, conditions, outcomes), and then give one value for each.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

# In an answer that is not meant to be even, one value may have up to this share of the scenes.
MAX_SHARE_OF_ONE_VALUE = 0.5

_MIN_RANDOM_TABLES = 9_999
_BIASED_TABLES = 2_000
_EPSILON = 1e-9
_TABLE_AXES = (-2, -1)

Counts = NDArray[np.int64]
_Measures = NDArray[np.float64]


@dataclass(frozen=True)
class BalanceResult:
    """The result of one test. `Analysis.balance` explains the fields, which are its columns.

    A field that does not apply to a test is NaN. With `dof` 0, there was nothing to test.
    """

    n: int
    statistic: float = math.nan
    dof: int = 0
    critical: float = math.nan
    p_value: float = math.nan
    p_permutation: float = math.nan
    power: float = math.nan
    best_guess: float = math.nan
    best_guess_by_chance: float = math.nan
    cramers_v: float = math.nan
    cramers_v_by_chance: float = math.nan
    bits: float = math.nan
    bits_by_chance: float = math.nan
    power_accuracy: float = math.nan


@dataclass(frozen=True)
class BalanceTests:
    """The three tests, with the settings that they share.

    Attributes:
        alpha: The significance level.
        accuracy: Power is measured against a bias that makes a blind guess right this often.
        seed: The random seed. Each test starts from it anew.
    """

    alpha: float
    accuracy: float
    seed: int

    def test_evenness(self, values: Sequence[Hashable], outcomes: Sequence[Hashable]) -> BalanceResult:
        """Test whether the values are drawn equally often from these outcomes."""
        counter = Counter(values)
        counts = np.array([[counter[outcome] for outcome in outcomes]])
        return self._test_counts(counts, dof=len(outcomes) - 1)

    def test_independence(self, counts: Counts) -> BalanceResult:
        """Test whether a table's outcome is independent of its condition."""
        conditions, outcomes = counts.shape
        return self._test_counts(counts, dof=(conditions - 1) * (outcomes - 1))

    def test_most_common(self, values: Sequence[Hashable]) -> BalanceResult:
        """Test whether one value has more than its allowed share, with an exact binomial test."""
        scene_count = len(values)
        most_common_count = max(Counter(values).values())
        accuracy = self._choose_biased_accuracy(fair_accuracy=MAX_SHARE_OF_ONE_VALUE)
        # There is a p-value for each possible count. It is doubled, because two values may have that share.
        possible_counts = np.arange(scene_count + 1)
        at_least_as_many = stats.binom.sf(possible_counts - 1, scene_count, MAX_SHARE_OF_ONE_VALUE)
        p_values = np.minimum(2 * at_least_as_many, 1)
        failing_counts = possible_counts[p_values <= self.alpha]
        return BalanceResult(
            n=scene_count,
            dof=1,
            p_value=p_values[most_common_count],
            p_permutation=p_values[most_common_count],
            power=stats.binom.pmf(failing_counts, scene_count, accuracy).sum(),
            power_accuracy=accuracy,
            best_guess=most_common_count / scene_count,
        )

    def _test_counts(self, counts: Counts, dof: int) -> BalanceResult:
        """Run a chi-square test, and compare the table with random tables of the same size."""
        if dof == 0:
            return BalanceResult(n=int(counts.sum()))
        rng = np.random.default_rng(self.seed)
        random_tables = _draw_unbiased_tables(counts, self._random_table_count, rng)
        statistic = float(_compute_chi_square(counts))
        as_extreme = np.sum(_compute_chi_square(random_tables) >= statistic - _EPSILON)
        accuracy = self._choose_biased_accuracy(fair_accuracy=1 / counts.shape[1])
        return BalanceResult(
            n=int(counts.sum()),
            statistic=statistic,
            dof=dof,
            critical=stats.chi2.isf(self.alpha, dof),
            p_value=stats.chi2.sf(statistic, dof),
            p_permutation=(1 + as_extreme) / (1 + len(random_tables)),
            power=self._estimate_power(counts, accuracy, rng),
            best_guess=float(_compute_best_guess(counts)),
            best_guess_by_chance=_compute_best_guess(random_tables).mean(),
            cramers_v=float(_compute_cramers_v(counts)),
            cramers_v_by_chance=_compute_cramers_v(random_tables).mean(),
            bits=float(_compute_bits(counts)),
            bits_by_chance=_compute_bits(random_tables).mean(),
            power_accuracy=accuracy,
        )

    @property
    def _random_table_count(self) -> int:
        """The number of random tables. The smallest p-value, 1 / (tables + 1), is at most `alpha` / 10."""
        return max(_MIN_RANDOM_TABLES, math.ceil(10 / self.alpha) - 1)

    def _choose_biased_accuracy(self, fair_accuracy: float) -> float:
        """Return `accuracy` if it is above `fair_accuracy`, and else the midpoint between that and 1."""
        if self.accuracy <= fair_accuracy + _EPSILON:
            return (1 + fair_accuracy) / 2
        return self.accuracy

    def _estimate_power(self, counts: Counts, accuracy: float, rng: np.random.Generator) -> float:
        """Return how often the test detects, in a table of this size, a bias of this accuracy."""
        fair_tables = _draw_tables(counts, 1 / counts.shape[1], self._random_table_count, rng)
        threshold = np.quantile(_compute_chi_square(fair_tables), 1 - self.alpha)
        biased_tables = _draw_tables(counts, accuracy, _BIASED_TABLES, rng)
        return float(np.mean(_compute_chi_square(biased_tables) > threshold + _EPSILON))


def _draw_unbiased_tables(like: Counts, count: int, rng: np.random.Generator) -> Counts:
    conditions, outcomes = like.shape
    if conditions == 1:
        return _draw_tables(like, 1 / outcomes, count, rng)
    # Shuffling the outcomes among the scenes keeps the sum of every row and of every column.
    distribution = stats.random_table(like.sum(axis=1), like.sum(axis=0))
    return np.asarray(distribution.rvs(count, method="patefield", random_state=rng))


def _draw_tables(like: Counts, accuracy: float, count: int, rng: np.random.Generator) -> Counts:
    """Draw `count` tables in which each condition has one favoured outcome, with probability `accuracy`."""
    conditions, outcomes = like.shape
    probabilities = np.full(like.shape, (1 - accuracy) / (outcomes - 1))
    rows = np.arange(conditions)
    probabilities[rows, rows % outcomes] = accuracy
    flat_tables = rng.multinomial(int(like.sum()), probabilities.ravel() / conditions, count)
    return flat_tables.reshape(count, conditions, outcomes)


def _compute_expected_counts(counts: Counts) -> _Measures:
    conditions, outcomes = counts.shape[-2:]
    by_condition = counts.sum(axis=-1, keepdims=True)  # (..., conditions, 1)
    by_outcome = counts.sum(axis=-2, keepdims=True)  # (..., 1, outcomes)
    shares = 1 / outcomes if conditions == 1 else by_outcome / by_outcome.sum(axis=-1, keepdims=True)
    # A random table may have an empty row or column, and the measures divide by these counts.
    return np.asarray(np.maximum(by_condition * shares, _EPSILON))


def _compute_chi_square(counts: Counts) -> _Measures:
    expected = _compute_expected_counts(counts)
    return np.asarray(((counts - expected) ** 2 / expected).sum(_TABLE_AXES))


def _compute_best_guess(counts: Counts) -> _Measures:
    """Return how often each condition's most frequent outcome is right, within the table itself."""
    right_guesses = counts.max(axis=-1).sum(axis=-1)
    return np.asarray(right_guesses / counts.sum(_TABLE_AXES))


def _compute_cramers_v(counts: Counts) -> _Measures:
    shorter_side = min(side for side in counts.shape[-2:] if side > 1)
    return np.asarray(np.sqrt(_compute_chi_square(counts) / counts.sum(_TABLE_AXES) / (shorter_side - 1)))


def _compute_bits(counts: Counts) -> _Measures:
    """Return the mutual information. For a table with one row, return the divergence from an even draw."""
    total_nats = special.xlogy(counts, counts / _compute_expected_counts(counts)).sum(_TABLE_AXES)
    return np.asarray(total_nats / counts.sum(_TABLE_AXES) / math.log(2))
