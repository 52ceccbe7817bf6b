"""The map step as a SLURM job array on a shared file system."""

import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.conversion.engine import Failures, LocalEngine
from robomme_data.conversion.jobs import Job
from robomme_data.core.errors import DataError, Problem, UsageError, require_count
from robomme_data.core.progress import Progress, no_progress

_POLL_SECONDS = 2
_GB_PER_WORKER = 1
_LOG_LINES_SHOWN = 5
_RESULT_DELAY_SECONDS = 10  # a shared file system may show a finished task's result late


@dataclass(frozen=True)
class SlurmEngine:
    workers: int  # processes, and so CPUs, of each array task
    jobs: int  # array tasks at most
    partition: str | None
    time: str  # limit of each task, in any of sbatch's forms

    def __post_init__(self) -> None:
        require_count("--jobs", self.jobs)
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time):
            raise UsageError(f"--time takes minutes, HH:MM:SS or D-HH:MM:SS, not {self.time!r}")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise UsageError(f"{self.partition!r} is not the name of a partition")
        try:
            import submitit  # noqa: F401
        except ImportError as error:
            raise UsageError(
                '--engine slurm needs the extra: run pip install ".[slurm]" in the checkout'
            ) from error
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise UsageError("--engine slurm needs sbatch and squeue; run it on the cluster's login node")

    @property
    def width(self) -> int:
        return self.jobs * self.workers

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        count = min(self.jobs, len(jobs))
        logs = jobs[0].workspace.root / "logs"
        tasks = self._submit([jobs[first::count] for first in range(count)], logs)
        try:
            _follow(tasks[0].job_id.partition("_")[0], jobs, progress)
        except BaseException:
            subprocess.run(["scancel", tasks[0].job_id.partition("_")[0]], check=False)
            raise

        failures: Failures = {}
        lost = []
        deadline = time.monotonic() + _RESULT_DELAY_SECONDS
        for first, task in enumerate(tasks):
            if (found := _result(task, deadline)) is None:
                lost.append(_lost_task(task))
            else:
                failures |= {first + count * position: problems for position, problems in found.items()}
        if lost:
            raise DataError(*lost, *(problem for problems in failures.values() for problem in problems))
        total = sum(job.images for job in jobs)
        progress(total, total)
        return failures

    def _submit(self, shares: list[Sequence[Job]], logs: Path) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(logs, max_num_timeout=0)
        executor.update_parameters(
            job_name="robomme-data",
            time=self.time,
            cpus_per_task=self.workers,
            mem=f"{_GB_PER_WORKER * (self.workers + 1)}G",
            array_parallelism=len(shares),
            stderr_to_stdout=True,
            **({"partition": self.partition} if self.partition else {}),
        )
        try:
            return list(executor.map_array(LocalEngine(self.workers), shares, [no_progress] * len(shares)))
        except submitit.core.utils.FailedJobError as error:
            raise DataError(Problem(logs, f"sbatch refused the job ({str(error).strip()})")) from error


def _follow(array: str, jobs: Sequence[Job], progress: Progress) -> None:
    total, finished, unfinished = sum(job.images for job in jobs), 0, list(jobs)
    progress(0, total)
    while _is_queued(array):
        time.sleep(_POLL_SECONDS)
        counts = [(job, job.images_done()) for job in unfinished]
        unfinished = [job for job, done in counts if done < job.images]
        progress(min(total - 1, finished + sum(done for _, done in counts)), total)
        finished += sum(done for job, done in counts if done == job.images)


def _is_queued(array: str) -> bool:
    """submitit asks sacct, which never answers on a cluster without accounting, so we ask squeue."""
    answer = subprocess.run(
        ["squeue", "--noheader", "--format=%i", f"--jobs={array}"], capture_output=True, text=True
    )
    # Any other error is a busy controller, and says nothing of the job.
    return bool(answer.stdout.strip()) if answer.returncode == 0 else "Invalid job id" not in answer.stderr


def _result(task: Any, deadline: float) -> Failures | None:
    from submitit.core.utils import pickle_load

    while not task.paths.result_pickle.exists():
        if time.monotonic() > deadline:
            return None
        time.sleep(0.5)
    outcome, result = pickle_load(task.paths.result_pickle)  # written by our own task a moment ago
    failures: Failures | None = result if outcome == "success" else None
    return failures


def _lost_task(task: Any) -> Problem:
    log = Path(task.paths.stdout)
    lines = log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES_SHOWN:] if log.exists() else []
    ending = "".join(f"\n    {line}" for line in lines) or " it never started"
    advice = "\n    Finished episodes are kept: the same command submits only the rest."
    return Problem(log, f"SLURM job {task.job_id} failed or was cancelled:{ending}", advice=advice)
