"""Arrow arrays over NumPy buffers, the `datasets` features that describe them, and Parquet as bytes.

`pyarrow.array` would import pandas into every worker, so arrays are put together from buffers.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def number_array(values: NDArray[Any]) -> pa.Array:
    """A row per first index, with a fixed-size list for each further axis."""
    flat = np.ascontiguousarray(values).reshape(-1)
    buffer = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(buffer)])
    for side in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, side)
    return array


def text_array(texts: Sequence[str]) -> pa.Array:
    return _bytes_array([text.encode() for text in texts], pa.string())


def image_array(images: Sequence[bytes]) -> pa.Array:
    parts = [_bytes_array(images, pa.binary()), pa.nulls(len(images), pa.string())]
    return pa.StructArray.from_arrays(parts, fields=list(IMAGE_TYPE))


def _bytes_array(values: Sequence[bytes], kind: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.Array.from_buffers(
        kind, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )


def column_to_numpy(column: pa.ChunkedArray, dtype: str, row_shape: tuple[int, ...]) -> NDArray[Any]:
    """Copy a column of numbers or booleans into an array of shape (rows, *row_shape)."""
    flat_chunks = [_flatten_to_numpy(chunk, dtype) for chunk in column.chunks]
    return np.concatenate(flat_chunks).reshape(len(column), *row_shape)


def _flatten_to_numpy(array: pa.Array, dtype: str) -> NDArray[Any]:
    while pa.types.is_fixed_size_list(array.type):
        array = array.flatten()
    _, data = array.buffers()
    stop = array.offset + len(array)
    if dtype == "bool":  # Arrow stores one bit for each boolean.
        values = np.unpackbits(np.frombuffer(data, np.uint8), count=stop, bitorder="little").view(bool)
    else:
        values = np.frombuffer(data, dtype, stop)
    return values[array.offset :]


def record_batch(arrays: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """With the metadata from which `datasets` learns which columns are images."""
    features = {name: _feature(array.type) for name, array in arrays.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), metadata=metadata)


def _feature(kind: pa.DataType) -> dict[str, Any]:
    if kind == IMAGE_TYPE:
        return {"_type": "Image"}
    if pa.types.is_fixed_size_list(kind):
        # Every release of `datasets` reads "Sequence"; "List" crashes 3.6.
        return {"feature": _feature(kind.value_type), "length": kind.list_size, "_type": "Sequence"}
    names = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return {"dtype": names.get(str(kind), str(kind)), "_type": "Value"}


def parquet_bytes(row_groups: Iterable[pa.Table]) -> bytes:
    """One file from one or more tables of the same schema."""
    import pyarrow.parquet as pq  # on use, to keep a loader's start quick

    first, sink = next(groups := iter(row_groups)), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, first.schema, compression="snappy") as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)
    content: bytes = sink.getvalue().to_pybytes()
    return content


def read_parquet(path: Path, names: Sequence[str] | None = None) -> pa.Table:
    import pyarrow.parquet as pq

    with path.open("rb") as file:  # no threads: a pool started here would not survive a fork
        return pq.ParquetFile(file, pre_buffer=False).read(names, use_threads=False)
