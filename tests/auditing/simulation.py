"""Collections that exist as numbers and texts only, with a perfect shortcut planted or without.

They go through the audit's own readers and test. `scripts/simulate_shortcuts.py` runs the full grid.
"""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd

from robomme_data.auditing.checks.shortcuts.candidates import CANDIDATE_READERS, Candidate
from robomme_data.auditing.checks.shortcuts.check import build_shortcut_table
from robomme_data.auditing.checks.shortcuts.detection import (
    SharedSignificance,
    correct_results,
    examine_candidate,
)
from robomme_data.auditing.task import AnswerValues
from robomme_data.core.tasks.rules import AnswerRule

ITEMS = ("red", "green", "blue", "yellow", "purple", "orange", "white")
SYNONYMS = ("ruby", "lime", "navy", "lemon", "plum", "amber", "snow")
WORDINGS = ("Clean up, then place {}.", "Please place {} once the table is clear.", "Put down {} in the end.")
WHOLE, ONE_POSITION = "whole order", "one position"
ALPHA = 0.01


def drawn_orders(rng, items, count, skewed):
    """Skewed: up to six orders occur, one of them once. 50 scenes of 3 items have 10, 10, 10, 10, 9 and 1."""
    if not skewed:
        return [tuple(rng.permutation(items).tolist()) for _ in range(count)]
    if items == 2:
        return [[(0, 1), (1, 0)][int(turn < count // 5)] for turn in rng.permutation(count)]
    orders = list(permutations(range(items)))
    used = rng.choice(len(orders), 6, replace=False)
    return [orders[used[each]] for each in rng.permutation([*(np.arange(count - 1) % 5), 5])]


class Collection:
    """Every clue varies by chance. `clue`, if given, also tells `part` of the cue order or the slot order."""

    def __init__(self, seed, items, count, *, skewed=False, clue=None, part=WHOLE):
        rng = self._rng = np.random.default_rng([seed, items, count, skewed])
        self._count, self._clue = count, clue
        position, self._of_slots = rng.integers(items), rng.random() < 0.5
        planted = drawn_orders(rng, items, count, skewed)
        self._told = [order if part == WHOLE else order[position : position + 1] for order in planted]
        if clue == "episode number":  # the labels come in blocks, or take turns
            codes = self._codes()
            turns = np.argsort(codes, kind="stable")
            if not skewed and rng.random() < 0.5:
                turns = [
                    rng.choice(np.flatnonzero(codes == turn % (codes.max() + 1))) for turn in range(count)
                ]
            planted = [planted[turn] for turn in turns]
        other = drawn_orders(rng, items, count, skewed=False)
        pairs = zip(other, planted, strict=True) if self._of_slots else zip(planted, other, strict=True)
        orders, slots = zip(*pairs, strict=True)
        rule = AnswerRule(name="order", kind="sequence", field="order", choices=ITEMS[:items])
        self._answers = [
            AnswerValues(
                "cue order", rule, {at: tuple(ITEMS[each] for each in own) for at, own in enumerate(orders)}
            ),
            AnswerValues("slot order", rule, dict(enumerate(slots))),
        ]

    def outcome(self):
        """Of the planted clue, as if no other test had found anything, which is when the audit is weakest."""
        results = self._results(self._clue)
        others = [replace(results[0], p_value=1.0)] * (2 * len(CANDIDATE_READERS) - len(results))
        return verdict(build_shortcut_table(correct_results(results + others, ALPHA)[:2]))

    def table(self):
        return build_shortcut_table(
            correct_results([each for name in CANDIDATE_READERS for each in self._results(name)], ALPHA)
        )

    def _results(self, name):
        candidate, scenes = self._read(name), range(self._count)
        significance = SharedSignificance(ALPHA, test_count=2 * len(CANDIDATE_READERS))
        results = [examine_candidate(candidate, each, scenes, significance, 0) for each in self._answers]
        return [replace(result, candidate=name) for result in results]

    def _read(self, name):
        episodes, is_planted = range(self._count), name == self._clue
        if name == "state":  # in the place of the recordings' samples
            return Candidate(episodes, self._signals(32, is_planted))
        rng, frames = self._rng, self._rng.integers(20, 25, (self._count, 3))
        texts = self._instructions(is_planted) if name == "instruction" else []
        if is_planted:  # exact, or with a spread that keeps the labels apart
            frames[:, 0] = 20 + 5 * self._codes() + rng.integers(rng.choice([1, 5]), size=self._count)
        segments = {"episode_index": np.repeat(episodes, 3), "start": 0, "stop": frames.ravel()}
        info = SimpleNamespace(episodes=[SimpleNamespace(task=text) for text in texts])
        task = SimpleNamespace(
            analysis=SimpleNamespace(segments=pd.DataFrame(segments), info=info),
            episodes=pd.DataFrame({"length": frames[:, 0]}),
            first_decisions=dict.fromkeys(episodes, SimpleNamespace(recall_steps=range(10**6, 10**7))),
            answers=self._answers[:1],
        )
        return CANDIDATE_READERS[name](task, list(episodes))

    def _codes(self):
        """An arbitrary number for each label, which is the hardest kind to see."""
        labels = sorted(set(self._told))
        codes = dict(zip(labels, self._rng.permutation(len(labels)), strict=True))
        return np.array([codes[label] for label in self._told])

    def _instructions(self, is_planted):
        """In one wording or in several, with or without a word of the episode's own, by name or synonym."""
        rng = self._rng
        wordings, names = WORDINGS[: rng.choice([1, 3])], (ITEMS, SYNONYMS)[rng.integers(2)]
        has_own_word = rng.random() < 0.5 or not is_planted
        return [
            rng.choice(wordings).format(
                ", ".join(names[item] for item in told) if is_planted else "the blocks"
            )
            + (f" Scene {number}." if has_own_word else "")
            for number, told in enumerate(self._told)
        ]

    def _signals(self, width, is_planted):
        """Noise with a few outliers. A clue is one column's level, or a mark in a place for each label."""
        rng = self._rng
        values = rng.normal(size=(self._count, width))
        values[rng.integers(self._count, size=4), rng.integers(width, size=4)] = 1000
        if not is_planted:
            return values
        codes = self._codes()
        clue = codes[:, None] if rng.random() < 0.5 else np.eye(codes.max() + 1)[codes]
        return np.hstack([values, clue + rng.choice([0, 0.4]) * rng.uniform(-1, 1, clue.shape)])


def verdict(rows):
    """As the command gives it for one clue."""
    return (
        "caught" if rows["detected"].any() else "undecided" if "undecided" in set(rows["outcome"]) else "pass"
    )
