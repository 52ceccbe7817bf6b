"""An engine that runs a conversion's jobs in a SLURM job array, on a shared file system.

A *job* is our work on one episode, as everywhere in this package. A *task* here is one member of the array,
which runs several jobs. Messages call it a SLURM job, as users do.
"""

import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem, UsageError, make_missing_extra_error
from robomme_data.core.processes import Progress, ignore_ctrl_c, no_progress
from robomme_data.pipeline.conversion.engines import Failures, LocalEngine
from robomme_data.pipeline.conversion.jobs import Job
from robomme_data.pipeline.conversion.options import ConversionOptions

_DEFAULT_TASKS = 16
_DEFAULT_TIME_LIMIT = "120"
_GB_PER_PROCESS = 1
_POLL_SECONDS = 2
_LOG_LINES_SHOWN = 5
_RESULT_DELAY_SECONDS = 10  # A shared file system may show a finished task's result late.
_WARNING_SECONDS = 10  # A task has nothing to save, so it needs little warning of its time limit.
_TIME_LIMIT_IN_LOG = re.compile("this job is timed-out|DUE TO TIME LIMIT")  # submitit and SLURM write these.
# These variables name the cluster, or hold the user's choices. The others describe a job that we may be in.
_KEPT_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class SlurmEngine:
    """An engine that submits one job array, and waits for it.

    Attributes:
        workers: The processes, and so the CPUs, of each task.
        max_tasks: The largest size of the array.
        partition: The partition, or None for the cluster's default.
        time_limit: The limit of each task, in any form that sbatch takes.
        memory: The memory of each task, such as "8G". With "none", the cluster decides.
    """

    workers: int
    max_tasks: int
    partition: str | None
    time_limit: str
    memory: str

    @classmethod
    def from_options(cls, options: ConversionOptions) -> "SlurmEngine":
        """Return the engine for these options. Raise `UsageError` if one is wrong, or if SLURM is missing."""
        if options.time and not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", options.time):
            raise UsageError(f"--time takes minutes, HH:MM:SS or D-HH:MM:SS, not {options.time!r}")
        if options.mem and not re.fullmatch(r"\d+([KMGT]B?)?|none", options.mem, re.IGNORECASE):
            raise UsageError(f"--mem takes a size such as 8G or 500M, or none, not {options.mem!r}")
        if options.partition and not re.fullmatch(r"[\w.,+-]+", options.partition):
            raise UsageError(f"{options.partition!r} is not the name of a partition")
        if find_spec("submitit") is None:
            raise make_missing_extra_error("--engine slurm", "slurm")
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise UsageError("--engine slurm needs sbatch and squeue; run it on the cluster's login node")
        workers = options.workers or 1
        processes = workers + 1  # The workers have a parent.
        return cls(
            workers=workers,
            max_tasks=options.jobs or _DEFAULT_TASKS,
            partition=options.partition,
            time_limit=options.time or _DEFAULT_TIME_LIMIT,
            memory=options.mem or f"{_GB_PER_PROCESS * processes}G",
        )

    @property
    def parallel_jobs(self) -> int:
        """The number of workers in all tasks together."""
        return self.max_tasks * self.workers

    def __call__(self, jobs: Sequence[Job], progress: Progress) -> Failures:
        if not jobs:
            return {}
        task_count = min(self.max_tasks, len(jobs))
        # With 3 tasks, the first runs jobs 0, 3, 6 and so on.
        indices_by_task = [range(first, len(jobs), task_count) for first in range(task_count)]
        jobs_by_task = [jobs[first::task_count] for first in range(task_count)]
        tasks: list[Any] = []
        try:
            with ignore_ctrl_c():  # An interrupted sbatch could queue an array whose number we never learn.
                tasks = self._submit(jobs_by_task, log_folder=jobs[0].workspace.root / "logs")
            _wait_for_array(_get_array_id(tasks), jobs, progress)
        except BaseException:
            if tasks:
                with ignore_ctrl_c():
                    _run_slurm_command("scancel", _get_array_id(tasks))
            raise
        failures = self._collect_failures(tasks, indices_by_task)
        total = sum(job.images for job in jobs)
        progress(total, total)
        return failures

    def _submit(self, jobs_by_task: list[Sequence[Job]], log_folder: Path) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(log_folder, max_num_timeout=0)
        executor.update_parameters(
            job_name="robomme-data",
            time=to_whole_minutes(self.time_limit),
            signal_delay_s=_WARNING_SECONDS,
            cpus_per_task=self.workers,
            srun_args=[f"--cpus-per-task={self.workers}"],  # SLURM 22.05 does not give srun sbatch's value.
            mem=None if self.memory.lower() == "none" else self.memory,
            partition=self.partition,
            array_parallelism=len(jobs_by_task),
            stderr_to_stdout=True,
        )
        progress_by_task = [no_progress] * len(jobs_by_task)
        try:
            with _outside_any_slurm_job():
                return list(executor.map_array(LocalEngine(self.workers), jobs_by_task, progress_by_task))
        except submitit.core.utils.FailedJobError as error:
            raise DataError(Problem(log_folder, f"sbatch refused the job ({str(error).strip()})")) from error

    def _collect_failures(self, tasks: Sequence[Any], indices_by_task: Sequence[range]) -> Failures:
        """Return the problems of bad episodes. Raise `DataError` if a task ended without a result."""
        deadline = time.monotonic() + _RESULT_DELAY_SECONDS
        failures: Failures = {}
        lost_tasks = []
        for task, job_indices in zip(tasks, indices_by_task, strict=True):
            task_failures = _read_result(task, deadline)
            if task_failures is None:
                lost_tasks.append(_explain_lost_task(task, self.time_limit))
                continue
            for index_in_task, problems in task_failures.items():
                failures[job_indices[index_in_task]] = problems
        if lost_tasks:
            episode_problems = [problem for problems in failures.values() for problem in problems]
            raise DataError(*lost_tasks, *episode_problems)
        return failures


def to_whole_minutes(limit: str) -> int:
    """Convert one of sbatch's time limits to minutes, the only form that submitit takes. Seconds round up.

    The forms are `MM`, `MM:SS`, `HH:MM:SS`, `D-HH`, `D-HH:MM` and `D-HH:MM:SS`.
    """
    days, _, clock = limit.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    starts_with_hours = days or len(numbers) == 3
    unit_seconds = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, unit_seconds, strict=False))
    return int(days or 0) * 24 * 60 + math.ceil(seconds / 60)


@contextmanager
def _outside_any_slurm_job() -> Iterator[None]:
    """Hide the variables of an enclosing salloc or sbatch, whose CPUs and memory our tasks would inherit."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
    with clean_env():
        os.environ.update(kept)
        yield


def _get_array_id(tasks: Sequence[Any]) -> str:
    """Return "123" for tasks with the ids "123_0", "123_1" and so on."""
    array_id, _, _ = str(tasks[0].job_id).partition("_")
    return array_id


def _run_slurm_command(*command: str) -> subprocess.CompletedProcess[str]:
    """Run squeue or scancel without the user's default filters, which could hide our array."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    return subprocess.run(command, capture_output=True, text=True, env=variables)


def _wait_for_array(array_id: str, jobs: Sequence[Job], progress: Progress) -> None:
    total = sum(job.images for job in jobs)
    images_done = [0] * len(jobs)
    progress(0, total)
    while _is_queued(array_id):
        time.sleep(_POLL_SECONDS)
        for index, job in enumerate(jobs):
            if images_done[index] < job.images:
                images_done[index] = job.count_images_done()
        progress(min(sum(images_done), total - 1), total)  # The work is complete only once results are read.


def _is_queued(array_id: str) -> bool:
    """Ask squeue. submitit would ask sacct, which never answers on a cluster without accounting."""
    answer = _run_slurm_command("squeue", "--noheader", "--format=%i", f"--jobs={array_id}")
    if answer.returncode == 0:
        return bool(answer.stdout.strip())
    # Any other error comes from a busy controller, and says nothing about the array.
    return "Invalid job id" not in answer.stderr


def _read_result(task: Any, deadline: float) -> Failures | None:
    """Return what a task's engine returned, or None if the task did not finish."""
    from submitit.core.utils import pickle_load

    while not task.paths.result_pickle.exists():
        if time.monotonic() > deadline:
            return None
        time.sleep(0.5)
    outcome, result = pickle_load(task.paths.result_pickle)  # Our own task wrote this file a moment ago.
    failures: Failures | None = result if outcome == "success" else None
    return failures


def _explain_lost_task(task: Any, time_limit: str) -> Problem:
    log = Path(task.paths.stdout)
    text = log.read_text(errors="replace").strip() if log.exists() else ""
    advice = "Finished episodes are kept: the same command submits only the rest."
    if _TIME_LIMIT_IN_LOG.search(text):
        cause = f"SLURM job {task.job_id} reached its time limit (--time {time_limit})"
        return Problem(log, cause, advice=f"{advice} Increase --time or --jobs to finish in one run.")
    last_lines = "".join(f"\n    {line}" for line in text.splitlines()[-_LOG_LINES_SHOWN:])
    cause = f"SLURM job {task.job_id} failed or was cancelled:{last_lines or ' it never started'}"
    return Problem(log, cause, advice=f"\n    {advice}")
