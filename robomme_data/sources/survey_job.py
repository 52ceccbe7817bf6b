"""Survey one file set: open each episode and keep a small summary of it.

It may run in a worker process. `survey.Surveyor` decides which file sets to survey, and caches the results.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from robomme_data.core import columns
from robomme_data.core.actions import has_actions_equal_to_states
from robomme_data.core.digests import digest_values
from robomme_data.core.episode import (
    FrameSample,
    FrameSeries,
    Recording,
    StoredFrame,
    Tables,
    Trajectory,
    VideoFrame,
)
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.images import is_marked
from robomme_data.sources.source import FileSet, Findings, Location, Source, SourceEpisode, Survey
from robomme_data.storage.manifest import StoredModel

_CONTENT_NUMBER_DIGITS = 13  # These are hexadecimal digits. Any JSON reader keeps their 52 bits exactly.


@dataclass(frozen=True)
class SurveyJob:
    """A request for the survey of one file set.

    Attributes:
        file_set: The files.
        sources: The sources to try in turn. A file's name is only a hint of which source reads it.
        selected: The numbers of the episodes to survey, or None for all.
        key: A digest of everything that the result depends on.
    """

    file_set: FileSet
    sources: tuple[Source, ...]
    selected: frozenset[int] | None
    key: str


class SurveyResult(StoredModel):
    """What a job found. It is cached as JSON.

    Attributes:
        key: The job's key.
        source: The index, among the job's sources, of the one that read the files.
        findings: The surveys and problems.
    """

    key: str
    source: int
    findings: Findings


def survey_file_set(job: SurveyJob) -> SurveyResult:
    """Survey the selected episodes of a file set. Faults go into the result, and are not raised."""
    findings = Findings()
    source_index = 0
    try:
        source_index, locations = _list_episodes(job)
    except DataError as error:
        findings.problems += error.problems
        locations = []

    source = job.sources[source_index]
    for location in locations:
        number = location.number or 0
        findings.numbers_found.add(number)
        if job.selected is not None and number not in job.selected:
            continue
        try:
            with source.open(location) as episode:
                survey = _survey_episode(source, location, episode, findings)
                findings.episodes.append(source.examine(job.file_set, episode, survey, findings.notices))
        except DataError as error:
            findings.problems += error.problems
    return SurveyResult.model_construct(key=job.key, source=source_index, findings=findings)


def _list_episodes(job: SurveyJob) -> tuple[int, list[Location]]:
    """Return the index of the first source that finds episodes in the files, and those episodes."""
    for index, source in enumerate(job.sources):
        if locations := source.list_episodes(job.file_set):
            return index, locations
    raise DataError(job.sources[0].describe_unknown_layout(job.file_set))


def _survey_episode(source: Source, location: Location, episode: SourceEpisode, findings: Findings) -> Survey:
    """Summarise an open episode. Add its notices, and any fault of its annotations, to `findings`."""
    # Opening a file may save the user's unsaved edits to it, so its state is taken only now.
    file_states = tuple(file.state for file in location.files)
    provenance = episode.provenance
    tables = None if provenance.has_slow_tables else episode.trajectory.tables()
    sampled = _sample_cameras(episode.trajectory)
    survey = Survey(
        location=replace(location, notes={}),  # The notes may not be JSON. The surveyor puts them back.
        file_states=file_states,
        recording=_summarize(source, location, episode, tables, sampled),
        provenance=replace(provenance, unreadable={**provenance.unreadable, **sampled.unreadable}),
        color=provenance.color,
    )
    findings.notices += provenance.notices
    try:
        return replace(survey, annotations=episode.annotations())
    except DataError as error:
        findings.label_problems += error.problems
        return survey


@dataclass
class _SampledCameras:
    """A few frames of each camera that can be read, and the faults of the other cameras."""

    frames: dict[str, list[StoredFrame]] = field(default_factory=dict)
    unreadable: dict[str, tuple[Problem, ...]] = field(default_factory=dict)

    def join_bytes(self) -> bytes:
        return b"".join(bytes(frame) for frames in self.frames.values() for frame in frames)


def _sample_cameras(trajectory: Trajectory) -> _SampledCameras:
    sampled = _SampledCameras()
    for camera, series in trajectory.frames.items():
        try:
            sampled.frames[camera] = _read_sample(series, trajectory.length)
        except DataError as error:
            sampled.unreadable[columns.image(camera)] = error.problems
    return sampled


def _read_sample(series: FrameSeries, length: int) -> list[StoredFrame]:
    """Read the first, middle and last frames. Of a video, read only the first."""
    steps = [0] if series.in_order else sorted({0, length // 2, length - 1})
    return [series.read(step, step + 1)[0] for step in steps]


def _summarize(
    source: Source,
    location: Location,
    episode: SourceEpisode,
    tables: Tables | None,
    sampled: _SampledCameras,
) -> Recording:
    trajectory = episode.trajectory
    frame_bytes = sampled.join_bytes()
    table_bytes = b"" if tables is None else tables.state.tobytes() + tables.action.tobytes()
    frame_digest = hashlib.sha256(frame_bytes).hexdigest()
    content_digest = hashlib.sha256(table_bytes + frame_bytes).hexdigest()
    number = location.number
    if source.numbers_are_seeds:
        # The recording's number orders a policy folder, and a seed must not do that.
        number = int(content_digest[:_CONTENT_NUMBER_DIGITS], 16)
    return Recording(
        number=number,
        length=trajectory.length,
        instruction=trajectory.instruction,
        schema=trajectory.schema.with_cameras(sampled.frames),
        clocks=trajectory.clocks,
        pairing=episode.provenance.pairing,
        signature=digest_values(number, trajectory.length, content_digest),
        frame_signature=digest_values(trajectory.length, frame_digest)[:16],
        samples={camera: _describe_frames(frames) for camera, frames in sampled.frames.items()},
        actions_repeat_state=tables is not None and has_actions_equal_to_states(tables),
        paraphrases=trajectory.paraphrases,
    )


def _describe_frames(frames: Sequence[StoredFrame]) -> FrameSample:
    first = frames[0]
    if isinstance(first, VideoFrame):
        return FrameSample(
            len(first.jpeg()), is_raw=False, any_unmarked=True, any_marked=False, is_video=True
        )
    markers = {is_marked(frame) for frame in frames if isinstance(frame, bytes)}
    return FrameSample(
        mean_bytes=sum(len(bytes(frame)) for frame in frames) / len(frames),
        is_raw=not markers,
        any_unmarked=False in markers,
        any_marked=True in markers,
    )
