"""Rollout gives a policy exactly what training gave it."""

import math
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
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_windows,
)
from tests.running import NAME, run_python
from tests.samplers.test_steps import Highest, Lags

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
                    if not key.startswith("action")
                }
                online = buffer.sample()
                assert sorted(online) == sorted(offline)
                for key, value in offline.items():
                    assert np.asarray(online[key]).dtype == np.asarray(value).dtype
                    assert np.array_equal(online[key], value), (key, step)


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
def test_an_oracle_has_no_buffer_and_is_told_a_sampler_that_has(recall, history):
    with pytest.raises(UsageError, match="is an oracle") as refusal:
        load_windows(recall.out, history, labels=load_analysis(recall.out), action_fps=5).buffer()
    windows = load_windows(recall.out, suggestion(refusal), action_fps=5)
    assert_replay_equals_training(windows, windows.buffer(), [0], pace=3)


@pytest.mark.parametrize("options", [{"decode": False}, {"scaled_decode": True, "image_size": 16}])
def test_pixels_that_a_rollout_cannot_give_are_refused(recall, options):
    with pytest.raises(UsageError, match=f"without (it|{next(iter(options))})"):
        load_windows(recall.out, FrameSamp(2), **options).buffer()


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


def test_a_checkpoints_sampler_loads_where_nothing_else_was_imported():
    code = f"from robomme_data import Sampler; print(Sampler.from_json({Anchored(Recurrent()).to_json()!r}))"
    assert run_python(code).stdout.strip() == "Anchored(inner=Recurrent(stride=16, frames=64))"


def test_a_step_that_was_forgotten_too_soon_is_an_error(monkeypatch):
    monkeypatch.setattr(Lags, "retains", lambda self, steps, now: steps == now.step)
    buffer = HistoryBuffer(Lags((2, 0)), clock=15)
    for step in range(4):
        buffer.push({"observation.state": [step]})
    with pytest.raises(UsageError, match="picked step 1 after its `retains` had let it go"):
        buffer.sample()


def test_misuse_is_explained():
    state, buffer = {"observation.state": np.zeros(2)}, HistoryBuffer(FrameSamp(), clock=15)
    with pytest.raises(UsageError, match="oracle"):
        HistoryBuffer(Keyframes(), clock=15)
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
        buffer.push({"qpos": np.zeros(2)})
    assert buffer.sample()["history.mask"].sum() == 1  # a refused push leaves no trace
