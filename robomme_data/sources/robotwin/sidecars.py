"""The files beside a collection's episodes, joined to them on the episode's number."""

import filecmp
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_INSTRUCTION_BYTES
from robomme_data.core.wording import excerpt, number_ranges
from robomme_data.sources.files import File, Role
from robomme_data.sources.source import Collection, Survey
from robomme_data.sources.text import join_wordings, parse_wordings, read_json, read_json_value, read_text
from robomme_data.sources.tree import Tree

SCENES = "scene_info.json"
SEGMENTS = "language_annotation.json"
SEEDS = "seed.txt"
# RoboTwin's converter numbers its files anew, but not the sidecars.
CONVERSION_RECORD = "conversion_meta.json"
# Keys of the notes on a part, and on an episode.
NUMBERING, ORIGINAL_NUMBER, SPARE_CAPTURES = "numbering", "original_number", "spare_captures"
BY_SOURCE = "source"  # the numbering by each file's source_path. None means that nothing states one

_TEXT_FILES = (SCENES, SEGMENTS, SEEDS, CONVERSION_RECORD)
_INSTRUCTION_FOLDERS, _VIDEO_FOLDERS = ("instruction", "instructions"), ("video", "preview_video")
_EPISODE = r"episode[_-]?(\d{1,9})"
_INSTRUCTION = re.compile(rf"{_EPISODE}\.json", re.IGNORECASE)
_VIDEO = re.compile(rf"{_EPISODE}(?:_(\w+))?\.mp4", re.IGNORECASE)

_Content = TypeVar("_Content")


def role(path: PurePath) -> Role | None:
    if path.name in _TEXT_FILES or (
        path.parent.name in _INSTRUCTION_FOLDERS and _INSTRUCTION.fullmatch(path.name)
    ):
        return Role.TEXT
    return Role.SIDE if path.parent.name in _VIDEO_FOLDERS and _VIDEO.fullmatch(path.name) else None


def lie_in(tree: Tree, folder: Path) -> bool:
    in_folders = (tree.within(folder / name) for name in (*_INSTRUCTION_FOLDERS, *_VIDEO_FOLDERS))
    return any(tree.find(folder / name) for name in _TEXT_FILES) or any(in_folders)


def side_videos(tree: Tree, folders: Sequence[Path]) -> dict[int | None, tuple[File, ...]]:
    videos: dict[int | None, tuple[File, ...]] = {}
    for number, file in _numbered(tree, folders, _VIDEO_FOLDERS, _VIDEO):
        videos[number] = (*videos.get(number, ()), file)
    return videos


def by_camera(videos: Sequence[File], number: int | None) -> dict[str, File]:
    """Those of one episode."""
    matches = ((_VIDEO.fullmatch(video.path.name), video) for video in videos)
    return {match[2] or "cam_head": video for match, video in matches if match and int(match[1]) == number}


def sidecar_number(survey: Survey, numbering: str | None) -> int | None:
    original: int | None = survey.provenance.notes.get(ORIGINAL_NUMBER)
    return original if numbering == BY_SOURCE and original is not None else survey.location.number


def join(tree: Tree, collection: Collection) -> None:
    """Fill in each episode's annotations, and its instruction where the HDF5 holds none."""
    sidecars = _Sidecars(tree, collection)
    numbers = _sidecar_numbers(collection, sidecars)
    tree.fetch(filter(None, map(sidecars.instruction_files.get, numbers.values())))
    joined = (
        _joined(collection, sidecars, each, numbers.get(each.location.number)) for each in collection.episodes
    )
    collection.episodes = [survey for survey in joined if survey]
    collection.notices += _gaps(collection, sidecars, numbers)
    collection.sidecars = list(sidecars.files)


class _Sidecars:
    """Each is looked for in the root, and then among the episodes. An unreadable one counts as empty."""

    def __init__(self, tree: Tree, collection: Collection) -> None:
        self._tree, self._collection = tree, collection
        self.numbering: str | None = collection.parts[0].notes.get(NUMBERING)
        self.files: dict[str, File] = {}  # those of SCENES, SEGMENTS and SEEDS that exist
        self.unreadable: set[str] = set()
        self.scenes = self._load(SCENES, _entries)
        self.segment_counts = self._load(SEGMENTS, _entries)
        self.seeds = self._load(SEEDS, _seeds)
        self.instruction_files = dict(_numbered(tree, collection.folders, _INSTRUCTION_FOLDERS, _INSTRUCTION))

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

    def count_frames(self) -> dict[int, float]:
        """Return the frames that the segments of each entry add up to. A malformed entry is left out."""
        totals = {}
        for number, entries in self.segment_counts.items():
            with suppress(TypeError, ValueError):  # `segments` reports it
                totals[number] = sum(count for _, count in entries)
        return totals

    def instructions(self, number: int) -> dict[str, list[str]]:
        """The `seen` and `unseen` lists."""
        if (file := self.instruction_files.get(number)) is None:
            return {}
        with file.reading() as path:
            content = read_json_value(path)
        try:
            wordings = parse_wordings(content or None)
        except ValueError as error:
            raise DataError(Problem(file.path, str(error))) from error
        return {"seen": list(wordings.seen), "unseen": list(wordings.unseen)}

    def _load(self, name: str, parse: Callable[[Path], dict[int, _Content]]) -> dict[int, _Content]:
        copies = [file for folder in self._collection.folders if (file := self._tree.find(folder / name))]
        self._tree.fetch(copies)
        if not copies:
            return {}
        file, *strays = copies
        self.files[name] = file
        try:
            with file.reading() as path:
                content = parse(path)
        except DataError as error:
            self._collection.label_problems += error.problems
            self.unreadable.add(name)
            return {}
        for stray in strays:
            if not (stray.readable.is_file() and filecmp.cmp(stray.readable, file.readable, shallow=False)):
                cause = f"differs from {file.path}, and nothing shows which of the two is right"
                self._collection.label_problems.append(Problem(stray.path, cause, advice="Move one away."))
                self.unreadable.add(name)
                return {}
        return content


def _is_count(value: float) -> bool:
    return not isinstance(value, bool) and value >= 0 and value % 1 == 0


def _entries(path: Path) -> dict[int, Any]:
    content = read_json(path, dict)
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


def _numbered(
    tree: Tree, roots: Sequence[Path], folders: Sequence[str], pattern: re.Pattern[str]
) -> Iterator[tuple[int, File]]:
    """Those of the first root come last, and so win."""
    for place in (
        place for root in reversed(roots) for folder in folders for place in tree.within(root / folder)
    ):
        if (match := pattern.fullmatch(place.name)) and (file := tree.find(place)):
            yield int(match[1]), file


def _joined(collection: Collection, sidecars: _Sidecars, survey: Survey, number: int | None) -> Survey | None:
    """None where the episode's only instruction cannot be read."""
    if number is None:
        return survey

    def label(read: Callable[[], _Content], default: _Content) -> _Content:
        try:
            return read()
        except DataError as error:
            collection.label_problems += error.problems
            return default

    if not survey.recording.instruction:
        try:
            seen = sidecars.instructions(number).get("seen", [])
        except DataError as error:
            collection.problems += error.problems
            return None
        instruction = next(iter(seen), "")
        survey = replace(survey, recording=replace(survey.recording, instruction=instruction))
        if (size := len(instruction.encode())) > MAX_INSTRUCTION_BYTES:
            cause = f"the instruction holds {size:,} bytes; the limit is {MAX_INSTRUCTION_BYTES:,}"
            collection.problems.append(Problem(sidecars.instruction_files[number].path, cause, "seen"))
            return None
    instructions: dict[str, list[str]] = label(lambda: sidecars.instructions(number), {})
    lists = {split: tuple(instructions.get(split, ())) for split in ("seen", "unseen")}
    paraphrases = join_wordings([survey.recording.paraphrases, Paraphrases(**lists)])
    annotations = Annotations(
        sidecars.seeds.get(number),
        {
            **survey.annotations.scene,
            **{f"instructions_{split}": texts for split, texts in instructions.items()},
            **label(lambda: sidecars.scene(number), {}),
        },
        label(lambda: sidecars.segments(number, survey.recording.length, _max_captures(survey)), []),
    )
    return replace(
        survey, recording=replace(survey.recording, paraphrases=paraphrases), annotations=annotations
    )


def _sidecar_numbers(collection: Collection, sidecars: _Sidecars) -> dict[int | None, int]:
    """By each file's own number, the one that its sidecars go by. An episode without one is not listed."""
    if sidecars.numbering is None and (evidence := _find_renumbering(collection, sidecars)):
        cause = f"the sidecars seem to be numbered otherwise than the episode files: {evidence}"
        advice = (
            "Pass --sidecar-numbers file if they go by the files' names, or --sidecar-numbers source if they "
            "go by each file's source_path. Else give the files their old names."
        )
        collection.label_problems.append(Problem(collection.root, cause, advice=advice))
        return {}
    numbers = {}
    for survey in collection.episodes:
        number = sidecar_number(survey, sidecars.numbering)
        if number is not None:
            numbers[survey.location.number] = number
    uses = Counter(numbers.values())
    for survey in collection.episodes:
        if uses[number := numbers.get(survey.location.number, -1)] > 1:
            cause = f"its sidecars cannot be told apart from another file's: both were episode {number}"
            collection.label_problems.append(Problem(survey.location.file, cause, "source_path"))
    return {own: number for own, number in numbers.items() if uses[number] == 1}


def _find_renumbering(collection: Collection, sidecars: _Sidecars) -> str | None:
    """Return what shows that the sidecars do not go by the numbers of the files, if anything does."""
    has_videos = any(part.side_files for part in collection.parts)
    if not (sidecars.files or sidecars.instruction_files or has_videos):
        return None
    surveys = {each.location.number: each for each in collection.episodes if each.location.number is not None}
    for number, survey in surveys.items():
        original = survey.provenance.notes.get(ORIGINAL_NUMBER)
        if original not in (None, number):
            return f"the source_path of episode {number} names episode {original}"
    for name, entries in ((SCENES, sidecars.scenes), (SEGMENTS, sidecars.segment_counts)):
        # The collector writes the entry before the file, so an interrupted run never leaves both of these.
        missing, orphans = surveys.keys() - entries.keys(), entries.keys() - collection.numbers_found
        if missing and orphans:
            return f"{name} has episode {number_ranges(orphans)} in place of {number_ranges(missing)}"
    return _compare_lengths(surveys, sidecars.count_frames())


def _compare_lengths(surveys: Mapping[int, Survey], totals: Mapping[int, float]) -> str | None:
    """Return an example where every episode that does not fit its own segments fits those of another.

    Segments may also just end early. The longest such episode then fits no entry.
    """

    def fits(survey: Survey, entry: int) -> bool:
        return survey.provenance.captures <= totals[entry] <= _max_captures(survey)

    unfit = [number for number, survey in surveys.items() if number in totals and not fits(survey, number)]
    free = [entry for entry in totals if entry in unfit or entry not in surveys]
    others = [next((entry for entry in free if fits(surveys[number], entry)), None) for number in unfit]
    if not unfit or None in others:
        return None
    return f"episode {unfit[0]} has the length that {SEGMENTS} gives for episode {others[0]}"


def _max_captures(survey: Survey) -> int:
    spare: int = survey.provenance.notes.get(SPARE_CAPTURES, 0)
    return survey.provenance.captures + spare


def _gaps(collection: Collection, sidecars: _Sidecars, numbers: dict[int | None, int]) -> list[str]:
    notices = []
    contents = {SCENES: sidecars.scenes, SEGMENTS: sidecars.segment_counts, SEEDS: sidecars.seeds}
    if absent := [name for name in contents if name not in sidecars.files]:
        notices.append(
            f"{collection.root}: no sidecar {', '.join(absent)}; the analysis tables lack those labels."
        )
    is_whole = len(collection.parts) > 1 and all(own == number for own, number in numbers.items())
    for name, file in sidecars.files.items():
        entries = contents[name]
        is_readable = name not in sidecars.unreadable
        if entries and not numbers and any(each.location.number is None for each in collection.episodes):
            notices.append(f"{file.path}: not used, since the episode's file name holds no number.")
        elif is_readable and (
            missing := [own or 0 for own, number in numbers.items() if number not in entries]
        ):
            notices.append(f"{file.path}: no entry for episode {number_ranges(missing)}.")
        if name != SEEDS and is_whole and (orphans := entries.keys() - collection.numbers_found):
            notices.append(f"{file.path}: no file for its entry on episode {number_ranges(orphans)}.")
    short = [
        survey.location.number or 0
        for survey in collection.episodes
        if survey.annotations.segments and survey.annotations.segments[-1].stop < survey.recording.length
    ]
    if short:
        notices.append(
            f"{collection.root / SEGMENTS}: the segments of episode {number_ranges(short)} end early, "
            "so the last frames stay unlabelled."
        )
    return notices
