"""`--fps`, `--video-codec` and `--crf`."""

import av
import numpy as np
import pytest

from robomme_data import DataError, UsageError, load_windows
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import Recording, read_code, swatch_error
from tests.running import NAME, convert, manifest, numbers, shard, video_frames, video_path
from tests.storage.folders import read_json, rows, verify


@pytest.mark.slow
def test_fps_relabels_the_declared_clock_and_nothing_else(short_source, tmp_path, out):
    convert(short_source, tmp_path / "plain", to="arrow")
    convert(short_source, out, fps=50, preset="openpi")
    before, after = (manifest(folder / NAME)["dataset"] for folder in (tmp_path / "plain", out))
    assert after == before | {"clocks": before["clocks"] | {"declared": "50"}}
    times = (np.arange(20) / 50).astype("f4")
    np.testing.assert_array_equal(numbers(shard(out / NAME, 0), "timestamp"), times)
    np.testing.assert_array_equal(rows(out / f"{NAME}_openpi", 0).timestamp, times)
    assert read_json(out / f"{NAME}_lerobot/meta/info.json")["fps"] == 50
    with av.open(str(video_path(out / f"{NAME}_lerobot", 0))) as container:
        np.testing.assert_allclose([frame.time for frame in container.decode(video=0)], times, atol=1e-6)


@pytest.mark.slow
def test_a_clock_too_slow_for_lerobots_times_is_told(tmp_path, out):
    source = write_collection(
        tmp_path / "c", recordings(1, captures=1030, size=(16, 16), cameras=("cam_head",))
    )
    assert any("lasts 1,029 s" in notice for notice in convert(source, out, to="lerobot", fps=1).notices)


def test_av1_is_frame_exact_and_in_true_colors(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1, size=(72, 96)))
    convert(source, out, to="lerobot", preset="groot", video_codec="av1")
    folder = out / f"{NAME}_lerobot"
    with av.open(str(video_path(folder, 0))) as container:
        assert container.streams.video[0].codec_context.codec_tag == "av01"
    video = read_json(out / f"{NAME}_groot/meta/info.json")["features"]["observation.images.cam_head"]["info"]
    assert (video["video.codec"], video["video.crf"]) == ("av1", 30)
    windows = load_windows(folder)
    for step in np.random.default_rng(0).permutation(20).tolist():
        assert read_code(windows[step]["observation.images.cam_head"]) == (0, "cam_head", step)
    assert max(map(swatch_error, video_frames(folder, 0))) <= 6
    assert verify(out, source).problems == []


@pytest.mark.slow
def test_a_higher_crf_gives_smaller_videos(short_source, tmp_path):
    sizes = []
    for crf in (0, 21, 51):
        convert(short_source, tmp_path / f"{crf}", to="lerobot", crf=crf)
        sizes.append(video_path(tmp_path / f"{crf}/{NAME}_lerobot", 0).stat().st_size)
    assert sizes[0] > sizes[1] > sizes[2]


class Speckled(Recording):
    """Fine detail, which coarse video loses."""

    def frame(self, camera, step):
        cells = np.random.default_rng([self.number, step]).integers(256, size=(18, 24, 3), dtype=np.uint8)
        return cells.repeat(4, axis=0).repeat(4, axis=1)


@pytest.mark.slow
def test_verify_forgives_coarse_video_but_not_another_picture(tmp_path, out):
    source = write_collection(tmp_path / "c", [Speckled(size=(72, 96))])
    convert(source, out, to="lerobot", crf=51)
    assert verify(out, source).problems == []
    write_collection(source, [Recording(size=(72, 96))])
    causes = {problem.cause for problem in verify(out, source).problems}
    assert causes == {"frame 0-19: the pixels differ from the source's"}


def test_a_size_that_av1_cannot_encode_is_refused_before_any_work(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1, size=(73, 97)))
    with pytest.raises(DataError, match="cam_head: av1 cannot encode frames of 97x73"):
        convert(source, out, video_codec="av1")
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 0}, "--fps must be a positive number"),
        ({"fps": "fast"}, "--fps must be a positive number"),
        ({"fps": 241}, "--fps must be at most 240"),
        ({"crf": 52}, "--crf for h264 must be at most 51"),
        ({"crf": 0, "video_codec": "av1"}, "--crf for av1 .* at least 1"),
        ({"video_codec": "hevc"}, "choose from: h264, av1"),
        ({"crf": 30, "to": "arrow"}, "--to arrow writes none"),
    ],
)
def test_a_wrong_value_is_refused_before_the_source_is_read(out, options, message):
    with pytest.raises(UsageError, match=message):
        convert("nowhere", out, **options)
