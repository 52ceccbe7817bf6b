"""Scores: what guessing earns by a task's spec, and a policy's evaluation results measured against that."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from robomme_data.answers.orders import spelled
from robomme_data.answers.reader import AnalysisReader, not_applicable
from robomme_data.answers.task import MIN_SCENES, Task, classes_of, too_few_scenes
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.auditing.results_file import (
    CUE_ORDER,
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
    read_rows,
)
from robomme_data.errors import DataError, Problem, UsageError, plain_scalar, unknown_choice
from robomme_data.tasks.spec import Scoring, TaskSpec, built_in_specs

_NOT_GIVEN = "(not given)"
_PROBLEMS_SHOWN = 10
_COLUMNS = (
    *("by", "group", "n", "success_rate", "success_low", "success_high", "chance_success", "p_value"),
    *("mean_score", "score_low", "score_high", "chance_score"),
)
_RUN_SEED = "run_seed"
_RUN_KEYS = (FILE, *RUN_COLUMNS, _RUN_SEED)  # rows that differ in any of these are summarised apart
_SAME_TEST = [*RUN_COLUMNS, TASK, SUITE, CUE_ORDER]
_REPEAT_ADVICE = (
    "Repeats of a scene are not independent episodes. Remove them, or tell the evaluations apart in a column "
    "named policy or run."
)


def check_guessing(report: DatasetReport, task: Task) -> None:
    if task.spec.chance_rate is not None:
        table = report.tables["guessing"] = _guessing_rows({task.name: task.spec})
        rate, score = table.loc[0, ["success_rate", "mean_score"]]
        scores = "" if pd.isna(score) else f" and scores {score:.1f}"
        report.add(
            "guessing", Outcome.INFO, f"perfect motion without memory succeeds {rate:.1%} of the time{scores}"
        )
        return
    task.require_answers()
    for answer in [*task.orders, *task.answers]:
        values = classes_of(task.in_scenes(answer), answer.rule.kind)
        if answer.intends("instruction"):
            report.add("guessing", Outcome.INFO, "the instruction gives it", subject=answer.name)
        elif len(values) < MIN_SCENES:
            report.add("guessing", Outcome.UNDECIDED, too_few_scenes(len(values)), subject=answer.name)
        else:
            most = max(Counter(values).values())
            low, high = stats.binomtest(most, len(values)).proportion_ci()
            share = f"{most / len(values):.0%} of {len(values)} scenes (95% interval {low:.0%} to {high:.0%})"
            report.add(
                "guessing", Outcome.INFO, f"the most common value is right in {share}", subject=answer.name
            )


@dataclass(frozen=True)
class _Baseline:
    """What a policy earns that moves perfectly and remembers nothing."""

    success_rate: float
    mean_score: float
    score_std: float  # of one episode


@cache
def _guessing_baseline(scoring: Scoring) -> _Baseline | None:
    odds = scoring.guessing_odds()
    if not odds:
        return None
    mean = sum(score * chance for score, chance in odds.items())
    variance = sum((score - mean) ** 2 * chance for score, chance in odds.items())
    return _Baseline(float(odds.get(scoring.scores[-1], 0)), mean, math.sqrt(variance))


def guessing_table(analysis: AnalysisReader) -> pd.DataFrame:
    table = _guessing_rows(analysis.specs)
    if table.empty:
        raise not_applicable(
            analysis, "no task spec with a [scoring.guesser] or a chance says what guessing earns"
        )
    return table


def _guessing_rows(specs: Mapping[str, TaskSpec]) -> pd.DataFrame:
    rows = []
    for task, spec in specs.items():
        if spec.chance_rate is not None:
            baseline = spec.scoring and _guessing_baseline(spec.scoring)
            rows.append(
                {"task_name": task, **asdict(baseline or _Baseline(spec.chance_rate, math.nan, math.nan))}
            )
    return pd.DataFrame(rows)


def scoring_of(analysis: AnalysisReader, task: str | None) -> Scoring:
    scorings, task = _scorings(analysis), plain_scalar(task)
    if task is None and len(scorings) == 1:
        (task,) = scorings
    if not isinstance(task, str) or task not in scorings:
        raise unknown_choice("task", task, scorings)
    return scorings[task]


def _scorings(analysis: AnalysisReader) -> dict[str, Scoring]:
    scorings = {task: spec.scoring for task, spec in analysis.specs.items() if spec.scoring}
    if not scorings:
        raise not_applicable(analysis, "no task spec with a [scoring] says how an episode is scored")
    return scorings


def results_table(
    paths: Sequence[Path], analyses: Sequence[AnalysisReader], confidence: float
) -> pd.DataFrame:
    """The datasets supply their specs, and the task of a file that names none.

    Files, policies and runs are summarised apart, under leading columns that exist only where they differ.
    """
    specs = [*built_in_specs().values(), *(spec for each in analyses for spec in each.specs.values())]
    known = {spec.name.casefold(): spec for spec in specs}
    own_tasks = {task for each in analyses for task in each.episodes["task_name"]}
    default_task = own_tasks.pop() if len(own_tasks) == 1 else ""
    files = [_episodes(path, known, default_task) for path in dict.fromkeys(paths)]
    episodes = pd.concat(files, ignore_index=True)
    summaries = [
        dict(zip(_RUN_KEYS, names, strict=True)) | summary
        for names, run in episodes.groupby(list(_RUN_KEYS), sort=False)
        for summary in _summaries(run, confidence)
    ]
    differing = [key for key in _RUN_KEYS if episodes[key].nunique() > 1]
    return pd.DataFrame(summaries, columns=[*differing, *_COLUMNS])


def _episodes(path: Path, known: Mapping[str, TaskSpec], default_task: str) -> pd.DataFrame:
    rows = read_rows(path)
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
    return episodes.assign(**{FILE: str(path), _RUN_SEED: _run_seeds(episodes)})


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
        **{column: row.text(column) for column in (SEED, EPISODE, *RUN_COLUMNS)},
        TASK: spec.name if spec else task or _NOT_GIVEN,
        SUITE: row.text(SUITE) or (spec.suite if spec else "") or _NOT_GIVEN,
        CUE_ORDER: _cue_order(row, spec),
        SUCCESS: success,
        SCORE: score,
        "baseline": _guessing_baseline(scoring) if scoring else None,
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
        return " ".join(words) or _NOT_GIVEN
    items = spec.answer.items
    by_name = {item[:1].casefold(): item for item in items} | {item.casefold(): item for item in items}
    if len(words) == 1:
        words = words[0].split("_") if "_" in words[0] else list(words[0])
    order = tuple(by_name.get(word, word) for word in words)
    if sorted(order) != sorted(items):
        raise row.error(f"cue_order {row.text(CUE_ORDER)!r} is no order of {', '.join(items)}")
    return spelled(order)


def _require_for_all_or_none(episodes: pd.DataFrame, column: str, rows: list[Row]) -> None:
    """An empty cell is often a crashed episode, and leaving those out would flatter the policy."""
    is_lacking = episodes[column].isna() & episodes[column].notna().groupby(episodes[TASK]).transform("any")
    if is_lacking.any():
        advice = "Fill it in, or remove the row."
        raise rows[is_lacking.argmax()].error(f"has no {column}, though other rows of its task do", advice)


def _summaries(run: pd.DataFrame, confidence: float) -> Iterator[dict[str, Any]]:
    if run[SCORE].notna().all() and not _has_one_scale(run):
        warnings.warn(
            f"{run[FILE].iloc[0]}: the tasks' scores may be on different scales, so no mean mixes them.",
            stacklevel=1,
        )
    yield {"by": "all", "group": "all", **_summary(run, confidence)}
    for column in (TASK, SUITE, CUE_ORDER):
        if (run[column] != _NOT_GIVEN).any():
            for name, group in run.groupby(column):
                yield {"by": column, "group": name, **_summary(group, confidence)}


def _summary(episodes: pd.DataFrame, confidence: float) -> dict[str, Any]:
    """A figure is left empty unless every episode of the group gives it."""
    count, baselines = len(episodes), set(episodes["baseline"])
    baseline = baselines.pop() if len(baselines) == 1 else None
    summary: dict[str, Any] = {"n": count}
    if baseline:
        summary |= {"chance_success": baseline.success_rate, "chance_score": baseline.mean_score}
    if episodes[SUCCESS].notna().all():
        successes = int(episodes[SUCCESS].sum())
        low, high = stats.binomtest(successes, count).proportion_ci(confidence)
        summary |= {"success_rate": successes / count, "success_low": low, "success_high": high}
        if baseline:
            summary["p_value"] = stats.binom.sf(successes - 1, count, baseline.success_rate)
    if episodes[SCORE].notna().all() and _has_one_scale(episodes):
        scores = episodes[SCORE].to_numpy()
        summary["mean_score"] = scores.mean()
        if np.ptp(scores):  # equal scores say nothing of the spread
            low, high = stats.t.interval(confidence, count - 1, scores.mean(), stats.sem(scores))
            if episodes["top_score"].notna().all():
                low, high = max(low, 0), min(high, episodes["top_score"].max())
            summary |= {"score_low": low, "score_high": high}
    return summary


# Which rows may be averaged together.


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


def _has_one_scale(episodes: pd.DataFrame) -> bool:
    """A task's scale is the top of its ladder. Without one it is the highest score, and at least 1."""
    tops = episodes["top_score"].fillna(episodes[SCORE].clip(lower=1))
    return bool(tops.groupby(episodes[TASK]).max().nunique() == 1)


def _repeats(group: pd.DataFrame, key: Sequence[str]) -> pd.Series:
    return group.duplicated(key) & (group[key[0]] != "")


def _has_numbered_runs(group: pd.DataFrame) -> bool:
    """As in "episodes 0 to 49 with seeds 0, 1 and 2", or with one seed throughout."""
    is_numbered = (group[[SEED, EPISODE]] != "").all(axis=None)
    return bool(is_numbered and (group[SEED].nunique() == 1 or group[EPISODE].duplicated().any()))
