"""Real training loops: the tutorial's resumes exactly, and a recurrent model learns from sequences."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

from robomme_data import FrameSamp, embed, load_windows
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import Recording
from tests.loading.test_batches import assert_same, join
from tests.running import NAME, convert
from tests.test_docs import BLOCKS, TUTORIAL

pytestmark = pytest.mark.lerobot


class InterruptionError(Exception):
    """The job has reached its time limit."""


def test_the_tutorial_resumes_two_ranks_on_one_with_the_same_samples(tmp_path, out, monkeypatch):
    torch = pytest.importorskip("torch")
    episodes = recordings(4, captures=1041, cameras=("cam_head",))
    convert(write_collection(tmp_path / "source", episodes), out, to="arrow")
    (loop,) = [block.code for block in BLOCKS if block.page == TUTORIAL and "set_epoch" in block.code]

    def encoder(frames):
        return frames.mean(axis=1, dtype="f4")[:, ::8]

    def run(rank, world_size, max_steps=None):
        """Run the tutorial's code as one rank, and return the batches that it trained on."""
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        policy = torch.nn.Linear(1, 1)
        received = []

        def train_step(batch):
            if len(received) == max_steps:
                raise InterruptionError
            received.append(batch)

        names = {
            "load_windows": load_windows,
            "FrameSamp": FrameSamp,
            "folder": out / NAME,
            "encoder": encoder,
            "horizon": 8,
        }
        optimizer = torch.optim.SGD(policy.parameters(), lr=1)
        with suppress(InterruptionError):
            exec(loop, names | {"policy": policy, "optimizer": optimizer, "train_step": train_step})
        return received

    embed(out / NAME, encoder, name="grid")
    unstopped = run(0, 1)
    (tmp_path / f"{NAME}.pt").unlink()
    # Rank 1 runs first, since rank 0 leaves the checkpoint. That is saved after 10 of an epoch's 13 batches.
    second_rank, first_rank = run(1, 2, max_steps=12), run(0, 2, max_steps=12)
    before_checkpoint = [join(shares) for shares in zip(first_rank[:10], second_rank[:10], strict=True)]
    resumed = run(0, 1)

    assert (len(unstopped), len(first_rank[0]["valid"]), len(resumed[0]["valid"])) == (2 * 13, 16, 32)
    for actual, expected in zip(before_checkpoint + resumed, unstopped, strict=True):
        assert_same(actual, expected)


@dataclass(frozen=True)
class CuedRecording(Recording):
    """An episode in which the first cue colour decides the last action. Nothing else differs between two."""

    def frame(self, camera, step):
        return Recording(self.number).frame(camera, step) * (np.arange(48) < 16)[:, None, None].astype("u1")

    def values(self, width, salt):
        values = Recording(0, self.captures).values(width, salt)
        values[-1] = 0.5 if self.cue_order[0] == "red" else -0.5
        return values


def test_a_recurrent_model_learns_a_cue_from_sequences_but_not_from_single_steps(tmp_path, out):
    torch = pytest.importorskip("torch")
    episodes = [CuedRecording(number, captures=16, cameras=("cam_head",)) for number in range(4)]
    assert [episode.cue_order[0] for episode in episodes] == ["red", "red", "green", "green"]
    convert(write_collection(tmp_path / "source", episodes, sidecars=False), out, to="arrow", name="cue")
    windows = load_windows(out / "cue", image_size=4, stride=2)  # The cue is in 2 of an episode's 8 samples.
    background = windows[-1]["observation.images.cam_head"].astype("f4")

    def measure_last_error(length, batch_size):
        """Train on sequences of this length, and return the mean error of the episodes' last actions."""
        torch.manual_seed(0)
        recurrent, head = torch.nn.GRU(4 * 4 * 3 + 14, 32, batch_first=True), torch.nn.Linear(32, 1)
        optimizer = torch.optim.Adam([*recurrent.parameters(), *head.parameters()], lr=0.01)

        def compute_errors(batch):
            pixels = torch.from_numpy(batch["observation.images.cam_head"] - background).flatten(2) / 50
            states, _ = recurrent(torch.cat([pixels, torch.from_numpy(batch["observation.state"])], dim=2))
            return head(states)[..., 0] - torch.from_numpy(batch["action"][:, :, 0, 0])

        sequences = windows.sequences(length)
        batches = sequences.batches(batch_size)
        for _ in range(100):
            for batch in batches:
                optimizer.zero_grad()
                compute_errors(batch)[batch["step_mask"]].square().mean().backward()
                optimizer.step()
        (batch,) = sequences.batches(batch_size, shuffle=False)
        return compute_errors(batch).reshape(len(episodes), -1)[:, -1].abs().mean().item()

    # The two answers are 1 apart, so a model without memory is wrong by 0.5 on average.
    assert measure_last_error(length=1, batch_size=len(windows)) > 0.49
    assert measure_last_error(length=None, batch_size=len(episodes)) < 0.1
