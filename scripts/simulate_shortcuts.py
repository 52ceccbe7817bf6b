"""Measures how often the audit catches a planted shortcut, and how often it raises a false alarm.

Run `python -m scripts.simulate_shortcuts [REPEATS]` in a clone. Each repeat uses other random seeds.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.auditing.checks.shortcuts.candidates import CANDIDATE_READERS
from tests.auditing.simulation import ONE_POSITION, WHOLE, Collection, verdict

# These are the outcomes that a cell of a table counts, from the best to the worst.
PLANTED_OUTCOMES = ("caught", "undecided", "pass")
CLEAN_OUTCOMES = ("pass", "undecided", "caught")


class CollectionShape(NamedTuple):
    """The items in a simulated collection's order, its scenes, and whether some orders are rare."""

    items: int
    scenes: int
    skewed: bool = False

    def as_columns(self) -> dict[str, Any]:
        """Return the columns that describe this shape in a table of runs."""
        answers = "skewed" if self.skewed else "uniform"
        return {"items": self.items, "scenes": self.scenes, "answers": answers}

    def simulate(self, seed: int, **planted: str) -> Collection:
        """Return a collection of this shape. The keywords say which shortcut to plant in it."""
        return Collection(seed, self.items, self.scenes, skewed=self.skewed, **planted)


GRID = [CollectionShape(*cell) for cell in product(range(2, 8), (12, 20, 30, 50, 100, 200), (False, True))]
INSTRUCTION_SHAPES = [
    CollectionShape(items=3, scenes=12),
    CollectionShape(items=3, scenes=50, skewed=True),
    *(CollectionShape(items, scenes=50) for items in range(4, 8)),
]


def main(repeats: int = 2) -> None:
    """Run all simulations, and print their results as Markdown tables."""
    planted = pd.DataFrame(run_planted_collections(repeats))
    totals = format_counts(planted["outcome"], PLANTED_OUTCOMES)
    print(f"Planted shortcuts, as caught / undecided / missed: {totals}")
    print_table(planted, "items", ["scenes"], PLANTED_OUTCOMES)
    print_table(planted, "candidate", ["answers", "part"], PLANTED_OUTCOMES)

    clean = pd.DataFrame(run_clean_collections(2 * repeats))
    totals = format_counts(clean["outcome"], CLEAN_OUTCOMES)
    print(f"Candidates in clean collections, as pass / undecided / FAIL: {totals}")
    print_table(clean, "items", ["scenes"], CLEAN_OUTCOMES)
    clean["is_alarm"] = clean["outcome"] == "caught"
    has_alarm = clean.groupby(["items", "scenes", "answers", "seed"])["is_alarm"].any()
    print(f"False alarms: {has_alarm.sum()} of {len(has_alarm)} clean collections")

    print_instruction_results(20 * repeats)


def run_planted_collections(repeats: int) -> Iterator[dict[str, Any]]:
    """Yield the outcome of each candidate, planted for the whole order and for one position."""
    for shape in GRID:
        print(f"{shape.items} items, {shape.scenes} scenes", end="\r", file=sys.stderr)
        plants = product(CANDIDATE_READERS, (WHOLE, ONE_POSITION), range(repeats))
        for seed, (candidate, part, _) in enumerate(plants):
            outcome = shape.simulate(seed, clue=candidate, part=part).outcome()
            yield shape.as_columns() | {"candidate": candidate, "part": part, "outcome": outcome}


def run_clean_collections(count: int) -> Iterator[dict[str, Any]]:
    """Yield the outcome of each candidate in collections that have no shortcut."""
    for shape, seed in product(GRID, range(count)):
        for _, rows in shape.simulate(seed).table().groupby("clue"):
            yield shape.as_columns() | {"seed": seed, "outcome": verdict(rows)}


def print_instruction_results(count: int) -> None:
    """Print how often an instruction that states the whole order is caught."""
    print("Instructions that state the order, as caught / undecided / missed:")
    for shape in INSTRUCTION_SHAPES:
        outcomes = [shape.simulate(seed, clue="instruction").outcome() for seed in range(count)]
        skewed = ", skewed" if shape.skewed else ""
        print(f"  {shape.items} items, n={shape.scenes}{skewed}: {format_counts(outcomes, PLANTED_OUTCOMES)}")


def format_counts(outcomes: Iterable[str], order: Sequence[str]) -> str:
    """Return how often each outcome occurs, as in "38 / 10 / 0"."""
    counts = Counter(outcomes)
    return " / ".join(str(counts[outcome]) for outcome in order)


def print_table(runs: pd.DataFrame, rows: str, columns: list[str], order: Sequence[str]) -> None:
    """Print a Markdown table in which each cell counts the outcomes of its runs."""
    table = runs.pivot_table(
        "outcome", rows, columns, aggfunc=lambda outcomes: format_counts(outcomes, order), sort=False
    )
    headings = [rows.capitalize()]
    for column in table.columns:
        headings.append(", ".join(column) if isinstance(column, tuple) else f"n={column}")
    print()
    for cells in (headings, ["---"] * len(headings), *table.itertuples()):
        print(f"| {' | '.join(map(str, cells))} |")
    print()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
