"""Episode-ordered streams, and what a long-running loader holds on to."""

import multiprocessing
import os
import sys
import tracemalloc

import numpy as np
import pytest

from robomme_data import FrameSamp, Keyframes, SubtaskAnchored, UsageError, load_analysis, load_windows
from robomme_data.storage.formats import arrow as arrow_store
from robomme_data.storage.formats import video_store
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import read_code
from tests.history.test_buffer import SAMPLERS
from tests.running import NAME, convert

HEAD = "observation.images.cam_head"


def batch_rows_of(stream):
    samples = list(stream)
    return [samples[batch_row :: stream.batch_size] for batch_row in range(stream.batch_size)]


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 1), (3, 1), (1, 2), (2, 2)])
def test_batch_rows_hold_whole_episodes_in_order_once_each(recall, batch_size, world_size):
    windows = load_windows(recall.out / NAME, cameras=["cam_head"], stride=5)
    streams = [
        windows.stream(batch_size, rank=rank, world_size=world_size, seed=3) for rank in range(world_size)
    ]
    assert len(set(map(len, streams))) == 1
    seen = []
    for batch_row in (batch_row for stream in streams for batch_row in batch_rows_of(stream)):
        previous = None
        for sample in batch_row:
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


def test_too_many_batch_rows_and_another_batch_size_are_refused(recall):
    windows = load_windows(recall.out / NAME)
    with pytest.raises(UsageError, match=r"6 batch rows .* there are 4"):
        windows.stream(3, world_size=2)
    for batch in ([0], [0, 1, 2], [1, 2], [1, 0], [0, 2], []):
        with pytest.raises(UsageError, match="batch_size=2"):
            windows.stream(2).__getitems__(batch)
    assert len(windows.stream(2).__getitems__([2, 3])) == 2


@pytest.mark.parametrize("suffix", ["", "_lerobot"])
@pytest.mark.parametrize(("stride", "steps"), [(1, range(14)), (3, [0, 3, 4, 7, 10, 13])])
def test_the_video_demonstration_comes_first_without_its_actions(robomme, suffix, stride, steps):
    windows = load_windows(robomme.out / f"VideoUnmask{suffix}", action_horizon=6, stride=stride)
    batch_row = batch_rows_of(windows.stream(3))[0]
    assert [read_code(each["observation.images.front"])[2] for each in batch_row if each["valid"]] == list(
        steps
    )
    for sample, step in zip(batch_row, steps, strict=False):
        assert (sample["reset"], sample["is_video_demo"]) == (step == 0, step < 4)
        if step < 4:
            assert (sample["action"].any(), sample["action_mask"].any()) == (False, False)
        else:
            np.testing.assert_equal({key: sample[key] for key in windows[0]}, windows.at(0, step))


@pytest.mark.parametrize("history", [*SAMPLERS, Keyframes(3), SubtaskAnchored(3)], ids=repr)
def test_a_streams_history_is_causal_and_equals_the_buffers_during_the_demonstration(robomme, history):
    windows = load_windows(robomme.out, history, episodes=[0], labels=load_analysis(robomme.out))
    stream, buffer = windows.stream(), None if history.oracle else windows.buffer()
    assert len(stream) == 14
    for step, sample in enumerate(stream):
        assert sample["history.steps"].max() <= step
        if buffer is not None:
            buffer.push(windows.observation(0, step), is_video_demo=sample["is_video_demo"])
            online = buffer.sample()
            np.testing.assert_equal(online, {key: sample[key] for key in online})


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_memory_and_open_files_level_off(tmp_path, out, monkeypatch):
    source = write_collection(
        tmp_path / "c", recordings(1, captures=100, cameras=("cam_head",), size=(16, 16)), sidecars=False
    )
    for number in range(1, 24):
        os.link(episode_file(source, 0), episode_file(source, number))
    convert(source, out)
    for module in (arrow_store, video_store):
        monkeypatch.setattr(module, "_CACHE_BYTES", 50_000)  # four of these episodes
    monkeypatch.setattr(video_store, "_OPEN_VIDEOS", 4)
    for folder in (NAME, f"{NAME}_lerobot"):
        windows, held = load_windows(out / folder), []
        tracemalloc.start()
        for episode in range(24):
            windows.at(episode, 50)
            held.append((tracemalloc.get_traced_memory()[0], len(os.listdir("/proc/self/fd"))))  # noqa: PTH208
        tracemalloc.stop()
        assert held[-1][0] - held[7][0] < 80_000  # the tables of 16 more episodes would be 177,000 bytes
        assert held[-1][1] <= held[7][1]


@pytest.mark.slow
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
