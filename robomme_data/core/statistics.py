"""Statistics of each dimension of a column, under the names that LeRobot gives them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Statistics = dict[str, NDArray[Any]]  # The keys are `STATISTIC_NAMES` and "count".

_QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
STATISTIC_NAMES = ("min", "max", "mean", "std", *_QUANTILES)

_VALUES_PER_BLOCK = 1 << 20  # Dimensions are measured in blocks, to limit the size of the float64 copy.


def compute_exact_statistics(rows: NDArray[Any]) -> Statistics:
    """Return the statistics of `rows`, of shape (N,) or (N, D). Each statistic has shape (D,)."""
    dimensions = rows.reshape(len(rows), -1).T
    block_size = max(1, _VALUES_PER_BLOCK // len(rows))
    block_starts = range(0, len(dimensions), block_size)
    blocks = [_measure_block(dimensions[start : start + block_size]) for start in block_starts]
    statistics = dict(zip(STATISTIC_NAMES, np.hstack(blocks), strict=True))
    statistics["count"] = np.array([len(rows)])
    return statistics


def _measure_block(dimensions: NDArray[Any]) -> NDArray[np.float64]:
    """Given shape (D, N), return shape (len(STATISTIC_NAMES), D)."""
    values = dimensions.astype(np.float64, order="C")
    moments = [values.min(axis=1), values.max(axis=1), values.mean(axis=1), values.std(axis=1)]
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=1, overwrite_input=True)
    return np.vstack([*moments, quantiles])


def compute_image_statistics(histograms: NDArray[np.int64], pixels_per_frame: int) -> Statistics:
    """Return a camera's statistics on a scale from 0 to 1. Each statistic has shape (3, 1, 1).

    `histograms` has shape (3 channels, 256 levels), and counts the pixels of some sampled frames.
    """
    levels = np.arange(256) / 255
    pixel_count = int(histograms[0].sum())
    mean = (histograms * levels).sum(axis=1) / pixel_count
    variance = (histograms * (levels - mean[:, None]) ** 2).sum(axis=1) / pixel_count
    cumulative_counts = histograms.cumsum(axis=1)

    def find_level(rank: float) -> NDArray[np.float64]:
        """Return each channel's level of the pixel with this rank. The darkest pixel has rank 1."""
        return np.asarray(levels[(cumulative_counts >= rank).argmax(axis=1)])

    by_channel = {
        "min": find_level(1),
        "max": find_level(pixel_count),
        "mean": mean,
        "std": np.sqrt(variance),
    }
    for name, share in _QUANTILES.items():
        by_channel[name] = find_level(share * pixel_count)
    statistics = {name: values.reshape(-1, 1, 1) for name, values in by_channel.items()}
    statistics["count"] = np.array([pixel_count // pixels_per_frame])
    return statistics
