"""Measure how well a candidate shortcut predicts the answer, with a nearest-mean classifier.

The accuracy only tells a user how large the effect is. The permutation test decides the verdict.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robomme_data.auditing.checks.shortcuts.columns import ScaledColumns
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, get_whole_part_name

_FOLDS = 10
_MAX_COLUMNS = 16
_MIN_VARIANCE = 1e-3


@dataclass(frozen=True)
class Accuracies:
    """How often an answer is predicted correctly. The fields are columns of `Analysis.shortcuts`.

    Attributes:
        accuracy: The classifier's accuracy on the whole answer, in held-out scenes.
        majority_accuracy: The share of the most common whole answer.
        part: The part in which the classifier corrects the largest share of the majority guess's errors.
        part_accuracy: The classifier's accuracy on that part.
        part_majority_accuracy: The share of that part's most common label.
    """

    accuracy: float
    majority_accuracy: float
    part: str
    part_accuracy: float
    part_majority_accuracy: float


def measure_accuracies(columns: ScaledColumns, parts: Mapping[str, ClassLabels], seed: int) -> Accuracies:
    """Return the accuracies on the whole answer, and on the best predicted part."""
    held_out = {name: cross_validate(columns, labels, seed) for name, labels in parts.items()}
    majority = {name: float(np.bincount(labels).max() / len(labels)) for name, labels in parts.items()}
    remaining_errors = {name: (1 - held_out[name]) / (1 - majority[name]) for name in parts}
    whole = get_whole_part_name(parts)
    best = min(parts, key=lambda name: remaining_errors[name])
    return Accuracies(held_out[whole], majority[whole], best, held_out[best], majority[best])


def cross_validate(columns: ScaledColumns, labels: ClassLabels, seed: int) -> float:
    """Return the share of scenes whose label is predicted correctly from the scenes of the other folds."""
    scene_count = len(labels)
    folds = np.random.default_rng(seed).permutation(scene_count) % _FOLDS
    # A scaled column has a variance of 1 / scenes, so the lower limit shrinks in the same way.
    min_variance = _MIN_VARIANCE / scene_count
    correct_count = 0
    for fold in np.unique(folds):
        is_held_out = folds == fold
        predicted = _predict(columns[~is_held_out], labels[~is_held_out], columns[is_held_out], min_variance)
        correct_count += int(np.sum(predicted == labels[is_held_out]))
    return correct_count / scene_count


def _predict(
    known: ScaledColumns, labels: ClassLabels, unknown: ScaledColumns, min_variance: float
) -> ClassLabels:
    """Give each unknown row the label whose mean over the known rows is nearest."""
    classes, class_index, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([known[labels == label].mean(axis=0) for label in classes])  # (classes, columns)

    # Only the columns in which the classes differ most are used. The others would add noise.
    variance_between = class_sizes @ (means - known.mean(axis=0)) ** 2  # (columns,)
    used = np.argsort(variance_between)[-_MAX_COLUMNS:]
    used_means = means[:, used]

    variance_within = (known[:, used] - used_means[class_index]).var(axis=0) + min_variance  # (used,)
    offsets = unknown[:, used][:, None] - used_means  # (unknown rows, classes, used)
    distances = (offsets**2 / variance_within).sum(axis=2)
    # Large classes are favoured, so that the most common label is predicted if the columns are useless.
    distances -= 2 * np.log(class_sizes)
    return np.asarray(classes[distances.argmin(axis=1)])
