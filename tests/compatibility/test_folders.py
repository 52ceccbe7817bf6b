"""The folders of every released format open whole, verify, audit, and can be converted over."""

import json

import datasets
import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, load_analysis, load_dataset, load_windows
from tests.fixtures.collections import episode_file, recordings
from tests.fixtures.layouts import robomme_recording
from tests.fixtures.recording import read_code, swatch_error
from tests.running import NAME, convert, digests, manifest, replace_key, run_command, with_row
from tests.storage.folders import EVERY_FOLDER, V21_SUFFIXES, frames, read_json, rows


def test_the_fixture_holds_every_kind_of_folder(released):
    manifests = [manifest(path.parent) for path in released.out.glob("*/robomme.json")]
    kinds = {"arrow", "lerobot", "lerobot-v21", "openpi", "groot", "mem0_labelled", "analysis"}
    assert {each["kind"] for each in manifests} >= kinds
    assert {each["format"] for each in manifests} == {released.number}


@pytest.mark.parametrize("suffix", ["", "_lerobot", "_lerobot_v21"])
def test_every_window_is_served_with_its_labels(released, suffix):
    folder = released.out / f"{NAME}{suffix}"
    windows = load_windows(folder, FrameSamp(3), labels=load_analysis(folder))
    expected = [(episode, step) for episode in recordings() for step in range(episode.rows)]
    for sample, (episode, step) in zip(windows, expected, strict=True):
        frame = sample["observation.images.cam_head"]
        assert (read_code(frame), swatch_error(frame) < 12) == ((episode.number, "cam_head", step), True)
        assert np.array_equal(sample["action"][0], episode.vectors()[step + 1])
    assert windows.at(2, 0)["label.subtask"] == recordings()[2].segments()[0][0]


@pytest.mark.slow
def test_every_row_loads_in_datasets(released):
    stock = datasets.load_dataset(str(released.out / NAME), split="train", streaming=True)
    expected = [(each.number, "cam_left_wrist", step) for each in recordings() for step in range(each.rows)]
    for loaded in (stock, load_dataset(released.out / NAME, split="train")):
        assert [read_code(row["observation.images.cam_left_wrist"]) for row in loaded] == expected


@pytest.mark.slow
@pytest.mark.parametrize("suffix", V21_SUFFIXES)
def test_each_trainers_folder_is_whole(released, suffix):
    folder = released.out / f"{NAME}{suffix}"
    head = next(iter(read_json(folder / "meta/info.json")["features"]))
    for episode in recordings():
        codes = [read_code(frame) for frame in frames(folder, episode.number, head)]
        assert codes == [
            (episode.number, "cam_head", step) for step in rows(folder, episode.number).frame_index
        ]


def test_the_answers_and_robommes_step_labels_load(released):
    assert list(load_analysis(released.out / NAME).episodes.cue_order) == [
        each.cue_order for each in recordings()
    ]
    analysis = load_analysis(released.out / "VideoUnmask")
    assert (list(analysis.episodes.seed), len(analysis.steps)) == ([6000, 6100], 28)
    sample = load_windows(released.out / "VideoUnmask", labels=analysis).at(1, 4)
    assert np.allclose(sample["action"][0], robomme_recording(1).values(8, 4)[4])


@pytest.mark.slow
def test_it_verifies_and_audits_unchanged(released):
    before = digests(released.out)
    folders = len(list(released.out.glob("*/robomme.json")))
    assert f"in {folders} folders" in run_command("verify", released.out).stdout
    for name, source in ((NAME, released.recall), ("VideoUnmask", released.robomme)):
        for suffix in ("", "_analysis"):
            run_command("verify", released.out / f"{name}{suffix}", "--source", source, "--workers", 1)
    assert json.loads(run_command("audit", released.out, "--json").stdout)["ok"]
    assert digests(released.out) == before


@pytest.mark.slow
def test_converting_over_it_gives_the_bytes_of_a_fresh_conversion(released, out):
    overwrite = released.number == 1
    for target in (released.out, out):
        convert(released.recall, target, overwrite=overwrite, **EVERY_FOLDER)
        convert(released.robomme, target, overwrite=overwrite, to=EVERY_FOLDER["to"], preset="openpi,groot")
    converted = {name: digest for name, digest in digests(released.out).items() if "_features_" not in name}
    assert converted == digests(out)


@pytest.mark.slow
def test_a_rerun_updates_the_folders_that_it_does_not_name(released):
    replace_key(episode_file(released.recall, 1), "vision/cam_head/colors", lambda frames: frames[::-1])
    convert(released.recall, released.out, to="arrow", overwrite=True)
    windows = load_windows(released.out / f"{NAME}_lerobot", labels=load_analysis(released.out / NAME))
    assert read_code(windows.at(1, 0)["observation.images.cam_head"]) == (1, "cam_head", 20)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data/episode_0000001.hdf5", "scene_info.json"])
def test_a_rerun_loses_nothing_of_it(released, name):
    before = digests(released.out)
    (released.recall / name).unlink()
    with pytest.raises(DataError, match="--overwrite"):
        convert(released.recall, released.out)
    assert digests(released.out) == before


@pytest.mark.slow
def test_another_source_does_not_replace_it_unasked(released):
    replace_key(episode_file(released.recall, 1), "action/left_ee_joint_states", with_row(3, 0.5))
    with pytest.raises(DataError, match="Pass --overwrite"):
        convert(released.recall, released.out)


def test_its_pairing_is_known(released):
    pairings = [load_analysis(released.out / name).info.pairing for name in (NAME, "VideoUnmask")]
    assert pairings == ["observation_first", "action_first"]
