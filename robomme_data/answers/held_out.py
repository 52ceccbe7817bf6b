"""How often a simple classifier tells a label from a clue, in scenes that it has not seen."""

import numpy as np

from robomme_data.answers.parts import Codes
from robomme_data.answers.prepared import Values

_FOLDS, _COLUMNS_USED = 10, 16
_MIN_SPREAD = 1e-3


def held_out_accuracy(values: Values, labels: Codes, seed: int) -> float:
    """The nearest label mean over the most telling columns, both learned without the fold."""
    folds, correct = np.random.default_rng(seed).permutation(len(labels)) % _FOLDS, 0
    for fold in np.unique(folds):
        known = values[folds != fold]
        names, codes, sizes = np.unique(labels[folds != fold], return_inverse=True, return_counts=True)
        means = np.stack([known[codes == code].mean(axis=0) for code in range(len(names))])
        telling = np.argsort(sizes @ (means - known.mean(axis=0)) ** 2)[-_COLUMNS_USED:]
        known, means, unknown = known[:, telling], means[:, telling], values[folds == fold][:, telling]
        spread = (known - means[codes]).var(axis=0) + _MIN_SPREAD / len(values)
        distances = ((unknown[:, None] - means) ** 2 / spread).sum(axis=2)
        distances -= 2 * np.log(sizes)  # a clue that says nothing leaves the most common label
        correct += int(np.sum(names[distances.argmin(axis=1)] == labels[folds == fold]))
    return correct / len(labels)


def majority_accuracy(labels: Codes) -> float:
    return float(np.bincount(labels).max() / len(labels))
