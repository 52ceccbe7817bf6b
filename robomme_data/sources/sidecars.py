"""The files beside a collection's episodes. Everything is joined on the episode's number."""

import filecmp
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from robomme_data.core.annotations import Segment
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import excerpt
from robomme_data.sources.discovery import Collection
from robomme_data.sources.files import (
    CONVERSION_RECORD,
    INSTRUCTION_FOLDERS,
    SCENES,
    SEEDS,
    SEGMENTS,
    VIDEO_FOLDERS,
    File,
)
from robomme_data.sources.text_files import read_json_object, read_text
from robomme_data.sources.tree import Tree

_EPISODE = r"episode[_-]?(\d{1,9})"
_Content = TypeVar("_Content")


@dataclass
class Sidecars:
    """A sidecar that cannot be read at all is listed in `problems`, and counts as empty."""

    root: Path
    is_renumbered: bool  # by RoboTwin's converter
    files: dict[str, File] = field(default_factory=dict)  # those of SCENES, SEGMENTS and SEEDS that exist
    scenes: dict[int, Any] = field(default_factory=dict)
    segment_counts: dict[int, Any] = field(default_factory=dict)
    seeds: dict[int, int] = field(default_factory=dict)
    instruction_files: dict[int, File] = field(default_factory=dict)
    videos: dict[int | None, dict[str, File]] = field(default_factory=dict)  # by episode and camera
    problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, tree: Tree, collection: Collection) -> "Sidecars":
        """Each is looked for in the collection's root, and then among its episodes."""
        folders = collection.folders
        sidecars = cls(collection.root, any(tree.find(folder / CONVERSION_RECORD) for folder in folders))
        copies = {
            name: [file for folder in folders if (file := tree.find(folder / name))]
            for name in (SCENES, SEGMENTS, SEEDS)
        }
        tree.fetch(file for files in copies.values() for file in files)
        sidecars.scenes = sidecars._load(SCENES, copies[SCENES], _entries)
        sidecars.segment_counts = sidecars._load(SEGMENTS, copies[SEGMENTS], _entries)
        sidecars.seeds = sidecars._load(SEEDS, copies[SEEDS], _seeds)
        for folder in reversed(folders):
            for match, file in _matching(tree, folder, INSTRUCTION_FOLDERS, rf"{_EPISODE}\.json"):
                sidecars.instruction_files[int(match[1])] = file
            for match, file in _matching(tree, folder, VIDEO_FOLDERS, rf"{_EPISODE}(?:_(\w+))?\.mp4"):
                sidecars.videos.setdefault(int(match[1]), {})[match[2] or "cam_head"] = file
        return sidecars

    def files_of(self, selected: Container[int] | None) -> Iterator[File]:
        """The instructions and videos that these episodes may need."""

        def is_needed(number: int | None) -> bool:
            return selected is None or self.is_renumbered or number in selected

        yield from (file for number, file in self.instruction_files.items() if is_needed(number))
        for number, by_camera in self.videos.items():
            yield from by_camera.values() if is_needed(number) else ()

    def scene(self, number: int) -> dict[str, Any]:
        scene = self.scenes.get(number, {})
        if not isinstance(scene, dict):
            raise DataError(
                Problem(self.files[SCENES].path, f"is {excerpt(scene)}, not an object", f"episode_{number}")
            )
        return scene

    def segments(self, number: int, rows: int, captures: int) -> list[Segment]:
        """Consecutive, unmerged segments. The counts include the last capture, which has no row."""
        if number not in self.segment_counts:
            return []
        path, key, entries = self.files[SEGMENTS].path, f"episode_{number}", self.segment_counts[number]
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
        if (file := self.instruction_files.get(number)) is None:
            return {}
        with file.reading() as path:
            content = read_json_object(path)
        lists = {split: content.get(split) or [] for split in ("seen", "unseen")}
        for split, texts in lists.items():
            if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
                raise DataError(Problem(file.path, f"is {excerpt(texts)}, not a list of strings", split))
        return lists

    def _load(
        self, name: str, copies: list[File], parse: Callable[[Path], dict[int, _Content]]
    ) -> dict[int, _Content]:
        if not copies:
            return {}
        file, *strays = copies
        self.files[name] = file
        try:
            with file.reading() as path:
                content = parse(path)
        except DataError as error:
            self.problems += error.problems
            return {}
        for stray in strays:
            if not (stray.readable.is_file() and filecmp.cmp(stray.readable, file.readable, shallow=False)):
                self.notices.append(f"{stray.path}: not used. It differs from {file.path}, which is.")
        return content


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


def _matching(
    tree: Tree, root: Path, folders: tuple[str, ...], pattern: str
) -> Iterator[tuple[re.Match[str], File]]:
    for place in (place for folder in folders for place in tree.within(root / folder)):
        if (match := re.fullmatch(pattern, place.name, re.IGNORECASE)) and (file := tree.find(place)):
            yield match, file
