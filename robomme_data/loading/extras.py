"""Read the further columns of an Arrow folder, such as poses, camera matrices and depth."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.history.sampler import Steps
from robomme_data.loading.episodes import EpisodeRef

_CACHE_BYTES = 128 << 20
_MAX_NUMBERS_IN_A_SMALL_ROW = 1024


class ExtraColumns:
    """The further columns of one loader's episodes.

    A small column is read for a whole episode at once, and cached. A large one is read step by step.
    """

    def __init__(self) -> None:
        self._cache = BoundedCache[NDArray[Any]](_CACHE_BYTES, attrgetter("nbytes"))

    def read_rows(self, ref: EpisodeRef, column: str, steps: Steps) -> NDArray[Any]:
        """Return a new array with the column's value at each step, and zeros for padding."""
        extra = next(extra for extra in ref.store.info.features.extras if extra.column == column)
        if is_image_like(column, extra.shape):
            return ref.store.read_extra_rows(ref.index, extra, steps)
        cache_key = (ref.dataset, ref.index, column)
        all_rows = self._cache.get(cache_key, lambda: ref.store.read_extra_rows(ref.index, extra))
        return take_rows(all_rows, steps)

    def read_joined_actions(self, ref: EpisodeRef, action_columns: tuple[str, ...]) -> NDArray[np.float32]:
        """Return these columns side by side, with a row for each step. Do not change the array."""
        cache_key = (ref.dataset, ref.index, action_columns)
        return self._cache.get(cache_key, lambda: self._join_actions(ref, action_columns))

    def _join_actions(self, ref: EpisodeRef, action_columns: Sequence[str]) -> NDArray[np.float32]:
        length = ref.info.length
        tables = []
        for column in action_columns:
            if column == columns.ACTION:
                tables.append(ref.store.tables(ref.index).action)
            else:
                tables.append(self.read_rows(ref, column, np.arange(length)).reshape(length, -1))
        return np.concatenate(tables, axis=1, dtype=np.float32)


def is_image_like(column: str, shape: Sequence[int]) -> bool:
    """Return whether a column holds depth maps, or other values that are too large to read all at once."""
    return column.startswith(columns.DEPTH_PREFIX) or math.prod(shape) > _MAX_NUMBERS_IN_A_SMALL_ROW


def take_rows(all_rows: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """Return a new array with the row of each step, and zeros for padding."""
    rows = all_rows.take(steps, axis=0)
    rows[steps < 0] = 0
    return rows
