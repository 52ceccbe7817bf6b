"""The datasets for openpi and MME-VLA, against values worked out from the recordings. No trainer runs."""

import json
import math
import os
import pickle
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from robomme_data import DataError, Recent, UsageError, embed
from robomme_data.cli import lerobot_train
from robomme_data.storage.formats.arrow import ArrowStore
from robomme_data.training.lerobot.checkpoint import load_lerobot_policy
from robomme_data.training.mme_vla import MmeVlaDataset
from robomme_data.training.openpi import OpenpiDataset
from tests.fixtures.recording import read_code
from tests.running import NAME

VIDEO_STEPS = 4
STATE = SimpleNamespace(q01=np.full(8, -2.0), q99=np.full(8, 6.0), mean=np.full(8, 1.0), std=np.full(8, 2.0))
DATA_CONFIG = SimpleNamespace(norm_stats={"state": STATE}, use_quantile_norm=True)
COMMON = {
    "num_views": 1,
    "budget": 96,
    "token_per_image": 16,
    "streaming_obs_horizon": 16,
    "memory_feature": {"img": {"input_dim": 2}, "pos": {"input_dim": 12}},
}
FRAME_SAMP = COMMON | {"representation_type": "perceptual", "perceptual_memory": {"type": "frame_sampling"}}
TOKEN_DROP = FRAME_SAMP | {"perceptual_memory": {"type": "token_dropping"}}
RECURRENT = COMMON | {
    "representation_type": "recurrent",
    "recurrent_memory": {"max_recur_steps": 5, "max_pretraj_steps": 40},
}


def step_and_cell(frames):
    return np.array([[(read_code(frame)[2], cell) for cell in range(64)] for frame in frames], np.float32)


@pytest.fixture(scope="module")
def embedded(robomme, tmp_path_factory):
    folder = shutil.copytree(robomme.out, tmp_path_factory.mktemp("embedded") / "out") / "VideoUnmask"
    embed(folder, step_and_cell, name="siglip", cameras=["front"])
    return folder


def position(step, row, column):
    """At width 12 each coordinate has two frequencies: 1, and one over its base."""
    bases = ((step, 10_000), (row, 1_000), (column, 1_000))
    return [wave(angle) for at, base in bases for wave in (math.sin, math.cos) for angle in (at, at / base)]


def state_of(recording, step):
    return np.append(recording.values(7, 1)[step], recording.values(2, 2)[step, 0])


def test_openpi_gets_the_keys_of_the_card_and_a_history(recall):
    dataset = OpenpiDataset(recall.out / NAME, Recent(frames=3, stride=4), action_horizon=3)
    sample, episode = pickle.loads(pickle.dumps(dataset))[np.int64(5)], recall.episodes[0]
    assert read_code(sample["observation.images.cam_high"].transpose(1, 2, 0)) == (0, "cam_head", 5)
    assert sample["observation.images.cam_left_wrist"].shape == (3, 48, 64)
    assert sample["history.steps"].tolist() == [-1, 1, 5]
    assert sample["prompt"] == episode.instruction
    np.testing.assert_array_equal(sample["action"], episode.vectors()[6:9])


@pytest.mark.parametrize("delta", [True, False])
def test_norm_stats_are_of_execution_and_of_the_actions_that_openpi_normalises(robomme, tmp_path, delta):
    dataset = MmeVlaDataset(robomme.out / "VideoUnmask", None, None, 2, episodes=[0])
    stats = json.loads(dataset.save_norm_stats(tmp_path / "assets", delta=delta).read_text())["norm_stats"]
    recording = robomme.episodes[0]
    joints = np.array([1] * 7 + [0]) * delta
    actions = [
        recording.values(8, 4)[later] - joints * state_of(recording, step)
        for step in range(VIDEO_STEPS, 14)
        for later in range(step, min(step + 2, 14))
    ]
    states = [state_of(recording, step) for step in range(VIDEO_STEPS, 14)]
    for name, values in (("state", states), ("actions", actions)):
        np.testing.assert_allclose(stats[name]["mean"], np.mean(values, axis=0), atol=1e-5)
        np.testing.assert_allclose(stats[name]["q99"], np.quantile(values, 0.99, axis=0), atol=1e-5)
    dataset.save_norm_stats(tmp_path / "assets", delta=delta)
    with pytest.raises(UsageError, match="holds other statistics"):
        dataset.save_norm_stats(tmp_path / "assets", delta=not delta)


def test_the_zeros_of_a_narrower_robot_stay_small_once_normalised(robomme, recall, tmp_path):
    sources = [robomme.out / "VideoUnmask", recall.out / NAME]
    dataset = OpenpiDataset(sources, action_horizon=1, pad_to=14, episodes=[0, 3], stride=100)
    state = json.loads(dataset.save_norm_stats(tmp_path).read_text())["norm_stats"]["state"]
    low, high = (np.array(state[name][8:]) for name in ("q01", "q99"))
    assert np.abs(2 * (0 - low) / (high - low) - 1).max() <= 1


def test_frame_sampling_gives_pooled_tokens_with_positions_and_normalised_states(embedded, robomme):
    sample = pickle.loads(pickle.dumps(MmeVlaDataset(embedded, DATA_CONFIG, FRAME_SAMP, 20)))[0]
    assert read_code(sample["image"]) == (0, "front", VIDEO_STEPS)
    assert read_code(sample["wrist_image"]) == (0, "wrist", VIDEO_STEPS)
    assert sample["actions"].shape == (20, 8)
    assert sample["static_mask"].tolist() == [True] * 80 + [False] * 16
    assert sample["recur_mask"] is sample["simple_subgoal"] is None
    token = 3 * 16 + 6  # step 3; row 1 and column 2 of 4, which pool the cells 20, 21, 28 and 29
    assert sample["static_image_emb"][token].tolist() == [3, 24.5]
    np.testing.assert_allclose(sample["static_pos_emb"][token], position(3, 6, 10), atol=1e-6)
    expected = (state_of(robomme.episodes[0], 3) - 2) / 4
    np.testing.assert_allclose(sample["static_state_emb"][token], expected, atol=1e-5)
    assert not sample["static_image_emb"][80:].any()
    assert not sample["static_pos_emb"][80:].any()


def test_token_dropping_gives_each_token_the_position_of_its_own_step_and_cell(embedded):
    sample = MmeVlaDataset(embedded, DATA_CONFIG, TOKEN_DROP, 20)[5]
    tokens, positions = (sample[key][sample["static_mask"]] for key in ("static_image_emb", "static_pos_emb"))
    assert set(tokens[:, 0]) == {0, 7}
    expected = [position(step, 2 * (cell // 8) + 1, 2 * (cell % 8) + 1) for step, cell in tokens.tolist()]
    np.testing.assert_allclose(positions, expected, atol=1e-6)


def test_recurrent_memory_has_an_axis_of_views_and_is_padded_on_the_left(embedded, robomme):
    config = SimpleNamespace(norm_stats={"state": STATE}, use_quantile_norm=False)
    sample = MmeVlaDataset(embedded, config, RECURRENT, 20, episodes=[1])[21]
    assert sample["recur_image_emb"].shape == (5, 1, 64, 2)
    assert sample["recur_image_emb"][:, 0, 0, 0].tolist() == [0, 0, 0, 9, 25]
    assert sample["recur_mask"].tolist() == [False, False, True, True, True]
    np.testing.assert_allclose(sample["recur_pos_emb"][-1, 0, 10], position(25, 3, 5), atol=1e-6)
    expected = (state_of(robomme.episodes[1], 9) - 1) / 2
    np.testing.assert_allclose(sample["recur_state_emb"][3], expected, atol=1e-5)


def test_only_symbolic_memory_gets_subgoals_and_their_point_is_jittered(robomme):
    folder = robomme.out / "VideoUnmask"
    assert MmeVlaDataset(folder, None, None, 1)[0]["grounded_subgoal"] is None
    samples = MmeVlaDataset(folder, None, {"representation_type": "symbolic"}, 1)[[0] * 40]
    assert {sample["simple_subgoal"] for sample in samples} == {"pick up the cube"}
    points = np.array([re.findall(r"\d+", sample["grounded_subgoal"]) for sample in samples], int)
    assert len(np.unique(points, axis=0)) > 2
    assert np.abs(points - [17.5, 71.5]).max() <= 8.5


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"num_views": 2}, "only 1 is supported"),
        ({"token_per_image": 9}, "takes 3x3 tokens of a frame, and the cache has 64"),
        ({"memory_feature": {"img": {"input_dim": 2048}}}, "are 2 wide"),
    ],
)
def test_a_memory_that_the_cache_does_not_fit_is_refused(embedded, changed, message):
    with pytest.raises(UsageError, match=message):
        MmeVlaDataset(embedded, DATA_CONFIG, FRAME_SAMP | changed, 20)


def test_a_pickled_dataset_names_no_module_of_this_package(embedded):
    assert b"robomme_data.training" not in pickle.dumps(MmeVlaDataset(embedded, DATA_CONFIG, FRAME_SAMP, 20))


@pytest.mark.parametrize(
    "make",
    [
        lambda folder, **options: OpenpiDataset(folder, Recent(frames=3), action_horizon=2, **options),
        lambda folder, **options: MmeVlaDataset(folder, DATA_CONFIG, FRAME_SAMP, 20, **options),
    ],
    ids=["openpi", "mme_vla"],
)
def test_by_default_frames_come_from_the_cache_also_in_a_worker(embedded, monkeypatch, make):
    expected = make(embedded, cache=False)[::9]
    assert not Path(os.environ["ROBOMME_DATA_CACHE"]).exists()
    dataset = make(embedded)
    monkeypatch.setattr(ArrowStore, "decode", lambda *_, **__: pytest.fail("a frame was decoded"))
    np.testing.assert_equal(pickle.loads(pickle.dumps(dataset))[::9], expected)


def test_openpi_gets_future_targets_and_mme_vla_refuses_them(embedded):
    sample = OpenpiDataset(embedded, Recent(frames=2), action_horizon=2, future=[3])[0]
    assert read_code(sample["future.images.front"][0]) == (0, "front", VIDEO_STEPS + 3)
    assert sample["history.age"][0] > sample["history.age"][1] == 0
    with pytest.raises(UsageError, match="leave out future"):
        MmeVlaDataset(embedded, DATA_CONFIG, FRAME_SAMP, 20, future=[3])


def test_actions_are_not_made_relative_twice(recall):
    with pytest.raises(UsageError, match="DeltaActions"):
        OpenpiDataset(recall.out / NAME, action_horizon=2, relative_actions=True)


def test_without_lerobot_the_command_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "robomme_data.training.lerobot.training", None)
    with pytest.raises(SystemExit, match="2"):
        lerobot_train.main()
    assert "pip install 'lerobot[training]" in capsys.readouterr().err


def test_a_folder_that_is_no_checkpoint_is_named(tmp_path):
    with pytest.raises(DataError, match="not a `pretrained_model` folder"):
        load_lerobot_policy(tmp_path)
