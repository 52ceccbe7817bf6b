"""The LeRobot folder in real LeRobot. `scripts/environment lerobot` builds an environment that has it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import INSTRUCTION, read_code, swatch_error
from tests.running import NAME, convert, run_command, run_python

pytest.importorskip("lerobot.datasets.dataset_tools", reason="needs lerobot 0.6")

from lerobot.datasets.lerobot_dataset import LeRobotDataset

BACKENDS = ["torchcodec", "pyav"]


def pixels(tensor):
    return (tensor.permute(1, 2, 0) * 255).round().numpy()


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_frame_and_action_is_right_under_delta_timestamps(recall, backend):
    lags, leads = (-30, -7, 0), range(4)
    deltas = {
        "observation.images.cam_head": [lag / 15 for lag in lags],
        "action": [lead / 15 for lead in leads],
    }
    dataset = LeRobotDataset(
        NAME, recall.out / f"{NAME}_lerobot", delta_timestamps=deltas, video_backend=backend
    )
    rows = [(episode, step) for episode in recall.episodes for step in range(episode.rows)]
    assert len(dataset) == len(rows)
    for index in np.random.default_rng(0).permutation(len(rows)).tolist():
        item, (episode, step) = dataset[index], rows[index]
        head = [pixels(frame) for frame in item["observation.images.cam_head"]]
        assert [read_code(frame) for frame in head] == [
            (episode.number, "cam_head", max(0, step + lag)) for lag in lags
        ]
        assert read_code(pixels(item["observation.images.cam_third_view"])) == (
            episode.number,
            "cam_third_view",
            step,
        )
        assert max(map(swatch_error, head)) <= 6
        targets = [min(step + lead, episode.rows - 1) + 1 for lead in leads]
        np.testing.assert_array_equal(item["action"].numpy(), episode.vectors()[targets])
        assert item["task"] == INSTRUCTION


@pytest.mark.parametrize("backend", BACKENDS)
def test_corrected_and_raw_frames_have_true_colors(tmp_path, out, robomme, backend):
    convert(write_collection(tmp_path / "c", recordings(1), layout="classic"), out, to="lerobot")
    corrected = LeRobotDataset(NAME, out / f"{NAME}_lerobot", video_backend=backend)[5]
    raw = LeRobotDataset("VideoUnmask", robomme.out / "VideoUnmask_lerobot", video_backend=backend)[15]
    assert swatch_error(pixels(corrected["observation.images.cam_head"])) <= 6
    assert swatch_error(pixels(raw["observation.images.front"])) <= 6
    assert (read_code(pixels(raw["observation.images.wrist"])), bool(raw["is_video_demo"])) == (
        (2, "wrist", 1),
        True,
    )


def test_reading_prints_no_flood_of_warnings(recall):
    code = f"""
from lerobot.datasets.lerobot_dataset import LeRobotDataset
for backend in {BACKENDS}:
    dataset = LeRobotDataset("any", {str(recall.out / f"{NAME}_lerobot")!r}, video_backend=backend)
    for index in range(40):
        dataset[index]
"""
    assert len(run_python(code).stderr.splitlines()) < 5


def test_lerobot_doctor_fails_no_check_on_the_demo(tmp_path):
    run_command("demo", "--episodes", 4)
    folder = tmp_path / f"demo/out/{NAME}_lerobot"
    command = [sys.executable, "-c", "from lerobot_doctor.cli import main; main()", folder, "--ci"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    severities = {check["name"]: check["severity"] for check in json.loads(result.stdout)["checks"]}
    assert len(severities) >= 10
    assert "FAIL" not in severities.values()
