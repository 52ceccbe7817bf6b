"""Extract the names and the texts from each kind of file that a policy folder has, for the leak scan.

Compressed tables are decompressed. Numbers and pixels are skipped.
"""

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from robomme_data.core.spacing import pick_at_most
from robomme_data.storage.formats.arrays import IMAGE_TYPE
from robomme_data.storage.manifest import PICTURE_SUFFIXES

# Reaching every image's header takes as long as reading the whole shard. So a larger shard is sampled.
_MAX_FULLY_SCANNED_BYTES = 16 << 20
_SAMPLED_IMAGES = 16

# The first two bytes identify a JPEG or a PNG. Each maps to the marker at which that format's pixels start.
_PIXEL_MARKERS = {b"\xff\xd8": b"\xff\xda", b"\x89P": b"IDAT"}
_USUAL_HEADER_BYTES = 1024

_BOX_HEADER_BYTES = 8  # An MP4 box starts with four bytes for its size and four for its name.

_BLOCK_BYTES = 8 << 20
_BLOCK_OVERLAP_BYTES = 4096
# This finds runs of at least six bytes that could be UTF-8 text, as the `strings` command does.
_PRINTABLE_RUN = re.compile(rb"[\t\n\r\x20-\x7e\x80-\xf4]{6,}")


class FileText(NamedTuple):
    """One name or text from a file.

    Attributes:
        role: What the text is in its file. "json" is a whole document, in which keys stand beside values.
        text: The text itself.
        column: The table column that it came from, if any.
    """

    role: Literal["column", "key", "cell", "text", "json"]
    text: str
    column: str = ""


def read_file_texts(path: Path) -> set[FileText]:
    """Return the distinct names and texts in a file.

    Raises:
        OSError, ValueError or ArrowException: If the file is not what its name says.
    """
    read = _READERS.get(path.suffix.lower(), _read_unknown_file)
    return set(read(path))


def _read_arrow(path: Path) -> Iterator[FileText]:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_stream(file).read_all()
        yield from _read_table(table, sample_images=file.size() > _MAX_FULLY_SCANNED_BYTES)


def _read_parquet(path: Path) -> Iterator[FileText]:
    with path.open("rb") as file:
        schema = pq.ParquetFile(file).schema
        text_columns = [column.path for column in schema if column.logical_type.type == "STRING"]
        # Texts are read as dictionaries, because a dictionary keeps the values of rows that were removed.
        yield from _read_table(pq.ParquetFile(file, read_dictionary=text_columns).read(use_threads=False))


def _read_table(table: pa.Table, *, sample_images: bool = False) -> Iterator[FileText]:
    yield from _read_metadata(table.schema.metadata)
    for field, column in zip(table.schema, table.columns, strict=True):
        yield FileText("column", field.name, field.name)
        yield from _read_metadata(field.metadata)
        chunks = column.chunks
        if sample_images and field.type == IMAGE_TYPE:
            for chunk in chunks:
                yield from _read_cells(chunk.field("path"), field.name)
            chunks = [chunk[:1] for chunk in pick_at_most(chunks, _SAMPLED_IMAGES)]
        for chunk in chunks:
            yield from _read_cells(chunk, field.name)


def _read_metadata(metadata: dict[bytes, bytes] | None) -> Iterator[FileText]:
    for key, value in (metadata or {}).items():
        yield FileText("key", key.decode(errors="replace"))
        yield from _parse_json_or_text(value.decode(errors="replace"))


def _read_cells(array: pa.Array, column: str) -> Iterator[FileText]:
    """Yield the texts of an array of any type, however deeply they are nested."""
    # Arrow has several kinds each of lists, strings and binaries, and no one test for all kinds of one.
    is_list = hasattr(array, "values")
    type_name = str(array.type)
    if pa.types.is_dictionary(array.type):
        yield from _read_cells(array.dictionary, column)
    elif pa.types.is_struct(array.type):
        for index, field in enumerate(array.type):
            yield FileText("key", field.name, column)
            yield from _read_cells(array.field(index), column)
    elif is_list:
        yield from _read_cells(array.values, column)
    elif "string" in type_name and array.null_count < len(array):
        yield from (FileText("cell", text, column) for text in array.unique().to_pylist() if text)
    elif "binary" in type_name:
        for header in _cut_image_headers(array):
            yield from _find_printable(header, column)


def _cut_image_headers(array: pa.Array) -> set[bytes]:
    """Return each image's header, where a comment would be. A value that is not an image is kept whole."""
    # The values are sliced from Arrow's buffer, because `to_pylist` would copy every image's pixels.
    binary = array if array.type == pa.binary() else array.cast(pa.binary())
    _, offset_buffer, data_buffer = binary.buffers()
    if not data_buffer:
        return set()
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(binary) + 1, offset=4 * binary.offset)
    data = memoryview(data_buffer)
    return {_cut_image_header(data[start:stop]) for start, stop in pairwise(offsets.tolist())}


def _cut_image_header(value: memoryview) -> bytes:
    start = bytes(value[:_USUAL_HEADER_BYTES])
    marker = _PIXEL_MARKERS.get(start[:2])
    if marker is None:
        return bytes(value)
    searched = start if marker in start else bytes(value)
    header, _, _ = searched.partition(marker)
    return header


def _read_mp4(path: Path) -> Iterator[FileText]:
    """Read every top-level box except `mdat`, which holds the pictures."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        start = 0
        while start < file_size:
            file.seek(start)
            # A box starts with its size and name. Size 1 means that a 64-bit size follows.
            # Size 0 means that the box lasts to the end of the file.
            size, name, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            if size == 1:
                size = large_size
            elif size == 0:
                size = file_size - start
            if not _BOX_HEADER_BYTES <= size <= file_size - start:
                raise ValueError(f"no MP4 box at byte {start:,}")
            if name != b"mdat":
                file.seek(start)
                yield from _find_printable(file.read(size))
            start += size


def _read_picture(path: Path) -> Iterator[FileText]:
    """Read a picture's metadata. Its compressed pixels would match some pattern by chance."""
    with Image.open(path) as image:
        try:
            image.load()  # A PNG may have texts after its pixels.
        except SyntaxError as error:  # Pillow reports a damaged PNG in this way.
            raise ValueError(error) from error
        for value in image.info.values():
            yield from _find_printable(value if isinstance(value, bytes) else str(value).encode())


def _read_json(path: Path) -> Iterator[FileText]:
    return _parse_json_or_text(path.read_text(encoding="utf-8-sig"))


def _read_json_lines(path: Path) -> Iterator[FileText]:
    for line in path.read_text(encoding="utf-8-sig").split("\n"):
        yield from _parse_json_or_text(line)


def _read_markdown(path: Path) -> Iterator[FileText]:
    yield FileText("text", path.read_text(encoding="utf-8-sig"))


def _parse_json_or_text(text: str) -> Iterator[FileText]:
    try:
        content = json.loads(text)
    except ValueError:
        content = text
    yield from _walk_json(content)
    yield FileText("json", json.dumps(content, ensure_ascii=False))


def _walk_json(value: Any) -> Iterator[FileText]:
    if isinstance(value, str):
        yield FileText("text", value)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield FileText("key", key)
            yield from _walk_json(member)
    elif isinstance(value, list):
        if all(isinstance(member, str) for member in value):
            # An order is a list of names, and only the names together reveal it.
            yield FileText("text", " ".join(value))
        for member in value:
            # Statistics are long lists of numbers, so those are skipped without a call.
            if not isinstance(member, float | int):
                yield from _walk_json(member)


def _read_npy(path: Path) -> Iterator[FileText]:
    """Read the array's header, and whatever follows its numbers. Read any other file as a whole."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        array = None
    with path.open("rb") as file:
        if isinstance(array, np.memmap) and array.dtype.kind in "biuf":
            yield from _find_printable(file.read(array.offset))
            file.seek(array.offset + array.nbytes)
        yield from _read_blocks(file)


def _read_unknown_file(path: Path) -> Iterator[FileText]:
    with path.open("rb") as file:
        yield from _read_blocks(file)


def _read_blocks(file: IO[bytes]) -> Iterator[FileText]:
    """Read the rest of a file in blocks. They overlap, so that no text is lost where two of them meet."""
    overlap = b""
    while block := file.read(_BLOCK_BYTES):
        yield from _find_printable(overlap + block)
        overlap = block[-_BLOCK_OVERLAP_BYTES:]


def _find_printable(content: bytes, column: str = "") -> Iterator[FileText]:
    runs = _PRINTABLE_RUN.findall(content)
    if runs:
        yield FileText("text", b"\n".join(runs).decode(errors="replace"), column)


_READERS: dict[str, Callable[[Path], Iterable[FileText]]] = {
    ".arrow": _read_arrow,
    ".parquet": _read_parquet,
    ".mp4": _read_mp4,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".md": _read_markdown,
    ".npy": _read_npy,
    **dict.fromkeys(PICTURE_SUFFIXES, _read_picture),
}
