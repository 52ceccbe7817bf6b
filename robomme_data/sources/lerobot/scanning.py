"""Find which episodes each table in `data/` really has, by reading its three index columns."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.columns import EPISODE_INDEX
from robomme_data.core.errors import DataError
from robomme_data.sources.files import File
from robomme_data.sources.lerobot.parquet import open_parquet, read_episode_numbers, read_indices
from robomme_data.sources.tree import Tree

# In v2, a table is one episode whatever its rows say. Its scan then has this key, and no episode number.
WHOLE_TABLE = 0

_INDEX_COLUMNS = (EPISODE_INDEX, "index", "task_index")
_ROWS_PER_BATCH = 1 << 18


@dataclass(frozen=True)
class RowSummary:
    """A summary of some rows of one episode.

    Attributes:
        count: The number of rows.
        first_index: The value of the column `index` in the first row, or -1 if it is missing.
        task_indices: The different values of the column `task_index`, in the order in which they appear.
    """

    count: int
    first_index: int
    task_indices: tuple[int, ...]

    def join(self, later: "RowSummary") -> "RowSummary":
        """Return the summary of these rows followed by the `later` ones."""
        task_indices = tuple(dict.fromkeys(self.task_indices + later.task_indices))
        return RowSummary(self.count + later.count, self.first_index, task_indices)


TableScan = Mapping[int, RowSummary]  # The key is the episode number.


def scan_tables(tree: Tree, paths: Iterable[Path], *, has_shared_files: bool) -> dict[Path, TableScan]:
    """Return the scan of each table. A missing or unreadable one is left out, and is reported later."""
    present = sorted(set(paths) & tree.files.keys())
    tree.fetch(tree.files[path] for path in present)
    scans = {}
    for batch in tree.unpacker.unpack_in_batches(present, lambda path: [tree.files[path]]):
        for path in batch.ready:
            with suppress(DataError):
                scans[path] = _scan_table(tree.files[path], has_shared_files=has_shared_files)
    return scans


def _scan_table(file: File, *, has_shared_files: bool) -> TableScan:
    summaries: dict[int, RowSummary] = {}
    with open_parquet(file) as parquet:
        names = [name for name in _INDEX_COLUMNS if name in parquet.schema_arrow.names]
        for batch in parquet.iter_batches(_ROWS_PER_BATCH, columns=names, use_threads=False):
            numbers = (
                read_episode_numbers(batch, file) if has_shared_files else np.full(len(batch), WHOLE_TABLE)
            )
            indices = read_indices(batch, "index")
            task_indices = read_indices(batch, "task_index")
            for number, positions in _group_positions(numbers):
                summary = RowSummary(
                    count=len(positions),
                    first_index=int(indices[positions[0]]),
                    task_indices=tuple(dict.fromkeys(task_indices[positions].tolist())),
                )
                summaries[number] = summaries[number].join(summary) if number in summaries else summary
    return summaries


def _group_positions(numbers: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each number with the positions that have it: [7, 3, 7] gives (3, [1]) and (7, [0, 2])."""
    order = np.argsort(numbers, kind="stable")
    distinct_numbers, starts = np.unique(numbers[order], return_index=True)
    return zip(distinct_numbers.tolist(), np.split(order, starts[1:]), strict=False)
