"""`convert`: plan, map over episodes, finalize."""

import errno
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic

from robomme_data.conversion import preflight
from robomme_data.conversion.claims import claim, shared_blind_key
from robomme_data.conversion.dataset_run import DatasetRun
from robomme_data.conversion.engine import Engine
from robomme_data.conversion.finalize import finalize
from robomme_data.conversion.folders import OutputFolders
from robomme_data.conversion.notices import pixel_notices
from robomme_data.conversion.options import DEFAULT_TARGETS, Options, parse_episodes, parse_names
from robomme_data.conversion.placement import Share, choose_engine
from robomme_data.conversion.plan import Plan, Planning, make_plans
from robomme_data.conversion.result import Conversion, ConvertedDataset
from robomme_data.conversion.surveyor import RememberingSurveyor
from robomme_data.conversion.trainer_fit import fit_notices, fit_problems
from robomme_data.conversion.workspace import Workspace
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.manifest import ANALYSIS, ColorOrder
from robomme_data.core.progress import Progress, no_progress
from robomme_data.loaders.registry import remember
from robomme_data.media.frames import ImageCodec
from robomme_data.media.video_settings import VideoCodec
from robomme_data.sources.hub import fetch_source, is_hub_source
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
    episodes: str | Iterable[int] | None = None,
    cameras: str | Iterable[str] | None = None,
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
        to=parse_names(to),
        presets=() if preset is None else parse_names(preset) or ("",),
        name=name,
        merge=merge,
        task_spec=None if task_spec is None else Path(task_spec),
        episodes=None if episodes is None else parse_episodes(episodes),
        cameras=None if cameras is None else parse_names(cameras),
        color_order=color_order,
        image_codec=image_codec,
        fps=fps,
        video_codec=video_codec,
        crf=crf,
        blind=blind or blind_key is not None,
        blind_key=blind_key,
        skip_bad=skip_bad,
        overwrite=overwrite,
        authorship=Authorship.read(None if card is None else Path(card), license),
    )
    run_jobs = choose_engine(engine, workers, executor, partition, time, jobs, mem)
    share = None if shard is None else Share.parse(shard)
    started = monotonic()
    out = Path(out).expanduser().absolute()
    source = (
        fetch_source(str(source), options.episodes) if is_hub_source(source) else Path(source).expanduser()
    )
    surveyor = RememberingSurveyor(out, workers, executor)
    planning = make_plans(source, options, surveyor)
    notices = _Notices(planning)

    with _explained_write_errors(out), ExitStack() as claims:
        _refuse_early(source, out, planning, options)
        runs = [claims.enter_context(_claimed(plan, out, options, share)) for plan in planning.plans]
        surveyor.remember()
        for plan in planning.plans:
            plan.notices += fit_notices(plan, options)
        notices.log_new()
        images = _encode(runs, share or Share(0, 1), out, run_jobs, progress or no_progress)
        datasets = [] if share else [converted for run in runs if (converted := _finish(run))]
    notices.log_new()
    if not (datasets or share) or (planning.all_problems and not skip_bad):
        raise DataError(*planning.all_problems)
    skipped = [str(problem) for problem in planning.all_problems]
    for line in skipped:
        _log.warning("skipped: %s", line)
    return Conversion(datasets, skipped, notices.logged, images, monotonic() - started)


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
        advice = f"{'Free some disk space' if is_full else 'Mend that'}, then run the same command to resume."
        raise DataError(Problem(out, f"cannot write the output ({reason})", advice=advice)) from error


def _refuse_early(source: Path, out: Path, planning: Planning, options: Options) -> None:
    problems = list(preflight.misplaced_output(source, out, planning))
    for plan in planning.plans:
        problems += preflight.overwrite_problems(OutputFolders(Workspace(out, plan.name)), options)
        problems += fit_problems(plan, options)
    if planning.all_problems and not (options.skip_bad and planning.plans):
        problems += [*planning.all_problems, *preflight.frame_problems(planning.plans)]
    if problems:
        raise DataError(*problems)


@contextmanager
def _claimed(plan: Plan, out: Path, options: Options, share: Share | None) -> Iterator[DatasetRun]:
    workspace = Workspace(out, plan.name, share.claim) if share else Workspace(out, plan.name)
    with claim(workspace):
        workspace.prepare()
        run = DatasetRun(plan, workspace, options)
        if options.blind:
            plan.blind(
                shared_blind_key(workspace, options.blind_key or preflight.recorded_blind_key(run.folders))
            )
        try:
            yield run
        finally:
            workspace.clear_scratch()


def _encode(runs: Sequence[DatasetRun], share: Share, out: Path, run_jobs: Engine, progress: Progress) -> int:
    """Encode what is missing and drop the episodes that turn out bad. Returns the images encoded."""
    shares = list(zip(runs, share.of([len(run.plan.episodes) for run in runs]), strict=True))
    if rechecks := [job for run, own in shares for job in run.recheck_jobs(own)]:
        run_jobs(rechecks, progress)  # an episode that is bad by now stays pending, and fails below
    pending = [(run, job, size) for run, own in shares for job, size in run.pending_jobs(own)]
    preflight.require_disk_space(out, sum(size for _, _, size in pending))
    failures = run_jobs([job for _, job, _ in pending], progress) if pending else {}
    images = 0
    for position, (run, job, _) in enumerate(pending):
        if position in failures:
            run.drop(job.key, failures[position])
        else:
            run.encoded += 1
            images += job.images
    return images


def _finish(run: DatasetRun) -> ConvertedDataset | None:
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
        run.encoded,
        sorted({f"{episode.color_rule} ({episode.color_order})" for episode in info.episodes}),
    )
