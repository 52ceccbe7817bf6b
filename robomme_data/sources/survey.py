"""A quick first look at every episode of a collection, before any long work."""

import hashlib
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.core.annotations import Annotations
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features
from robomme_data.core.trajectory import Trajectory
from robomme_data.media.images import FrameError, read_header
from robomme_data.media.video_reader import VideoReader
from robomme_data.sources.color_evidence import ColorEvidence, compare_with_video
from robomme_data.sources.discovery import Collection, episode_number
from robomme_data.sources.episode import Episode, Location, Provenance
from robomme_data.sources.hdf5 import open_file
from robomme_data.sources.layouts import detect
from robomme_data.sources.sidecars import Sidecars


@dataclass(frozen=True)
class FrameSample:
    """What a camera's first, middle and last frames are like."""

    mean_bytes: float
    is_raw: bool
    any_unmarked: bool


@dataclass
class Survey:
    location: Location
    length: int
    instruction: str
    features: Features
    clocks: Mapping[str, Fraction]
    provenance: Provenance
    file_state: tuple[int, int]
    signature: str  # changes when the recording does
    samples: dict[str, FrameSample]  # by camera
    actions_repeat_state: bool
    color_evidence: ColorEvidence | None = None
    annotations: Annotations = field(default_factory=Annotations)


@dataclass
class CollectionSurvey:
    collection: Collection
    sidecars: Sidecars
    episodes: list[Survey] = field(default_factory=list)  # in numeric order
    numbers_found: set[int] = field(default_factory=set)  # selected or not, readable or not
    problems: list[Problem] = field(default_factory=list)  # each costs an episode
    label_problems: list[Problem] = field(default_factory=list)  # each costs only labels
    notices: list[str] = field(default_factory=list)


def file_state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def survey_collection(collection: Collection, selected: Container[int] | None = None) -> CollectionSurvey:
    result = CollectionSurvey(collection, Sidecars.read(collection.root))
    result.label_problems += result.sidecars.problems

    def wanted(number: int | None) -> bool:
        result.numbers_found.add(number or 0)
        return selected is None or (number or 0) in selected

    for path in collection.files:
        # An episode that is not selected may be damaged, so its file is not even opened.
        if re.match(r"episode[_-]?\d", path.stem, re.IGNORECASE) and not wanted(episode_number(path.stem)):
            continue
        try:
            for outcome in _survey_file(path, wanted, result):
                result.episodes.append(outcome)
        except DataError as error:
            result.problems += error.problems
    _drop_ambiguous_numbers(result)
    result.episodes.sort(key=lambda survey: survey.location.number or 0)
    return result


def _survey_file(
    path: Path, wanted: Callable[[int | None], bool], result: CollectionSurvey
) -> Iterator[Survey]:
    with open_file(path) as file:
        layout, groups = detect(file)
        for group in groups:
            location = Location(path, episode_number(group or path.stem), group)
            if not wanted(location.number):
                continue
            try:
                episode = layout.read(file.child(group))
                survey = _survey_episode(location, episode)
            except DataError as error:
                result.problems += error.problems
                continue
            try:
                survey.annotations = episode.annotations()
            except DataError as error:
                result.label_problems += error.problems
            try:
                _consult_side_videos(survey, episode.trajectory, result.sidecars)
            except DataError as error:
                result.notices.append(f"{error} It was not used to tell the colour order.")
            yield survey


def _survey_episode(location: Location, episode: Episode) -> Survey:
    trajectory, content = episode.trajectory, hashlib.sha256()
    actions_repeat_state = False
    if not episode.provenance.read_by_step:
        tables = trajectory.tables()
        content.update(tables.state.tobytes() + tables.action.tobytes())
        moves = bool(np.ptp(tables.state, axis=0).any())
        actions_repeat_state = moves and np.array_equal(tables.state, tables.action)
    samples = {}
    for camera, series in trajectory.frames.items():
        steps = sorted({0, trajectory.length // 2, trajectory.length - 1})
        frames = [series.read(step, step + 1)[0] for step in steps]
        encoded = [frame for frame in frames if isinstance(frame, bytes)]
        content.update(b"".join(encoded))
        mean_bytes = sum(len(frame) if isinstance(frame, bytes) else frame.size for frame in frames) / len(
            frames
        )
        samples[camera] = FrameSample(mean_bytes, not encoded, any(map(_is_unmarked, encoded)))
    state = file_state(location.file)
    return Survey(
        location,
        trajectory.length,
        trajectory.instruction,
        trajectory.features,
        trajectory.clocks,
        episode.provenance,
        state,
        digest_of(state, location.number, location.group, content.hexdigest()),
        samples,
        actions_repeat_state,
    )


def _is_unmarked(frame: bytes) -> bool:
    try:
        return not read_header(frame).marked
    except FrameError:
        return False  # reported with the episode's other bad frames


def _consult_side_videos(survey: Survey, trajectory: Trajectory, sidecars: Sidecars) -> None:
    videos = {} if survey.location.number is None else sidecars.videos.get(survey.location.number, {})
    for camera in trajectory.frames:
        if camera in videos and survey.color_evidence is None:
            if "video" not in survey.clocks:
                with VideoReader(videos[camera]) as video:
                    survey.clocks = {**survey.clocks, "video": video.rate}
            survey.color_evidence = compare_with_video(
                trajectory.frames[camera], survey.length, videos[camera]
            )


def _drop_ambiguous_numbers(result: CollectionSurvey) -> None:
    """Sidecars are joined on the number, so each episode needs one of its own."""
    by_number: dict[int | None, list[Survey]] = {}
    for survey in result.episodes:
        by_number.setdefault(survey.location.number, []).append(survey)
    if len(result.collection.files) > 1:
        for survey in by_number.pop(None, []):
            advice = "Name it like episode_0000000.hdf5, or move it away."
            result.problems.append(
                Problem(survey.location.file, "no episode number in its name", advice=advice)
            )
    result.episodes = []
    for number, surveys in by_number.items():
        first, *copies = sorted(surveys, key=lambda survey: len(survey.location.file.name))
        result.episodes.append(first)
        cause = f"a second episode {number}, beside {first.location.file.name}"
        result.problems += [Problem(copy.location.file, cause, advice="Move one away.") for copy in copies]
