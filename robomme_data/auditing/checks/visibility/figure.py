"""Draw the map: a panel for each answer, with a row for each camera and one for what the spec says."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from robomme_data.auditing.checks.visibility.cells import measure_part_gains
from robomme_data.auditing.checks.visibility.readout import Visibility
from robomme_data.auditing.checks.visibility.stretches import StretchRole
from robomme_data.auditing.figures import NotebookFigure, escape_math

_WIDTH_INCHES = 11
_ROW_INCHES = 0.32
_PANEL_MARGIN_INCHES = 0.95
_PANEL_PADDING_INCHES = 0.1
_LEGEND_INCHES = 0.4
_ROW_HEIGHT = 0.8
# A stretch of one step is drawn at least this share of the panel wide, so that it can be seen.
_MIN_WIDTH_SHARE = 0.004

_VISIBLE_COLORS = LinearSegmentedColormap.from_list("visible", ["#a7e3c0", "#11633a"])
_HIDDEN_STYLE: dict[str, Any] = {"facecolor": "#e5e8ec", "edgecolor": "white"}
_UNDECIDED_STYLE: dict[str, Any] = {"facecolor": "white", "edgecolor": "#b6bec9", "hatch": "////"}
_ROLE_COLORS = {StretchRole.ACTING: "#cfe3f7", StretchRole.CUE: "#f4a261", StretchRole.DECISION: "#1d4ed8"}
_ROLE_LABELS = {StretchRole.CUE: "spec: cue", StretchRole.DECISION: "decision", StretchRole.ACTING: "acting"}


def draw_visibility(table: pd.DataFrame) -> Figure:
    """Draw a table that `Analysis.visibility` has returned."""
    panels = list(table.groupby(["task_name", "answer"], sort=False))
    heights = [_PANEL_MARGIN_INCHES + _ROW_INCHES * (cells["camera"].nunique() + 1) for _, cells in panels]
    layout = ConstrainedLayoutEngine(h_pad=_PANEL_PADDING_INCHES)
    figure = NotebookFigure((_WIDTH_INCHES, sum(heights) + _LEGEND_INCHES), layout=layout)
    all_axes = figure.subplots(len(panels), squeeze=False, gridspec_kw={"height_ratios": heights})[:, 0]
    has_several_tasks = table["task_name"].nunique() > 1
    for axes, ((task_name, answer), cells) in zip(all_axes, panels, strict=True):
        name = f"{task_name}: {answer}" if has_several_tasks else answer
        axes.set_title(escape_math(f"{name}: {_describe_evidence(cells)}"), loc="left", fontsize=10)
        _draw_panel(axes, cells)
    all_axes[-1].set_xlabel("step of a typical episode")
    handles = _list_legend_entries()
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False, fontsize=9)
    return figure


def _describe_evidence(cells: pd.DataFrame) -> str:
    first = cells.iloc[0]
    if pd.isna(first["chance"]):
        return str(first["reason"])
    return f"{first['n']} scenes, a blind guess gets {first['chance']:.0%}"


def _draw_panel(axes: Axes, cells: pd.DataFrame) -> None:
    cameras = cells["camera"].unique().tolist()
    length = cells["stop"].max()
    cells = cells.assign(
        width=(cells["stop"] - cells["start"]).clip(lower=_MIN_WIDTH_SHARE * length),
        row=[cameras.index(camera) + 1 for camera in cells["camera"]],
        role=cells["role"].replace(StretchRole.FIRST_ACTION.value, StretchRole.DECISION.value),
    )
    for role, color in _ROLE_COLORS.items():
        spans = cells[cells["role"] == role.value].drop_duplicates(["start", "stop"])
        axes.barh(0, spans["width"], _ROW_HEIGHT, spans["start"], color=color, linewidth=0)

    for verdict, style in ((Visibility.HIDDEN, _HIDDEN_STYLE), (Visibility.UNDECIDED, _UNDECIDED_STYLE)):
        chosen = cells[cells["verdict"] == verdict.value]
        axes.barh(chosen["row"], chosen["width"], _ROW_HEIGHT, chosen["start"], linewidth=0.5, **style)
    visible = cells[cells["verdict"] == Visibility.VISIBLE.value]
    colors = _VISIBLE_COLORS(measure_part_gains(visible).to_numpy(float))
    axes.barh(visible["row"], visible["width"], _ROW_HEIGHT, visible["start"], color=colors, linewidth=0)

    labels = ["spec", *(escape_math(camera) for camera in cameras)]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, length), ylim=(len(labels) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _list_legend_entries() -> list[Patch]:
    entries = [Patch(color=_ROLE_COLORS[role], label=label) for role, label in _ROLE_LABELS.items()]
    return [
        *entries,
        Patch(color=_VISIBLE_COLORS(1.0), label="visible"),
        Patch(color=_VISIBLE_COLORS(0.2), label="faintly visible"),
        Patch(label="hidden", **_HIDDEN_STYLE),
        Patch(label="undecided", **_UNDECIDED_STYLE),
    ]
