"""Keep the paths of this machine and the blind key out of the published files.

The local files are not changed. To *cut* a path is to replace its start with three dots, so that
`/home/me/cups/data/a.h5` becomes `.../data/a.h5`.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.auditing.analysis import Analysis
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import encode_parquet
from robomme_data.storage.manifest import is_document

_DOTS = "..."
# JSON writes a backslash twice.
_SEPARATOR = r"[/\\]+"
# In JSON, a path may follow the letter of an escaped line break or tab.
_START_OF_PATH = r"(?:(?<![\w.-])|(?<=\\[nt]))"
# "/home/me" must not match the start of "/home/meg" or of "/home/me.old".
_END_OF_NAME = r"(?![\w-]|\.\w)"
_FOLDERS_OF_ANY_PATH = re.compile(
    r"""
    (?<![^\s'"(=\[])        # The path starts the text, or follows a space, a quote, "(", "=" or "[".
    (/|[A-Za-z]:\\+)        # It starts with "/" or "C:\".
    ([^/\\\s'"]+[/\\]+)*    # Folders follow, each with its separator.
    (?=\w)                  # The last name is not matched, so it stays.
    """,
    re.VERBOSE,
)


class PathCutter:
    """A tool that removes this machine's folders from the start of the paths in a text.

    Args:
        source_folders: The folders of a source. The folder that they share is cut, and each one above it.
        other_folders: More folders to cut, each with the folders above it.
    """

    def __init__(self, source_folders: Sequence[str], other_folders: Sequence[Path]) -> None:
        folders = _find_shared_folders(source_folders)
        for folder in other_folders:
            folders |= _include_parents(folder)
        # A top folder such as /data reveals nothing, and many texts that are not paths start like it.
        revealing = [folder for folder in folders if len(folder.parts) > 2]
        longest_first = sorted(revealing, key=lambda folder: len(folder.parts), reverse=True)
        self._patterns = [_compile_folder_pattern(folder) for folder in longest_first]

    @classmethod
    def for_folder(cls, folder: Folder, analysis: Analysis | None) -> "PathCutter":
        """Return a cutter for the output folder, the home folder and the source that `analysis` records."""
        source_folders = []
        if analysis is not None:
            source_folders += [collection["root"] for collection in analysis.provenance["collections"]]
            source_files = analysis.episodes["source_file"].unique()
            source_folders += [str(_parse_path(file).parent) for file in source_files]
        return cls(source_folders, [folder.path.parent, Path.home()])

    def cut_known_folders(self, text: str) -> str:
        """Cut only the folders that this cutter knows. In a user's text, `/World/cube` may be an answer."""
        if "/" in text or "\\" in text:
            for pattern in self._patterns:
                text = pattern.sub(_DOTS, text)
        return text

    def cut_all_paths(self, text: str) -> str:
        """Cut every absolute path. Use this for texts that robomme-data wrote, which may name any file."""
        return _FOLDERS_OF_ANY_PATH.sub(f"{_DOTS}/", self.cut_known_folders(text))


def make_public_copies(analysis_folder: Folder, cutter: PathCutter) -> dict[str, bytes | None]:
    """Return the content to publish for each file of an analysis folder that must change.

    A content of None means that the file is left out.
    """
    copies: dict[str, bytes | None] = {}
    for name in sorted(analysis_folder.manifest.files):
        if is_document(name):
            continue
        stored = analysis_folder.file(name).read_bytes()
        try:
            public = _clean_file(name, stored, cutter)
        except (UnicodeDecodeError, pa.ArrowException):  # This is a copied sidecar that cannot be searched.
            copies[name] = None
            continue
        if public != stored:
            copies[name] = public
    return copies


def _clean_file(name: str, stored: bytes, cutter: PathCutter) -> bytes:
    if name == PROVENANCE_FILE:
        return _clean_provenance(stored, cutter)
    if name.endswith(".parquet"):
        return _clean_parquet(stored, cutter)
    return cutter.cut_known_folders(stored.decode()).encode()


def _clean_provenance(stored: bytes, cutter: PathCutter) -> bytes:
    local = json.loads(stored)
    public = _map_texts(local, cutter.cut_all_paths)
    public["specs"] = _map_texts(local["specs"], cutter.cut_known_folders)  # The user wrote these texts.
    public["blind_key"] = None
    if public == local:
        return stored
    return f"{json.dumps(public, indent=1)}\n".encode()


def _clean_parquet(stored: bytes, cutter: PathCutter) -> bytes:
    # The row groups stay as they are, because step labels are read one row group at a time.
    file = pq.ParquetFile(pa.BufferReader(stored))
    row_groups = []
    is_changed = False
    for number in range(file.num_row_groups):
        local = file.read_row_group(number, use_threads=False)
        public = _clean_table(local, cutter)
        row_groups.append(public)
        if public is not local:
            is_changed = True
    return encode_parquet(row_groups) if is_changed else stored


def _clean_table(table: pa.Table, cutter: PathCutter) -> pa.Table:
    """Cut the paths in every text column. Return the same object if there are none."""
    for position, column in enumerate(table.schema):
        has_text = "string" in str(column.type)  # This also finds text inside a list or a struct.
        if not has_text:
            continue
        cut = cutter.cut_all_paths if column.name == "source_file" else cutter.cut_known_folders
        local = table.column(position).to_pylist()
        public = _map_texts(local, cut)
        if public != local:
            table = table.set_column(position, column, pa.array(public, column.type))
    return table


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every text in `value`, at any depth."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_texts(item, change) for item in value)
    return value


def _find_shared_folders(folders: Sequence[str]) -> set[PurePath]:
    """Return every folder that contains all the absolute paths among `folders`."""
    paths = [_parse_path(folder) for folder in set(folders)]
    ancestors = [_include_parents(path) for path in paths if path.is_absolute()]
    return set.intersection(*ancestors) if ancestors else set()


def _parse_path(text: str) -> PurePath:
    """Read a Windows path or a POSIX path, because the folder may have been converted on another machine."""
    windows_path = PureWindowsPath(text)
    return windows_path if windows_path.drive else PurePosixPath(text)


def _include_parents(path: PurePath) -> set[PurePath]:
    return {path, *path.parents}


def _compile_folder_pattern(folder: PurePath) -> re.Pattern[str]:
    """Return a pattern that matches the path of `folder` in plain text and in JSON."""
    name_patterns = []
    for name in (folder.drive, *folder.parts[1:]):
        name_in_json = json.dumps(name)[1:-1]  # "Zoë" becomes "Zo\u00eb".
        name_patterns.append(f"(?:{re.escape(name)}|{re.escape(name_in_json)})")
    return re.compile(_START_OF_PATH + _SEPARATOR.join(name_patterns) + _END_OF_NAME)
