"""Per-dimension statistics under LeRobot's names: exact ones, and ones that a trainer can divide by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Statistics = dict[str, NDArray[Any]]

_QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
STATISTIC_NAMES = ("min", "max", "mean", "std", *_QUANTILES)
_VALUES_AT_ONCE = 1 << 20


def exact_statistics(rows: NDArray[Any]) -> Statistics:
    """Over all of `rows`, of shape (N,) or (N, D). Each statistic has shape (D,)."""
    dimensions = rows.reshape(len(rows), -1).T
    step = max(1, _VALUES_AT_ONCE // len(rows))  # bounds the float64 copy
    blocks = []
    for first in range(0, len(dimensions), step):
        block = dimensions[first : first + step].astype(np.float64, order="C")
        moments = [block.min(axis=1), block.max(axis=1), block.mean(axis=1), block.std(axis=1)]
        blocks.append(np.vstack([*moments, np.quantile(block, list(_QUANTILES.values()), axis=1)]))
    return dict(zip(STATISTIC_NAMES, np.hstack(blocks), strict=True)) | {"count": np.array([len(rows)])}


def image_statistics(histograms: NDArray[np.int64], pixels_per_frame: int) -> Statistics:
    """From (3, 256) level counts of sampled frames, on a 0 to 1 scale. Each has shape (3, 1, 1)."""
    levels = np.arange(256) / 255
    total = int(histograms[0].sum())
    mean = (histograms * levels).sum(axis=1) / total
    variance = (histograms * (levels - mean[:, None]) ** 2).sum(axis=1) / total
    cumulative = histograms.cumsum(axis=1)

    def level_of_rank(rank: float) -> NDArray[np.float64]:
        return np.asarray(levels[(cumulative >= rank).argmax(axis=1)])

    quantiles = [level_of_rank(share * total) for share in _QUANTILES.values()]
    values = np.stack([level_of_rank(1), level_of_rank(total), mean, np.sqrt(variance), *quantiles])
    count = np.array([total // pixels_per_frame])
    return dict(zip(STATISTIC_NAMES, values[..., None, None], strict=True)) | {"count": count}
