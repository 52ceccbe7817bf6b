"""`--merge`, `--task`, `--episodes`, `--cameras`, `--drop` and `--blind`."""

import shutil

import numpy as np
import pandas as pd
import pytest

from robomme_data import DataError, UsageError, load_analysis
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import CAMERAS, INSTRUCTION, Recording, read_code
from tests.running import NAME, convert, digests, images, replace_key, shard, video_frames

pytestmark = pytest.mark.slow


def test_merging_gives_one_dataset_with_several_tasks(tmp_path, out):
    write_collection(tmp_path / "tree/a", recordings(2))
    write_collection(tmp_path / "tree/swap_T", recordings(1, instruction="A swap."), sidecars=False)
    convert(tmp_path / "tree", out, merge="both")
    episodes = load_analysis(out / "both").episodes
    assert episodes[["task_name", "source_episode"]].to_numpy().tolist() == [
        ["swap_T", 0],  # the collections are in the order of their instructions
        [NAME, 0],
        [NAME, 1],
    ]
    assert episodes.recall_start.isna().tolist() == [True, False, False]
    tasks = pd.read_parquet(out / "both_lerobot/meta/tasks.parquet")
    rows = pd.read_parquet(out / "both_lerobot/data/chunk-000/file-002.parquet")
    assert (tasks.index[rows.task_index[0]], rows["index"][0]) == (INSTRUCTION, 40)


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


def add_depth(root, number, rows=None):
    depth = np.full((rows or 20 + number, 48, 64), 700, np.uint16)
    replace_key(episode_file(root, number), "vision/cam_head/depths", lambda _: depth)


@pytest.mark.parametrize(
    ("drop", "gone"),
    [
        ("depth", ["depth"]),
        ("poses", ["pose"]),
        (["matrices", "depth"], ["intrinsics", "extrinsics", "depth"]),
    ],
)
def test_dropped_columns_are_left_out_and_the_others_stay(tmp_path, out, drop, gone):
    add_depth(source := write_collection(tmp_path / "c", recordings(1)), 0)
    convert(source, tmp_path / "whole", to="arrow")
    convert(source, out, to="arrow", drop=drop)
    whole, ours = shard(tmp_path / "whole" / NAME, 0), shard(out / NAME, 0)
    kept = [column for column in whole.column_names if not any(f".{word}." in column for word in gone)]
    assert len(kept) < len(whole.column_names)
    assert ours.to_pydict() == whole.select(kept).to_pydict()
    with pytest.raises(DataError, match=r"--drop was .* and is now not given"):
        convert(source, out, to="arrow")


@pytest.mark.parametrize(
    ("damage", "way_out"),
    [
        (lambda root: add_depth(root, 1), {"drop": "depth"}),
        (lambda root: add_depth(root, 1, rows=5), {"drop": "depth"}),
        (lambda root: add_depth(root, 1, rows=5), {"cameras": "cam_left_wrist"}),
        (lambda root: add_depth(root, 1, rows=5), {"to": "lerobot"}),
        (
            lambda root: replace_key(episode_file(root, 1), "state/left_ee_poses", lambda rows: rows[1:]),
            {"drop": "poses"},
        ),
        (
            lambda root: replace_key(
                episode_file(root, 1), "vision/cam_left_wrist/colors", lambda rows: rows[1:]
            ),
            {"cameras": "cam_head"},
        ),
    ],
)
def test_what_is_not_asked_for_cannot_block(source, out, damage, way_out):
    damage(source)
    with pytest.raises(DataError, match=r"episode_0000001\.hdf5"):
        convert(source, out)
    assert convert(source, out, **{"to": "arrow"} | way_out).datasets[0].episodes == 3


def test_tasks_that_differ_in_depth_alone_merge_without_it(tmp_path, out):
    add_depth(write_collection(tmp_path / "tree/a", recordings(1)), 0)
    write_collection(tmp_path / "tree/b", recordings(1, captures=30))
    assert "left out observation.depth.cam_head" in convert(tmp_path / "tree", out, merge="both").notices[0]
    assert shard(out / "both", 0).schema == shard(out / "both", 1).schema
    assert convert(tmp_path / "tree", tmp_path / "dropped", merge="both", drop="depth").notices == []


def test_a_task_is_selected_by_its_folder_or_by_its_content(tmp_path, out):
    write_collection(tmp_path / "tree/untitled", recordings(1))
    for task in ("swap_T", "press_button"):
        write_collection(
            tmp_path / f"tree/{task}/demo_clean", recordings(1, instruction=task), sidecars=False
        )
    for task in ("swap_T", NAME):
        assert [each.name for each in convert(tmp_path / "tree", out, task=task, to="arrow").datasets] == [
            task
        ]
    with pytest.raises(UsageError, match="choose from: press_button, swap_T, untitled"):
        convert(tmp_path / "tree", out, task="swap")
    with pytest.raises(UsageError, match="the source does not hold"):
        convert(tmp_path / "tree/swap_T", out, task=NAME)


def test_numbers_and_names_may_be_spelled_in_any_plain_way(source, tmp_path):
    spellings = [
        {"episodes": [1], "fps": 30, "crf": 25, "cameras": "cam_head", "workers": 1},
        {"episodes": 1, "fps": 30.0, "crf": np.int64(25), "cameras": np.array(["cam_head"]), "workers": 1.0},
        {
            "episodes": np.array([1.0]),
            "fps": np.array(30),
            "crf": np.float32(25),
            "cameras": np.str_("cam_head"),
        },
    ]
    for place, options in enumerate(spellings):
        convert(source, tmp_path / str(place), **options)
    assert digests(tmp_path / "0") == digests(tmp_path / "1") == digests(tmp_path / "2")


@pytest.mark.parametrize(
    "options",
    [
        {"fps": True},
        {"episodes": True},
        {"episodes": [[0]]},
        {"cameras": 1},
        {"to": None},
        {"name": 3},
        {"name": "a$HOME"},
        {"merge": "~root"},
        {"blind_key": 3},
        {"card": 3},
        {"drop": "rgb"},
        {"task": ""},
    ],
)
def test_an_option_without_a_plain_meaning_is_a_wrong_call(source, out, options):
    with pytest.raises(UsageError):
        convert(source, out, **options)


@pytest.fixture
def twelve(tmp_path):
    return write_collection(tmp_path / "c", recordings(12, captures=15, cameras=CAMERAS[:1]))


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
    convert(twelve, out, to="arrow", blind=True)
    first = digests(out)
    shutil.rmtree(out / ".robomme")
    convert(twelve, out, to="arrow", blind=True)
    assert digests(out) == first
    convert(twelve, tmp_path / "other", to="arrow", blind=True)
    assert digests(tmp_path / "other" / NAME) != digests(out / NAME)


def test_another_key_needs_overwrite_and_encodes_nothing(twelve, tmp_path, out):
    convert(twelve, out, blind_key="a")
    for options in ({"blind_key": "b"}, {}):
        with pytest.raises(DataError, match=r"--blind.*--overwrite"):
            convert(twelve, out, **options)
    assert convert(twelve, out, blind_key="b", overwrite=True).images == 0
    convert(twelve, tmp_path / "fresh", blind_key="b")
    assert digests(out) == digests(tmp_path / "fresh")
