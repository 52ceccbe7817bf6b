"""The leak scan: searching a policy folder, decompressed, for answers, annotations and source paths.

The file has the scan first, then the readers of each kind of file.
"""

import gzip
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.reader import AnalysisReader, at_most
from robomme_data.answers.task import tasks_of
from robomme_data.auditing.checks.leak_secrets import ANSWER_FIELDS, Secrets
from robomme_data.auditing.report import PROBLEMS_SHOWN, DatasetReport, Outcome
from robomme_data.core import columns
from robomme_data.core.errors import Problem
from robomme_data.core.files import Checksum
from robomme_data.core.wording import excerpt
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import IMAGE_TYPE
from robomme_data.storage.formats.arrow import mapped_sparsely
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE
from robomme_data.storage.formats.lerobot import LEROBOT_INFO
from robomme_data.storage.kinds import POLICY, holds_answers
from robomme_data.storage.manifest import DOCUMENTS, MANIFEST_FILE
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, read_paraphrases

_ROW_COLUMNS = {
    *(columns.STATE, columns.ACTION, columns.TASK, columns.IS_VIDEO_DEMO, columns.TIMESTAMP),
    *(columns.EPISODE_INDEX, columns.FRAME_INDEX, "index", "task_index"),
}
_CLIENT_FOLDERS = (".git", ".cache")  # left by a download, and never uploaded
_FINDINGS_A_FILE = 3
_ADVICE = "Remove it, or convert again with --overwrite."
_UNREADABLE = (pa.ArrowException, OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


class Content(NamedTuple):
    role: Literal["column", "key", "cell", "text", "json"]  # "json" is a whole document, keys beside values
    text: str
    place: str = ""  # the column, where there is one


def check_leaks(report: DatasetReport, folder: Folder, analysis: AnalysisReader | None) -> None:
    name = folder.path.name
    if not is_policy_folder(folder):
        report.add("leak scan", Outcome.SKIPPED, f"{name} holds labels on purpose")
    elif problems := scan_policy_folder(folder, analysis):
        more = [f"and {len(problems) - PROBLEMS_SHOWN:,} more"] if len(problems) > PROBLEMS_SHOWN else []
        report.add("leak scan", Outcome.FAILED, *map(str, problems[:PROBLEMS_SHOWN]), *more)
    elif analysis is None:
        unknown = "its answers, annotation texts and source paths are unknown without the analysis folder"
        report.add("leak scan", Outcome.UNDECIDED, f"{name}: no answer field found;", unknown)
    elif unanswered := [task.name for task in tasks_of(analysis) if not task.values]:
        finding = f"{name}: no answer field, annotation text or source path found;"
        unknown = f"the answers of {', '.join(unanswered)} are unknown, so they could not be searched for"
        report.add("leak scan", Outcome.UNDECIDED, finding, unknown)
    else:
        report.add("leak scan", Outcome.PASSED, f"{name}: no answer, annotation text or source path found")


def is_policy_folder(folder: Folder) -> bool:
    """Not the analysis folder, nor a preset's that holds labels on purpose."""
    return not holds_answers(folder.kind)


def scan_policy_folder(folder: Folder, analysis: AnalysisReader | None) -> list[Problem]:
    """Every file is read, whether or not the manifest lists it. One that cannot be read is a problem too.

    Without `analysis` the episodes' own answers, texts and paths are unknown, so only names are checked.
    """
    scanner = _Scanner(folder, analysis)
    return [problem for path in _files(folder.path) for problem in scanner.problems(path)]


class _Scanner:
    def __init__(self, folder: Folder, analysis: AnalysisReader | None) -> None:
        self._folder, self._instructions = folder, set(folder.info.tasks)
        if (folder.path / PARAPHRASES_FILE).is_file() and self._is_as_converted(PARAPHRASES_FILE):
            self._instructions.update(*read_paraphrases(folder, "seen"), *read_paraphrases(folder, "unseen"))
        self._secrets = Secrets(self._instructions, analysis)
        self._columns = _allowed_columns(folder)
        self._findings = lru_cache(4096)(self._judge)  # episodes repeat most of their contents

    def problems(self, path: Path) -> list[Problem]:
        name = path.relative_to(self._folder.path).as_posix()
        try:
            contents = set(_READERS.get(path.suffix.lower(), _plain)(path))
        except _UNREADABLE as error:  # the file is not what its name says
            return [Problem(path, f"cannot be scanned ({error})", advice="Run `robomme-data verify`.")]
        contents.add(Content("key", path.stem))
        findings = self._findings_in(name, contents, is_edited=True)
        if findings and self._is_as_converted(name):
            # A scene field or an answer may share its name with a key of the format, such as `color_order`.
            findings = self._findings_in(name, contents, is_edited=False)
        shown = sorted(findings)[:_FINDINGS_A_FILE]
        return [Problem(path, f"holds {finding}", place, _ADVICE) for place, finding in shown]

    def _findings_in(self, name: str, contents: set[Content], *, is_edited: bool) -> set[tuple[str, str]]:
        is_card = name in DOCUMENTS
        has_rows = name.startswith("data/") or name == DEMO_TABLE_FILE
        return {
            (content.place, finding)
            for content in contents
            for finding in self._findings(content, is_edited=is_edited, is_card=is_card, has_rows=has_rows)
        }

    def _is_as_converted(self, name: str) -> bool:
        """The writers of policy folders never see a scene field, so none of their keys can be one."""
        path, manifest = self._folder.path / name, self._folder.manifest
        if name == MANIFEST_FILE:
            return _has_no_other_keys(json.loads(path.read_bytes()), manifest.model_dump(mode="json"))
        return name in manifest.files and Checksum.of_file(path) == manifest.files[name]

    def _judge(self, content: Content, *, is_edited: bool, is_card: bool, has_rows: bool) -> list[str]:
        role, text, place = content
        if role == "json":
            return list(self._secrets.answers_in(text)) if is_edited else []
        fields = ANSWER_FIELDS
        if is_edited:
            fields |= self._secrets.scene_fields
        if is_edited and role == "column":  # as a key, a name such as "end" or "target" is too common
            fields |= self._secrets.answer_names
        findings = list(self._secrets.values_in(text))
        if role in ("column", "key"):
            named = fields.intersection([text, *re.split(r"[./]", text)]) - _ROW_COLUMNS
            findings += [f"the answer field {name}" for name in named]
        elif not is_card and text != self._folder.info.name:
            findings += self._secrets.traces_in(text, fields, is_cell=role == "cell")
        if findings:
            return findings
        if role == "column" and has_rows and text not in self._columns:
            return ["a column that is not on the policy's allow-list"]
        if role == "cell" and place in (columns.TASK, "tasks") and text not in self._instructions:
            return [f"the task {excerpt(text)}, which is no episode's instruction"]
        return []


def _has_no_other_keys(found: object, known: object) -> bool:
    if isinstance(found, dict) and isinstance(known, dict):
        return all(key in known and _has_no_other_keys(value, known[key]) for key, value in found.items())
    if isinstance(found, list) and isinstance(known, list):
        return all(map(_has_no_other_keys, found, known))
    return True


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders).difference(_CLIENT_FOLDERS))
        yield from (path for name in sorted(names) if (path := Path(parent, name)).is_file())


def _allowed_columns(folder: Folder) -> set[str]:
    features = folder.info.features
    allowed = {
        *_ROW_COLUMNS,
        *map(columns.image, features.camera_names),
        *(extra.column for extra in features.extras),
    }
    return allowed if folder.kind in POLICY[:2] else allowed | _declared_columns(folder)


def _declared_columns(folder: Folder) -> set[str]:
    """A preset renames columns for its trainer. Those that it declares are still checked for answers."""
    try:
        return set(json.loads((folder.path / LEROBOT_INFO).read_bytes())["features"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()


# The names and texts that a file holds, once it is decompressed. Numbers and pixels are passed over.

_PIXELS_START = {b"\xff\xd8": b"\xff\xda", b"\x89P": b"IDAT"}  # by the first bytes of a JPEG and a PNG
_USUAL_HEADER_BYTES = 1024
# Reaching every image's header takes as long as reading the whole file, so a larger shard is sampled.
_WHOLLY_SCANNED_BYTES, _SAMPLED_IMAGES = 16 << 20, 16
_BLOCK_BYTES, _OVERLAP_BYTES = 8 << 20, 4096
_PRINTABLE = re.compile(rb"[\t\n\r\x20-\x7e\x80-\xf4]{6,}")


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
    yield from _json_value(parsed)
    yield Content("json", json.dumps(parsed, ensure_ascii=False))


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


def _npy(path: Path) -> Iterator[Content]:
    """Its header, and whatever follows its numbers."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError:  # objects, or no array at all
        array = None
    with path.open("rb") as file:
        if isinstance(array, np.memmap) and array.dtype.kind in "biuf":
            yield from _printable(file.read(array.offset))
            file.seek(array.offset + array.nbytes)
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
    ".npy": _npy,
    **dict.fromkeys((".zip", ".npz"), _zip),
    **dict.fromkeys((".md", ".txt", ".csv", ".yaml"), _prose),
}
