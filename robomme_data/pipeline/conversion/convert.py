"""`convert`: plan, encode each episode, finish the folders."""

import errno
import logging
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.options import with_keywords
from robomme_data.core.processes import Progress, no_progress, usable_cores
from robomme_data.pipeline.conversion import preflight
from robomme_data.pipeline.conversion.encoding import DatasetRun, Encoder
from robomme_data.pipeline.conversion.engines import Engine, LocalEngine
from robomme_data.pipeline.conversion.finalize import install_folders, stage_folders
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import Options, Share, as_path
from robomme_data.pipeline.conversion.plan import Plan, Planning, make_plans
from robomme_data.pipeline.conversion.questions import open_questions
from robomme_data.pipeline.conversion.replacing import overwrite_problems, planned_losses, staged_losses
from robomme_data.pipeline.conversion.selection import discover_selected
from robomme_data.pipeline.conversion.slurm import SlurmEngine
from robomme_data.pipeline.conversion.workspace import (
    PRIVATE_FOLDER,
    Receipt,
    Workspace,
    claim,
    shared_blind_key,
)
from robomme_data.sources.discovery import Discovery, open_tree
from robomme_data.sources.source import Part
from robomme_data.sources.survey import Surveyor, parts_at_once
from robomme_data.sources.tree import Tree
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.finding import remember

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class ConvertedDataset:
    name: str
    folders: dict[str, Path]  # by kind, such as "arrow", "lerobot" and "analysis"
    sizes: dict[str, int]  # bytes, by kind
    episodes: int
    rows: int
    cameras: list[str]
    encoded_episodes: int  # the others were reused from an earlier run
    color_rules: list[str]


@dataclass(frozen=True)
class Conversion:
    datasets: list[ConvertedDataset]  # none for a `shard`, which leaves finalizing to a plain run
    skipped: list[str]  # what `skip_bad` left out, and why
    notices: list[str]
    images: int  # encoded by this run
    seconds: float


@with_keywords(Options)
def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Conversion:
    """Convert episodes into dataset folders. Run it again to resume or to update.

    Notices are logged as warnings. Raises `DataError` for bad files and `UsageError` for bad arguments.

    Args:
        source: A collection or a LeRobot dataset, a tree of them, an archive, an episode file or `hf://...`.
        out: The folder that gets NAME/, NAME_lerobot/ and NAME_analysis/.
        executor: Runs the episodes, in place of `workers` local processes.
        progress: Is called with the images done and their total.
    """
    started, options = monotonic(), Options(**flags)
    authorship, engine = Authorship.read(options.card, options.license), _engine(options, executor)
    out = as_path("out", out).absolute()
    _refuse(preflight.misplaced_output(as_path("source", source), out))

    with _explained_write_errors(out), open_tree(source, out / PRIVATE_FOLDER, options.reader) as tree:
        if options.overwrite:
            _distrust_readers(tree)
        surveyor = Surveyor(tree, out / PRIVATE_FOLDER, options.workers, executor)
        encoder = Encoder(out, engine, tree.unpacker, progress or no_progress)
        run = _Run(tree, out, options, authorship, surveyor, encoder)
        planning, datasets = run.convert()
    if not (datasets or options.shard) or (planning.all_problems and not options.skip_bad):
        raise DataError(*planning.all_problems)
    skipped = [str(problem) for problem in planning.all_problems]
    for line in skipped:
        _log.warning("skipped: %s", line)
    return Conversion(datasets, skipped, run.notices, encoder.images, monotonic() - started)


def _distrust_readers(tree: Tree) -> None:
    """Make a user's `Reader` read its source again. Its version misses the modules that it imports."""
    for source in tree.names.sources:
        if source.version:
            source.version += uuid.uuid4().hex


def _engine(options: Options, executor: Executor | None) -> Engine:
    if options.engine == "local":
        return LocalEngine(options.workers or usable_cores(), executor)
    if executor is not None:
        raise UsageError("pass either an executor or engine='slurm'")
    return SlurmEngine.of(options)


@dataclass
class _Run:
    tree: Tree
    out: Path
    options: Options
    authorship: Authorship
    surveyor: Surveyor
    encoder: Encoder
    notices: list[str] = field(default_factory=list)  # those logged so far

    def convert(self) -> tuple[Planning, list[ConvertedDataset]]:
        found = discover_selected(self.tree, self.options)
        _refuse(preflight.misplaced_output(self.tree.source, self.out, found.collections))
        if self.options.shard is None:
            self._encode_while_unpacked(found)
        planning = make_plans(found, self.options, self.surveyor, self.out)
        _refuse(self._early_problems(planning))
        with self._claimed(planning.plans) as runs:
            for plan in planning.plans:
                plan.notices += preflight.target_cautions(plan, plan.options)
            self._log_new(planning)
            self.encoder.encode(runs, self.options.shard or Share())
            datasets = [] if self.options.shard else self._finish(runs)
        self._log_new(planning)
        return planning, datasets

    def _log_new(self, planning: Planning) -> None:
        """Each notice once, as early as it is known."""
        for notice in planning.all_notices:
            if notice not in self.notices:
                self.notices.append(notice)
                _log.warning("%s", notice)

    def _early_problems(self, planning: Planning) -> Iterator[Problem]:
        for plan in planning.plans:
            obstacles = self._obstacles(plan)
            yield from obstacles
            if not obstacles and (self.options.skip_bad or not plan.problems):
                yield from planned_losses(plan)
        # A bad archive is told at the end: all the rest can be encoded while it is downloaded again.
        blocking = set(planning.all_problems) - set(self.tree.unpacker.problems)
        if not planning.plans or (blocking and not self.options.skip_bad):
            yield from planning.all_problems
            yield from preflight.frame_problems(planning.plans, self.tree.unpacker, videos=False)

    def _obstacles(self, plan: Plan) -> list[Problem]:
        workspace = Workspace(self.out, plan.name)
        return [
            *open_questions(plan, self.tree.unpacker, workspace.root / "color-orders.png"),
            *overwrite_problems(plan, OutputFolders(workspace)),
            *preflight.target_problems(plan, plan.options),
        ]

    def _encode_while_unpacked(self, found: Discovery) -> None:
        """Plan and encode each piece of self-contained archives by itself, so that none is unpacked twice.

        The plan of the whole then finds their receipts, provided that their dataset's name is certain.
        """
        options = self.options
        tasks = Counter(None if options.task_spec else each.task_paths[0].task for each in found.collections)
        parts = [
            (each, part)
            for each in found.collections
            if each.source.self_contained and (options.merge or tasks[each.task_paths[0].task] == 1)
            for part in each.parts
            if part.files[0].packed_state and not self.surveyor.has_met(part)
        ]
        if len(parts) < 2 or (options.name and len(found.collections) > 1):
            return
        width, bytes_left = parts_at_once([part for _, part in parts], self.encoder.width), _size(parts)
        for piece in self.tree.unpacker.pieces(parts, lambda each: each[1].files, width):
            collections = [
                each.only([part for own, part in piece.ready if own is each]) for each in found.collections
            ]
            ready = Discovery([each for each in collections if each.parts], [], [])
            plans = make_plans(ready, options, self.surveyor, self.out, is_whole=False).plans
            _refuse(problem for plan in plans for problem in self._obstacles(plan))
            if plans:
                with self._claimed(plans) as runs:
                    self.encoder.encode(runs, Share(), share_of_rest=_size(piece.ready) / bytes_left)
            bytes_left -= _size([*piece.ready, *(each for each, _ in piece.failed)])

    @contextmanager
    def _claimed(self, plans: Sequence[Plan]) -> Iterator[list[DatasetRun]]:
        options, runs = self.options, []
        with ExitStack() as stack:
            for plan in plans:
                workspace = Workspace(
                    self.out,
                    plan.name,
                    f"{options.shard.index}-of-{options.shard.count}" if options.shard else "all",
                )
                stack.enter_context(claim(workspace))
                workspace.prepare()
                stack.callback(workspace.clear_scratch)
                runs.append(DatasetRun(plan, workspace, plan.options))
                if options.blind:
                    preferred = options.blind_key or plan.earlier.provenance.get("blind_key")
                    plan.blind(shared_blind_key(workspace, preferred))
            self.surveyor.remember()
            yield runs

    def _finish(self, runs: Sequence[DatasetRun]) -> list[ConvertedDataset]:
        """Stage every dataset before any is installed, so that a refusal changes nothing."""
        ready = []
        for run in runs:
            if receipts := self._final_receipts(run):
                _refuse(planned_losses(run.plan, receipts))
                staged = stage_folders(run, receipts, self.authorship)
                _refuse(staged_losses(run.plan, staged, run.folders))
                ready.append((run, receipts, staged))
        return [self._install(*each) for each in ready]

    def _final_receipts(self, run: DatasetRun) -> list[Receipt]:
        """Return none where faults stand in the way. The encoded episodes then wait for the next run."""
        plan, skip_bad = run.plan, self.options.skip_bad
        if not plan.episodes or (plan.problems and not skip_bad):
            return []
        receipts = run.final_receipts()
        plan.label_problems += [
            problem for each in receipts if each.labels for problem in each.labels.problems
        ]
        return [] if plan.label_problems and not skip_bad else receipts

    def _install(self, run: DatasetRun, receipts: Sequence[Receipt], staged: Dataset) -> ConvertedDataset:
        plan, folders = run.plan, staged.folders
        install_folders(run, receipts, staged)
        try:
            remember(self.out / plan.name)
        except OSError as error:
            plan.notices.append(f"{plan.name}: could not be remembered ({error}), so load it by its folder.")
        info = folders[0].info
        return ConvertedDataset(
            plan.name,
            {folder.kind: folder.path for folder in folders},
            {folder.kind: folder.size for folder in folders},
            len(info.episodes),
            info.rows,
            info.features.camera_names,
            self.encoder.episodes_encoded(run),
            sorted({f"{episode.color_rule} ({episode.color_order})" for episode in info.episodes}),
        )


def _size(parts: Iterable[tuple[object, Part]]) -> int:
    return sum(file.size for _, part in parts for file in part.files)


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(dict.fromkeys(problems)):
        raise DataError(*found)


@contextmanager
def _explained_write_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # the sources turn their own into DataError
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        advice = f"{'Free some disk space' if is_full else 'Fix that'}, then run the same command to resume."
        raise DataError(Problem(out, f"cannot write the output ({reason})", advice=advice)) from error
