"""Which rows of a results file may be averaged together."""

from collections.abc import Sequence

import pandas as pd

from robomme_data.answers.results_file import CUE_ORDER, EPISODE, FILE, RUN_COLUMNS, SCORE, SEED, SUITE, TASK

RUN_SEED = "run_seed"
RUN_KEYS = (FILE, *RUN_COLUMNS, RUN_SEED)  # rows that differ in any of these are summarised apart

_SAME_TEST = [*RUN_COLUMNS, TASK, SUITE, CUE_ORDER]
_REPEAT_ADVICE = (
    "Repeats of a scene are not independent episodes. Remove them, or tell the evaluations apart in a column "
    "named policy or run."
)


def run_seeds(episodes: pd.DataFrame) -> pd.Series:
    """Each row's seed where a seed names a run of numbered episodes, else empty. Refuses other repeats.

    `episodes` are those of one file, with texts in the columns above and their `Row` in `row`.
    """
    groups = [group for _, group in episodes.groupby(_SAME_TEST, sort=False)]
    repeating = [group for group in groups if _repeats(group, [SEED]).any()]
    is_of_runs = bool(repeating) and all(map(_has_numbered_runs, repeating))
    for group in groups:
        key = [SEED, EPISODE] if is_of_runs else [SEED] if (group[SEED] != "").any() else [EPISODE]
        if (repeats := _repeats(group, key)).any():
            again = group[repeats].iloc[0]
            first = group[(group[key] == again[key]).all(axis="columns")].iloc[0]
            named = ", ".join(f"{column} {again[column]}" for column in key)
            raise again["row"].error(f"repeats {named} of line {first['row'].line}", _REPEAT_ADVICE)
    return episodes[SEED] if is_of_runs else pd.Series("", episodes.index)


def require_one_scale(task: pd.DataFrame) -> None:
    """Of one task without a ladder: scores up to 1 beside scores up to 100, with a gap between them."""
    low, high = task[task[SCORE].between(0, 1, "right")], task[task[SCORE] > 1]
    is_percent = high[SCORE].min() >= 5 and 10 < high[SCORE].max() <= 100
    if len(low) and is_percent and (low[SCORE].min() < 1 or high[SCORE].max() == 100):
        share, percent = low.loc[low[SCORE].idxmin()], high.loc[high[SCORE].idxmax()]
        other = f"{percent[SCORE]:g} of line {percent['row'].line}"
        cause = f"score {share[SCORE]:g} looks like a scale of 0-1, and {other} like 0-100"
        raise share["row"].error(cause, "Use one scale, or declare the task's ladder in its spec.")


def has_one_scale(episodes: pd.DataFrame) -> bool:
    """A task's scale is the top of its ladder. Without one it is the highest score, and at least 1."""
    tops = episodes["top_score"].fillna(episodes[SCORE].clip(lower=1))
    return bool(tops.groupby(episodes[TASK]).max().nunique() == 1)


def _repeats(group: pd.DataFrame, key: Sequence[str]) -> pd.Series:
    return group.duplicated(key) & (group[key[0]] != "")


def _has_numbered_runs(group: pd.DataFrame) -> bool:
    """As in "episodes 0 to 49 with seeds 0, 1 and 2", or with one seed throughout."""
    is_numbered = (group[[SEED, EPISODE]] != "").all(axis=None)
    return bool(is_numbered and (group[SEED].nunique() == 1 or group[EPISODE].duplicated().any()))
