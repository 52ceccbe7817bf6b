"""The checks of a folder's files and episodes. Each is small enough to be sent to a worker process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from robomme_data.core import columns
from robomme_data.core.episode import Camera, Schema, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.media.images import FrameError
from robomme_data.pipeline.targets import get_target
from robomme_data.pipeline.verification.contents import EpisodeOrigin, FrameComparison, compare_tables
from robomme_data.pipeline.verification.reading import ConvertedEpisode
from robomme_data.sources.files import File
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.manifest import MANIFEST_FILE
from robomme_data.storage.video_demos import StoredSteps, find_stored_steps

_FILES_PER_CHECK = 8
_TEXT_SUFFIXES = (".md", ".json", ".jsonl")
_TABLE_SUFFIXES = (".arrow", ".parquet")
_TABLE_FOLDERS = ("data", "meta/episodes")  # Other readers load every table that they find in these.


@dataclass
class CheckTally:
    """What one or more checks found, and how many files and frames they looked at."""

    problems: list[Problem] = field(default_factory=list)
    files: int = 0
    frames: int = 0

    def add(self, other: "CheckTally") -> None:
        """Add the result of another check to this one."""
        self.problems += other.problems
        self.files += other.files
        self.frames += other.frames


class WorkerCheck(Protocol):
    """A check that a worker process runs."""

    @property
    def source_files(self) -> Sequence[File]:
        """The source's files that the check reads. They are unpacked or downloaded before it runs."""

    def run(self) -> CheckTally:
        """Run the check. A fault in the data is returned, not raised."""


def plan_checks(folder: Folder, origins: Mapping[int, EpisodeOrigin]) -> Iterator[WorkerCheck]:
    """Yield the checks of one folder. The episodes in `origins` are also compared with their source."""
    files = list(folder.manifest.files.items())
    advice = (
        "Delete this file, and run `robomme-data embed` or `embed(...)` again." if folder.is_features else ""
    )
    for first in range(0, len(files), _FILES_PER_CHECK):
        yield ChecksumCheck(folder.path, dict(files[first : first + _FILES_PER_CHECK]), advice)

    target = get_target(folder.kind)
    if isinstance(target, RowTarget):
        for index, episode in enumerate(folder.info.episodes):
            yield EpisodeCheck(
                folder=folder.path,
                target=target,
                schema=folder.info.features,
                index=index,
                instruction=episode.task,
                steps=find_stored_steps(folder.manifest, episode),
                origin=origins.get(index),
            )


def find_stray_tables(folder: Folder) -> Iterator[Problem]:
    """Yield a problem for each table that the manifest does not list, but that other readers would load."""
    for table_folder in _TABLE_FOLDERS:
        for path in sorted((folder.path / table_folder).glob("*/*")):
            is_table = path.suffix in _TABLE_SUFFIXES and not path.name.startswith(".")
            is_listed = path.relative_to(folder.path).as_posix() in folder.manifest.files
            if is_table and not is_listed:
                cause = f"is not in {MANIFEST_FILE}, and other readers would load it"
                yield Problem(path, cause, advice="Move it away.")


@dataclass(frozen=True)
class ChecksumCheck:
    """A check that some files of a folder exist and have the checksums that the manifest lists."""

    folder: Path
    checksums: Mapping[str, Checksum]
    advice: str
    source_files: Sequence[File] = ()

    def run(self) -> CheckTally:
        problems = []
        for name, expected in self.checksums.items():
            path = self.folder / name
            if not path.is_file():
                problems.append(Problem(path, "missing", advice=self.advice))
            elif Checksum.of_file(path) != expected:
                likely_cause = "edited" if name.endswith(_TEXT_SUFFIXES) else "damaged"
                problems.append(
                    Problem(path, f"its checksum differs: it was {likely_cause}", advice=self.advice)
                )
        return CheckTally(problems, files=len(self.checksums))


@dataclass(frozen=True, kw_only=True)
class EpisodeCheck:
    """A check that an episode's rows are complete and its frames decode, and that both match any `origin`."""

    folder: Path
    target: RowTarget[Any]
    schema: Schema
    index: int
    instruction: str
    steps: StoredSteps
    origin: EpisodeOrigin | None

    @property
    def source_files(self) -> Sequence[File]:
        return self.origin.location.files if self.origin else ()

    def run(self) -> CheckTally:
        tally = CheckTally()
        try:
            episode = ConvertedEpisode(self.target, self.folder, self.index, self.steps)
            episode.require_right_rows(self.instruction)
            with ExitStack() as stack:
                source = None
                if self.origin:
                    source = stack.enter_context(self.origin.location.open_to_verify()).trajectory
                    tally.problems += compare_tables(episode, source, self.schema)
                for camera in self.schema.cameras:
                    tally.add(self._check_camera(episode, camera, source))
        except DataError as error:
            tally.problems += error.problems
        except FrameError as error:  # A depth map does not decode.
            tally.problems.append(Problem(self.folder / self.target.name_table_file(self.index), str(error)))
        return tally

    def _check_camera(
        self, episode: ConvertedEpisode, camera: Camera, source: Trajectory | None
    ) -> CheckTally:
        path = episode.get_frames_path(camera)
        column = columns.image(camera.name)
        comparison = None
        if source and self.origin:
            comparison = FrameComparison(camera, source, self.origin, self.steps.frames.start)

        count = 0
        try:
            for number, frame in enumerate(episode.read_frames(camera)):
                count += 1
                if frame.pixels.shape != camera.shape:
                    cause = f"frame {number} has shape {frame.pixels.shape}, not {camera.shape}"
                    raise DataError(Problem(path, cause, column))
                if comparison:
                    comparison.add(number, frame)
        except DataError as error:
            return CheckTally(list(error.problems), frames=count)

        problems = comparison.list_problems(path) if comparison else []
        if count != len(self.steps.frames):
            problems.append(Problem(path, f"holds {count} frames for {len(self.steps.frames)} rows", column))
        return CheckTally(problems, frames=count)
