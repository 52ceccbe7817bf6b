"""Whether converted folders are whole, and whether they say what their source says."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robomme_data.checks.against_source import FrameComparison, SourceEpisode, table_problems
from robomme_data.checks.readers import READERS, EpisodeReader, ShardReader
from robomme_data.checks.source_matching import SourceIndex
from robomme_data.core import columns
from robomme_data.core.digests import Checksum
from robomme_data.core.errors import DataError, Problem, require_count
from robomme_data.core.features import Camera, Features
from robomme_data.core.manifest import CARD_FILE, MANIFEST_FILE, EpisodeInfo, require_finished
from robomme_data.core.processes import process_pool
from robomme_data.core.progress import Progress, no_progress
from robomme_data.core.trajectory import Trajectory
from robomme_data.loaders.locate import Folder, folders_in, not_an_output
from robomme_data.media.images import FrameError
from robomme_data.sources.layouts import open_episode

_FILES_PER_TASK = 8
_SWEPT_FOLDERS = ("data", "meta/episodes")  # readers take every table in these for rows


@dataclass(frozen=True)
class Verification:
    folders: list[Path]
    files: int  # whose checksum was taken
    frames: int  # decoded
    compared_with_source: bool
    problems: list[Problem]


def verify(
    path: Path,
    source: Path | None = None,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> Verification:
    """Check one folder of ours, or all of them in an output folder."""
    require_count("--workers", 1 if workers is None else workers)
    folders = folders_in(path)
    if not folders:
        raise not_an_output(path)
    sources = SourceIndex(source) if source else None
    problems: list[Problem] = []
    tasks: list[_ChecksumTask | _EpisodeTask] = []
    for folder in folders:
        problems += _folder_problems(folder, folders)
        if folder.manifest.finished:
            matched, mismatches = _source_episodes(folder, sources)
            problems += [*_stray_files(folder), *mismatches]
            tasks += _tasks(folder, matched)

    frames = 0
    with process_pool(workers, executor) as pool:
        progress(0, len(tasks))
        for done, future in enumerate([pool.submit(task) for task in tasks], 1):
            decoded, found = future.result()
            frames += decoded
            problems += found
            progress(done, len(tasks))
    files = sum(len(task.files) for task in tasks if isinstance(task, _ChecksumTask))
    paths = [folder.path for folder in folders]
    return Verification(paths, files, frames, source is not None, list(dict.fromkeys(problems)))


def _folder_problems(folder: Folder, among: Sequence[Folder]) -> Sequence[Problem]:
    first_sibling = next(other for other in among if other.info.name == folder.info.name)
    try:
        require_finished(folder.path, folder.manifest)
        first_sibling.require_same_recordings(folder)
    except DataError as error:
        return error.problems
    return ()


def _source_episodes(
    folder: Folder, sources: SourceIndex | None
) -> tuple[Mapping[int, SourceEpisode], Sequence[Problem]]:
    try:
        return sources.match(folder) if sources and folder.manifest.kind in READERS else ({}, ())
    except DataError as error:
        return {}, error.problems


def _tasks(folder: Folder, sources: Mapping[int, SourceEpisode]) -> Iterator["_ChecksumTask | _EpisodeTask"]:
    files, kind = list(folder.manifest.files.items()), folder.manifest.kind
    for first in range(0, len(files), _FILES_PER_TASK):
        yield _ChecksumTask(folder.path, files[first : first + _FILES_PER_TASK])
    for index, info in enumerate(folder.info.episodes if kind in READERS else ()):
        yield _EpisodeTask(folder.path, kind, folder.info.features, index, info, sources.get(index))


def _stray_files(folder: Folder) -> Iterator[Problem]:
    for path in sorted(path for swept in _SWEPT_FOLDERS for path in (folder.path / swept).glob("*/*")):
        is_table = path.suffix in (".arrow", ".parquet") and not path.name.startswith(".")
        if is_table and path.relative_to(folder.path).as_posix() not in folder.manifest.files:
            yield Problem(
                path, f"is not in {MANIFEST_FILE}, and other readers would load it", advice="Move it away."
            )


@dataclass(frozen=True)
class _ChecksumTask:
    folder: Path
    files: Sequence[tuple[str, Checksum]]

    def __call__(self) -> tuple[int, list[Problem]]:
        problems = []
        for name, expected in self.files:
            path = self.folder / name
            if not path.is_file():
                problems.append(Problem(path, "missing"))
            elif Checksum.of_file(path) != expected:
                fate = "edited" if name == CARD_FILE else "damaged"
                problems.append(Problem(path, f"its checksum differs: it was {fate}"))
        return 0, problems


@dataclass(frozen=True)
class _EpisodeTask:
    folder: Path
    kind: str
    features: Features
    index: int
    info: EpisodeInfo
    source: SourceEpisode | None

    def __call__(self) -> tuple[int, list[Problem]]:
        """The frames decoded, and the problems found."""
        decoded = 0
        problems: list[Problem] = []
        try:
            with ExitStack() as stack:
                reader = READERS[self.kind](self.folder, self.index)
                self._require_own_rows(reader)
                trajectory = None
                if self.source:
                    trajectory = stack.enter_context(open_episode(self.source.location)).trajectory
                    problems += table_problems(reader, trajectory, self.features)
                for camera in self.features.cameras:
                    count, found = self._check_camera(reader, camera, trajectory)
                    decoded += count
                    problems += found
        except DataError as error:
            problems += error.problems
        except FrameError as error:
            problems.append(Problem(reader.table_path, str(error)))
        return decoded, problems

    def _require_own_rows(self, reader: EpisodeReader) -> None:
        rows = range(self.info.length)
        if len(reader.table) != len(rows):
            raise DataError(Problem(reader.table_path, f"holds {len(reader.table)} rows, not {len(rows)}"))
        for name, expected in ((columns.FRAME_INDEX, np.array(rows)), (columns.EPISODE_INDEX, self.index)):
            if (reader.numbers(name, rows)[:, 0] != expected).any():
                raise DataError(
                    Problem(reader.table_path, f"does not count the rows of episode {self.index}", name)
                )
        own_task = [self.info.task]
        if isinstance(reader, ShardReader) and reader.column(columns.TASK).unique().to_pylist() != own_task:
            raise DataError(Problem(reader.table_path, "is not the episode's instruction", columns.TASK))

    def _check_camera(
        self, reader: EpisodeReader, camera: Camera, source: Trajectory | None
    ) -> tuple[int, list[Problem]]:
        comparison = FrameComparison(camera, source, self.source) if source and self.source else None
        path, key, count = reader.frames_path(camera), columns.image(camera.name), 0
        try:
            for count, (image, pixels) in enumerate(reader.frames(camera), 1):
                if pixels.shape != camera.shape:
                    cause = f"frame {count - 1} has shape {pixels.shape}, not {camera.shape}"
                    return count, [Problem(path, cause, key)]
                if comparison:
                    comparison.add(count - 1, image, pixels)
        except DataError as error:
            return count, list(error.problems)
        problems = comparison.problems(path) if comparison else []
        if count != self.info.length:
            problems.append(Problem(path, f"holds {count} frames for {self.info.length} rows", key))
        return count, problems
