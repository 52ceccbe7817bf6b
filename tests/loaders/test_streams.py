"""Episode-ordered streams, and what a long-running loader holds on to."""

import multiprocessing
import os
import sys
import tracemalloc

import pytest

from robomme_data import FrameSamp, UsageError, load_windows
from robomme_data.loaders import arrow_store, lerobot_store
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import read_code
from tests.running import NAME, convert

HEAD = "observation.images.cam_head"


def lanes_of(stream):
    samples = list(stream)
    return [samples[lane :: stream.batch_size] for lane in range(stream.batch_size)]


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 1), (3, 1), (1, 2), (2, 2)])
def test_lanes_hold_whole_episodes_in_order_once_each(recall, batch_size, world_size):
    windows = load_windows(recall.out / NAME, cameras=["cam_head"], stride=5)
    streams = [
        windows.stream(batch_size, rank=rank, world_size=world_size, seed=3) for rank in range(world_size)
    ]
    assert len(set(map(len, streams))) == 1
    seen = []
    for lane in (lane for stream in streams for lane in lanes_of(stream)):
        previous = None
        for sample in lane:
            episode, _, step = read_code(sample[HEAD])
            if sample["valid"]:
                assert sample["reset"] == (step == 0)
                assert sample["reset"] or previous == (episode, step - 5)
                seen.append(previous := (episode, step))
            else:
                assert not sample["reset"]
                assert not sample["action_mask"].any()
    assert sorted(seen) == [windows.locate(index) for index in range(len(windows))]


def test_the_seed_orders_the_episodes(recall):
    windows = load_windows(recall.out / NAME, cameras=[], stride=1000)
    orders = [
        [windows.stream(seed=seed).locate(index)[0] for index in range(4)] for seed in (None, 1, 1, 2, 3)
    ]
    assert (orders[0], orders[1]) == ([0, 1, 2, 3], orders[2])
    assert len(set(map(tuple, orders))) > 2


def test_too_many_lanes_and_another_batch_size_are_refused(recall):
    windows = load_windows(recall.out / NAME)
    with pytest.raises(UsageError, match=r"6 lanes .* there are 4"):
        windows.stream(3, world_size=2)
    with pytest.raises(UsageError, match="batch_size=2"):
        windows.stream(2).__getitems__([0, 1, 2])


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_memory_and_open_files_level_off(tmp_path, out, monkeypatch):
    source = write_collection(
        tmp_path / "c", recordings(1, captures=100, cameras=("cam_head",)), sidecars=False
    )
    for number in range(1, 24):
        os.link(episode_file(source, 0), episode_file(source, number))
    convert(source, out)
    for module in (arrow_store, lerobot_store):
        monkeypatch.setattr(module, "_CACHE_BYTES", 50_000)  # four of these episodes
    monkeypatch.setattr(lerobot_store, "_OPEN_VIDEOS", 4)
    for folder in (NAME, f"{NAME}_lerobot"):
        windows, held = load_windows(out / folder), []
        tracemalloc.start()
        for episode in range(24):
            windows.at(episode, 50)
            held.append((tracemalloc.get_traced_memory()[0], len(os.listdir("/proc/self/fd"))))  # noqa: PTH208
        tracemalloc.stop()
        assert held[-1][0] - held[7][0] < 80_000  # the tables of 16 more episodes would be 177,000 bytes
        assert held[-1][1] <= held[7][1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("folder", [NAME, f"{NAME}_lerobot"])
def test_a_forked_child_reads_after_its_parent_has(recall, folder):
    windows = load_windows(recall.out / folder, FrameSamp(16), threads=2)

    def read(step):
        assert read_code(windows.at(3, step)["history.images.cam_head"][-1]) == (3, "cam_head", step)

    read(50)
    child = multiprocessing.get_context("fork").Process(target=read, args=(90,), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    read(51)
