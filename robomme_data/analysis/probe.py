"""Whether rows of numbers tell a label: a permutation test, and the accuracy on held-out scenes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.intp]  # 0, 1, 2, ...
Values = NDArray[np.float32]

_COMPONENTS = 5
_FIRST_SHUFFLES, _ENOUGH_AS_EXTREME = 100, 20
_VALUES_AT_ONCE = 8_000_000
_FOLDS, _COLUMNS_USED = 10, 16
_TIE = 1e-4
_MIN_SPREAD = 1e-3


@dataclass(frozen=True)
class Probe:
    accuracy: float
    majority_accuracy: float
    p_value: float


def prepared(values: NDArray[np.float64], noise: float) -> Values:
    """The columns that vary, on one scale, and their main components for a signal that is spread thin."""
    varying = values[:, np.ptp(values, axis=0) > 0]
    scaled = (varying - varying.mean(axis=0)) / np.hypot(varying.std(axis=0), noise)
    if scaled.shape[1] > _COMPONENTS:
        strengths, directions = np.linalg.eigh(scaled @ scaled.T)
        is_signal = strengths[-_COMPONENTS:] > len(scaled)  # stronger than one column alone
        scaled = np.hstack([scaled, directions[:, -_COMPONENTS:][:, is_signal] * np.sqrt(len(scaled))])
    return np.asarray(scaled, np.float32)


def probe(values: Values, labels: Codes, scenes: Codes, max_shuffles: int, rng: np.random.Generator) -> Probe:
    """Rows of one scene share a label, and are shuffled and held out together."""
    majority = float(np.bincount(labels).max() / len(labels))
    accuracy = _held_out_accuracy(values, labels, rng.permutation(scenes.max() + 1)[scenes] % _FOLDS)
    return Probe(
        accuracy, majority, _p_value(values, labels, scenes, max_shuffles, rng) if values.size else 1.0
    )


def _p_value(
    values: Values, labels: Codes, scenes: Codes, max_shuffles: int, rng: np.random.Generator
) -> float:
    """Of the most telling column, against the most telling one under shuffled labels.

    Shuffling stops once enough shuffles do as well (Besag and Clifford, 1991), so clean data is quick.
    """
    by_scene = labels[np.unique(scenes, return_index=True)[1]]
    observed = _explained(values, labels[None]).max()
    at_once = max(1, _VALUES_AT_ONCE // (int(labels.max() + 1) * max(values.shape)))
    shuffles = as_extreme = 0
    while shuffles < max_shuffles and as_extreme < _ENOUGH_AS_EXTREME:
        count = min(max(_FIRST_SHUFFLES, shuffles), at_once, max_shuffles - shuffles)
        shuffled = rng.permuted(np.tile(by_scene, (count, 1)), axis=1)[:, scenes]
        as_extreme += int(np.sum(_explained(values, shuffled).max(axis=1) >= observed * (1 - _TIE)))
        shuffles += count
    return (1 + as_extreme) / (1 + shuffles)


def _explained(values: Values, labellings: Codes) -> Values:
    """By labelling and column, the sum of squares between the labels' means. `values` are centred."""
    members = (labellings[:, None] == np.unique(labellings[0])[:, None]).astype(np.float32)
    members /= np.sqrt(members.sum(axis=2, keepdims=True))
    sums = (members.reshape(-1, len(values)) @ values).reshape(*members.shape[:2], values.shape[1])
    return np.asarray(np.einsum("slc,slc->sc", sums, sums))


def _held_out_accuracy(values: Values, labels: Codes, folds: Codes) -> float:
    """The nearest label mean over the most telling columns, both learned without the fold."""
    correct = 0
    for fold in np.unique(folds):
        known, known_labels = values[folds != fold], labels[folds != fold]
        telling = np.argsort(_explained(known - known.mean(axis=0), known_labels[None])[0])[-_COLUMNS_USED:]
        known, unknown = known[:, telling], values[folds == fold][:, telling]
        names, codes = np.unique(known_labels, return_inverse=True)
        means = np.stack([known[codes == code].mean(axis=0) for code in range(len(names))])
        spread = (known - means[codes]).var(axis=0) + _MIN_SPREAD
        distances = ((unknown[:, None] - means) ** 2 / spread).sum(axis=2)
        distances -= 2 * np.log(np.bincount(codes))  # a clue that says nothing leaves the most common label
        correct += int(np.sum(names[distances.argmin(axis=1)] == labels[folds == fold]))
    return correct / len(labels)
