"""`verify`: whether converted folders are whole, and whether they say what their source says."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robomme_data.auditing.analysis import Analysis
from robomme_data.core import columns
from robomme_data.core.episode import Camera, Schema, Trajectory
from robomme_data.core.errors import DataError, Problem, whole_number
from robomme_data.core.files import Checksum
from robomme_data.core.media.images import FrameError
from robomme_data.core.processes import Progress, no_progress, process_pool, usable_cores
from robomme_data.pipeline.conversion.options import as_path
from robomme_data.pipeline.conversion.workspace import PRIVATE_FOLDER
from robomme_data.pipeline.targets import target_of
from robomme_data.pipeline.verification.answers import StepLabelTask, label_problems
from robomme_data.pipeline.verification.contents import (
    EpisodeReader,
    FrameComparison,
    SourceEpisode,
    table_problems,
)
from robomme_data.pipeline.verification.matching import index_source
from robomme_data.sources.custom import Reader
from robomme_data.sources.discovery import open_tree
from robomme_data.sources.files import File
from robomme_data.sources.source import Location
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.sources.unpacking import Piece
from robomme_data.storage.dataset import Dataset, Folder, datasets_of, folders_in, not_an_output
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.manifest import MANIFEST_FILE, EpisodeInfo
from robomme_data.storage.video_demos import StoredSteps, find_stored_steps

_FILES_PER_TASK = 8
_SWEPT_FOLDERS = ("data", "meta/episodes")  # readers take every table in these for rows


@dataclass(frozen=True)
class Verification:
    folders: list[Path]
    files: int  # whose checksum was taken
    frames: int  # decoded
    compared_with_source: bool
    problems: list[Problem]
    of_other_sources: list[Path]  # the folders that were checked, but not compared with the source

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(
    out: str | os.PathLike[str],
    source: str | os.PathLike[str] | None = None,
    *,
    reader: Reader | str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check every checksum and decode every frame. What is wrong is returned in `problems`, not raised.

    Args:
        out: An output folder, or one dataset folder in it.
        source: Also compare tables, pixels and labels with this source, as `convert` takes it.
            Folders that came from another source are not compared, and are listed in `of_other_sources`.
        reader: The reader of your own with which that source was converted.
        workers: Processes. The default is one a core.
        executor: Runs the checks, in place of those processes.
        progress: Is called with the checks done and their total.
    """
    workers = usable_cores() if workers is None else whole_number("--workers", workers)
    progress = progress or no_progress
    if not (folders := folders_in(out := as_path("out", out))):
        raise not_an_output(out)
    datasets = {folder.path: dataset for dataset in datasets_of(folders) for folder in dataset.folders}
    problems = [problem for folder in folders for problem in datasets[folder.path].problems_of(folder)]
    finished = [folder for folder in folders if folder.manifest.finished]
    private = folders[0].path.parent / PRIVATE_FOLDER  # its disk had room for a piece of the source before
    with ExitStack() as stack:
        compared = _Comparison()
        tree = None
        if source:
            scratch = private if os.access(private, os.W_OK) else None
            tree = stack.enter_context(open_tree(source, scratch, reader))
            surveyor = Surveyor(tree, private, workers, executor)
            compared = _compare_with(tree, surveyor, [(each, datasets[each.path]) for each in finished])
        problems += compared.problems
        tasks: list[_Task] = [*compared.label_tasks]
        for folder in finished:
            problems += _stray_files(folder)
            tasks += _tasks(folder, compared.sources.get(folder.path, {}))

        pieces = tree.unpacker.pieces(tasks, _source_files, workers) if tree else [Piece(tasks, [])]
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
    problems = list(dict.fromkeys(problems))
    return Verification(paths, files, frames, source is not None, problems, compared.of_other_sources)


@dataclass
class _Comparison:
    """What a first look at the source gives."""

    sources: dict[Path, Mapping[int, SourceEpisode]] = field(default_factory=dict)  # by folder and episode
    label_tasks: list[StepLabelTask] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    of_other_sources: list[Path] = field(default_factory=list)


def _compare_with(tree: Tree, surveyor: Surveyor, folders: Sequence[tuple[Folder, Dataset]]) -> _Comparison:
    """Find each folder's source episodes, and what differs without reading a frame."""
    found = _Comparison()
    analyses: dict[Path, Analysis] = {}
    pairs = []
    for folder, dataset in folders:
        if (answers := dataset.answers) is None:
            cause = "cannot be compared with a source, since its analysis folder is not beside it"
            found.problems.append(Problem(folder.path, cause))
        elif not dataset.is_stale(folder):
            try:
                answers.require_finished()
                analysis = analyses.get(answers.path) or Analysis(answers)
                _ = analysis.episodes, analysis.provenance
                pairs.append((folder, analyses.setdefault(answers.path, analysis)))
            except DataError as error:
                found.problems += error.problems
    indexes = index_source(tree, list(analyses.values()), surveyor)
    for folder, analysis in pairs:
        if (index := indexes.get(analysis.folder.path)) is None:
            found.of_other_sources.append(folder.path)
        elif isinstance(target_of(folder.kind), RowTarget):
            found.sources[folder.path], mismatches = index.match(folder, analysis)
            found.problems += mismatches
    for path, index in indexes.items():
        surveys = index.origins(analyses[path])
        found.problems += index.episode_problems(analyses[path])
        with suppress(DataError, OSError):  # a damaged table fails its checksum
            found.problems += label_problems(analyses[path], surveys)
        found.label_tasks += [
            StepLabelTask(path, episode, survey.location)
            for episode, survey in enumerate(surveys)
            if survey and survey.provenance.has_step_labels
        ]
    found.problems += tree.unpacker.problems
    return found


def _source_files(task: "_Task") -> Sequence[File]:
    return task.location.files if task.location else ()


def _tasks(folder: Folder, sources: Mapping[int, SourceEpisode]) -> Iterator["_Task"]:
    files, target = list(folder.manifest.files.items()), target_of(folder.kind)
    advice = (
        "Run `robomme-data embed` or `embed(...)` again, without this file." if folder.is_features else ""
    )
    for first in range(0, len(files), _FILES_PER_TASK):
        yield _ChecksumTask(folder.path, files[first : first + _FILES_PER_TASK], advice)
    if isinstance(target, RowTarget):
        for index, info in enumerate(folder.info.episodes):
            held = find_stored_steps(folder.manifest, info)
            yield _EpisodeTask(
                folder.path, target, folder.info.features, index, info, held, sources.get(index)
            )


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
    advice: str
    location: None = None  # it reads no source

    def __call__(self) -> tuple[int, list[Problem]]:
        problems = []
        for name, expected in self.files:
            path = self.folder / name
            if not path.is_file():
                problems.append(Problem(path, "missing", advice=self.advice))
            elif Checksum.of_file(path) != expected:
                fate = "edited" if name.endswith((".md", ".json", ".jsonl")) else "damaged"
                problems.append(Problem(path, f"its checksum differs: it was {fate}", advice=self.advice))
        return 0, problems


@dataclass(frozen=True)
class _EpisodeTask:
    folder: Path
    target: RowTarget[Any]
    features: Schema
    index: int
    info: EpisodeInfo
    held: StoredSteps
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
                reader = EpisodeReader(self.target, self.folder, self.index, self.held)
                self._require_own_rows(reader)
                trajectory = None
                if self.source:
                    trajectory = stack.enter_context(self.source.location.open_to_verify()).trajectory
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
        reader.require_own_rows()
        own_task = [self.info.task]
        if reader.has_frames_inside and reader.column(columns.TASK).unique().to_pylist() != own_task:
            raise DataError(Problem(reader.table_path, "is not the episode's instruction", columns.TASK))

    def _check_camera(
        self, reader: EpisodeReader, camera: Camera, source: Trajectory | None
    ) -> tuple[int, list[Problem]]:
        steps = self.held.frames
        comparison = (
            FrameComparison(camera, source, self.source, steps.start) if source and self.source else None
        )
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
        if count != len(steps):
            problems.append(Problem(path, f"holds {count} frames for {len(steps)} rows", key))
        return count, problems


_Task = _ChecksumTask | _EpisodeTask | StepLabelTask
