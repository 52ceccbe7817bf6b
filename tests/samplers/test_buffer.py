"""Rollout gives a policy exactly what training gave it."""

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Recent,
    Recurrent,
    TokenDrop,
    UsageError,
    load_windows,
)
from tests.running import NAME, run_python
from tests.samplers.test_steps import Lags

SAMPLERS = [
    Recent(seconds=2, fps=3),
    Recent(seconds=1.5, frames=4),
    Recent(frames=3, stride=7),
    Anchored(Recent(frames=2, stride=3)),
    FrameSamp(6),
    Recurrent(stride=4, frames=6),
    TokenDrop(80),
    Lags(),
]


def assert_replay_equals_training(windows, buffer, episodes):
    for episode in episodes:
        buffer.reset()
        video, execution = windows.recorded_steps(episode)
        for step in (*video, *execution):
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


def test_it_imports_no_data_set_or_video_library():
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
