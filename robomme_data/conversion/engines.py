"""Where a conversion's jobs run: on this machine, or on an executor of the caller's. It changes no byte."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, replace
from typing import Protocol

from robomme_data.conversion.jobs import Job
from robomme_data.core.processes import Progress, process_pool
from robomme_data.errors import DataError, Problem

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
                for position, job in self._schedule(jobs):
                    futures[pool.submit(job)] = position
                return _await(futures, jobs, progress)
            except BrokenExecutor as error:
                raise _dead_worker(jobs) from error
            finally:
                if self.executor:  # our own pool is killed instead
                    wait([future for future in futures if not future.cancel()])

    def _schedule(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Job]]:
        """The longest first, so that the workers end together. Each job comes with its position.

        Where the last round has too few jobs for all workers, their cameras share the idle cores by threads.
        """
        last_round = 0 if self.executor else len(jobs) % self.workers
        longest_first = sorted(enumerate(jobs), key=lambda each: -each[1].images)
        for rank, (position, job) in enumerate(longest_first):
            threads = math.ceil(self.workers / last_round) if rank >= len(jobs) - last_round else 1
            yield position, replace(job, threads=min(threads, len(job.features.cameras)))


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
