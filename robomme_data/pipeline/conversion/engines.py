"""Define the engines, which run a conversion's jobs. The choice of engine never changes the output.

This module has the interface and the local engine. `slurm.py` has the other one.
"""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Protocol

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.processes import Progress, open_process_pool
from robomme_data.pipeline.conversion.jobs import Job

# The problems of each bad episode, by the index of its job.
Failures = dict[int, tuple[Problem, ...]]

_JobFuture = Future[tuple[Problem, ...]]
_POLL_SECONDS = 0.25


class Engine(Protocol):
    """A way to run jobs. One conversion may call it several times."""

    @property
    def parallel_jobs(self) -> int:
        """The number of jobs that the engine runs at once."""

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        """Run every job to its end. Report progress in images."""


@dataclass(frozen=True)
class LocalEngine:
    """An engine that uses the caller's `executor`, or else `workers` processes on this machine."""

    workers: int
    executor: Executor | None = None

    @property
    def parallel_jobs(self) -> int:
        """The number of workers. It also stands for the size of an executor, which is unknown."""
        return self.workers

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        # The longest jobs go first, so that the workers finish together.
        order = sorted(range(len(jobs)), key=lambda index: jobs[index].images, reverse=True)
        job_indices: dict[_JobFuture, int] = {}
        with open_process_pool(min(self.workers, len(jobs)), self.executor) as pool:
            try:
                for index in order:
                    job_indices[pool.submit(jobs[index])] = index
                return _collect_failures(job_indices, jobs, progress)
            except BrokenExecutor as error:
                raise _make_dead_worker_error(jobs) from error
            finally:
                if self.executor:  # It outlives this call, so none of our jobs may continue in it.
                    wait([future for future in job_indices if not future.cancel()])


def _collect_failures(
    job_indices: dict[_JobFuture, int], jobs: Sequence[Job], progress: Progress
) -> Failures:
    """Wait for every future, and report progress meanwhile."""
    # `concurrent.futures.wait` locks every future on each call. Ctrl-C could leave one locked, and hang loky.
    finished: SimpleQueue[_JobFuture] = SimpleQueue()
    for future in job_indices:
        future.add_done_callback(finished.put)

    unfinished = {index: jobs[index] for index in job_indices.values()}
    total = sum(job.images for job in jobs)
    images_of_finished = 0
    failures: Failures = {}
    progress(0, total)
    while unfinished:
        try:
            future = finished.get(timeout=_POLL_SECONDS)
        except Empty:
            pass
        else:
            index = job_indices[future]
            images_of_finished += unfinished.pop(index).images
            if problems := future.result():
                failures[index] = problems
        # Jobs start in the order of submission, so none after the first idle one has begun.
        images_of_running = takewhile(bool, (job.count_images_done() for job in unfinished.values()))
        progress(images_of_finished + sum(images_of_running), total)
    return failures


def _make_dead_worker_error(jobs: Sequence[Job]) -> DataError:
    cause = "a worker died, perhaps for lack of memory"
    files = dict.fromkeys(str(job.survey.location.file) for job in jobs if job.is_under_way())
    if files:
        cause += f", while converting {', '.join(files)}"
    advice = "Finished episodes are kept. Run the same command again, with fewer --workers if this recurs."
    return DataError(Problem(jobs[0].workspace.out, cause, advice=advice))
