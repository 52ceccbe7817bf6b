"""A clue's numbers as columns that a test can compare, whatever their units and outliers."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Values = NDArray[np.float32]  # a row per scene; a column has mean 0 and length 1, or less if it is noise

_COMPONENTS = 5
_CLIPPED_SHARE = 0.05  # at either end, so that an outlier is no cluster


def prepared(values: NDArray[np.float64], noise: float = 0) -> Values:
    """The distinct columns that vary, and their main components for a signal that is spread thin."""
    columns = robust_columns(values, noise)
    if values.shape[1] > _COMPONENTS and columns.size:
        ranks = _ranks(values, noise).astype(float)
        strengths, directions = np.linalg.eigh(ranks @ ranks.T)
        is_signal = strengths[-_COMPONENTS:] > 1  # stronger than one column alone
        components = directions[:, -_COMPONENTS:][:, is_signal].round(5)  # so that equal rows stay tied
        columns = np.hstack([columns, robust_columns(components)])
    distinct = {column.tobytes(): index for index, column in enumerate(columns.T)}
    return columns.take(list(distinct.values()), axis=1)


def robust_columns(values: NDArray[np.float64], noise: float = 0) -> Values:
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
