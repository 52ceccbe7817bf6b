"""`Windows.normalized`: which numbers change, which stay zero, and how a rollout undoes them."""

import json

import numpy as np
import pytest

from robomme_data import (
    FrameSamp,
    HistoryBuffer,
    Recent,
    TokenDrop,
    UsageError,
    evaluate,
    load_analysis,
    load_windows,
)
from robomme_data.history.first_observations import remove_first_observations
from tests.fixtures.collections import write_collection
from tests.history.test_buffer import assert_replay_equals_training
from tests.loading.test_causality import Altered
from tests.loading.test_mixing import MIXED
from tests.loading.test_pickles import through_pickle
from tests.running import NAME, convert

STATE = "observation.state"
NUMBERS = {"cameras": [], "action_horizon": 3, "past_actions": True, "future": [2, 30]}
HISTORY = Recent(frames=4, stride=3)


def stack(samples, key):
    return np.stack([sample[key] for sample in samples])


def measure(values, kind):
    """The center and the scale of each column, computed apart from the package."""
    values = values.astype(float)
    if kind == "standard":
        return values.mean(axis=0), values.std(axis=0)
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    return (low + high) / 2, (high - low) / 2


@pytest.mark.parametrize("kind", ["standard", "quantiles"])
def test_states_and_actions_are_normalised_and_padding_stays_zero(robomme, kind):
    windows = load_windows(robomme.out, HISTORY, **NUMBERS)
    recorded, normalized = list(windows), list(windows.normalized(kind))
    of_state = measure(stack(recorded, STATE), kind)
    of_action = measure(stack(recorded, "action")[stack(recorded, "action_mask")], kind)
    changes = {
        STATE: (of_state, True),
        "action": (of_action, True),
        "history.state": (of_state, stack(recorded, "history.mask")[..., None]),
        "future.state": (of_state, stack(recorded, "future.mask")[..., None]),
        "history.action": (of_action, stack(recorded, "history.action_mask")[..., None]),
    }
    for key, ((center, scale), is_real) in changes.items():
        values = stack(normalized, key)
        assert values.dtype == np.float32
        np.testing.assert_allclose(values, (stack(recorded, key) - center) / scale * is_real, atol=1e-4)
        assert not (values * np.logical_not(is_real)).any()
    assert recorded[0].keys() == normalized[0].keys()
    for key in recorded[0].keys() - changes.keys():
        np.testing.assert_array_equal(stack(normalized, key), stack(recorded, key))
    np.testing.assert_equal(windows[3], recorded[3])


def test_statistics_describe_the_normalised_samples_and_observations_stay_as_recorded(robomme):
    windows = load_windows(robomme.out, HISTORY, relative_actions=True, **NUMBERS)
    normalized = windows.normalized()
    statistics = normalized.statistics()
    for key in (STATE, "action", "history.action"):
        np.testing.assert_allclose(statistics[key]["mean"], 0, atol=1e-4)
        np.testing.assert_allclose(statistics[key]["std"], 1, atol=1e-4)
    np.testing.assert_equal(normalized.observation(1, 9), windows.observation(1, 9))


def test_a_joint_that_never_moves_stays_small(tmp_path):
    class Still(Altered):
        def values(self, width, salt):
            return np.full_like(super().values(width, salt), 0.7)

    convert(write_collection(tmp_path / "c", [Still(0, 9, ("cam_head",))], sidecars=False), tmp_path / "out")
    for kind in ("standard", "quantiles"):
        sample = load_windows(tmp_path / "out", cameras=[]).normalized(kind)[2]
        assert np.abs([sample[STATE], sample["action"][0]]).max() < 1e-5


def test_a_video_demonstration_keeps_zero_actions(robomme):
    first = load_windows(robomme.out, HISTORY, **NUMBERS).normalized().stream()[0]
    assert first["is_video_demo"]
    assert first[STATE].any()
    assert not first["action"].any()


def test_held_out_windows_splits_and_pickles_keep_the_numbers_of_training(recall):
    windows = load_windows(recall.out / NAME, HISTORY, **NUMBERS)
    training, held_out = windows.split(0.3)
    center, scale = measure(stack(training, STATE), "quantiles")
    training = training.normalized("quantiles")
    like_training = held_out.normalized(like=training)
    np.testing.assert_allclose(like_training[5][STATE], (held_out[5][STATE] - center) / scale, atol=1e-4)

    buffer = HistoryBuffer.from_json(training.buffer().to_json())
    np.testing.assert_equal(held_out.normalized(like=buffer)[5], like_training[5])
    np.testing.assert_equal(through_pickle(like_training)[5], like_training[5])
    np.testing.assert_equal(through_pickle(training.stream())[5], training.stream()[5])
    for side in training.split(0.5):
        np.testing.assert_equal(side[5], training.at(*side.locate(5)))
        # Each side has the first observations of its own episodes. All else is that of training.
        of_side, of_training = (json.loads(each.to_json()) for each in (side.buffer(), buffer))
        assert remove_first_observations(of_side) == remove_first_observations(of_training)


def test_batches_refuse_the_state_of_another_normalisation(robomme):
    windows = load_windows(robomme.out, cameras=[])
    state = windows.normalized().batches(4).state_dict()
    through_pickle(windows.normalized()).batches(4).load_state_dict(state)
    for other in (windows, windows.normalized("quantiles")):
        with pytest.raises(UsageError, match="other normali"):
            other.batches(4).load_state_dict(state)


def test_the_transform_sees_normalised_numbers(robomme):
    plain = load_windows(robomme.out, cameras=[]).normalized()
    doubled = load_windows(robomme.out, cameras=[], transform=lambda sample: {"twice": 2 * sample[STATE]})
    np.testing.assert_array_equal(doubled.normalized()[4]["twice"], 2 * plain[4][STATE])


def test_each_robot_has_its_own_statistics_and_its_padded_dimensions_stay_zero(recall, robomme):
    sources = [recall.out / NAME, robomme.out / "VideoUnmask"]
    options = {"relative_actions": True, **NUMBERS}
    mixed = load_windows(sources, HISTORY, **options, **MIXED).normalized()
    for dataset, (episode, width) in enumerate([(1, 14), (5, 8)]):
        alone = load_windows(sources[dataset], HISTORY, **options).normalized().at(1, 9)
        sample = mixed.at(episode, 9)
        for key in (STATE, "history.state", "future.state", "action", "history.action"):
            np.testing.assert_array_equal(sample[key][..., :width], alone[key])
            assert not sample[key][..., width:].any()
        assert_replay_equals_training(mixed, mixed.buffer(dataset=dataset), [episode])


def test_datasets_of_one_robot_share_their_statistics_and_one_buffer(recall, tmp_path):
    shifted = Altered(0, 12, ("cam_head",), steps=frozenset(range(12)))
    convert(write_collection(tmp_path / "c", [shifted], sidecars=False), tmp_path / "out", to="arrow")
    windows = load_windows([recall.out / NAME, tmp_path / "out"], cameras=[], episodes=[0, 4])
    center, scale = measure(stack(windows, STATE), "standard")
    normalized = windows.normalized()
    np.testing.assert_allclose(stack(normalized, STATE), (stack(windows, STATE) - center) / scale, atol=1e-4)
    assert_replay_equals_training(normalized, normalized.buffer(), [4])


@pytest.mark.parametrize(
    ("history", "options", "pace"),
    [
        (FrameSamp(3), {"relative_actions": True, "pad_to": 12, "image_size": 16}, 1),
        (TokenDrop(70), {"cameras": "front"}, 1),
        (Recent(frames=3, stride=4), {"action_fps": 10, "relative_actions": True, "index_only": True}, 2),
    ],
    ids=repr,
)
def test_the_buffer_gives_the_same_bytes_and_undoes_the_normalisation(robomme, history, options, pace):
    options = {"action_horizon": 2, "past_actions": True, "future": 3, **options}
    windows = load_windows(robomme.out, history, **options).normalized("quantiles")
    buffer = through_pickle(HistoryBuffer.from_json(windows.buffer().to_json()))
    assert_replay_equals_training(windows, buffer, [2], pace)

    absolute = load_windows(robomme.out, cameras=[], action_horizon=2, action_fps=options.get("action_fps"))
    buffer.reset()
    buffer.push(windows.observation(1, 4))
    played = buffer.robot_actions(windows.at(1, 4)["action"])
    assert played.dtype == np.float32
    np.testing.assert_allclose(played, absolute.at(1, 4)["action"], atol=1e-5)


def test_further_columns_stay_as_recorded_and_joined_actions_are_normalised(recall):
    options = {"columns": "observation.pose.left", "action_columns": ["action.pose.left", "action"]}
    windows = load_windows(recall.out / NAME, cameras=[], episodes=0, **options)
    normalized = windows.normalized()
    np.testing.assert_array_equal(normalized[3]["observation.pose.left"], windows[3]["observation.pose.left"])
    np.testing.assert_allclose(stack(normalized, "action").mean(axis=0), np.zeros((1, 21)), atol=1e-4)


def test_only_a_normalised_buffer_has_a_new_format_which_older_releases_refuse(robomme):
    windows = load_windows(robomme.out)
    plain, normalized = (json.loads(loader.buffer().to_json()) for loader in (windows, windows.normalized()))
    assert (plain["buffer"], normalized["buffer"]) == (1, 2)
    assert "normalization" not in plain["robot"]


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"center": [0] * 8, "scale": [0] * 8}, "scales above 0"),
        ({"center": [0] * 8, "scale": [1]}, "one scale for each"),
        ({"center": [0], "scale": [1]}, "does not fit"),
    ],
)
def test_damaged_numbers_in_the_json_are_refused(robomme, scaling, message):
    content = json.loads(load_windows(robomme.out).normalized().buffer().to_json())
    content["robot"]["normalization"]["scalings"]["action"] = scaling
    with pytest.raises(UsageError, match=message):
        HistoryBuffer.from_json(json.dumps(content))


def test_a_second_normalisation_and_unsuitable_arguments_are_refused(recall, robomme):
    windows = load_windows(robomme.out, cameras=[])
    normalized = windows.normalized()
    other_robot = load_windows(recall.out / NAME, cameras=[], episodes=0).normalized()
    content = json.loads(normalized.buffer().to_json())
    content["robot"]["robot_type"] = "another type with the same names"
    other_type = HistoryBuffer.from_json(json.dumps(content))
    for refused, arguments, message in [
        (normalized, {}, "already normalised"),
        (normalized.split(0.3)[1], {"like": normalized}, "already normalised"),
        (windows, {"kind": "minmax"}, "quantiles"),
        (windows, {"kind": "quantiles", "like": normalized}, "by 'standard'"),
        (windows, {"like": windows}, "not normalised"),
        (windows, {"like": HistoryBuffer(None, 20)}, "not normalised"),
        (windows, {"like": windows.statistics()}, "not a dict"),
        (windows, {"like": other_robot}, "no statistics of the robot of VideoUnmask"),
        (windows, {"like": other_type}, "no statistics of the robot of VideoUnmask"),
    ]:
        with pytest.raises(UsageError, match=message):
            refused.normalized(**arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"relative_actions": True},
        {"past_actions": True},
        {"action_fps": 5},
        {"action_horizon": 4},
        {"action_columns": ["action.pose.left"]},
    ],
    ids=lambda option: "".join(option),
)
def test_like_with_other_action_options_is_refused_by_name(recall, option):
    training = load_windows(recall.out / NAME, HISTORY, cameras=[], episodes=0).normalized()
    with pytest.raises(UsageError, match="".join(option)):
        load_windows(recall.out / NAME, HISTORY, cameras=[], **option).normalized(like=training)


def test_evaluate_reports_in_normalised_units_and_says_so(robomme):
    windows = load_windows(robomme.out, cameras=[], episodes=2)
    normalized = windows.normalized()
    analysis = load_analysis(robomme.out)
    result = evaluate(lambda sample: np.zeros((1, 8)), normalized, analysis, steps=100)
    assert result.errors["error"]["all"] == pytest.approx(np.abs(stack(normalized, "action")).mean())
    assert result.as_json()["units"] == "normalised (standard)"
    assert "normalised (standard)" in str(result)
    assert evaluate(lambda sample: np.zeros((1, 8)), windows, analysis, steps=1).units == "recorded"
