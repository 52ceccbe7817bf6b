"""Write and read the demo table: the states and actions of a LeRobot v3.0 folder's video demonstrations.

That folder keeps them out of its rows, as `storage/video_demos.py` explains. Row group i of the table belongs
to episode i, and is empty if that episode has no demonstration.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robomme_data.core import columns
from robomme_data.core.episode import Tables
from robomme_data.storage.formats.arrays import encode_parquet, to_number_array

DEMO_TABLE_FILE = "meta/video_demos.parquet"


def build_demo_table(episodes: Iterable[Tables]) -> bytes:
    """Return the content of the file, given the whole tables of every episode."""
    return encode_parquet(_build_row_group(index, tables) for index, tables in enumerate(episodes))


def _build_row_group(episode: int, tables: Tables) -> pa.Table:
    steps = np.arange(tables.execution_start, dtype=np.int64)
    arrays = {
        columns.STATE: to_number_array(tables.state[steps]),
        columns.ACTION: to_number_array(tables.action[steps]),
        columns.EPISODE_INDEX: to_number_array(np.full_like(steps, episode)),
        columns.FRAME_INDEX: to_number_array(steps),
    }
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


class DemoTableReader:
    """A reader of one demo table. The file's footer grows with the episodes, so it is parsed only once."""

    def __init__(self) -> None:
        self._footer: Any = None

    def read(self, path: Path, episode: int) -> pa.Table:
        """Return the rows of one episode's demonstration."""
        import pyarrow.parquet as pq

        # No threads are used, because a thread pool that starts here would not survive a fork.
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file, metadata=self._footer, pre_buffer=False)
            self._footer = parquet.metadata
            return parquet.read_row_group(episode, use_threads=False)
