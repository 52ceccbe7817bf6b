"""Train RoboMME's 14 memory policies and a control on the CPU, and print how well each learns a tiny task.

    python examples/compare_memories.py

`lamp_task.py` draws the episodes. Everything is written under ./demo/memories. Run it again to resume.
It needs the extra `torch`.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from lamp_task import BLOCKS, DEMO_STEPS, FEATURES, FRAME_SIDE, make_dataset

from robomme_data import baseline, load_analysis, load_windows

MEMORIES = ("framesamp", "tokendrop", "ttt", "rmt")
INTEGRATIONS = ("context", "modulator", "expert")
WITHOUT_HISTORY = ("simple-subgoal", "grounded-subgoal", "none")

# These are the only options of `baseline` that differ from its defaults. They all save time.
OPTIONS = {"steps": 400, "batch_size": 4, "evaluation_steps": 1}
TRAINING_EPISODES = 60  # `baseline` holds out a fifth of them, for its verdict.
TEST_EPISODES = 90
# The task and the options were chosen on scene seeds below this one.
FIRST_SCENE_SEED = 30_000
ROBOMME_FRAME_SIDE = 256


def list_designs():
    """Return the memory and the integration of each policy."""
    designs = [(memory, None) for memory in WITHOUT_HISTORY]
    for memory in MEMORIES:
        designs += [(memory, integration) for integration in INTEGRATIONS]
    return designs


def ground_subgoal(sample):
    """Return the subtask with a point instead of the colour, as in "reach the block at <80, 48>"."""
    (color,) = BLOCKS.keys() & sample["label.subtask"].split()
    row, column = np.array(BLOCKS[color]) * ROBOMME_FRAME_SIDE // FRAME_SIDE
    return f"reach the block at <{row}, {column}>"


def find_nearest_block(position):
    """Return the colour of the block that is nearest to a position."""
    return min(BLOCKS, key=lambda color: np.linalg.norm(position - BLOCKS[color]))


def measure_success(result, test_set):
    """Return the share of the test episodes in which the policy's first chunk ends at the right block."""
    analysis = load_analysis(test_set)
    windows = load_windows(
        test_set,
        result.held_out.history,
        features=FEATURES,
        index_only=True,
        action_horizon=len(result.held_out[0]["action"]),
        labels=analysis if result.is_oracle else None,
    )
    successes = []
    for episode in windows.episodes:
        sample = windows.at(episode, DEMO_STEPS)
        recorded = sample.pop("action")
        if result.is_oracle:
            sample["label.grounded_subgoal"] = ground_subgoal(sample)
        predicted = result.policy(sample)
        successes.append(find_nearest_block(predicted[-1]) == find_nearest_block(recorded[-1]))
    return float(np.mean(successes))


def measure_coverage(history, test_set):
    """Return the share of the test episodes whose window contains the cue when the policy must decide."""
    coverage = load_analysis(test_set).coverage(history)
    return float(coverage["maybe_held"].mean())


def train_and_test(training_set, test_set, run_folder, **design):
    """Return the results of one run. They are stored in its folder, so that they are measured only once."""
    results_file = run_folder / "test.json"
    if not results_file.exists():
        subgoal = ground_subgoal if design["memory"] == "grounded-subgoal" else None
        result = baseline(training_set, run_folder, features=FEATURES, subgoal=subgoal, **design, **OPTIONS)
        history = result.held_out.history
        results = {
            "success": measure_success(result, test_set),
            "coverage": None if history is None else measure_coverage(history, test_set),
            "verdict": result.evaluation.verdict,
        }
        results_file.write_text(json.dumps(results))
    return json.loads(results_file.read_text())


def print_table(successes):
    """Print a Markdown table. `successes` has a list for each design, with a share for each training seed."""
    cells = {}
    for design, shares in successes.items():
        cells[design] = ", ".join(f"{100 * share:.0f}" for share in shares)
    print(f"| Memory | {' | '.join(INTEGRATIONS)} |")
    print("|---|---|---|---|")
    for memory in MEMORIES:
        row = [cells[memory, integration] for integration in INTEGRATIONS]
        print(f"| {memory} | {' | '.join(row)} |")
    print()
    for memory in WITHOUT_HISTORY:
        print(f"{memory}: {cells[memory, None]}")
    print("\nSynthetic data. Each figure is the success of one training seed, in percent. A guess gets 33.")


def parse_arguments():
    """Return the command line's arguments."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default="demo/memories", help="Where to write everything.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="The training seeds.")
    return parser.parse_args()


def main():
    """Train every design with every training seed, and print the table."""
    arguments = parse_arguments()
    first_test_seed = FIRST_SCENE_SEED + TRAINING_EPISODES
    training_set = make_dataset(arguments.folder / "training", range(FIRST_SCENE_SEED, first_test_seed))
    test_set = make_dataset(
        arguments.folder / "test", range(first_test_seed, first_test_seed + TEST_EPISODES)
    )

    successes = {design: [] for design in list_designs()}
    for seed in arguments.seeds:
        for (memory, integration), shares in successes.items():
            run_name = f"{memory}-{integration or 'alone'}-{seed}"
            run_folder = arguments.folder / "runs" / run_name
            results = train_and_test(
                training_set, test_set, run_folder, memory=memory, integration=integration, seed=seed
            )
            shares.append(results["success"])
            print(run_name, results, file=sys.stderr, flush=True)
    print_table(successes)


if __name__ == "__main__":
    main()
