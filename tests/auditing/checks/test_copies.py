"""Copies of an episode count once, whatever their seeds."""

import shutil

import pytest

from robomme_data import audit, load_analysis
from tests.auditing.generator import fair_episodes, write_episodes
from tests.fixtures.collections import edit_json, episode_file
from tests.running import convert

pytestmark = pytest.mark.slow

DISTINCT, COUNT = 4, 24


def convert_copies(folder):
    source = write_episodes(folder / "source", fair_episodes(1, DISTINCT) * (COUNT // DISTINCT))
    for number in range(DISTINCT, COUNT):
        shutil.copy(episode_file(source, number % DISTINCT), episode_file(source, number))
    convert(source, folder / "out", to="arrow")
    return folder / "out"


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    return convert_copies(tmp_path_factory.mktemp("copies"))


def test_every_check_counts_the_distinct_episodes(copies):
    report = audit(copies)
    found = {each.check: each.detail for each in report.verdicts}
    assert report.ok
    assert "24 episodes hold 4 distinct recordings" in found["copies"]
    tests = [each for each in report.verdicts if each.kind in ("balance", "shortcut")]
    assert {(each.outcome.value, each.detail[:14]) for each in tests} == {("undecided", "n=4 is too few")}
    assert "in 4 of 4 episodes" in found["pixels against labels"]
    assert "at n=4, up to 1 in 5" in found["coverage"]
    assert "no cue" not in found["coverage"]
    assert report.datasets[0].tables["coverage"]["decisions"][0] == report.tasks["recalls"][0] == 4


def test_tables_by_episode_keep_the_copies(copies):
    assert len(load_analysis(copies).cue_pixels()) == COUNT


def test_a_folder_of_format_2_does_not_know_its_copies(copies, out):
    def forget(manifest):
        for episode in manifest["dataset"]["episodes"]:
            del episode["content"]

    edit_json(shutil.copytree(load_analysis(copies).folder.path, out) / "robomme.json", forget)
    assert set(load_analysis(out).balance()["n"]) == {COUNT}


def test_a_shared_seed_joins_the_copies_of_both_episodes(tmp_path):
    """Episodes 0 and 1 are recorded differently. Their copies 2 and 3 share a seed."""
    source = write_episodes(tmp_path / "source", fair_episodes(1, 1) * 4, seeds=[1, 2, 3, 3])
    for number in (2, 3):
        shutil.copy(episode_file(source, number - 2), episode_file(source, number))
    convert(source, tmp_path / "out", to="arrow")
    assert set(load_analysis(tmp_path / "out").balance()["n"]) == {1}
