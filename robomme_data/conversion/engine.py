"""Runs jobs on an executor, and reports how far they are."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import nullcontext
from dataclasses import replace

from robomme_data.conversion.jobs import EncodeJob
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.processes import process_pool

Progress = Callable[[int, int], None]  # images done, and images in all

_POLL_SECONDS = 0.25


def run_jobs(
    jobs: Sequence[EncodeJob], workers: int, executor: Executor | None, progress: Progress
) -> dict[int, tuple[Problem, ...]]:
    """Run all jobs, and return by position the problems of those whose episode was bad."""
    if not jobs:
        return {}
    if executor is None:
        jobs = _with_threads_at_the_end(jobs, workers)
    with nullcontext(executor) if executor else process_pool(min(workers, len(jobs))) as pool:
        futures: dict[Future[None], int] = {}
        try:
            for position, job in enumerate(jobs):
                futures[pool.submit(job)] = position
            return _await(futures, jobs, progress)
        except BrokenExecutor as error:
            raise _dead_worker(jobs) from error
        finally:
            if executor:  # our own pool is killed instead
                wait([future for future in futures if not future.cancel()])


def _with_threads_at_the_end(jobs: Sequence[EncodeJob], workers: int) -> list[EncodeJob]:
    """The last episodes give each camera a thread, to use the cores that other workers leave idle."""
    return [
        replace(job, threads=min(workers, len(job.features.cameras)))
        if position >= len(jobs) - workers
        else job
        for position, job in enumerate(jobs)
    ]


def _await(
    futures: dict[Future[None], int], jobs: Sequence[EncodeJob], progress: Progress
) -> dict[int, tuple[Problem, ...]]:
    failures, pending = {}, set(futures)
    total, finished = sum(job.images for job in jobs), 0
    progress(0, total)
    while pending:
        # Waking for each of thousands of futures would cost more than their work.
        done, pending = wait(
            pending, _POLL_SECONDS, FIRST_COMPLETED if len(pending) < 100 else "FIRST_EXCEPTION"
        )
        for future in done:
            finished += jobs[futures[future]].images
            try:
                future.result()
            except DataError as error:
                failures[futures[future]] = error.problems
        running = (jobs[futures[future]] for future in pending if future.running())
        progress(finished + sum(job.images_done() for job in running), total)
    return dict(sorted(failures.items()))


def _dead_worker(jobs: Sequence[EncodeJob]) -> DataError:
    started = ", ".join(dict.fromkeys(str(job.location.file) for job in jobs if job.progress_file.exists()))
    cause = "a worker died, perhaps for lack of memory" + (f", while converting {started}" if started else "")
    advice = "Finished episodes are kept: run the same command again, with fewer --workers if it recurs."
    return DataError(Problem(jobs[0].workspace.out, cause, advice=advice))
