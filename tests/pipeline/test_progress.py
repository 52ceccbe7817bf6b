"""A progress callback starts at 0, never falls, keeps one total, and ends at that total."""

# ruff: noqa: F811 - The fixtures of the stand-in Hub are imported.

import os
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

import robomme_data
from robomme_data.cli import output
from robomme_data.sources import unpacking
from tests.fixtures.archives import pack, pack_files
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.pipeline.publishing.conftest import (  # noqa: F401
    client,
    client_process,
    hub,
    hub_environment,
    running_hub,
    small,
    user,
)
from tests.running import convert, replace_key, with_row


class Reports(list):
    """A progress callback that records its calls."""

    def __call__(self, done, total):
        self.append((done, total))

    def __bool__(self):
        return True

    def check(self):
        """Assert that the calls make one steady bar, and return its total."""
        done, totals = zip(*self, strict=True)
        (total,) = set(totals)
        assert list(done) == sorted(done)
        assert (done[0], done[-1]) == (0, total)
        return total


@pytest.fixture
def reports():
    return Reports()


def write_small_collection(root, count=3):
    return write_collection(root, recordings(count, cameras=("cam_head",)))


def write_archives(root, tasks):
    """Each task gets its own archive and another length, as in RoboMME's download."""
    for number, task in enumerate(tasks):
        file = root.with_name(f"record_dataset_{task}.h5")
        write_robomme(file, [robomme_recording(0, 8 + 3 * number)])
        pack_files({file.name: file}, root / f"{file.name}.tar.gz")
    return root


@pytest.mark.slow
def test_archives_of_several_tasks_and_a_folder_beside_them(tmp_path, out, reports):
    source = write_archives(tmp_path / "source", ["BinFill", "StopCube", "MoveCube"])
    write_small_collection(source / "recall")
    convert(source, out, to="arrow", workers=1, progress=reports)
    total = reports.check()
    assert len({done for done, _ in reports if 0 < done < total - 1}) >= 4

    for step in (
        lambda progress: robomme_data.verify(out, source, executor=ThreadPoolExecutor(1), progress=progress),
        lambda progress: robomme_data.audit(out, progress=progress),
        lambda progress: robomme_data.embed(out, "resize", image_size=8, progress=progress),
    ):
        step(later := Reports())
        later.check()


@pytest.mark.slow
def test_one_archive_in_batches(tmp_path, out, reports, monkeypatch):
    monkeypatch.setattr(unpacking, "_MIN_BATCH_BYTES", 1)
    archive = pack(write_small_collection(tmp_path / "c", 6), tmp_path / "c.zip")
    assert convert(archive, out, to="arrow", workers=1, progress=reports).images == reports.check() == 135


@pytest.mark.slow
def test_a_damaged_last_archive_still_ends_the_bar(tmp_path, out, reports):
    source = write_archives(tmp_path / "source", ["BinFill", "MoveCube", "StopCube"])
    last = source / "record_dataset_StopCube.h5.tar.gz"
    os.truncate(last, last.stat().st_size // 2)
    assert convert(source, out, to="arrow", workers=1, skip_bad=True, progress=reports).skipped
    reports.check()


def test_a_shard_and_then_the_rest_count_their_own_images(tmp_path, out):
    source = write_small_collection(tmp_path / "c")
    shard, rest, nothing = Reports(), Reports(), Reports()
    convert(source, out, to="arrow", shard="0/2", progress=shard)
    convert(source, out, to="arrow", progress=rest)
    convert(source, out, to="arrow", progress=nothing)
    assert (shard.check(), rest.check(), nothing) == (20 + 22, 21, [])


def test_a_resume_that_rechecks_one_episode_and_encodes_others(tmp_path, out, reports):
    source = write_small_collection(tmp_path / "c")
    convert(source, out, to="arrow", shard="0/3")
    os.utime(episode_file(source, 0), (1, 1))
    assert convert(source, out, to="arrow", progress=reports).images == 21 + 22
    assert reports.check() == 20 + 21 + 22


def test_an_episode_that_fails_on_the_way(tmp_path, out, reports):
    source = write_small_collection(tmp_path / "c")
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(7, b""))
    assert convert(source, out, to="arrow", skip_bad=True, progress=reports).skipped
    reports.check()


@pytest.mark.slow
def test_each_stage_of_the_demo():
    stages = {name: Reports() for name in ("drawing", "converting", "auditing")}
    with ThreadPoolExecutor(1) as executor:
        robomme_data.demo("demo", episodes=2, config="demo_clean_chore0", executor=executor, **stages)
    for reports in stages.values():
        reports.check()


@pytest.mark.slow
def test_an_upload_and_its_repetition(small, client, user):
    def publish():
        verifying, uploading = Reports(), Reports()
        with ThreadPoolExecutor(1) as executor:
            robomme_data.publish(small.out, user, executor=executor, verifying=verifying, uploading=uploading)
        return verifying.check(), uploading.check()

    assert client(publish) == client(publish)


def test_a_log_gets_a_line_every_15_seconds_and_none_for_short_work(monkeypatch, capsys):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    seconds = 0
    monkeypatch.setattr(output.time, "monotonic", lambda: seconds)
    with (
        output.show_progress("Embedding", "frames") as counted,
        output.show_progress("Converting") as percent,
    ):
        for seconds in range(0, 41, 10):
            counted(seconds * 100, 4000)
            percent(seconds, 20)
    assert capsys.readouterr().err.splitlines() == [
        "Embedding 2,000/4,000 frames, 100 frames/s, 0:00:20 left",
        "Embedding 3,000/4,000 frames, 100 frames/s, 0:00:10 left",
    ]


def test_a_long_silence_before_any_progress_is_explained(monkeypatch):
    said = queue.Queue()
    monkeypatch.setattr(output, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(output, "say", lambda text, err: said.put(text))
    with output.explain_slow_reading():
        assert said.get(timeout=60).startswith("Still reading the source.")
