"""Compute the margin of an interval that comes from the spread between seeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scipy import special

from robomme_data.evaluation.comparison.statistics.weights import WeightedTask, compute_seed_rate

_ROUNDING_VARIANCE = 1e-24  # Seeds with equal rates leave at most this much, through rounding.


class SeedSpread(NamedTuple):
    """The variance that the choice of seeds adds to a run's mean success, with its degrees of freedom."""

    variance: float
    degrees_of_freedom: int


def measure_seed_spread(tasks: Sequence[WeightedTask]) -> SeedSpread:
    """Return the spread of one run's mean success between its seeds. With one seed, the variance is 0."""
    # A seed that is lucky in one task may be lucky in all, so its deviations add up before they are squared.
    deviation_by_seed: dict[str, float] = defaultdict(float)
    degrees_of_freedom = []
    for task in tasks:
        seed_count = len(task.seeds)
        if seed_count == 1:
            continue
        rates = {seed: compute_seed_rate(episodes) for seed, episodes in task.seeds.items()}
        mean_rate = math.fsum(rates.values()) / seed_count
        for seed, rate in rates.items():
            deviation_by_seed[seed] += (
                task.weight * (rate - mean_rate) / math.sqrt(seed_count * (seed_count - 1))
            )
        degrees_of_freedom.append(seed_count - 1)

    variance = math.fsum(deviation**2 for deviation in deviation_by_seed.values())
    return SeedSpread(variance, min(degrees_of_freedom, default=1))


def compute_seed_margin(spreads: Sequence[SeedSpread], tail: float) -> float:
    """Return the half-width of Student's t interval for one run, or of Welch's for two.

    Args:
        spreads: The spread of each run.
        tail: The probability beyond each end of the interval: 0.025 for a 95% interval.
    """
    variance = sum(spread.variance for spread in spreads)
    if variance < _ROUNDING_VARIANCE:
        return 0.0
    degrees_of_freedom = variance**2 / sum(
        spread.variance**2 / spread.degrees_of_freedom for spread in spreads
    )
    t_quantile = abs(float(special.stdtrit(degrees_of_freedom, tail)))
    return t_quantile * math.sqrt(variance)
