"""Real processes that build one cache together, are killed, or fill the disk."""

import multiprocessing
import os
import resource
import signal
import threading
import warnings

import pytest

from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.storage.frame_cache import building
from tests.storage.frame_cache.caches import list_cached, make_cache, measure_file

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FORK = multiprocessing.get_context("fork")  # A new interpreter would take longer than all these tests.
TIMEOUT_SECONDS = 60
DECODE = ArrowStore.decode


@pytest.fixture
def start():
    """A function that runs another function in a new process, which never outlives the test."""
    processes = []

    def start_process(function):
        processes.append(FORK.Process(target=function))
        processes[-1].start()
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.join()


def wait_for_exit_code(process):
    process.join(TIMEOUT_SECONDS)
    return process.exitcode


def call_before_decoding(function):
    """Make this process call `function(episode, first step)` before it decodes each batch."""

    def decode(store, episode, camera, steps, outs, **options):
        function(episode, steps[0])
        DECODE(store, episode, camera, steps, outs, **options)

    ArrowStore.decode = decode


def test_ranks_share_the_work_and_each_returns_with_the_whole_cache(tracks, root, tmp_path, start):
    both_are_decoding = FORK.Barrier(2)

    def run_rank():
        def note(episode, step):
            is_first_call = not (tmp_path / f"rank-{os.getpid()}").exists()
            with (tmp_path / f"rank-{os.getpid()}").open("a") as log:
                log.write(f"{episode} " if step == 0 else "")
            if is_first_call:
                both_are_decoding.wait(TIMEOUT_SECONDS)

        call_before_decoding(note)
        make_cache(root).build(tracks, threads=1)
        assert len(list(root.glob("*/*.npy"))) == 4

    ranks = [start(run_rank), start(run_rank)]
    assert list(map(wait_for_exit_code, ranks)) == [0, 0]
    first, second = (path.read_text().split() for path in tmp_path.glob("rank-*"))
    assert sorted(first + second) == ["0", "1", "2", "3"]
    assert list_cached(make_cache(root), tracks) == [0, 1, 2, 3]


@pytest.fixture
def stuck_rank(tracks, root, start):
    """A process that has written half of the last track, and goes no further."""
    is_stuck = FORK.Event()

    def stop_halfway(episode, step):
        if step >= 64:
            is_stuck.set()
            threading.Event().wait()

    def run_rank():
        call_before_decoding(stop_halfway)
        make_cache(root).build(tracks[3:])

    process = start(run_rank)
    assert is_stuck.wait(TIMEOUT_SECONDS)
    return process


def test_a_killed_rank_leaves_no_frame_and_its_file_is_cleared_by_the_next_run(tracks, root, stuck_rank):
    stuck_rank.kill()
    stuck_rank.join()
    assert next(root.glob("*/*.tmp")).stat().st_size > 0
    assert list_cached(make_cache(root), tracks) == []
    make_cache(root).build(tracks[:1])
    assert not list(root.glob("*/*.tmp"))


def test_a_waiting_rank_takes_over_from_one_that_is_killed(tracks, root, stuck_rank, monkeypatch):
    monkeypatch.setattr(building.time, "sleep", lambda seconds: stuck_rank.kill())
    make_cache(root).build(tracks)
    assert wait_for_exit_code(stuck_rank) == -signal.SIGKILL
    assert list_cached(make_cache(root), tracks) == [0, 1, 2, 3]


def test_a_suspended_rank_does_not_block_the_others_for_ever(tracks, root, stuck_rank, monkeypatch):
    monkeypatch.setattr(building, "_PATIENCE_SECONDS", 0.1)
    with pytest.warns(UserWarning, match="1 of 4 episodes .* another run"):
        make_cache(root).build(tracks)
    assert list_cached(make_cache(root), tracks) == [0, 1, 2]
    assert len(list(root.glob("*/*.tmp"))) == 1


def test_a_write_that_fails_halfway_keeps_the_finished_tracks_and_warns(tracks, root, start):
    def build_on_a_small_disk():
        size_limit = measure_file(tracks[3]) - 1
        with warnings.catch_warnings(record=True) as notices:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
            make_cache(root).build(tracks)
        assert f"writing to {root} failed (File too large)" in str(notices[-1].message)

    assert wait_for_exit_code(start(build_on_a_small_disk)) == 0
    assert list_cached(make_cache(root), tracks) == [0, 1, 2]
    assert not list(root.glob("*/*.tmp"))


def test_a_track_is_on_the_disk_before_it_gets_its_name(tracks, root, monkeypatch):
    """A power cut could otherwise leave a file of the right size, full of zeros."""
    flushes = []
    monkeypatch.setattr(
        os, "fsync", lambda file: flushes.append((os.fstat(file), list(root.glob("*/*.npy"))))
    )
    make_cache(root).build(tracks[:1])
    flushed, named_files = flushes[-1]
    assert named_files == []
    assert flushed.st_size == measure_file(tracks[0])
    assert flushed.st_ino == next(root.glob("*/*.npy")).stat().st_ino
