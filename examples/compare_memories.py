"""Train 16 small policies on the CPU, and print which memory designs learn `recall_order_after_cleanup`.

    python examples/compare_memories.py

This draws full-length synthetic episodes under ./demo/memories, once with the cue at the start and once with
a late cue. Run it again to resume. It needs the extra `torch`.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from robomme_data import FrameSamp, Recent, Recurrent, TokenDrop, baseline, demo, embed

CONFIG_BY_CUE = {"Early": "demo_clean", "Late": "demo_clean_onset2"}
SAMPLERS = {
    "framesamp": FrameSamp(32),
    "tokendrop": TokenDrop(128),
    # This goes about as far back as RoboMME's 64 frames, at a quarter of the cost.
    "ttt": Recurrent(stride=64, frames=16),
    "rmt": Recurrent(stride=64, frames=16),
    "recent": Recent(seconds=60, frames=32),
}
BASELINE_OPTIONS = {
    "action_horizon": 64,  # The arm takes 60 steps to reach a block, so a chunk shows which one it chose.
    "grid": 1,
    "width": 48,
    "batch_size": 24,
    "learning_rate": 0.003,
    "focus": 1,
    "validation": 0.25,
    "evaluation_steps": 1,
}

COLORS = ["red", "green", "blue"]
# The right arm's first joint tells which block the arm is at. It differs by 0.2 between neighbouring blocks.
REACHING_JOINT = 7
DISTANCE_BETWEEN_BLOCKS = 0.2


def list_designs():
    """Return the memory and the integration of each row of the table."""
    designs = []
    for memory in ("framesamp", "tokendrop", "ttt", "rmt"):
        designs += [(memory, integration) for integration in ("context", "modulator", "expert")]
    oracles = [("simple-subgoal", None), ("grounded-subgoal", None)]
    controls = [("none", None), ("recent", "modulator")]
    return designs + oracles + controls


def encode_colors(frames):
    """Turn frames of shape (N, 48, 64, 3) into 8x8 tokens, each with the mean colours of its four quarters.

    This stands in for a frozen encoder, and knows nothing of the task.
    """
    # A quarter has 3x4 pixels, so a frame has 16x16 of them.
    sums = frames.reshape(-1, 16, 3, 16, 4, 3).sum(axis=2, dtype=np.uint16).sum(axis=3, dtype=np.uint16)
    quarters = (sums // 12).astype(np.uint8)
    return quarters.reshape(-1, 8, 2, 8, 2, 3).swapaxes(2, 3).reshape(-1, 64, 12)


def ground_subgoal(sample):
    """Add to a subtask the pixel of the block that it names. The task has no grounded subgoals itself."""
    text = sample["label.subtask"]
    tokens = sample["observation.features.cam_head"]
    quarters = tokens.reshape(8, 8, 2, 2, 3).swapaxes(1, 2).reshape(256, 3).astype(int)
    for channel, color in enumerate(COLORS):
        if f" {color} block" in text:
            other_channels = np.delete(quarters, channel, axis=1)
            purity = quarters[:, channel] - other_channels.max(axis=1)
            row, column = divmod(int(purity.argmax()), 16)
            return f"{text} at <{16 * row + 8}, {16 * column + 8}>"  # RoboMME counts 256x256 pixels.
    return text


def prepare_dataset(folder, config, episodes):
    """Draw, convert and embed the episodes of one config, and return the converted folder."""
    converted = folder / "out" / config
    if not converted.exists():
        frames = {"cameras": ["cam_head"], "height": 48, "width": 64}
        demo(folder, full_size=True, episodes=episodes, config=config, name=config, to="arrow", **frames)
    embed(converted, encode_colors, name="colors", batch_size=512)
    return converted


def train_and_measure(source, run_folder, memory, integration, steps):
    """Train one design, and return its results at the first recall step of each held-out episode."""
    result = baseline(
        source,
        run_folder,
        features="colors",
        memory=memory,
        integration=integration,
        history=SAMPLERS.get(memory),
        subgoal=ground_subgoal if memory == "grounded-subgoal" else None,
        steps=steps,
        **BASELINE_OPTIONS,
    )
    trials = result.evaluation.steps.query("part == 'memory needed'")
    right_blocks = 0
    for trial in trials.itertuples():
        sample = result.held_out.at(trial.episode_index, trial.step)
        predicted_end = result.policy(sample)[-1, REACHING_JOINT]
        recorded_end = sample["action"][-1, REACHING_JOINT]
        if abs(predicted_end - recorded_end) < DISTANCE_BETWEEN_BLOCKS / 2:
            right_blocks += 1
    coverage = float((trials["cue_slots"] > 0).mean())
    return {
        "episodes": len(trials),
        "right": right_blocks,
        "covered": coverage,
        **result.evaluation.as_json(),
    }


def format_cells(results):
    """Return the three table cells of one run: its coverage, its success and its verdict."""
    low, high = binomtest(results["right"], results["episodes"]).proportion_ci(method="wilson")
    success = f"{results['right'] / results['episodes']:.0%} ({100 * low:.0f}-{100 * high:.0f})"
    verdict = results["verdict"].removesuffix(" the cue")
    for row in results["masking"]:
        if row["history"] == "gap" and row["low"] is not None:
            verdict += f": {1000 * row['error']:.1f} ({1000 * row['low']:.1f} to {1000 * row['high']:.1f})"
    return [f"{results['covered']:.0%}", success, verdict]


def format_row(cells):
    """Return one line of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def parse_arguments():
    """Return the command line's arguments."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--folder", type=Path, default=Path("demo/memories"), help="Where to write everything."
    )
    parser.add_argument("--episodes", type=int, default=96, help="The number of episodes in each dataset.")
    parser.add_argument(
        "--steps", type=int, default=400, help="The number of batches that each policy trains on."
    )
    return parser.parse_args()


def main():
    """Train every design on both datasets, and print the table."""
    arguments = parse_arguments()
    warnings.filterwarnings("ignore", ".*synthetic demo data")
    folder = arguments.folder / f"{arguments.episodes}-episodes"
    sources = {
        cue: prepare_dataset(folder, config, arguments.episodes) for cue, config in CONFIG_BY_CUE.items()
    }

    header = ["Memory", "Integration"]
    for cue in sources:
        header += [f"{cue} cue: coverage", f"{cue} cue: right block", f"{cue} cue: gap"]
    lines = [format_row(header), format_row(["---"] * len(header))]
    for memory, integration in list_designs():
        cells = [f"{memory} (oracle)" if memory.endswith("subgoal") else memory, integration or ""]
        for cue, source in sources.items():
            run_name = f"{cue.lower()}-{memory}-{integration or 'plain'}"
            run_folder = folder / f"{arguments.steps}-steps" / run_name
            results_file = run_folder / "row.json"
            if not results_file.exists():
                results = train_and_measure(source, run_folder, memory, integration, arguments.steps)
                results_file.write_text(json.dumps(results))
            cells += format_cells(json.loads(results_file.read_text()))
        lines.append(format_row(cells))
        print(lines[-1], file=sys.stderr, flush=True)  # This shows the progress.

    print("\n".join(lines))
    print("\nSynthetic data. A guess takes the right block 33% of the time. Gaps are in thousandths.")


if __name__ == "__main__":
    main()
