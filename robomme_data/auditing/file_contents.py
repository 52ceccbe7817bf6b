"""The names and texts that a file holds, once it is decompressed. Numbers and pixels are passed over."""

import gzip
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.recordings import at_most
from robomme_data.formats.arrays import IMAGE_TYPE
from robomme_data.formats.arrow import mapped_sparsely

UNREADABLE = (pa.ArrowException, OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)

_PIXELS_START = {b"\xff\xd8": b"\xff\xda", b"\x89P": b"IDAT"}  # by the first bytes of a JPEG and a PNG
_USUAL_HEADER_BYTES = 1024
# Reaching every image's header takes as long as reading the whole file, so a larger shard is sampled.
_WHOLLY_SCANNED_BYTES, _SAMPLED_IMAGES = 16 << 20, 16
_BLOCK_BYTES, _OVERLAP_BYTES = 8 << 20, 4096
_PRINTABLE = re.compile(rb"[\t\n\r\x20-\x7e\x80-\xf4]{6,}")


class Content(NamedTuple):
    role: Literal["column", "key", "cell", "text"]
    text: str
    place: str = ""  # the column, where there is one


def contents_of(path: Path) -> set[Content]:
    """Raises one of `UNREADABLE` where the file is not what its name says."""
    return set(_READERS.get(path.suffix.lower(), _plain)(path))


def _arrow(path: Path) -> Iterator[Content]:
    mapped = mapped_sparsely(path)
    reader = pa.ipc.open_file if mapped[:6].to_pybytes() == b"ARROW1" else pa.ipc.open_stream
    yield from _table(reader(mapped).read_all(), sample_images=len(mapped) > _WHOLLY_SCANNED_BYTES)


def _parquet(path: Path) -> Iterator[Content]:
    with path.open("rb") as file:
        leaves = pq.ParquetFile(file).schema
        texts = [leaf.path for leaf in leaves if leaf.logical_type.type == "STRING"]
        # Read as dictionaries, since these keep the values of rows that were sliced away.
        yield from _table(pq.ParquetFile(file, read_dictionary=texts).read(use_threads=False))


def _table(table: pa.Table, *, sample_images: bool = False) -> Iterator[Content]:
    yield from _metadata(table.schema.metadata)
    for field, column in zip(table.schema, table.columns, strict=True):
        yield Content("column", field.name, field.name)
        yield from _metadata(field.metadata)
        chunks = column.chunks
        if sample_images and field.type == IMAGE_TYPE:
            yield from (found for chunk in chunks for found in _cells(chunk.field("path"), field.name))
            chunks = [chunk[:1] for chunk in at_most(chunks, _SAMPLED_IMAGES)]
        for chunk in chunks:
            yield from _cells(chunk, field.name)


def _metadata(metadata: dict[bytes, bytes] | None) -> Iterator[Content]:
    for key, value in (metadata or {}).items():
        yield Content("key", key.decode(errors="replace"))
        yield from _json_or_text(value.decode(errors="replace"))


def _cells(array: pa.Array, column: str) -> Iterator[Content]:
    kind = array.type
    if pa.types.is_dictionary(kind):
        yield from _cells(array.dictionary, column)
    elif pa.types.is_struct(kind):
        for index, field in enumerate(kind):
            yield Content("key", field.name, column)
            yield from _cells(array.field(index), column)
    elif hasattr(array, "values"):  # every kind of list
        yield from _cells(array.values, column)
    elif "string" in str(kind) and array.null_count < len(array):
        yield from (Content("cell", text, column) for text in array.unique().to_pylist() if text)
    elif "binary" in str(kind):
        for header in _without_pixels(array if kind == pa.binary() else array.cast(pa.binary())):
            yield from _printable(header, column)


def _without_pixels(images: pa.Array) -> set[bytes]:
    """Each image's header, where comments go. A value that is no image is kept whole."""
    _, offsets, data = images.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(images) + 1, 4 * images.offset).tolist() if data else []
    view, headers = memoryview(data or b""), set()
    for start, stop in pairwise(bounds):
        head = bytes(view[start : min(stop, start + _USUAL_HEADER_BYTES)])
        marker = _PIXELS_START.get(head[:2])
        if not (marker and marker in head):
            head = bytes(view[start:stop])
        headers.add(head.partition(marker)[0] if marker else head)
    return headers


def _mp4(path: Path) -> Iterator[Content]:
    """Every box but the one that holds the pictures."""
    end = path.stat().st_size
    with path.open("rb") as file:
        while (start := file.tell()) < end:
            size, name, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            size = {0: end - start, 1: large_size}.get(size, size)
            if not 8 <= size <= end - start:
                raise ValueError(f"no MP4 box at byte {start:,}")
            if name != b"mdat":
                file.seek(start)
                yield from _printable(file.read(size))
            file.seek(start + size)


def _json(path: Path) -> Iterator[Content]:
    return _json_or_text(_decoded(path))


def _json_lines(path: Path) -> Iterator[Content]:
    for line in _decoded(path).split("\n"):
        yield from _json_or_text(line)


def _prose(path: Path) -> Iterator[Content]:
    yield Content("text", _decoded(path))


def _decoded(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), "replace")


def _json_or_text(text: str) -> Iterator[Content]:
    try:
        parsed = json.loads(text)
    except ValueError:
        parsed = text
    return _json_value(parsed)


def _json_value(value: Any) -> Iterator[Content]:
    if isinstance(value, str):
        yield Content("text", value)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield Content("key", key)
            yield from _json_value(member)
    elif isinstance(value, list):
        if all(isinstance(member, str) for member in value):
            yield Content("text", " ".join(value))  # an order is a list of names
        for member in value:
            if not isinstance(member, float | int):
                yield from _json_value(member)


def _gzip(path: Path) -> Iterator[Content]:
    with gzip.open(path) as file:
        yield from _blocks(file)


def _zip(path: Path) -> Iterator[Content]:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            yield Content("key", Path(name).stem)
            with archive.open(name) as file:
                yield from _blocks(file)


def _plain(path: Path) -> Iterator[Content]:
    with path.open("rb") as file:
        yield from _blocks(file)


def _blocks(file: IO[bytes] | gzip.GzipFile) -> Iterator[Content]:
    tail = b""
    while block := file.read(_BLOCK_BYTES):
        yield from _printable(tail + block)
        tail = block[-_OVERLAP_BYTES:]


def _printable(content: bytes, place: str = "") -> Iterator[Content]:
    if runs := _PRINTABLE.findall(content):
        yield Content("text", b"\n".join(runs).decode(errors="replace"), place)


_READERS: dict[str, Callable[[Path], Iterable[Content]]] = {
    ".arrow": _arrow,
    ".parquet": _parquet,
    ".mp4": _mp4,
    ".json": _json,
    ".jsonl": _json_lines,
    ".gz": _gzip,
    **dict.fromkeys((".zip", ".npz"), _zip),
    **dict.fromkeys((".md", ".txt", ".csv", ".yaml"), _prose),
}
