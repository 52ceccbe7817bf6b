"""Searching a policy folder, decompressed, for answer fields, annotation texts and source paths."""

import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from robomme_data import columns
from robomme_data.answers.analysis import Analysis
from robomme_data.auditing.file_contents import UNREADABLE, Content, contents_of
from robomme_data.auditing.secrets import ANSWER_FIELDS, Secrets
from robomme_data.core.files import Checksum
from robomme_data.core.wording import excerpt
from robomme_data.dataset.dataset import Folder
from robomme_data.dataset.manifest import DOCUMENTS, MANIFEST_FILE
from robomme_data.errors import Problem
from robomme_data.formats.lerobot import LEROBOT_INFO
from robomme_data.kinds import POLICY, holds_answers

_ROW_COLUMNS = {
    *(columns.STATE, columns.ACTION, columns.TASK, columns.IS_VIDEO_DEMO, columns.TIMESTAMP),
    *(columns.EPISODE_INDEX, columns.FRAME_INDEX, "index", "task_index"),
}
_CLIENT_FOLDERS = (".git", ".cache")  # left by a download, and never uploaded
_FINDINGS_A_FILE = 3
_ADVICE = "Remove it, or convert again with --overwrite."


def is_policy_folder(folder: Folder) -> bool:
    """Not the analysis folder, nor a preset's that holds labels on purpose."""
    return not holds_answers(folder.kind)


def scan_policy_folder(folder: Folder, analysis: Analysis | None) -> list[Problem]:
    """Every file is read, whether or not the manifest lists it. One that cannot be read is a problem too.

    Without `analysis` the episodes' own texts and paths are unknown, so only names are checked.
    """
    scanner = _Scanner(folder, Secrets(folder.info.tasks, analysis))
    return [problem for path in _files(folder.path) for problem in scanner.problems(path)]


class _Scanner:
    def __init__(self, folder: Folder, secrets: Secrets) -> None:
        self._folder, self._secrets = folder, secrets
        self._columns = _allowed_columns(folder)
        self._instructions = set(folder.info.tasks)
        self._findings = lru_cache(4096)(self._judge)  # episodes repeat most of their contents

    def problems(self, path: Path) -> list[Problem]:
        name = path.relative_to(self._folder.path).as_posix()
        try:
            contents = contents_of(path)
        except UNREADABLE as error:
            return [Problem(path, f"cannot be scanned ({error})", advice="Run `robomme-data verify`.")]
        contents.add(Content("key", path.stem))
        findings = self._findings_in(name, contents, ANSWER_FIELDS | self._secrets.scene_fields)
        if findings and self._is_as_converted(name):
            # A scene field may share its name with a key of the format, such as `color_order`.
            findings = self._findings_in(name, contents, ANSWER_FIELDS)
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
