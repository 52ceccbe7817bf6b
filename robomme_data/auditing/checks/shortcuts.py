"""The shortcut check: whether anything but the cue predicts the answer.

A task whose items start in slots has two answers. The arm needs the order of slots, and since the layout is
in plain view, a clue can give that away while it says nothing of the cue order.

The file has the verdict first, then the statistical test.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from robomme_data.answers.reader import NotApplicableError
from robomme_data.answers.task import MIN_SCENES, AnswerValues, Task, classes_of, too_few_scenes
from robomme_data.auditing.checks.clues import CLUES, Clue, Codes, coded
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.errors import DatasetNotFoundError

_WHOLE_ORDER, _WHOLE_ANSWER = "the whole order", "the whole answer"
_ALPHA = 0.01
_MAX_EPISODES = 500
_SHUFFLES_TIMES_ALPHA, _SHUFFLES_TIMES_LEVEL = 60, 5  # so that a p-value can fall well below its level
_COLUMNS = (
    *("clue", "target", "n", "accuracy", "majority_accuracy", "p_value", "p_corrected", "detected"),
    *("finding", "outcome", "part", "part_accuracy", "part_majority_accuracy"),
)

Values = NDArray[np.float32]  # a row per scene; a column has mean 0 and length 1, or less if it is noise
_Order = Sequence[Hashable]


class Detection(Enum):
    DETECTED = "detected"
    NOT_DETECTED = "not detected"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"
    INTENDED = "intended"


@dataclass(frozen=True)
class ClueResult:
    """Of one clue against one answer."""

    n: int
    detection: Detection
    reason: str = ""  # why it is undecided, skipped or intended
    clue: str = ""
    target: str = ""
    p_value: float = math.nan
    p_corrected: float = math.nan
    accuracies: Mapping[str, Any] = field(default_factory=dict)  # by the name of the table's column

    @property
    def finding(self) -> str:
        return self.detection.value + (f": {self.reason}" if self.reason else f" at n={self.n}")


def check_shortcuts(report: DatasetReport, task: Task) -> None:
    results = shortcut_results(task, _ALPHA, seed=0)
    report.tables["shortcuts"] = shortcut_table(results)
    for clue, own in groupby(results, attrgetter("clue")):
        report.add("shortcut", *verdict_on(list(own)), subject=clue)


def verdict_on(results: Sequence[ClueResult]) -> tuple[Outcome, str]:
    """A clue passes only where it does so for every answer that it is not meant to give."""
    if not (results := [each for each in results if each.detection is not Detection.INTENDED]):
        return Outcome.INFO, "intended by the task"
    if detected := [each for each in results if each.detection is Detection.DETECTED]:
        return Outcome.FAILED, "\n".join(map(_described, detected))
    if unsettled := [each for each in results if each.detection is not Detection.NOT_DETECTED]:
        first = unsettled[0]
        target = f"{first.target}: " if len(unsettled) < len(results) else ""
        outcome = Outcome.SKIPPED if first.detection is Detection.SKIPPED else Outcome.UNDECIDED
        return outcome, target + first.reason
    held_out = ", ".join(f"{each.target} {each.accuracies['accuracy']:.0%}" for each in results)
    return Outcome.PASSED, f"not detected at n={min(each.n for each in results)}; held out: {held_out}"


def _described(result: ClueResult) -> str:
    found = result.accuracies
    part = "" if found["part"] in (_WHOLE_ORDER, _WHOLE_ANSWER) else f"{found['part']} is "
    return (
        f"{result.target} {result.finding}: {part}right in {found['part_accuracy']:.0%} of held-out episodes "
        f"(the most common answer: {found['part_majority_accuracy']:.0%}), "
        f"corrected p={result.p_corrected:.2g}"
    )


def shortcut_table(results: Iterable[ClueResult]) -> pd.DataFrame:
    rows = [
        {**vars(each), **each.accuracies, "finding": each.finding, "outcome": each.detection.value}
        | {"detected": each.detection is Detection.DETECTED}
        for each in results
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def shortcut_results(task: Task, alpha: float, seed: int) -> list[ClueResult]:
    task.require_answers()
    answers, episodes, results = task.targets, _drawn_episodes(task.scenes, seed), []
    level = alpha / (len(CLUES) * len(answers))
    for name, read_clue in CLUES.items():
        clue, cause = None, ""
        try:
            clue = None if all(each.intends(name) for each in answers) else read_clue(task, episodes)
        except (NotApplicableError, DatasetNotFoundError) as error:
            cause = error.problems[0].cause
        for answer in answers:
            if answer.intends(name):
                result = ClueResult(0, Detection.INTENDED, "the spec declares it")
            elif clue:
                result = clue_result(clue, answer, task.scenes, alpha, level, seed)
            else:
                result = ClueResult(0, Detection.SKIPPED, cause)
            results.append(replace(result, clue=name, target=answer.name))
    return corrected(results, alpha)


def corrected(results: Iterable[ClueResult], alpha: float) -> list[ClueResult]:
    """Holm's correction bounds the chance of any false alarm, however the tests depend on each other."""
    results, bound = list(results), 0.0
    rising = sorted((each.p_value, at) for at, each in enumerate(results) if not math.isnan(each.p_value))
    for rank, (p_value, at) in enumerate(rising):
        bound = min(max(bound, p_value * (len(rising) - rank)), 1.0)
        results[at] = replace(results[at], p_corrected=bound)
        if bound <= alpha:
            results[at] = replace(results[at], detection=Detection.DETECTED, reason="")
    return results


def _drawn_episodes(scenes: Mapping[int, int], seed: int) -> list[int]:
    """Whole scenes at random, since an even spread could fall in step with answers dealt in turn."""
    turns = np.random.default_rng(seed).permutation(max(scenes) + 1)
    return sorted(sorted(scenes, key=lambda episode: turns[scenes[episode]])[:_MAX_EPISODES])


# The test of one clue.

_COMPONENTS = 5
_CLIPPED_SHARE = 0.05  # at either end, so that an outlier is no cluster
_FIRST_SHUFFLES, _ENOUGH_AS_EXTREME = 50, 20
_VALUES_AT_ONCE = 1_000_000
_TIE = 1e-2  # between scores, which span many powers of ten
_MIN_UNEXPLAINED = 1e-4  # well above the rounding of float32
_MAX_LOG_ODDS = 200
_MARK_SPREAD = 0.8  # of the distance between a marked and an unmarked scene
_FOLDS, _COLUMNS_USED = 10, 16
_MIN_SPREAD = 1e-3
_MAX_CLASSES = 12


def clue_result(
    clue: Clue, answer: AnswerValues, scenes: Mapping[int, int], alpha: float, level: float, seed: int
) -> ClueResult:
    """It is not detected until `corrected`. `level` is the p-value that is, whatever the other tests give."""
    rows = defaultdict(list)
    for row, episode in enumerate(clue.episodes):
        if episode in answer.by_episode:
            rows[scenes[episode]].append(row)
    count = len(rows)
    if count < MIN_SCENES:
        return ClueResult(count, Detection.UNDECIDED, too_few_scenes(count))
    if not (parts := parts_of([answer.by_episode[scene] for scene in rows], answer.rule.kind)):
        return ClueResult(count, Detection.UNDECIDED, "every episode has the same answer")
    # A repeat of a scene is no new evidence, so its rows become one.
    clue = replace(clue, values=np.array([clue.values[own].mean(axis=0) for own in rows.values()]))
    values = prepared(clue.values, clue.noise)
    shuffles = round(max(_SHUFFLES_TIMES_ALPHA / min(alpha, 0.01), _SHUFFLES_TIMES_LEVEL / level)) - 1
    # A clue that never varies tells nothing, at any n.
    p_value = Probe(values, parts).p_value(shuffles, seed) if values.size else 1.0
    result = ClueResult(count, Detection.NOT_DETECTED)
    if values.size and p_value > level:
        part, planted = max(_planted_clues(clue, parts, seed), key=lambda each: Probe(each[1], parts).score)
        # The hardest must pass with a margin, so that the luck of the shuffles hides no true clue like it.
        if Probe(np.hstack([values, planted]), parts).p_value(math.ceil(2 / level), seed) > level / 2:
            reason = f"at n={count}, the test misses a planted clue that gives away {part}"
            result = ClueResult(count, Detection.UNDECIDED, reason)
    reported = parts if p_value <= alpha else dict([next(iter(parts.items()))])
    return replace(result, p_value=p_value, accuracies=_accuracies(values, reported, seed))


def parts_of(values: Sequence[Any], kind: str = "sequence") -> dict[str, Codes]:
    """Each scene's label in each part of the answer, the whole of it first. Empty if that never varies.

    Where hardly any value occurs twice, a clue shows only in the smaller parts. Parts that never vary, or
    repeat another, are left out.
    """
    classes = classes_of(values, kind)
    if len(set(classes)) == 1:
        return {}
    labels: dict[str, Iterable[Hashable]] = {_WHOLE_ANSWER: classes}
    if kind == "sequence":
        labels = _parts_of_orders(values)
    elif kind != "class":
        axes = np.array(values, float).reshape(len(values), -1).T
        names = ("the count",) if kind == "count" else ("the row", "the column")
        halves = {f"the half of {name}": _bins(axis, 2) for name, axis in zip(names, axes, strict=True)}
        if len(set(classes)) > _MAX_CLASSES:  # as for points that are spread over the image
            labels[_WHOLE_ANSWER] = zip(*halves.values(), strict=True)
        labels |= halves | {
            f"the third of {name}": _bins(axis, 3) for name, axis in zip(names, axes, strict=True)
        }
    parts: dict[str, Codes] = {}
    for name, codes in zip(labels, map(coded, labels.values()), strict=True):
        if codes.any() and not any(np.array_equal(codes, earlier) for earlier in parts.values()):
            parts[name] = codes
    return parts


def _parts_of_orders(orders: Sequence[_Order]) -> dict[str, Iterable[Hashable]]:
    """The whole order, its length, one position, or one item's place."""
    labels: dict[str, Iterable[Hashable]] = {_WHOLE_ORDER: map(tuple, orders), "the length": map(len, orders)}
    labels |= {f"position {at + 1}": items for at, items in enumerate(zip_longest(*orders))}
    if len({frozenset(order) for order in orders}) == 1:
        for item in sorted(set(orders[0]), key=str):
            name = item if isinstance(item, str) else f"slot {item}"
            labels[f"the position of {name}"] = [order.index(item) for order in orders]
    return labels


def _bins(values: NDArray[np.float64], count: int) -> list[int]:
    """About equally full, with equal values in one bin."""
    return [int(count * (rank - 0.5) / len(values)) for rank in stats.rankdata(values)]


def prepared(values: NDArray[np.float64], noise: float = 0) -> Values:
    """The distinct columns that vary, and their main components for a signal that is spread thin."""
    columns = _robust_columns(values, noise)
    if values.shape[1] > _COMPONENTS and columns.size:
        ranks = _ranks(values, noise).astype(float)
        strengths, directions = np.linalg.eigh(ranks @ ranks.T)
        is_signal = strengths[-_COMPONENTS:] > 1  # stronger than one column alone
        components = directions[:, -_COMPONENTS:][:, is_signal].round(5)  # so that equal rows stay tied
        columns = np.hstack([columns, _robust_columns(components)])
    distinct = {column.tobytes(): index for index, column in enumerate(columns.T)}
    return columns.take(list(distinct.values()), axis=1)


def _robust_columns(values: NDArray[np.float64], noise: float = 0) -> Values:
    """Each column as ranks, and as two clusters, since ranks blur a clear gap between few and many."""
    return np.hstack([_ranks(values, noise), _ranks(_two_clusters(values), noise)])


def _ranks(values: NDArray[np.float64], noise: float) -> Values:
    varying = values[:, np.ptp(values, axis=0) > 0]
    ranks = stats.rankdata(varying, axis=0) - (len(values) + 1) / 2
    weights = varying.std(axis=0) / np.hypot(varying.std(axis=0), noise)
    return np.asarray(ranks * weights / np.linalg.norm(ranks, axis=0), np.float32)


def _two_clusters(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column split where that leaves the least variance (Otsu), as 0 and the distance of the means."""
    count = len(values)
    clipped = values.clip(
        *np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], axis=0, method="nearest")
    )
    rising, below = np.sort(clipped, axis=0), np.arange(1, count)[:, None]
    weights = below * (count - below)
    distances = -count * (rising - rising.mean(axis=0)).cumsum(axis=0)[:-1] / weights
    best = (weights * distances**2).argmax(axis=0), np.arange(values.shape[1])
    return np.asarray((clipped > rising[best]) * distances[best])


class Probe:
    """A permutation test of whether any column of `prepared` values tells any part of the answer.

    A column and a part are scored by a one-way analysis of variance, as an approximate p-value. That
    puts parts with few and with many labels on one scale. The best score is then compared with the best
    scores under shuffled answers, so the result is exact however rough the approximation is.
    """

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
        self.score = float(self._scores(np.arange(len(values))[None])[0])  # lower is stronger evidence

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


def _planted_clues(like: Clue, parts: Mapping[str, Codes], seed: int) -> Iterator[tuple[str, Values]]:
    """Made-up clues that each give a part away. A test that misses one cannot vouch for the real clue."""
    rng, spread = np.random.default_rng(seed), 0 if like.is_exact else _MARK_SPREAD
    for name, labels in parts.items():
        count = labels.max() + 1
        # A range of numbers for each label, as lengths would have.
        ranges = rng.permutation(count)[labels] + rng.random(len(labels))
        yield name, _robust_columns(ranges[:, None])
        if like.values.shape[1] > 1:  # a column for each label, as words or pixels would have
            marks = np.eye(count)[labels]
            yield name, _robust_columns(marks + spread * rng.random(marks.shape))


def _accuracies(values: Values, parts: Mapping[str, Codes], seed: int) -> dict[str, Any]:
    """Of the whole answer, and of the part in which the clue corrects the largest share of wrong guesses."""
    held_out = {name: held_out_accuracy(values, labels, seed) for name, labels in parts.items()}
    majority = {name: float(np.bincount(labels).max() / len(labels)) for name, labels in parts.items()}
    best = min(parts, key=lambda name: (1 - held_out[name]) / (1 - majority[name]))
    whole = next(iter(parts))
    return {
        "accuracy": held_out[whole],
        "majority_accuracy": majority[whole],
        "part": best,
        "part_accuracy": held_out[best],
        "part_majority_accuracy": majority[best],
    }


def held_out_accuracy(values: Values, labels: Codes, seed: int) -> float:
    """How often the nearest label mean, over the best columns, is right in scenes that it has not seen."""
    folds, correct = np.random.default_rng(seed).permutation(len(labels)) % _FOLDS, 0
    for fold in np.unique(folds):
        known = values[folds != fold]
        names, codes, sizes = np.unique(labels[folds != fold], return_inverse=True, return_counts=True)
        means = np.stack([known[codes == code].mean(axis=0) for code in range(len(names))])
        best = np.argsort(sizes @ (means - known.mean(axis=0)) ** 2)[-_COLUMNS_USED:]
        known, means, unknown = known[:, best], means[:, best], values[folds == fold][:, best]
        spread = (known - means[codes]).var(axis=0) + _MIN_SPREAD / len(values)
        distances = ((unknown[:, None] - means) ** 2 / spread).sum(axis=2)
        distances -= 2 * np.log(sizes)  # a clue that says nothing leaves the most common label
        correct += int(np.sum(names[distances.argmin(axis=1)] == labels[folds == fold]))
    return correct / len(labels)
