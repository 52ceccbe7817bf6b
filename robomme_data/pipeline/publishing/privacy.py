"""Keeps this machine's paths and the blind key out of what is published. Local files are not changed."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.auditing.analysis import Analysis
from robomme_data.core.errors import Problem
from robomme_data.storage.cards.authorship import StoredCard
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import parquet_bytes
from robomme_data.storage.manifest import CARD_FILE, DOCUMENTS

_CUT = "..."  # stands for the folders that were cut from a path
_SEPARATOR = r"[/\\]+"  # JSON doubles a backslash
_START_OF_WORD = r"(?:(?<![\w.-])|(?<=\\[nt]))"  # JSON spells a line break with a letter
_ANY_FOLDERS = re.compile(r"""(?<![^\s'"(=\[])(/|[A-Za-z]:\\+)([^/\\\s'"]+[/\\]+)*(?=\w)""")


class PathCutter:
    """Cuts the start off absolute paths: `/home/me/cups/data/a.h5` becomes `.../data/a.h5`.

    Args:
        source: The folders of a source. What they share is cut, and so is each folder above that.
        others: More folders of this machine, which are cut in the same way.
    """

    def __init__(self, source: Sequence[str], others: Sequence[Path]) -> None:
        absolute = [path for path in map(_pure_path, set(source)) if path.is_absolute()]
        shared = set.intersection(*map(_with_parents, absolute)) if absolute else set()
        folders = shared.union(*map(_with_parents, others))
        # A folder as short as /data says nothing, and starts many a text that is not a path.
        telling = [folder for folder in folders if len(folder.parts) > 2]
        telling.sort(key=lambda folder: len(folder.parts), reverse=True)
        self._patterns = [_pattern_for(folder) for folder in telling]

    @classmethod
    def of(cls, folder: Folder, analysis: Analysis | None) -> "PathCutter":
        """For a folder's own place, the home folder, and the source that its analysis folder records."""
        others = [folder.path.parent, Path.home()]
        if analysis is None:
            return cls([], others)
        roots = [collection["root"] for collection in analysis.provenance["collections"]]
        folders = [str(_pure_path(file).parent) for file in analysis.episodes["source_file"].unique()]
        return cls([*roots, *folders], others)

    def cut(self, text: str) -> str:
        """Cut the known folders only. In a user's text, `/World/cube` may be an answer."""
        if "/" in text or "\\" in text:
            for pattern in self._patterns:
                text = pattern.sub(_CUT, text)
        return text

    def cut_all(self, text: str) -> str:
        """Cut every absolute path. This is for our own records, whose messages may name any file."""
        return _ANY_FOLDERS.sub(f"{_CUT}/", self.cut(text))


def public_copies(analysis: Folder, paths: PathCutter) -> dict[str, bytes | None]:
    """What goes up in place of each file of an analysis folder that must change. None leaves it out."""
    changed = {}
    for name in sorted(analysis.manifest.files.keys() - set(DOCUMENTS)):
        stored = analysis.file(name).read_bytes()
        try:
            public: bytes | None = _public_copy(name, stored, paths)
        except (UnicodeDecodeError, pa.ArrowException):  # a copied sidecar that cannot be searched
            public = None
        if public != stored:
            changed[name] = public
    return changed


def key_problem(folder: Folder, analysis: Analysis) -> Problem | None:
    """Refuse a card whose author quotes the blind key, as in the command that made the dataset."""
    key = analysis.provenance.get("blind_key")
    card = folder.path / CARD_FILE
    if key and re.search(rf"(?<!\w){re.escape(key)}(?!\w)", StoredCard.at(card).prose):
        advice = "Remove it from the file of --card, and convert again, which encodes nothing."
        return Problem(card, "your text on it holds the blind key", advice=advice)
    return None


def _public_copy(name: str, stored: bytes, paths: PathCutter) -> bytes:
    if name == PROVENANCE_FILE:
        return _public_provenance(stored, paths)
    if name.endswith(".parquet"):
        return _public_table(stored, paths)
    return paths.cut(stored.decode()).encode()


def _public_provenance(stored: bytes, paths: PathCutter) -> bytes:
    local = json.loads(stored)
    public = _map_texts(local, paths.cut_all)
    public["specs"] = _map_texts(local["specs"], paths.cut)  # the user's own texts
    public["blind_key"] = None
    return stored if public == local else f"{json.dumps(public, indent=1)}\n".encode()


def _public_table(stored: bytes, paths: PathCutter) -> bytes:
    """Keep the row groups, since step labels are read by them."""
    file = pq.ParquetFile(pa.BufferReader(stored))
    groups, is_changed = [], False
    for number in range(file.num_row_groups):
        group = file.read_row_group(number, use_threads=False)
        for position, column in enumerate(group.schema):
            if "string" not in str(column.type):  # also within a list or a struct
                continue
            local = group.column(position).to_pylist()
            public = _map_texts(local, paths.cut_all if column.name == "source_file" else paths.cut)
            if public != local:
                group = group.set_column(position, column, pa.array(public, column.type))
                is_changed = True
        groups.append(group)
    return parquet_bytes(groups) if is_changed else stored


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every text among nested values."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_texts(item, change) for item in value)
    return value


def _pure_path(text: str) -> PurePath:
    """Read a path of either system, since a folder may have been converted on another machine."""
    return PureWindowsPath(text) if PureWindowsPath(text).drive else PurePosixPath(text)


def _with_parents(path: PurePath) -> set[PurePath]:
    return {path, *path.parents}


def _pattern_for(folder: PurePath) -> re.Pattern[str]:
    """Match a folder's path as it is, and as JSON spells it."""
    names = [folder.drive, *folder.parts[1:]]
    spellings = [f"(?:{re.escape(name)}|{re.escape(json.dumps(name)[1:-1])})" for name in names]
    return re.compile(_START_OF_WORD + _SEPARATOR.join(spellings) + r"(?![\w-]|\.\w)")
