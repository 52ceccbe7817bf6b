"""`--engine slurm` on a real cluster. These run only under `scripts/slurm-node`."""

import os
import signal
import subprocess

import pytest

from tests.conversion.test_faults import wait_for
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.running import COMMAND, NAME, convert, digests, replace_key, run_command, with_row

pytestmark = pytest.mark.skipif(not os.environ.get("ROBOMME_TEST_SLURM"), reason="needs scripts/slurm-node")

SLURM = ["--engine", "slurm", "--partition", "test", "--time", "00:10:00", "--jobs", "2"]


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_collection(
        folder / "c", recordings(1, captures=1500, size=(240, 320)), color="exchanged", sidecars=False
    )
    for number in range(1, 6):
        os.link(episode_file(folder / "c", 0), episode_file(folder / "c", number))
    convert(folder / "c", folder / "local")
    return folder


def queued():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()


def start(source, out):
    process = subprocess.Popen([*COMMAND, "convert", source, out, *SLURM], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: process.poll() is not None or list(out.glob(".robomme/*/receipts/*")))
    return process


def test_the_output_is_that_of_a_local_run_and_a_rerun_submits_nothing(recall, out):
    result = run_command("convert", recall.source, out, *SLURM, "--workers", 2)
    assert "852/852 images" in result.stderr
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
