"""`convert`: plan, map over episodes, finalize."""

import errno
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic

from robomme_data.conversion import preflight
from robomme_data.conversion.claims import claim, shared_blind_key
from robomme_data.conversion.dataset_run import DatasetRun
from robomme_data.conversion.encoding import Encoder
from robomme_data.conversion.finalize import finalize
from robomme_data.conversion.folders import OutputFolders
from robomme_data.conversion.notices import pixel_notices
from robomme_data.conversion.options import DEFAULT_TARGETS, Options, parse_episodes, parse_names
from robomme_data.conversion.placement import Share, choose_engine
from robomme_data.conversion.plan import Plan, Planning, make_plans
from robomme_data.conversion.replacing import EarlierEpisodes, overwrite_problems, recorded_blind_key
from robomme_data.conversion.result import Conversion, ConvertedDataset
from robomme_data.conversion.selection import discover_selected
from robomme_data.conversion.surveyor import RememberingSurveyor, files_at_once
from robomme_data.conversion.trainer_fit import fit_notices, fit_problems
from robomme_data.conversion.workspace import PRIVATE_FOLDER, Workspace
from robomme_data.core.errors import DataError, Problem, UsageError, whole_number
from robomme_data.core.manifest import ANALYSIS, ColorOrder
from robomme_data.core.progress import Progress, no_progress
from robomme_data.loaders.registry import remember
from robomme_data.media.frames import ImageCodec
from robomme_data.media.video_settings import VideoCodec
from robomme_data.sources.discovery import Discovery
from robomme_data.sources.tree import Tree, open_tree
from robomme_data.writers.authorship import Authorship

_log = logging.getLogger("robomme_data")


def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    to: str | Iterable[str] = DEFAULT_TARGETS,
    preset: str | Iterable[str] | None = None,
    name: str | None = None,
    merge: str | None = None,
    task_spec: str | os.PathLike[str] | None = None,
    task: str | Iterable[str] | None = None,
    episodes: str | int | Iterable[int] | None = None,
    cameras: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    color_order: ColorOrder | None = None,
    image_codec: ImageCodec = "png",
    fps: int | None = None,
    video_codec: VideoCodec = "h264",
    crf: int | None = None,
    card: str | os.PathLike[str] | None = None,
    license: str | None = None,
    blind: bool = False,
    blind_key: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    shard: str | None = None,
    engine: str = "local",
    partition: str | None = None,
    time: str | int | None = None,
    jobs: int | None = None,
    mem: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Convert the episodes at `source` into data set folders under `out`, resuming earlier work.

    The arguments are the flags of `robomme-data convert`. Beyond them, `executor` runs the episodes in
    place of `workers` local processes, and `progress` is called with the images done and their total.
    Notices are logged as warnings. Raises `DataError` for bad files and `UsageError` for bad arguments.
    """
    options = Options(
        to=parse_names("--to", to),
        presets=() if preset is None else parse_names("--preset", preset) or ("",),
        name=name,
        merge=merge,
        task_spec=None if task_spec is None else _path("task_spec", task_spec),
        tasks=() if task is None else parse_names("--task", task) or ("",),
        episodes=None if episodes is None else parse_episodes(episodes),
        cameras=None if cameras is None else parse_names("--cameras", cameras),
        drop=() if drop is None else parse_names("--drop", drop),
        color_order=color_order,
        image_codec=image_codec,
        fps=fps,
        video_codec=video_codec,
        crf=crf,
        blind=bool(blind) or blind_key is not None,
        blind_key=blind_key,
        skip_bad=skip_bad,
        overwrite=overwrite,
        authorship=Authorship.read(None if card is None else _path("card", card), license),
    )
    workers = None if workers is None else whole_number("--workers", workers)
    jobs = None if jobs is None else whole_number("--jobs", jobs)
    run_jobs = choose_engine(engine, workers, executor, partition, time, jobs, mem)
    share = None if shard is None else Share.parse(shard)
    started = monotonic()
    out = _path("out", out).absolute()
    _refuse(preflight.misplaced_output(_path("source", source), out))

    with _explained_write_errors(out), open_tree(source, out / PRIVATE_FOLDER) as tree, ExitStack() as claims:
        found = discover_selected(tree, options)
        _refuse(preflight.misplaced_output(tree.source, out, found.collections))
        surveyor = RememberingSurveyor(tree.unpacker, out / PRIVATE_FOLDER, workers, executor)
        encoder = Encoder(out, run_jobs, tree.unpacker, progress or no_progress)
        if share is None:
            _encode_while_unpacked(tree, found, out, options, surveyor, encoder, run_jobs.width)
        planning = make_plans(tree, found, options, surveyor)
        _refuse(_early_problems(tree, out, planning, options))
        runs = [claims.enter_context(_claimed(plan, out, options, share)) for plan in planning.plans]
        surveyor.remember()
        for plan in planning.plans:
            plan.notices += fit_notices(plan, options)
        notices = _Notices(planning)
        notices.log_new()
        encoder.encode(runs, share or Share(0, 1))
        datasets = [] if share else [done for run in runs if (done := _finish(run, tree.source, encoder))]
    notices.log_new()
    if not (datasets or share) or (planning.all_problems and not skip_bad):
        raise DataError(*planning.all_problems)
    skipped = [str(problem) for problem in planning.all_problems]
    for line in skipped:
        _log.warning("skipped: %s", line)
    return Conversion(datasets, skipped, notices.logged, encoder.images, monotonic() - started)


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be a path, not {value!r}")
    return Path(value).expanduser()


class _Notices:
    """Logs each notice once, as early as it is known."""

    def __init__(self, planning: Planning) -> None:
        self._planning = planning
        self.logged: list[str] = []

    def log_new(self) -> None:
        for notices in (self._planning.notices, *(plan.notices for plan in self._planning.plans)):
            for notice in notices:
                if notice not in self.logged:
                    self.logged.append(notice)
                    _log.warning("%s", notice)


@contextmanager
def _explained_write_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # the sources turn their own into DataError
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        advice = f"{'Free some disk space' if is_full else 'Fix that'}, then run the same command to resume."
        raise DataError(Problem(out, f"cannot write the output ({reason})", advice=advice)) from error


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(dict.fromkeys(problems)):
        raise DataError(*found)


def _early_problems(tree: Tree, out: Path, planning: Planning, options: Options) -> Iterator[Problem]:
    # A bad archive is told at the end: all the rest can be encoded while it is downloaded again.
    blocking = set(planning.all_problems) - set(tree.unpacker.problems)
    is_refused = not planning.plans or (blocking and not options.skip_bad)
    for plan in planning.plans:
        folders = OutputFolders(Workspace(out, plan.name))
        yield from overwrite_problems(folders, options)
        yield from fit_problems(plan, options)
        if options.skip_bad or not plan.problems:
            yield from EarlierEpisodes(folders, tree.source, plan, options).problems()
    if is_refused:
        yield from planning.all_problems
        yield from preflight.frame_problems(planning.plans, tree.unpacker)


def _encode_while_unpacked(
    tree: Tree,
    found: Discovery,
    out: Path,
    options: Options,
    surveyor: RememberingSurveyor,
    encoder: Encoder,
    width: int,
) -> None:
    """Plan and encode each piece of RoboMME's archives by itself, so that none is unpacked twice.

    Its episodes need no sidecar and no colour verdict, so the plan of the whole finds their receipts.
    """
    tasks = Counter(None if options.task_spec else each.task_in_file_names for each in found.collections)
    named = [
        each
        for each in found.collections
        if each.task_in_file_names and (options.merge or tasks[each.task_in_file_names] == 1)
    ]
    files = [
        file for each in named for file in each.files if file.packed_state and not surveyor.has_met(file)
    ]
    if len(files) < 2 or (options.name and len(found.collections) > 1):
        return
    bytes_left = sum(file.size for file in files)
    for piece in tree.unpacker.pieces(files, lambda file: file.path, files_at_once(files, width)):
        parts = [replace(each, files=tuple(filter(piece.ready.__contains__, each.files))) for each in named]
        part = Discovery([each for each in parts if each.files], [], [])
        plans = make_plans(tree, part, replace(options, tasks=()), surveyor).plans
        size = sum(file.size for file in piece.ready)
        with ExitStack() as claims:
            for plan in plans:
                _refuse(
                    [
                        *overwrite_problems(OutputFolders(Workspace(out, plan.name)), options),
                        *fit_problems(plan, options),
                    ]
                )
            runs = [claims.enter_context(_claimed(plan, out, options, None)) for plan in plans]
            surveyor.remember()
            if runs:
                encoder.encode(runs, Share(0, 1), share_of_rest=size / bytes_left)
        bytes_left -= size + sum(file.size for file, _ in piece.failed)


@contextmanager
def _claimed(plan: Plan, out: Path, options: Options, share: Share | None) -> Iterator[DatasetRun]:
    workspace = Workspace(out, plan.name, share.claim) if share else Workspace(out, plan.name)
    with claim(workspace):
        workspace.prepare()
        run = DatasetRun(plan, workspace, options)
        if options.blind:
            plan.blind(shared_blind_key(workspace, options.blind_key or recorded_blind_key(run.folders)))
        try:
            yield run
        finally:
            workspace.clear_scratch()


def _finish(run: DatasetRun, source: Path, encoder: Encoder) -> ConvertedDataset | None:
    """None where faults stand in the way. The encoded episodes then wait for the next run."""
    plan = run.plan
    if not plan.episodes or (plan.problems and not run.options.skip_bad):
        return None
    receipts = run.final_receipts()
    plan.label_problems += [
        problem for receipt in receipts if receipt.labels for problem in receipt.labels.problems
    ]
    if plan.label_problems and not run.options.skip_bad:
        return None
    _refuse(EarlierEpisodes(run.folders, source, plan, run.options).late_problems(receipts))
    manifests = finalize(run, receipts)
    folders = {kind: run.folders.by_kind[kind].path for kind in manifests}
    plan.notices += pixel_notices(folders, manifests[ANALYSIS])
    try:
        remember(run.workspace.out / plan.name)
    except OSError as error:
        plan.notices.append(f"{plan.name}: could not be remembered ({error}), so load it by its folder.")
    info = manifests[ANALYSIS].dataset
    return ConvertedDataset(
        plan.name,
        folders,
        {kind: sum(file.size for file in manifest.files.values()) for kind, manifest in manifests.items()},
        len(info.episodes),
        info.rows,
        info.features.camera_names,
        encoder.episodes_encoded(run),
        sorted({f"{episode.color_rule} ({episode.color_order})" for episode in info.episodes}),
    )
