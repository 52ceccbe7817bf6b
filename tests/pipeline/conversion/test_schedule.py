"""How a machine's cores share the episodes."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

import robomme_data
from robomme_data import DataError
from robomme_data.core.processes import no_progress
from robomme_data.pipeline.conversion import engines
from robomme_data.pipeline.conversion.jobs import Job
from robomme_data.storage.formats.encoding import CameraPass
from tests.fixtures.collections import episode_file, write_collection
from tests.fixtures.recording import Recording
from tests.running import convert, policy_digests, replace_key, with_row


def test_the_longest_episodes_go_first(tmp_path, out, monkeypatch):
    lengths, call = [], Job.__call__
    monkeypatch.setattr(
        Job, "__call__", lambda job: (lengths.append(job.survey.recording.length), call(job))[1]
    )
    source = write_collection(tmp_path / "c", [Recording(*each) for each in enumerate([21, 31, 26])])
    robomme_data.convert(source, out, to="arrow", executor=ThreadPoolExecutor(1))
    assert lengths == [30, 25, 20]


@pytest.mark.parametrize(("cores", "offered"), [(0, []), (1, []), (2, [1]), (3, [0, 1])])
def test_idle_cores_are_offered_to_the_jobs_that_are_left(monkeypatch, cores, offered):
    futures, found = {Future(): position for position in range(2)}, set()
    jobs = [SimpleNamespace(images=1, offer_idle_cores=partial(found.add, position)) for position in range(2)]

    def finish_the_first(pending, *_):
        first = min(pending, key=futures.get)
        first.set_result(())
        return {first}, pending - {first}

    monkeypatch.setattr(engines, "wait", finish_the_first)
    engines._await(futures, jobs, no_progress, cores)
    assert sorted(found) == offered


def test_threads_that_start_midway_change_no_byte(recall, out, monkeypatch):
    threads, run, call = set(), CameraPass.run, Job.__call__

    def noting_run(camera_pass, rows):
        threads.add((rows.start > 0, threading.current_thread().name.startswith("job")))
        under_way[-1].offer_idle_cores()
        return run(camera_pass, rows)

    under_way = []
    monkeypatch.setattr(Job, "__call__", lambda job: (under_way.append(job), call(job))[1])
    monkeypatch.setattr(CameraPass, "run", noting_run)
    robomme_data.convert(recall.source, out, executor=ThreadPoolExecutor(1, "job"))
    assert threads == {(False, True), (True, False)}
    assert policy_digests(out) == policy_digests(recall.out)


def test_a_fault_stays_with_its_own_episode(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(number, 20 + 5 * number) for number in range(3)])
    replace_key(episode_file(source, 0), "vision/cam_head/colors", with_row(7, b"no image"))
    with pytest.raises(DataError, match=episode_file(source, 0).name):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].rows == 24 + 29
