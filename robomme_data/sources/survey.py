"""A quick first look at every episode: on every core, and not again while its files stay as they are."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from robomme_data.core import columns
from robomme_data.core.digests import digest_of
from robomme_data.core.episode import FrameSample, Recording, StoredFrame, VideoFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION, write_atomically
from robomme_data.core.media.images import is_marked
from robomme_data.core.processes import process_pool, usable_cores
from robomme_data.sources.source import Collection, Episode, Findings, Location, Part, Source, Survey
from robomme_data.sources.tree import Tree
from robomme_data.storage.manifest import Record

_PARTS_WORTH_A_WORKER = 100  # fewer are surveyed sooner than it starts
_BYTES_WORTH_A_WORKER = 2 << 30  # a survey may look at every frame, or at a hundred episodes in one file
_PARTS_PER_TASK = 16

_Value = TypeVar("_Value")
_Name = tuple[Path, int | None]  # of a part: its first file, which others may share, and its number


class _Result(Record):
    key: str  # a digest of all that the findings rest on
    source: int  # which of the task's sources read the files
    findings: Findings


@dataclass(frozen=True)
class _Task:
    part: Part
    sources: tuple[Source, ...]  # a name is only a hint, so all with the same suffixes are tried in turn
    selected: frozenset[int] | None
    key: str

    def __call__(self) -> _Result:
        found = Findings()
        try:
            for position, source in enumerate(self.sources):
                if locations := source.episodes_in(self.part):
                    self._survey(source, locations, found)
                    return _Result.model_construct(key=self.key, source=position, findings=found)
            found.problems.append(self.sources[0].unknown_layout(self.part))
        except DataError as error:
            found.problems += error.problems
        return _Result.model_construct(key=self.key, source=0, findings=found)

    def _survey(self, source: Source, locations: Sequence[Location], found: Findings) -> None:
        for location in locations:
            found.numbers_found.add(location.number or 0)
            if self.selected is None or (location.number or 0) in self.selected:
                try:
                    with source.open(location) as episode:
                        survey = _survey_episode(location, episode, found)
                        found.episodes.append(source.examine(self.part, episode, survey, found.notices))
                except DataError as error:
                    found.problems += error.problems


def _survey_episode(location: Location, episode: Episode, found: Findings) -> Survey:
    trajectory, provenance, content = episode.trajectory, episode.provenance, hashlib.sha256()
    states = tuple(file.state for file in location.files)  # only now: opening writes out unsaved edits
    actions_repeat_state = False
    if not provenance.has_slow_tables:
        tables = trajectory.tables()
        content.update(tables.state.tobytes() + tables.action.tobytes())
        moves = bool(np.ptp(tables.state, axis=0).any())
        actions_repeat_state = moves and np.array_equal(tables.state, tables.action)
    samples, unreadable, frame_content = {}, dict(provenance.unreadable), hashlib.sha256()
    for camera, series in trajectory.frames.items():
        try:
            steps = [0] if series.in_order else sorted({0, trajectory.length // 2, trajectory.length - 1})
            frames = [series.read(step, step + 1)[0] for step in steps]
        except DataError as error:
            unreadable[columns.image(camera)] = error.problems
            continue
        sampled = b"".join(map(bytes, frames))
        content.update(sampled)
        frame_content.update(sampled)
        samples[camera] = _sample(frames)
    recording = Recording(
        location.number,
        trajectory.length,
        trajectory.instruction,
        trajectory.features.with_cameras(samples),
        trajectory.clocks,
        provenance.pairing,
        digest_of(location.number, trajectory.length, content.hexdigest()),
        digest_of(trajectory.length, frame_content.hexdigest())[:16],
        samples,
        actions_repeat_state,
        trajectory.paraphrases,
    )
    found.notices += provenance.notices
    provenance = replace(provenance, unreadable=unreadable)
    survey = Survey(replace(location, notes={}), states, recording, provenance, provenance.color)
    try:
        return replace(survey, annotations=episode.annotations())
    except DataError as error:
        found.label_problems += error.problems
        return survey


def _sample(frames: Sequence[StoredFrame]) -> FrameSample:
    if isinstance(frames[0], VideoFrame):
        return FrameSample(
            len(frames[0].jpeg()), is_raw=False, any_unmarked=True, any_marked=False, is_video=True
        )
    marks = {is_marked(frame) for frame in frames if isinstance(frame, bytes)}
    size = sum(len(bytes(frame)) for frame in frames)
    return FrameSample(size / len(frames), not marks, False in marks, True in marks)


class Surveyor:
    """Finds earlier surveys in `private`. Only `remember` adds to them, so a refused run leaves no trace."""

    def __init__(
        self,
        tree: Tree,
        private: Path | None = None,
        workers: int | None = 1,
        executor: Executor | None = None,
    ) -> None:
        self._tree = tree
        self._folder = private and private / ".surveys"  # no dataset's name starts with a dot
        self._workers, self._executor = workers or usable_cores(), executor
        self._new: dict[_Name, _Result] = {}
        self._latest: Survey | None = None

    def survey(self, collections: Sequence[Collection], selected: frozenset[int] | None) -> None:
        """Fill in each collection's findings, with its episodes in numeric order.

        An episode that is not selected may be damaged, so a file named after it is not even opened.
        """
        wanted = []
        for collection in collections:
            collection.numbers_found |= {part.number for part in collection.parts if part.number is not None}
            wanted += [
                (collection, part)
                for part in collection.parts
                if selected is None or part.number is None or part.number in selected
            ]
        self._tree.fetch(file for _, part in wanted for file in (*part.files, *part.side_files))
        tasks = [
            _task(collection.source, self._tree.names.sources, part, selected) for collection, part in wanted
        ]
        for (collection, _), task, result in zip(wanted, tasks, self._results(tasks), strict=True):
            collection.extend(replace(result.findings, episodes=list(self._attached(task, result))))
        for collection in collections:
            _drop_second_episodes(collection)
            if collection.episodes:
                collection.episodes[0].location.source.complete(self._tree, collection)

    def has_met(self, part: Part) -> bool:
        """Whether an earlier run surveyed this part, whatever it held then."""
        return bool((path := self._path_for(_name_of(part))) and path.exists())

    def remember(self) -> None:
        for name, result in list(self._new.items()):
            if (path := self._path_for(name)) and not _may_be_a_passing_fault(name[0], result.findings):
                with suppress(ValueError):  # a path that is not Unicode is simply surveyed again
                    write_atomically(path, self._new.pop(name).model_dump_json().encode())

    def _results(self, tasks: Sequence[_Task]) -> list[_Result]:
        known = {task.key: result for task in tasks if (result := self._recall(task))}
        unknown, unpacker = [task for task in tasks if task.key not in known], self._tree.unpacker
        unpacker.unpack(file for task in unknown for file in task.part.side_files)
        width = parts_at_once([task.part for task in unknown], self._workers)
        for piece in unpacker.pieces(unknown, lambda task: task.part.files, width):
            for task, problems in piece.failed:
                known[task.key] = _Result(key=task.key, source=0, findings=Findings(problems=list(problems)))
            for task, result in zip(piece.ready, self._run(piece.ready), strict=True):
                known[task.key] = self._new[_name_of(task.part)] = self._compact(result)
        return [known[task.key] for task in tasks]

    def _recall(self, task: _Task) -> _Result | None:
        name = _name_of(task.part)
        result = self._new.get(name)
        if result is None and (path := self._path_for(name)):
            with suppress(OSError, ValueError):
                result = self._compact(_Result.model_validate_json(path.read_bytes()))
        return result if result and result.key == task.key else None

    def _path_for(self, name: _Name) -> Path | None:
        return self._folder and self._folder / f"{digest_of(name)[:32]}.json"

    def _run(self, tasks: Sequence[_Task]) -> Iterator[_Result]:
        size = sum({task.part.files[0].path: task.part.files[0].size for task in tasks}.values())
        worth = max(len(tasks) // _PARTS_WORTH_A_WORKER, size // _BYTES_WORTH_A_WORKER)
        workers = min(self._workers, len(tasks), worth)
        if workers < 2:
            yield from map(_Task.__call__, tasks)
            return
        with process_pool(workers, self._executor) as pool:
            together = _PARTS_PER_TASK if len(tasks) >= workers * _PARTS_WORTH_A_WORKER else 1
            yield from pool.map(_Task.__call__, tasks, chunksize=together)

    def _attached(self, task: _Task, result: _Result) -> Iterator[Survey]:
        """A survey may come from an earlier run, whose copies of the files lay elsewhere."""
        files = {file.path: file for file in task.part.files}
        for survey in result.findings.episodes:
            current = tuple(files[file.path] for file in survey.location.files)
            location = replace(
                survey.location, files=current, source=task.sources[result.source], notes=task.part.notes
            )
            yield replace(survey, location=location)

    def _compact(self, result: _Result) -> _Result:
        """Episodes mostly have the same features and fields, and one copy of those keeps memory flat."""
        for position, survey in enumerate(result.findings.episodes):
            earlier = self._latest or survey
            features = _shared(survey.recording.features, earlier.recording.features)
            fields = _shared(survey.provenance.fields, earlier.provenance.fields)
            result.findings.episodes[position] = self._latest = replace(
                survey,
                recording=replace(survey.recording, features=features),
                provenance=replace(survey.provenance, fields=fields),
            )
        return result


def _name_of(part: Part) -> _Name:
    return part.files[0].path, part.number


def parts_at_once(parts: Sequence[Part], workers: int) -> int:
    """How many to unpack together. A part of many episodes is work enough, and may be huge."""
    return workers if all(part.number is not None for part in parts) else 1


def _task(source: Source, sources: Sequence[Source], part: Part, selected: frozenset[int] | None) -> _Task:
    others = (other for other in sources if other is not source and other.suffixes == source.suffixes)
    selected = selected if part.number is None else None
    states = [(file.path, file.state) for file in (*part.files, *part.side_files)]
    return _Task(
        part,
        (source, *others),
        selected,
        digest_of(ENCODING_VERSION, source.version, states, part.notes, selected and sorted(selected)),
    )


def _may_be_a_passing_fault(file: Path, found: Findings) -> bool:
    """Such a survey is not kept. One of a packed file is too costly to repeat for a lesser fault."""
    is_lesser = found.notices or any(survey.provenance.unreadable for survey in found.episodes)
    return bool(found.problems or found.label_problems or (is_lesser and file.exists()))


def _drop_second_episodes(collection: Collection) -> None:
    """Of those with one number, the one with the shortest file name stays."""
    first: dict[int, Path] = {}
    surveys, collection.episodes = collection.episodes, []
    for survey in sorted(surveys, key=lambda each: (each.location.number or 0, len(each.location.file.name))):
        number, file = survey.location.number, survey.location.file
        if number in first:
            cause = f"a second episode {number}, beside {first[number].name}"
            collection.problems.append(Problem(file, cause, advice="Move one away."))
            continue
        collection.episodes.append(survey)
        first |= {} if number is None else {number: file}


def _shared(own: _Value, earlier: _Value) -> _Value:
    return earlier if own == earlier else own
