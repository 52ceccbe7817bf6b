"""Our own format, CSV or JSON Lines with a row per episode, as evaluations."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from robomme_data.comparison.evaluation import Evaluation, Outcome, ResultFile
from robomme_data.comparison.evaluators.robomme import robomme_outcome, robomme_tasks
from robomme_data.comparison.results_table import NOT_GIVEN, RUN_SEED, episode_table
from robomme_data.comparison.rows import ERROR, RUN_COLUMNS, SCORE, SEED, SUCCESS, SUITE, TASK, Row, read_rows
from robomme_data.tasks.spec import TaskSpec

_CHECKPOINT, _TRAIN_SEED = "checkpoint", "train_seed"


def read_table(
    file: ResultFile, text: str, specs: Mapping[str, TaskSpec], default_task: str
) -> Iterator[Evaluation]:
    rows = read_rows(file.path, text)
    scored = {row.text(TASK) for row in rows if SCORE in row.cells}
    rows = [_as_failure(row, is_scored=row.text(TASK) in scored) if row.has_error else row for row in rows]
    table = episode_table(rows, specs, default_task)
    if table[SUCCESS].isna().any():
        advice = "Add a success column, or give the task's ladder with --task-spec."
        raise rows[table[SUCCESS].isna().argmax()].error(
            "has a score, but does not say if that is success", advice
        )

    table[TASK] = table.groupby(table[TASK].str.casefold())[TASK].transform("first")
    suites = table.groupby(TASK)[SUITE].nunique()
    keys = [TASK, SUITE, RUN_SEED, *RUN_COLUMNS]
    for values, group in table.groupby(keys, sort=False):
        names = dict(zip(keys, values, strict=True))
        task, suite, checkpoint = names.pop(TASK), names.pop(SUITE), names.pop(_CHECKPOINT)
        seeds = [_plain(names.pop(key)) for key in (_TRAIN_SEED, RUN_SEED)]
        top_score = group["top_score"].iloc[0]
        yield Evaluation(
            f"{suite}/{task}" if suites[task] > 1 else task,
            list(_outcomes(group, is_robomme=task in robomme_tasks())),
            suite="" if suite == NOT_GIVEN else suite,
            seed=" ".join(f"seed {seed}" for seed in seeds if seed),
            checkpoint=checkpoint,
            variant=names,
            settings={"config": names["config"]},
            top_score=None if math.isnan(top_score) else top_score,
        )


def _as_failure(row: Row, *, is_scored: bool) -> Row:
    """What an episode that broke down leaves empty counts as failure."""
    cells = {
        key: value for key, value in row.cells.items() if (key, row.text(key).lower()) != (SUCCESS, ERROR)
    }
    failure = {} if SCORE in cells else {SUCCESS: False, SCORE: 0} if is_scored else {SUCCESS: False}
    return replace(row, cells=failure | cells | {ERROR: True})


def _outcomes(group: pd.DataFrame, *, is_robomme: bool) -> Iterator[Outcome]:
    seed_repeats = group[SEED].duplicated().any()
    for each in group.itertuples():
        outcome = Outcome(bool(each.success), _scene(each, seed_repeats=seed_repeats), each.row.has_error)
        if is_robomme and re.fullmatch(r"\d{1,9}", _plain(each.episode)):
            numbered = robomme_outcome(
                int(_plain(each.episode)), success=outcome.success, error=outcome.error
            )
            has_own_seed = each.seed and not each.run_seed
            outcome = numbered._replace(scene=outcome.scene) if has_own_seed else numbered
        yield outcome._replace(
            score=None if math.isnan(each.score) else each.score,
            difficulty=each.difficulty.casefold() or outcome.difficulty,
        )


def _scene(episode: Any, *, seed_repeats: bool) -> str:
    """An episode's number alone names no scene: two evaluations may draw other scenes under it."""
    if not episode.seed:
        return ""
    details = (
        f" {_plain(episode.episode) if episode.run_seed else ''} {episode.cue_order} {episode.difficulty}"
    )
    return f"seed {_plain(episode.seed)}{details if seed_repeats else ''}"


def _plain(number: str) -> str:
    """pandas writes 7 as 7.0 in a column that has an empty cell."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", number)
