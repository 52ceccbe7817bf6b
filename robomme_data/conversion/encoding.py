"""The map step: running the jobs of the episodes that lack something, a piece of the source at a time."""

from collections.abc import Sequence
from pathlib import Path

from robomme_data.conversion.dataset_run import DatasetRun
from robomme_data.conversion.engine import Engine, Failures
from robomme_data.conversion.jobs import Job
from robomme_data.conversion.placement import Share
from robomme_data.conversion.preflight import require_disk_space
from robomme_data.core.progress import Progress
from robomme_data.sources.unpacking import Unpacker


class Encoder:
    def __init__(self, out: Path, engine: Engine, unpacker: Unpacker, progress: Progress) -> None:
        self._out, self._engine, self._unpacker, self._progress = out, engine, unpacker, progress
        self._encoded: dict[tuple[str, str], int] = {}  # images, by dataset and receipt
        self._images_done = 0

    @property
    def images(self) -> int:
        return sum(self._encoded.values())

    def episodes_encoded(self, run: DatasetRun) -> int:
        return sum((run.plan.name, episode.key) in self._encoded for episode in run.plan.episodes)

    def encode(self, runs: Sequence[DatasetRun], share: Share, *, share_of_rest: float = 1) -> None:
        """Encode what is missing, and drop the episodes that turn out bad.

        `share_of_rest` is their part of the remaining work, for the estimates of space and time.
        """
        shares = list(zip(runs, share.of([len(run.plan.episodes) for run in runs]), strict=True))
        # An episode that is bad by now stays pending, and fails below.
        self._run([job for run, own in shares for job in run.recheck_jobs(own)], share_of_rest)
        pending = [(run, job, size) for run, own in shares for job, size in run.pending_jobs(own)]
        jobs = [job for _, job, _ in pending]
        unpacked = self._unpacker.bytes_needed(job.survey.location.file for job in jobs)
        require_disk_space(self._out, sum(size for _, _, size in pending) / share_of_rest + unpacked)
        failures = self._run(jobs, share_of_rest)
        for position, (run, job, _) in enumerate(pending):
            if position in failures:
                run.drop(job.key, failures[position])
            else:
                self._encoded[run.plan.name, job.key] = job.images

    def _run(self, jobs: Sequence[Job], share_of_rest: float) -> Failures:
        total = self._images_done + round(sum(job.images for job in jobs) / share_of_rest)
        failures: Failures = {}
        positions = range(len(jobs))
        for piece in self._unpacker.pieces(
            positions, lambda at: jobs[at].survey.location.file, self._engine.width
        ):
            failures |= {at: tuple(problems) for at, problems in piece.failed}
            if ready := [jobs[at] for at in piece.ready]:
                found = self._engine(ready, lambda done, _: self._progress(self._images_done + done, total))
                failures |= {piece.ready[position]: problems for position, problems in found.items()}
                self._images_done += sum(job.images for job in ready)
        if share_of_rest == 1:
            self._images_done = 0
        return failures
