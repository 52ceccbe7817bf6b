"""Run the jobs that the datasets still need, unpacking their archived files a few at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from robomme_data.core.files import require_disk_space
from robomme_data.core.processes import Progress
from robomme_data.pipeline.conversion.dataset_run import DatasetRun
from robomme_data.pipeline.conversion.engines import Engine, Failures
from robomme_data.pipeline.conversion.jobs import EncodeJob, Job
from robomme_data.pipeline.conversion.plan import Plan
from robomme_data.pipeline.conversion.staged_progress import StagedProgress
from robomme_data.pipeline.share import Share
from robomme_data.sources.unpacking import Unpacker

_DISK_ADVICE = "Free some, or write less with --to, --task, --drop, --cameras or --episodes."


class _PendingJob(NamedTuple):
    """An episode to encode, with its dataset and the bytes that it will write."""

    run: DatasetRun
    job: EncodeJob
    size: float


class Scheduler:
    """The part of a conversion that gives jobs to an engine, and counts what they encoded."""

    def __init__(self, out: Path, engine: Engine, unpacker: Unpacker) -> None:
        self._out = out
        self._engine = engine
        self._unpacker = unpacker
        self._images_by_episode: dict[tuple[str, str], int] = {}  # The key is (dataset name, episode key).

    @property
    def parallel_jobs(self) -> int:
        """The number of jobs that run at once."""
        return self._engine.parallel_jobs

    @property
    def images_encoded(self) -> int:
        """The number of images that this conversion has encoded."""
        return sum(self._images_by_episode.values())

    def count_encoded_episodes(self, plan: Plan) -> int:
        """Return how many of the plan's episodes this conversion has encoded."""
        return sum((plan.name, episode.key) in self._images_by_episode for episode in plan.episodes)

    def encode(
        self, runs: Sequence[DatasetRun], share: Share, progress: Progress, *, fraction: float = 1
    ) -> None:
        """Encode what the episodes of `share` lack, and drop those that are found to be bad.

        `fraction` is these runs' share of all remaining work. It scales the estimate of disk space.
        """
        selected = share.select(len(run.plan.episodes) for run in runs)
        stages = StagedProgress(progress)
        pending = _find_pending_jobs(runs, selected)
        rechecks: list[Job] = []
        for run, indices in zip(runs, selected, strict=True):
            rechecks += run.make_recheck_jobs(indices)
        if rechecks:
            # An episode is pending until its recheck has passed. One that fails it fails again below.
            pending_images = _count_images(item.job for item in pending)
            recheck_share = _count_images(rechecks) / max(pending_images, 1)
            self._run_jobs(rechecks, stages.start_stage(recheck_share))
            pending = _find_pending_jobs(runs, selected)

        jobs = [item.job for item in pending]
        output_bytes = sum(item.size for item in pending) / fraction
        unpacked_bytes = self._unpacker.count_needed_bytes(job.survey.location.file for job in jobs)
        require_disk_space(self._out, output_bytes + unpacked_bytes, _DISK_ADVICE)

        failures = self._run_jobs(jobs, stages.start_stage(1))
        stages.finish()
        for index, (run, job, _) in enumerate(pending):
            if index in failures:
                run.drop_episode(job.key, failures[index])
            else:
                self._images_by_episode[run.plan.name, job.key] = job.images

    def _run_jobs(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        total = _count_images(jobs)
        images_of_earlier_batches = 0

        def report(images_done: int, images_in_batch: int) -> None:
            progress(images_of_earlier_batches + images_done, total)

        failures: Failures = {}
        batches = self._unpacker.unpack_in_batches(
            range(len(jobs)), lambda index: jobs[index].survey.location.files, self.parallel_jobs
        )
        for unpacked in batches:
            for index, problems in unpacked.failed:
                failures[index] = tuple(problems)
            batch = [jobs[index] for index in unpacked.ready]
            if not batch:
                continue
            for index_in_batch, job_problems in self._engine(batch, report).items():
                failures[unpacked.ready[index_in_batch]] = job_problems
            images_of_earlier_batches += _count_images(batch)
        return failures


def _find_pending_jobs(runs: Sequence[DatasetRun], selected: Sequence[Sequence[int]]) -> list[_PendingJob]:
    """Return a job for each episode that lacks a file. `selected` has the indices of each run's episodes."""
    pending: list[_PendingJob] = []
    for run, indices in zip(runs, selected, strict=True):
        pending += [_PendingJob(run, job, size) for job, size in run.make_encode_jobs(indices)]
    return pending


def _count_images(jobs: Iterable[Job]) -> int:
    return sum(job.images for job in jobs)
