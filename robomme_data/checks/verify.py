"""Whether converted folders are whole, and whether they say what their source says."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robomme_data.analysis.analysis import Analysis
from robomme_data.checks.against_source import FrameComparison, SourceEpisode, table_problems
from robomme_data.checks.answers import StepLabelTask, label_problems
from robomme_data.checks.readers import READERS, EpisodeReader, ShardReader
from robomme_data.checks.source_matching import SourceIndex, analysis_beside
from robomme_data.conversion.surveyor import RememberingSurveyor
from robomme_data.conversion.workspace import PRIVATE_FOLDER
from robomme_data.core import columns
from robomme_data.core.digests import Checksum
from robomme_data.core.errors import DataError, Problem, whole_number
from robomme_data.core.features import Camera, Features
from robomme_data.core.manifest import ANALYSIS, MANIFEST_FILE, EpisodeInfo, require_finished
from robomme_data.core.processes import process_pool, usable_cores
from robomme_data.core.progress import Progress, no_progress
from robomme_data.core.trajectory import Trajectory
from robomme_data.loaders.locate import Folder, folders_in, not_an_output, sibling_of
from robomme_data.media.images import FrameError
from robomme_data.sources.episode import Location
from robomme_data.sources.layouts import open_episode
from robomme_data.sources.tree import Tree, open_tree
from robomme_data.sources.unpacking import Piece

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
    source: str | Path | None = None,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> Verification:
    """Check one folder of ours, or all of them in an output folder."""
    workers = usable_cores() if workers is None else whole_number("--workers", workers)
    folders = folders_in(path)
    if not folders:
        raise not_an_output(path)
    problems = [problem for folder in folders for problem in _folder_problems(folder, folders)]
    finished = [folder for folder in folders if folder.manifest.finished]
    private = folders[0].path.parent / PRIVATE_FOLDER  # its disk had room for a piece of the source before
    with ExitStack() as stack:
        sources: dict[Path, Mapping[int, SourceEpisode]] = {}
        tasks: list[_Task] = []
        tree = None
        if source:
            tree = stack.enter_context(open_tree(source, private if os.access(private, os.W_OK) else None))
            surveyor = RememberingSurveyor(tree.unpacker, private, workers, executor)
            sources, label_tasks, mismatches = _compare_with(tree, surveyor, finished)
            tasks += label_tasks
            problems += mismatches
        for folder in finished:
            problems += _stray_files(folder)
            tasks += _tasks(folder, sources.get(folder.path, {}))

        pieces = tree.unpacker.pieces(tasks, _source_file, workers) if tree else [Piece(tasks, [])]
        pool = stack.enter_context(process_pool(workers, executor))
        frames = done = 0
        progress(done, len(tasks))
        for piece in pieces:
            problems += [problem for _, faults in piece.failed for problem in faults]
            done += len(piece.failed)
            for future in [pool.submit(task) for task in piece.ready]:
                decoded, found = future.result()
                frames, done = frames + decoded, done + 1
                problems += found
                progress(done, len(tasks))
    files = sum(len(task.files) for task in tasks if isinstance(task, _ChecksumTask))
    paths = [folder.path for folder in folders]
    return Verification(paths, files, frames, source is not None, list(dict.fromkeys(problems)))


def _folder_problems(folder: Folder, among: Sequence[Folder]) -> Sequence[Problem]:
    """Even a folder that is verified alone is compared with its analysis folder, which is never stale."""
    namesakes = [other for other in among if other.info.name == folder.info.name]
    newest = next((other for other in namesakes if other.manifest.kind == ANALYSIS), namesakes[0])
    try:
        require_finished(folder.path, folder.manifest)
        folder.require_same_recordings(newest)
        if len(among) == 1:
            sibling_of(folder, ANALYSIS)
    except DataError as error:
        return error.problems
    return ()


def _compare_with(
    tree: Tree, surveyor: RememberingSurveyor, folders: Sequence[Folder]
) -> tuple[dict[Path, Mapping[int, SourceEpisode]], list[StepLabelTask], list[Problem]]:
    """Each folder's source episodes, the step labels to compare, and what differs at first sight."""
    problems: list[Problem] = []
    analyses: dict[Path, Analysis] = {}
    pairs = []
    for folder in folders:
        try:
            analysis = analysis_beside(folder)
            analysis = analyses.get(analysis.folder.path, analysis)
            _ = analysis.episodes, analysis.provenance
        except DataError as error:
            problems += error.problems
            continue
        pairs.append((folder, analyses.setdefault(analysis.folder.path, analysis)))
    index = SourceIndex(tree, list(analyses.values()), surveyor)
    sources: dict[Path, Mapping[int, SourceEpisode]] = {}
    for folder, analysis in pairs:
        if folder.manifest.kind in READERS:
            sources[folder.path], mismatches = index.match(folder, analysis)
            problems += mismatches
    tasks = []
    for path, analysis in analyses.items():
        surveys = index.surveys(analysis)
        problems += index.episode_problems(analysis)
        with suppress(DataError, OSError):  # a damaged table fails its checksum
            problems += label_problems(analysis, surveys)
        tasks += [
            StepLabelTask(path, episode, survey.location)
            for episode, survey in enumerate(surveys)
            if survey and survey.provenance.read_by_step
        ]
    return sources, tasks, problems + tree.unpacker.problems


def _source_file(task: "_Task") -> Path:
    return task.location.file if task.location else Path()


def _tasks(folder: Folder, sources: Mapping[int, SourceEpisode]) -> Iterator["_Task"]:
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
    location: None = None  # it reads no source

    def __call__(self) -> tuple[int, list[Problem]]:
        problems = []
        for name, expected in self.files:
            path = self.folder / name
            if not path.is_file():
                problems.append(Problem(path, "missing"))
            elif Checksum.of_file(path) != expected:
                fate = "edited" if name.endswith((".md", ".json", ".jsonl")) else "damaged"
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

    @property
    def location(self) -> Location | None:
        return self.source.location if self.source else None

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


_Task = _ChecksumTask | _EpisodeTask | StepLabelTask
