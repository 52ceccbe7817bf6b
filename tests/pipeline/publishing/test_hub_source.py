"""`convert hf://datasets/USER/NAME`."""

from pathlib import PureWindowsPath

import pytest

from robomme_data import DataError, UsageError, load_analysis
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.pipeline.publishing.stand_in_hub import READER
from tests.running import convert, digests, policy_digests

UNRECOGNISED = {"instruction": "Stack the cups."}


@pytest.mark.slow
def test_only_needed_files_are_fetched_and_the_output_equals_a_local_one(tmp_path, hub, client, user, out):
    root = write_collection(tmp_path / "collection", recordings(cameras=("cam_head",)), video=True)
    repo = hub.add_folder(f"{user}/anything", root)
    repo.commit(repo.files() | {"_traj_data/episode1.pkl": b"x", "task/env.py": b"x", "README.md": b"x"})
    uri = f"hf://datasets/{user}/anything"
    assert client(lambda: convert(uri, out, episodes="1")).notices == []
    assert hub.downloaded(f"{user}/anything") == {
        *("data/episode_0000001.hdf5", "video/episode_0000001.mp4", "instruction/episode_0000001.json"),
        *("scene_info.json", "language_annotation.json", "seed.txt"),
    }
    assert client(lambda: convert(uri, out, overwrite=True)).datasets[0].encoded_episodes == 2
    convert(root, tmp_path / "local")
    assert policy_digests(out) == policy_digests(tmp_path / "local")
    assert load_analysis(out).segments.equals(load_analysis(tmp_path / "local").segments)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stack_cups", "aloha_cups"])
def test_an_unrecognised_collection_is_named_after_its_repository(tmp_path, hub, client, user, out, name):
    hub.add_folder(
        f"{user}/{name}", write_collection(tmp_path / "c", recordings(1, **UNRECOGNISED), sidecars=False)
    )
    assert client(lambda: convert(f"hf://datasets/{user}/{name}", out, to="arrow")).datasets[0].name == name


@pytest.mark.slow
@pytest.mark.parametrize("inner", ["data/swap_T/demo_clean", "data/swap_T/demo_clean/data/episode0.hdf5"])
def test_a_revision_and_a_subfolder_choose_the_files(tmp_path, hub, client, user, out, inner):
    for task in ("swap_T", "press_button"):
        root = tmp_path / "tree/data" / task / "demo_clean"
        write_collection(root, recordings(1, **UNRECOGNISED), layout="classic")
        (root / "scene_info.json").unlink()
    repo = hub.add_folder(f"{user}/tree", tmp_path / "tree")
    repo.refs["v1"] = repo.refs["main"]
    repo.commit({})
    client(lambda: convert(f"hf://datasets/{user}/tree@v1/{inner}", out, to="arrow"))
    assert list(load_analysis(out / "swap_T").episodes["seed"]) == [100]
    assert hub.downloaded(f"{user}/tree") == {name for name in digests(tmp_path / "tree") if "swap_T" in name}


@pytest.mark.slow
def test_robommes_single_episode_files_are_chosen_by_their_names(tmp_path, hub, client, user, out):
    (tmp_path / "c").mkdir()
    for number in (0, 1):
        write_robomme(tmp_path / f"c/BinFill_ep{number}_seed7.h5", [robomme_recording(number)])
    hub.add_folder(f"{user}/c", tmp_path / "c")
    client(lambda: convert(f"hf://datasets/{user}/c", out, to="arrow", episodes="1"))
    assert hub.downloaded(f"{user}/c") == {"BinFill_ep1_seed7.h5"}
    assert list(load_analysis(out / "BinFill").episodes["source_episode"]) == [1]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("other", "no such repository"),
        ("c@v9", "has no revision 'v9'"),
        ("c/docs", "no episodes here"),
        ("c/packed", r"packed/all\.7z: an unopened archive"),
        ("c", "selects none of its episodes, which are 0"),
    ],
)
def test_a_source_that_cannot_be_fetched_is_explained(hub, client, user, out, ending, message):
    hub.add(
        f"{user}/c", {"data/episode0.hdf5": b"x", "packed/all.7z": b"x", "docs/a.md": b"x"}, private=False
    )
    with pytest.raises(DataError, match=message):
        client(lambda: convert(f"hf://datasets/{user}/{ending}", out, episodes="5"), READER)
    assert not hub.requested("/resolve/")


def test_a_malformed_source_is_a_wrong_call(out):
    with pytest.raises(UsageError, match="hf://datasets/USER/NAME"):
        convert("hf://models/user/name", out)


@pytest.mark.slow
def test_an_address_that_went_through_a_windows_path_is_still_one(source, hub, client, user, out):
    hub.add_folder(f"{user}/c", source.parent)
    address = str(PureWindowsPath(f"hf://datasets/{user}/c@main/collection"))
    assert address.startswith("hf:\\datasets")
    assert client(lambda: convert(address, out, to="arrow")).datasets[0].encoded_episodes == 3
