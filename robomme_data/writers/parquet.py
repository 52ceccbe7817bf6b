"""Parquet files as bytes."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq


def parquet_bytes(row_groups: Iterable[pa.Table]) -> bytes:
    """One file from one or more tables of the same schema."""
    first, sink = next(groups := iter(row_groups)), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, first.schema, compression="snappy") as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)
    content: bytes = sink.getvalue().to_pybytes()
    return content
