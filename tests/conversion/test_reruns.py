"""Running `convert` again does only what is new, and ends with the bytes of a fresh run."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, load_analysis, load_windows
from robomme_data.dataset.manifest import read_manifest
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection, write_video
from tests.fixtures.layouts import robomme_recording, write_native, write_robomme
from tests.fixtures.recording import Recording
from tests.running import NAME, convert, digests, replace_key, shard, shard_path, video_path, with_row
from tests.trainers.folders import EVERY_FOLDER


def encoded_by_rerun(source, out, **options):
    result = convert(source, out, **options)
    convert(source, out.with_name("fresh"), **options)
    assert digests(out) == digests(out.with_name("fresh"))
    return result.datasets[0].encoded_episodes


def modification_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("[!.]*/**/*")}


def test_nothing_changed_touches_nothing(source, out):
    convert(source, out, **EVERY_FOLDER)
    before = modification_times(out)
    assert convert(source, out, **EVERY_FOLDER).images == 0
    assert modification_times(out) == before
    assert sum(path.stat().st_size for path in (out / ".robomme").rglob("*") if path.is_file()) < 100_000


def test_an_episode_added_in_front_renumbers_the_others_without_encoding_them(source, out):
    aside = episode_file(source, 0).rename(source.parent / "aside")
    convert(source, out)
    aside.rename(episode_file(source, 0))
    assert encoded_by_rerun(source, out) == 1


def test_a_changed_episode_is_encoded_alone(source, out):
    convert(source, out)
    write_native(episode_file(source, 1), Recording(7, 22))
    assert encoded_by_rerun(source, out) == 1


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("vision/cam_head/colors", lambda frames: frames[[0, 2, 1, *range(3, len(frames))]]),
        ("vision/cam_head/intrinsic_matrix", lambda matrices: matrices + 1),
        ("action/left_arm_joint_states", with_row(4, 0)),
    ],
)
def test_a_change_that_keeps_the_size_and_the_date_is_seen(source, out, key, change):
    convert(source, out)
    before, status = digests(out), episode_file(source, 1).stat()
    with h5py.File(episode_file(source, 1), "r+") as file:
        file[key][:] = change(file[key][:])
    os.utime(episode_file(source, 1), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert episode_file(source, 1).stat().st_size == status.st_size
    assert encoded_by_rerun(source, out) == 1
    assert digests(out) != before


def test_a_copy_of_the_source_with_new_dates_encodes_nothing(source, tmp_path, out):
    convert(source, out, to="lerobot")
    convert(source, out)
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert encoded_by_rerun(copy, out) == 0


def test_an_episode_that_turned_bad_is_not_taken_from_the_earlier_run(source, out):
    convert(source, out)
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(3, b""))
    with pytest.raises(DataError, match="frame 3: the frame is empty"):
        convert(source, out)


def test_in_a_file_of_many_episodes_only_the_changed_and_the_added_are_encoded(tmp_path, out):
    release = tmp_path / "record_dataset_VideoUnmask.h5"
    write_robomme(release, map(robomme_recording, range(3)))
    convert(release, out)
    write_robomme(release, map(robomme_recording, range(4)))
    replace_key(release, "episode_0/timestep_5/info/simple_subgoal", lambda _: "Reworded")
    replace_key(release, "episode_1/timestep_5/obs/wrist_depth", np.zeros_like)
    assert encoded_by_rerun(release, out) == 2
    assert "Reworded" in set(load_analysis(out).segments.text)


def test_a_side_video_that_arrives_later_decides_the_colors(tmp_path, out):
    source = write_collection(tmp_path / "c", color="swapped", signed=False)
    assert convert(source, out).datasets[0].color_rules == ["assumed (rgb)"]
    write_video(source / "video/episode_0000001.mp4", recordings()[1])
    assert encoded_by_rerun(source, out) == 3
    assert convert(source, out).datasets[0].color_rules == ["video (bgr)"]


def test_an_unchanged_rerun_opens_no_episode_and_builds_no_table(source, out, monkeypatch):
    convert(source, out)
    monkeypatch.delattr("h5py.File")
    monkeypatch.delattr("robomme_data.formats.lerobot.LeRobotTables")
    assert convert(source, out).datasets[0].rows == 63


def test_workers_survey_a_large_source_to_the_same_result(source, tmp_path, out, monkeypatch):
    convert(source, tmp_path / "alone")
    monkeypatch.setattr("robomme_data.sources.survey._PARTS_WORTH_A_WORKER", 1)
    monkeypatch.delattr("h5py.File")  # in this process only
    robomme_data.convert(source, out, workers=2)
    assert digests(out) == digests(tmp_path / "alone")


def test_a_removed_episode_leaves_no_file_behind_and_is_told(source, out):
    convert(source, out)
    episode_file(source, 0).unlink()
    assert "3 episodes before, 2 now" in convert(source, out).notices[-1]
    assert encoded_by_rerun(source, out) == 0


def test_changed_sidecars_and_a_moved_source_encode_nothing(tmp_path, out):
    source = write_collection(tmp_path / "c", layout="classic", video=True)
    convert(source, out)
    edit_json(source / "scene_info.json", lambda content: content["episode_1"].update(chore_blocks=2))
    edit_json(source / "instructions/episode1.json", lambda content: content.update(seen=["Reworded."]))
    shutil.rmtree(source / "video")
    assert encoded_by_rerun(source.rename(tmp_path / "moved"), out) == 0
    assert (load_analysis(out).episodes.chore_blocks[1], shard(out / NAME, 1)["task"][0].as_py()) == (
        2,
        "Reworded.",
    )


def test_a_target_is_added_without_touching_the_other(source, out):
    convert(source, out, to="arrow")
    assert not (out / f"{NAME}_lerobot").exists()
    before = shard_path(out / NAME, 0).stat().st_mtime_ns
    encoded_by_rerun(source, out)
    assert shard_path(out / NAME, 0).stat().st_mtime_ns == before


def test_folders_for_trainers_are_added_without_encoding(source, out):
    convert(source, out)
    assert encoded_by_rerun(source, out, **EVERY_FOLDER) == 0


def test_an_option_that_an_older_manifest_lacks_counts_as_its_default(source, out):
    convert(source, out)
    for path in out.glob("*/robomme.json"):
        edit_json(
            path, lambda content: [content["options"].pop(key, 0) for key in ("fps", "video_codec", "crf")]
        )
    with pytest.raises(DataError, match="--crf was 21 and is now 30"):
        convert(source, out, crf=30)
    assert encoded_by_rerun(source, out, crf=21) == 0


def test_a_labelled_folder_that_new_labels_leave_behind_is_reported(source, out):
    convert(source, out, preset="mem0")
    assert not any("no longer matches" in notice for notice in convert(source, out).notices)
    edit_json(source / "language_annotation.json", lambda content: content.update(episode_1=[["Other.", 22]]))
    assert any("_mem0_labelled: not in --to" in notice for notice in convert(source, out).notices)
    assert encoded_by_rerun(source, out, preset="mem0") == 0


@pytest.mark.filterwarnings("ignore:.*is stale")
def test_a_folder_left_out_of_a_rerun_is_reported_and_refuses_the_new_labels(source, out):
    convert(source, out)
    episode_file(source, 0).unlink()
    assert any("no longer matches" in notice for notice in convert(source, out, to="arrow").notices)
    with pytest.raises(DataError, match="holds other episodes"):
        load_windows(out / f"{NAME}_lerobot", labels=load_analysis(out))


def test_lost_and_damaged_files_are_made_again(source, out):
    convert(source, out)
    video_path(out / f"{NAME}_lerobot", 0).unlink()
    path = shard_path(out / NAME, 2)
    path.write_bytes(path.read_bytes()[::-1])
    (out / f"{NAME}_lerobot/meta/info.json").unlink()
    assert encoded_by_rerun(source, out) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"color_order": "bgr"},
        {"cameras": "cam_head"},
        {"episodes": "0-1"},
        {"image_codec": "jpeg"},
        {"blind_key": "k"},
        {"fps": 30},
        {"crf": 30},
        {"video_codec": "av1"},
    ],
)
def test_other_options_need_overwrite(tmp_path, out, options):
    source = write_collection(tmp_path / "c", recordings(size=(64, 64)), color="standard", signed=False)
    convert(source, out)
    before = digests(out)
    with pytest.raises(DataError, match=r"other options: --\w.* Pass --overwrite"):
        convert(source, out, **options)
    assert digests(out) == before
    encoded_by_rerun(source, out, **options, overwrite=True)


@pytest.mark.parametrize("suffix", ["", "_lerobot", "_analysis"])
def test_a_folder_that_is_not_ours_is_never_overwritten(source, out, suffix):
    (out / f"{NAME}{suffix}").mkdir(parents=True)
    (out / f"{NAME}{suffix}/README.md").write_text("mine")
    before = digests(out)
    with pytest.raises(DataError, match="did not write"):
        convert(source, out, overwrite=True)
    assert digests(out) == before


def test_a_users_files_in_our_folder_survive(tmp_path, out):
    convert(write_collection(tmp_path / "c", recordings(1)), out)
    notes, in_the_way = out / NAME / "data/notes.txt", out / NAME / "data/chunk-000/episode-000001.arrow"
    for path in (notes, in_the_way):
        path.write_text("mine")
    with pytest.raises(DataError, match="in the way"):
        convert(write_collection(tmp_path / "c"), out, overwrite=True)
    assert (in_the_way.read_text(), len(load_windows(out))) == ("mine", 20)
    in_the_way.unlink()
    convert(tmp_path / "c", out, overwrite=True)
    assert notes.read_text() == "mine"


def test_an_edited_card_is_not_lost(source, out):
    convert(source, out)
    with (out / NAME / "README.md").open("a") as card:
        card.write("My own words.")
    with pytest.raises(DataError, match=r"README\.md: was edited"):
        convert(source, out)
    assert encoded_by_rerun(source, out, overwrite=True) == 0


def test_prose_and_a_licence_change_the_documents_alone(source, out, tmp_path):
    convert(source, out)
    before, fingerprint = digests(out), read_manifest(out / NAME).fingerprint
    (tmp_path / "prose.md").write_text("Recorded for *this* test.")
    assert encoded_by_rerun(source, out, card="prose.md", license="CC-BY-4.0") == 0
    changed = {Path(name).name for name, digest in digests(out).items() if before[name] != digest}
    assert changed == {"README.md", "croissant.json", "robomme.json"}
    assert read_manifest(out / NAME).fingerprint == fingerprint
    for card in out.glob("*/README.md"):
        assert "license: cc-by-4.0\n" in card.read_text()
        assert "Recorded for *this* test." in card.read_text()


@pytest.mark.parametrize("to", ["arrow", "lerobot"])
def test_a_wrong_assumption_about_colors_is_told_on_every_run_until_it_is_fixed(tmp_path, out, to):
    source = write_collection(tmp_path / "c", color="swapped", signed=False)

    def is_told(**options):
        notices = convert(source, out, to=to, **options).notices
        return any("Convert again with --color-order bgr" in notice for notice in notices)

    assert [is_told(), is_told(), is_told(color_order="bgr", overwrite=True)] == [True, True, False]


def test_leaving_off_the_prose_or_the_licence_is_told(source, tmp_path, out):
    (tmp_path / "about.md").write_text("About this set.")
    authorship = {"card": tmp_path / "about.md", "license": "mit", "to": "arrow"}
    assert convert(source, out, **authorship).notices == convert(source, out, **authorship).notices == []
    prose, licence = convert(source, out, to="arrow").notices
    assert ("--card" in prose, "--license" in licence) == (True, True)
