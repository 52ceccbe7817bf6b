"""The order in which a machine's workers take the episodes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from robomme_data import DataError
from robomme_data.conversion.engines import LocalEngine
from tests.fixtures.collections import episode_file, write_collection
from tests.fixtures.recording import Recording
from tests.running import convert, replace_key, with_row


@dataclass
class Job:
    images: int
    threads: int = 1
    features = SimpleNamespace(cameras="abc")


@pytest.mark.parametrize(
    ("workers", "threads"),
    [(1, [1, 1, 1, 1]), (2, [1, 1, 1, 1]), (3, [1, 1, 1, 3]), (8, [2, 2, 2, 2]), (64, [3] * 4)],
)
def test_the_longest_go_first_and_threads_take_only_idle_cores(workers, threads):
    positions, jobs = zip(*LocalEngine(workers)._schedule(list(map(Job, [5, 9, 5, 7]))), strict=True)
    assert positions == (1, 3, 0, 2)
    assert [job.threads for job in jobs] == threads


def test_a_caller_s_executor_gets_no_threads():
    assert [job.threads for _, job in LocalEngine(8, ThreadPoolExecutor())._schedule([Job(1)])] == [1]


def test_a_fault_stays_with_its_own_episode(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(number, 20 + 5 * number) for number in range(3)])
    replace_key(episode_file(source, 0), "vision/cam_head/colors", with_row(7, b"no image"))
    with pytest.raises(DataError, match=episode_file(source, 0).name):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].rows == 24 + 29
