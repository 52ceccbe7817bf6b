"""A results table with a row per episode, checked against the tasks' specs and against itself."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from robomme_data.comparison.rows import (
    CUE_ORDER,
    DIFFICULTY,
    EPISODE,
    EVENTS,
    FILE,
    RUN_COLUMNS,
    SCORE,
    SEED,
    SUCCESS,
    SUITE,
    TASK,
    Row,
)
from robomme_data.errors import DataError, Problem, UsageError
from robomme_data.tasks.spec import Scoring, TaskSpec

NOT_GIVEN, RUN_SEED = "(not given)", "run_seed"

_PROBLEMS_SHOWN = 10
_SAME_TEST = [*RUN_COLUMNS, TASK, SUITE, CUE_ORDER, DIFFICULTY]
_REPEAT_ADVICE = (
    "Repeats of a scene are not independent episodes. Remove them, or tell the evaluations apart in a column "
    "named policy or run."
)


def episode_table(rows: list[Row], known: Mapping[str, TaskSpec], default_task: str) -> pd.DataFrame:
    """`rows` are those of one file. `known` has the specs by their names in lower case."""
    used = [column for column in (TASK, *RUN_COLUMNS) if any(column in row.cells for row in rows)]
    records = []
    problems: list[Problem] = []
    for row in rows:
        try:
            if lacking := next((column for column in used if column not in row.cells), None):
                raise row.error(f"has no {lacking}, though other rows do", "Fill it in on every row.")
            task = row.text(TASK) or default_task
            records.append(_episode(row, task, known.get(task.casefold())))
        except DataError as error:
            problems += error.problems
    if problems:
        raise DataError(*problems[:_PROBLEMS_SHOWN])

    episodes = pd.DataFrame(records).astype({SUCCESS: float, SCORE: float})
    for column in (SUCCESS, SCORE):
        _require_for_all_or_none(episodes, column, rows)
    for _, task in episodes[episodes["top_score"].isna()].groupby([TASK, *RUN_COLUMNS]):
        _require_one_scale(task)
    return episodes.assign(**{FILE: str(rows[0].path), RUN_SEED: _run_seeds(episodes)})


def _episode(row: Row, task: str, spec: TaskSpec | None) -> dict[str, Any]:
    scoring = spec.scoring if spec else None
    success, score = row.flag(SUCCESS), row.number(SCORE)
    if scoring:
        success, score = _on_the_ladder(row, scoring, success=success, score=score)
    if success is None and score is None:
        raise row.error(
            "gives neither success nor score", "Events count only where the task's spec scores them."
        )
    return {
        "row": row,
        **{column: row.text(column) for column in (SEED, EPISODE, DIFFICULTY, *RUN_COLUMNS)},
        TASK: spec.name if spec else task or NOT_GIVEN,
        SUITE: row.text(SUITE) or (spec.suite if spec else "") or NOT_GIVEN,
        CUE_ORDER: _cue_order(row, spec),
        SUCCESS: success,
        SCORE: score,
        "scoring": scoring,
        "top_score": scoring.scores[-1] if scoring else math.nan,
    }


def _on_the_ladder(
    row: Row, scoring: Scoring, *, success: bool | None, score: float | None
) -> tuple[bool | None, float | None]:
    """Events give the score, and the score gives success. What the row says twice must agree."""
    if row.words(EVENTS) or (EVENTS in row.cells and score is None and not success):
        try:
            earned = scoring.score(row.words(EVENTS))
        except UsageError as error:
            raise row.error(str(error)) from error
        if score not in (None, earned):
            raise row.error(f"its events score {earned:g}, not {score:g}")
        score = earned
    if score is None:
        return success, None
    if score not in scoring.scores:
        ladder = ", ".join(f"{rung:g}" for rung in scoring.scores)
        raise row.error(f"score {score:g} is not on the task's ladder ({ladder})")
    reached_top = score == scoring.scores[-1]
    if success not in (None, reached_top):
        raise row.error(f"success is {str(success).lower()}, and the score is {score:g}")
    return reached_top, score


def _cue_order(row: Row, spec: TaskSpec | None) -> str:
    """However it is written: a list, `red-green-blue`, or initials such as `RGB`."""
    words = [word.casefold() for word in row.words(CUE_ORDER)]
    if not (words and spec and spec.answer):
        return " ".join(words) or NOT_GIVEN
    items = spec.answer.items
    by_name = {item[:1].casefold(): item for item in items} | {item.casefold(): item for item in items}
    if len(words) == 1:
        words = words[0].split("_") if "_" in words[0] else list(words[0])
    order = tuple(by_name.get(word, word) for word in words)
    if sorted(order) != sorted(items):
        raise row.error(f"cue_order {row.text(CUE_ORDER)!r} is no order of {', '.join(items)}")
    return " ".join(order)


def _require_for_all_or_none(episodes: pd.DataFrame, column: str, rows: list[Row]) -> None:
    """An empty cell is often a crashed episode, and leaving those out would flatter the policy."""
    is_lacking = episodes[column].isna() & episodes[column].notna().groupby(episodes[TASK]).transform("any")
    if is_lacking.any():
        advice = "Fill it in, or remove the row."
        raise rows[is_lacking.argmax()].error(f"has no {column}, though other rows of its task do", advice)


def _run_seeds(episodes: pd.DataFrame) -> pd.Series:
    """Each row's seed where a seed names a run of numbered episodes, else empty. Refuses other repeats.

    `episodes` are those of one file, with texts in the columns of `_SAME_TEST` and their `Row` in `row`.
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


def _require_one_scale(task: pd.DataFrame) -> None:
    """Of one task without a ladder: scores up to 1 beside scores up to 100, with a gap between them."""
    low, high = task[task[SCORE].between(0, 1, "right")], task[task[SCORE] > 1]
    is_percent = high[SCORE].min() >= 5 and 10 < high[SCORE].max() <= 100
    if len(low) and is_percent and (low[SCORE].min() < 1 or high[SCORE].max() == 100):
        share, percent = low.loc[low[SCORE].idxmin()], high.loc[high[SCORE].idxmax()]
        other = f"{percent[SCORE]:g} of line {percent['row'].line}"
        cause = f"score {share[SCORE]:g} looks like a scale of 0-1, and {other} like 0-100"
        raise share["row"].error(cause, "Use one scale, or declare the task's ladder in its spec.")


def _repeats(group: pd.DataFrame, key: Sequence[str]) -> pd.Series:
    return group.duplicated(key) & (group[key[0]] != "")


def _has_numbered_runs(group: pd.DataFrame) -> bool:
    """As in "episodes 0 to 49 with seeds 0, 1 and 2", or with one seed throughout."""
    is_numbered = (group[[SEED, EPISODE]] != "").all(axis=None)
    return bool(is_numbered and (group[SEED].nunique() == 1 or group[EPISODE].duplicated().any()))
