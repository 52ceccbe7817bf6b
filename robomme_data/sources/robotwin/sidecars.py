"""Find and read the sidecars, which are the files beside a collection's episodes.

    scene_info.json              {"episode_0": {"cue_order": ["red", "blue", "green"]}, ...}
    language_annotation.json     {"episode_0": [["Watch the display.", 66], ...], ...}
    seed.txt                     100 101 104
    instructions/episode0.json   {"seen": ["Lift it."], "unseen": ["Raise it."]}
    video/episode0.mp4           the side video, which shows the head camera in true colours

All are optional. Each is looked for in the collection's root, and then in its `data` folder.
"""

import filecmp
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, TypeVar

from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_excerpt
from robomme_data.sources.files import File, Role
from robomme_data.sources.text import parse_wordings, read_json, read_json_value, read_text
from robomme_data.sources.tree import Tree

SCENES = "scene_info.json"
SEGMENTS = "language_annotation.json"
SEEDS = "seed.txt"
CONVERSION_RECORD = "conversion_meta.json"  # RoboTwin's converter leaves this file.

_TEXT_FILES = (SCENES, SEGMENTS, SEEDS, CONVERSION_RECORD)
_INSTRUCTION_FOLDERS = ("instruction", "instructions")
_VIDEO_FOLDERS = ("video", "preview_video")

_EPISODE = r"episode[_-]?(?P<number>\d{1,9})"
_ENTRY_KEY = re.compile(_EPISODE, re.IGNORECASE)
_INSTRUCTION_NAME = re.compile(rf"{_EPISODE}\.json", re.IGNORECASE)
_VIDEO_NAME = re.compile(rf"{_EPISODE}(?:_(?P<camera>\w+))?\.mp4", re.IGNORECASE)

_Entry = TypeVar("_Entry")


def get_role(path: PurePath) -> Role | None:
    """Return the role of a file that is named like a sidecar, else None."""
    is_instruction = path.parent.name in _INSTRUCTION_FOLDERS and _INSTRUCTION_NAME.fullmatch(path.name)
    if path.name in _TEXT_FILES or is_instruction:
        return Role.TEXT
    if path.parent.name in _VIDEO_FOLDERS and _VIDEO_NAME.fullmatch(path.name):
        return Role.SIDE
    return None


def has_sidecars(tree: Tree, folder: Path) -> bool:
    """Return whether a folder holds any sidecar."""
    if any(tree.find(folder / name) for name in _TEXT_FILES):
        return True
    return any(tree.list_folder(folder / name) for name in _INSTRUCTION_FOLDERS + _VIDEO_FOLDERS)


def find_side_videos(tree: Tree, folders: Sequence[Path]) -> dict[int, list[File]]:
    """Return the side videos of a collection, by episode number."""
    videos: dict[int, list[File]] = {}
    for number, file in _find_numbered_files(tree, folders, _VIDEO_FOLDERS, _VIDEO_NAME):
        videos.setdefault(number, []).append(file)
    return videos


def select_side_videos(videos: Sequence[File], number: int | None) -> dict[str, File]:
    """Return the side videos of one episode, by camera. One that names no camera shows the head camera."""
    selected = {}
    for video in videos:
        match = _VIDEO_NAME.fullmatch(video.path.name)
        if match and int(match["number"]) == number:
            selected[match["camera"] or "cam_head"] = video
    return selected


class Sidecars:
    """The labels in a collection's sidecars, by episode number. A bad file counts as empty.

    Attributes:
        files: Those of the scene, segment and seed files that exist, by name.
        problems: The faults of the files that cannot be read, by name.
        scenes: The entries of the scene file.
        segment_entries: The entries of the segment file.
        seeds: The scene seeds.
        instruction_files: The file with each episode's instruction.
    """

    def __init__(self, tree: Tree, folders: Sequence[Path]) -> None:
        self._tree = tree
        self._folders = folders
        self.files: dict[str, File] = {}
        self.problems: dict[str, Sequence[Problem]] = {}
        self.scenes = self._load(SCENES, _read_entries)
        self.segment_entries = self._load(SEGMENTS, _read_entries)
        self.seeds = self._load(SEEDS, _read_seeds)
        self.instruction_files = dict(
            _find_numbered_files(tree, folders, _INSTRUCTION_FOLDERS, _INSTRUCTION_NAME)
        )

    def list_numbers(self, name: str) -> set[int]:
        """Return the episode numbers for which the scene, segment or seed file has an entry."""
        entries: dict[str, dict[int, Any]] = {
            SCENES: self.scenes,
            SEGMENTS: self.segment_entries,
            SEEDS: self.seeds,
        }
        return set(entries[name])

    def parse_scene(self, number: int) -> dict[str, Any]:
        """Return the facts about an episode's scene. Raise `DataError` if its entry is not an object."""
        scene = self.scenes.get(number, {})
        if not isinstance(scene, dict):
            raise self._make_error(SCENES, number, f"is {format_excerpt(scene)}, not an object")
        return scene

    def parse_segments(self, number: int, length: int, max_captures: int) -> list[Segment]:
        """Return an episode's segments. Neighbours with the same text are not merged.

        The file counts captures, and the last capture has no step. So for an episode of 20 steps,
        `[["a", 15], ["b", 6]]` gives the steps 0 to 14 and 15 to 19.
        """
        entries = self.segment_entries.get(number, [])
        if not isinstance(entries, list):
            entries = [entries]
        segments = []
        start = 0
        for entry in entries:
            if not _is_text_and_count(entry):
                raise self._make_error(
                    SEGMENTS, number, f"{format_excerpt(entry)} is not [text, frame count]"
                )
            text, count = entry
            stop = start + int(count)
            segments.append(Segment(min(start, length), min(stop, length), text))
            start = stop
        if start > max_captures:
            cause = f"its segments cover {start} frames, but the episode has {max_captures}"
            raise self._make_error(SEGMENTS, number, cause, "Check that the file belongs to this collection.")
        return segments

    def count_labelled_captures(self) -> dict[int, float]:
        """Return how many captures the segments of each entry cover. A malformed entry is left out."""
        totals = {}
        for number, entries in self.segment_entries.items():
            with suppress(TypeError, ValueError):  # `parse_segments` reports the fault.
                totals[number] = sum(count for _, count in entries)
        return totals

    def read_instruction(self, number: int) -> Paraphrases | None:
        """Return the wordings in an episode's instruction file, or None if it has no such file."""
        file = self.instruction_files.get(number)
        if file is None:
            return None
        with file.reading() as path:
            content = read_json_value(path)
        if not content:
            return Paraphrases()
        try:
            return parse_wordings(content)
        except ValueError as error:
            raise DataError(Problem(file.path, str(error))) from error

    def _make_error(self, name: str, number: int, cause: str, advice: str = "") -> DataError:
        return DataError(Problem(self.files[name].path, cause, f"episode_{number}", advice))

    def _load(self, name: str, read: Callable[[Path], dict[int, _Entry]]) -> dict[int, _Entry]:
        candidates = [self._tree.find(folder / name) for folder in self._folders]
        copies = [file for file in candidates if file is not None]
        if not copies:
            return {}
        self._tree.fetch(copies)
        file, *other_copies = copies
        self.files[name] = file
        try:
            with file.reading() as path:
                entries = read(path)
            for copy in other_copies:
                _require_same_content(copy, file)
        except DataError as error:
            self.problems[name] = error.problems
            return {}
        return entries


def _require_same_content(copy: File, original: File) -> None:
    if not (copy.readable.is_file() and filecmp.cmp(copy.readable, original.readable, shallow=False)):
        cause = f"differs from {original.path}, and nothing shows which of the two is right"
        raise DataError(Problem(copy.path, cause, advice="Move one away."))


def _is_text_and_count(entry: object) -> bool:
    if not isinstance(entry, list) or len(entry) != 2:
        return False
    text, count = entry
    is_number = isinstance(count, int | float) and not isinstance(count, bool)
    return isinstance(text, str) and is_number and count >= 0 and count % 1 == 0


def _read_entries(path: Path) -> dict[int, Any]:
    """Read a JSON object with keys such as `episode_0`, and return its values by episode number."""
    content = read_json(path, dict)
    entries: dict[int, Any] = {}
    for key, value in content.items():
        match = _ENTRY_KEY.fullmatch(key.strip())
        if match is None:
            continue
        number = int(match["number"])
        if number in entries:
            raise DataError(Problem(path, f"is a second entry for episode {number}", key, "Keep one."))
        entries[number] = value
    if content and not entries:
        raise DataError(Problem(path, f"no key is like episode_0; found {format_excerpt(list(content))}"))
    return entries


def _read_seeds(path: Path) -> dict[int, int]:
    """Read numbers such as `100 101 104` or `[100, 101, 104]`. The first belongs to episode 0."""
    seeds = {}
    for number, word in enumerate(re.findall(r"[^\s,;\[\]]+", read_text(path))):
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise DataError(Problem(path, f"entry {number} is {format_excerpt(word)}, not a whole number"))
        seeds[number] = int(word)
    return seeds


def _find_numbered_files(
    tree: Tree, folders: Sequence[Path], subfolders: Sequence[str], pattern: re.Pattern[str]
) -> Iterator[tuple[int, File]]:
    """Yield each matching file with its episode number. The first folder comes last, so it wins in a dict."""
    for folder in reversed(folders):
        for subfolder in subfolders:
            for path in tree.list_folder(folder / subfolder):
                match = pattern.fullmatch(path.name)
                file = tree.find(path) if match else None
                if match and file:
                    yield int(match["number"]), file
