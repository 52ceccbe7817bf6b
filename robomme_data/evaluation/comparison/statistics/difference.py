"""Compute the interval and the test of the difference in success between two runs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from robomme_data.evaluation.comparison.statistics.rates import SMALLEST_P_VALUE, Estimate
from robomme_data.evaluation.comparison.statistics.seed_spread import compute_seed_margin, measure_seed_spread
from robomme_data.evaluation.comparison.statistics.weights import (
    EpisodesBySeed,
    WeightedOutcomes,
    WeightedTask,
    compute_mean_success,
)

POWER = 0.8  # `count_episodes_needed` aims at this chance of finding a true difference.


class TaskContrast(NamedTuple):
    """The episodes of one task in two runs. If they are paired, both runs have the same scenes."""

    first: EpisodesBySeed
    second: EpisodesBySeed
    is_paired: bool


class Significance(NamedTuple):
    """The name of a test, and its two-sided p-value."""

    test: str
    p_value: float


class _Adjustment(NamedTuple):
    """How far two made-up outcomes shift a mean, and the variance of the mean with them."""

    shift: float
    variance: float


class SuccessDifference:
    """The first run's success minus the second's, averaged over tasks of equal weight.

    Some tasks may be paired and others not. The paired tasks, the first run's other tasks and the second
    run's other tasks are three independent samples, whose variances add up.
    """

    def __init__(self, contrasts: Sequence[TaskContrast]) -> None:
        weight = 1 / len(contrasts)
        first_run = [WeightedTask(contrast.first, weight) for contrast in contrasts]
        second_run = [WeightedTask(contrast.second, weight) for contrast in contrasts]
        runs = (first_run, second_run)
        self._value = compute_mean_success(first_run) - compute_mean_success(second_run)
        self._seed_spreads = [measure_seed_spread(run) for run in runs]
        self._is_unweighted = all(WeightedOutcomes.from_tasks(run).is_unweighted for run in runs)

        paired = [contrast for contrast in contrasts if contrast.is_paired]
        unpaired = [contrast for contrast in contrasts if not contrast.is_paired]
        self._pairs = _weigh_pairs(paired, weight)
        self._first = WeightedOutcomes.from_tasks([WeightedTask(task.first, weight) for task in unpaired])
        self._second = WeightedOutcomes.from_tasks([WeightedTask(task.second, weight) for task in unpaired])

        pairs = _add_made_up_outcomes(self._pairs, lowest_value=-1)
        first = _add_made_up_outcomes(self._first, lowest_value=0)
        second = _add_made_up_outcomes(self._second, lowest_value=0)
        self._centre = self._value + pairs.shift + first.shift - second.shift
        self._standard_error = math.sqrt(pairs.variance + first.variance + second.variance)

    def estimate(self, confidence: float) -> Estimate:
        """Return the difference with its interval: Bonett and Price's if paired, else Agresti and Caffo's."""
        margin = self._compute_margin(tail=(1 - confidence) / 2)
        # The centre is shifted, so the interval is stretched where it would not contain the value.
        low = min(self._centre - margin, self._value)
        high = max(self._centre + margin, self._value)
        return Estimate(self._value, max(low, -1.0), min(high, 1.0))

    def test(self) -> Significance:
        """Test whether the runs differ. It is exact if every episode weighs the same and counts once."""
        has_pairs = len(self._pairs) > 0
        has_unpaired = len(self._first) > 0
        if self._is_unweighted and not has_unpaired:
            return Significance("McNemar", self._compute_mcnemar_p_value())
        if self._is_unweighted and not has_pairs:
            return Significance("Fisher", self._compute_fisher_p_value())
        return Significance("approximate", self._invert_interval())

    def count_episodes_needed(self, true_difference: float, alpha: float) -> int:
        """Return the episodes that each run needs to show `true_difference`, with `alpha` and `POWER`.

        It assumes that the runs continue to disagree as often as they do now.
        """
        # Runs that differ by 10 points must disagree in at least 10% of the episodes.
        variance = max(self._estimate_disagreement(), true_difference)
        z_sum = float(special.ndtri(POWER) - special.ndtri(alpha / 2))
        continuity_correction = 2 / true_difference
        return math.ceil(z_sum**2 * variance / true_difference**2 + continuity_correction)

    def _compute_margin(self, tail: float) -> float:
        scene_margin = special.ndtri(tail) * self._standard_error
        return math.hypot(scene_margin, compute_seed_margin(self._seed_spreads, tail))

    def _compute_mcnemar_p_value(self) -> float:
        wins = np.count_nonzero(self._pairs.values > 0)
        losses = np.count_nonzero(self._pairs.values < 0)
        one_sided = float(stats.binom.cdf(min(wins, losses), wins + losses, 0.5))
        return min(1.0, 2 * one_sided)

    def _compute_fisher_p_value(self) -> float:
        table = []
        for run in (self._first, self._second):
            successes = np.count_nonzero(run.values)
            table.append([successes, len(run) - successes])
        return float(stats.fisher_exact(table).pvalue)

    def _invert_interval(self) -> float:
        """Return the two-sided level at which the interval touches zero."""
        samples = [sample for sample in (self._pairs, self._first, self._second) if len(sample)]
        # The weight of one episode is subtracted, as a correction for continuity.
        distance = abs(self._centre) - max(sample.scene_weights.max() for sample in samples)
        if distance <= 1e-9:
            return 1.0
        if distance >= self._compute_margin(SMALLEST_P_VALUE / 2):
            return SMALLEST_P_VALUE

        def margin_beyond_zero(log_p_value: float) -> float:
            return float(self._compute_margin(math.exp(log_p_value) / 2) - distance)

        return math.exp(optimize.brentq(margin_beyond_zero, math.log(SMALLEST_P_VALUE), 0))

    def _estimate_disagreement(self) -> float:
        """Return the variance of one episode's difference, if the two runs were equally good."""
        variance = 0.0
        pair_count = len(self._pairs)
        if pair_count:
            observed = float(pair_count * self._pairs.weights @ self._pairs.values**2)
            made_up = 2 * self._pairs.weights.sum()  # One more win and one more loss, as in the interval.
            variance += (observed + made_up) / (pair_count + 2)
        if len(self._first):
            unpaired_weight = self._first.weights.sum()
            both_runs = _compute_adjusted_sum(self._first) + _compute_adjusted_sum(self._second)
            pooled_rate = both_runs / (2 * unpaired_weight)
            variance += unpaired_weight * 2 * pooled_rate * (1 - pooled_rate)
        return float(variance)


def _weigh_pairs(contrasts: Sequence[TaskContrast], task_weight: float) -> WeightedOutcomes:
    """Return, for each scene, the first run's success minus the second's."""
    values = []
    weights = []
    scene_weights = []
    for contrast in contrasts:
        first = _average_by_scene(contrast.first)
        second = _average_by_scene(contrast.second)
        # The pairs count for no more independent episodes than the run with fewer of them has.
        scene_weight = max(
            _compute_mean_scene_weight(contrast.first), _compute_mean_scene_weight(contrast.second)
        )
        for scene in first:
            values.append(first[scene] - second[scene])
            weights.append(task_weight / len(first))
            scene_weights.append(task_weight * scene_weight)
    return WeightedOutcomes(np.array(values, float), np.array(weights, float), np.array(scene_weights, float))


def _average_by_scene(seeds: EpisodesBySeed) -> dict[str, float]:
    successes_by_scene = defaultdict(list)
    for episodes in seeds.values():
        for episode in episodes:
            successes_by_scene[episode.scene].append(episode.success)
    return {scene: sum(successes) / len(successes) for scene, successes in successes_by_scene.items()}


def _compute_mean_scene_weight(seeds: EpisodesBySeed) -> float:
    """Return 1/n for a task that is worth n independent episodes."""
    outcomes = WeightedOutcomes.from_tasks([WeightedTask(seeds, weight=1)])
    return float(outcomes.weights @ outcomes.scene_weights)


def _add_made_up_outcomes(outcomes: WeightedOutcomes, lowest_value: float) -> _Adjustment:
    """Return the effect of two made-up outcomes on the mean: one of `lowest_value`, and one of 1.

    They keep an interval's coverage right near 0% and 100%. For rates, this is the adjustment of Agresti and
    Caffo. For pairs, it is that of Bonett and Price.
    """
    if not len(outcomes):
        return _Adjustment(shift=0, variance=0)
    made_up_weight = outcomes.scene_weights.max()
    total_weight = outcomes.weights.sum()
    shrinkage = total_weight / (total_weight + 2 * made_up_weight)  # It keeps the total weight the same.

    values = np.append(outcomes.values, [lowest_value, 1])
    weights = shrinkage * np.append(outcomes.weights, [made_up_weight, made_up_weight])
    scene_weights = shrinkage * np.append(outcomes.scene_weights, [made_up_weight, made_up_weight])

    shift = weights @ values - outcomes.weights @ outcomes.values
    mean = weights @ values / total_weight
    variance = (weights * scene_weights) @ (values - mean) ** 2
    return _Adjustment(float(shift), float(variance))


def _compute_adjusted_sum(outcomes: WeightedOutcomes) -> float:
    """Return the weighted sum of the successes, with one made-up success and one made-up failure."""
    return float(outcomes.weights @ outcomes.values + _add_made_up_outcomes(outcomes, lowest_value=0).shift)
