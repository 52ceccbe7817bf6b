"""The files beside a collection's episodes. Everything is joined on the episode's number."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from robomme_data.core.annotations import Segment
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import excerpt
from robomme_data.sources.text_files import read_json_object, read_text

SCENES = "scene_info.json"
SEGMENTS = "language_annotation.json"
SEEDS = "seed.txt"
CONVERSION_RECORD = "conversion_meta.json"
_INSTRUCTION_FOLDERS = ("instruction", "instructions")
_VIDEO_FOLDERS = ("video", "preview_video")
SIDECAR_NAMES = (SCENES, SEGMENTS, SEEDS, *_INSTRUCTION_FOLDERS, *_VIDEO_FOLDERS)

_EPISODE = r"episode[_-]?(\d{1,9})"
_Content = TypeVar("_Content")


@dataclass
class Sidecars:
    """A sidecar that cannot be read at all is listed in `problems`, and counts as empty."""

    root: Path
    scenes: dict[int, Any] = field(default_factory=dict)
    segment_counts: dict[int, Any] = field(default_factory=dict)
    seeds: dict[int, int] = field(default_factory=dict)
    instruction_files: dict[int, Path] = field(default_factory=dict)
    videos: dict[int, dict[str, Path]] = field(default_factory=dict)  # by camera
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def read(cls, root: Path) -> "Sidecars":
        sidecars = cls(root)
        sidecars.scenes = sidecars._load(SCENES, _entries)
        sidecars.segment_counts = sidecars._load(SEGMENTS, _entries)
        sidecars.seeds = sidecars._load(SEEDS, _seeds)
        for match, path in _matching(root, _INSTRUCTION_FOLDERS, rf"{_EPISODE}\.json"):
            sidecars.instruction_files[int(match[1])] = path
        for match, path in _matching(root, _VIDEO_FOLDERS, rf"{_EPISODE}(?:_(\w+))?\.mp4"):
            sidecars.videos.setdefault(int(match[1]), {})[match[2] or "cam_head"] = path
        return sidecars

    def scene(self, number: int) -> dict[str, Any]:
        scene = self.scenes.get(number, {})
        if not isinstance(scene, dict):
            raise DataError(
                Problem(self.root / SCENES, f"is {excerpt(scene)}, not an object", f"episode_{number}")
            )
        return scene

    def segments(self, number: int, rows: int, captures: int) -> list[Segment]:
        """Consecutive, unmerged segments. The counts include the last capture, which has no row."""
        path, key = self.root / SEGMENTS, f"episode_{number}"
        entries = self.segment_counts.get(number, [])
        segments, start = [], 0
        for entry in entries if isinstance(entries, list) else [entries]:
            match entry:
                case [str(text), int(count) | float(count)] if _is_count(count):
                    stop = start + int(count)
                    segments.append(Segment(min(start, rows), min(stop, rows), text))
                    start = stop
                case _:
                    raise DataError(Problem(path, f"{excerpt(entry)} is not [text, frame count]", key))
        if start > captures:
            cause = f"its segments cover {start} frames, but the episode has {captures}"
            raise DataError(Problem(path, cause, key, "Check that the file belongs to this collection."))
        return segments

    def instructions(self, number: int) -> dict[str, list[str]]:
        """The `seen` and `unseen` lists."""
        if (path := self.instruction_files.get(number)) is None:
            return {}
        content = read_json_object(path)
        lists = {split: content.get(split) or [] for split in ("seen", "unseen")}
        for split, texts in lists.items():
            if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
                raise DataError(Problem(path, f"is {excerpt(texts)}, not a list of strings", split))
        return lists

    def _load(self, name: str, parse: Callable[[Path], dict[int, _Content]]) -> dict[int, _Content]:
        path = self.root / name
        try:
            return parse(path) if path.exists() or path.is_symlink() else {}
        except DataError as error:
            self.problems += error.problems
            return {}


def _is_count(value: float) -> bool:
    return not isinstance(value, bool) and value >= 0 and value % 1 == 0


def _entries(path: Path) -> dict[int, Any]:
    content = read_json_object(path)
    entries: dict[int, Any] = {}
    for key, value in content.items():
        if match := re.fullmatch(_EPISODE, key.strip(), re.IGNORECASE):
            if int(match[1]) in entries:
                raise DataError(
                    Problem(path, f"a second entry for episode {int(match[1])}", key, "Keep one.")
                )
            entries[int(match[1])] = value
    if content and not entries:
        raise DataError(Problem(path, f"no key is like episode_0; found {excerpt(list(content))}"))
    return entries


def _seeds(path: Path) -> dict[int, int]:
    words = re.findall(r"[^\s,;\[\]]+", read_text(path))
    for position, word in enumerate(words):
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise DataError(Problem(path, f"entry {position} is {excerpt(word)}, not a whole number"))
    return dict(enumerate(map(int, words)))


def _matching(root: Path, folders: tuple[str, ...], pattern: str) -> list[tuple[re.Match[str], Path]]:
    paths = [path for folder in folders for path in sorted((root / folder).glob("*"))]
    return [(match, path) for path in paths if (match := re.fullmatch(pattern, path.name, re.IGNORECASE))]
