"""Checking what a `LeRobotDataset` of any release returns."""

import numpy as np

from tests.fixtures.recording import INSTRUCTION, read_code, swatch_error

BACKENDS = ["torchcodec", "pyav"]
LAGS, LEADS = (-30, -7, 0), range(4)
DELTAS = {
    "observation.images.cam_head": [lag / 15 for lag in LAGS],
    "action": [lead / 15 for lead in LEADS],
}


def pixels(tensor):
    return (tensor.permute(1, 2, 0) * 255).round().numpy()


def shuffled_items(dataset, episodes):
    """Every item, with the episode and step that it should hold."""
    rows = [(episode, step) for episode in episodes for step in range(episode.rows)]
    assert len(dataset) == len(rows)
    for index in np.random.default_rng(0).permutation(len(rows)).tolist():
        yield dataset[index], *rows[index]


def assert_reads(dataset, episodes, key="observation.images.cam_head"):
    for item, episode, step in shuffled_items(dataset, episodes):
        assert read_code(pixels(item[key])) == (episode.number, "cam_head", step)
        np.testing.assert_array_equal(item["observation.state"].numpy(), episode.vectors()[step])
        assert item["task"] == INSTRUCTION


def assert_reads_under_deltas(dataset, episodes):
    for item, episode, step in shuffled_items(dataset, episodes):
        assert_right_under_deltas(item, episode, step)


def assert_right_under_deltas(item, episode, step):
    """For a dataset of four cameras that was opened with `DELTAS`."""
    head = [pixels(frame) for frame in item["observation.images.cam_head"]]
    assert list(map(read_code, head)) == [(episode.number, "cam_head", max(0, step + lag)) for lag in LAGS]
    third_view = pixels(item["observation.images.cam_third_view"])
    assert read_code(third_view) == (episode.number, "cam_third_view", step)
    assert max(map(swatch_error, head)) <= 6
    targets = [min(step + lead, episode.rows - 1) + 1 for lead in LEADS]
    np.testing.assert_array_equal(item["action"].numpy(), episode.vectors()[targets])
    assert item["task"] == INSTRUCTION
