"""The shortcut check: whether anything but the cue predicts the answer.

There are two answers. The arm needs the order of slots, and since the layout is in plain view, a clue can
give that away while it says nothing of the cue order.

The file has the verdict first, then the clues, then the statistical test.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import special, stats

from robomme_data.answers.labels import RECALL
from robomme_data.answers.orders import MIN_SCENES, Answers, EpisodeAnswer, read_answers, too_few_scenes
from robomme_data.answers.reader import (
    AnalysisReader,
    NotApplicableError,
    PolicyReader,
    episode_landmarks,
    not_applicable,
    spread,
)
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.errors import DatasetNotFoundError

_WHOLE = "the whole order"
_ALPHA = 0.01
_MAX_EPISODES = 500
_SHUFFLES_TIMES_ALPHA = 60  # so that a p-value can fall well below alpha over the number of tests
_COLUMNS = (
    *("clue", "target", "n", "accuracy", "majority_accuracy", "p_value", "p_corrected", "detected"),
    *("finding", "outcome", "part", "part_accuracy", "part_majority_accuracy"),
)

Codes = NDArray[np.intp]  # 0, 1, 2, ...
Values = NDArray[np.float32]  # a row per scene; a column has mean 0 and length 1, or less if it is noise
_Order = Sequence[Hashable]


class Detection(Enum):
    DETECTED = "detected"
    NOT_DETECTED = "not detected"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ClueResult:
    """Of one clue against one of the two answers."""

    n: int
    detection: Detection
    reason: str = ""  # why it is undecided or skipped
    clue: str = ""
    target: str = ""
    p_value: float = math.nan
    p_corrected: float = math.nan
    accuracies: Mapping[str, Any] = field(default_factory=dict)  # by the name of the table's column

    @property
    def finding(self) -> str:
        return self.detection.value + (f": {self.reason}" if self.reason else f" at n={self.n}")


def check_shortcuts(report: DatasetReport, analysis: AnalysisReader) -> None:
    results = shortcut_results(analysis, _ALPHA, seed=0)
    report.tables["shortcuts"] = shortcut_table(results)
    for clue, own in groupby(results, attrgetter("clue")):
        report.add("shortcut", *verdict_on(list(own)), subject=clue)


def verdict_on(results: Sequence[ClueResult]) -> tuple[Outcome, str]:
    """A clue passes only where it does so for both answers."""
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
    part = "" if found["part"] == _WHOLE else f"{found['part']} is "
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


def shortcut_results(analysis: AnalysisReader, alpha: float, seed: int) -> list[ClueResult]:
    answers = read_answers(analysis)
    episodes, results = _drawn_episodes(answers, seed), []
    for name, read_clue in CLUES.items():
        try:
            own = clue_results(read_clue(analysis, episodes), answers, alpha, seed)
        except (NotApplicableError, DatasetNotFoundError) as error:
            cause = error.problems[0].cause
            own = [ClueResult(0, Detection.SKIPPED, cause, target=target) for target in _targets(answers)]
        results += [replace(result, clue=name) for result in own]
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


def _targets(answers: Answers) -> dict[str, Callable[[EpisodeAnswer], _Order | None]]:
    fields = {"cue order": "order"} | ({"slot order": "slot_order"} if answers.spec.slots else {})
    return {name: attrgetter(field) for name, field in fields.items()}


def _drawn_episodes(answers: Answers, seed: int) -> list[int]:
    """Whole scenes at random, since an even spread could fall in step with answers dealt in turn."""
    turns = np.random.default_rng(seed).permutation(answers.episodes[-1].episode + 1)
    drawn = sorted(answers.episodes, key=lambda answer: turns[answer.scene])[:_MAX_EPISODES]
    return sorted(answer.episode for answer in drawn)


# The clues: what a policy without memory might go by, as a row of numbers per episode.

_SHORT_PERIODS, _LONGEST_PERIOD = range(2, 13), 120
_MAX_SEGMENTS = 500
_STATE_STEPS, _PIXEL_STEPS = 32, 4
_COARSE_SIZE = (16, 12)
_STATE_NOISE, _PIXEL_NOISE = 1e-4, 2.0
_WORD = re.compile(r"[^\W_\u2190-\U0010ffff]+|[\u2190-\U0010ffff]")  # symbols and CJK go one by one
_MAX_TERMS, _MAX_PLACES = 2000, 100
_Words = tuple[str, ...]


@dataclass(frozen=True)
class Clue:
    episodes: Sequence[int]  # those asked for that have it
    values: NDArray[np.float64]  # a row each
    noise: float = 0  # differences this small are rounding, which no policy could use
    is_exact: bool = False  # it is no measurement, so its values have no spread


def _length(analysis: AnalysisReader, episodes: Sequence[int]) -> Clue:
    return Clue(episodes, analysis.episodes.loc[episodes, ["length"]].to_numpy(float))


def _segment_counts(analysis: AnalysisReader, episodes: Sequence[int]) -> Clue:
    """How many segments there are, and the frames of each before recall. Later ones follow the answer."""
    segments, rows = analysis.segments, dict[int, list[int]]()
    segments = segments[segments["episode_index"].isin(episodes)]
    frames = (segments["stop"] - segments["start"]).to_numpy()
    is_earlier = (segments["phase"].notna() & (segments["phase"] != RECALL)).to_numpy(bool)
    for episode, own in segments.groupby("episode_index").indices.items():
        earlier = frames[own[is_earlier[own]]]
        rows[int(episode)] = [len(own), len(earlier), *earlier[:_MAX_SEGMENTS]]
    if not rows:
        raise not_applicable(analysis, "the episodes have no segments")
    width = max(map(len, rows.values()))
    return Clue(list(rows), np.array([row + [0] * (width - len(row)) for row in rows.values()], float))


def _instruction(analysis: AnalysisReader, episodes: Sequence[int]) -> Clue:
    items = [item for spec in analysis.specs.values() if spec.answer for item in spec.answer.items]
    texts = [analysis.info.episodes[episode].task for episode in episodes]
    return Clue(episodes, _text_columns(texts, items), is_exact=True)


def _episode_number(_: AnalysisReader, episodes: Sequence[int]) -> Clue:
    """The number shows a drift, and its remainders show answers that were dealt in turn."""
    numbers = np.array(episodes)
    remainders = [numbers % period for period in range(2, min(numbers.max(), _LONGEST_PERIOD) + 1)]
    turns = [numbers % period == turn for period in _SHORT_PERIODS for turn in range(period)]
    return Clue(episodes, np.stack([numbers, *remainders, *turns], axis=1).astype(float), is_exact=True)


def _state(analysis: AnalysisReader, episodes: Sequence[int]) -> Clue:
    gaps, policy = _gaps(analysis, episodes), PolicyReader(analysis)
    rows = [policy.states(episode, spread(gap, _STATE_STEPS)).ravel() for episode, gap in gaps.items()]
    return Clue(list(gaps), np.array(rows, float), _STATE_NOISE)


def _pixels(analysis: AnalysisReader, episodes: Sequence[int]) -> Clue:
    gaps, policy = _gaps(analysis, episodes), PolicyReader(analysis)
    rows = [
        [
            np.asarray(Image.fromarray(frame).resize(_COARSE_SIZE, Image.Resampling.BOX))
            for camera in policy.cameras
            for frame in policy.frames(episode, camera, spread(gap, _PIXEL_STEPS))
        ]
        for episode, gap in gaps.items()
    ]
    return Clue(list(gaps), np.array(rows, float).reshape(len(rows), -1), _PIXEL_NOISE)


def _gaps(analysis: AnalysisReader, episodes: Sequence[int]) -> dict[int, range]:
    landmarks = episode_landmarks(analysis)
    gaps = {each: landmarks[each].gap for each in episodes if each in landmarks and landmarks[each].gap}
    if not gaps:
        raise not_applicable(analysis, "no frame lies between the cue and the recall")
    return gaps


CLUES: dict[str, Callable[[AnalysisReader, Sequence[int]], Clue]] = {
    "length": _length,
    "segment counts": _segment_counts,
    "instruction": _instruction,
    "episode number": _episode_number,
    "state": _state,
    "pixels": _pixels,
}


def _text_columns(texts: Sequence[str], items: Iterable[str]) -> NDArray[np.float64]:
    """Which text it is, which words and pairs of words it holds, and which word stands in each place.

    Wordings differ in length, so places are also counted among the names of the `items` alone, and among
    the words that every text holds equally often, as the words of an order are.
    """
    worded = [_words(text) for text in texts]
    counts = [Counter(words) for words in worded]
    steady = {word for word, count in counts[0].items() if all(own[word] == count for own in counts)}
    columns = [_coded(texts), *_terms(texts, worded), *_places(worded)]
    for kept in ({word for item in items for word in _words(item)}, steady):
        columns += _places([tuple(filter(kept.__contains__, words)) for words in worded])
    return np.stack(columns, axis=1).astype(float)


def _words(text: str) -> _Words:
    return tuple(_WORD.findall(text.casefold()))


def _terms(texts: Sequence[str], worded: Sequence[_Words]) -> Iterator[Codes]:
    terms = [{(text,), *zip(words), *pairwise(words)} for text, words in zip(texts, worded, strict=True)]
    counts = Counter(term for own in terms for term in own)
    varying = [term for term, count in counts.items() if count < len(texts)]
    for term in sorted(varying, key=lambda term: (-counts[term], term))[:_MAX_TERMS]:
        yield np.array([term in own for own in terms], np.intp)


def _places(worded: Sequence[_Words]) -> Iterator[Codes]:
    """All the words together, then each place from the start and from the end."""
    yield _coded(worded)
    for place in range(min(max(map(len, worded)), _MAX_PLACES)):
        yield _coded(words[place : place + 1] for words in worded)
        yield _coded(words[-place - 1 :][:1] if place < len(words) else () for words in worded)


def _coded(values: Iterable[Hashable]) -> Codes:
    """Equal values get equal numbers, counted in the order in which they first occur."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)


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


def clue_results(clue: Clue, answers: Answers, alpha: float, seed: int) -> list[ClueResult]:
    """A result for each of the two answers. None counts as detected until it has been `corrected`."""
    by_episode, targets = {answer.episode: answer for answer in answers.episodes}, _targets(answers)
    level, results = alpha / (len(CLUES) * len(targets)), []
    for name, target in targets.items():
        rows, orders = defaultdict(list), {}
        for row, answer in enumerate(map(by_episode.__getitem__, clue.episodes)):
            if order := target(answer):
                rows[answer.scene].append(row)
                orders[answer.scene] = order
        # A repeat of a scene is no new evidence, so its rows become one.
        values = np.array([clue.values[own].mean(axis=0) for own in rows.values()])
        by_scene = replace(clue, episodes=list(rows), values=values)
        results.append(replace(_tested(by_scene, list(orders.values()), alpha, level, seed), target=name))
    return results


def _tested(clue: Clue, orders: Sequence[_Order], alpha: float, level: float, seed: int) -> ClueResult:
    """`level` is the p-value that is detected whatever the other tests give."""
    count = len(orders)
    if count < MIN_SCENES:
        return ClueResult(count, Detection.UNDECIDED, too_few_scenes(count))
    if not (parts := parts_of(orders)):
        return ClueResult(count, Detection.UNDECIDED, "every episode has the same answer")
    values = prepared(clue.values, clue.noise)
    shuffles = round(_SHUFFLES_TIMES_ALPHA / min(alpha, 0.01)) - 1
    # A clue that never varies tells nothing, at any n.
    p_value = Probe(values, parts).p_value(shuffles, seed) if values.size else 1.0
    result = ClueResult(count, Detection.NOT_DETECTED)
    if values.size and p_value > level:
        part, planted = max(_planted_clues(clue, parts, seed), key=lambda each: Probe(each[1], parts).score)
        # The hardest must pass with a margin, so that the luck of the shuffles hides no true clue like it.
        if Probe(np.hstack([values, planted]), parts).p_value(math.ceil(2 / level), seed) > level / 2:
            reason = f"at n={count}, the test misses a planted clue that gives away {part}"
            result = ClueResult(count, Detection.UNDECIDED, reason)
    reported = parts if p_value <= alpha else {_WHOLE: parts[_WHOLE]}
    return replace(result, p_value=p_value, accuracies=_accuracies(values, reported, seed))


def parts_of(orders: Sequence[_Order]) -> dict[str, Codes]:
    """Each scene's label in each part of the answer: the whole order, one position, or one item's place.

    With many items hardly any order occurs twice, so a clue shows only in the smaller parts. Parts that
    never vary, or repeat another, are left out.
    """
    labels: dict[str, Iterable[Hashable]] = {_WHOLE: map(tuple, orders)}
    labels |= {f"position {at + 1}": items for at, items in enumerate(zip(*orders, strict=True))}
    if len({frozenset(order) for order in orders}) == 1:
        for item in sorted(set(orders[0]), key=str):
            name = item if isinstance(item, str) else f"slot {item}"
            labels[f"the position of {name}"] = [order.index(item) for order in orders]
    parts: dict[str, Codes] = {}
    for name, codes in zip(labels, map(_coded, labels.values()), strict=True):
        if codes.any() and not any(np.array_equal(codes, earlier) for earlier in parts.values()):
            parts[name] = codes
    return parts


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
    """Of the whole order, and of the part in which the clue corrects the largest share of wrong guesses."""
    held_out = {name: held_out_accuracy(values, labels, seed) for name, labels in parts.items()}
    majority = {name: float(np.bincount(labels).max() / len(labels)) for name, labels in parts.items()}
    best = min(parts, key=lambda name: (1 - held_out[name]) / (1 - majority[name]))
    return {
        "accuracy": held_out[_WHOLE],
        "majority_accuracy": majority[_WHOLE],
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
