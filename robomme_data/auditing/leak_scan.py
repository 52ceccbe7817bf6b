"""The leak scan: searching a policy folder, decompressed, for answer fields, annotations and source paths.

The file has the scan first, then what counts as a secret, then the readers of each kind of file.
"""

import gzip
import html
import json
import os
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, permutations
from pathlib import Path, PurePath
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data import columns
from robomme_data.answers.labels import COMPLETED, SUBGOALS
from robomme_data.answers.reader import AnalysisReader, at_most, scene_fields
from robomme_data.auditing.report import PROBLEMS_SHOWN, DatasetReport, Outcome
from robomme_data.core.files import Checksum
from robomme_data.core.wording import excerpt
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import DOCUMENTS, MANIFEST_FILE
from robomme_data.dataset.paraphrases import PARAPHRASES_FILE, read_paraphrases
from robomme_data.errors import Problem
from robomme_data.formats.arrays import IMAGE_TYPE
from robomme_data.formats.arrow import mapped_sparsely
from robomme_data.formats.lerobot import LEROBOT_INFO
from robomme_data.kinds import POLICY, holds_answers

_ROW_COLUMNS = {
    *(columns.STATE, columns.ACTION, columns.TASK, columns.IS_VIDEO_DEMO, columns.TIMESTAMP),
    *(columns.EPISODE_INDEX, columns.FRAME_INDEX, "index", "task_index"),
}
_CLIENT_FOLDERS = (".git", ".cache")  # left by a download, and never uploaded
_FINDINGS_A_FILE = 3
_ADVICE = "Remove it, or convert again with --overwrite."
_UNREADABLE = (pa.ArrowException, OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


class Content(NamedTuple):
    role: Literal["column", "key", "cell", "text"]
    text: str
    place: str = ""  # the column, where there is one


def check_leaks(report: DatasetReport, folder: Folder, analysis: AnalysisReader | None) -> None:
    name = folder.path.name
    if not is_policy_folder(folder):
        report.add("leak scan", Outcome.SKIPPED, f"{name} holds labels on purpose")
    elif problems := scan_policy_folder(folder, analysis):
        more = [f"and {len(problems) - PROBLEMS_SHOWN:,} more"] if len(problems) > PROBLEMS_SHOWN else []
        report.add("leak scan", Outcome.FAILED, *map(str, problems[:PROBLEMS_SHOWN]), *more)
    elif analysis:
        report.add(
            "leak scan", Outcome.PASSED, f"{name}: no answer field, annotation text or source path found"
        )
    else:
        unknown = "its annotation texts and source paths are unknown without the analysis folder"
        report.add("leak scan", Outcome.UNDECIDED, f"{name}: no answer field found;", unknown)


def is_policy_folder(folder: Folder) -> bool:
    """Not the analysis folder, nor a preset's that holds labels on purpose."""
    return not holds_answers(folder.kind)


def scan_policy_folder(folder: Folder, analysis: AnalysisReader | None) -> list[Problem]:
    """Every file is read, whether or not the manifest lists it. One that cannot be read is a problem too.

    Without `analysis` the episodes' own texts and paths are unknown, so only names are checked.
    """
    scanner = _Scanner(folder, analysis)
    return [problem for path in _files(folder.path) for problem in scanner.problems(path)]


class _Scanner:
    def __init__(self, folder: Folder, analysis: AnalysisReader | None) -> None:
        self._folder, self._instructions = folder, set(folder.info.tasks)
        if (folder.path / PARAPHRASES_FILE).is_file() and self._is_as_converted(PARAPHRASES_FILE):
            self._instructions.update(*read_paraphrases(folder, "seen"), *read_paraphrases(folder, "unseen"))
        self._secrets = _Secrets(self._instructions, analysis)
        self._columns = _allowed_columns(folder)
        self._findings = lru_cache(4096)(self._judge)  # episodes repeat most of their contents

    def problems(self, path: Path) -> list[Problem]:
        name = path.relative_to(self._folder.path).as_posix()
        try:
            contents = set(_READERS.get(path.suffix.lower(), _plain)(path))
        except _UNREADABLE as error:  # the file is not what its name says
            return [Problem(path, f"cannot be scanned ({error})", advice="Run `robomme-data verify`.")]
        contents.add(Content("key", path.stem))
        findings = self._findings_in(name, contents, _ANSWER_FIELDS | self._secrets.scene_fields)
        if findings and self._is_as_converted(name):
            # A scene field may share its name with a key of the format, such as `color_order`.
            findings = self._findings_in(name, contents, _ANSWER_FIELDS)
        shown = sorted(findings)[:_FINDINGS_A_FILE]
        return [Problem(path, f"holds {finding}", place, _ADVICE) for place, finding in shown]

    def _findings_in(self, name: str, contents: set[Content], fields: frozenset[str]) -> set[tuple[str, str]]:
        is_card, has_rows = name in DOCUMENTS, name.startswith("data/")
        return {
            (content.place, finding)
            for content in contents
            for finding in self._findings(content, fields, is_card=is_card, has_rows=has_rows)
        }

    def _is_as_converted(self, name: str) -> bool:
        """The writers of policy folders never see a scene field, so none of their keys can be one."""
        path, manifest = self._folder.path / name, self._folder.manifest
        if name == MANIFEST_FILE:
            return _has_no_other_keys(json.loads(path.read_bytes()), manifest.model_dump(mode="json"))
        return name in manifest.files and Checksum.of_file(path) == manifest.files[name]

    def _judge(self, content: Content, fields: frozenset[str], *, is_card: bool, has_rows: bool) -> list[str]:
        role, text, place = content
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


# What must not appear in a policy folder, and finding it in a text.

_ANSWER_FIELDS = frozenset(
    {
        *("cue_order", "color_slots", "slot_order", "cue_start", "cue_stop", "recall_start"),
        *("seed", "source_episode", "source_file", "source_path", "blind_key"),
        *("subtask", "subtasks", "subtask_index", "subtask_end", "language_persistent"),
        *(*SUBGOALS, COMPLETED, "is_subgoal_boundary", "choice_action", "waypoint_action"),
        *("difficulty", "available_multi_choices", "episode_metadata", "waypoint_action_valid"),
    }
)
_WORD = re.compile(r"[a-z0-9_]+|\w")  # other scripts go letter by letter, as not all of them use spaces
_SOURCE_FILE = re.compile(r"[\w/\\.-]{0,200}\w\.(?:hdf5|h5)\b")
_MIN_WORDS, _MIN_CHARACTERS = 3, 12  # a shorter text, such as "wait", turns up in any prose
_MAX_PERMUTED_ITEMS = 4


def _words(text: str) -> list[str]:
    """Whatever its case, punctuation and escapes, a text has the same words."""
    return _WORD.findall(html.unescape(text).casefold())


class _Phrases:
    """Finds any of many phrases in one pass over a text."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._by_opening: dict[tuple[str, ...], list[tuple[list[str], str]]] = defaultdict(list)
        for phrase in sorted(phrases):
            words = _words(phrase)
            if len(words) >= _MIN_WORDS and len(" ".join(words)) >= _MIN_CHARACTERS:
                self._by_opening[tuple(words[:_MIN_WORDS])].append((words, phrase))

    def found_in(self, words: list[str]) -> Iterator[str]:
        for start in range(len(words) if self._by_opening else 0):
            for wanted, phrase in self._by_opening.get(tuple(words[start : start + _MIN_WORDS]), ()):
                if words[start : start + len(wanted)] == wanted:
                    yield phrase


class _Secrets:
    """Without an analysis folder, only the names of known fields and of HDF5 files are secret."""

    def __init__(self, instructions: Iterable[str], analysis: AnalysisReader | None) -> None:
        self._instructions = set(instructions)
        self._texts = set(_annotation_texts(analysis)) - self._instructions if analysis else set()
        self._paths = sorted(set(_source_paths(analysis))) if analysis else []
        self.scene_fields = frozenset(_scene_fields(analysis) if analysis else ()) - _ANSWER_FIELDS

        def apart_from_instructions(phrases: Iterable[str]) -> _Phrases:
            phrases = set(phrases)
            everything = _Phrases(phrases)
            public = {found for text in self._instructions for found in everything.found_in(_words(text))}
            spelled = {tuple(_words(phrase)) for phrase in public}
            return _Phrases(phrase for phrase in phrases if tuple(_words(phrase)) not in spelled)

        self._annotations = apart_from_instructions(self._texts)
        self._stated_answers = apart_from_instructions(_stated_answers(analysis) if analysis else ())
        self._bare_answers = apart_from_instructions(_bare_answers(analysis) if analysis else ())

    def values_in(self, text: str) -> Iterator[str]:
        """What belongs to particular episodes. Not even a card may hold these."""
        if text in self._instructions:
            return
        words = _words(text)
        yield from (f"the annotation text {excerpt(found)}" for found in self._annotations.found_in(words))
        yield from (f"the answer {excerpt(found)}" for found in self._stated_answers.found_in(words))
        for path in self._paths:
            if path in text and re.search(rf"(?<!\w){re.escape(path)}(?![\w-])", text):
                yield f"the source path {path}"

    def traces_in(self, text: str, fields: Iterable[str], *, is_cell: bool) -> Iterator[str]:
        """What prose may mention, and data may not."""
        if text in self._instructions:
            return
        words = _words(text)
        if is_cell and text in self._texts:
            yield f"the annotation text {excerpt(text)}"
        unmistakable = {field.casefold() for field in fields if "_" in field}
        yield from (f"the answer field {name}" for name in sorted(unmistakable.intersection(words)))
        yield from (f"the answer {excerpt(found)}" for found in self._bare_answers.found_in(words))
        if ".h" in text and (file := _SOURCE_FILE.search(text)):
            yield f"the source path {file[0]}"


def _annotation_texts(analysis: AnalysisReader) -> Iterator[str]:
    yield from analysis.segments["text"].dropna().unique()
    for name in analysis.steps.columns.intersection(SUBGOALS):
        yield from analysis.steps[name].dropna().unique()


def _source_paths(analysis: AnalysisReader) -> Iterator[str]:
    files = [PurePath(file) for file in analysis.episodes["source_file"].unique()]
    roots = [PurePath(collection["root"]) for collection in analysis.provenance["collections"]]
    # A folder as short as /data says nothing, and is part of many a harmless text.
    yield from (str(root) for root in roots if len(root.parts) > 2)
    yield from (str(file.parent if len(file.parts) > 3 else file) for file in files)


def _scene_fields(analysis: AnalysisReader) -> Iterator[str]:
    """The spec's answer, and other fields that vary. A plain word like `info` is also a key of formats."""
    for spec in analysis.specs.values():
        if spec.answer:
            yield from filter(None, (spec.answer.order, spec.answer.slots))
        yield from (rule.field for rule in spec.answers if rule.field not in (None, "instruction"))
    for name, column in scene_fields(analysis.episodes).items():
        if "_" in name and name != "task_goal" and analysis.episodes[column].map(repr).nunique() > 1:
            yield name


def _orders(analysis: AnalysisReader) -> Iterator[tuple[int, str, str]]:
    """Each episode's number, the field that holds its order, and that order in words."""
    for field in {spec.answer.order for spec in analysis.specs.values() if spec.answer}:
        for episode, order in enumerate(analysis.episodes.get(field, ())):
            if isinstance(order, list):
                yield episode, field, " ".join(map(str, order))


def _stated_answers(analysis: AnalysisReader) -> Iterator[str]:
    """An answer after its field's name or its episode's number."""
    for episode, field, order in _orders(analysis):
        yield from (f"{field} {order}", f"episode {episode} {order}", f"episode_{episode} {order}")
    for field in {spec.answer.slots for spec in analysis.specs.values() if spec.answer and spec.answer.slots}:
        for slots in analysis.episodes.get(field, ()):
            if isinstance(slots, dict) and len(slots) <= _MAX_PERMUTED_ITEMS:
                for pairs in permutations(slots.items()):
                    yield " ".join([field, *(f"{item} {slot}" for item, slot in pairs)])


def _bare_answers(analysis: AnalysisReader) -> set[str]:
    """Apart from the spec's own order: "red green blue" also names an image's channels."""
    listed = {" ".join(spec.answer.items) for spec in analysis.specs.values() if spec.answer}
    return {order for _, _, order in _orders(analysis)} - listed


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
