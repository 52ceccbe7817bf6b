"""Different robots in one loader, and weights, statistics and splits by task."""

import pickle

import numpy as np
import pytest

from robomme_data import FrameSamp, Recent, TokenDrop, UsageError, load_analysis, load_windows
from tests.fixtures.recording import read_code
from tests.history.test_buffer import assert_replay_equals_training
from tests.loading.test_options import assert_describes
from tests.running import NAME

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:these samples use cam_third_view")

MIXED = {"pad_to": 16, "camera_names": {"front": "cam_head", "wrist": "cam_right_wrist"}}
MASKED = "VideoUnmask"  # its episodes are 4, 5 and 6


@pytest.fixture
def both(recall, robomme):
    return [recall.out / NAME, robomme.out / MASKED]


def test_two_benchmarks_give_samples_of_one_shape_whose_masks_tell_what_is_real(both, robomme):
    labels = [load_analysis(each) for each in both]
    windows = load_windows(both, FrameSamp(3), past_actions=True, labels=labels, **MIXED)
    two_arms, one_arm = windows.at(1, 9), pickle.loads(pickle.dumps(windows)).at(5, 9)
    assert {key: np.shape(value) for key, value in two_arms.items()} == {
        key: np.shape(value) for key, value in one_arm.items()
    }
    assert read_code(one_arm["history.images.cam_head"][1]) == (2, "front", 4)
    assert read_code(one_arm["observation.images.cam_right_wrist"]) == (2, "wrist", 9)
    np.testing.assert_array_equal(one_arm["action"][0, :8], robomme.episodes[1].values(8, 4)[9].astype("f4"))
    for sample, width in ((two_arms, 14), (one_arm, 8)):
        for camera in ("cam_head", "cam_left_wrist"):
            frames = sample[f"history.images.{camera}"], sample[f"observation.images.{camera}"]
            is_there = camera == "cam_head" or width == 14
            assert sample[f"camera_mask.{camera}"] == frames[0].any() == frames[1].any() == is_there
        for key in ("observation.state", "history.state", "action", "history.action"):
            mask = sample[f"dimension_mask.{key.rpartition('.')[2]}"]
            assert mask.tolist() == np.atleast_2d(sample[key]).any(axis=0).tolist()
            assert mask.sum() == width


def test_each_dataset_keeps_its_clock(both):
    windows = load_windows(both, Recent(seconds=2, fps=1), cameras=[], **MIXED)
    assert [windows.history_steps(episode, 30).tolist() for episode in (3, 5)] == [[15, 30], [10, 30]]
    assert "clock 15 and 20 steps/s" in repr(windows)
    with pytest.raises(UsageError, match="several clocks"):
        _ = windows.clock


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass pad_to"),
        ({"pad_to": 8}, f"too small for {NAME}"),
        ({"pad_to": 16, "history": TokenDrop()}, "pass camera_names"),
        ({**MIXED, "history": Recent(seconds=2)}, "pass fps or frames"),
        ({**MIXED, "columns": "observation.pose.left"}, f"{MASKED} has no column"),
    ],
)
def test_what_cannot_be_joined_is_refused(both, options, message):
    with pytest.raises(UsageError, match=message):
        load_windows(both, **options)


@pytest.mark.parametrize("history", [FrameSamp(4), TokenDrop(70)], ids=repr)
def test_each_robot_has_its_own_buffer(both, history):
    windows = load_windows(both, history, past_actions=True, relative_actions=True, image_size=16, **MIXED)
    with pytest.raises(UsageError, match=f"Pass dataset=.*{NAME}, {MASKED}"):
        windows.buffer()
    for dataset, episode, folder in ((0, 0, both[0]), (MASKED, 4, both[1])):
        buffer = windows.buffer(dataset=dataset)
        assert_replay_equals_training(windows, buffer, [episode])
        last = windows.recorded_steps(episode)[1][-1]
        played = buffer.robot_actions(windows.at(episode, last)["action"])
        np.testing.assert_allclose(played, load_windows(folder).at(0, last)["action"], atol=1e-6)


def test_statistics_leave_out_the_padding_and_come_by_task(both):
    windows = load_windows(both, cameras=[], relative_actions=True, action_horizon=3, stride=2, **MIXED)
    chunks = {task: [] for task in windows.tasks}
    for sample in windows:
        chunks[NAME if sample["dimension_mask.action"][8] else MASKED] += list(
            sample["action"][sample["action_mask"]]
        )
    by_task, pooled = windows.statistics(by="task", exact=True), windows.statistics(exact=True)["action"]
    assert windows.tasks == {NAME: [0, 1, 2, 3], MASKED: [4, 5, 6]}
    for task, rows in chunks.items():
        assert_describes(by_task[task]["action"], rows)
    np.testing.assert_allclose(pooled["std"][:8], np.std(chunks[NAME] + chunks[MASKED], axis=0)[:8], 1e-5)
    np.testing.assert_array_equal(pooled["std"][8:], by_task[NAME]["action"]["std"][8:])


def test_weights_draw_each_task_equally_often_or_as_asked(both):
    windows = load_windows(both, cameras=[], stride=2, **MIXED)
    is_masked = np.array([windows.locate(index)[0] >= 4 for index in range(len(windows))])
    weights = windows.task_weights()
    assert weights[is_masked].sum() == pytest.approx(weights[~is_masked].sum())
    np.testing.assert_array_equal(windows.task_weights({MASKED: 5}), np.where(is_masked, 5, 1))
    with pytest.raises(UsageError, match=f"choose from: {NAME}, {MASKED}"):
        windows.task_weights({"BinFill": 2})


def test_a_split_by_task_of_two_robots_needs_no_warning(both):
    training, validation = load_windows(both, **MIXED).split(0.1, by="task")
    assert [len(each) for each in (*training.tasks.values(), *validation.tasks.values())] == [3, 2, 1, 1]
