"""The map step as a SLURM job array on a shared file system."""

import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError, missing_extra
from robomme_data.core.processes import Progress, ctrl_c_ignored, no_progress
from robomme_data.pipeline.conversion.engines import Failures, LocalEngine
from robomme_data.pipeline.conversion.jobs import Job
from robomme_data.pipeline.conversion.options import Options

_JOBS, _MINUTES = 16, "120"
_POLL_SECONDS = 2
_GB_PER_WORKER = 1
_LOG_LINES_SHOWN = 5
_RESULT_DELAY_SECONDS = 10  # a shared file system may show a finished task's result late
_WARNING_SECONDS = 10  # before the time limit; a task has nothing to save
_TIME_LIMIT_IN_LOG = re.compile("this job is timed-out|DUE TO TIME LIMIT")  # submitit's words, and SLURM's
# These name the cluster, or are the user's own choices. The rest describe the job that we may be running in.
_KEPT_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class SlurmEngine:
    workers: int  # processes, and so CPUs, of each array task
    jobs: int  # array tasks at most
    partition: str | None
    time: str  # limit of each task, in any of sbatch's forms
    mem: str | None = None  # of each task; "none" leaves it to the cluster

    @classmethod
    def of(cls, options: Options) -> "SlurmEngine":
        return cls(
            options.workers or 1,
            options.jobs or _JOBS,
            options.partition,
            options.time or _MINUTES,
            options.mem,
        )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time):
            raise UsageError(f"--time takes minutes, HH:MM:SS or D-HH:MM:SS, not {self.time!r}")
        if self.mem is not None and not re.fullmatch(r"\d+([KMGT]B?)?|none", self.mem, re.IGNORECASE):
            raise UsageError(f"--mem takes a size such as 8G or 500M, or none, not {self.mem!r}")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise UsageError(f"{self.partition!r} is not the name of a partition")
        try:
            import submitit  # noqa: F401
        except ImportError as error:
            raise missing_extra("--engine slurm", "slurm") from error
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise UsageError("--engine slurm needs sbatch and squeue; run it on the cluster's login node")

    @property
    def parallel_jobs(self) -> int:
        return self.jobs * self.workers

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        if not jobs:
            return {}
        count = min(self.jobs, len(jobs))
        logs = jobs[0].workspace.root / "logs"
        tasks: list[Any] = []
        try:
            with ctrl_c_ignored():  # or we would not know what to cancel
                tasks = self._submit([jobs[first::count] for first in range(count)], logs)
            _follow(_array_of(tasks), jobs, progress)
        except BaseException:
            if tasks:
                with ctrl_c_ignored():
                    _ask_slurm("scancel", _array_of(tasks))
            raise

        failures: Failures = {}
        lost = []
        deadline = time.monotonic() + _RESULT_DELAY_SECONDS
        for first, task in enumerate(tasks):
            if (found := _result(task, deadline)) is None:
                lost.append(_lost_task(task, self.time))
            else:
                failures |= {first + count * position: problems for position, problems in found.items()}
        if lost:
            raise DataError(*lost, *(problem for problems in failures.values() for problem in problems))
        total = sum(job.images for job in jobs)
        progress(total, total)
        return failures

    def _submit(self, shares: list[Sequence[Job]], logs: Path) -> list[Any]:
        import submitit

        mem = self.mem or f"{_GB_PER_WORKER * (self.workers + 1)}G"
        executor = submitit.SlurmExecutor(logs, max_num_timeout=0)
        executor.update_parameters(
            job_name="robomme-data",
            time=whole_minutes(self.time),
            signal_delay_s=_WARNING_SECONDS,
            cpus_per_task=self.workers,
            srun_args=[f"--cpus-per-task={self.workers}"],  # SLURM 22.05 does not pass on sbatch's
            mem=None if mem.lower() == "none" else mem,
            partition=self.partition,
            array_parallelism=len(shares),
            stderr_to_stdout=True,
        )
        try:
            with _outside_any_job():
                return list(
                    executor.map_array(LocalEngine(self.workers), shares, [no_progress] * len(shares))
                )
        except submitit.core.utils.FailedJobError as error:
            raise DataError(Problem(logs, f"sbatch refused the job ({str(error).strip()})")) from error


def whole_minutes(limit: str) -> int:
    """submitit takes no other form. Seconds are rounded up, as sbatch does."""
    days, _, clock = limit.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(days or 0) * 24 * 60 + math.ceil(seconds / 60)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Under salloc or sbatch, that job's CPUs, memory and tasks would pass on to ours."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
    with clean_env():
        os.environ.update(kept)
        yield


def _array_of(tasks: Sequence[Any]) -> str:
    return str(tasks[0].job_id).partition("_")[0]


def _ask_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's default filters, which could hide our array."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    return subprocess.run(command, capture_output=True, text=True, env=variables)


def _follow(array: str, jobs: Sequence[Job], progress: Progress) -> None:
    total, finished, unfinished = sum(job.images for job in jobs), 0, list(jobs)
    progress(0, total)
    while _is_queued(array):
        time.sleep(_POLL_SECONDS)
        counts = [(job, job.count_images_done()) for job in unfinished]
        unfinished = [job for job, done in counts if done < job.images]
        progress(min(total - 1, finished + sum(done for _, done in counts)), total)
        finished += sum(done for job, done in counts if done == job.images)


def _is_queued(array: str) -> bool:
    """submitit asks sacct, which never answers on a cluster without accounting, so we ask squeue."""
    answer = _ask_slurm("squeue", "--noheader", "--format=%i", f"--jobs={array}")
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


def _lost_task(task: Any, limit: str) -> Problem:
    log = Path(task.paths.stdout)
    text = log.read_text(errors="replace").strip() if log.exists() else ""
    advice = "Finished episodes are kept: the same command submits only the rest."
    if _TIME_LIMIT_IN_LOG.search(text):
        cause = f"SLURM job {task.job_id} reached its time limit (--time {limit})"
        return Problem(log, cause, advice=f"{advice} Raise --time or --jobs to finish in one run.")
    ending = "".join(f"\n    {line}" for line in text.splitlines()[-_LOG_LINES_SHOWN:]) or " it never started"
    return Problem(log, f"SLURM job {task.job_id} failed or was cancelled:{ending}", advice=f"\n    {advice}")
