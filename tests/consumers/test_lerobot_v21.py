"""The v2.1 folders in lerobot 0.3.3. `scripts/environment oldest` builds an environment that has it."""

import numpy as np
import pytest

from tests.consumers.items import (
    BACKENDS,
    DELTAS,
    assert_reads,
    assert_reads_under_deltas,
    pixels,
    shuffled_items,
)
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import INSTRUCTION, read_code
from tests.running import NAME, convert

lerobot_dataset = pytest.importorskip("lerobot.datasets.lerobot_dataset", reason="needs lerobot 0.3.3")
if lerobot_dataset.CODEBASE_VERSION != "v2.1":
    pytest.skip("needs lerobot 0.3.3", allow_module_level=True)

pytestmark = pytest.mark.oldest

LeRobotDataset = lerobot_dataset.LeRobotDataset


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_frame_and_action_is_right_under_delta_timestamps(recall, out, backend):
    convert(recall.source, out, to="lerobot-v21")
    dataset = LeRobotDataset(
        NAME, out / f"{NAME}_lerobot_v21", delta_timestamps=DELTAS, video_backend=backend
    )
    assert_reads_under_deltas(dataset, recall.episodes)
    actions = np.concatenate([episode.vectors()[1:] for episode in recall.episodes])
    np.testing.assert_allclose(dataset.meta.stats["action"]["std"], actions.std(0), atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_presets_combine_with_another_rate_and_codec(tmp_path, out, backend):
    episodes = recordings(2, size=(72, 96))
    source = write_collection(tmp_path / "c", episodes)
    convert(source, out, preset="openpi,groot", fps=50, video_codec="av1", crf=35)
    for preset, camera in (("openpi", "cam_high"), ("groot", "cam_head")):
        dataset = LeRobotDataset(NAME, out / f"{NAME}_{preset}", video_backend=backend)
        assert dataset.fps == 50
        assert_reads(dataset, episodes, f"observation.images.{camera}")


def test_the_mem0_folder_opens_as_mem0_opens_it(source, out):
    convert(source, out, preset="mem0", fps=30)
    deltas = {"action": [lead / 30 for lead in range(30)]}
    dataset = LeRobotDataset(
        str(out / f"{NAME}_mem0_labelled"), delta_timestamps=deltas, video_backend="pyav"
    )
    assert dataset.meta.stats["observation.state"]["min"].shape == (16,)
    for item, episode, step in shuffled_items(dataset, recordings()):
        assert read_code(pixels(item["observation.image.head_camera"])) == (episode.number, "cam_head", step)
        assert item["subtask"] == [text for text, count in episode.segments() for _ in range(count)][step]
        assert (item["action"].shape, item["global_task"]) == ((30, 16), INSTRUCTION)
        assert (int(item["episode_id"]), bool(item["subtask_end"])) == (episode.number, True)
