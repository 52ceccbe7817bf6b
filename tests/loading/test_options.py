"""Further columns, past and relative actions, paraphrases, transforms, and the statistics of it all."""

import json
import shutil

import numpy as np
import pytest

from robomme_data import FrameSamp, Recent, UsageError, load_windows
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection, write_json
from tests.fixtures.recording import INSTRUCTION
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub  # noqa: F401
from tests.running import NAME, convert, replace_key

GRIPPERS = [6, 13]


def test_columns_hold_the_recorded_values_now_and_at_the_picked_steps(robomme):
    recording = robomme.episodes[1]
    recorded = {
        "pose": recording.values(6, 3).astype("f4"),
        "is_gripper_close": np.arange(40) % 3 == 0,
        "extrinsics.wrist": recording.matrices("wrist", 4)[:, :3].astype("f4"),
        "depth.front": np.array([recording.depth(step) for step in range(40)], np.int16),
    }
    columns = [f"observation.{name}" for name in recorded]
    sample = load_windows(robomme.out, Recent(frames=4, stride=18), columns=columns, cameras=[]).at(1, 39)
    for name, values in recorded.items():
        assert sample[f"observation.{name}"].dtype == sample[f"history.{name}"].dtype == values.dtype
        np.testing.assert_array_equal(sample[f"observation.{name}"], values[39])
        np.testing.assert_array_equal(sample[f"history.{name}"][1:], values[[3, 21, 39]])
        assert not sample[f"history.{name}"][0].any()


def test_past_actions_leave_out_padding_the_demonstration_and_the_target(robomme):
    windows = load_windows(robomme.out, FrameSamp(10), past_actions=True, relative_actions=True, cameras=[])
    expected = np.zeros((10, 8), "f4")
    expected[4:7] = robomme.episodes[1].values(8, 4)[4:7]
    sample = windows.at(1, 7)
    np.testing.assert_array_equal(sample["history.action"], expected)
    np.testing.assert_array_equal(sample["history.action_mask"], expected.any(axis=1))
    for step in range(5):
        shown = windows.stream()[step]
        assert not any(shown[key].any() for key in ("history.action", "history.action_mask"))
        assert shown["action"].any() == (step == 4)


def test_a_thinned_past_action_is_the_one_played_and_never_one_still_running(recall, robomme):
    options = {"past_actions": True, "clock": 15, "action_fps": 5, "cameras": []}
    sample = load_windows(recall.out, Recent(frames=6), **options).at(3, 20)
    assert sample["history.action_mask"].tolist() == [True, True, True, False, False, False]
    np.testing.assert_array_equal(sample["history.action"][:3], recall.episodes[3].vectors()[18:21])
    # RoboMME's row holds the action that led to it, whatever the rate.
    sample = load_windows(robomme.out, Recent(frames=3, stride=3), **options).at(1, 20)
    np.testing.assert_allclose(sample["history.action"][:2], robomme.episodes[1].values(8, 4)[[14, 17]], 1e-6)


def test_action_columns_are_joined_in_their_order_and_only_joints_become_relative(recall):
    options = {"action_columns": ["action.pose.right", "action"], "action_horizon": 3, "cameras": []}
    recording = recall.episodes[0]
    expected = np.hstack([recording.pose("right"), recording.vectors()]).astype("f4")[[19, 20, 20]]
    np.testing.assert_array_equal(load_windows(recall.out, **options).at(0, 18)["action"], expected)
    state = recording.vectors()[18]
    state[GRIPPERS] = 0
    expected[:, 7:] -= state
    sample = load_windows(recall.out, relative_actions=True, **options).at(0, 18)
    np.testing.assert_array_equal(sample["action"], expected)
    assert sample["action_mask"].tolist() == [True, True, False]


@pytest.mark.parametrize(("relative", "joints"), [(True, range(7)), ([0, 2], [0, 2])])
def test_relative_actions_keep_the_gripper_and_the_padding(robomme, relative, joints):
    recording = robomme.episodes[0]
    expected = np.pad(recording.values(8, 4).astype("f4")[6:8], ((0, 0), (0, 2)))
    expected[:, joints] -= recording.values(7, 1).astype("f4")[6, joints]
    windows = load_windows(robomme.out, relative_actions=relative, pad_to=10, action_horizon=2)
    np.testing.assert_array_equal(windows.at(0, 6)["action"], expected)


@pytest.mark.parametrize(
    ("state", "action"),
    [("state_{}", "action_{}"), ("motor_{}", "motor_{}"), ("joint_{}", "joint_{}"), ("joint_{}.vel",) * 2],
)
def test_dimensions_that_their_names_do_not_explain_are_not_guessed(recall, tmp_path, state, action):
    folder = shutil.copytree(recall.out / NAME, tmp_path / "foreign")
    names = {
        "state_names": list(map(state.format, range(14))),
        "action_names": list(map(action.format, range(14))),
    }
    edit_json(folder / "robomme.json", lambda content: content["dataset"]["features"].update(names))
    with pytest.raises(UsageError, match=r"pass their positions"):
        load_windows(folder, relative_actions=True)
    assert abs(load_windows(folder, relative_actions=[0])[0]["action"][0, 0]) < 0.05


def test_deltas_that_are_named_like_joints_are_refused(tmp_path, out):
    source = write_collection(tmp_path / "deltas", recordings(1), sidecars=False)
    for side in ("left", "right"):
        replace_key(
            next(source.glob("data/*")), f"action/{side}_arm_joint_states", lambda x: np.gradient(x, axis=0)
        )
    convert(source, out, to="arrow")
    with pytest.raises(UsageError, match="may be deltas or velocities"):
        load_windows(out, relative_actions=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["action"]}, "never an action or a label"),
        ({"columns": ["action.pose.left"]}, "never an action or a label"),
        ({"columns": ["label.subtask"]}, "never an action or a label"),
        ({"columns": ["frame_index"]}, "choose from: observation.extrinsics"),
        ({"action_columns": ["observation.pose.left"]}, "choose from: action, action.pose.left"),
        ({"action_columns": ["action.pose.left"], "relative_actions": True}, "Poses stay absolute"),
        ({"relative_actions": [14]}, "from 0 to 13"),
        ({"past_actions": True}, "pass a sampler"),
        ({"pad_to": 13}, "too small"),
        ({"instructions": "all"}, "instructions must be 'seen' or 'unseen'"),
        ({"camera_names": {"front": "top"}}, "choose from: cam_head"),
        ({"camera_names": {"cam_head": "cam_third_view"}}, "the same name"),
    ],
)
def test_a_wrong_option_is_explained(recall, options, message):
    with pytest.raises(UsageError, match=message):
        load_windows(recall.out, **options)


def test_further_columns_need_the_arrow_folder(recall):
    with pytest.raises(UsageError, match="needs the Arrow folder"):
        load_windows(recall.out / f"{NAME}_lerobot", columns="observation.pose.left")


def test_paraphrases_are_drawn_from_the_seed_the_epoch_and_the_sample(source, out, robomme):
    seen, unseen = [INSTRUCTION, "Second.", "Third."], ["Fourth.", "Fifth."]
    write_json(source / "instruction/episode_0000001.json", {"seen": seen, "unseen": unseen})
    convert(source, out, to="arrow")

    def drawn(epoch=0, **options):
        windows = load_windows(out, cameras=[], episodes=1, **options)
        windows.set_epoch(epoch)
        tasks = [sample["task"] for sample in windows]
        assert tasks == [sample["task"] for sample in windows.stream()]
        return tasks

    first = drawn(instructions="seen")
    assert (set(drawn()), set(first), set(drawn(instructions="unseen"))) == (
        {INSTRUCTION},
        {*seen},
        {*unseen},
    )
    assert drawn(instructions="seen", seed=1) != first == drawn(instructions="seen")
    assert drawn(1, instructions="seen") != first
    with pytest.raises(UsageError, match="episode 0, of VideoUnmask, has no unseen instructions"):
        load_windows(robomme.out, instructions="unseen")


def hide_the_cue(sample):
    hidden = sample["history.steps"] < 4
    for key in sample:
        if key.startswith("history."):
            sample[key][hidden] = -1 if key == "history.steps" else 0
    return sample | {"had": sorted(sample)}


def test_a_transform_gets_the_whole_sample_and_can_mask_steps_in_place(recall):
    options = {"cameras": "cam_head", "columns": "observation.pose.left", "past_actions": True}
    windows = load_windows(recall.out, FrameSamp(3), transform=hide_the_cue, **options)
    for sample in (windows[8], windows.at(0, 8), windows.__getitems__([8, 8])[1], windows.stream()[8]):
        assert set(sample) == {*sample["had"], "had"}
        assert sample["history.steps"].tolist() == [-1, 4, 8]
        assert not any(sample[key][0].any() for key in ("history.images.cam_head", "history.action"))
    assert all(windows.observation(0, 0)[key].any() for key in ("observation.state", "observation.pose.left"))
    with pytest.raises(UsageError, match="must return the sample"):
        load_windows(recall.out, transform=lambda sample: None)[0]


def assert_describes(statistics, rows):
    rows = np.asarray(rows, np.float64)
    expected = {
        "min": rows.min(0),
        "mean": rows.mean(0),
        "std": rows.std(0),
        "q99": np.quantile(rows, 0.99, 0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(statistics[name], values, atol=1e-9, err_msg=name)
    assert statistics["count"] == [len(rows)]


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 3},
        {"action_fps": 5},
        {"action_horizon": 50},
        {"relative_actions": True, "action_horizon": 5, "action_fps": 7, "stride": 2},
        {"action_columns": ["action.pose", "action"], "action_horizon": 4, "pad_to": 16},
    ],
    ids=lambda options: "+".join(options),
)
def test_statistics_are_those_of_the_samples(robomme, options):
    columns = ["observation.extrinsics.front", "observation.is_gripper_close"]
    windows = load_windows(
        robomme.out, FrameSamp(40), cameras=[], columns=columns, past_actions=True, **options
    )
    statistics, samples = windows.statistics(exact=True), list(windows)
    for key in ("observation.state", *columns):
        assert_describes(statistics[key], [sample[key] for sample in samples])
    assert_describes(
        statistics["action"], np.vstack([each["action"][each["action_mask"]] for each in samples])
    )
    lasts = [windows.at(episode, windows.recorded_steps(episode)[1][-1]) for episode in windows.episodes]
    played = [each["history.action"][each["history.action_mask"]] for each in lasts]
    assert_describes(statistics["history.action"], np.vstack(played))


def test_options_that_change_no_sample_change_no_statistic(robomme):
    plain = load_windows(robomme.out, action_horizon=50).statistics()
    for options in ({"pad_to": 8}, {"action_columns": ["action"]}, {"relative_actions": []}):
        assert load_windows(robomme.out, action_horizon=50, **options).statistics() == plain


@pytest.mark.parametrize("by", [None, "task"])
def test_statistics_are_plain_values(robomme, by):
    windows = load_windows(
        robomme.out, FrameSamp(2), columns="observation.extrinsics.front", past_actions=True
    )
    for exact in (False, True):
        statistics = windows.statistics(by=by, exact=exact)
        assert repr(json.loads(json.dumps(statistics))) == repr(statistics)


@pytest.mark.slow
def test_statistics_are_safe_to_divide_by(source, out):
    for number in range(3):  # the left gripper never moves
        for group in ("state", "action"):
            replace_key(episode_file(source, number), f"{group}/left_ee_joint_states", np.ones_like)
    convert(source, out, to="arrow")
    windows = load_windows(out, cameras=[], pad_to=16)
    for key in ("observation.state", "action"):
        safe, exact = windows.statistics()[key], windows.statistics(exact=True)[key]
        assert [at for at, std in enumerate(exact["std"]) if std == 0] == [6, 14, 15]
        assert (safe["mean"], safe["std"][:6]) == (exact["mean"], exact["std"][:6])
        values = np.vstack([sample[key] for sample in windows])
        assert np.abs((values - safe["mean"]) / safe["std"]).max() <= 10
        for low, high in (("min", "max"), ("q01", "q99"), ("q10", "q90")):
            assert np.abs((values - safe[low]) / np.subtract(safe[high], safe[low])).max() <= 10


def test_a_buffer_applies_a_transform_only_when_told_to(recall):
    windows = load_windows(recall.out, cameras=[], transform=lambda sample: sample | {"augmented": True})
    with pytest.raises(UsageError, match=r"transform=True.*transform=False"):
        windows.buffer()
    for applies in (True, False):
        buffer = windows.buffer(transform=applies)
        buffer.push(windows.observation(0, 0))
        assert ("augmented" in buffer.sample()) == applies


@pytest.mark.slow
def test_paraphrases_are_fetched_with_chosen_episodes_from_the_hub(source, out, hub, client):  # noqa: F811
    convert(source, out, to="arrow")
    hub.add_folder("user/wordings", out / NAME)
    drawn = client(lambda: load_windows("user/wordings", episodes=1, instructions="unseen")[0]["task"])
    assert drawn == "An unseen wording."
