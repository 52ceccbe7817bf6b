"""The steps of one conversion, in order: plan, refuse, encode, stage and install."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.notices import merge_notices
from robomme_data.pipeline.conversion import preflight
from robomme_data.pipeline.conversion.dataset_run import DatasetRun
from robomme_data.pipeline.conversion.finalize import install_folders, stage_folders
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.plan import Plan, Planning, make_plans
from robomme_data.pipeline.conversion.questions import find_open_questions
from robomme_data.pipeline.conversion.receipts import EpisodeReceipt
from robomme_data.pipeline.conversion.replacing import (
    find_overwrite_problems,
    find_planned_losses,
    find_staged_losses,
)
from robomme_data.pipeline.conversion.scheduler import Scheduler
from robomme_data.pipeline.conversion.selection import discover_selected
from robomme_data.pipeline.conversion.staged_progress import StagedProgress
from robomme_data.pipeline.conversion.workspace import Workspace, claim_workspace
from robomme_data.pipeline.share import Share
from robomme_data.sources.discovery import Discovery
from robomme_data.sources.source import Collection, FileSet
from robomme_data.sources.survey import Surveyor, choose_unpacking_batch_size
from robomme_data.sources.tree import Tree
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.names import remember

_log = logging.getLogger("robomme_data")


@dataclass(frozen=True)
class ConvertedDataset:
    """One dataset that `convert` wrote or updated.

    Attributes:
        name: The dataset's name.
        folders: The path of each folder by its kind, such as "arrow", "lerobot" or "analysis".
        sizes: The bytes in each folder, by its kind.
        episodes: The number of episodes.
        rows: The number of rows in all episodes.
        cameras: The names of the cameras.
        encoded_episodes: How many episodes this run encoded. The others came from an earlier run.
        color_rules: How the colour order was decided, as in "marker (rgb)".
    """

    name: str
    folders: dict[str, Path]
    sizes: dict[str, int]
    episodes: int
    rows: int
    cameras: list[str]
    encoded_episodes: int
    color_rules: list[str]


class _PackedFileSet(NamedTuple):
    """Episode files that are still inside an archive, and their collection."""

    collection: Collection
    file_set: FileSet


@dataclass
class Converter:
    """One call of `convert`. `notices` collects what it has logged."""

    tree: Tree
    out: Path
    options: ConversionOptions
    authorship: Authorship
    surveyor: Surveyor
    scheduler: Scheduler
    progress: StagedProgress
    notices: list[str] = field(default_factory=list)

    def convert(self) -> tuple[list[ConvertedDataset], list[Problem]]:
        """Return the datasets that were finished, and the problems of bad episodes and labels."""
        discovery = discover_selected(self.tree, self.options)
        preflight.require_output_apart(self.out, self.tree.source, discovery.collections)
        if self.options.shard is None:
            self._encode_while_unpacking(discovery)
        planning = make_plans(discovery, self.options, self.surveyor, self.out)
        _refuse(self._find_early_problems(planning))
        with self._start_runs(planning.plans) as runs:
            for plan in planning.plans:
                plan.notices += preflight.list_early_notices(plan)
            self._log_new_notices(planning)
            self.scheduler.encode(runs, self.options.shard or Share(), self.progress.start_stage(1))
            self.progress.finish()
            datasets = [] if self.options.shard else self._finish(runs)
        self._log_new_notices(planning)
        return datasets, planning.all_problems

    def _log_new_notices(self, planning: Planning) -> None:
        new_notices = [notice for notice in planning.all_notices if notice not in self.notices]
        self.notices += new_notices
        for notice in merge_notices(new_notices):
            _log.warning("%s", notice)

    def _find_early_problems(self, planning: Planning) -> Iterator[Problem]:
        """Yield every reason to stop before anything is encoded."""
        for plan in planning.plans:
            obstacles = self._find_obstacles(plan)
            yield from obstacles
            could_be_installed = not obstacles and (self.options.skip_bad or not plan.problems)
            if could_be_installed:
                yield from find_planned_losses(plan)
        # A bad archive is reported at the end, so that the rest is encoded while it is downloaded again.
        blocking = set(planning.all_problems) - set(self.tree.unpacker.problems)
        if not planning.plans or (blocking and not self.options.skip_bad):
            yield from planning.all_problems
            yield from preflight.find_frame_problems(planning.plans, self.tree.unpacker, videos=False)

    def _find_obstacles(self, plan: Plan) -> list[Problem]:
        """Return the problems that `--skip-bad` cannot skip."""
        workspace = Workspace(self.out, plan.name)
        return [
            *find_open_questions(plan, self.tree.unpacker, workspace.root / "color-orders.png"),
            *find_overwrite_problems(plan, OutputFolders(workspace)),
            *preflight.find_target_problems(plan),
        ]

    def _encode_while_unpacking(self, discovery: Discovery) -> None:
        """Plan and encode archived episodes a few at a time, so that none has to be unpacked twice.

        The plan of the whole source later finds the receipts of these episodes.
        """
        packed = self._find_packed_file_sets(discovery)
        name_is_ambiguous = self.options.name and len(discovery.collections) > 1
        if len(packed) < 2 or name_is_ambiguous:
            return
        batch_size = choose_unpacking_batch_size(
            [item.file_set for item in packed], self.scheduler.parallel_jobs
        )
        bytes_left = _count_bytes(packed)
        later_bytes = self._count_new_bytes(discovery) - bytes_left  # These are encoded after the archives.
        for batch in self.tree.unpacker.unpack_in_batches(
            packed, lambda item: item.file_set.files, batch_size
        ):
            unpacked = _narrow_discovery(discovery, batch.ready)
            plans = make_plans(unpacked, self.options, self.surveyor, self.out, is_whole=False).plans
            _refuse(problem for plan in plans for problem in self._find_obstacles(plan))
            batch_bytes = _count_bytes(batch.ready)
            if plans:
                progress = self.progress.start_stage(batch_bytes / (bytes_left + later_bytes))
                with self._start_runs(plans) as runs:
                    self.scheduler.encode(runs, Share(), progress, fraction=batch_bytes / bytes_left)
            bytes_left -= batch_bytes + _count_bytes(item for item, _ in batch.failed)

    def _count_new_bytes(self, discovery: Discovery) -> int:
        """Return the size of the episode files that no earlier run has surveyed."""
        size = 0
        for collection in discovery.collections:
            for file_set in collection.file_sets:
                if not self.surveyor.has_surveyed(file_set):
                    size += sum(file.size for file in file_set.files)
        return size

    def _find_packed_file_sets(self, discovery: Discovery) -> list[_PackedFileSet]:
        """Return the new archived file sets that can be encoded alone, under a name that is certain."""
        collections_of_task = Counter(collection.task_paths[0].task for collection in discovery.collections)
        packed = []
        for collection in discovery.collections:
            # Collections of one task get longer names, so that they differ. A task spec renames every task.
            is_only_one_of_task = collections_of_task[collection.task_paths[0].task] == 1
            has_certain_name = self.options.merge or (is_only_one_of_task and not self.options.task_spec)
            if not (collection.source.is_self_contained and has_certain_name):
                continue
            for file_set in collection.file_sets:
                if file_set.files[0].packed_state and not self.surveyor.has_surveyed(file_set):
                    packed.append(_PackedFileSet(collection, file_set))
        return packed

    @contextmanager
    def _start_runs(self, plans: Sequence[Plan]) -> Iterator[list[DatasetRun]]:
        """Claim the workspace of each plan, and put the episodes into their final order."""
        runs = []
        with ExitStack() as stack:
            for plan in plans:
                workspace = stack.enter_context(claim_workspace(self.out, plan.name, self.options.shard))
                runs.append(DatasetRun(plan, workspace))
                if self.options.blind:
                    known_key = self.options.blind_key or plan.earlier.provenance.get("blind_key")
                    plan.blind(workspace.settle_blind_key(known_key))
            self.surveyor.remember()
            yield runs

    def _finish(self, runs: Sequence[DatasetRun]) -> list[ConvertedDataset]:
        """Stage every dataset before any is installed, so that a refusal changes nothing."""
        ready = []
        for run in runs:
            receipts = self._collect_receipts(run)
            if not receipts:
                continue
            _refuse(find_planned_losses(run.plan, receipts))
            staged = stage_folders(run, receipts, self.authorship)
            _refuse(find_staged_losses(run.plan, staged, run.folders))
            ready.append((run, receipts, staged))
        return [self._install(run, receipts, staged) for run, receipts, staged in ready]

    def _collect_receipts(self, run: DatasetRun) -> list[EpisodeReceipt]:
        """Return no receipts if problems stop the dataset. Its episodes then wait for the next run."""
        plan = run.plan
        if not plan.episodes or (plan.problems and not self.options.skip_bad):
            return []
        receipts = run.collect_receipts()
        for receipt in receipts:
            if receipt.labels:
                plan.label_problems += receipt.labels.problems
        if plan.label_problems and not self.options.skip_bad:
            return []
        return receipts

    def _install(
        self, run: DatasetRun, receipts: Sequence[EpisodeReceipt], staged: Dataset
    ) -> ConvertedDataset:
        plan = run.plan
        install_folders(run, receipts, staged)
        try:
            remember(self.out / plan.name)
        except OSError as error:
            plan.notices.append(f"{plan.name}: could not be remembered ({error}), so load it by its folder.")
        info = staged.folders[0].info
        return ConvertedDataset(
            name=plan.name,
            folders={folder.kind: folder.path for folder in staged.folders},
            sizes={folder.kind: folder.size for folder in staged.folders},
            episodes=len(info.episodes),
            rows=info.rows,
            cameras=info.features.camera_names,
            encoded_episodes=self.scheduler.count_encoded_episodes(plan),
            color_rules=sorted(
                {f"{episode.color_rule} ({episode.color_order})" for episode in info.episodes}
            ),
        )


def _narrow_discovery(discovery: Discovery, packed: Sequence[_PackedFileSet]) -> Discovery:
    """Return a discovery that has only these file sets."""
    collections = []
    for collection in discovery.collections:
        if file_sets := [item.file_set for item in packed if item.collection is collection]:
            collections.append(collection.with_file_sets(file_sets))
    return Discovery(collections, [], [])


def _count_bytes(packed: Iterable[_PackedFileSet]) -> int:
    return sum(file.size for item in packed for file in item.file_set.files)


def _refuse(problems: Iterable[Problem]) -> None:
    """Raise `DataError` if there are any problems. Each is named once."""
    if distinct := dict.fromkeys(problems):
        raise DataError(*distinct)
