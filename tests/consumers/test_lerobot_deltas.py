"""The LeRobot folders of the benchmarks with delta actions, in real LeRobot."""

import numpy as np
import pytest

from tests.consumers.items import pixels
from tests.fixtures.mikasa import mikasa_arrays, write_mikasa
from tests.fixtures.recording import read_code
from tests.fixtures.robomemarena import make_rows, write_robomemarena
from tests.running import convert

pytest.importorskip("lerobot.datasets.dataset_tools", reason="needs lerobot 0.7")

from lerobot.datasets.lerobot_dataset import LeRobotDataset

pytestmark = pytest.mark.lerobot


@pytest.mark.parametrize(
    ("write", "actions", "state_width"),
    [(write_mikasa, mikasa_arrays()["action"], 25), (write_robomemarena, make_rows(0)["actions"], 8)],
    ids=["MIKASA-Robo", "RoboMemArena"],
)
def test_every_row_has_its_frames_and_its_action(tmp_path, out, write, actions, state_width):
    folder = convert(write(tmp_path / "download", episodes=1), out).datasets[0].folders["lerobot"]
    dataset = LeRobotDataset("any", folder, video_backend="pyav")
    assert len(dataset) == len(actions)
    for step, action in enumerate(actions):
        item = dataset[step]
        for camera in ("front", "wrist"):
            assert read_code(pixels(item[f"observation.images.{camera}"])) == (0, camera, step)
        np.testing.assert_array_equal(item["action"].numpy(), action.astype("f4"))
        assert item["observation.state"].shape == (state_width,)
