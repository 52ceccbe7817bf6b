"""Rollout gives a policy exactly what training gave it."""

import copy
import json
import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Recent,
    Recurrent,
    Sampler,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_windows,
)
from tests.fixtures.collections import recordings, write_collection
from tests.history.test_steps import Highest, Lags
from tests.running import NAME, convert, run_python

PUBLIC = {kind.__name__: kind for kind in (Anchored, Recent, Recurrent)}
SAMPLERS = [
    Recent(seconds=2, fps=3),
    Recent(seconds=1.5, frames=4),
    Recent(frames=3, stride=7),
    Anchored(Recent(frames=2, stride=3)),
    FrameSamp(6),
    Recurrent(stride=4, frames=6),
    TokenDrop(80),
    Lags(),
    Anchored(Highest()),
]


def assert_replay_equals_training(windows, buffer, episodes, pace=1):
    """`pace` is the recorded steps that one action covers."""
    for episode in episodes:
        buffer.reset()
        video, execution = windows.recorded_steps(episode)
        played = [len(video) + math.floor(actions * pace) for actions in range(len(execution))]
        for step in (*video, *filter(execution.__contains__, played)):
            observation = windows.observation(episode, step)
            buffer.push(dict(reversed(observation.items())), is_video_demo=step in video)
            observation["observation.state"][:] = 0  # simulators reuse their arrays
            if step in execution:
                offline = {
                    key: value
                    for key, value in windows.at(episode, step).items()
                    if key not in ("action", "action_mask") and not key.startswith("future.")
                }
                online = buffer.sample()
                assert sorted(online) == sorted(offline)
                for key, value in offline.items():
                    assert np.asarray(online[key]).dtype == np.asarray(value).dtype
                    assert np.array_equal(online[key], value), (key, step)


@pytest.mark.slow
@pytest.mark.parametrize("history", SAMPLERS, ids=repr)
def test_replay_equals_training_at_every_step(recall, history):
    windows = load_windows(recall.out / NAME, history, clock="sim", cameras=["cam_left_wrist", "cam_head"])
    assert_replay_equals_training(windows, HistoryBuffer(history, clock=windows.clock), [3, 0])


@pytest.mark.parametrize("history", SAMPLERS, ids=repr)
def test_replay_equals_training_with_a_video_prefix_resizing_and_separate_cameras(robomme, history):
    options = {"cameras": ["wrist"], "history_cameras": ["front"], "image_size": (40, 32)}
    windows = load_windows(robomme.out / "VideoUnmask", history, **options)
    assert_replay_equals_training(
        windows, HistoryBuffer(history, clock=float(windows.clock), **options), [1, 0]
    )


def suggestion(refusal):
    return eval(str(refusal.value).partition("A sampler that would match: ")[2], dict(PUBLIC))


@pytest.mark.slow
@pytest.mark.parametrize("history", [*SAMPLERS, None], ids=repr)
def test_the_windows_make_the_buffer_that_matches_them(recall, robomme, history):
    for folder, options in (
        (recall.out, {"clock": "sim", "cameras": "cam_head", "action_fps": "50/3"}),
        (robomme.out, {"cameras": ["front"], "history_cameras": ["wrist"], "image_size": (40, 32)}),
    ):
        windows = load_windows(folder, history, **options)
        assert_replay_equals_training(windows, windows.buffer(), [1, 0])


@pytest.mark.parametrize("options", [{"index_only": True, "history_cameras": "wrist"}, {"cameras": []}])
def test_a_buffer_without_pixels_scores_the_camera_of_its_windows(robomme, options):
    windows = load_windows(robomme.out, TokenDrop(70), **options)
    assert_replay_equals_training(windows, windows.buffer(), [1])


@pytest.mark.slow
@pytest.mark.parametrize("clock", [15, Fraction(50, 3)], ids=str)
@pytest.mark.parametrize(
    ("history", "matches_on"),
    [
        (None, {15, Fraction(50, 3)}),
        (Recent(frames=4, stride=3), {15}),
        (Recent(seconds=1, fps=5), {15}),
        (Recent(seconds=2, frames=2), {15}),
        (Recent(frames=3, stride=10), {Fraction(50, 3)}),
        (Recent(seconds=2, fps=2), set()),
        (Recent(seconds=40, fps=5.02), set()),  # only the oldest slots fall between two observations
        (Anchored(Recent(frames=2, stride=6)), {15}),
        (Anchored(FrameSamp(4)), set()),
        (FrameSamp(2), {15, Fraction(50, 3)}),
        (FrameSamp(6), set()),
        (Recurrent(stride=6, frames=5), {15}),
        (Recurrent(stride=4, frames=6), set()),
        (TokenDrop(200), set()),
        (Lags((9, 3)), {15}),
        (Lags(), set()),
        (Highest(), set()),
    ],
    ids=repr,
)
def test_with_thinned_actions_the_buffer_matches_or_names_a_sampler_that_does(
    recall, robomme, history, matches_on, clock
):
    for folder, camera in ((recall.out, "cam_head"), (robomme.out, "front")):
        options = {"clock": clock, "action_fps": 5, "cameras": camera}
        windows = load_windows(folder, history, **options)
        if clock not in matches_on:
            with pytest.raises(UsageError, match="action_fps=5 a rollout observes one step in") as refusal:
                windows.buffer()
            windows = load_windows(folder, suggestion(refusal), **options)
        assert_replay_equals_training(windows, windows.buffer(), [1, 0], pace=Fraction(clock) / 5)


def test_thinned_actions_are_counted_in_recorded_steps(recall):
    windows = load_windows(recall.out, Recent(frames=4, stride=3), action_fps=5)
    buffer = windows.buffer()
    for step in range(0, 49, 3):
        buffer.push(windows.observation(3, step))
    assert (buffer.sample()["history.steps"].tolist(), len(buffer)) == ([39, 42, 45, 48], 4)


@pytest.mark.parametrize("history", [Keyframes(3), Anchored(SubtaskAnchored(3))], ids=repr)
def test_an_oracle_has_no_buffer_for_thinned_actions_and_is_told_a_sampler_that_has(recall, history):
    with pytest.raises(UsageError, match="needs steps in between") as refusal:
        load_windows(recall.out, history, labels=load_analysis(recall.out), action_fps=5).buffer()
    windows = load_windows(recall.out, suggestion(refusal), action_fps=5)
    assert_replay_equals_training(windows, windows.buffer(), [0], pace=3)


def test_encoded_frames_have_no_buffer(recall):
    with pytest.raises(UsageError, match="without decode"):
        load_windows(recall.out, FrameSamp(2), decode=False).buffer()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "most"),
    [
        (Recent(seconds=2, fps=2), 24),
        (Anchored(Recent(frames=3)), 4),
        (Recurrent(4, 5), 17),
        (TokenDrop(70), 7),
    ],
    ids=repr,
)
def test_it_keeps_only_what_the_sampler_can_still_ask_for(history, most):
    buffer, rng = HistoryBuffer(history, clock=15), np.random.default_rng(0)
    for step in range(400):
        frame = rng.integers(0, 256, (16, 16, 3), np.uint8)
        buffer.push({"observation.images.top": frame, "observation.state": [step]}, is_video_demo=step < 50)
    assert most // 2 <= len(buffer) <= most
    assert buffer.sample()["history.mask"].all()


@pytest.mark.slow
def test_it_imports_no_dataset_or_video_library():
    code = """
import sys, numpy as np
from robomme_data import HistoryBuffer, Sampler, TokenDrop
buffer = HistoryBuffer(Sampler.from_json(TokenDrop().to_json()), clock=15, image_size=16)
buffer.push({"observation.images.a": np.zeros((8, 8, 3), np.uint8), "observation.state": [0]})
heavy = {"av", "datasets", "pyarrow", "h5py", "pandas", "torch"}
print(buffer.sample()["history.mask"].sum(), heavy & set(sys.modules))
"""
    assert run_python(code).stdout.strip() == "64 set()"


@pytest.mark.slow
def test_a_checkpoints_sampler_loads_where_nothing_else_was_imported():
    code = f"from robomme_data import Sampler; print(Sampler.from_json({Anchored(Recurrent()).to_json()!r}))"
    assert run_python(code).stdout.strip() == "Anchored(inner=Recurrent(stride=16, frames=64))"


def test_a_step_that_was_forgotten_too_soon_is_an_error(monkeypatch):
    monkeypatch.setattr(Lags, "retains", lambda self, steps, now: steps == now.step)
    buffer = HistoryBuffer(Lags((2, 0)), clock=15)
    for step in range(4):
        buffer.push({"observation.state": [step]})
    with pytest.raises(UsageError, match="picked step 1 after its `retains` had returned False for it"):
        buffer.sample()


def scaled(sample):
    sample["history.state"] *= 2  # in place, which must not reach what the buffer holds
    return sample


@pytest.mark.slow
@pytest.mark.parametrize("history", [FrameSamp(5), Recurrent(4, 3), TokenDrop(70)], ids=repr)
def test_every_option_is_served_identically_also_after_a_checkpoint(recall, robomme, history):
    options = {"past_actions": True, "relative_actions": True, "instructions": "seen", "transform": scaled}
    observed = ["observation.is_gripper_close", "observation.depth.wrist", "observation.extrinsics.front"]
    for folder, own in (
        (recall.out, {"columns": "observation.pose.left", "cameras": "cam_head", "pad_to": 20}),
        (robomme.out, {"columns": observed, "action_columns": ["action.pose", "action"]}),
        (robomme.out, {"camera_names": {"front": "wrist", "wrist": "front"}, "image_size": 24}),
    ):
        windows = load_windows(folder, history, **options, **own)
        saved = windows.buffer(transform=True)
        restored = HistoryBuffer.from_json(saved.to_json(), transform=scaled)
        assert (restored.to_json(), restored.robot) == (saved.to_json(), saved.robot)
        assert_replay_equals_training(windows, restored, [2, 0])


@pytest.mark.parametrize(("clock", "stride"), [(15, 3), (Fraction(50, 3), 10)], ids=str)
def test_past_actions_match_where_actions_are_thinned(recall, robomme, clock, stride):
    for folder, episode in ((recall.out, 3), (robomme.out, 1)):
        windows = load_windows(
            folder, Recurrent(stride, 4), clock=clock, action_fps=5, cameras=[], past_actions=True
        )
        assert_replay_equals_training(windows, windows.buffer(), [episode], pace=Fraction(clock) / 5)


@pytest.mark.parametrize("action_fps", [15, 5])
def test_the_actions_that_a_policy_played_are_its_past_actions(recall, action_fps):
    options = {"past_actions": True, "relative_actions": True, "pad_to": 16, "action_fps": action_fps}
    windows = load_windows(recall.out, Recent(frames=5, stride=3), cameras=[], action_horizon=4, **options)
    buffer, states, step = windows.buffer(), recall.episodes[3].vectors(), 0
    buffer.push({"observation.state": states[0]})
    for _ in range(5):
        for action in buffer.robot_actions(windows.at(3, step)["action"]):
            step += 15 // action_fps
            np.testing.assert_allclose(action, states[step], atol=1e-6)
            buffer.push({"observation.state": states[step], "previous_action": action})
        online, offline = buffer.sample(), windows.at(3, step)
        np.testing.assert_array_equal(online["history.action_mask"], offline["history.action_mask"])
        np.testing.assert_allclose(online["history.action"], offline["history.action"], atol=1e-6)


def test_a_robomme_rollout_pairs_each_state_with_the_action_that_led_to_it(robomme):
    """As its simulator does, this starts with an extra frame, and answers a row's action with that row."""
    windows = load_windows(robomme.out, Recent(frames=6), cameras=[], past_actions=True)
    buffer, actions = windows.buffer(), robomme.episodes[1].values(8, 4).astype("f4")
    for step in range(5):
        buffer.push({"observation.state": np.zeros(8)}, is_video_demo=step < 4)
    for row in range(4, 12):
        state = windows.at(1, row)["observation.state"]
        buffer.push({"observation.state": state, "previous_action": actions[row]})
        if row == 5:  # the extra frame has the first action, like the recording's first row
            np.testing.assert_array_equal(buffer.sample()["history.action"][3:5], actions[[4, 4]])
    for key in ("history.state", "history.action", "history.action_mask"):
        np.testing.assert_array_equal(buffer.sample()[key], windows.at(1, 11)[key])


def test_a_missing_or_misplaced_action_is_refused(recall):
    buffer = load_windows(recall.out, FrameSamp(3), cameras=[], past_actions=True, pad_to=16).buffer()
    state = {"observation.state": np.zeros(14)}
    with pytest.raises(UsageError, match="no action was played yet"):
        buffer.push(state | {"previous_action": np.zeros(14)})
    buffer.push(state)
    for observation, message in (
        (state, "needs 'previous_action'"),
        (state | {"action": np.zeros(14)}, "would drop 'action'"),
        (state | {"previous_action": np.zeros(16)}, r"\(16,\), but earlier or in training it had \(14,\)"),
    ):
        with pytest.raises(UsageError, match=message):
            buffer.push(observation)
    for actions in (np.zeros(14), np.zeros((2, 15)), np.full((2, 14), np.nan)):
        with pytest.raises(UsageError, match=r"shape \(n, 14\) or \(n, 16\)|NaN"):
            buffer.robot_actions(actions)
    assert len(buffer) == 1


@pytest.mark.parametrize("key", ["observation.pose.left", "previous_action", "action"])
def test_a_key_that_would_be_dropped_is_refused(recall, key):
    windows = load_windows(recall.out, FrameSamp(3), cameras="cam_head")
    observation = load_windows(recall.out).observation(0, 0)
    windows.buffer().push(observation)  # the other cameras were left out by choice
    for buffer in (windows.buffer(), HistoryBuffer(FrameSamp(3), 15, cameras=["cam_head"])):
        with pytest.raises(UsageError, match=f"would drop '{key}'"):
            buffer.push(observation | {key: np.zeros(7)})


def test_is_video_demo_counts_as_a_key_of_the_observation(robomme):
    windows = load_windows(robomme.out, Recurrent(4, 6))
    for buffer in (windows.buffer(), HistoryBuffer(Recurrent(4, 6), 20)):
        for step in range(10):
            buffer.push(windows.observation(1, step) | {"is_video_demo": np.bool_(step < 4)})
        assert buffer.sample()["history.steps"].tolist() == [-1, -1, 0, 2, 5, 9]
        with pytest.raises(UsageError, match="is_video_demo is True in the observation"):
            buffer.push(windows.observation(1, 10) | {"is_video_demo": True}, is_video_demo=False)


@pytest.mark.parametrize("history", [None, FrameSamp(3), TokenDrop(70)], ids=repr)
@pytest.mark.parametrize("image_size", [None, 32])
@pytest.mark.parametrize("shape", [(96, 128, 3), (64, 48, 3), (32, 32, 3)])
def test_frames_of_another_size_than_in_training_are_refused(robomme, history, image_size, shape):
    windows = load_windows(robomme.out, history, image_size=image_size, camera_names={"front": "top"})
    observation = windows.observation(0, 0) | {"observation.images.front": np.full(shape, 9, np.uint8)}
    content = json.loads(windows.buffer().to_json())
    with pytest.raises(UsageError, match=r"observation\.images\.front has shape .* had \(48, 64, 3\)"):
        HistoryBuffer.from_json(json.dumps(content)).push(observation)

    del content["robot"]["frame_shapes"]  # as in a buffer of format 2
    unchecked = HistoryBuffer.from_json(json.dumps(content))
    unchecked.push(observation)
    assert unchecked.sample()["observation.images.top"].max() == 9


def test_frames_that_the_client_resized_as_training_did_are_taken(robomme):
    windows = load_windows(robomme.out, FrameSamp(2), cameras="front", image_size=32)
    buffer, expected = windows.buffer(), windows.at(0, 4)["observation.images.front"]
    buffer.push(windows.observation(0, 4) | {"observation.images.front": expected})
    np.testing.assert_array_equal(buffer.sample()["observation.images.front"], expected)


@pytest.mark.slow
def test_a_buffer_of_joined_datasets_takes_the_frames_of_each(tmp_path):
    folders = []
    for side in (16, 24):
        source = write_collection(tmp_path / f"source{side}", recordings(1, captures=15, size=(side, side)))
        convert(source, tmp_path / f"out{side}", to="arrow", name=f"side{side}")
        folders.append(tmp_path / f"out{side}")
    windows = load_windows(folders, FrameSamp(2), cameras="cam_head", image_size=8)
    assert_replay_equals_training(windows, windows.buffer(), [0, 1])


@dataclass(frozen=True)
class Delayed(Sampler):
    """Wraps a sampler, and does not declare what that one needs."""

    inner: Sampler

    def slots(self, clock):
        return self.inner.slots(clock)

    def steps(self, now):
        return self.inner.steps(replace(now, step=max(0, now.step - 1)))


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (Keyframes(3), "oracle = True"),
        (SubtaskAnchored(3), "oracle = True"),
        (Highest(), "needs_state = True"),
        (TokenDrop(70), "depends on pixels"),
    ],
    ids=str,
)
def test_reading_what_was_not_declared_is_an_error(recall, inner, message):
    windows = load_windows(recall.out, Delayed(inner), cameras=[], labels=load_analysis(recall.out))
    buffer = windows.buffer()
    buffer.push(windows.observation(0, 0))
    for read in (buffer.sample, lambda: windows[9]):
        with pytest.raises(UsageError, match=message):
            read()
    assert load_windows(recall.out, Delayed(Recent(frames=2))).history_steps(0, 9).tolist() == [7, 8]


def test_only_a_sampled_step_needs_the_cameras_that_have_no_history(robomme):
    windows = load_windows(robomme.out, FrameSamp(3), history_cameras="top", camera_names={"front": "top"})
    buffer, wrist = windows.buffer(), "observation.images.wrist"
    assert buffer.required_keys == (["observation.state", "observation.images.front"], [wrist])
    buffer.push({key: windows.observation(0, 4)[key] for key in buffer.required_keys[0]})
    with pytest.raises(UsageError, match=f"lacks '{wrist}'"):
        buffer.sample()
    other = copy.copy(buffer)
    other.reset()
    other.push(windows.observation(1, 9))
    assert (len(buffer), other.sample()[wrist].shape) == (1, (48, 64, 3))


def test_a_transform_is_never_lost_or_given_targets_in_silence(recall):
    windows = load_windows(recall.out, FrameSamp(2), cameras=[], transform=lambda x: {"y": x["action"]})
    with pytest.raises(UsageError, match="pass it as transform="):
        HistoryBuffer.from_json(windows.buffer(transform=True).to_json())
    strict = windows.buffer(transform=True)
    plain = HistoryBuffer.from_json(windows.buffer(transform=False).to_json())
    for buffer in (strict, plain):
        buffer.push(windows.observation(0, 0))
    assert plain.sample()["history.steps"].tolist() == [0, -1]
    with pytest.raises(UsageError, match="a rollout has no targets"):
        strict.sample()


def test_damaged_json_is_refused(recall):
    text = load_windows(recall.out, FrameSamp(2), relative_actions=True, pad_to=14).buffer().to_json()
    content = json.loads(text)
    damaged = [text[:-9], "[]", "null", FrameSamp().to_json(), text.replace('"pad_to": 14', '"pad_to": 3')]
    damaged += [text.replace("[0, 0]", "[0, 99]"), text.replace("observation_first", "other")]
    damaged += [json.dumps(content | {key: 7.5}) for key in content]
    for each in damaged:
        with pytest.raises(UsageError):
            HistoryBuffer.from_json(each)
    by_hand = HistoryBuffer(Recent(frames=2, stride=10), "50/3", image_size=8, action_fps=5)
    assert repr(HistoryBuffer.from_json(by_hand.to_json())) == repr(by_hand)


def test_a_window_that_cannot_fit_into_memory_is_refused():
    with pytest.raises(UsageError, match=r"steps of FrameSamp.* too large"):
        HistoryBuffer(FrameSamp(10**12), 15, action_fps=5)
    observation = {"observation.state": [0], "observation.images.a": np.zeros((999, 999, 3), np.uint8)}
    with pytest.raises(UsageError, match=r"one window of FrameSamp.* too large"):
        HistoryBuffer(FrameSamp(10**7), 15).push(observation)


def test_misuse_is_explained():
    state, buffer = {"observation.state": np.zeros(2)}, HistoryBuffer(FrameSamp(), clock=15)
    with pytest.raises(UsageError, match=r"windows\.clock.*positive number"):
        HistoryBuffer(FrameSamp(), clock="sim")
    with pytest.raises(UsageError, match="push an observation first"):
        buffer.sample()
    with pytest.raises(UsageError, match=r"must be \(H, W, 3\) uint8, not \(3, 8, 8\) float64"):
        buffer.push(state | {"observation.images.a": np.zeros((3, 8, 8))})
    buffer.push(state)
    with pytest.raises(UsageError, match="must come before execution"):
        buffer.push(state, is_video_demo=True)
    with pytest.raises(UsageError, match=r"lacks 'observation\.state'"):
        buffer.push({"task": "wait"})
    assert buffer.sample()["history.mask"].sum() == 1  # a refused push leaves no trace
