"""The `verify` function, which plans the checks of converted folders and runs them on worker processes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.errors import DataError, Problem, as_path, as_whole_number
from robomme_data.core.processes import Progress, count_usable_cores, no_progress, open_process_pool
from robomme_data.pipeline.conversion.workspace import PRIVATE_FOLDER
from robomme_data.pipeline.targets import get_target
from robomme_data.pipeline.verification.checks import CheckTally, WorkerCheck, find_stray_tables, plan_checks
from robomme_data.pipeline.verification.contents import EpisodeOrigin
from robomme_data.pipeline.verification.labels import StepLabelCheck, compare_episode_labels
from robomme_data.pipeline.verification.matching import SourceIndex, index_source
from robomme_data.sources.custom import Reader
from robomme_data.sources.discovery import open_tree
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.sources.unpacking import UnpackedBatch
from robomme_data.storage.dataset import (
    Dataset,
    Folder,
    find_folders,
    group_into_datasets,
    make_not_an_output_error,
)
from robomme_data.storage.formats.target import RowTarget


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        folders: The folders that were checked.
        files: The number of files whose checksum was checked.
        frames: The number of frames that were decoded.
        compared_with_source: Whether a source was given.
        problems: A `Problem` for each fault.
        of_other_sources: The folders that came from another source. They were checked, but not compared.
    """

    folders: list[Path]
    files: int
    frames: int
    compared_with_source: bool
    problems: list[Problem]
    of_other_sources: list[Path]

    @property
    def ok(self) -> bool:
        """Whether no fault was found."""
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
    """Check every checksum and decode every frame of converted folders.

    Args:
        out: An output folder, or one converted folder.
        source: A source as `convert` takes it. Tables, pixels and labels are then compared with it. Folders
            that came from another source are not compared, and are listed in `of_other_sources`.
        reader: Your own reader, if the source was converted with one.
        workers: The number of processes. The default is one for each core.
        executor: An executor that runs the checks in place of those processes.
        progress: A function that is called with the number of finished checks and their total.

    Returns:
        A `Verification`. Faults in the data are not raised, so look at its `ok` and `problems`.
    """
    workers = count_usable_cores() if workers is None else as_whole_number("--workers", workers)
    out = as_path("out", out)
    folders = find_folders(out)
    if not folders:
        raise make_not_an_output_error(out)

    plan = _VerificationPlan(folders)
    with ExitStack() as stack:
        if source:
            # The conversion unpacked archives in this folder, so its disk is likely to have room again.
            private = folders[0].path.parent / PRIVATE_FOLDER
            scratch = private if os.access(private, os.W_OK) else None
            tree = stack.enter_context(open_tree(source, scratch, reader))
            plan.match_source(tree, Surveyor(tree, private, workers, executor))
            checks = plan.list_checks()
            batches = tree.unpacker.unpack_in_batches(checks, lambda check: check.source_files, workers)
        else:
            checks = plan.list_checks()
            batches = iter([UnpackedBatch(checks, [])])
        pool = stack.enter_context(open_process_pool(workers, executor))
        tally = _run_checks(batches, len(checks), pool, progress or no_progress)

    return Verification(
        folders=[folder.path for folder in folders],
        files=tally.files,
        frames=tally.frames,
        compared_with_source=source is not None,
        problems=list(dict.fromkeys([*plan.problems, *tally.problems])),
        of_other_sources=plan.of_other_sources,
    )


def _run_checks(
    batches: Iterable[UnpackedBatch[WorkerCheck]], total: int, pool: Executor, progress: Progress
) -> CheckTally:
    """Run the checks in groups. A group's source files are on disk only until the next group is unpacked."""
    tally = CheckTally()
    done = 0
    progress(done, total)
    for unpacked in batches:
        for _, unpacking_problems in unpacked.failed:
            tally.problems += unpacking_problems
            done += 1
            progress(done, total)
        futures = [pool.submit(check.run) for check in unpacked.ready]
        for future in futures:
            tally.add(future.result())
            done += 1
            progress(done, total)
    return tally


class _VerificationPlan:
    """The checks to send to the workers, and the problems that show without reading a frame."""

    def __init__(self, folders: Sequence[Folder]) -> None:
        self.problems: list[Problem] = []
        self.of_other_sources: list[Path] = []
        self._finished = [folder for folder in folders if folder.manifest.finished]
        self._label_checks: list[WorkerCheck] = []
        # The keys of these three are the paths of folders.
        self._datasets: dict[Path, Dataset] = {}
        self._analyses: dict[Path, Analysis] = {}
        self._origins: dict[Path, Mapping[int, EpisodeOrigin]] = {}

        for dataset in group_into_datasets(folders):
            for folder in dataset.folders:
                self._datasets[folder.path] = dataset
        for folder in folders:
            self.problems += self._datasets[folder.path].list_folder_problems(folder)
        for folder in self._finished:
            self.problems += find_stray_tables(folder)

    def list_checks(self) -> list[WorkerCheck]:
        """Return the checks. They compare with the source only if `match_source` was called before."""
        checks = self._label_checks.copy()
        for folder in self._finished:
            checks += plan_checks(folder, self._origins.get(folder.path, {}))
        return checks

    def match_source(self, tree: Tree, surveyor: Surveyor) -> None:
        """Find each episode's origin in the source, so that the checks compare the two."""
        analysis_of = {folder.path: self._open_analysis(folder) for folder in self._finished}
        indexes = index_source(tree, list(self._analyses.values()), surveyor)
        for folder in self._finished:
            analysis = analysis_of[folder.path]
            if analysis is None:
                continue
            index = indexes.get(analysis.folder.path)
            if index is None:
                self.of_other_sources.append(folder.path)
            elif isinstance(get_target(folder.kind), RowTarget):
                self._origins[folder.path], mismatches = index.match_episodes(folder, analysis)
                self.problems += mismatches
        for path, index in indexes.items():
            self._compare_labels(self._analyses[path], index)
        self.problems += tree.unpacker.problems

    def _open_analysis(self, folder: Folder) -> Analysis | None:
        """Return the analysis that tells where a folder's episodes came from, or None if none can."""
        dataset = self._datasets[folder.path]
        answers = dataset.answers
        if answers is None:
            cause = "cannot be compared with a source, since its analysis folder is not beside it"
            self.problems.append(Problem(folder.path, cause))
            return None
        if dataset.is_stale(folder):  # This is among the problems already.
            return None
        if answers.path not in self._analyses:
            try:
                answers.require_finished()
                analysis = Analysis(answers)
                _ = analysis.episodes, analysis.provenance  # Reading them now reports any damage here.
            except DataError as error:
                self.problems += error.problems
                return None
            self._analyses[answers.path] = analysis
        return self._analyses[answers.path]

    def _compare_labels(self, analysis: Analysis, index: SourceIndex) -> None:
        surveys = index.find_surveys(analysis)
        self.problems += index.find_unmatched_episodes(analysis)
        with suppress(DataError, OSError, pa.ArrowException):  # A damaged table is reported by its checksum.
            self.problems += compare_episode_labels(analysis, surveys)
        for episode, survey in enumerate(surveys):
            if survey and survey.provenance.has_step_labels:
                self._label_checks.append(StepLabelCheck(analysis.folder.path, episode, survey.location))
