"""The samples, features, buffer and checkpoint of format 2 give what they gave in that release."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from robomme_data import HistoryBuffer, embed, load_windows
from tests.compatibility import stored
from tests.running import NAME, convert, digests, run_command

needs_torch = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("safetensors")), reason="needs the extra `torch`"
)


def read_expected(release):
    return json.loads((release.folder / "expected.json").read_bytes())


def assert_same_samples(release):
    found = stored.summarize_samples(release.out)
    for folder, digests_by_key in read_expected(release)["samples"].items():
        assert {key: found[folder].get(key) for key in digests_by_key} == digests_by_key, folder


def test_every_folder_gives_the_samples_that_it_gave(format_2):
    assert_same_samples(format_2)


@pytest.mark.slow
def test_its_features_outlast_a_new_conversion_and_a_second_embed(format_2):
    before = digests(format_2.out / f"{NAME}_features_bits/data")
    convert(format_2.recall, format_2.out)
    assert len(load_windows(format_2.out / NAME, features="bits")) == 63
    embed(format_2.out / NAME, stored.bits, name="bits")
    assert digests(format_2.out / f"{NAME}_features_bits/data") == before


def test_its_buffer_gives_the_inputs_of_training(format_2):
    windows = stored.load_buffer_windows(format_2.out)
    buffer = HistoryBuffer.from_json((format_2.folder / "buffer.json").read_text(), encoder=stored.bits)
    for step in range(10):
        buffer.push(windows.observation(1, step), is_video_demo=step < 4)
    inputs, sample = buffer.sample(), windows.at(1, 9)
    assert {"history.features.front", "history.state"} <= inputs.keys()
    for key, value in inputs.items():
        assert np.array_equal(value, sample[key]), key
    absolute = load_windows(format_2.out / "VideoUnmask", action_horizon=2).at(1, 9)["action"]
    assert np.allclose(buffer.robot_actions(sample["action"]), absolute, atol=1e-6)


@pytest.mark.lerobot
@needs_torch
def test_its_baseline_gives_the_actions_that_it_gave(format_2):
    weights = (format_2.folder / "run/model.safetensors").read_bytes()
    actions = stored.run_baseline(format_2.out, format_2.folder / "run")
    assert np.allclose(actions, read_expected(format_2)["actions"], atol=1e-3)
    assert (format_2.folder / "run/model.safetensors").read_bytes() == weights


@pytest.mark.lerobot
@needs_torch
def test_its_baseline_is_served(format_2, monkeypatch):
    served = []
    monkeypatch.setattr("robomme_data.evaluation.serving.serve.serve", lambda *both, **_: served.extend(both))
    run_command("serve", format_2.folder / "run", "--encoder", "tests.compatibility.stored:bits")
    policy, buffer = served
    windows = load_windows(format_2.out / NAME)
    for step in range(5):
        buffer.push(windows.observation(0, step))
    assert policy(buffer.sample()).shape == (2, 14)
