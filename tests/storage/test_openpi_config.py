"""The config on the openpi card fits the folder that it describes."""

import dataclasses
import re
from unittest.mock import MagicMock

import numpy as np
import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.mikasa import write_mikasa
from tests.fixtures.recording import CAMERAS
from tests.running import convert
from tests.storage.folders import read_json

pytestmark = pytest.mark.slow

OPENPI_NAMES = (
    *("_transforms", "aloha_policy", "pi0_config", "weight_loaders"),
    *("AssetsConfig", "DataConfig", "SimpleDataConfig", "TrainConfig"),
)


def run_config(folder):
    """Runs the card's config among mocks of openpi's names, and returns those."""
    names = {name: MagicMock() for name in OPENPI_NAMES} | {"dataclasses": dataclasses}
    names["_transforms"].DataTransformFn = object
    exec(re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[-1], names)
    return names


def assert_fits(out, mask, cameras):
    [folder] = out.glob("*_openpi")
    names = run_config(folder)
    features = read_json(folder / "meta/info.json")["features"]
    outputs = names["RobotOutputs"]()({"actions": np.zeros((50, 64))})
    assert list(outputs["actions"].shape) == [50, *features["action"]["shape"]]
    names["_transforms"].make_bool_mask.assert_called_once_with(*mask)
    delta, absolute = (
        read_json(folder / f"assets/{asset}/norm_stats.json")["norm_stats"]["actions"]["mean"]
        for asset in ("delta", "absolute")
    )
    assert np.not_equal(delta, absolute).tolist() == [run > 0 for run in mask for _ in range(abs(run))]
    images = names["COLUMNS"]["images"]
    assert images == {view: f"observation.images.{camera}" for view, camera in cameras.items()}
    assert set(images.values()) <= set(features)
    return names


@pytest.mark.parametrize("joints", [6, 7, 17])
def test_two_arms(tmp_path, out, joints):
    source = write_collection(tmp_path / "c", recordings(1, joints=joints, cameras=CAMERAS))
    convert(source, out, to="lerobot-v21", preset="openpi")
    views = ("cam_high", "cam_left_wrist", "cam_right_wrist")
    names = assert_fits(out, (joints, -1, joints, -1), {view: view for view in views})
    assert names["pi0_config"].Pi0Config.call_args.kwargs.get("action_dim") == (36 if joints == 17 else None)


@pytest.mark.parametrize(
    ("chosen", "cameras"),
    [
        ("cam_head", {"cam_high": "cam_high"}),
        ("cam_right_wrist", {"cam_high": "cam_right_wrist"}),
        (
            "cam_right_wrist,cam_third_view",
            {"cam_high": "cam_third_view", "cam_right_wrist": "cam_right_wrist"},
        ),
    ],
)
def test_one_arm_and_fewer_cameras(tmp_path, out, chosen, cameras):
    source = write_collection(tmp_path / "c", recordings(1, cameras=CAMERAS), sides=("left",))
    convert(source, out, to="lerobot-v21", preset="openpi", cameras=chosen)
    assert_fits(out, (6, -1), cameras)


def test_robomme(robomme, out):
    convert(robomme.source, out, to="lerobot-v21", preset="openpi", episodes="0")
    assert_fits(out, (7, -1), {"cam_high": "front", "cam_left_wrist": "wrist"})


def test_deltas_get_no_transform_and_the_statistics_of_stored_actions(tmp_path, out):
    convert(write_mikasa(tmp_path / "download", episodes=1), out, to="lerobot-v21", preset="openpi")
    [folder] = out.glob("*_openpi")
    names = run_config(folder)
    asset = names["AssetsConfig"].call_args.kwargs["asset_id"]
    assert [path.name for path in (folder / "assets").iterdir()] == [asset]
    names["SimpleDataConfig"].call_args.kwargs["data_transforms"](None)
    names["_transforms"].DeltaActions.assert_not_called()
    names["_transforms"].AbsoluteActions.assert_not_called()
