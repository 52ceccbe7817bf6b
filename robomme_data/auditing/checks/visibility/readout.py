"""Test whether an answer can be read in each cell, with one threshold for all its cells.

A cell's *score* for a part of the answer is the largest share of a column's variance that the part explains.
All cells are also scored with the same shuffled answers. A score is significant only if it beats the best
score over all cells in nearly every shuffle (Westfall and Young, 1993). That limits the map's false alarms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from robomme_data.auditing.checks.shortcuts.classifier import Accuracies, measure_accuracies
from robomme_data.auditing.checks.shortcuts.columns import ScaledColumns, standardize_columns
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, encode_labels, get_whole_part_name
from robomme_data.auditing.checks.shortcuts.permutation import VarianceAnalysis
from robomme_data.auditing.checks.visibility.descriptors import PooledFrames, describe_frames

# Compression changes a thumbnail by about this many of 255 levels.
_PIXEL_NOISE = 2.0
# Among thousands of columns, some fit a label of fewer scenes perfectly by luck.
_MIN_SCENES_PER_LABEL = 4
# Labels that have fewer scenes than this on average cannot be learned.
_MIN_MEAN_LABEL_SIZE = 3
_UNMERGED = "unmerged"
# The planted clue covers half of one pixel of the thumbnail, in a colour that depends on the label.
_PLANTED_COVER = 0.5
_PLANTED_COLORS = np.array(list(product((0, 255), repeat=3)), np.float32)
# Scores that differ by less than this count as equal. It is well above the rounding error of float32.
_SCORE_TIE = 1e-4
_MIN_SCORE_SPREAD = 0.01
# The second luckiest shuffle sets the threshold, so that a single freak cannot hide a cue.
_THRESHOLD_RANK = 2
# This level is not corrected for the number of cells, so it only turns hidden into undecided.
_SUSPICIOUS_P_VALUE = 0.005

_Scores = NDArray[np.float32]


class Visibility(str, Enum):
    """Whether an answer can be read in a cell. The values are the map's column `verdict`."""

    VISIBLE = "visible"
    HIDDEN = "hidden"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class CellScores:
    """The measurements of one cell. The scores have shape (parts, 1 + shuffles), with the true answers first.

    Attributes:
        real: The scores of the frames.
        planted: The scores of the planted clue.
        accuracies: How well the answer is read in held-out scenes.
    """

    real: _Scores
    planted: _Scores
    accuracies: Accuracies


@dataclass(frozen=True)
class CellResult:
    """The verdict on one cell. `reason` says why it is undecided."""

    verdict: Visibility
    accuracies: Accuracies
    reason: str = ""


class AnswerReadout:
    """The test of one answer, which scores any number of cells.

    Args:
        parts: The answer's parts, as `split_into_parts` gives them.
        alpha: The allowed chance of a false alarm in any of its cells.
        seed: The random seed of the shuffles and the folds.
    """

    def __init__(self, parts: Mapping[str, ClassLabels], alpha: float, seed: int) -> None:
        self._parts = parts
        self._merged_parts = merge_rare_labels(parts)
        self._whole = get_whole_part_name(parts)
        self._tested_parts = self._merged_parts | _keep_unmerged(parts[self._whole])
        self._analysis = VarianceAnalysis(self._tested_parts)
        self._seed = seed
        shuffle_count = round(_THRESHOLD_RANK / alpha) - 1
        true_order = np.arange(len(parts[self._whole]))
        shuffles = np.random.default_rng(seed).permuted(np.tile(true_order, (shuffle_count, 1)), axis=1)
        self._orders = np.vstack([true_order, shuffles])

    def score(self, pooled: PooledFrames, columns: ScaledColumns) -> CellScores:
        """Score one cell. `columns` is the result of `make_columns(pooled)`."""
        real = self._score_columns(columns)
        # Reading a part in held-out scenes is slow, so only the parts that beat every shuffle are read.
        is_promising = real[:, 0] > real[:, 1:].max(axis=1)
        measured_parts = {self._whole: self._parts[self._whole]}
        for name in compress(self._tested_parts, is_promising):
            if name not in (self._whole, _UNMERGED):
                measured_parts[name] = self._tested_parts[name]
        accuracies = measure_accuracies(columns, measured_parts, self._seed)
        return CellScores(real, self._score_columns(self._plant_clue(pooled)), accuracies)

    def _score_columns(self, columns: ScaledColumns) -> _Scores:
        batch_size = self._analysis.count_shuffles_per_batch(columns)
        scores = []
        for start in range(0, len(self._orders), batch_size):
            explained = self._analysis.explain(columns, self._orders[start : start + batch_size])
            scores.append(explained.max(axis=2, initial=0))
        return np.hstack(scores)

    def _plant_clue(self, pooled: PooledFrames) -> ScaledColumns:
        """Paint each part's label over the pixel that differs most between scenes, and return that pixel."""
        pixels = pooled.mean.reshape(len(pooled.mean), -1, 3)
        background = pixels[:, pixels.var(axis=0).sum(axis=1).argmax()]  # (scenes, 3)
        painted = []
        for name in self._merged_parts:
            colors = _PLANTED_COLORS[self._parts[name] % len(_PLANTED_COLORS)]
            painted.append((1 - _PLANTED_COVER) * background + _PLANTED_COVER * colors)
        return standardize_columns(np.hstack(painted), _PIXEL_NOISE)


def make_columns(pooled: PooledFrames) -> ScaledColumns:
    """Return a cell's columns, which all answers share."""
    return standardize_columns(describe_frames(pooled), _PIXEL_NOISE)


def merge_rare_labels(parts: Mapping[str, ClassLabels]) -> dict[str, ClassLabels]:
    """Join each part's rarest labels until every label has enough scenes. Drop parts with one label left."""
    merged_parts = {}
    for name, labels in parts.items():
        merged = labels
        while merged.max() > 0 and np.bincount(merged).min() < _MIN_SCENES_PER_LABEL:
            rarest, next_rarest = np.argsort(np.bincount(merged), kind="stable")[:2]
            merged = encode_labels(np.where(merged == rarest, next_rarest, merged).tolist())
        if merged.max() > 0:
            merged_parts[name] = merged
    return merged_parts


def _keep_unmerged(whole: ClassLabels) -> dict[str, ClassLabels]:
    """Return the whole answer as one more part, if merging would join labels that could be told apart."""
    sizes = np.bincount(whole)
    if sizes.min() < _MIN_SCENES_PER_LABEL and sizes.mean() >= _MIN_MEAN_LABEL_SIZE:
        return {_UNMERGED: whole}
    return {}


def judge_cells(cells: Sequence[CellScores], scene_count: int) -> list[CellResult]:
    """Return the verdict on each of an answer's cells."""
    best_real = np.stack([cell.real for cell in cells]).max(axis=0)
    real_thresholds = _find_thresholds(best_real)
    results = []
    for cell in cells:
        if (cell.real[:, 0] > real_thresholds).any():
            results.append(_judge_significant(cell.accuracies))
        elif _is_suspicious(cell.accuracies, scene_count):
            reason = f"the frames hint at the answer, but {scene_count} scenes are too few to be sure"
            results.append(CellResult(Visibility.UNDECIDED, cell.accuracies, reason))
        elif (cell.planted[:, 0] > _find_thresholds(np.maximum(best_real, cell.planted))).any():
            results.append(CellResult(Visibility.HIDDEN, cell.accuracies))
        else:
            reason = f"{scene_count} scenes are too few: the test misses a clue that we planted"
            results.append(CellResult(Visibility.UNDECIDED, cell.accuracies, reason))
    return results


def _judge_significant(accuracies: Accuracies) -> CellResult:
    if accuracies.part_accuracy > accuracies.part_majority_accuracy:
        return CellResult(Visibility.VISIBLE, accuracies)
    reason = "the frames depend on the answer, but it cannot be read in held-out scenes"
    return CellResult(Visibility.UNDECIDED, accuracies, reason)


def _is_suspicious(accuracies: Accuracies, scene_count: int) -> bool:
    """Return whether the whole answer is read too well to call it hidden, by a binomial test."""
    correct_count = round(accuracies.accuracy * scene_count)
    p_value = special.bdtrc(correct_count - 1, scene_count, accuracies.majority_accuracy)
    return bool(p_value <= _SUSPICIOUS_P_VALUE)


def _find_thresholds(best_scores: _Scores) -> NDArray[np.float64]:
    """Return the score that each part must exceed, given its best score over all cells for each shuffle.

    A part with many labels scores higher by luck. So the parts are compared in units of their own spread.
    """
    shuffled = best_scores[:, 1:]
    lower, median, upper = np.quantile(shuffled, [0.25, 0.5, 0.75], axis=1)
    spreads = np.maximum(upper - lower, _MIN_SCORE_SPREAD)
    luck_by_shuffle = ((shuffled.T - median) / spreads).max(axis=1)
    luck = np.sort(luck_by_shuffle)[-_THRESHOLD_RANK]
    return np.asarray(median + luck * spreads + _SCORE_TIE)


def measure_gain(accuracy: float, chance: float) -> float:
    """Return the share of a blind guess's errors that reading the frames corrects."""
    return (accuracy - chance) / (1 - chance)
