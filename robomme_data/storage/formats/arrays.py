"""Conversions between NumPy, Arrow and Parquet that never import pandas.

`pyarrow.array` and `to_numpy` import pandas, which would slow the start of every worker process. So the
arrays here are built from buffers, and read from buffers. `pyarrow.parquet` is imported late for that reason.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # This is `datasets`' image type.

_FLOAT_NAMES_IN_DATASETS = {"halffloat": "float16", "float": "float32", "double": "float64"}


def to_number_array(values: NDArray[Any]) -> pa.Array:
    """Return an array of shape (N, ...) as N Arrow rows. Each further axis becomes a fixed-size list."""
    flat = np.ascontiguousarray(values).reshape(-1)
    # Arrow stores one bit for each boolean.
    content = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(content)])
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def to_text_array(texts: Sequence[str]) -> pa.Array:
    """Return an Arrow array of strings."""
    return _to_bytes_array([text.encode() for text in texts], pa.string())


def to_image_array(images: Sequence[bytes]) -> pa.Array:
    """Return encoded images as an Arrow array of `IMAGE_TYPE`."""
    contents = _to_bytes_array(images, pa.binary())
    paths = pa.nulls(len(images), pa.string())
    return pa.StructArray.from_arrays([contents, paths], fields=list(IMAGE_TYPE))


def _to_bytes_array(values: Sequence[bytes], arrow_type: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(arrow_type, len(values), buffers)


def column_to_numpy(column: pa.ChunkedArray, dtype: str, row_shape: tuple[int, ...]) -> NDArray[Any]:
    """Copy a column of numbers or booleans into an array of shape (rows, *row_shape)."""
    flat_chunks = [_flatten_to_numpy(chunk, dtype) for chunk in column.chunks]
    return np.concatenate(flat_chunks).reshape(len(column), *row_shape)


def _flatten_to_numpy(array: pa.Array, dtype: str) -> NDArray[Any]:
    array.validate()
    while pa.types.is_fixed_size_list(array.type):
        array = array.values.slice(array.offset * array.type.list_size, len(array) * array.type.list_size)
    _, content = array.buffers()
    stop = array.offset + len(array)
    if dtype == "bool":
        values = np.unpackbits(np.frombuffer(content, np.uint8), count=stop, bitorder="little").view(bool)
    else:
        values = np.frombuffer(content, dtype, stop)
    return values[array.offset :]


def record_batch(arrays: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Return the columns as a record batch, with the metadata that tells `datasets` which are images."""
    features = {name: _describe_for_datasets(array.type) for name, array in arrays.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), metadata=metadata)


def _describe_for_datasets(arrow_type: pa.DataType) -> dict[str, Any]:
    if arrow_type == IMAGE_TYPE:
        return {"_type": "Image"}
    if pa.types.is_fixed_size_list(arrow_type):
        # Every release of `datasets` reads "Sequence". The newer name "List" crashes release 3.6.
        item = _describe_for_datasets(arrow_type.value_type)
        return {"feature": item, "length": arrow_type.list_size, "_type": "Sequence"}
    name = str(arrow_type)
    return {"dtype": _FLOAT_NAMES_IN_DATASETS.get(name, name), "_type": "Value"}


def encode_parquet(row_groups: Iterable[pa.Table]) -> bytes:
    """Return a Parquet file with one row group for each table. There must be at least one table."""
    import pyarrow.parquet as pq

    tables = iter(row_groups)
    first = next(tables)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, first.schema, compression="snappy") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def read_parquet(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    """Return the named columns of a Parquet file, or all of its columns."""
    import pyarrow.parquet as pq

    # No threads are used, because a thread pool that starts here would not survive a fork.
    with path.open("rb") as file:
        return pq.ParquetFile(file, pre_buffer=False).read(names, use_threads=False)
