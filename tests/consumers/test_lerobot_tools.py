"""LeRobot's own commands on the v3.0 folder. `scripts/environment lerobot` builds an environment for them."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.consumers.items import assert_reads
from tests.fixtures.collections import recordings, write_collection
from tests.running import NAME, convert, digests

pytest.importorskip("lerobot.datasets.dataset_tools", reason="needs lerobot 0.7")

from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

pytestmark = pytest.mark.lerobot

SMALL_ACT = {
    "type": "act",
    "device": "cpu",
    "push_to_hub": "false",
    "pretrained_backbone_weights": "null",
    "dim_model": 32,
    "dim_feedforward": 64,
    "n_heads": 2,
    "n_encoder_layers": 1,
    "n_vae_encoder_layers": 1,
    "chunk_size": 8,
    "n_action_steps": 8,
}


def test_lerobot_train_takes_steps_and_saves_a_policy(recall, tmp_path):
    before = digests(recall.out)
    command = [
        *(sys.executable, "-m", "lerobot.scripts.lerobot_train"),
        *(f"--dataset.repo_id={NAME}", f"--dataset.root={recall.out / f'{NAME}_lerobot'}"),
        *(f"--policy.{name}={value}" for name, value in SMALL_ACT.items()),
        *("--steps=4", "--batch_size=2", "--log_freq=1"),
        *("--num_workers=1", "--dataloader_multiprocessing_context=fork"),
        *("--trackio.enable=false", f"--output_dir={tmp_path / 'run'}"),
    ]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    losses = [float(loss) for loss in re.findall(r"\sloss:(\S+)", result.stdout)]
    assert len(losses) == 4
    assert all(0 < loss < math.inf for loss in losses)
    assert (tmp_path / "run/checkpoints/last/pretrained_model/model.safetensors").is_file()
    assert digests(recall.out) == before


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_merging_and_then_deleting_keeps_every_frame_with_its_row(tmp_path, codec):
    episodes, parts = recordings(4, size=(72, 96)), []
    for name, chosen in (("first", episodes[:2]), ("second", episodes[2:])):
        source = write_collection(tmp_path / f"{name}_source", chosen)
        convert(source, tmp_path / "out", to="lerobot", name=name, video_codec=codec, fps=30)
        parts.append(LeRobotDataset(name, tmp_path / f"out/{name}_lerobot"))
    merged = merge_datasets(parts, "merged", tmp_path / "merged")
    assert_reads(merged, episodes)
    assert_reads(delete_episodes(merged, [2], tmp_path / "fewer", "fewer"), [*episodes[:2], episodes[3]])


def test_deleting_an_episode_keeps_the_others_and_their_statistics(recall, tmp_path):
    before, kept = digests(recall.out), [recall.episodes[0], recall.episodes[2]]
    dataset = LeRobotDataset(NAME, recall.out / f"{NAME}_lerobot")
    fewer = delete_episodes(dataset, [1, 3], tmp_path / "fewer", "fewer")
    assert_reads(fewer, kept)
    actions = np.concatenate([episode.vectors()[1:] for episode in kept])
    np.testing.assert_allclose(fewer.meta.stats["action"]["mean"], actions.mean(0), atol=1e-6)
    assert digests(recall.out) == before
