"""Intervals and tests for success, averaged over seeds and then over tasks.

Two things are uncertain: which scenes were drawn, and which seeds. The first is judged by the episodes of one
seed, so that more seeds never pass for more episodes. The second is a t interval over the seeds. The two
margins are added in quadrature. For one seed, every formula reduces to the textbook one that it names.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

from robomme_data.evaluation.comparison.episodes import Episode

Seeds = Mapping[str, Sequence[Episode]]  # one task of one run
Weighted = Sequence[tuple[Seeds, float]]  # tasks, each with its weight in the mean

POWER = 0.8

_SMALLEST_P = 1e-16


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Contrast(NamedTuple):
    """One task in two runs. If it is paired, both hold the same scenes."""

    first: Seeds
    second: Seeds
    paired: bool


@dataclass(frozen=True)
class _Sample:
    value: NDArray[np.float64]
    share: NDArray[np.float64]  # of the mean
    unit: NDArray[np.float64]  # the share that its scene would have if there were one seed

    @classmethod
    def of(cls, tasks: Weighted) -> "_Sample":
        rows = []
        for seeds, weight in tasks:
            for episodes in seeds.values():
                unit, repeats = weight / len(episodes), Counter(each.scene for each in episodes if each.scene)
                rows += [
                    (each.success, unit / len(seeds), unit * (repeats[each.scene] or 1)) for each in episodes
                ]
        return cls(*np.array(rows, float).reshape(-1, 3).T)

    @classmethod
    def of_pairs(cls, contrasts: Iterable[Contrast], weight: float) -> "_Sample":
        """For each scene, the first run's success minus the second's."""
        rows = []
        for contrast in contrasts:
            first, second = _by_scene(contrast.first), _by_scene(contrast.second)
            sides = _Sample.of([(contrast.first, 1)]), _Sample.of([(contrast.second, 1)])
            unit = weight * max(side.share @ side.unit for side in sides)
            rows += [(first[scene] - second[scene], weight / len(first), unit) for scene in first]
        return cls(*np.array(rows, float).reshape(-1, 3).T)

    def adjusted(self, lowest: float) -> tuple[float, float]:
        """How far two made-up episodes, a `lowest` and a 1, shift the mean, and its variance with them.

        That is the interval of Agresti and Caffo for rates, and that of Bonett and Price for pairs.
        """
        if not len(self.value):
            return 0, 0
        extra, total = self.unit.max(), self.share.sum()
        shrink = total / (total + 2 * extra)
        value = np.append(self.value, [lowest, 1])
        share, unit = (shrink * np.append(each, [extra, extra]) for each in (self.share, self.unit))
        shift = share @ value - self.share @ self.value
        return shift, (share * unit) @ (value - share @ value / total) ** 2


def mean_over_seeds(seeds: Iterable[Sequence[float]]) -> float:
    means = [math.fsum(values) / len(values) for values in seeds]
    return math.fsum(means) / len(means)


def success_interval(tasks: Weighted, confidence: float) -> Interval:
    return _interval(tasks, _Sample.of(tasks), (1 - confidence) / 2)


def p_value_against_chance(tasks: Weighted, chance: float) -> float:
    """Test, one-sided, whether success is above `chance`. With one seed it is the exact binomial test."""
    sample = _Sample.of(tasks)
    if _is_plain(sample):
        return float(stats.binom.sf(sample.value.sum() - 1, len(sample.value), chance))

    def lead(log_p: float) -> float:
        """How far the lower limit at this level lies above chance."""
        return _interval(tasks, sample, math.exp(log_p)).low - chance

    lowest, highest = math.log(_SMALLEST_P), math.log(0.5)
    if lead(highest) <= 0:
        return 1.0
    if lead(lowest) >= 0:
        return _SMALLEST_P
    return math.exp(optimize.brentq(lead, lowest, highest))


def _interval(tasks: Weighted, sample: _Sample, tail: float) -> Interval:
    rate = mean_success(tasks)
    high = _upper_limit(sample, sample.value == 1, tail)
    low = 1 - _upper_limit(sample, sample.value == 0, tail)
    margin = _seed_margin([_seed_variance(tasks)], tail)
    return Interval(
        rate, max(0, rate - math.hypot(rate - low, margin)), min(1, rate + math.hypot(high - rate, margin))
    )


class Difference:
    """The first run's success minus the second's, averaged over tasks."""

    def __init__(self, contrasts: Sequence[Contrast]) -> None:
        weight = 1 / len(contrasts)
        runs = [(each.first, weight) for each in contrasts], [(each.second, weight) for each in contrasts]
        self.value = mean_success(runs[0]) - mean_success(runs[1])
        self._seeds = [_seed_variance(run) for run in runs]
        self._pairs = _Sample.of_pairs((each for each in contrasts if each.paired), weight)
        self._first = _Sample.of([(each.first, weight) for each in contrasts if not each.paired])
        self._second = _Sample.of([(each.second, weight) for each in contrasts if not each.paired])
        self._samples = [each for each in (self._pairs, self._first, self._second) if len(each.value)]
        self._is_plain = all(_is_plain(_Sample.of(run)) for run in runs)

        pairs, first, second = self._pairs.adjusted(-1), self._first.adjusted(0), self._second.adjusted(0)
        self._centre = self.value + pairs[0] + first[0] - second[0]
        self._deviation = math.sqrt(pairs[1] + first[1] + second[1])

    def interval(self, confidence: float) -> Interval:
        margin = self._margin((1 - confidence) / 2)
        low, high = min(self._centre - margin, self.value), max(self._centre + margin, self.value)
        return Interval(self.value, max(low, -1), min(high, 1))

    def test(self) -> tuple[str, float]:
        """Its name and two-sided p-value. It is exact where every episode weighs the same and counts once."""
        if self._is_plain and not len(self._first.value):
            wins, losses = int((self._pairs.value > 0).sum()), int((self._pairs.value < 0).sum())
            return "McNemar", min(1.0, 2 * float(stats.binom.cdf(min(wins, losses), wins + losses, 0.5)))
        if self._is_plain and not len(self._pairs.value):
            table = [[int((each.value == outcome).sum()) for outcome in (1, 0)] for each in self._samples]
            return "Fisher", float(stats.fisher_exact(table)[1])
        # The level at which the interval touches zero, less one episode as a correction for continuity.
        distance = abs(self._centre) - max(each.unit.max() for each in self._samples)
        if distance <= 1e-9 or distance >= self._margin(_SMALLEST_P / 2):
            return "approximate", 1.0 if distance <= 1e-9 else _SMALLEST_P
        log_p = optimize.brentq(
            lambda log_p: self._margin(math.exp(log_p) / 2) - distance, math.log(_SMALLEST_P), 0
        )
        return "approximate", math.exp(log_p)

    def episodes_needed(self, difference: float, alpha: float) -> int:
        """For each run to show a true `difference` with `POWER`, if the runs disagree as often as now."""
        disagreement: Any = 0.0  # the variance of one episode's difference, if the runs are equally good
        if pairs := len(self._pairs.value):
            disagreement += (
                pairs * self._pairs.share @ self._pairs.value**2 + 2 * self._pairs.share.sum()
            ) / (pairs + 2)
        if total := self._first.share.sum():
            sides = self._first, self._second
            rate = sum(each.share @ each.value + each.adjusted(0)[0] for each in sides) / (2 * total)
            disagreement += total * 2 * rate * (1 - rate)
        quantiles = special.ndtri(POWER) - special.ndtri(alpha / 2)
        return math.ceil(float(quantiles**2 * max(disagreement, difference) / difference**2 + 2 / difference))

    def _margin(self, tail: float) -> float:
        return math.hypot(special.ndtri(tail) * self._deviation, _seed_margin(self._seeds, tail))


def _rate(episodes: Sequence[Episode]) -> float:
    return sum(each.success for each in episodes) / len(episodes)


def mean_success(tasks: Weighted) -> float:
    rates = (weight * math.fsum(map(_rate, seeds.values())) / len(seeds) for seeds, weight in tasks)
    return math.fsum(rates) / math.fsum(weight for _, weight in tasks)


def _by_scene(seeds: Seeds) -> dict[str, float]:
    scenes = defaultdict(list)
    for episodes in seeds.values():
        for each in episodes:
            scenes[each.scene].append(each.success)
    return {scene: sum(successes) / len(successes) for scene, successes in scenes.items()}


def _is_plain(sample: _Sample) -> bool:
    return bool(np.allclose([sample.share, sample.unit], sample.share[0], rtol=1e-9, atol=0))


def _upper_limit(sample: _Sample, hits: NDArray[np.bool_], tail: float) -> float:
    """Clopper and Pearson's. Unequal weights enter as in Fay and Feuer's gamma interval, by two moments."""
    if hits.all():
        return 1.0
    shapes, scales = [], []
    for chosen, extra in ((hits, sample.unit.max()), (~hits, 0)):
        mean = sample.share[chosen].sum() + extra
        scales.append((sample.share[chosen] @ sample.unit[chosen] + extra**2) / mean)
        shapes.append(mean / scales[-1])
    quantile = special.betaincinv(*shapes, 1 - tail)
    return float(scales[0] * quantile / (scales[0] * quantile + scales[1] * (1 - quantile)))


def _seed_variance(tasks: Weighted) -> tuple[float, int]:
    """Of the mean, with its degrees of freedom. A seed that is lucky in one task may be so in all."""
    deviations, freedoms = defaultdict[str, float](float), []
    for seeds, weight in tasks:
        if (count := len(seeds)) > 1:
            rates = {seed: _rate(episodes) for seed, episodes in seeds.items()}
            mean = math.fsum(rates.values()) / count
            freedoms.append(count - 1)
            for seed, rate in rates.items():
                deviations[seed] += weight * (rate - mean) / math.sqrt(count * (count - 1))
    return math.fsum(each**2 for each in deviations.values()), min(freedoms, default=1)


def _seed_margin(variances: Sequence[tuple[float, int]], tail: float) -> float:
    """Student's for one run, and Welch's for two."""
    total = sum(variance for variance, _ in variances)
    if total < 1e-24:  # equal seeds, but for rounding
        return 0.0
    freedom = total**2 / sum(variance**2 / freedom for variance, freedom in variances)
    return abs(float(special.stdtrit(freedom, tail))) * math.sqrt(total)
