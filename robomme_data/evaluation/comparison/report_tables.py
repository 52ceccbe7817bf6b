"""Turn the DataFrames of a comparison into the rounded tables that a person reads."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.core.wording import format_count
from robomme_data.evaluation.comparison.runs import MEAN
from robomme_data.evaluation.comparison.statistics.difference import POWER


class ReportTable(NamedTuple):
    """A table whose cells are finished text. Names in it are not yet escaped for any file format."""

    title: str
    headings: list[str]
    rows: list[list[str]]


def make_report_tables(
    frames: Mapping[str, pd.DataFrame], confidence: float, difference_to_find: float
) -> Iterator[ReportTable]:
    """Yield the tables that have something to show, from the DataFrames of a `Comparison`."""
    intervals = f"{100 * confidence:g}% intervals"
    summary = relabel_mean(frames["summary"])
    yield _tabulate_success(f"Success by task, in percent, with {intervals}", summary, "task")
    if summary["p_chance"].notna().any():
        title = "Is success above chance? One-sided p-values, not corrected over tasks"
        yield _tabulate_figure(title, summary, "p_chance", _format_p_value)
    if frames["suites"]["suite"].nunique() > 1:
        yield _tabulate_success("Success by suite", frames["suites"], "suite")

    difficulties = frames["difficulties"]
    mean_by_difficulty = difficulties[difficulties["task"] == MEAN]
    if not mean_by_difficulty.empty:
        yield _tabulate_success("Success by difficulty", mean_by_difficulty, "difficulty")
    for (task, answer), frame in frames["answers"].groupby(["task", "answer"], sort=False):
        yield _tabulate_success(f"Success in {task}, by {answer}", frame, "value")
    if summary["score"].notna().any():
        yield _tabulate_figure("Mean score", summary, "score", "{:.4g}".format)

    for (run, against), frame in frames["differences"].groupby(["run", "against"], sort=False):
        title = (
            f"{run} minus {against}, in points, with {intervals}. The tasks' p-values are corrected (Holm). "
            f"Episodes needed: to find {100 * difference_to_find:g} points with {POWER:.0%} power"
        )
        headings = ["task", "difference", "p-value", "test", "episodes needed"]
        yield ReportTable(title, headings, [_format_difference(row) for row in frame.itertuples()])


def relabel_mean(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the summary with the means last, under a label that says whether they leave tasks out.

    The mean of a single task is dropped, since it only repeats that task.
    """
    task_rows = summary[summary["task"] != MEAN]
    mean_rows = summary[summary["task"] == MEAN]
    task_count = task_rows["task"].nunique()
    if task_count == 1 or mean_rows.empty:
        return task_rows
    if (mean_rows["tasks"] < task_count).any():
        mean_rows = mean_rows.assign(task="mean of shared tasks")
    return pd.concat([task_rows, mean_rows])


def _tabulate_figure(
    title: str, summary: pd.DataFrame, column: str, format_figure: Callable[[float], str]
) -> ReportTable:
    """Return a table of one figure for each task and run, without the tasks that lack the figure."""
    runs = list(summary["run"].unique())
    rows = []
    for task, task_rows in summary.dropna(subset=column).groupby("task", sort=False):
        cells_by_run = dict(zip(task_rows["run"], map(format_figure, task_rows[column]), strict=True))
        rows.append([task, *(cells_by_run.get(run, "") for run in runs)])
    return ReportTable(title, ["task", *runs], rows)


def _tabulate_success(title: str, frame: pd.DataFrame, label_column: str) -> ReportTable:
    """Return a table with a row for each value of `label_column`, and the runs side by side."""
    labels = list(frame[label_column].unique())
    success_cells = {}
    episode_cells = {}
    for run, run_frame in frame.groupby("run", sort=False):
        rows = {getattr(row, label_column): row for row in run_frame.itertuples()}
        success_cells[run] = [_format_success(rows.get(label)) for label in labels]
        episode_cells[run] = [_format_episodes(rows.get(label)) for label in labels]

    # Runs with the same numbers of episodes share one column of them, after the last run.
    last_run = list(episode_cells)[-1]
    have_same_episodes = all(cells == episode_cells[last_run] for cells in episode_cells.values())
    columns = [[label_column, *labels]]
    for run in success_cells:
        columns.append([run, *success_cells[run]])
        if run == last_run or not have_same_episodes:
            columns.append(["episodes", *episode_cells[run]])
    if "chance" in frame and frame["chance"].notna().any():
        chances = frame.groupby(label_column)["chance"]
        columns.append(["chance", *(_format_chance(chances.get_group(label)) for label in labels)])

    headings, *table_rows = map(list, zip(*columns, strict=True))
    return ReportTable(title, headings, table_rows)


def _format_chance(chances_of_runs: pd.Series) -> str:
    """Return the chance in percent if all runs have the same one, and else an empty cell."""
    rounded = chances_of_runs.round(9)
    if rounded.isna().any() or rounded.nunique() > 1:
        return ""
    return f"{100 * rounded.iloc[0]:.1f}"


def _format_success(row: Any) -> str:
    if row is None:
        return "not run"
    return _format_estimate(row.success, row.low, row.high, number_format=".1f")


def _format_estimate(value: float, low: float, high: float, number_format: str) -> str:
    """Return fractions as percentages, such as "50.0 (35.5, 64.5)", or "50.0" if there is no interval."""

    def format_percent(fraction: float) -> str:
        percent = round(100 * fraction, 1) + 0.0  # Adding zero turns -0.0 into 0.0.
        return format(percent, number_format)

    if math.isnan(low):
        return format_percent(value)
    return f"{format_percent(value)} ({format_percent(low)}, {format_percent(high)})"


def _format_episodes(row: Any) -> str:
    """Return the sample size of a rate, such as "800 in 16 tasks x 3 seeds, 2 errors"."""
    if row is None:
        return ""
    text = "unknown" if math.isnan(row.episodes) else f"{row.episodes:,.0f}"
    if row.tasks > 1:
        text += f" in {row.tasks} tasks"
    if row.seeds > 1:
        text += f" x {row.seeds} seeds"
    if row.errors:
        text += f", {format_count(row.errors, 'error')}"
    if not row.finished:
        text += ", unfinished"
    return text


def _format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _format_difference(row: Any) -> list[str]:
    task = f"{MEAN} of {format_count(row.tasks, 'task')}" if row.task == MEAN else row.task
    difference = _format_estimate(row.difference, row.low, row.high, number_format="+.1f")
    if row.untested:
        return [task, difference, "", f"{row.test}: {row.untested}", ""]

    if row.paired:
        pairing = format_count(row.pairs, "pair")
    elif row.pairs:
        pairing = "partly paired"
    else:
        pairing = "unpaired"
    test = f"{row.test}, {pairing}"
    return [task, difference, _format_p_value(row.p_value), test, f"{row.episodes_needed:,.0f}"]
