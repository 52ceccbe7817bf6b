"""`--merge`, `--episodes`, `--cameras` and `--blind`."""

import shutil

import pandas as pd
import pytest

from robomme_data import DataError, UsageError, load_analysis
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import CAMERAS, Recording, read_code
from tests.running import NAME, convert, digests, images, policy_digests, shard, video_frames


def test_merging_gives_one_data_set_with_several_tasks(tmp_path, out):
    write_collection(tmp_path / "tree/a", recordings(2))
    write_collection(tmp_path / "tree/swap_T", recordings(1, instruction="A swap."), sidecars=False)
    convert(tmp_path / "tree", out, merge="both")
    episodes = load_analysis(out / "both").episodes
    assert episodes[["task_name", "source_episode"]].to_numpy().tolist() == [
        [NAME, 0],
        [NAME, 1],
        ["swap_T", 0],
    ]
    assert episodes.recall_start.isna().tolist() == [False, False, True]
    tasks = pd.read_parquet(out / "both_lerobot/meta/tasks.parquet")
    rows = pd.read_parquet(out / "both_lerobot/data/chunk-000/file-002.parquet")
    assert (tasks.index[rows.task_index[0]], rows["index"][0]) == ("A swap.", 41)


def test_merging_two_copies_of_one_collection_keeps_both(source, tmp_path, out):
    for copy in "ab":
        shutil.copytree(source, tmp_path / "tree" / copy)
    convert(tmp_path / "tree", out, merge="twice")
    assert [shard(out / "twice", index)["episode_index"][0].as_py() for index in range(6)] == list(range(6))


@pytest.mark.parametrize(
    ("episodes", "layout", "cause"),
    [
        (recordings(1, cameras=CAMERAS[:3]), "native", "camera cam_right_wrist is 64x48, not missing"),
        (recordings(1, joints=7), "native", "the state is 16 wide"),
        (recordings(1), "robodojo", "declared rate .* is 25, not 15"),
    ],
)
def test_merging_refuses_what_disagrees_by_name(tmp_path, out, episodes, layout, cause):
    write_collection(tmp_path / "tree/a", recordings(1))
    write_collection(tmp_path / "tree/b", episodes, layout=layout)
    with pytest.raises(DataError, match=f"tree/b: .*cannot be merged with .*{cause}"):
        convert(tmp_path / "tree", out, merge="both", skip_bad=True)


def test_episodes_are_selected_by_their_source_number(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(6))
    episode_file(source, 3).write_bytes(b"not selected, so no fault")
    assert "has no episode 12" in convert(source, out, episodes="1-2, 5,12").notices[0]
    assert list(load_analysis(out).episodes.source_episode) == [1, 2, 5]
    assert read_code(video_frames(out / f"{NAME}_lerobot", 2)[0])[0] == 5
    with pytest.raises(DataError, match="selects none of its episodes, which are 0-5"):
        convert(source, tmp_path / "other", episodes=[9])


def test_cameras_are_selected_even_where_the_others_vary(tmp_path, out):
    source = write_collection(tmp_path / "c", [Recording(0), Recording(1, cameras=CAMERAS)])
    convert(source, out, cameras=["cam_left_wrist"])
    assert not [
        column
        for column in shard(out / NAME, 1).column_names
        if "cam_" in column and "left_wrist" not in column
    ]
    assert [path.name for path in (out / f"{NAME}_lerobot/videos").iterdir()] == [
        "observation.images.cam_left_wrist"
    ]
    assert load_analysis(out).provenance["fields"]["vision/cam_head/colors"] == "left out (--cameras)"
    with pytest.raises(UsageError, match="choose from: cam_head, cam_left_wrist"):
        convert(source, out, cameras="cam_high")


@pytest.fixture
def twelve(tmp_path):
    return write_collection(tmp_path / "c", recordings(12, cameras=CAMERAS[:1]))


def test_blinding_renumbers_by_a_key_that_only_the_analysis_holds(twelve, tmp_path):
    orders = []
    for place, key in enumerate(("first secret", "first secret", "second secret")):
        out = tmp_path / f"out{place}"
        convert(twelve, out, blind_key=key)
        analysis = load_analysis(out)
        orders.append(list(analysis.episodes.source_episode))
        assert [read_code(images(shard(out / NAME, index))[0])[0] for index in range(12)] == orders[-1]
        assert list(analysis.episodes.seed) == [100 + number for number in orders[-1]]
        holders = {
            path.parent.name
            for path in out.glob("[!.]*/**/*.*")
            if path.is_file() and key.encode() in path.read_bytes()
        }
        assert holders == {f"{NAME}_analysis"}
    assert sorted(orders[0]) == list(range(12)) != orders[0] == orders[1] != orders[2]


def test_a_random_key_is_reused_on_a_rerun(twelve, tmp_path, out):
    convert(twelve, out, blind=True)
    first = digests(out)
    shutil.rmtree(out / ".robomme")
    convert(twelve, out, blind=True)
    assert digests(out) == first
    convert(twelve, tmp_path / "other", blind=True)
    assert policy_digests(tmp_path / "other") != policy_digests(out)


def test_another_key_needs_overwrite_and_encodes_nothing(twelve, tmp_path, out):
    convert(twelve, out, blind_key="a")
    for options in ({"blind_key": "b"}, {}):
        with pytest.raises(DataError, match=r"--blind.*--overwrite"):
            convert(twelve, out, **options)
    assert convert(twelve, out, blind_key="b", overwrite=True).images == 0
    convert(twelve, tmp_path / "fresh", blind_key="b")
    assert digests(out) == digests(tmp_path / "fresh")
