"""The leak scan, which fails on an answer, annotation, source path or foreign file in a policy folder.

`leak_texts.py` extracts the texts of a file, and `leak_secrets.py` finds secrets in a text. This module
decides which secrets count in which file.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from robomme_data.answers.reader import AnalysisReader
from robomme_data.auditing.checks.leak_secrets import ANSWER_FIELDS, Secrets
from robomme_data.auditing.checks.leak_texts import FileText, read_file_texts
from robomme_data.auditing.report import MAX_PROBLEMS_PER_VERDICT, CheckOutcome, DatasetReport
from robomme_data.auditing.task import list_tasks
from robomme_data.core import columns
from robomme_data.core.errors import Problem
from robomme_data.core.files import Checksum, walk_folders
from robomme_data.core.wording import format_excerpt
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE
from robomme_data.storage.formats.lerobot import LEROBOT_INFO
from robomme_data.storage.kinds import ARROW, LEROBOT, holds_answers
from robomme_data.storage.manifest import MANIFEST_FILE, is_document, is_picture
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, read_paraphrases

_KIND = "leak scan"
_STANDARD_COLUMNS = {
    columns.STATE,
    columns.ACTION,
    columns.TASK,
    columns.IS_VIDEO_DEMO,
    columns.TIMESTAMP,
    columns.EPISODE_INDEX,
    columns.FRAME_INDEX,
    "index",
    "task_index",
}
# A download or a file browser leaves these in any folder. They are never uploaded.
_IGNORED_NAMES = {".git", ".cache", ".gitattributes", ".DS_Store"}
_MAX_FINDINGS_PER_FILE = 3
_CACHED_TEXTS = 4096


def check_leaks(report: DatasetReport, folder: Folder) -> None:
    """Add one verdict on a folder. It passes only if the answers to search for were known."""
    name = folder.path.name
    if not is_policy_folder(folder):
        report.add(_KIND, CheckOutcome.SKIPPED, f"{name} holds labels on purpose")
        return
    problems = [*scan_policy_folder(folder, report.analysis), *find_unlisted_files(folder)]
    if problems:
        lines = [str(problem) for problem in problems[:MAX_PROBLEMS_PER_VERDICT]]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines):,} more")
        report.add(_KIND, CheckOutcome.FAILED, *lines)
        return
    if report.analysis is None:
        limit = "its answers, annotation texts and source paths are unknown without the analysis folder"
        report.add(_KIND, CheckOutcome.UNDECIDED, f"{name}: no answer field found;", limit)
        return
    without_answers = [task.name for task in list_tasks(report.analysis) if not task.values]
    if without_answers:
        finding = f"{name}: no answer field, annotation text or source path found;"
        limit = f"the answers of {', '.join(without_answers)} are unknown, so they could not be searched for"
        report.add(_KIND, CheckOutcome.UNDECIDED, finding, limit)
        return
    report.add(_KIND, CheckOutcome.PASSED, f"{name}: no answer, annotation text or source path found")


def is_policy_folder(folder: Folder) -> bool:
    """Return whether a folder must hold no answer. The analysis folder and labelled presets may hold them."""
    return not holds_answers(folder.kind)


def scan_policy_folder(folder: Folder, analysis: AnalysisReader | None) -> list[Problem]:
    """Return the leaks in the manifest and in the files that it lists, which are all that `publish` uploads.

    A file that cannot be read is a problem too. Without `analysis`, the episodes' answers, texts and paths
    are unknown, so only the names of fields and columns are checked.
    """
    scanner = _Scanner(folder, analysis)
    problems = []
    for name in sorted({MANIFEST_FILE, *folder.manifest.files}):
        # A copy from the Hub may have only some of its episodes.
        if (folder.path / name).is_file():
            problems += scanner.scan_file(name)
    return problems


def find_unlisted_files(folder: Folder) -> Iterator[Problem]:
    """Yield a problem for each file that the manifest does not list. Such a file could hold anything."""
    for listing in walk_folders(folder.path):
        listing.subfolders[:] = [name for name in listing.subfolders if name not in _IGNORED_NAMES]
        for file_name in listing.files:
            path = listing.path / file_name
            name = path.relative_to(folder.path).as_posix()
            is_listed = name == MANIFEST_FILE or name in folder.manifest.files
            if not is_listed and file_name not in _IGNORED_NAMES:
                cause = f"is not listed in {MANIFEST_FILE}, so it may hold answers"
                yield Problem(path, cause, advice="Move it out of the policy folder.")


class _FileKind(NamedTuple):
    """The facts about a file that decide which secrets count in it.

    Attributes:
        is_card: Whether it is the card, a picture or the Croissant file. These may name a field or an order.
        has_rows: Whether it is a table of steps, which may have only the policy's columns.
        is_edited: Whether it may have been changed since the conversion.
    """

    is_card: bool
    has_rows: bool
    is_edited: bool


class _Finding(NamedTuple):
    """A secret that was found, with the table column that holds it, if any."""

    column: str
    description: str


class _Scanner:
    """The scanner of the files of one policy folder."""

    def __init__(self, folder: Folder, analysis: AnalysisReader | None) -> None:
        self._folder = folder
        self._instructions = set(folder.info.tasks)
        if (folder.path / PARAPHRASES_FILE).is_file() and self._is_as_converted(PARAPHRASES_FILE):
            self._instructions.update(*read_paraphrases(folder, "seen"), *read_paraphrases(folder, "unseen"))
        self._secrets = Secrets(self._instructions, analysis)
        self._allowed_columns = _list_allowed_columns(folder)
        # The episodes' files repeat most of their texts.
        self._search_text_cached = lru_cache(_CACHED_TEXTS)(self._search_text)

    def scan_file(self, name: str) -> list[Problem]:
        """Return the first few leaks in the file that has this path within the folder."""
        path = self._folder.path / name
        try:
            texts = read_file_texts(path)
        except (pa.ArrowException, OSError, ValueError, RecursionError) as error:
            return [Problem(path, f"cannot be scanned ({error})", advice="Run `robomme-data verify`.")]
        texts.add(FileText("key", name if is_picture(name) else path.stem))
        has_rows = name.startswith("data/") or name == DEMO_TABLE_FILE
        # A checksum is slow. So the file is first assumed to be edited, which is the stricter case.
        kind = _FileKind(is_card=is_document(name), has_rows=has_rows, is_edited=True)
        findings = self._search_texts(texts, kind)
        if findings and self._is_as_converted(name):
            findings = self._search_texts(texts, kind._replace(is_edited=False))
        advice = "Remove it, or convert again with --overwrite."
        return [
            Problem(path, f"holds {finding.description}", finding.column, advice)
            for finding in sorted(findings)[:_MAX_FINDINGS_PER_FILE]
        ]

    def _is_as_converted(self, name: str) -> bool:
        path = self._folder.path / name
        manifest = self._folder.manifest
        if name == MANIFEST_FILE:
            # The manifest has no checksum of itself.
            return _has_only_known_keys(json.loads(path.read_bytes()), manifest.model_dump(mode="json"))
        return name in manifest.files and Checksum.of_file(path) == manifest.files[name]

    def _search_texts(self, texts: set[FileText], kind: _FileKind) -> set[_Finding]:
        findings = set()
        for text in texts:
            for description in self._search_text_cached(text, kind):
                findings.add(_Finding(text.column, description))
        return findings

    def _search_text(self, file_text: FileText, kind: _FileKind) -> list[str]:
        """Describe the secrets in one text. If it has none, describe what else is wrong with it."""
        role, text, _ = file_text
        if role == "json":
            return list(self._secrets.find_stated_answers(text)) if kind.is_edited else []
        fields = self._list_secret_fields(file_text, kind)
        findings = list(self._secrets.find_episode_values(text))
        if role == "key" and is_picture(text):  # Like the card, the path of its picture may name a field.
            return findings
        if role in ("column", "key"):
            # The column "observation.cue_order" names the field "cue_order".
            names = {text, *re.split(r"[./]", text)} - _STANDARD_COLUMNS
            findings += [f"the answer field {name}" for name in names & fields]
        elif not kind.is_card and text != self._folder.info.name:
            findings += self._secrets.find_mentions(text, fields, is_cell=role == "cell")
        return findings or self._find_unexpected(file_text, kind)

    def _list_secret_fields(self, file_text: FileText, kind: _FileKind) -> frozenset[str]:
        """Return the field names that count as a leak here.

        A scene field may share its name with a key of the format, such as `color_order`. The writers of
        policy folders never see a scene field, so in a file that they wrote such a key is harmless.
        """
        if not kind.is_edited:
            return ANSWER_FIELDS
        if file_text.role == "column":
            # An answer's name, such as "end" or "target", is too common to count anywhere else.
            return ANSWER_FIELDS.union(self._secrets.scene_fields, self._secrets.answer_names)
        return ANSWER_FIELDS.union(self._secrets.scene_fields)

    def _find_unexpected(self, file_text: FileText, kind: _FileKind) -> list[str]:
        role, text, column = file_text
        if role == "column" and kind.has_rows and text not in self._allowed_columns:
            return ["a column that is not on the policy's allow-list"]
        if role == "cell" and column in (columns.TASK, "tasks") and text not in self._instructions:
            return [f"the text {format_excerpt(text)}, which is not the instruction of any episode"]
        return []


def _has_only_known_keys(content: object, known: object) -> bool:
    """Return whether every key in this JSON content, at any depth, is also in `known`."""
    if isinstance(content, dict) and isinstance(known, dict):
        return all(key in known and _has_only_known_keys(value, known[key]) for key, value in content.items())
    if isinstance(content, list) and isinstance(known, list):
        return all(map(_has_only_known_keys, content, known))
    return True


def _list_allowed_columns(folder: Folder) -> set[str]:
    schema = folder.info.features
    allowed = set(_STANDARD_COLUMNS)
    allowed.update(columns.image(camera) for camera in schema.camera_names)
    allowed.update(extra.column for extra in schema.extras)
    if folder.kind not in (ARROW, LEROBOT):
        # A preset renames columns for its trainer. Their names are still searched for secrets.
        allowed.update(_read_declared_columns(folder.path / LEROBOT_INFO))
    return allowed


def _read_declared_columns(info_file: Path) -> set[str]:
    try:
        return set(json.loads(info_file.read_bytes())["features"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()
