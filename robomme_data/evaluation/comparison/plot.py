"""The plot of a comparison. It does not touch pyplot, so it needs no display."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from robomme_data.core.wording import counted, visible
from robomme_data.evaluation.comparison.rendering import name_the_mean

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
_MARKERS = "osD^vP"
_BAND, _INK = "#f1f3f5", "#334155"
_WIDTH_INCHES, _MAX_HEIGHT_INCHES = 7.5, 200
_LONGEST_NAME = 36
_LEGEND_COLUMNS = 2
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # names are not formulas


def success_figure(summary: pd.DataFrame, confidence: float, notices: int) -> Figure:
    shown = name_the_mean(summary)
    tasks, runs = list(shown["task"].unique()), list(shown["run"].unique())
    height = 1.5 + len(tasks) * (0.16 + 0.1 * len(runs)) + 0.1 * len(runs)
    figure = Figure((_WIDTH_INCHES, min(height, _MAX_HEIGHT_INCHES)), layout="constrained")
    axes = figure.subplots()
    shown = shown.assign(
        y=shown["task"].map(tasks.index), is_sound=shown["finished"] & (shown["errors"] == 0)
    )

    legend = []
    for index, (run, rows) in enumerate(shown.groupby("run", sort=False)):
        color, marker = _COLORS[index % len(_COLORS)], _MARKERS[index % len(_MARKERS)]
        y = rows["y"] + 0.8 * ((index + 0.5) / len(runs) - 0.5)
        faces = [color if is_sound else "white" for is_sound in rows["is_sound"]]
        axes.hlines(y, 100 * rows["low"], 100 * rows["high"], color, linewidth=1.4)
        axes.scatter(100 * rows["success"], y, 24, faces, marker=marker, edgecolors=color, zorder=3)
        legend.append((Line2D([], [], color=color, marker=marker), _label(run)))
    if len(chances := shown.dropna(subset="chance").drop_duplicates(["y", "chance"])):
        axes.vlines(100 * chances["chance"], chances["y"] - 0.45, chances["y"] + 0.45, _INK, ":")
        legend.append((Line2D([], [], color=_INK, linestyle=":"), "chance"))
    if not shown["is_sound"].all():
        hollow = Line2D([], [], color=_INK, linestyle="", marker="o", markerfacecolor="white")
        legend.append((hollow, "unfinished, or with errors"))

    for row in range(0, len(tasks), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=_BAND, zorder=0)
    axes.set_yticks(range(len(tasks)), list(map(_label, tasks)), **_PLAIN)
    remark = f"\nSee the {counted(notices, 'notice')} that came with the tables" if notices else ""
    axes.set(xlim=(-2, 102), ylim=(len(tasks) - 0.5, -0.5))
    axes.set_xlabel(f"Success in percent, with {100 * confidence:g}% intervals{remark}", **_PLAIN)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    # The labels come afterwards, since matplotlib leaves out one that starts with an underscore.
    box = figure.legend(
        [line for line, _ in legend],
        ["run"] * len(legend),
        loc="outside upper center",
        ncols=_LEGEND_COLUMNS,
        frameon=False,
    )
    for text, (_, label) in zip(box.get_texts(), legend, strict=True):
        text.set(text=label, **_PLAIN)
    return figure


def _label(name: str) -> str:
    return textwrap.fill(visible(name), _LONGEST_NAME, max_lines=2, placeholder="...")
