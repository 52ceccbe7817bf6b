"""Measures how often the audit's map finds a planted cue, and how often it raises a false alarm.

Run `python -m scripts.simulate_visibility [REPEATS [FIRST_SEED]]` in a clone. The defaults give the figures
in docs/audit.md. Seeds below 1,000 were used while the thresholds were chosen.
"""

import sys
from collections.abc import Iterator
from itertools import count, product
from typing import Any

import pandas as pd

from robomme_data.auditing.checks.visibility.check import HIDDEN_AT_DECISION
from tests.auditing.planted_cues import FLASH, KINDS, LONG, NO_CUE, WANDERING_FLASH, PlantedTask

PAIRINGS = ("observation_first", "action_first")
# With these lengths of the segments, a third to a half of the frames are skipped.
SEGMENT_LENGTHS = (20, 40, 80, 30)
# With these, which add up to the recall collection's length, 29 in 30 frames are skipped.
LONG_SEGMENT_LENGTHS = (100, 400, 2000, 420)


def main(repeats: int = 2, first_seed: int = 1000) -> None:
    """Run all simulations, and print their results."""
    sound = pd.DataFrame(run_sound_tasks(2 * repeats, count(first_seed)))
    with_cue = sound[sound["timing"] != NO_CUE]
    print(f"Cues found with the right camera and time: {with_cue['found'].sum()} of {len(with_cue)}")
    print(with_cue.pivot_table("found", "timing", "kind", "sum"))
    print(f"Sound tasks with any false alarm: {sound['false alarm'].sum()} of {len(sound)}")
    print(sound[sound["false alarm"] | (sound["timing"] != NO_CUE) & ~sound["found"]])
    print("Sound tasks with a spec:", sound["decision"][sound["timing"] == LONG].value_counts().to_dict())
    shown_again = pd.Series(run_tasks_with_cue_shown_again(repeats, count(3 * first_seed)))
    print("Tasks whose cue is shown again at the decision:", shown_again.value_counts().to_dict())
    flashes = pd.DataFrame(run_long_tasks_with_flashes(count(2 * first_seed)))
    print(f"Flashes in {len(flashes)} tasks with long episodes:", flashes.sum().to_dict())


def run_sound_tasks(repeats: int, seeds: Iterator[int]) -> Iterator[dict[str, Any]]:
    """Yield the results on tasks whose answer shows only in the cue, or nowhere, until the robot acts."""
    timings = (LONG, FLASH, WANDERING_FLASH, NO_CUE)
    for _, kind, timing, pairing in product(range(repeats), KINDS, timings, PAIRINGS):
        task = PlantedTask(next(seeds), kind, timing, lengths=SEGMENT_LENGTHS, pairing=pairing)
        yield {
            "seed": task.seed,
            "kind": kind,
            "timing": timing,
            "found": task.is_cue_found,
            "false alarm": task.has_false_alarm,
            "decision": task.outcomes[HIDDEN_AT_DECISION],
        }


def run_tasks_with_cue_shown_again(repeats: int, seeds: Iterator[int]) -> Iterator[str]:
    """Yield the outcome for tasks that show their cue again, in the one frame on which the policy decides."""
    for _, kind, pairing in product(range(repeats), KINDS, PAIRINGS):
        frame = range(-1, 0) if pairing == "action_first" else range(1)
        task = PlantedTask(next(seeds), kind, lengths=SEGMENT_LENGTHS, pairing=pairing, shown_again=frame)
        yield task.outcomes[HIDDEN_AT_DECISION]


def run_long_tasks_with_flashes(seeds: Iterator[int]) -> Iterator[dict[str, bool]]:
    """Yield the results on tasks whose cue is far shorter than the distance between the sampled frames."""
    for kind, timing in product(KINDS, (FLASH, WANDERING_FLASH)):
        task = PlantedTask(next(seeds), kind, timing, lengths=LONG_SEGMENT_LENGTHS)
        yield {"found": task.is_cue_found, "false alarm": task.has_false_alarm}


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
