"""Compute the interval of one run's success rate, and its test against chance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

from robomme_data.evaluation.comparison.statistics.seed_spread import compute_seed_margin, measure_seed_spread
from robomme_data.evaluation.comparison.statistics.weights import (
    WeightedOutcomes,
    WeightedTask,
    compute_mean_success,
)

SMALLEST_P_VALUE = 1e-16  # A test that searches for its p-value looks no lower than this.


class Estimate(NamedTuple):
    """A value with its confidence interval."""

    value: float
    low: float
    high: float


class _GammaFit(NamedTuple):
    """The gamma distribution that has the mean and the variance of a weighted count."""

    shape: float
    scale: float


def estimate_success(tasks: Sequence[WeightedTask], confidence: float) -> Estimate:
    """Return the mean success, with its interval. For one seed and equal weights it is Clopper-Pearson's."""
    return _estimate_success(tasks, WeightedOutcomes.from_tasks(tasks), tail=(1 - confidence) / 2)


def compute_p_above_chance(tasks: Sequence[WeightedTask], chance: float) -> float:
    """Return the one-sided p-value of success being above `chance`.

    For one seed and equal weights, this is the exact binomial test. Otherwise it is the tail probability at
    which the interval's lower end touches `chance`.
    """
    outcomes = WeightedOutcomes.from_tasks(tasks)
    if outcomes.is_unweighted:
        return float(stats.binom.sf(outcomes.values.sum() - 1, len(outcomes), chance))

    def distance_above_chance(log_tail: float) -> float:
        return _estimate_success(tasks, outcomes, math.exp(log_tail)).low - chance

    widest = math.log(SMALLEST_P_VALUE)
    narrowest = math.log(0.5)
    if distance_above_chance(narrowest) <= 0:
        return 1.0
    if distance_above_chance(widest) >= 0:
        return SMALLEST_P_VALUE
    return math.exp(optimize.brentq(distance_above_chance, widest, narrowest))


def _estimate_success(tasks: Sequence[WeightedTask], outcomes: WeightedOutcomes, tail: float) -> Estimate:
    rate = compute_mean_success(tasks)
    # These two limits allow only for the scenes. The lower limit of success is the upper limit of failure.
    upper_limit = _compute_upper_limit(outcomes, outcomes.values == 1, tail)
    lower_limit = 1 - _compute_upper_limit(outcomes, outcomes.values == 0, tail)

    seed_margin = compute_seed_margin([measure_seed_spread(tasks)], tail)
    low = rate - math.hypot(rate - lower_limit, seed_margin)
    high = rate + math.hypot(upper_limit - rate, seed_margin)
    return Estimate(rate, max(0.0, low), min(1.0, high))


def _compute_upper_limit(outcomes: WeightedOutcomes, is_hit: NDArray[np.bool_], tail: float) -> float:
    """Return Clopper and Pearson's upper limit for the share of the outcomes that are hits.

    For k hits in n, that is a quantile of Beta(k + 1, n - k). Unequal weights enter as in Fay and Feuer's
    interval: hits and misses each become a gamma distribution, and the one more hit gets the largest weight.
    """
    if is_hit.all():
        return 1.0
    hits = _fit_gamma(outcomes, is_hit, extra_weight=outcomes.scene_weights.max())
    misses = _fit_gamma(outcomes, ~is_hit, extra_weight=0)
    quantile = special.betaincinv(hits.shape, misses.shape, 1 - tail)
    return float(hits.scale * quantile / (hits.scale * quantile + misses.scale * (1 - quantile)))


def _fit_gamma(outcomes: WeightedOutcomes, is_counted: NDArray[np.bool_], extra_weight: float) -> _GammaFit:
    weights = outcomes.weights[is_counted]
    mean = weights.sum() + extra_weight
    variance = float(weights @ outcomes.scene_weights[is_counted]) + extra_weight**2
    scale = variance / mean
    return _GammaFit(shape=mean / scale, scale=scale)
