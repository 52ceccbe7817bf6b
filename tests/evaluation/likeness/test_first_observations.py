"""A buffer carries the first observations of its windows' episodes, and of no others."""

import json
import pickle
import shutil

import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer, UsageError, convert, load_windows
from robomme_data.history.first_observations import make_thumbnail
from robomme_data.loading import first_observations
from tests.evaluation.likeness.scenes import HOME, draw, robomme_scenes
from tests.evaluation.serving.replay import cache_features, encoder
from tests.fixtures.layouts import write_robomme


def assert_shows(buffer, scenes):
    training = buffer.first_observations
    assert training.thumbnails.keys() == {"front", "wrist"}
    for camera, thumbnails in training.thumbnails.items():
        expected = [make_thumbnail(draw(camera, scene)) for scene in scenes]
        np.testing.assert_allclose(thumbnails.astype(int), expected, atol=16)
    np.testing.assert_array_equal(training.states[:, :7], [HOME[:7]] * len(scenes))


def test_they_are_the_first_steps_of_execution_as_recorded(scenes_out):
    windows = load_windows(
        scenes_out,
        FrameSamp(2),
        camera_names={"front": "base"},
        cameras=["base"],
        image_size=(16, 32),
        pad_to=9,
    )
    assert_shows(windows.normalized().buffer(), range(6))


def test_windows_on_features_have_them_too(scenes_out, out):
    cache_features(shutil.copytree(scenes_out, out), "front")
    windows = load_windows(out, FrameSamp(2), features="grid", index_only=True)
    assert_shows(windows.buffer(encoder=encoder), range(6))


@pytest.mark.slow
def test_a_camera_whose_videos_were_not_copied_is_left_out(tmp_path, out):
    write_robomme(tmp_path / "record_dataset_VideoUnmask.h5", robomme_scenes([0]))
    convert(tmp_path / "record_dataset_VideoUnmask.h5", out, to="lerobot")
    (wrist_videos,) = out.glob("*/videos/*wrist")
    shutil.rmtree(wrist_videos)
    assert load_windows(out, cameras=["front"]).buffer().first_observations.thumbnails.keys() == {"front"}


def test_held_out_episodes_are_left_out(scenes_out):
    for side in load_windows(scenes_out).split(0.34):
        assert_shows(side.buffer(), side.episodes)


def test_only_a_few_episodes_are_read(scenes_out, monkeypatch):
    monkeypatch.setattr(first_observations, "_MAX_EPISODES", 2)
    assert_shows(load_windows(scenes_out).buffer(), [0, 5])


def test_each_robot_gets_its_episodes(scenes_out, recall):
    windows = load_windows([recall.out, scenes_out], pad_to=14, image_size=16)
    assert_shows(windows.buffer(dataset=1), range(6))
    assert windows.buffer(dataset=0).first_observations.states.shape == (4, 14)


def test_json_and_pickle_keep_them(scenes_out):
    buffer = load_windows(scenes_out).buffer()
    for restored in (HistoryBuffer.from_json(buffer.to_json()), pickle.loads(pickle.dumps(buffer))):
        assert_shows(restored, range(6))
        assert restored.to_json() == buffer.to_json()


@pytest.mark.parametrize(
    "damage", [{"thumbnails": {"front": "AAAA"}}, {"thumbnails": 3}, {"states": [1]}, {"largest_state": []}]
)
def test_damaged_ones_are_refused(scenes_out, damage):
    content = json.loads(load_windows(scenes_out).buffer().to_json())
    content["first_observations"] |= damage
    with pytest.raises(UsageError, match="not a buffer's JSON"):
        HistoryBuffer.from_json(json.dumps(content))
