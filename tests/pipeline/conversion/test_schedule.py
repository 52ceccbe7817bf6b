"""How a machine's cores share the episodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import robomme_data
from robomme_data import DataError
from robomme_data.pipeline.conversion.jobs import Job
from tests.fixtures.collections import episode_file, write_collection
from tests.fixtures.recording import Recording
from tests.running import convert, replace_key, with_row


def test_the_longest_episodes_go_first(tmp_path, out, monkeypatch):
    lengths, call = [], Job.__call__
    monkeypatch.setattr(
        Job, "__call__", lambda job: (lengths.append(job.survey.recording.length), call(job))[1]
    )
    source = write_collection(tmp_path / "c", [Recording(*each) for each in enumerate([21, 31, 26])])
    robomme_data.convert(source, out, to="arrow", executor=ThreadPoolExecutor(1))
    assert lengths == [30, 25, 20]


def test_a_fault_stays_with_its_own_episode(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(number, 20 + 5 * number) for number in range(3)])
    replace_key(episode_file(source, 0), "vision/cam_head/colors", with_row(7, b"no image"))
    with pytest.raises(DataError, match=episode_file(source, 0).name):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].rows == 24 + 29
