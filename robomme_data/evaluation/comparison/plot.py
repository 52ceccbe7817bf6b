"""Draw the plot of a comparison. pyplot is not used, so no display is needed."""

import textwrap
from itertools import cycle
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from robomme_data.core.wording import format_count, make_printable
from robomme_data.evaluation.comparison.report_tables import relabel_mean

# Okabe and Ito chose these colours so that colour-blind readers can distinguish them.
_RUN_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_RUN_MARKERS = "osD^vP"
_STRIPE_COLOR = "#f1f3f5"
_NEUTRAL_COLOR = "#334155"

_WIDTH_INCHES = 7.5
_MAX_HEIGHT_INCHES = 200
_MAX_LABEL_WIDTH = 36
_LEGEND_COLUMNS = 2
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A `$` in a name starts no formula.


class _LegendEntry(NamedTuple):
    """One symbol in the legend, with its label."""

    symbol: Line2D
    label: str


def plot_success(summary: pd.DataFrame, confidence: float, notice_count: int) -> Figure:
    """Return a figure with a row for each task, which shows each run's success and its interval."""
    summary = relabel_mean(summary)
    tasks = list(summary["task"].unique())
    summary = summary.assign(
        task_row=summary["task"].map(tasks.index),
        is_complete=summary["finished"] & (summary["errors"] == 0),
    )
    run_count = summary["run"].nunique()
    row_height = 0.16 + 0.1 * run_count
    height = 1.5 + len(tasks) * row_height + 0.1 * run_count
    figure = Figure((_WIDTH_INCHES, min(height, _MAX_HEIGHT_INCHES)), layout="constrained")
    axes = figure.subplots()

    legend = _draw_runs(axes, summary)
    if summary["chance"].notna().any():
        legend.append(_draw_chance(axes, summary))
    if not summary["is_complete"].all():
        hollow_marker = Line2D(
            [], [], color=_NEUTRAL_COLOR, linestyle="", marker="o", markerfacecolor="white"
        )
        legend.append(_LegendEntry(hollow_marker, "unfinished, or with errors"))

    x_label = f"Success in percent, with {100 * confidence:g}% intervals"
    if notice_count:
        x_label += f"\nSee the {format_count(notice_count, 'notice')} that came with the tables"
    _draw_axes(axes, tasks, x_label)
    _draw_legend(figure, legend)
    return figure


def _draw_runs(axes: Axes, summary: pd.DataFrame) -> list[_LegendEntry]:
    runs = summary.groupby("run", sort=False)
    colors = cycle(_RUN_COLORS)
    markers = cycle(_RUN_MARKERS)
    legend = []
    for index, (run, rows) in enumerate(runs):
        color = next(colors)
        marker = next(markers)
        # The runs are spread evenly over the middle 80% of a task's row.
        y = rows["task_row"] + 0.8 * ((index + 0.5) / len(runs) - 0.5)
        fill_colors = [color if is_complete else "white" for is_complete in rows["is_complete"]]
        axes.hlines(y, 100 * rows["low"], 100 * rows["high"], colors=color, linewidth=1.4)
        axes.scatter(100 * rows["success"], y, s=24, c=fill_colors, marker=marker, edgecolors=color, zorder=3)
        legend.append(_LegendEntry(Line2D([], [], color=color, marker=marker), _wrap_name(run)))
    return legend


def _draw_chance(axes: Axes, summary: pd.DataFrame) -> _LegendEntry:
    rows = summary.dropna(subset="chance").drop_duplicates(["task_row", "chance"])
    y = rows["task_row"]
    axes.vlines(100 * rows["chance"], y - 0.45, y + 0.45, colors=_NEUTRAL_COLOR, linestyles=":")
    return _LegendEntry(Line2D([], [], color=_NEUTRAL_COLOR, linestyle=":"), "chance")


def _draw_axes(axes: Axes, tasks: list[str], x_label: str) -> None:
    for row in range(0, len(tasks), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE_COLOR, zorder=0)
    axes.set_yticks(range(len(tasks)), [_wrap_name(task) for task in tasks], **_PLAIN_TEXT)
    axes.set(xlim=(-2, 102), ylim=(len(tasks) - 0.5, -0.5))
    axes.set_xlabel(x_label, **_PLAIN_TEXT)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _draw_legend(figure: Figure, entries: list[_LegendEntry]) -> None:
    # matplotlib leaves out a label that starts with an underscore, so the real labels are set afterwards.
    legend = figure.legend(
        [entry.symbol for entry in entries],
        ["placeholder" for _ in entries],
        loc="outside upper center",
        ncols=_LEGEND_COLUMNS,
        frameon=False,
    )
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=entry.label, **_PLAIN_TEXT)


def _wrap_name(name: str) -> str:
    return textwrap.fill(make_printable(name), _MAX_LABEL_WIDTH, max_lines=2, placeholder="...")
