"""After any interruption, the same command ends with the bytes of a clean run."""

import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest

from robomme_data import DataError, load_windows
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.pipeline.conversion.kills import run_with_snapshots
from tests.pipeline.conversion.processes import (
    assert_ends,
    ctrl_c_until_it_ends,
    errors_at_the_end,
    kill_a_worker,
    start,
    wait_for,
)
from tests.running import COMMAND, NAME, convert, digests, manifest, run_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc"),
]

WITH_SMALL_FILES = [shutil.which("bash"), "-c", 'ulimit -f 60; exec "$@"', "bash"]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """Long enough to be caught at work."""
    folder = tmp_path_factory.mktemp("slow")
    source = write_collection(
        folder / "c",
        recordings(1, captures=250, size=(240, 320), cameras=("cam_head",)),
        color="swapped",
        sidecars=False,
    )
    for number in range(1, 5):
        os.link(episode_file(source, 0), episode_file(source, number))
    convert(source, folder / "out")
    return SimpleNamespace(source=source, clean=digests(folder / "out"))


@pytest.mark.parametrize(
    ("interrupt", "code", "message"),
    [
        (ctrl_c_until_it_ends, 130, "interrupted"),
        (subprocess.Popen.kill, -9, ""),
        (kill_a_worker, 1, "a worker died"),
    ],
    ids=["ctrl-c", "kill -9", "dead worker"],
)
def test_an_interrupted_run_leaves_no_worker_and_resumes(slow, out, interrupt, code, message):
    process = start(*COMMAND, "convert", slow.source, out, "--workers", 1)
    wait_for(lambda: list(out.glob(".robomme/*/receipts/*")))
    interrupt(process)
    assert_ends(process, code, message)
    assert 0 < convert(slow.source, out).datasets[0].encoded_episodes < 5
    assert digests(out) == slow.clean


def assert_whole_or_unloadable(out, row_counts):
    """A folder that says it is finished must read to its end. Any other must be refused when it is opened."""
    for folder in (out / NAME, out / f"{NAME}_lerobot"):
        if (folder / "robomme.json").exists() and manifest(folder)["finished"]:
            windows = load_windows(folder)
            assert len(windows) in row_counts
            assert len(list(windows)) == len(windows)
        else:
            with pytest.raises(DataError, match="unfinished" if folder.exists() else None):
                load_windows(folder)
        if folder.exists():
            with suppress(FileNotFoundError):
                rows = datasets.load_dataset(str(folder), split="train", streaming=True)
                assert len(list(rows.select_columns("frame_index"))) in row_counts
    lerobot = out / f"{NAME}_lerobot"
    if (lerobot / "meta/info.json").exists():
        episodes = int((lerobot / "meta/info.json").read_text().split('"total_episodes": ')[1][0])
        assert len(list(lerobot.glob("data/*/*"))) == episodes == len(list(lerobot.glob("videos/*/*/*"))) / 2


@pytest.mark.parametrize("update", [False, True], ids=["first run", "update that renumbers"])
def test_a_kill_at_any_change_loses_nothing(source, tmp_path, update):
    before = tmp_path / "before"
    before.mkdir()
    if update:
        aside = episode_file(source, 0).rename(tmp_path / "aside")
        convert(source, before)
        aside.rename(episode_file(source, 0))

    def run_with_kills(out, moments):
        shutil.copytree(before, out)
        return run_with_snapshots(lambda: convert(source, out), out, moments)

    _, changes = run_with_kills(tmp_path / "clean", ())
    # Most go to the last stretch, in which the folders themselves change.
    rng, last_stretch = random.Random(update), range(changes // 2, changes)
    kills = min(int(os.environ.get("KILLS", 3)), len(last_stretch))
    moments = {rng.randrange(1, changes // 2), *rng.sample(last_stretch, kills)}
    killed, _ = run_with_kills(tmp_path / "out", moments)
    assert len(killed) == len(moments)
    for out in killed:
        assert_whole_or_unloadable(out, {43, 63})
        assert convert(source, out).datasets[0].encoded_episodes <= (1 if update else 3)
        assert digests(out) == digests(tmp_path / "clean")


@pytest.mark.parametrize("to", ["arrow", "lerobot"])
def test_a_write_that_fails_midway_is_explained_and_resumed(slow, out, to):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        errors = run_command("convert", slow.source, out, "--to", to, expect=1).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Free some disk space" in errors
    convert(slow.source, out)
    assert digests(out) == slow.clean


def test_a_write_that_fails_ends_the_demo():
    process = start(*WITH_SMALL_FILES, *COMMAND, "demo", "--episodes", 30, "--workers", 1)
    assert "too large" in errors_at_the_end(process).rpartition("\nerror: ")[2]
    assert process.returncode == 1


def test_a_disk_that_fills_while_finalizing_leaves_no_half_folder(source, tmp_path, out, monkeypatch):
    write_bytes = Path.write_bytes

    def full_at_the_manifest(path, content):
        if b'"finished": true' in content:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full_at_the_manifest)
        with pytest.raises(DataError, match="No space left"):
            convert(source, out)
    with pytest.raises(DataError, match="unfinished"):
        load_windows(out / NAME)
    assert convert(source, out).images == 0
    convert(source, tmp_path / "clean")
    assert digests(out) == digests(tmp_path / "clean")


def test_disk_space_is_checked_first(source, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(
        DataError, match=r"not enough disk space: about \d+.\d kB is needed and 1.0 kB is free"
    ):
        convert(source, out)
    assert not list(out.glob(".robomme/*/staged/*"))


def test_a_second_converter_is_refused_and_shards_run_side_by_side(recall, out):
    def convert_beside(done, total):
        if printed:
            return
        for shard in (None, "0/2", "1/3"):
            with pytest.raises(DataError, match="another converter is already running"):
                convert(recall.source, out, shard=shard)
        printed.append(run_command("convert", recall.source, out, "--shard", "1/2").stdout)

    printed = []
    convert(recall.source, out, shard="0/2", progress=convert_beside)
    assert "without --shard" in printed[0]
    assert not (out / NAME).exists()
    assert convert(recall.source, out).images == 0
    assert digests(out) == digests(recall.out)
