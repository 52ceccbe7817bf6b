"""The benchmarks' repositories as they are on the Hub: large, and full of archives."""

import math
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from robomme_data import DataError, UsageError, inspect, load_analysis, verify
from tests.fixtures.archives import pack
from tests.fixtures.collections import recordings, write_collection
from tests.pipeline.publishing.stand_in_hub import Fault
from tests.running import NAME, convert, digests, policy_digests

pytestmark = pytest.mark.slow


@pytest.fixture
def rmbench(tmp_path, hub, user):
    for task in ("swap_T", "press_button"):
        episodes = recordings(2, cameras=("cam_head",), instruction=f"Do {task}.")
        root = write_collection(tmp_path / "unpacked" / task / "aloha_agilex", episodes, sidecars=False)
        pack(root, tmp_path / f"repo/data/{task}/demo_clean.zip", f"{task}/aloha_agilex")
    pack(tmp_path / "unpacked/swap_T", tmp_path / "repo/assets.zip")
    hub.add_folder(f"{user}/RMBench", tmp_path / "repo")
    return f"hf://datasets/{user}/RMBench"


def test_only_the_selected_task_is_fetched_by_each_command(tmp_path, rmbench, hub, client, user, out):
    def run_all():
        convert(rmbench, out, task="swap_T")
        with ThreadPoolExecutor(1) as executor:
            problems = verify(out, rmbench, executor=executor).problems
        described = inspect(rmbench, task="swap_T").datasets
        return problems, [each.name for each in described], convert(rmbench, out, task="swap_T").images

    assert client(run_all) == ([], ["swap_T"], 0)
    assert hub.downloaded(f"{user}/RMBench") == {"data/swap_T/demo_clean.zip"}
    convert(tmp_path / "unpacked/swap_T", tmp_path / "local")
    assert policy_digests(out, "swap_T") == policy_digests(tmp_path / "local", "swap_T")


def test_one_archive_may_be_named(rmbench, client, out):
    result = client(lambda: convert(f"{rmbench}/data/press_button/demo_clean.zip", out, to="arrow"))
    assert [each.name for each in result.datasets] == ["press_button"]


def test_a_misspelled_task_fetches_nothing(rmbench, hub, client, out):
    with pytest.raises(UsageError, match=r"'swap_t'; choose from: .*press_button, swap_T"):
        client(lambda: convert(rmbench, out, task="swap_t"))
    assert not hub.requested("/resolve/")


def test_no_episode_of_a_repository_with_many_files_is_lost(small, hub, client, user, out):
    hub.add_folder(f"{user}/c", small.source)
    hub.most_siblings = hub.page_size = 2
    hub.faults = [Fault("GET .*/tree/", 503, after=1, times=math.inf)]
    with pytest.raises(DataError, match="the download stopped"):
        client(lambda: convert(f"hf://datasets/{user}/c", out, to="arrow"))
    hub.faults = []
    assert client(lambda: convert(f"hf://datasets/{user}/c", out, to="arrow")).notices == []
    assert list(load_analysis(out).episodes.seed) == [100, 101, 102]


def test_a_hub_source_needs_no_symbolic_links(small, hub, client, user, out):
    def without_links():
        with (
            patch("os.symlink", side_effect=PermissionError(1, "Operation not permitted")),
            patch("huggingface_hub.file_download.are_symlinks_supported", return_value=False),
        ):
            convert(f"hf://datasets/{user}/c", out, to="arrow")

    hub.add_folder(f"{user}/c", small.source)
    client(without_links)
    assert digests(out / NAME) == digests(small.out / NAME)
