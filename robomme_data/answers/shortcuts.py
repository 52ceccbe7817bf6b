"""Whether anything but the cue predicts the answer.

There are two answers. The arm needs the order of slots, and since the layout is in plain view, a clue can
give that away while it says nothing of the cue order.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robomme_data.answers.answers import Answers, EpisodeAnswer, read_answers
from robomme_data.answers.clues import CLUES, Clue
from robomme_data.answers.held_out import held_out_accuracy, majority_accuracy
from robomme_data.answers.parts import WHOLE, Codes, parts_of
from robomme_data.answers.planted import hardest_perfect_clue
from robomme_data.answers.prepared import Values, prepared
from robomme_data.answers.probe import Probe
from robomme_data.answers.requirements import MIN_SCENES, NotApplicableError, too_few_scenes
from robomme_data.errors import DatasetNotFoundError

if TYPE_CHECKING:
    from robomme_data.answers.analysis import Analysis

DETECTED, NOT_DETECTED, UNDECIDED, SKIPPED = "detected", "not detected", "undecided", "skipped"

_MAX_EPISODES = 500
_SHUFFLES_TIMES_ALPHA = 60  # so that a p-value can fall well below alpha over the number of tests
_COLUMNS = (
    *("clue", "target", "n", "accuracy", "majority_accuracy", "p_value", "p_corrected", "detected"),
    *("finding", "outcome", "part", "part_accuracy", "part_majority_accuracy"),
)

_Target = Callable[[EpisodeAnswer], Sequence[Hashable] | None]


def shortcut_table(analysis: "Analysis", alpha: float, seed: int) -> pd.DataFrame:
    answers = read_answers(analysis)
    episodes = _drawn_episodes(answers, seed)
    rows = []
    for name, read_clue in CLUES.items():
        try:
            results = clue_results(read_clue(analysis, episodes), answers, alpha, seed)
        except (NotApplicableError, DatasetNotFoundError) as error:
            skipped = _without_result(0, SKIPPED, error.problems[0].cause)
            results = [{"target": target} | skipped for target in _targets(answers)]
        rows += [{"clue": name} | result for result in results]
    return corrected(rows, alpha)


def clue_results(clue: Clue, answers: Answers, alpha: float, seed: int) -> list[dict[str, Any]]:
    """A row for each of the two answers, as it stands unless the correction leaves the clue detected."""
    by_episode, targets = {answer.episode: answer for answer in answers.episodes}, _targets(answers)
    level, results = alpha / (len(CLUES) * len(targets)), []
    for name, target in targets.items():
        rows, orders = defaultdict(list), {}
        for row, answer in enumerate(map(by_episode.__getitem__, clue.episodes)):
            if order := target(answer):
                rows[answer.scene].append(row)
                orders[answer.scene] = order
        # A repeat of a scene is no new evidence, so its rows become one.
        values = np.array([clue.values[own].mean(axis=0) for own in rows.values()])
        result = _tested(
            replace(clue, episodes=list(rows), values=values), list(orders.values()), alpha, level, seed
        )
        results.append({"target": name} | result)
    return results


def corrected(rows: Sequence[dict[str, Any]], alpha: float) -> pd.DataFrame:
    """Holm's correction bounds the chance of any false alarm, however the tests depend on each other."""
    table = pd.DataFrame(rows, columns=_COLUMNS)
    rising = table["p_value"].dropna().astype(float).sort_values(kind="stable")
    table["p_corrected"] = (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1)
    detected = table["detected"] = table["p_corrected"] <= alpha
    table.loc[detected, "outcome"] = DETECTED
    table.loc[detected, "finding"] = [f"{DETECTED} at n={count}" for count in table["n"][detected]]
    return table


def _targets(answers: Answers) -> dict[str, _Target]:
    targets: dict[str, _Target] = {"cue order": attrgetter("order")}
    return targets | {"slot order": attrgetter("slot_order")} if answers.spec.slots else targets


def _drawn_episodes(answers: Answers, seed: int) -> list[int]:
    """Whole scenes at random, since an even spread could fall in step with answers dealt in turn."""
    turns = np.random.default_rng(seed).permutation(answers.episodes[-1].episode + 1)
    drawn = sorted(answers.episodes, key=lambda answer: turns[answer.scene])[:_MAX_EPISODES]
    return sorted(answer.episode for answer in drawn)


def _tested(
    clue: Clue, orders: Sequence[Sequence[Hashable]], alpha: float, level: float, seed: int
) -> dict[str, Any]:
    """`level` is the p-value that is detected whatever the other tests give."""
    count = len(orders)
    if count < MIN_SCENES:
        return _without_result(count, UNDECIDED, too_few_scenes(count))
    if not (parts := parts_of(orders)):
        return _without_result(count, UNDECIDED, "every episode has the same answer")
    values = prepared(clue.values, clue.noise)
    shuffles = round(_SHUFFLES_TIMES_ALPHA / min(alpha, 0.01)) - 1
    # A clue that never varies tells nothing, at any n.
    p_value = Probe(values, parts).p_value(shuffles, seed) if values.size else 1.0
    result = {"n": count, "outcome": NOT_DETECTED, "finding": f"{NOT_DETECTED} at n={count}"}
    if values.size and p_value > level:
        planted_part, planted = hardest_perfect_clue(clue, parts, seed)
        # It must pass with a margin, so that a true clue like it is not missed by the luck of the shuffles.
        if Probe(np.hstack([values, planted]), parts).p_value(math.ceil(2 / level), seed) > level / 2:
            reason = f"at n={count}, the test misses a planted clue that gives away {planted_part}"
            result = _without_result(count, UNDECIDED, reason)
    reported = parts if p_value <= alpha else {WHOLE: parts[WHOLE]}
    return result | {"p_value": p_value} | _accuracies(values, reported, seed)


def _accuracies(values: Values, parts: Mapping[str, Codes], seed: int) -> dict[str, Any]:
    """Of the whole order, and of the part in which the clue corrects the largest share of wrong guesses."""
    held_out = {name: held_out_accuracy(values, labels, seed) for name, labels in parts.items()}
    majority = {name: majority_accuracy(labels) for name, labels in parts.items()}
    best = min(parts, key=lambda name: (1 - held_out[name]) / (1 - majority[name]))
    return {
        "accuracy": held_out[WHOLE],
        "majority_accuracy": majority[WHOLE],
        "part": best,
        "part_accuracy": held_out[best],
        "part_majority_accuracy": majority[best],
    }


def _without_result(count: int, outcome: str, reason: str) -> dict[str, Any]:
    return {"n": count, "outcome": outcome, "finding": f"{outcome}: {reason}"}
