"""Where a conversion's jobs run: on this machine, or on an executor of the caller's. It changes no byte."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from typing import Protocol

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.processes import Progress, process_pool
from robomme_data.pipeline.conversion.jobs import Job

Failures = dict[int, tuple[Problem, ...]]  # by the position of each job whose episode was bad

_POLL_SECONDS = 0.25


class Engine(Protocol):
    """Runs jobs to their end. One conversion may call it several times."""

    @property
    def width(self) -> int:
        """How many jobs it runs at once."""

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures: ...


@dataclass(frozen=True)
class LocalEngine:
    workers: int
    executor: Executor | None = None

    @property
    def width(self) -> int:
        """An executor does not tell its size, so `workers` stands for that too."""
        return self.workers

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        with process_pool(min(self.workers, len(jobs)), self.executor) as pool:
            futures: dict[Future[tuple[Problem, ...]], int] = {}
            try:
                # The longest first, so that the workers end together.
                for position, job in sorted(enumerate(jobs), key=lambda each: -each[1].images):
                    futures[pool.submit(job)] = position
                return _await(futures, jobs, progress)
            except BrokenExecutor as error:
                raise _dead_worker(jobs) from error
            finally:
                if self.executor:  # our own pool is killed instead
                    wait([future for future in futures if not future.cancel()])


def _await(
    futures: dict[Future[tuple[Problem, ...]], int], jobs: Sequence[Job], progress: Progress
) -> Failures:
    failures, pending = {}, set(futures)
    total, finished = sum(job.images for job in jobs), 0
    progress(0, total)
    while pending:
        done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
        for future in done:
            finished += jobs[futures[future]].images
            if problems := future.result():
                failures[futures[future]] = problems
        running = (jobs[futures[future]] for future in pending if future.running())
        progress(finished + sum(job.images_done() for job in running), total)
    return failures


def _dead_worker(jobs: Sequence[Job]) -> DataError:
    started = ", ".join(dict.fromkeys(str(job.survey.location.file) for job in jobs if job.is_under_way()))
    cause = "a worker died, perhaps for lack of memory" + (f", while converting {started}" if started else "")
    advice = "Finished episodes are kept: run the same command again, with fewer --workers if it recurs."
    return DataError(Problem(jobs[0].workspace.out, cause, advice=advice))
