"""The task of examples/compare_memories.py is fair: every memory gets the cue, and only a memory does."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from robomme_data import FrameSamp, Recurrent, TokenDrop, load_windows

pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return import_module("compare_memories")


def test_only_the_history_tells_the_right_block(example, tmp_path):
    dataset = example.make_dataset(tmp_path, range(3))
    for history in (FrameSamp(32), TokenDrop(512), Recurrent()):
        assert example.measure_coverage(history, dataset) == 1
    assert example.measure_coverage(FrameSamp(2), dataset) == 0

    windows = load_windows(dataset, features=example.FEATURES, action_horizon=16)
    samples = [windows.at(episode, example.DEMO_STEPS) for episode in windows.episodes]
    assert [example.find_nearest_block(sample["action"][-1]) for sample in samples] == list(example.BLOCKS)
    assert np.ptp([sample["observation.state"] for sample in samples], axis=0).max() == 0
    above_the_ball = [sample["observation.features.front"][:24] for sample in samples]
    assert np.ptp(above_the_ball, axis=0).max() < 10
