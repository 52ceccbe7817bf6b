"""The simulator's script is seldom run, so these tests keep its comparison in step with the output."""

import h5py
import pytest

from scripts.simulator.comparison import find_differences
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import convert


@pytest.mark.slow
def test_a_conversion_with_a_demonstration_agrees_until_the_recording_changes(tmp_path, out):
    path = tmp_path / "source/VideoUnmask_ep0_seed1.h5"
    path.parent.mkdir()
    write_robomme(path, [robomme_recording(0)])
    convert(path, out)
    assert find_differences(path, out / "VideoUnmask") == []

    with h5py.File(path, "r+") as file:
        file["episode_0/timestep_0/action/joint_action"][0] += 1
    differences = find_differences(path, out / "VideoUnmask")
    assert [difference.partition(" differs")[0] for difference in differences] == [
        "shard: action",
        "LeRobot demonstration: action",
    ]
