"""A LeRobot dataset on the Hub is fetched only as far as the selection needs."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import pytest

from robomme_data import UsageError, load_analysis
from tests.fixtures.lerobot import ROBOMME_KEYS, Take, read_listing, write_lerobot, write_listing
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub, user  # noqa: F401
from tests.running import convert, policy_digests
from tests.sources.test_lerobot_copies import BIN_FILL, UNMASK, official

pytestmark = pytest.mark.slow

METADATA = {"meta/info.json", "meta/tasks.parquet", "meta/episodes/chunk-000/file-000.parquet"}


def test_one_task_and_one_camera_of_a_subfolder(tmp_path, hub, client, user, out):
    episodes = [official(0, UNMASK, 2), official(1, BIN_FILL, 0), official(2, BIN_FILL, 0)]
    local = write_lerobot(tmp_path / "repo/data/copy", episodes, per_file=1, **ROBOMME_KEYS)
    write_lerobot(tmp_path / "repo/data/other")
    hub.add_folder(f"{user}/repo", tmp_path / "repo")
    uri, options = (
        f"hf://datasets/{user}/repo/data/copy",
        {"task": "BinFill", "episodes": "2", "cameras": "front"},
    )

    with pytest.raises(UsageError, match="unknown --task 'recall_order_after_cleanup'"):
        client(
            lambda: convert(f"hf://datasets/{user}/repo/data/other", out, task="recall_order_after_cleanup")
        )
    client(lambda: convert(uri, out, **options))
    wanted = {*METADATA, "data/chunk-000/file-002.parquet", "videos/image/chunk-000/file-002.mp4"}
    assert hub.downloaded(f"{user}/repo") == {
        *(f"data/copy/{name}" for name in wanted),
        *(f"data/other/{name}" for name in METADATA),
    }
    assert client(lambda: convert(uri, out, **options)).images == 0
    convert(local, tmp_path / "local", **options)
    assert policy_digests(out, "BinFill") == policy_digests(tmp_path / "local", "BinFill")


@pytest.mark.parametrize(
    ("codec", "stale", "options", "tables", "episodes"),
    [
        ("h264", {"tasks": ["Shut it."]}, {"task": "Open it."}, 3, [0, 2]),
        ("h264", {"data/file_index": 1}, {"episodes": "2"}, 3, [2]),
        ("PNG", {}, {"task": "Open it."}, 2, [0, 2]),
    ],
)
def test_more_tables_are_fetched_only_where_they_are_small_or_the_listing_is_stale(
    tmp_path, hub, client, user, out, codec, stale, options, tables, episodes
):
    takes = [Take(number, task=text) for number, text in enumerate(["Open it.", "Shut it.", "Open it."])]
    root = write_lerobot(tmp_path / "repo", takes, per_file=1, codec=codec)
    lines = read_listing(root)
    write_listing(root, [*lines[:2], lines[2] | stale])
    hub.add_folder(f"{user}/repo", root)
    client(lambda: convert(f"hf://datasets/{user}/repo", out, to="arrow", **options))
    assert list(load_analysis(out).episodes.source_episode) == episodes
    assert sum(name.startswith("data/") for name in hub.downloaded(f"{user}/repo")) == tables
