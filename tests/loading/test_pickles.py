"""A pickled loader or buffer names only public classes, so it still opens after a module has moved."""

import copy
import io
import pickle
import shutil

import numpy as np
import pytest

import robomme_data
from robomme_data import (
    Anchored,
    DataError,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Recent,
    Sampler,
    TokenDrop,
    embed,
    load_analysis,
    load_windows,
)
from robomme_data.history.sampler_json import list_built_in_classes
from tests.fixtures.collections import edit_json
from tests.running import NAME


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("robomme_data."), f"the pickle names {module}.{name}"
        assert module != "robomme_data" or name in robomme_data.__all__
        return super().find_class(module, name)


def through_pickle(value):
    return PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()


def grid_of(frames):
    return frames[:, ::6, ::8].astype("f2")


def without_task(sample):
    del sample["task"]
    return sample


@pytest.fixture(scope="module")
def embedded(robomme, tmp_path_factory):
    out = tmp_path_factory.mktemp("features")
    embed(robomme.out / "VideoUnmask", grid_of, name="grid", cameras=["front"], out=out)
    return out / "VideoUnmask_features_grid"


@pytest.mark.parametrize("name", list_built_in_classes())
def test_every_built_in_sampler_goes_by_its_public_name(name):
    assert through_pickle(getattr(robomme_data, name)) is getattr(robomme_data, name)
    assert issubclass(getattr(robomme_data, name), Sampler)


def test_windows_and_streams_come_back_with_all_their_options(recall, robomme):
    windows = load_windows(
        [recall.out / NAME, robomme.out / "VideoUnmask_lerobot"],
        Anchored(Recent(seconds=1, fps="5/2")),
        clock="sim",
        camera_names={"front": "cam_head"},
        cameras=np.array(["cam_head"]),
        image_size=16,
        pad_to=16,
        stride=3,
        episodes=[5, 1, 0, 4],
        action_horizon=2,
        past_actions=True,
        relative_actions=True,
        transform=without_task,
    )
    training, _ = windows.split(0.3, by="task")
    for samples in (windows, training, windows.stream(2, rank=1, world_size=2, seed=3)):
        restored = through_pickle(samples)
        assert (type(restored), len(restored)) == (type(samples), len(samples))
        np.testing.assert_equal(restored[::3], samples[::3])
    assert through_pickle(training).buffer(dataset=0, transform=True).to_json() == (
        training.buffer(dataset=0, transform=True).to_json()
    )


def test_windows_come_back_with_their_labels_and_features(robomme, embedded):
    windows = load_windows(robomme.out, Keyframes(2), labels=load_analysis(robomme.out), features=embedded)
    np.testing.assert_equal(through_pickle(windows)[::9], windows[::9])


def test_a_folder_that_has_changed_since_is_refused(robomme, tmp_path):
    folder = shutil.copytree(robomme.out / "VideoUnmask", tmp_path / "VideoUnmask")
    windows = load_windows(folder)
    pickles = [pickle.dumps(windows), pickle.dumps(windows.stream())]
    edit_json(folder / "robomme.json", lambda content: content.update(finished=False))
    for pickled in pickles:
        with pytest.raises(DataError, match="changed since it was loaded"):
            pickle.loads(pickled)


@pytest.mark.slow
@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy])
@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize("history", [FrameSamp(4), TokenDrop(70)], ids=repr)
def test_a_buffer_comes_back_in_the_middle_of_its_episode(
    robomme, embedded, history, has_features, duplicate
):
    features, encoder = (embedded, grid_of) if has_features else (None, None)
    options = {"past_actions": True, "relative_actions": True, "transform": without_task}
    windows = load_windows(robomme.out, history, features=features, **options)
    buffer = windows.buffer(encoder=encoder, transform=True)
    for step in range(26):
        if step % 5 == 0:
            buffer = duplicate(buffer)
        buffer.push(windows.observation(1, step), is_video_demo=step < 4)
        if step in (12, 25):
            expected = {
                key: value for key, value in windows.at(1, step).items() if not key.startswith("action")
            }
            np.testing.assert_equal(buffer.sample(), expected)


def test_a_buffer_that_was_made_by_hand_keeps_its_cameras():
    buffer = HistoryBuffer(Recent(frames=2), 15)
    buffer.push({"observation.state": [1], "observation.images.top": np.ones((2, 2, 3), np.uint8)})
    np.testing.assert_equal(through_pickle(buffer).sample(), buffer.sample())
