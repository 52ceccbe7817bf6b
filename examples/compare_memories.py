"""Which memory designs can learn the recall task? Trains 16 small policies on the CPU, and prints a table.

    python examples/compare_memories.py

It draws full-length synthetic episodes under ./demo/memories, once with the cue at the start and once with a
late cue. Run it again to resume. It needs the extra `torch`.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from robomme_data import FrameSamp, Recent, Recurrent, TokenDrop, baseline, demo, embed

CONFIGS = {"Early": "demo_clean", "Late": "demo_clean_onset2"}
HISTORIES = {
    "framesamp": FrameSamp(32),
    "tokendrop": TokenDrop(128),
    "ttt": Recurrent(stride=64, frames=16),  # as far back as RoboMME's 64 frames, at a quarter of the cost
    "rmt": Recurrent(stride=64, frames=16),
    "recent": Recent(seconds=60, frames=32),
}
ROWS = [
    *((memory, way) for memory in list(HISTORIES)[:4] for way in ("context", "modulator", "expert")),
    ("simple-subgoal", None),
    ("grounded-subgoal", None),
    ("none", None),
    ("recent", "modulator"),
]
# The arm takes 60 steps to reach a block, so a chunk of 64 tells which one it goes for.
SETTINGS = {"action_horizon": 64, "grid": 1, "width": 48, "batch_size": 24, "learning_rate": 0.003}
SETTINGS |= {"focus": 1, "validation": 0.25, "evaluation_steps": 1}

COLORS = ["red", "green", "blue"]
FEATURES = "observation.features.cam_head"
REACH_JOINT, BETWEEN_BLOCKS = 7, 0.2  # the right arm's first joint, and its change from one block to the next


def colors(frames):
    """The frozen encoder, which knows nothing of the task: the mean colours of each patch's four quarters."""
    rows = frames.reshape(len(frames), 16, 3, -1).sum(2, dtype=np.uint16).reshape(-1, 16, 16, 4, 3)
    cells = (sum(rows[:, :, :, column] for column in range(4)) // 12).astype(np.uint8)
    return cells.reshape(-1, 8, 2, 8, 2, 3).swapaxes(2, 3).reshape(-1, 64, 12)


def grounded(sample):
    """The task has no grounded subgoals, so this adds to a subtask the place of the block that it names."""
    text = sample["label.subtask"]
    cells = sample[FEATURES].reshape(8, 8, 2, 2, 3).swapaxes(1, 2).reshape(256, 3).astype(int)
    for channel, color in enumerate(COLORS):
        if f" {color} block" in text:
            purity = cells[:, channel] - np.delete(cells, channel, axis=1).max(axis=1)
            row, column = divmod(int(purity.argmax()), 16)
            return f"{text} at <{16 * row + 8}, {16 * column + 8}>"
    return text


def dataset(folder, config, episodes):
    converted = folder / "out" / config
    if not converted.exists():
        size = {"cameras": ["cam_head"], "height": 48, "width": 64}
        demo(folder, full_size=True, episodes=episodes, config=config, name=config, to="arrow", **size)
    embed(converted, colors, name="colors", batch_size=512)
    return converted


def measure(source, run, memory, integration, steps):
    """On the held-out episodes, at the first step of the recall."""
    design = {"memory": memory, "integration": integration, "history": HISTORIES.get(memory)}
    subgoal = grounded if memory == "grounded-subgoal" else None
    result = baseline(source, run, features="colors", subgoal=subgoal, steps=steps, **design, **SETTINGS)
    tried = result.evaluation.steps.query("part == 'memory needed'")
    right = 0
    for episode, step in zip(tried["episode_index"], tried["step"], strict=True):
        sample = result.held_out.at(episode, step)
        miss = result.policy(sample)[-1, REACH_JOINT] - sample["action"][-1, REACH_JOINT]
        right += int(abs(miss) < BETWEEN_BLOCKS / 2)
    covered = float((tried["cue_slots"] > 0).mean())
    return {"episodes": len(tried), "right": right, "covered": covered, **result.evaluation.as_json()}


def cells_of(found):
    right, count = found["right"], found["episodes"]
    low, high = binomtest(right, count).proportion_ci(method="wilson")
    gaps = [row for row in found["masking"] if row["history"] == "gap" and row["low"] is not None]
    gap = (
        "{:.1f} ({:.1f} to {:.1f})".format(*(1000 * gaps[0][key] for key in ("error", "low", "high")))
        if gaps
        else ""
    )
    verdict = found["verdict"].removesuffix(" the cue")
    return [
        f"{found['covered']:.0%}",
        f"{right / count:.0%} ({100 * low:.0f}-{100 * high:.0f})",
        f"{verdict}: {gap}" if gap else verdict,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("demo/memories"))
    parser.add_argument("--episodes", type=int, default=96)
    parser.add_argument("--steps", type=int, default=400, help="of each training")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*synthetic demo data")

    folder = arguments.folder / f"{arguments.episodes}-episodes"
    sources = {cue: dataset(folder, config, arguments.episodes) for cue, config in CONFIGS.items()}
    titles = [f"{cue} cue: {title}" for cue in CONFIGS for title in ("held", "right block", "gap")]
    lines = [["Memory", "Integration", *titles], ["---"] * (2 + len(titles))]
    for memory, integration in ROWS:
        lines.append([memory + " (oracle)" * memory.endswith("subgoal"), integration or ""])
        for cue, source in sources.items():
            run = folder / f"{arguments.steps}-steps" / f"{cue.lower()}-{memory}-{integration or 'plain'}"
            if not (row := run / "row.json").exists():
                row.write_text(json.dumps(measure(source, run, memory, integration, arguments.steps)))
            lines[-1] += cells_of(json.loads(row.read_text()))
        print(*lines[-1], sep=" | ", file=sys.stderr, flush=True)
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")
    print("\nSynthetic data. A guess takes the right block 33% of the time. Gaps are in thousandths.")


if __name__ == "__main__":
    main()
