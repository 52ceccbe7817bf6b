"""The four colour-order rules. In the recall task, a swap of red and blue changes the answer."""

import h5py
import numpy as np
import pytest

from robomme_data import convert as convert_with_workers
from tests.fixtures.collections import episode_file, recordings, write_collection, write_video
from tests.fixtures.layouts import store_buffers
from tests.fixtures.recording import Recording, jpeg, read_code, read_tiles, swatch_error
from tests.running import NAME, convert, image_bytes, images, manifest, shard, video_frames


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
        ({"color": "swapped", "signed": True}, None, ("assumed", "bgr")),
        ({"color": "swapped", "layout": "classic"}, None, ("assumed", "bgr")),
        ({"color": "mixed", "signed": False}, None, ("assumed", "bgr")),
        ({"color": "standard", "signed": False}, None, ("assumed", "rgb")),
        ({"container": "raw"}, "bgr", ("raw", "rgb")),
    ],
)
def test_the_first_rule_that_applies_gives_true_colors(tmp_path, out, files, flag, verdict):
    result = convert(write_collection(tmp_path / "c", recordings(1), **files), out, color_order=flag)
    assert_true_colors(out)
    assert verdicts(out) == [verdict]
    assumptions = [notice for notice in result.notices if "assumed" in notice and "--color-order" in notice]
    assert len(assumptions) == (verdict[0] == "assumed")


def test_the_flag_wins_over_the_video_and_the_contradiction_is_told(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), color="standard", video=True)
    notices = convert(source, out, color_order="bgr").notices
    assert swatch_error(images(shard(out / NAME, 0))[0]) > 150
    assert any("side video of episode 0 contradicts it" in notice for notice in notices)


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
def test_a_video_that_tells_nothing_leaves_the_assumption(tmp_path, out, video):
    source = write_collection(tmp_path / "c", recordings(1), color="swapped")
    path = source / "video/episode_0000000.mp4"
    write_video(path, Recording(), frame=lambda camera, step: np.full((48, 64, 3), 120, np.uint8))
    if video == "cut":
        path.write_bytes(path.read_bytes()[:500])
    notices = convert(source, out).notices
    assert verdicts(out) == [("assumed", "bgr")]
    assert any("unreadable video" in notice for notice in notices) == (video == "cut")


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
