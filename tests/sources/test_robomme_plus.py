"""RoboMME-Plus has the files and the task names of RoboMME, but its own pairing, answers and specs."""

import json

import h5py
import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, audit, inspect, load_analysis
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import read_code
from tests.fixtures.robomme_plus import (
    PlusEpisode,
    change_answers,
    move_cube,
    video_unmask,
    write_plus,
    write_plus_copy,
)
from tests.running import convert, images, manifest, numbers, policy_digests, shard

NAME = "MoveCube_plus"


@pytest.fixture
def release(tmp_path):
    return write_plus(tmp_path / "plus", [move_cube(0, "hook"), move_cube(1, "cue")])


def test_the_metadata_becomes_scene_fields_which_the_spec_reads(release, out):
    assert convert(release, out, to="arrow").notices == []
    assert manifest(out / NAME)["dataset"]["pairing"] == "observation_first"
    analysis = load_analysis(out)
    assert analysis.specs["MoveCube"].benchmark == "RoboMME-Plus"
    assert list(analysis.episodes.variant) == list(analysis.answers.value) == ["hook", "cue"]
    assert analysis.episodes.scene_parameters[1]["method"] == "cue"
    assert analysis.episodes.difficulty.isna().all()
    assert analysis.recalls.iloc[0, 2:].tolist() == [3, 10, 10, 16]


@pytest.mark.parametrize("task", ["MoveCube", "PatternLock"])
def test_the_action_is_eight_wide_whatever_the_simulator_took(tmp_path, out, task):
    episode = PlusEpisode(task, "Watch the video.", [("move", 3)], [("move", 5)])
    source = write_plus(tmp_path / "plus", [episode])
    convert(source, out, to="arrow")
    table = shard(out / f"{task}_plus", 0)
    with h5py.File(source / f"h5/record_dataset_{task}.h5") as file:
        steps = [file[f"episode_0/timestep_{step}"] for step in range(8)]
        states = [[*step["obs/joint_state"], step["obs/gripper_state"][0]] for step in steps]
        actions = [step["action/joint_action"][()] for step in steps]
    np.testing.assert_array_equal(numbers(table, "observation.state"), np.float32(states))
    np.testing.assert_array_equal(numbers(table, "action"), np.float32(actions))
    assert table["is_video_demo"].to_pylist() == [True] * 3 + [False] * 5
    assert [read_code(frame) for frame in images(table, "wrist")] == [(0, "wrist", step) for step in range(8)]


@pytest.mark.slow
def test_no_answer_changes_a_policy_folder(release, tmp_path):
    convert(release, tmp_path / "first")
    change_answers(release)
    convert(release.rename(tmp_path / "moved"), tmp_path / "second")
    assert list(load_analysis(tmp_path / "second").answers.value) == ["scoop", "scoop"]
    assert policy_digests(tmp_path / "second", NAME) == policy_digests(tmp_path / "first", NAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    "leak", ['{"variant": "x"}', '{"scene_parameters": 1}', '{"note": "episode 1: cue"}']
)
def test_the_leak_scan_knows_the_fields_that_hold_the_answer(release, out, leak):
    convert(release, out, to="arrow")
    assert audit(out).ok
    path = out / NAME / "robomme.json"
    path.write_text(json.dumps(manifest(out / NAME) | json.loads(leak)))
    assert "leak scan" in {verdict.kind for verdict in audit(out).verdicts if verdict.outcome == "FAIL"}


@pytest.mark.slow
def test_the_lerobot_copy_gives_the_same_answers_and_recalls(tmp_path):
    episodes = [move_cube(0, "ball"), video_unmask()]
    convert(write_plus(tmp_path / "h5", episodes), tmp_path / "from_h5", to="arrow")
    convert(write_plus_copy(tmp_path / "copy", episodes), tmp_path / "from_copy", to="arrow")
    for name, recalls in ((NAME, 1), ("VideoUnmask_plus", 9)):
        original, copy = (load_analysis(tmp_path / folder / name) for folder in ("from_h5", "from_copy"))
        assert len(original.recalls) == recalls
        assert copy.recalls.equals(original.recalls)
        assert copy.answers.equals(original.answers)
        assert copy.episodes.seed[0] == original.episodes.seed[0]
    assert manifest(tmp_path / "from_copy" / NAME)["dataset"]["pairing"] == "observation_first"


@pytest.mark.slow
def test_a_copy_that_names_no_task_gets_neither_unmask_spec(tmp_path, out):
    source = write_plus_copy(tmp_path / "copy", [video_unmask()])
    (source / "meta/source_episodes.json").unlink()
    convert(source, out, to="arrow")
    assert load_analysis(out).specs == {}


@pytest.mark.slow
def test_a_folder_that_was_converted_without_the_spec_gets_it_on_loading(release, out, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("robomme_data.pipeline.conversion.naming.find_built_in_spec", lambda *_: None)
        earlier_release.setattr("robomme_data.sources.robomme.expand_episode_metadata", dict)
        convert(release, out, to="arrow", workers=1)
    analysis = load_analysis(out)
    assert (analysis.provenance["specs"], "variant" in analysis.episodes) == ([], False)
    assert (list(analysis.answers.value), len(analysis.recalls)) == (["hook", "cue"], 2)
    assert audit(out).ok


@pytest.mark.slow
def test_both_benchmarks_in_one_tree_keep_their_own_specs(release, tmp_path, out):
    (tmp_path / "original").mkdir()
    write_robomme(tmp_path / "original/record_dataset_MoveCube.h5", [robomme_recording()])
    convert(tmp_path, out, to="arrow")
    specs = [load_analysis(out / name).specs["MoveCube"] for name in ("MoveCube", NAME)]
    assert [spec.benchmark for spec in specs] == ["RoboMME", "RoboMME-Plus"]
    with pytest.raises(DataError, match="cannot be merged"):
        convert(tmp_path, out, to="arrow", merge="both")


@pytest.mark.slow
def test_a_history_of_the_front_camera_alone_misses_the_cubes_behind_the_board(tmp_path, out):
    convert(write_plus(tmp_path / "plus", [video_unmask()]), out, to="arrow")
    analysis = load_analysis(out)
    assert analysis.coverage(FrameSamp(32)).held.all()
    assert not analysis.coverage(FrameSamp(32), history_cameras=["front"]).held.any()


def test_a_file_that_a_browser_numbered_keeps_its_task(release):
    for path in list(release.rglob("*.h5")):
        path.rename(path.with_stem(f"{path.stem} (1)"))
    assert ["MoveCube"] in [dataset.specs for dataset in inspect(release).datasets]
