"""A quick first look at every episode of one file, before any long work."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from robomme_data.core import columns
from robomme_data.core.annotations import Annotations
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features
from robomme_data.core.trajectory import FrameSeries, StoredFrame, Trajectory
from robomme_data.media.images import FrameError, read_header
from robomme_data.media.video_reader import VideoReader
from robomme_data.sources.color_evidence import ColorEvidence, compare_with_video
from robomme_data.sources.episode import Episode, Location, Provenance
from robomme_data.sources.files import File, FileState, episode_number
from robomme_data.sources.hdf5 import open_file
from robomme_data.sources.layouts import detect

_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class FrameSample:
    """What a camera's first, middle and last frames are like."""

    mean_bytes: float
    is_raw: bool
    any_unmarked: bool
    any_marked: bool

    @classmethod
    def of(cls, frames: Sequence[StoredFrame]) -> "FrameSample":
        encoded = [frame for frame in frames if isinstance(frame, bytes)]
        size = sum(memoryview(frame).nbytes for frame in frames)
        marks = set(map(_is_marked, encoded))
        return cls(size / len(frames), not encoded, False in marks, True in marks)


@dataclass(frozen=True)
class Survey:
    location: Location
    length: int
    instruction: str
    features: Features
    clocks: Mapping[str, Fraction]
    provenance: Provenance
    file_state: FileState
    signature: str  # of a sample of the recording: where it differs, the recording does
    samples: dict[str, FrameSample]  # by camera
    actions_repeat_state: bool
    has_marked_frames: bool = False  # exact where it decides the colour order, else by the samples
    color_evidence: ColorEvidence | None = None
    annotations: Annotations = field(default_factory=Annotations)


@dataclass
class Findings:
    episodes: list[Survey] = field(default_factory=list)
    numbers_found: set[int] = field(default_factory=set)  # selected or not, readable or not
    problems: list[Problem] = field(default_factory=list)  # each costs an episode
    label_problems: list[Problem] = field(default_factory=list)  # each costs only labels
    notices: list[str] = field(default_factory=list)

    def extend(self, other: "Findings") -> None:
        self.episodes += other.episodes
        self.numbers_found |= other.numbers_found
        self.problems += other.problems
        self.label_problems += other.label_problems
        self.notices += other.notices


@dataclass(frozen=True)
class SourceFile:
    """All that a survey depends on, as a value that any executor can take."""

    file: File
    side_videos: Mapping[int | None, Mapping[str, File]]  # that may be its own, by episode and camera
    is_renumbered: bool
    selected: frozenset[int] | None  # the episodes wanted of it

    @property
    def videos(self) -> list[File]:
        return [video for by_camera in self.side_videos.values() for video in by_camera.values()]

    def survey(self) -> Findings:
        found = Findings()
        try:
            with self.file.reading() as path, open_file(path) as file:
                state = self.file.state  # only now, since opening writes out a caller's unsaved edits
                assert state
                layout, groups = detect(file)
                for group in groups:
                    location = Location(self.file.path, episode_number(group or self.file.path.stem), group)
                    found.numbers_found.add(location.number or 0)
                    if self.selected is not None and (location.number or 0) not in self.selected:
                        continue
                    try:
                        self._add(found, location, state, layout.read(file.child(group)))
                    except DataError as error:
                        found.problems += self.file.named(error.problems)
        except DataError as error:
            found.problems += error.problems
        return found

    def _add(self, found: Findings, location: Location, state: FileState, episode: Episode) -> None:
        survey, trajectory = _survey_episode(location, state, episode), episode.trajectory
        unreadable = {column: self.file.named(each) for column, each in survey.provenance.unreadable.items()}
        survey = replace(survey, provenance=replace(survey.provenance, unreadable=unreadable))
        try:
            survey = replace(survey, annotations=episode.annotations())
        except DataError as error:
            found.label_problems += self.file.named(error.problems)
        number = survey.provenance.sidecar_number(location, is_renumbered=self.is_renumbered)
        videos = self.side_videos.get(number, {})
        for camera in survey.samples:
            if camera in videos and survey.color_evidence is None:
                try:
                    with videos[camera].reading():
                        survey = _with_side_video(survey, trajectory, camera, videos[camera])
                except DataError as error:
                    found.notices.append(f"{error} It was not used to tell the colour order.")
        if not (survey.has_marked_frames or survey.provenance.signed or survey.color_evidence):
            encoded = (
                trajectory.frames[camera] for camera, each in survey.samples.items() if not each.is_raw
            )
            marked = any(_holds_a_marked_frame(series, survey.length) for series in encoded)
            survey = replace(survey, has_marked_frames=marked)
        found.episodes.append(survey)


Surveyor = Callable[[Sequence[SourceFile]], Iterable[Findings]]  # one for each file, in order


def _survey_episode(location: Location, state: FileState, episode: Episode) -> Survey:
    trajectory, content = episode.trajectory, hashlib.sha256()
    actions_repeat_state = False
    if not episode.provenance.read_by_step:
        tables = trajectory.tables()
        content.update(tables.state.tobytes() + tables.action.tobytes())
        moves = bool(np.ptp(tables.state, axis=0).any())
        actions_repeat_state = moves and np.array_equal(tables.state, tables.action)
    samples, steps = {}, sorted({0, trajectory.length // 2, trajectory.length - 1})
    unreadable = dict(episode.provenance.unreadable)
    for camera, series in trajectory.frames.items():
        try:
            frames = [series.read(step, step + 1)[0] for step in steps]
        except DataError as error:
            unreadable[columns.image(camera)] = error.problems
            continue
        content.update(b"".join(map(bytes, frames)))
        samples[camera] = FrameSample.of(frames)
    is_whole = len(samples) == len(trajectory.frames)
    return Survey(
        location,
        trajectory.length,
        trajectory.instruction,
        trajectory.features if is_whole else trajectory.features.with_cameras(samples),
        trajectory.clocks,
        replace(episode.provenance, unreadable=unreadable),
        state,
        digest_of(location.number, trajectory.length, content.hexdigest()),
        samples,
        actions_repeat_state,
        any(sample.any_marked for sample in samples.values()),
    )


def _is_marked(frame: bytes) -> bool | None:
    try:
        return read_header(frame).marked
    except FrameError:
        return None  # reported with the episode's other bad frames


def _holds_a_marked_frame(series: FrameSeries, length: int) -> bool:
    with suppress(DataError):  # reported if the camera is converted
        for start in range(0, length, _ROWS_AT_ONCE):
            if any(
                _is_marked(bytes(frame)) for frame in series.read(start, min(start + _ROWS_AT_ONCE, length))
            ):
                return True
    return False


def _with_side_video(survey: Survey, trajectory: Trajectory, camera: str, video: File) -> Survey:
    clocks = dict(survey.clocks)
    if "video" not in clocks:
        with VideoReader(video.readable) as reader:
            clocks["video"] = reader.rate
    evidence = compare_with_video(trajectory.frames[camera], survey.length, video.readable)
    return replace(survey, clocks=clocks, color_evidence=evidence and replace(evidence, video=video.path))
