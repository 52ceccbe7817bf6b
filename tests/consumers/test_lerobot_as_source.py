"""Datasets that LeRobot's own writer made: v2.1 by release 0.3.3, and v3.0 by the newest."""

from importlib.metadata import version

import numpy as np
import pytest

from robomme_data import load_analysis
from tests.fixtures.lerobot import CAMERAS, takes
from tests.running import convert, run_command
from tests.sources.test_lerobot import assert_every_row_is_right

LeRobotDataset = pytest.importorskip(
    "lerobot.datasets.lerobot_dataset", reason="needs lerobot"
).LeRobotDataset
WRITES_V21 = version("lerobot").startswith("0.3")


@pytest.mark.parametrize("kind", ["av1", "h264", "image"])
def test_every_row_is_right(tmp_path, out, kind):
    picture = {
        "dtype": "image" if kind == "image" else "video",
        "shape": (96, 128, 3),
        "names": ["height", "width", "channels"],
    }
    features = dict.fromkeys(CAMERAS, picture) | {
        "subtask": {"dtype": "string", "shape": (1,), "names": None}
    }
    features |= {
        key: {"dtype": "float32", "shape": (3,), "names": None} for key in ("observation.state", "action")
    }
    options = {}
    if kind == "h264" and WRITES_V21:
        pytest.skip("its writer has no choice of codec")
    if kind == "h264":
        from lerobot.configs.video import RGBEncoderConfig

        options = {"rgb_encoder": RGBEncoderConfig(vcodec="h264", g=4, crf=20)}
    source = tmp_path / "drawer"
    dataset = LeRobotDataset.create(
        "user/drawer", 30, {key: dict(each) for key, each in features.items()}, root=source, **options
    )
    for take in takes():
        for step in range(take.length):
            row = {key: take.recording.frame(camera, step) for key, camera in CAMERAS.items()}
            row |= {"observation.state": take.vectors(3, 1)[step], "action": take.vectors(3, 2)[step]}
            row["subtask"] = "reach" if step < 4 else "pull"
            dataset.add_frame(row, take.task) if WRITES_V21 else dataset.add_frame(row | {"task": take.task})
        dataset.save_episode(**{} if WRITES_V21 else {"parallel_encoding": False})
    if not WRITES_V21:
        dataset.finalize()
        assert len(list(source.rglob("*.mp4"))) == (0 if kind == "image" else 2)  # joined

    convert(source, out)
    assert_every_row_is_right(out / "drawer", takes())
    assert np.array_equal(load_analysis(out).segments.stop, [4, 9, 4, 10, 4, 11])
    run_command("verify", out, "--source", source)
