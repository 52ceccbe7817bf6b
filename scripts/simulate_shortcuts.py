"""Measures how often the shortcut audit catches a planted perfect clue, and how often its alarm is false.

Run `python -m scripts.simulate_shortcuts [SEEDS]` in a clone. It prints the tables of docs/audit.md.
"""

import sys
from collections.abc import Iterable
from itertools import product

import pandas as pd

from robomme_data.auditing.checks.clues import CLUES
from tests.auditing.analysis.simulation import ONE_POSITION, WHOLE, Collection, verdict

ITEMS, SCENES = range(2, 8), (12, 20, 30, 50, 100, 200)
SPELLED_ORDERS = [(3, 12, False), (3, 50, True), *((items, 50, False) for items in range(4, 8))]
PLANTED, CLEAN = ("caught", "undecided", "pass"), ("pass", "undecided", "caught")


def main(seeds: int = 2) -> None:
    print_grid(seeds)
    print_spelled_orders(20 * seeds)


def print_spelled_orders(seeds: int) -> None:
    print("Instructions that spell out the order, as caught / undecided / missed:")
    for items, scenes, skewed in SPELLED_ORDERS:
        runs = [Collection(seed, items, scenes, skewed=skewed, clue="instruction") for seed in range(seeds)]
        outcomes = counts([run.outcome() for run in runs], PLANTED)
        print(f"  {items} items, n={scenes}{', skewed' if skewed else ''}: {outcomes}")


def print_grid(seeds: int) -> None:
    planted, clean = [], []
    for items, scenes, skewed in product(ITEMS, SCENES, (False, True)):
        print(f"{items} items, {scenes} scenes", end="\r", file=sys.stderr)
        cell = {"items": items, "scenes": scenes, "answers": "skewed" if skewed else "uniform"}
        for seed, (clue, part, _) in enumerate(product(CLUES, (WHOLE, ONE_POSITION), range(seeds))):
            outcome = Collection(seed, items, scenes, skewed=skewed, clue=clue, part=part).outcome()
            planted.append(cell | {"clue": clue, "part": part, "outcome": outcome})
        for seed in range(2 * seeds):
            table = Collection(seed, items, scenes, skewed=skewed).table()
            clean += [cell | {"seed": seed, "outcome": verdict(rows)} for _, rows in table.groupby("clue")]

    planted, clean = pd.DataFrame(planted), pd.DataFrame(clean)
    print(f"Planted clues, as caught / undecided / missed: {counts(planted['outcome'], PLANTED)}")
    for rows, columns in (("items", "scenes"), ("clue", ["answers", "part"])):
        print_table(planted, rows, columns, PLANTED)
    print(f"Clues of clean collections, as pass / undecided / FAIL: {counts(clean['outcome'], CLEAN)}")
    print_table(clean, "items", "scenes", CLEAN)
    alarms = clean.groupby(["items", "scenes", "answers", "seed"])["outcome"].agg(
        lambda own: "caught" in set(own)
    )
    print(f"False alarms: {alarms.sum()} of {len(alarms)} clean collections")


def counts(outcomes: Iterable[str], kinds: Iterable[str]) -> str:
    return " / ".join(str(list(outcomes).count(kind)) for kind in kinds)


def print_table(runs: pd.DataFrame, rows: str, columns: str | list[str], kinds: Iterable[str]) -> None:
    table = runs.pivot_table("outcome", rows, columns, aggfunc=lambda own: counts(own, kinds), sort=False)
    headings = [", ".join(each) if isinstance(each, tuple) else f"n={each}" for each in table.columns]
    lines = [[rows.capitalize(), *headings], ["---"] * (1 + len(headings)), *table.itertuples()]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
