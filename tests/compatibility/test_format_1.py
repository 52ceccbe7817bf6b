"""Output of the first release opens whole, verifies, audits, and can be converted over."""

import json

import datasets
import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, load_analysis, load_dataset, load_windows
from tests.fixtures.collections import episode_file, recordings
from tests.fixtures.layouts import robomme_recording
from tests.fixtures.recording import read_code, swatch_error
from tests.running import NAME, convert, digests, manifest, replace_key, run_command, with_row
from tests.trainers.folders import EVERY_FOLDER, V21_SUFFIXES, frames, read_json, rows


def test_the_fixture_holds_every_kind_of_folder_in_format_1(format_1):
    manifests = [manifest(path.parent) for path in format_1.out.glob("*/robomme.json")]
    kinds = {"arrow", "lerobot", "lerobot-v21", "openpi", "groot", "mem0_labelled", "analysis"}
    assert {(each["kind"], each["format"]) for each in manifests} == {(kind, 1) for kind in kinds}


@pytest.mark.parametrize("suffix", ["", "_lerobot", "_lerobot_v21"])
def test_every_window_is_served_with_its_labels(format_1, suffix):
    folder = format_1.out / f"{NAME}{suffix}"
    windows = load_windows(folder, FrameSamp(3), labels=load_analysis(folder))
    expected = [(episode, step) for episode in recordings() for step in range(episode.rows)]
    for sample, (episode, step) in zip(windows, expected, strict=True):
        frame = sample["observation.images.cam_head"]
        assert (read_code(frame), swatch_error(frame) < 12) == ((episode.number, "cam_head", step), True)
        assert np.array_equal(sample["action"][0], episode.vectors()[step + 1])
    assert windows.at(2, 0)["label.subtask"] == recordings()[2].segments()[0][0]


def test_every_row_loads_in_datasets(format_1):
    stock = datasets.load_dataset(str(format_1.out / NAME), split="train", streaming=True)
    expected = [(each.number, "cam_left_wrist", step) for each in recordings() for step in range(each.rows)]
    for loaded in (stock, load_dataset(format_1.out / NAME, split="train")):
        assert [read_code(row["observation.images.cam_left_wrist"]) for row in loaded] == expected


@pytest.mark.parametrize("suffix", V21_SUFFIXES)
def test_each_trainers_folder_is_whole(format_1, suffix):
    folder = format_1.out / f"{NAME}{suffix}"
    head = next(iter(read_json(folder / "meta/info.json")["features"]))
    for episode in recordings():
        codes = [read_code(frame) for frame in frames(folder, episode.number, head)]
        assert codes == [
            (episode.number, "cam_head", step) for step in rows(folder, episode.number).frame_index
        ]


def test_the_answers_and_robommes_step_labels_load(format_1):
    assert list(load_analysis(format_1.out / NAME).episodes.cue_order) == [
        each.cue_order for each in recordings()
    ]
    analysis = load_analysis(format_1.out / "VideoUnmask")
    assert (list(analysis.episodes.seed), len(analysis.steps)) == ([6000, 6100], 28)
    sample = load_windows(format_1.out / "VideoUnmask", labels=analysis).at(1, 4)
    assert np.allclose(sample["action"][0], robomme_recording(1).values(8, 4)[4])


def test_it_verifies_and_audits_unchanged(format_1):
    before = digests(format_1.out)
    assert "in 10 folders" in run_command("verify", format_1.out).stdout
    for name, source in ((NAME, format_1.recall), ("VideoUnmask", format_1.robomme)):
        for suffix in ("", "_analysis"):
            run_command("verify", format_1.out / f"{name}{suffix}", "--source", source, "--workers", 1)
    assert json.loads(run_command("audit", format_1.out, "--json").stdout)["ok"]
    assert digests(format_1.out) == before


def test_converting_over_it_gives_the_bytes_of_a_fresh_conversion(format_1, out):
    for target in (format_1.out, out):
        convert(format_1.recall, target, **EVERY_FOLDER)
        convert(format_1.robomme, target)
    assert digests(format_1.out) == digests(out)


def test_the_folders_that_a_new_conversion_leaves_out_still_belong_to_it(format_1):
    convert(format_1.recall, format_1.out, to="arrow")
    run_command("verify", format_1.out, "--workers", 1)
    assert (
        len(load_windows(format_1.out / f"{NAME}_lerobot", labels=load_analysis(format_1.out / NAME))) == 63
    )


@pytest.mark.parametrize("upgraded_before", [False, True])
def test_the_folders_that_new_frames_leave_behind_are_refused(format_1, upgraded_before):
    if upgraded_before:
        convert(format_1.recall, format_1.out, to="arrow")
    replace_key(episode_file(format_1.recall, 1), "vision/cam_head/colors", lambda frames: frames[::-1])
    convert(format_1.recall, format_1.out, to="arrow", overwrite=True)
    with pytest.warns(UserWarning, match="is stale"), pytest.raises(DataError, match="other frames"):
        load_windows(format_1.out / f"{NAME}_lerobot", labels=load_analysis(format_1.out / NAME))


def test_another_source_does_not_replace_it_unasked(format_1):
    replace_key(episode_file(format_1.recall, 1), "action/left_ee_joint_states", with_row(3, 0.5))
    with pytest.raises(DataError, match="Pass --overwrite"):
        convert(format_1.recall, format_1.out)


def test_its_pairing_is_known(format_1):
    pairings = [load_analysis(format_1.out / name).info.pairing for name in (NAME, "VideoUnmask")]
    assert pairings == ["observation_first", "action_first"]
