"""The RoboMME release and its recorder's files."""

import json
import shutil

import datasets
import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, FrameSamp, load_analysis, load_dataset, load_windows
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import read_code, swatch_error
from tests.running import (
    convert,
    digests,
    image_bytes,
    images,
    manifest,
    numbers,
    policy_digests,
    replace_key,
    run_command,
    shard,
)

TASK = "VideoUnmask"
FRONT = "observation.images.front"
WORDINGS = {  # as stored, and then the seen and the unseen ones
    "list": (["Lift it.", "Raise it."], ["Lift it.", "Raise it."], []),
    "object": ({"seen": ["Lift it.", "Raise it."], "unseen": ["Up."]}, ["Lift it.", "Raise it."], ["Up."]),
    "object of strings": ({"unseen": "Up.", "seen": "Lift it."}, ["Lift it."], ["Up."]),
}


def stored_wordings(folder):
    first = json.loads((folder / "meta/instructions.jsonl").read_text().splitlines()[0])
    assert load_windows(folder)[0]["task"] == first["seen"][0]
    return first["seen"], first["unseen"]


@pytest.fixture(scope="module")
def clean_release(tmp_path_factory):
    path = tmp_path_factory.mktemp("release") / f"record_dataset_{TASK}.h5"
    write_robomme(path, [robomme_recording(0), robomme_recording(1)])
    return path


@pytest.fixture
def release(clean_release, tmp_path):
    return shutil.copytree(clean_release.parent, tmp_path / "release") / clean_release.name


@pytest.fixture(scope="module")
def clean_front_camera(clean_release, tmp_path_factory):
    out = tmp_path_factory.mktemp("front") / "out"
    convert(clean_release, out, cameras=["front"])
    return policy_digests(out, TASK)


def test_state_and_action_are_the_official_builders(robomme):
    for index, episode in enumerate(robomme.episodes):
        table = shard(robomme.out / TASK, index)
        state = np.hstack([episode.values(7, 1), episode.values(2, 2)[:, :1]])
        np.testing.assert_array_equal(numbers(table, "observation.state"), state.astype("f4"))
        np.testing.assert_array_equal(numbers(table, "action"), episode.values(8, 4).astype("f4"))
        assert table["is_video_demo"].to_pylist() == [True] * 4 + [False] * (episode.captures - 4)
        assert table["timestamp"][10].as_py() == 0.5


def test_frames_and_depth_are_lossless(robomme):
    episode, row = robomme.episodes[1], load_dataset(robomme.out, split="train", episodes=[1])[11]
    np.testing.assert_array_equal(row["observation.images.wrist"], episode.frame("wrist", 11))
    np.testing.assert_array_equal(row["observation.depth.front"], episode.depth(11).astype("i2"))
    assert row["task"] == "pick up the hidden cube"


def test_labels_are_in_the_analysis_stream_alone(robomme):
    columns = " ".join(shard(robomme.out / TASK, 0).column_names)
    assert not any(
        word in columns for word in ("subgoal", "choice", "waypoint", "seed", "difficulty", "completed")
    )
    analysis = load_analysis(robomme.out)
    episodes = analysis.episodes[["source_episode", "seed", "difficulty", "execution_start", "suite"]]
    assert episodes.iloc[2].tolist() == [10, 7000, "medium", 4, "Permanence"]
    step = analysis.steps.query("episode_index == 1 and frame_index == 5").iloc[0]
    assert (step.grounded_subgoal, step.is_completed) == ("Pick up the cube at <17, 71>", False)
    assert step.waypoint_action == robomme.episodes[1].values(7, 6)[5].tolist()
    segments = analysis.segments.query("episode_index == 0")
    assert list(segments.start) == [0, 4, 6, 8, 12]  # 6 is a boundary between equal texts
    assert list(segments.phase) == ["video"] + ["execution"] * 4


@pytest.mark.slow
def test_the_recorders_files_give_what_the_release_gives(robomme, tmp_path, out):
    (tmp_path / "recorded").mkdir()
    for episode in robomme.episodes:
        write_robomme(tmp_path / f"recorded/{TASK}_ep{episode.number}_seed77.h5", [episode])
    convert(tmp_path / "recorded", out)
    assert policy_digests(out, TASK) == policy_digests(robomme.out, TASK)


@pytest.mark.slow
def test_episodes_of_one_file_are_separate_jobs(release, out):
    convert(release, out, to="arrow", shard="1/2")
    assert robomme_data.convert(release, out, to="arrow", workers=2).datasets[0].encoded_episodes == 1


def test_jpeg_makes_the_frames_small(release, out):
    convert(release, out, to="arrow", image_codec="jpeg")
    table = shard(out / TASK, 1)
    assert image_bytes(table, "front")[3].startswith(b"\xff\xd8")
    assert read_code(images(table, "front")[3]) == (1, "front", 3)
    assert swatch_error(images(table, "front")[3]) <= 6


@pytest.mark.slow
def test_raw_frames_are_the_same_pixels_without_compression(robomme, out, monkeypatch):
    assert convert(robomme.source, out, to="arrow").datasets[0].encoded_episodes == 3
    assert convert(robomme.source, out, to="arrow", image_codec="raw", overwrite=True).images
    raw, default = (shard(folder / TASK, 1) for folder in (out, robomme.out))
    frame = np.asarray(images(default, "front")[3])
    assert b"\0".join(map(bytes, frame)) in image_bytes(raw, "front")[3]
    assert raw["observation.depth.front"] == default["observation.depth.front"]
    np.testing.assert_equal(*(load_windows(each / TASK, FrameSamp(4))[:] for each in (out, robomme.out)))
    monkeypatch.chdir(out)
    np.testing.assert_array_equal(
        datasets.load_dataset(TASK)["train"][len(shard(out / TASK, 0)) + 3][FRONT], frame
    )
    run_command("verify", out, "--source", robomme.source)


@pytest.mark.slow
def test_each_task_file_is_a_dataset(release, out):
    write_robomme(release.with_name("record_dataset_BinFill.h5"), [robomme_recording()], video_steps=0)
    assert [(each.name, each.episodes) for each in convert(release.parent, out).datasets] == [
        ("BinFill", 1),
        (TASK, 2),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("timestep_6", None, "timestep_6: this step is missing"),
        ("timestep_6/obs/front_rgb", None, "front_rgb: this key is missing"),
        ("timestep_6/obs/wrist_rgb", np.zeros((8, 8, 3), "u1"), r"not numbers of shape \(48, 64, 3\)"),
        ("timestep_6/action/joint_action", "None", 'joint_action: is the text "None": the recorder had'),
        ("timestep_6/obs/joint_state", np.full(7, np.nan), "NaN or infinity at frame 6"),
        ("timestep_9/info/is_video_demo", True, "execution began at step 4"),
    ],
)
def test_a_bad_step_is_named_and_costs_only_its_episode(release, out, key, value, cause):
    replace_key(release, f"episode_1/{key}", lambda _: value)
    with pytest.raises(DataError, match=f"episode_1/.*{cause}"):
        convert(release, out, to="arrow")
    assert convert(release, out, to="arrow", skip_bad=True).datasets[0].episodes == 1


@pytest.mark.slow
def test_a_bad_label_costs_only_the_labels(release, tmp_path):
    convert(release, tmp_path / "clean")
    replace_key(release, "episode_1/timestep_6/info/simple_subgoal", lambda _: 5)
    with pytest.raises(DataError, match="simple_subgoal: holds int64, not text"):
        convert(release, tmp_path / "out")
    assert convert(release, tmp_path / "out", skip_bad=True).images == 0
    assert digests(tmp_path / "out" / TASK) == digests(tmp_path / "clean" / TASK)
    assert set(load_analysis(tmp_path / "out").segments.episode_index) == {0}


def test_a_seed_stored_as_text(release, out):
    replace_key(release, "episode_0/setup/seed", lambda _: str(2**53 + 1))
    convert(release, out, to="arrow")
    assert load_analysis(out).episodes.seed[0] == 2**53 + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value"),
    [("wrist_rgb", None), ("wrist_rgb", np.zeros((48, 64, 3))), ("wrist_depth", np.zeros((4, 4), "i2"))],
)
def test_a_bad_camera_blocks_only_when_it_is_asked_for(release, out, clean_front_camera, key, value):
    replace_key(release, f"episode_1/timestep_0/obs/{key}", lambda _: value)
    with pytest.raises(DataError, match=f"episode_1/timestep_0/obs/{key}"):
        convert(release, out)
    convert(release, out, cameras=["front"])
    assert policy_digests(out, TASK) == clean_front_camera


def test_the_original_records_the_action_first(robomme):
    assert manifest(robomme.out / TASK)["dataset"]["pairing"] == "action_first"


def test_an_action_stored_as_one_row(release, out):
    with h5py.File(release, "r+") as file:
        action = file["episode_0/timestep_3/action/joint_action"][()]
    replace_key(release, "episode_0/timestep_3/action/joint_action", lambda values: values[None])
    convert(release, out, to="arrow")
    np.testing.assert_array_equal(numbers(shard(out / TASK, 0), "action")[3], action.astype("f4"))


@pytest.mark.slow
@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(("stored", "seen", "unseen"), WORDINGS.values(), ids=WORDINGS)
def test_a_goal_may_have_several_wordings(release, out, stored, seen, unseen, as_json):
    with h5py.File(release, "r+") as file:
        setup = file["episode_0/setup"]
        del setup["task_goal"]
        if isinstance(stored, dict) and not as_json:
            setup.create_group("task_goal").update(stored)
        else:
            setup["task_goal"] = json.dumps(stored) if as_json else stored
    convert(release, out, to="arrow", episodes=[0])
    assert stored_wordings(out / TASK) == (seen, unseen)


def test_an_episode_that_is_all_demonstration_is_refused(release, out):
    recording = robomme_recording(0)
    write_robomme(release, [recording], video_steps=recording.captures)
    with pytest.raises(DataError, match="info/is_video_demo: is true on every row"):
        convert(release, out, to="arrow")
