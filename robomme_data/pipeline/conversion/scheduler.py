"""Run the jobs that the datasets still need, unpacking their archived files a few at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robomme_data.core.files import require_disk_space
from robomme_data.core.processes import Progress
from robomme_data.pipeline.conversion.dataset_run import DatasetRun
from robomme_data.pipeline.conversion.engines import Engine, Failures
from robomme_data.pipeline.conversion.jobs import EncodeJob, Job
from robomme_data.pipeline.conversion.plan import Plan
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

    def __init__(self, out: Path, engine: Engine, unpacker: Unpacker, progress: Progress) -> None:
        self._out = out
        self._engine = engine
        self._unpacker = unpacker
        self._progress = progress
        self._images_by_episode: dict[tuple[str, str], int] = {}  # The key is (dataset name, episode key).
        self._images_reported = 0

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

    def encode(self, runs: Sequence[DatasetRun], share: Share, *, fraction: float = 1) -> None:
        """Encode what the episodes of `share` lack, and drop those that are found to be bad.

        `fraction` is these runs' share of all remaining work. It scales the estimates of space and time.
        """
        selected = share.select(len(run.plan.episodes) for run in runs)
        rechecks: list[Job] = []
        for run, indices in zip(runs, selected, strict=True):
            rechecks += run.make_recheck_jobs(indices)
        self._run_jobs(rechecks, fraction)  # An episode that fails its recheck fails again below.

        pending: list[_PendingJob] = []
        for run, indices in zip(runs, selected, strict=True):
            pending += [_PendingJob(run, job, size) for job, size in run.make_encode_jobs(indices)]
        jobs = [item.job for item in pending]
        output_bytes = sum(item.size for item in pending) / fraction
        unpacked_bytes = self._unpacker.count_needed_bytes(job.survey.location.file for job in jobs)
        require_disk_space(self._out, output_bytes + unpacked_bytes, _DISK_ADVICE)

        failures = self._run_jobs(jobs, fraction)
        for index, (run, job, _) in enumerate(pending):
            if index in failures:
                run.drop_episode(job.key, failures[index])
            else:
                self._images_by_episode[run.plan.name, job.key] = job.images

    def _run_jobs(self, jobs: Sequence[Job], fraction: float) -> Failures:
        total = self._images_reported + round(sum(job.images for job in jobs) / fraction)

        def report(images_done: int, images_in_batch: int) -> None:
            self._progress(self._images_reported + images_done, total)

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
            self._images_reported += sum(job.images for job in batch)
        if fraction == 1:  # This stage is complete, so the next one counts from zero.
            self._images_reported = 0
        return failures
