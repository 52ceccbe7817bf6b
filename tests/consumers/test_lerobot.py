"""The LeRobot folder in real LeRobot. `scripts/environment lerobot` builds an environment that has it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from robomme_data import demo
from tests.consumers.items import (
    BACKENDS,
    DELTAS,
    assert_reads_under_deltas,
    assert_right_under_deltas,
    pixels,
)
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import read_code, swatch_error
from tests.running import NAME, convert, digests, run_python

pytest.importorskip("lerobot.datasets.dataset_tools", reason="needs lerobot 0.7")

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset

pytestmark = pytest.mark.lerobot


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_frame_and_action_is_right_under_delta_timestamps(recall, backend):
    folder = recall.out / f"{NAME}_lerobot"
    dataset = LeRobotDataset(NAME, folder, delta_timestamps=DELTAS, video_backend=backend)
    assert_reads_under_deltas(dataset, recall.episodes)


@pytest.mark.parametrize("backend", BACKENDS)
def test_streaming_gives_every_row_once_with_its_own_frames(recall, backend):
    before, seen = digests(recall.out), []
    folder = recall.out / f"{NAME}_lerobot"
    for item in StreamingLeRobotDataset(NAME, folder, delta_timestamps=DELTAS, video_backend=backend):
        position, step = int(item["episode_index"]), int(item["frame_index"])
        assert_right_under_deltas(item, recall.episodes[position], step)
        seen.append((position, step))
    assert sorted(seen) == [
        (at, step) for at, episode in enumerate(recall.episodes) for step in range(episode.rows)
    ]
    assert digests(recall.out) == before


@pytest.mark.parametrize("backend", BACKENDS)
def test_corrected_and_raw_frames_have_true_colors(tmp_path, out, robomme, backend):
    convert(write_collection(tmp_path / "c", recordings(1), layout="classic"), out, to="lerobot")
    corrected = LeRobotDataset(NAME, out / f"{NAME}_lerobot", video_backend=backend)[5]
    raw = LeRobotDataset("VideoUnmask", robomme.out / "VideoUnmask_lerobot", video_backend=backend)[15]
    assert swatch_error(pixels(corrected["observation.images.cam_head"])) <= 6
    assert swatch_error(pixels(raw["observation.images.front"])) <= 6
    assert read_code(pixels(raw["observation.images.wrist"])) == (2, "wrist", 9)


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
    with ThreadPoolExecutor(1) as executor:
        demo(episodes=4, cameras="cam_head", to="lerobot", executor=executor)
    folder = tmp_path / f"demo/out/{NAME}_lerobot"
    command = [sys.executable, "-c", "from lerobot_doctor.cli import main; main()", folder, "--ci"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    severities = {check["name"]: check["severity"] for check in json.loads(result.stdout)["checks"]}
    assert len(severities) >= 10
    assert "FAIL" not in severities.values()
