"""An index of where an Arrow shard keeps its states, actions and frames, so they can be read by position.

pyarrow takes longer to open a shard than a whole sample takes to load, and with thousands of episodes almost
every sample is in another shard. So pyarrow opens each shard once, over a memory map. Its buffers then point
into the map, and their addresses give their positions in the file.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns

_VECTOR_COLUMNS = (columns.STATE, columns.ACTION)
_FLOAT32_BYTES = 4
_OBJECT_OVERHEAD_BYTES = 1000

# An extent is a range of bytes in the file. This array has shape (N, 2): the start and the stop of each.
_Extents = NDArray[np.integer[Any]]


class ShardIndex:
    """The extents of one shard. It keeps neither the file nor the memory map open.

    A damaged shard raises `ValueError`, `KeyError`, `OSError` or an error of pyarrow.

    Attributes:
        rows: The number of rows in the shard.
    """

    def __init__(self, shard: pa.Buffer, frame_columns: Sequence[str]) -> None:
        """Index the memory-mapped file `shard`."""
        indexed_columns = [*_VECTOR_COLUMNS, *frame_columns]
        table = pa.ipc.open_stream(shard).read_all().select(indexed_columns)
        table.validate()
        self.rows: int = len(table)

        # A vector column gets one extent for each record batch, and a camera gets one for each frame.
        self._extents: dict[str, _Extents] = {}
        for name in indexed_columns:
            find_addresses = _find_vector_addresses if name in _VECTOR_COLUMNS else _find_frame_addresses
            addresses = np.concatenate([find_addresses(chunk) for chunk in table[name].chunks])
            extents = addresses - shard.address
            _require_inside(extents, shard.size, name)
            self._extents[name] = extents.astype(np.min_scalar_type(shard.size))

    @property
    def nbytes(self) -> int:
        """The approximate memory that the index takes."""
        return _OBJECT_OVERHEAD_BYTES + sum(extents.nbytes for extents in self._extents.values())

    def read_vectors(self, file: io.FileIO, column: str) -> NDArray[np.float32]:
        """Return the whole state or action column, of shape (rows, width)."""
        content = bytearray().join(_read_extents(file, self._extents[column]))
        return np.frombuffer(content, np.float32).reshape(self.rows, -1)

    def read_frames(self, file: io.FileIO, column: str, steps: Sequence[int]) -> list[bytes]:
        """Return the encoded frames of a camera's column at `steps`."""
        return _read_extents(file, self._extents[column].take(steps, axis=0))


def _find_vector_addresses(vectors: pa.FixedSizeListArray) -> NDArray[np.int64]:
    _, numbers = vectors.values.buffers()
    size = len(vectors) * vectors.type.list_size * _FLOAT32_BYTES
    return np.array([[numbers.address, numbers.address + size]], np.int64)


def _find_frame_addresses(images: pa.StructArray) -> NDArray[np.int64]:
    # Arrow joins the frames in one buffer. Frame i is the bytes from offsets[i] to offsets[i + 1].
    _, offsets, content = images.field("bytes").buffers()
    bounds = content.address + np.frombuffer(offsets, np.int32, len(images) + 1).astype(np.int64)
    return np.column_stack([bounds[:-1], bounds[1:]])


def _require_inside(extents: _Extents, file_size: int, column: str) -> None:
    starts, stops = extents.T
    if not np.all((starts >= 0) & (starts <= stops) & (stops <= file_size)):
        raise ValueError(f"{column} lies outside the file")


def _read_extents(file: io.FileIO, extents: _Extents) -> list[bytes]:
    contents = []
    for start, stop in extents.tolist():
        file.seek(start)
        contents.append(file.read(stop - start))
    return contents
