"""Can a memory design recall the colour order? A small model tries, on the CPU, from each sampler's window.

    python examples/train_recall_probe.py

It draws full-length synthetic episodes under ./demo/probe, trains on the first recall step of two thirds
of them, and prints its accuracy on the others. It needs torch, which robomme-data itself does not.
"""

import argparse
import warnings
from itertools import permutations
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from robomme_data import FrameSamp, Recent, Recurrent, TokenDrop, demo, load_analysis, load_windows

SAMPLERS = [Recent(seconds=60, fps=1), FrameSamp(32), TokenDrop(512), Recurrent()]
CONFIGS = {"Cue at the start": "demo_clean", "Late cue": "demo_clean_onset2"}
ORDERS = [list(order) for order in permutations(["red", "green", "blue"])]
HEIGHT, WIDTH, GRID, FEATURES = 48, 64, 8, 16


class FirstRecallStep(Dataset):
    """The window as recall starts, and the order to recall. The answer is a target, never an input."""

    def __init__(self, windows, episodes_table):
        self.windows = windows
        self.rows = list(episodes_table.loc[windows.episodes].itertuples())

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return self.windows.at(row.episode_index, row.recall_start), ORDERS.index(row.cue_order)


class Probe(nn.Module):
    """Embeds each patch, keeps the strongest response over time at each position, and classifies those."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(HEIGHT * WIDTH * 3 // GRID**2, FEATURES), nn.Softplus(beta=5))
        self.classify = nn.Sequential(
            nn.BatchNorm1d(GRID**2 * FEATURES, eps=1e-2), nn.Linear(GRID**2 * FEATURES, len(ORDERS))
        )

    def forward(self, sample):
        patches, positions, mask = self.tokens(sample)
        responses = self.embed(patches.flatten(2) / 127.5 - 1) * mask[..., None]
        slots = positions.clamp(min=0)[..., None].expand_as(responses)
        strongest = responses.new_zeros(len(responses), GRID**2, FEATURES).scatter_reduce(
            1, slots, responses, "amax"
        )
        return self.classify(strongest.flatten(1))

    @staticmethod
    def tokens(sample):
        if "history.patches" in sample:
            return sample["history.patches"], sample["history.positions"], sample["history.mask"]
        frames = sample["history.images.cam_head"]
        batch, slots = frames.shape[:2]
        grid = frames.reshape(batch, slots, GRID, HEIGHT // GRID, GRID, WIDTH // GRID, 3).transpose(3, 4)
        positions = torch.arange(GRID**2).repeat(batch, slots)
        return grid.flatten(1, 3), positions, sample["history.mask"].repeat_interleave(GRID**2, dim=1)


def held_out_score(folder, history, epochs):
    analysis = load_analysis(folder)
    windows = load_windows(folder, history, clock="video", cameras=[], history_cameras=["cam_head"])
    training, held_out = (FirstRecallStep(part, analysis.episodes) for part in windows.split(1 / 3, seed=0))
    torch.manual_seed(0)
    model = Probe()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        for sample, order in DataLoader(
            training, batch_size=min(16, len(training)), shuffle=True, drop_last=True
        ):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(sample), order).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        right = sum(
            int((model(sample).argmax(1) == order).sum()) for sample, order in DataLoader(held_out, 16)
        )
    return f"{right / len(held_out):.0%} ({right} of {len(held_out)})"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--folder", type=Path, default=Path("demo/probe"))
    parser.add_argument("--episodes", type=int, default=120)
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*synthetic demo data")

    folders = [
        demo(
            arguments.folder,
            full_size=True,
            episodes=arguments.episodes,
            config=config,
            cameras=["cam_head"],
            height=HEIGHT,
            width=WIDTH,
            name=f"probe_{config}",
            to="arrow",
        ).folder
        for config in CONFIGS.values()
    ]

    print(f"| Sampler | {' | '.join(CONFIGS)} |\n|---|---|---|")
    for history in SAMPLERS:
        scores = [held_out_score(folder, history, arguments.epochs) for folder in folders]
        print(f"| `{history!r}` | {' | '.join(scores)} |", flush=True)
    print("\nSynthetic data. Chance is 17%.")


if __name__ == "__main__":
    main()
