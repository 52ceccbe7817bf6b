"""Rescale a candidate shortcut's numbers into columns that the permutation test can compare."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

_MAIN_COMPONENTS = 5
# This share of the values is clipped at each end, so that an outlier does not form a cluster.
_CLIPPED_SHARE = 0.05

# Raw values have shape (scenes, columns), in any units.
RawValues = NDArray[np.float64]
# Scaled columns have that shape too. Each has mean 0, and length 1, or less if it is mostly noise.
ScaledColumns = NDArray[np.float32]


def prepare_columns(values: RawValues, noise: float = 0) -> ScaledColumns:
    """Return the distinct scaled columns of these values. There are none if no value varies.

    A wide matrix also gets its main components, which collect a signal that is spread over many columns.
    """
    columns = scale_columns(values, noise)
    if values.shape[1] > _MAIN_COMPONENTS and columns.size:
        columns = np.hstack([columns, scale_columns(_find_main_components(values, noise))])
    index_by_content = {column.tobytes(): index for index, column in enumerate(columns.T)}
    return columns.take(list(index_by_content.values()), axis=1)


def scale_columns(values: RawValues, noise: float = 0) -> ScaledColumns:
    """Return each column that varies twice: as ranks, and as two clusters.

    Ranks ignore outliers. But they blur a wide gap between a few values and the rest, which clusters keep.
    """
    return np.hstack([_rank_columns(values, noise), _rank_columns(_split_in_two_clusters(values), noise)])


def standardize_columns(values: NDArray[np.float32], noise: float) -> ScaledColumns:
    """Centre and scale each column that varies noticeably. It is far cheaper than `scale_columns`.

    It suits bounded values such as pixels, which have no extreme outliers.
    """
    centred = values - values.mean(axis=0)
    deviations = np.sqrt(np.square(centred).mean(axis=0))
    is_varying = deviations > noise / 2
    lengths = np.sqrt(len(values)) * np.hypot(deviations[is_varying], noise)
    return np.ascontiguousarray(centred[:, is_varying] / lengths, np.float32)


def _rank_columns(values: RawValues, noise: float) -> ScaledColumns:
    """Replace the values of each column that varies with centred ranks, and drop the other columns."""
    varying = values[:, np.ptp(values, axis=0) > 0]
    mean_rank = (len(values) + 1) / 2
    ranks = stats.rankdata(varying, axis=0) - mean_rank
    # The weight is near 1 for a column that varies far more than the noise, and near 0 for one below it.
    deviations = varying.std(axis=0)
    weights = deviations / np.hypot(deviations, noise)
    return np.asarray(ranks * weights / np.linalg.norm(ranks, axis=0), np.float32)


def _split_in_two_clusters(values: RawValues) -> RawValues:
    """Split each column at the threshold that leaves the least variance within the clusters (Otsu's method).

    The lower cluster becomes 0, and the upper one becomes the distance between the two clusters' means. For
    example, the column 1, 2, 9, 10 becomes 0, 0, 8, 8.
    """
    scene_count, column_count = values.shape
    low, high = np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], axis=0, method="nearest")
    clipped = values.clip(low, high)
    rising = np.sort(clipped, axis=0)

    # Row k of the arrays below describes the split that puts the lowest k + 1 values in the lower cluster.
    lower_sizes = np.arange(1, scene_count)[:, None]  # (scenes - 1, 1)
    size_products = lower_sizes * (scene_count - lower_sizes)
    lower_sums = (rising - rising.mean(axis=0)).cumsum(axis=0)[:-1]  # (scenes - 1, columns)
    mean_distances = -scene_count * lower_sums / size_products
    variances_between = size_products * mean_distances**2

    best_splits = variances_between.argmax(axis=0)  # (columns,)
    all_columns = np.arange(column_count)
    is_upper = clipped > rising[best_splits, all_columns]
    return np.asarray(is_upper * mean_distances[best_splits, all_columns])


def _find_main_components(values: RawValues, noise: float) -> RawValues:
    """Return the ranks' principal components that are stronger than one column, as (scenes, up to 5)."""
    ranks = _rank_columns(values, noise).astype(float)
    # The matrix (scenes, scenes) is much smaller than (columns, columns). Its strongest directions come last.
    strengths, directions = np.linalg.eigh(ranks @ ranks.T)
    is_strong = strengths[-_MAIN_COMPONENTS:] > 1
    components = directions[:, -_MAIN_COMPONENTS:][:, is_strong]
    # Rounding keeps scenes with equal values tied.
    return np.asarray(components.round(5))
