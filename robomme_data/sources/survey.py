"""A quick first look at every episode of one file, before any long work."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.core.annotations import Annotations
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features
from robomme_data.core.trajectory import StoredFrame, Trajectory
from robomme_data.media.images import FrameError, read_header
from robomme_data.media.video_reader import VideoReader
from robomme_data.sources.color_evidence import ColorEvidence, compare_with_video
from robomme_data.sources.discovery import episode_number
from robomme_data.sources.episode import Episode, Location, Provenance
from robomme_data.sources.file_state import FileState
from robomme_data.sources.hdf5 import open_file
from robomme_data.sources.layouts import detect


@dataclass(frozen=True)
class FrameSample:
    """What a camera's first, middle and last frames are like."""

    mean_bytes: float
    is_raw: bool
    any_unmarked: bool

    @classmethod
    def of(cls, frames: Sequence[StoredFrame]) -> "FrameSample":
        encoded = [frame for frame in frames if isinstance(frame, bytes)]
        size = sum(memoryview(frame).nbytes for frame in frames)
        return cls(size / len(frames), not encoded, any(map(_is_unmarked, encoded)))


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

    path: Path
    side_videos: Mapping[str, Path]  # by camera
    selected: frozenset[int] | None  # the episodes wanted of it

    def survey(self) -> Findings:
        found, state = Findings(), FileState.of(self.path)
        try:
            with open_file(self.path) as file:
                assert state
                layout, groups = detect(file)
                for group in groups:
                    location = Location(self.path, episode_number(group or self.path.stem), group)
                    found.numbers_found.add(location.number or 0)
                    if self.selected is not None and (location.number or 0) not in self.selected:
                        continue
                    try:
                        self._add(found, location, state, layout.read(file.child(group)))
                    except DataError as error:
                        found.problems += error.problems
        except DataError as error:
            found.problems += error.problems
        return found

    def _add(self, found: Findings, location: Location, state: FileState, episode: Episode) -> None:
        survey = _survey_episode(location, state, episode)
        try:
            survey = replace(survey, annotations=episode.annotations())
        except DataError as error:
            found.label_problems += error.problems
        for camera in episode.trajectory.frames:
            if camera in self.side_videos and survey.color_evidence is None:
                try:
                    survey = _with_side_video(survey, episode.trajectory, camera, self.side_videos[camera])
                except DataError as error:
                    found.notices.append(f"{error} It was not used to tell the colour order.")
        found.episodes.append(survey)


Surveyor = Callable[[Sequence[SourceFile]], Iterable[Findings]]  # one for each file, in order


def survey_one_by_one(files: Sequence[SourceFile]) -> Iterable[Findings]:
    return map(SourceFile.survey, files)


def _survey_episode(location: Location, state: FileState, episode: Episode) -> Survey:
    trajectory, content = episode.trajectory, hashlib.sha256()
    actions_repeat_state = False
    if not episode.provenance.read_by_step:
        tables = trajectory.tables()
        content.update(tables.state.tobytes() + tables.action.tobytes())
        moves = bool(np.ptp(tables.state, axis=0).any())
        actions_repeat_state = moves and np.array_equal(tables.state, tables.action)
    samples, steps = {}, sorted({0, trajectory.length // 2, trajectory.length - 1})
    for camera, series in trajectory.frames.items():
        frames = [series.read(step, step + 1)[0] for step in steps]
        content.update(b"".join(map(bytes, frames)))
        samples[camera] = FrameSample.of(frames)
    return Survey(
        location,
        trajectory.length,
        trajectory.instruction,
        trajectory.features,
        trajectory.clocks,
        episode.provenance,
        state,
        digest_of(location.number, trajectory.length, content.hexdigest()),
        samples,
        actions_repeat_state,
    )


def _is_unmarked(frame: bytes) -> bool:
    try:
        return not read_header(frame).marked
    except FrameError:
        return False  # reported with the episode's other bad frames


def _with_side_video(survey: Survey, trajectory: Trajectory, camera: str, video: Path) -> Survey:
    clocks = dict(survey.clocks)
    if "video" not in clocks:
        with VideoReader(video) as reader:
            clocks["video"] = reader.rate
    evidence = compare_with_video(trajectory.frames[camera], survey.length, video)
    return replace(survey, clocks=clocks, color_evidence=evidence)
