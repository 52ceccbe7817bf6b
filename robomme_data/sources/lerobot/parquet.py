"""Open the Parquet files of a LeRobot dataset within limits, and read their index columns."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robomme_data.core.columns import EPISODE_INDEX
from robomme_data.core.errors import DataError, Problem
from robomme_data.sources.files import File, detect_lfs_pointer

_MAX_ROWS = 20_000_000  # This limit is for one file. RoboTwin's whole copy has 6 million rows.


@contextmanager
def open_parquet(file: File, key: str = "", max_rows: int = _MAX_ROWS) -> Iterator[Any]:
    """Yield a `ParquetFile`. A read error inside the `with` block becomes a `DataError` that names the file.

    Args:
        file: The file to open.
        key: What the file is being read for, such as "episode 3". Errors show it.
        max_rows: A file whose footer states more rows is refused before any row is read.
    """
    import pyarrow.parquet as pq

    require_no_lfs_pointer(file, key)
    try:
        with file.readable.open("rb") as stream:
            parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            if parquet.metadata.num_rows > max_rows:
                cause = f"holds {parquet.metadata.num_rows:,} rows; the limit is {max_rows:,}"
                raise DataError(Problem(file.path, cause, key))
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError) as error:
        advice = "Download it again. If you wrote this dataset, call its finalize()."
        raise DataError(Problem(file.path, f"not a readable Parquet file ({error})", key, advice)) from error


def require_no_lfs_pointer(file: File, key: str = "") -> None:
    """Raise `DataError` if the file is a Git LFS pointer, and not the data itself."""
    with suppress(OSError), file.readable.open("rb") as stream:
        if problem := detect_lfs_pointer(file.path, stream.read(64), key):
            raise DataError(problem)


def read_indices(table: pa.Table | pa.RecordBatch, name: str) -> NDArray[np.int64]:
    """Return a column of whole numbers, with -1 for each missing value, or for all if it is missing."""
    if name not in table.column_names:
        return np.full(len(table), -1)
    values = table[name]
    while is_list(values.type):  # Some writers store a feature of shape (1,) as a list of one number.
        values = pc.list_element(values, 0)
    return np.asarray(values.cast(pa.int64()).fill_null(-1))


def read_episode_numbers(table: pa.Table | pa.RecordBatch, file: File, key: str = "") -> NDArray[np.int64]:
    """Return the episode number of each row. Raise `DataError` if a row has none."""
    numbers = read_indices(table, EPISODE_INDEX)
    if EPISODE_INDEX not in table.column_names or (numbers < 0).any():
        raise DataError(Problem(file.path, f"a row has no {EPISODE_INDEX}", key))
    return numbers


def is_number(data_type: pa.DataType) -> bool:
    """Return whether values of this type are integers, floats or booleans."""
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(check(data_type) for check in checks)


def is_text(data_type: pa.DataType) -> bool:
    """Return whether values of this type are strings, however they are encoded."""
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def is_list(data_type: pa.DataType) -> bool:
    """Return whether values of this type are lists, of a fixed or a varying length."""
    checks = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(check(data_type) for check in checks)


def has_bytes(data_type: pa.DataType) -> bool:
    """Return whether values of this type are bytes, or structs with bytes, as embedded images are."""
    if pa.types.is_struct(data_type):
        return any(has_bytes(field.type) for field in data_type)
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))
