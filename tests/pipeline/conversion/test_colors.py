"""The colour-order rules. In the recall task, a swap of red and blue changes the answer."""

import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from robomme_data import DataError, inspect
from robomme_data import convert as convert_with_workers
from tests.fixtures.collections import episode_file, recordings, write_collection, write_video
from tests.fixtures.layouts import store_buffers
from tests.fixtures.recording import SWATCH, Recording, jpeg, read_code, read_tiles, swatch_error
from tests.running import (
    NAME,
    convert,
    digests,
    image_bytes,
    images,
    manifest,
    replace_key,
    shard,
    video_frames,
    with_row,
)


def assert_true_colors(out, episode=0):
    for frames in (images(shard(out / NAME, episode)), video_frames(out / f"{NAME}_lerobot", episode)):
        assert max(map(swatch_error, frames)) <= 6
        assert read_tiles(frames[1]) == Recording(episode).cue_order
        assert [read_code(frame)[2] for frame in frames] == list(range(len(frames)))


def verdicts(out):
    return [(each["color_rule"], each["color_order"]) for each in manifest(out / NAME)["dataset"]["episodes"]]


@pytest.mark.parametrize(
    ("files", "flag", "verdict"),
    [
        ({"color": "standard", "signed": True}, "rgb", ("flag", "rgb")),
        ({"color": "swapped", "signed": False}, "bgr", ("flag", "bgr")),
        ({"color": "marked"}, "bgr", ("marker", "rgb")),
        ({"color": "marked"}, None, ("marker", "rgb")),
        ({"color": "mixed", "signed": False}, "bgr", ("flag", "bgr")),
        ({"color": "mixed", "signed": False, "video": True}, None, ("video", "bgr")),
        ({"color": "standard", "signed": True, "video": True}, None, ("video", "rgb")),
        ({"color": "swapped", "signed": False, "video": True}, None, ("video", "bgr")),
        ({"color": "swapped", "signed": True}, None, ("writer", "bgr")),
        ({"color": "swapped", "layout": "classic"}, None, ("writer", "bgr")),
        ({"color": "mixed", "signed": False}, None, ("writer", "bgr")),
        ({"container": "raw"}, "bgr", ("raw", "rgb")),
    ],
)
def test_the_first_rule_that_applies_gives_true_colors(tmp_path, out, files, flag, verdict):
    result = convert(write_collection(tmp_path / "c", recordings(1), **files), out, color_order=flag)
    assert_true_colors(out)
    assert verdicts(out) == [verdict]
    assert result.notices == []


@pytest.mark.parametrize(("color", "skip_bad"), [("standard", False), ("swapped", True)])
def test_an_order_without_evidence_is_refused_with_a_preview_of_both(tmp_path, out, color, skip_bad):
    source = write_collection(tmp_path / "c", recordings(2), color=color, signed=False)
    with pytest.raises(DataError, match=r"episode 0-1: .*--color-order rgb or --color-order bgr") as refusal:
        convert(source, out, skip_bad=skip_bad)
    assert digests(out) == {}
    (preview,) = out.rglob("*.png")
    assert str(preview) in str(refusal.value)
    pixels = np.asarray(Image.open(preview)).astype(int)
    for swatch in (SWATCH, SWATCH[::-1]):
        assert (np.abs(pixels - swatch).max(axis=2) < 12).sum() > 1000
    assert "--color-order" in str(inspect(source).problems[0])


@pytest.mark.parametrize(
    ("files", "flag", "right"),
    [
        ({"color": "standard", "signed": True}, None, "rgb"),
        ({"color": "standard", "signed": False}, "bgr", "rgb"),
        ({"color": "swapped", "signed": False}, "rgb", "bgr"),
    ],
)
def test_labels_refuse_an_order_and_never_choose_one(tmp_path, out, files, flag, right):
    source = write_collection(tmp_path / "c", **files)
    with pytest.raises(DataError, match=f"only with red and blue swapped.* --color-order {right}"):
        convert(source, out, color_order=flag)
    assert digests(out) == {}
    convert(source, out, color_order=right)
    assert_true_colors(out)


def test_a_flag_that_the_video_contradicts_is_refused(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), color="standard", video=True, sidecars=False)
    with pytest.raises(DataError, match="side video of episode 0 contradicts --color-order bgr"):
        convert(source, out, color_order="bgr")


@pytest.mark.slow
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("files", [{"color": "standard"}, {"color": "swapped", "signed": False}])
def test_the_verdict_of_a_deleted_video_holds_for_the_same_frames(tmp_path, out, files, overwrite):
    source = write_collection(tmp_path / "c", recordings(2), video=True, sidecars=False, **files)
    convert(source, out)
    before = verdicts(out)
    shutil.rmtree(source / "video")
    shutil.rmtree(out / ".robomme")
    replace_key(episode_file(source, 0), "action/left_arm_joint_states", with_row(4, 0))
    convert(source, out, overwrite=overwrite)
    assert verdicts(out) == before
    assert_true_colors(out)


def test_an_earlier_verdict_does_not_reach_other_frames(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), color="swapped", signed=False, video=True)
    convert(source, out)
    shutil.rmtree(source / "video")
    write_collection(source, recordings(1), color="standard", signed=False)
    with pytest.raises(DataError, match="nothing shows whether red and blue are swapped"):
        convert(source, out, overwrite=True)


def test_a_video_that_arrives_later_changes_the_colors_only_with_overwrite(tmp_path, out):
    source = write_collection(tmp_path / "c", color="standard", sidecars=False)
    convert(source, out)
    write_video(source / "video/episode_0000001.mp4", recordings()[1])
    with pytest.raises(DataError, match=r"change places in episode 0-2.* --overwrite"):
        convert(source, out)
    convert(source, out, overwrite=True)
    assert_true_colors(out)


def test_marked_frames_keep_their_bytes_among_corrected_ones(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), color="mixed")
    convert(source, out, to="arrow")
    with h5py.File(episode_file(source, 0)) as file:
        kept = [
            ours == theirs
            for ours, theirs in zip(
                image_bytes(shard(out / NAME, 0)), file["vision/cam_head/colors"], strict=True
            )
        ]
    assert kept == [True, False] * 10


@pytest.mark.parametrize("marked", [{3}, set(range(20)) - {3}], ids=["one marked", "one unmarked"])
def test_a_marked_frame_anywhere_in_an_unsigned_file_shows_its_writer(tmp_path, out, marked):
    source = write_collection(tmp_path / "c", recordings(1, cameras=("cam_head",)), signed=False)
    with h5py.File(episode_file(source, 0), "r+") as file:
        del file["vision/cam_head/colors"]
        colors = ["marked" if step in marked else "swapped" for step in range(20)]
        frames = [jpeg(Recording().frame("cam_head", step), color) for step, color in enumerate(colors)]
        store_buffers(file, "vision/cam_head/colors", frames)
    convert(source, out)
    assert_true_colors(out)


def test_marked_episodes_show_the_writer_of_the_unmarked_ones_beside_them(tmp_path, out):
    write_collection(tmp_path / "c", recordings(2), color="marked", signed=False)
    convert(write_collection(tmp_path / "c", recordings(1), color="swapped", signed=False), out)
    assert_true_colors(out)


def test_only_a_comment_with_the_exact_text_marks_a_frame(tmp_path, out):
    source, episode = write_collection(tmp_path / "c", recordings(1)), Recording()
    with h5py.File(episode_file(source, 0), "r+") as file:
        del file["vision/cam_head/colors"]
        frames = [
            jpeg(episode.frame("cam_head", step), "swapped", comment=b"not XPL-RGB1") for step in range(20)
        ]
        store_buffers(file, "vision/cam_head/colors", frames)
    convert(source, out)
    assert_true_colors(out)


def test_an_episode_without_a_video_follows_its_collection(tmp_path, out):
    source = write_collection(tmp_path / "c", color="standard", signed=True, video=True)
    (source / "video/episode_0000002.mp4").unlink()
    convert(source, out)
    assert_true_colors(out, episode=2)
    assert verdicts(out) == [("video", "rgb")] * 3


def test_each_episode_follows_its_own_video(tmp_path, out):
    write_collection(tmp_path / "c", recordings(2), color="standard", video=True)
    convert(write_collection(tmp_path / "c", recordings(1), color="swapped", sidecars=False), out)
    assert verdicts(out) == [("video", "bgr"), ("video", "rgb")]
    assert_true_colors(out, episode=1)


@pytest.mark.parametrize("video", ["gray", "cut"])
def test_a_video_that_tells_nothing_leaves_the_writers_convention(tmp_path, out, video):
    source = write_collection(tmp_path / "c", recordings(1), color="swapped")
    path = source / "video/episode_0000000.mp4"
    write_video(path, Recording(), frame=lambda camera, step: np.full((48, 64, 3), 120, np.uint8))
    if video == "cut":
        path.write_bytes(path.read_bytes()[:500])
    notices = convert(source, out).notices
    assert verdicts(out) == [("writer", "bgr")]
    assert any("unreadable video" in notice for notice in notices) == (video == "cut")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}])
@pytest.mark.parametrize("color", ["marked", "swapped"])
def test_other_kinds_of_jpeg_keep_their_colors(tmp_path, out, options, color):
    source, episode = write_collection(tmp_path / "c", recordings(1)), Recording()
    with h5py.File(episode_file(source, 0), "r+") as file:
        del file["vision/cam_head/colors"]
        frames = [jpeg(episode.frame("cam_head", step), color, **options) for step in range(20)]
        store_buffers(file, "vision/cam_head/colors", frames)
    convert(source, out)
    assert_true_colors(out)


def test_a_wrong_order_is_refused_with_the_valid_ones(source, out):
    with pytest.raises(ValueError, match="choose from: rgb, bgr"):
        convert_with_workers(source, out, color_order="grb")
