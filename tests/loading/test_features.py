"""Windows of cached features, and the buffer that encodes the same at rollout."""

import os
import pickle
import shutil

import numpy as np
import pytest

from robomme_data import (
    DataError,
    FrameSamp,
    HistoryBuffer,
    Recent,
    TokenDrop,
    UsageError,
    embed,
    load_windows,
)
from robomme_data.core.media import images
from tests.fixtures.recording import read_code
from tests.history.test_buffer import assert_replay_equals_training
from tests.running import NAME, convert

PAST, NOW = "history.features.front", "observation.features.front"


def grid_of(frames):
    """The mean colour of each cell of an 8x8 grid."""
    count, height, width, _ = frames.shape
    cells = frames.reshape(count, 8, height // 8, 8, width // 8, 3)
    return cells.mean(axis=(2, 4)).reshape(count, 64, 3).astype(np.float16)


@pytest.fixture(scope="module")
def cached(robomme, tmp_path_factory):
    folder = shutil.copytree(robomme.out / "VideoUnmask", tmp_path_factory.mktemp("cached") / "VideoUnmask")
    embed(folder, grid_of, name="grid", cameras=["front"])
    embed(folder, "resize", name="small", image_size=16)
    return folder


@pytest.fixture
def no_decoding(monkeypatch):
    return lambda: monkeypatch.setattr(images, "decode", None)


def test_a_window_equals_encoding_its_frames_and_decodes_none(cached, no_decoding):
    expected = load_windows(cached, Recent(frames=5, stride=9)).at(1, 30)
    no_decoding()
    windows = load_windows(cached, Recent(frames=5, stride=9), features="grid", cameras=[])
    sample = pickle.loads(pickle.dumps(windows)).at(1, 30)
    assert [key for key in sample if "front" in key or "wrist" in key] == [NOW, PAST]
    np.testing.assert_array_equal(sample[PAST], grid_of(expected["history.images.front"]))
    np.testing.assert_array_equal(sample[NOW], sample[PAST][-1])
    assert sample[PAST].any(axis=(1, 2)).tolist() == [False, True, True, True, True]


def test_history_images_stay_only_for_a_camera_that_is_named_and_not_cached(cached):
    def keys(**options):
        sample = load_windows(cached, FrameSamp(2), features="grid", **options)[0]
        return {key for key in sample if key.endswith(("front", "wrist"))}

    current = {"observation.images.front", "observation.images.wrist"}
    assert keys() == {NOW, PAST, *current}
    assert keys(history_cameras=["front", "wrist"]) == {NOW, PAST, "history.images.wrist", *current}
    assert keys(index_only=True) == {NOW, PAST}


def test_token_drop_picks_from_the_cached_grid(cached, no_decoding):
    expected = load_windows(cached, TokenDrop(150), cameras="front").at(1, 24)
    no_decoding()
    sample = load_windows(cached, TokenDrop(150), features="grid", cameras=[], image_size=8).at(1, 24)
    np.testing.assert_array_equal(sample["history.positions"], expected["history.positions"])
    np.testing.assert_array_equal(sample[PAST], expected["history.patches"].mean(axis=(1, 2)).astype("f2"))
    assert len(set(sample["history.steps"])) > 2


def test_a_resize_cache_gives_the_pixels_of_image_size(cached, no_decoding):
    expected = load_windows(cached, FrameSamp(4), image_size=16).at(1, 30)
    no_decoding()
    windows = load_windows(cached, FrameSamp(4), features="small", cameras=[])
    for key in ("history.{}.wrist", "observation.{}.front"):
        np.testing.assert_array_equal(
            windows.at(1, 30)[key.format("features")], expected[key.format("images")]
        )


@pytest.mark.slow
@pytest.mark.parametrize("history", [None, FrameSamp(5), Recent(frames=2, stride=3), TokenDrop(90)], ids=repr)
def test_the_buffer_encodes_the_same(cached, history):
    windows = load_windows(cached, history, features="grid", image_size=16, camera_names={"front": "top"})
    restored = HistoryBuffer.from_json(windows.buffer(encoder=grid_of).to_json(), encoder=grid_of)
    assert_replay_equals_training(windows, restored, [1, 0])


def test_a_recorded_resize_needs_no_encoder(cached):
    windows = load_windows(cached, FrameSamp(3), features="small", cameras=[])
    assert_replay_equals_training(windows, HistoryBuffer.from_json(windows.buffer().to_json()), [0])


@pytest.mark.parametrize("history", [FrameSamp(4), Recent(frames=3, stride=4), TokenDrop(90)], ids=repr)
def test_the_buffer_encodes_only_what_a_sample_holds_and_only_once(cached, history):
    encoded, held = [], set()

    def counting(frames):
        encoded.extend(read_code(frame)[2] for frame in frames)
        return grid_of(frames)

    windows = load_windows(cached, history, features="grid")
    buffer = windows.buffer(encoder=counting)
    encoded.clear()  # it was given the test frame
    for step in range(40):
        buffer.push(windows.observation(1, step), is_video_demo=step < 4)
        if step % 8 == 4:
            held |= {step, *buffer.sample()["history.steps"], *buffer.sample()["history.steps"]}
    assert sorted(encoded) == sorted(held - {-1})


@pytest.mark.slow
def test_two_benchmarks_share_features_under_one_camera_name(cached, recall, tmp_path):
    other = shutil.copytree(recall.out / NAME, tmp_path / NAME)
    embed(other, grid_of, name="grid", cameras=["cam_head", "cam_left_wrist"])
    options = {"features": "grid", "cameras": [], "pad_to": 14, "camera_names": {"front": "cam_head"}}
    windows = load_windows([other, cached], FrameSamp(3), **options)
    two_arms, one_arm = windows.at(0, 9), windows.at(5, 9)
    own = load_windows(cached, FrameSamp(3), features="grid").at(1, 9)
    np.testing.assert_array_equal(one_arm["history.features.cam_head"], own[PAST])
    lacking = "history.features.cam_left_wrist"
    assert (one_arm[lacking].shape, one_arm[lacking].any()) == (two_arms[lacking].shape, False)
    assert_replay_equals_training(windows, windows.buffer(encoder=grid_of, dataset=1), [4])

    embed(other, lambda frames: grid_of(frames) / 2, name="grid", overwrite=True)
    with pytest.raises(UsageError, match="disagree on the encoder"):
        load_windows([other, cached], **options)


def test_misuse_is_explained(cached):
    windows = load_windows(cached, FrameSamp(2), features="grid")
    smaller = windows.observation(0, 0) | {"observation.images.front": np.zeros((8, 8, 3), np.uint8)}
    for call, message in (
        (windows.buffer, "Pass the same one as encoder="),
        (lambda: windows.buffer(encoder=grid_of).push(smaller), "the cached frames had"),
        (lambda: load_windows(cached).buffer(encoder=grid_of), "hold no features"),
        (lambda: load_windows(cached, TokenDrop(), features="small"), "8x8 grid"),
        (lambda: load_windows(cached, TokenDrop(camera="wrist"), features="grid"), "no features of wrist"),
    ):
        with pytest.raises(UsageError, match=message):
            call()


@pytest.mark.slow
def test_a_feature_file_that_was_cut_is_refused(source, out):
    convert(source, out, to="arrow")
    embed(out / NAME, lambda frames: frames[:, ::6, ::8].astype("f2"), name="grid", cameras=["cam_head"])
    windows = load_windows(out / NAME, FrameSamp(40), features="grid", cameras=["cam_head"])
    windows[0]
    os.truncate(min(out.glob("*_grid/data/features.*/*/*.npy")), 200)
    with pytest.raises(DataError, match="holds 200 bytes"):
        windows[0]
