"""Running `convert` again does only what is new, and ends with the bytes of a fresh run."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, load_analysis, load_windows
from robomme_data.storage.manifest import read_manifest
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_native, write_robomme
from tests.fixtures.recording import Recording
from tests.running import NAME, convert, digests, replace_key, shard, shard_path, video_path, with_row
from tests.storage.folders import EVERY_FOLDER

pytestmark = pytest.mark.slow


def encoded_by_rerun(source, out, **options):
    result = convert(source, out, **options)
    convert(source, out.with_name("fresh"), **options)
    assert digests(out) == digests(out.with_name("fresh"))
    return result.datasets[0].encoded_episodes


def modification_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("[!.]*/**/*")}


def test_an_unchanged_rerun_opens_no_episode_and_touches_nothing(source, out, monkeypatch):
    convert(source, out, **EVERY_FOLDER)
    before = modification_times(out)
    monkeypatch.delattr("h5py.File")
    assert convert(source, out, **EVERY_FOLDER).images == 0
    assert modification_times(out) == before
    assert sum(path.stat().st_size for path in (out / ".robomme").rglob("*") if path.is_file()) < 100_000


def test_an_episode_added_in_front_renumbers_the_others_without_encoding_them(source, out):
    aside = episode_file(source, 0).rename(source.parent / "aside")
    convert(source, out)
    aside.rename(episode_file(source, 0))
    assert encoded_by_rerun(source, out) == 1


def test_a_replaced_episode_needs_overwrite_and_is_encoded_alone(converted):
    source, out = converted()
    write_native(episode_file(source, 1), Recording(7, 22))
    with pytest.raises(DataError, match=r"holds 1 episode that the source does not give.*0000001\.hdf5"):
        convert(source, out)
    assert encoded_by_rerun(source, out, overwrite=True) == 1


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("vision/cam_head/colors", lambda frames: frames[[0, 2, 1, *range(3, len(frames))]]),
        ("vision/cam_head/intrinsic_matrix", lambda matrices: matrices + 1),
        ("action/left_arm_joint_states", with_row(4, 0)),
    ],
)
def test_a_change_that_keeps_the_size_and_the_date_is_seen(source, out, key, change):
    convert(source, out, to="arrow")
    before, status = digests(out), episode_file(source, 1).stat()
    with h5py.File(episode_file(source, 1), "r+") as file:
        file[key][:] = change(file[key][:])
    os.utime(episode_file(source, 1), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert episode_file(source, 1).stat().st_size == status.st_size
    assert encoded_by_rerun(source, out, to="arrow") == 1
    assert digests(out) != before


def test_a_copy_of_the_source_with_new_dates_encodes_nothing(source, tmp_path, out):
    convert(source, out, to="lerobot")
    convert(source, out)
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert encoded_by_rerun(copy, out) == 0


def test_an_episode_that_turned_bad_is_not_taken_from_the_earlier_run(converted):
    source, out = converted()
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(3, b""))
    with pytest.raises(DataError, match="frame 3: the frame is empty"):
        convert(source, out)


def test_in_a_file_of_many_episodes_only_the_changed_and_the_added_are_encoded(tmp_path, out):
    release = tmp_path / "record_dataset_VideoUnmask.h5"
    write_robomme(release, map(robomme_recording, range(3)))
    convert(release, out, to="arrow")
    write_robomme(release, map(robomme_recording, range(4)))
    replace_key(release, "episode_0/timestep_5/info/simple_subgoal", lambda _: "Reworded")
    replace_key(release, "episode_1/timestep_5/obs/wrist_depth", np.zeros_like)
    assert encoded_by_rerun(release, out, to="arrow") == 2
    assert "Reworded" in set(load_analysis(out).segments.text)


def test_workers_survey_a_large_source_to_the_same_result(source, tmp_path, out, monkeypatch):
    convert(source, tmp_path / "alone", to="arrow")
    monkeypatch.setattr("robomme_data.sources.survey._FILE_SETS_WORTH_A_WORKER", 1)
    monkeypatch.delattr("h5py.File")  # in this process only
    robomme_data.convert(source, out, to="arrow", workers=2)
    assert digests(out) == digests(tmp_path / "alone")


def test_a_removed_episode_leaves_no_file_behind(converted):
    source, out = converted()
    episode_file(source, 0).unlink()
    assert encoded_by_rerun(source, out, overwrite=True) == 0


def test_changed_sidecars_and_a_moved_source_encode_nothing(tmp_path, out):
    source = write_collection(tmp_path / "c", layout="classic", video=True)
    convert(source, out)
    edit_json(source / "scene_info.json", lambda content: content["episode_1"].update(chore_blocks=2))
    edit_json(source / "instructions/episode1.json", lambda content: content.update(seen=["Reworded."]))
    assert encoded_by_rerun(source.rename(tmp_path / "moved"), out) == 0
    assert (load_analysis(out).episodes.chore_blocks[1], shard(out / NAME, 1)["task"][0].as_py()) == (
        2,
        "Reworded.",
    )


def test_a_target_is_added_without_touching_the_other(converted):
    source, out = converted(to="arrow")
    assert not (out / f"{NAME}_lerobot").exists()
    before = shard_path(out / NAME, 0).stat().st_mtime_ns
    encoded_by_rerun(source, out)
    assert shard_path(out / NAME, 0).stat().st_mtime_ns == before


def test_folders_for_trainers_are_added_without_encoding(converted):
    source, out = converted()
    assert encoded_by_rerun(source, out, **EVERY_FOLDER) == 0


def test_an_option_that_an_older_manifest_lacks_counts_as_its_default(converted):
    source, out = converted()
    for path in out.glob("*/robomme.json"):
        edit_json(
            path, lambda content: [content["options"].pop(key, 0) for key in ("fps", "video_codec", "crf")]
        )
    with pytest.raises(DataError, match="--crf was 21 and is now 30"):
        convert(source, out, crf=30)
    assert encoded_by_rerun(source, out, crf=21) == 0


def test_lost_and_damaged_files_are_made_again(converted):
    source, out = converted()
    video_path(out / f"{NAME}_lerobot", 0).unlink()
    path = shard_path(out / NAME, 2)
    path.write_bytes(path.read_bytes()[::-1])
    (out / f"{NAME}_lerobot/meta/info.json").unlink()
    assert encoded_by_rerun(source, out) == 2


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    episodes = recordings(2, size=(64, 64))
    convert(write_collection(folder / "c", episodes, color="swapped"), folder / "out")
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"color_order": "bgr"},
        {"action_alignment": "next"},
        {"cameras": "cam_left_wrist"},
        {"episodes": "0"},
        {"image_codec": "jpeg"},
        {"blind_key": "k"},
        {"fps": 30},
        {"crf": 30},
        {"video_codec": "av1"},
    ],
)
def test_other_options_need_overwrite(small, out, options):
    source = small / "c"
    shutil.copytree(small / "out", out)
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


def test_an_edited_card_is_not_lost(converted):
    source, out = converted()
    with (out / NAME / "README.md").open("a") as card:
        card.write("My own words.")
    with pytest.raises(DataError, match=r"README\.md: was edited"):
        convert(source, out)
    assert encoded_by_rerun(source, out, overwrite=True) == 0


def test_prose_and_a_licence_change_the_documents_alone(converted, tmp_path):
    source, out = converted()
    before, fingerprint = digests(out), read_manifest(out / NAME).fingerprint
    (tmp_path / "prose.md").write_text("Recorded for *this* test.")
    assert encoded_by_rerun(source, out, card="prose.md", license="CC-BY-4.0") == 0
    changed = {Path(name).name for name, digest in digests(out).items() if before[name] != digest}
    assert changed == {"README.md", "croissant.json", "robomme.json"}
    assert read_manifest(out / NAME).fingerprint == fingerprint
    for card in out.glob("*/README.md"):
        assert "license: cc-by-4.0\n" in card.read_text()
        assert "Recorded for *this* test." in card.read_text()


def test_every_file_is_on_disk_before_a_receipt_or_manifest_names_it(source, out, monkeypatch):
    flushed, named_too_early = set(), []
    fsync, replace = os.fsync, Path.replace

    def note_flush(descriptor):
        fsync(descriptor)
        flushed.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_mtime_ns))

    def check_rename(old, new):
        if old.is_file() and (old.stat().st_ino, old.stat().st_mtime_ns) not in flushed:
            named_too_early.append(new)
        return replace(old, new)

    monkeypatch.setattr(os, "fsync", note_flush)
    monkeypatch.setattr(Path, "replace", check_rename)
    convert(source, out, **EVERY_FOLDER)
    assert named_too_early == []


def test_overwrite_reads_the_source_of_a_users_reader_again(tmp_path, out, monkeypatch):
    class Scaled(robomme_data.Reader):
        suffixes = (".npy",)

        def episodes(self, files):
            return [0]

        @contextmanager
        def open(self, files, number):
            state = np.load(*files.values())
            action = state * float(os.environ["SCALE"])  # like a constant in a module that it imports
            cameras = {"front": lambda step: np.zeros((16, 16, 3), np.uint8)}
            yield robomme_data.EpisodeData(state=state, action=action, cameras=cameras, fps=10)

    np.save(source := tmp_path / "demo.npy", np.arange(6.0).reshape(3, 2))
    for scale in (2, 3):
        monkeypatch.setenv("SCALE", str(scale))
        convert(source, out, reader=Scaled(), name="own", to="arrow", overwrite=True)
        assert shard(out / "own", 0)["action"][1].as_py() == [2 * scale, 3 * scale]
