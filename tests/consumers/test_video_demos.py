"""Real LeRobot gets the execution of each episode, and no step of its video demonstration."""

from importlib.metadata import version

import numpy as np
import pytest

from tests.consumers.items import BACKENDS, pixels
from tests.fixtures.recording import read_code
from tests.running import convert
from tests.storage.folders import EVERY_FOLDER, V21_SUFFIXES
from tests.storage.video_demos import DEMO_STEPS, EPISODES, EXECUTED, Demonstrated, write_source

LeRobotDataset = pytest.importorskip(
    "lerobot.datasets.lerobot_dataset", reason="needs lerobot"
).LeRobotDataset
READS_V21 = version("lerobot").startswith("0.3")
pytestmark = pytest.mark.lerobot
needs_v30 = pytest.mark.skipif(READS_V21, reason="needs lerobot 0.7")

HEAD = "observation.images.cam_head"
LAGS = (-3, 0)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shown")
    convert(write_source(folder / "source"), folder / "out", reader=Demonstrated(), **EVERY_FOLDER)
    return folder / "out"


def place_of(item, key=HEAD):
    """The episode and step that the item's frame spells, once its state and action are seen to agree."""
    number, _, step = read_code(pixels(item[key] if item[key].ndim == 3 else item[key][-1]))
    vectors = EPISODES[number].vectors()
    np.testing.assert_array_equal(item["observation.state"][:6], vectors[step, :6])  # Mem-0 moves the rest
    np.testing.assert_array_equal(item["action"][:6], vectors[step + 1, :6])
    return number, step


def places_in(dataset):
    return [place_of(dataset[index]) for index in range(len(dataset))]


def executed(*numbers):
    return [place for place in EXECUTED if place[0] in numbers]


@pytest.mark.oldest
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("suffix", V21_SUFFIXES if READS_V21 else ["_lerobot"])
def test_samples_history_and_statistics_are_those_of_the_execution(out, suffix, backend):
    root = out / f"shown{suffix}"
    (key,) = LeRobotDataset("any", root).meta.video_keys
    deltas = {key: [lag / 30 for lag in LAGS]}
    dataset = LeRobotDataset("any", root, delta_timestamps=deltas, video_backend=backend)
    assert len(dataset) == len(EXECUTED)
    for index, (number, step) in enumerate(EXECUTED):
        item = dataset[index]
        assert place_of(item, key) == (number, step)
        assert read_code(pixels(item[key][0]))[2] == max(step + LAGS[0], DEMO_STEPS[number])
    actions = np.array([EPISODES[number].vectors()[step + 1, :6] for number, step in EXECUTED])
    np.testing.assert_allclose(dataset.meta.stats["action"]["mean"][:6], actions.mean(0), atol=1e-6)


@needs_v30
@pytest.mark.parametrize("backend", BACKENDS)
def test_streaming_gives_each_step_of_the_execution_once(out, backend):
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset

    items = StreamingLeRobotDataset("any", out / "shown_lerobot", video_backend=backend)
    assert sorted(map(place_of, items)) == EXECUTED


@needs_v30
def test_deleting_splitting_and_merging_keep_every_frame_with_its_row(out, tmp_path):
    from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets, split_dataset

    dataset = LeRobotDataset("any", out / "shown_lerobot")
    assert places_in(delete_episodes(dataset, [1], tmp_path / "fewer", "fewer")) == executed(0, 2)
    parts = split_dataset(dataset, {"first": [0, 1], "second": [2]}, tmp_path / "parts")
    assert [places_in(part) for part in parts.values()] == [executed(0, 1), executed(2)]
    merged = merge_datasets(list(parts.values()), "merged", tmp_path / "merged")
    assert places_in(merged) == EXECUTED
    assert places_in(delete_episodes(merged, [1], tmp_path / "cut", "cut")) == executed(0, 2)
