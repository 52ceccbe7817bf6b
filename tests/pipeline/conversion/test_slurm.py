"""`--engine slurm` on a real cluster. These run only under `scripts/slurm-node`."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.pipeline.conversion.processes import ctrl_c_until_it_ends, wait_for
from tests.running import COMMAND, NAME, convert, digests, replace_key, run_command, with_row

pytestmark = [
    pytest.mark.newest,
    pytest.mark.skipif(not os.environ.get("ROBOMME_TEST_SLURM"), reason="needs scripts/slurm-node"),
]

SLURM = ["--engine", "slurm", "--partition", "test", "--time", "00:10:00", "--jobs", "2"]

# Has queued the job, and takes its time to say so.
SLOW_SBATCH = """#!{python}
import pathlib, subprocess, sys, time
answer = subprocess.check_output(["{sbatch}", "--hold", *sys.argv[1:]], text=True)
pathlib.Path("submitted").touch()
time.sleep(2)
print(answer)
"""


@pytest.fixture(autouse=True)
def _empty_queue_afterwards():
    yield
    slurm("scancel", "--partition=test")
    wait_for(lambda: not queued())


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_collection(
        folder / "c", recordings(1, captures=1500, size=(240, 320)), color="swapped", sidecars=False
    )
    for number in range(1, 6):
        os.link(episode_file(folder / "c", 0), episode_file(folder / "c", number))
    convert(folder / "c", folder / "local")
    return folder


def slurm(*command):
    return subprocess.check_output(command, text=True)


def queued():
    return slurm("squeue", "--noheader", "--array", "--format=%i").split()


def log_of(out, job):
    return next(out.glob(f".robomme/*/logs/{job}_0_log.out")).read_text()


def submit(source, out, *flags):
    command = [*COMMAND, "convert", source, out, *SLURM, *flags]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def start(source, out, *flags):
    process = submit(source, out, *flags)
    wait_for(lambda: process.poll() is not None or list(out.glob(".robomme/*/receipts/*")))
    return process


def test_the_output_is_that_of_a_local_run_and_a_rerun_submits_nothing(recall, out):
    result = run_command("convert", recall.source, out, *SLURM, "--workers", 2)
    assert "Encoded 852 images" in result.stdout
    assert digests(out) == digests(recall.out)
    logs = list(out.glob(".robomme/*/logs/*.out"))
    assert len(logs) == 2
    run_command("convert", recall.source, out, *SLURM)
    assert list(out.glob(".robomme/*/logs/*.out")) == logs


def test_a_cancelled_job_is_reported_with_its_log_and_only_its_rest_is_resubmitted(long, out):
    process = start(long / "c", out)
    subprocess.run(["scancel", victim := queued()[0]], check=True)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert f"logs/{victim}_0_log.out: SLURM job {victim} failed or was cancelled" in errors
    assert not (out / NAME).exists()
    finished = len(list(out.glob(".robomme/*/receipts/*")))
    assert 3 <= finished < 6
    assert f"({finished} reused)" in run_command("convert", long / "c", out, *SLURM).stdout
    assert digests(out) == digests(long / "local")


def test_ctrl_c_cancels_the_array(long, out):
    process = start(long / "c", out)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    wait_for(lambda: not queued())
    assert len(list(out.glob(".robomme/*/receipts/*"))) < 6


def test_ctrl_c_while_sbatch_runs_cancels_the_array(long, out, tmp_path, monkeypatch):
    slow_sbatch = tmp_path / "sbatch"
    slow_sbatch.write_text(SLOW_SBATCH.format(python=sys.executable, sbatch=shutil.which("sbatch")))
    slow_sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    process = submit(long / "c", out)
    wait_for((tmp_path / "submitted").exists)
    ctrl_c_until_it_ends(process)
    process.communicate()
    assert (process.returncode, queued()) == (130, [])


def test_the_time_limit_is_named(long, out):
    process = submit(long / "c", out, "--time", "1", "--jobs", "1")
    wait_for(lambda: list(out.glob(".robomme/*/scratch/*/*.progress")))
    slurm("scancel", "--signal=STOP", job := queued()[0])  # so that it cannot finish in time on any machine
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert f"SLURM job {job} reached its time limit (--time 1)" in errors


def test_the_warning_before_the_time_limit_ends_a_task_and_the_rest_resumes(long, out):
    process = start(long / "c", out, "--jobs", "1")
    slurm("scancel", "--signal=USR2", job := queued()[0])
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert f"SLURM job {job} reached its time limit (--time 00:10:00)" in errors
    assert "TypeError" not in log_of(out, job)
    assert 0 < convert(long / "c", out).datasets[0].encoded_episodes < 6
    assert digests(out) == digests(long / "local")


def test_a_task_that_is_warned_long_before_its_limit_is_requeued(long, out):
    """That is how a cluster announces preemption."""
    process = start(long / "c", out, "--time", "1-00", "--jobs", "1")
    slurm("scancel", "--signal=USR2", job := queued()[0])
    wait_for(lambda: process.poll() is not None or slurm("squeue", "--noheader", "--states=PENDING"))
    time.sleep(4)  # SLURM loses a job that starts again while its first run is still being cleaned up.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert digests(out) == digests(long / "local")


@pytest.mark.parametrize(
    ("flags", "memory"), [([], "3G"), (["--mem", "1500m"], "1500M"), (["--mem", "none"], "0")]
)
def test_a_task_gets_what_was_asked_for_even_from_inside_another_job(source, out, flags, memory):
    outer_job = {"SLURM_MEM_PER_CPU": "9000", "SLURM_NTASKS": "4", "SRUN_CPUS_PER_TASK": "8"}
    own = {"SBATCH_JOB_NAME": "mine", "SQUEUE_USERS": "nobody"}
    flags = [*SLURM, "--jobs", 1, "--workers", 2, *flags]
    run_command("convert", source, out, *flags, env=os.environ | outer_job | own)
    (log,) = out.glob(".robomme/*/logs/*.out")
    job = log.name.partition("_")[0]
    granted = slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%j %C %m %l")
    assert granted.split() == ["mine", "2", memory, "10:00"]
    assert "--cpus-per-task=2 " in log.with_name(f"{job}_submission.sh").read_text().partition("srun ")[2]


def test_a_bad_frame_comes_back_from_the_cluster_by_name(source, out):
    replace_key(episode_file(source, 2), "vision/cam_head/colors", with_row(7, b""))
    assert (
        "episode_0000002.hdf5: vision/cam_head/colors: frame 7"
        in run_command("convert", source, out, *SLURM, expect=1).stderr
    )


def test_a_refused_submission_is_explained(source, out):
    assert (
        "invalid partition"
        in run_command("convert", source, out, *SLURM, "--partition", "none", expect=1).stderr
    )
