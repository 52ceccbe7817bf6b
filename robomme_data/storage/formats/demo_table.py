"""The states and actions of the video demonstrations, which a LeRobot v3.0 folder keeps out of its rows.

Row group i belongs to episode i. It is empty for an episode without a demonstration.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Tables
from robomme_data.storage.formats.arrays import number_array, parquet_bytes

DEMO_TABLE_FILE = "meta/video_demos.parquet"


def demo_table_bytes(episodes: Iterable[Tables]) -> bytes:
    return parquet_bytes(_row_group(index, tables) for index, tables in enumerate(episodes))


def _row_group(episode: int, tables: Tables) -> pa.Table:
    steps = np.arange(tables.execution_start, dtype=np.int64)
    values: dict[str, NDArray[Any]] = {
        columns.STATE: tables.state[steps],
        columns.ACTION: tables.action[steps],
        columns.EPISODE_INDEX: np.full_like(steps, episode),
        columns.FRAME_INDEX: steps,
    }
    return pa.Table.from_arrays(list(map(number_array, values.values())), list(values))


class DemoTableReader:
    """Reads episodes from one file. Its footer grows with the episodes, so it is parsed only once."""

    def __init__(self) -> None:
        self._footer: Any = None

    def read(self, path: Path, episode: int) -> pa.Table:
        import pyarrow.parquet as pq

        with path.open("rb") as file:  # no threads: a pool started here would not survive a fork
            parquet = pq.ParquetFile(file, metadata=self._footer, pre_buffer=False)
            self._footer = parquet.metadata
            return parquet.read_row_group(episode, use_threads=False)
