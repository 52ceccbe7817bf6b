"""The targets `future.*`, and the input `history.age`."""

import pickle
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

from robomme_data import (
    FrameSamp,
    Recent,
    TokenDrop,
    UsageError,
    Windows,
    embed,
    evaluate,
    load_analysis,
    load_windows,
)
from tests.fixtures.recording import read_code
from tests.history.test_buffer import assert_replay_equals_training
from tests.loading.test_features import grid_of
from tests.loading.test_mixing import MIXED
from tests.loading.test_pickles import through_pickle
from tests.running import NAME

LAST_STEP = 39  # of RoboMME's episode 1, whose frames spell the number 2


def select_future(sample):
    return {key: value for key, value in sample.items() if key.startswith("future.")}


@pytest.fixture(scope="module")
def embedded(robomme, tmp_path_factory):
    folder = shutil.copytree(robomme.out / "VideoUnmask", tmp_path_factory.mktemp("future") / "VideoUnmask")
    embed(folder, grid_of, name="grid", cameras=["front"])
    return folder


@pytest.mark.parametrize("folder", ["VideoUnmask", "VideoUnmask_lerobot"])
def test_the_future_shows_the_steps_ahead_and_is_padding_after_the_end(robomme, folder):
    windows = load_windows(robomme.out / folder, future=[9, 1, 10], action_fps=10)
    sample = windows.at(1, LAST_STEP - 9)
    assert sample["future.mask"].tolist() == [True, True, False]
    for camera in ("front", "wrist"):
        frames = sample[f"future.images.{camera}"]
        assert [read_code(frame) for frame in frames[:2]] == [(2, camera, 39), (2, camera, 31)]
        assert not frames[2].any()
    np.testing.assert_array_equal(sample["future.state"][0], windows.at(1, LAST_STEP)["observation.state"])
    assert not sample["future.state"][2].any()


@pytest.mark.parametrize(
    ("history", "options", "names"),
    [
        (FrameSamp(3), {"image_size": (20, 24), "cameras": "wrist"}, ["images.wrist"]),
        (FrameSamp(3), {"decode": False}, ["images.front", "images.wrist"]),
        (FrameSamp(3), {"index_only": True}, []),
        (TokenDrop(70), {"cameras": "front"}, ["images.front"]),
        (TokenDrop(70), {"features": "grid"}, ["features.front", "images.wrist"]),
        (None, {"features": "grid", "cameras": [], "pad_to": 12}, ["features.front"]),
    ],
    ids=repr,
)
def test_the_future_equals_the_observation_of_a_later_sample(embedded, history, options, names):
    windows = through_pickle(load_windows(embedded, history, future=np.array([5]), **options))
    sample, later = windows.at(1, 7), windows.at(1, 12)
    expected = {f"future.{name}": [later[f"observation.{name}"]] for name in [*names, "state"]}
    np.testing.assert_equal(select_future(sample), expected | {"future.mask": [True]})

    without_future = load_windows(embedded, history, **options).at(1, 7)
    np.testing.assert_equal(
        {key: sample[key] for key in sample if key not in select_future(sample)}, without_future
    )


def test_a_camera_that_a_robot_lacks_is_black_in_the_future(recall, robomme):
    sample = load_windows([recall.out / NAME, robomme.out / "VideoUnmask"], future=2, **MIXED).at(5, 9)
    assert read_code(sample["future.images.cam_head"][0]) == (2, "front", 11)
    assert sample["future.images.cam_left_wrist"].shape == sample["future.images.cam_head"].shape
    assert not sample["future.images.cam_left_wrist"].any()


def test_a_stream_has_no_future_in_a_video_demonstration_or_in_a_row_that_has_ended(robomme):
    stream = load_windows(robomme.out, future=[1], cameras="front", episodes=[1, 2], stride=3).stream(2)
    kinds = set()
    for sample in stream:
        kinds.add((bool(sample["is_video_demo"]), bool(sample["valid"])))
        if sample["is_video_demo"]:
            assert not any(value.any() for value in select_future(sample).values())
        elif sample["valid"]:
            assert sample["future.mask"].all()
        else:
            assert not sample["future.mask"].any()
    assert kinds == {(True, True), (False, True), (False, False)}


@pytest.mark.parametrize("features", [None, "grid"])
def test_batches_from_the_cache_have_the_future_of_the_samples(embedded, tmp_path, features):
    windows = load_windows(embedded, FrameSamp(2), future=[1, 6], features=features, episodes=2).normalized()
    samples = {sample["history.steps"].max(): sample for sample in windows}
    for batch in windows.cached(tmp_path).batches(4):
        for row in np.flatnonzero(batch["valid"]):
            sample = samples.pop(batch["history.steps"][row].max())
            np.testing.assert_equal({key: batch[key][row] for key in sample}, sample)
        assert not batch["future.mask"][~batch["valid"]].any()
    assert not samples


def test_a_sequence_has_no_future_in_a_video_demonstration_or_in_its_padding(robomme):
    sequence = load_windows(robomme.out, future=[1], cameras="front", episodes=2, stride=3).sequences(8)[0]
    assert sequence["future.mask"][:, 0].tolist() == [False] * 2 + [True] * 4 + [False] * 2
    assert not sequence["future.images.front"][:2].any()


@dataclass(frozen=True)
class Watchful(Recent):
    def retains(self, steps, now):
        assert steps.max(initial=0) <= now.step
        return super().retains(steps, now)


def test_in_order_each_frame_is_decoded_once_and_no_sampler_hears_of_a_future_step(robomme, decodes):
    windows = load_windows(robomme.out, Watchful(frames=3), future=[6], cameras="front", episodes=1)
    for index in range(5):
        windows[index]
    decodes.clear()
    for index in range(10, len(windows) - 6):
        assert read_code(windows[index]["future.images.front"][0]) == (2, "front", index + 4 + 6)
    assert len(decodes) == len(set(map(bytes, decodes)))


def test_neither_a_buffer_nor_evaluate_passes_the_future_to_a_policy(robomme):
    windows = load_windows(robomme.out, FrameSamp(3), future=[2], cameras="front", episodes=2)
    assert_replay_equals_training(windows, windows.buffer(), [2])
    seen = set()
    analysis = load_analysis(robomme.out)
    evaluate(lambda sample: seen.update(sample) or np.zeros((1, 8)), windows, analysis, steps=1, oracle=True)
    assert seen == set(windows[0]) - {"action", "action_mask", *select_future(windows[0])}

    buffer = windows.buffer(transform=lambda sample: sample["future.mask"])
    buffer.push(windows.observation(2, 4))
    with pytest.raises(UsageError, match="a rollout has no targets"):
        buffer.sample()


@pytest.mark.parametrize("future", [0, [3, -1], [1.5], "8", True, [10**30]], ids=repr)
def test_a_future_that_is_not_some_steps_ahead_is_refused(robomme, future):
    with pytest.raises(UsageError, match="future"):
        load_windows(robomme.out, future=future)


def test_windows_that_were_pickled_without_the_newer_options_open(robomme):
    windows = load_windows(robomme.out, FrameSamp(2), cameras=[])
    state = pickle.loads(pickle.dumps(windows.__getstate__()))
    del state["options"]["future"], state["options"]["normalization"]
    restored = object.__new__(Windows)
    restored.__setstate__(state)
    np.testing.assert_equal(restored[5], windows[5])


@pytest.mark.parametrize(
    ("history", "options", "seconds"),
    [
        (Recent(frames=4, stride=4), {}, [0, 0.4, 0.2, 0]),
        (Recent(frames=4, stride=4), {"action_fps": 10}, [0, 0.4, 0.2, 0]),
        (Recent(frames=2, stride=5), {"clock": "50/3"}, [0.3, 0]),
        (FrameSamp(12), {}, [0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0, 0]),
        (TokenDrop(64), {}, [0.5] * 64),
    ],
    ids=repr,
)
def test_the_age_of_a_slot_is_in_seconds_and_zero_for_padding(robomme, history, options, seconds):
    ages = load_windows(robomme.out, history, index_only=True, **options).at(1, 10)["history.age"]
    assert ages.dtype == np.float32
    np.testing.assert_array_equal(ages, np.float32(seconds))


def test_each_dataset_has_ages_on_its_clock_and_single_frames_have_none(recall, robomme):
    sources = [recall.out / NAME, robomme.out / "VideoUnmask"]
    windows = load_windows(sources, Recent(frames=2, stride=30), cameras=[], **MIXED)
    assert [windows.at(episode, 30)["history.age"][0] for episode in (3, 5)] == [2, 1.5]
    assert "history.age" not in load_windows(robomme.out, cameras=[])[0]
