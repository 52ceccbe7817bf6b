"""Whether anything but the cue predicts the answer.

There are two answers. The arm needs the order of slots, and since the layout is in plain view, a clue can
give that away while it says nothing of the cue order.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robomme_data.analysis.answers import EpisodeAnswer, read_answers
from robomme_data.analysis.clues import CLUES, Clue
from robomme_data.analysis.probe import Codes, prepared, probe
from robomme_data.analysis.requirements import MIN_SCENES, NotApplicableError, require_share
from robomme_data.core.errors import DatasetNotFoundError, require_count

if TYPE_CHECKING:
    from robomme_data.analysis.analysis import Analysis

_MAX_EPISODES = 500
_MIN_ALPHA = 1e-4
_SHUFFLES_TIMES_ALPHA = 60  # so that a p-value can fall well below alpha over the number of tests
_COLUMNS = (
    *("clue", "target", "n", "accuracy", "majority_accuracy"),
    *("p_value", "p_corrected", "detected", "finding"),
)

_Target = Callable[[EpisodeAnswer], Hashable]


def shortcut_table(analysis: "Analysis", alpha: float, seed: int) -> pd.DataFrame:
    require_share("alpha", alpha, minimum=_MIN_ALPHA)
    require_count("seed", seed, minimum=0)
    answers = read_answers(analysis)
    # Drawn, since an even spread could fall in step with answers that were dealt in turn.
    chosen = np.sort(np.random.default_rng(seed).permutation(len(answers.episodes))[:_MAX_EPISODES])
    by_episode = {answers.episodes[index].episode: answers.episodes[index] for index in chosen}
    targets: dict[str, _Target] = {"cue order": attrgetter("order")}
    if answers.spec.slots:
        targets["slot order"] = attrgetter("slot_order")

    rows = []
    for name, read_clue in CLUES.items():
        try:
            clue = read_clue(analysis, list(by_episode))
            own = [by_episode[episode] for episode in clue.episodes]
            results = [_tested(clue, own, target, alpha, seed) for target in targets.values()]
        except (NotApplicableError, DatasetNotFoundError) as error:
            results = [{"n": 0, "finding": f"skipped: {error.problems[0].cause}"}] * len(targets)
        rows += [{"clue": name, "target": t} | result for t, result in zip(targets, results, strict=True)]

    table = pd.DataFrame(rows, columns=_COLUMNS)
    table["p_corrected"] = _holm(table["p_value"].dropna().astype(float))
    table["detected"] = table["p_corrected"] <= alpha
    table["finding"] = [
        row.finding if pd.isna(row.p_value) else f"{'' if row.detected else 'not '}detected at n={row.n}"
        for row in table.itertuples()
    ]
    return table


def _tested(
    clue: Clue, answers: list[EpisodeAnswer], target: _Target, alpha: float, seed: int
) -> dict[str, Any]:
    rows = [row for row, answer in enumerate(answers) if target(answer)]
    labels, scenes = _coded(target(answers[row]) for row in rows), _coded(answers[row].scene for row in rows)
    count = len(set(scenes))
    if count < MIN_SCENES:
        return {"n": count, "finding": f"undecided: n={count} is too few, as it takes {MIN_SCENES} scenes"}
    if not labels.any():
        return {"n": count, "finding": "undecided: every episode has the same answer"}
    values = prepared(clue.values[rows], clue.noise)
    shuffles = round(_SHUFFLES_TIMES_ALPHA / min(alpha, 0.01)) - 1
    return {"n": count, **asdict(probe(values, labels, scenes, shuffles, np.random.default_rng(seed)))}


def _coded(values: Iterable[Hashable]) -> Codes:
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)


def _holm(p_values: pd.Series) -> pd.Series:
    """Bounds the chance of any false alarm among the tests, however they depend on each other."""
    rising = p_values.sort_values(kind="stable")
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1)
