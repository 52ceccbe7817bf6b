"""Write an audit as one web page, which needs no other file and runs no script."""

import base64
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from robomme_data.auditing.checks.coverage.windows import list_audited_clocks, list_audited_histories
from robomme_data.auditing.figures import draw_answer_by_layout, draw_film_strip, draw_timeline, render_png
from robomme_data.auditing.overview import LEGEND, format_overview
from robomme_data.auditing.report import CheckOutcome, DatasetReport, Report
from robomme_data.auditing.task import AuditedTask, list_tasks
from robomme_data.core.clocks import Clock
from robomme_data.core.errors import DataError, UsageError
from robomme_data.core.reports import require_replaceable, write_report
from robomme_data.storage.dataset import require_outside_datasets

_DPI = 130
_CSS_PIXELS_PER_INCH = 96
# A film strip takes seconds to draw, and megabytes. So a page with more tasks has only their timelines.
_MAX_TASKS_WITH_ALL_FIGURES = 3
_SHOWN_TABLES = ("coverage", "balance", "shortcuts")


@dataclass(frozen=True)
class _PagePicture:
    """A figure on the page, or the reason why it is missing.

    Attributes:
        title: Its heading.
        png_base64: Its PNG file. It is empty if the figure could not be drawn.
        width: Its width in CSS pixels.
        missing_reason: Why it could not be drawn.
    """

    title: str
    png_base64: str = ""
    width: int = 0
    missing_reason: str = ""


@dataclass(frozen=True)
class _PageTable:
    """One of the report's tables, as texts that are rounded for reading."""

    name: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class _PageSection:
    """All that the page shows about one dataset."""

    dataset: DatasetReport
    pictures: list[_PagePicture]
    tables: list[_PageTable]


def require_page_path(path: Path) -> None:
    """Raise if the page may not be written here. Call it before the audit, so a wrong name costs no time."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--html writes a web page, so {path} must end in .html")
    require_outside_datasets("--html", path)
    require_replaceable(path)


def write_page(report: Report, path: Path, clock: Clock) -> None:
    """Write the report with its figures to a path that `require_page_path` has accepted."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    timelines_only = len(report.tasks) > _MAX_TASKS_WITH_ALL_FIGURES
    page = environment.get_template("page.html.jinja").render(
        dataset_names=[dataset.info.name for dataset in report.datasets],
        summary=report.summary,
        summary_style=_choose_summary_outcome(report).value,
        overview=format_overview(report.tasks) if len(report.tasks) > 1 else None,
        legend=LEGEND,
        sections=[
            _build_section(dataset, clock, timelines_only=timelines_only) for dataset in report.datasets
        ],
    )
    write_report(path, page.encode(errors="replace"))


def _choose_summary_outcome(report: Report) -> CheckOutcome:
    if not report.ok:
        return CheckOutcome.FAILED
    return CheckOutcome.UNDECIDED if report.cautions else CheckOutcome.PASSED


def _build_section(dataset: DatasetReport, clock: Clock, *, timelines_only: bool) -> _PageSection:
    tasks = list_tasks(dataset.analysis) if dataset.analysis else []
    pictures = []
    for task in tasks:
        for title, draw in _list_figures(task, clock, timelines_only=timelines_only):
            pictures.append(_render_picture(f"{task.name}: {title}" if len(tasks) > 1 else title, draw))
    tables = []
    for name in _SHOWN_TABLES:
        if name in dataset.tables and not dataset.tables[name].empty:
            tables.append(_format_table(name, dataset.tables[name]))
    return _PageSection(dataset, pictures, tables)


def _list_figures(
    task: AuditedTask, clock: Clock, *, timelines_only: bool
) -> Iterator[tuple[str, Callable[[], Figure]]]:
    """Yield the title of each of the task's figures, with a function that draws it."""
    analysis = task.analysis

    # The samplers are listed inside these functions, because that can raise the same errors as drawing.
    def draw_windows() -> Figure:
        clocks = list_audited_clocks(analysis, clock)
        return draw_timeline([task], list_audited_histories(analysis), clocks, episode=None)

    def draw_frames() -> Figure:
        return draw_film_strip([task], list_audited_histories(analysis), clock, episode=None)

    yield "Which steps each window contains", draw_windows
    if timelines_only:
        return
    yield "What each window shows at the first recall step", draw_frames
    if any(rule.slots for rule in task.spec.answers):
        yield "The answer by scene layout", partial(draw_answer_by_layout, task)


def _render_picture(title: str, draw: Callable[[], Figure]) -> _PagePicture:
    try:
        figure = draw()
    except DataError as error:
        return _PagePicture(title, missing_reason=error.problems[0].cause)
    with warnings.catch_warnings():
        # matplotlib warns if its font lacks a character of a user's text.
        warnings.simplefilter("ignore", UserWarning)
        png = render_png(figure, _DPI)
    width = round(_CSS_PIXELS_PER_INCH * figure.get_figwidth())
    return _PagePicture(title, base64.b64encode(png).decode(), width)


def _format_table(name: str, table: pd.DataFrame) -> _PageTable:
    """Return the table without its empty columns."""
    table = table.dropna(axis="columns", how="all")
    headings = [column.replace("_", " ") for column in table.columns]
    rows = [list(map(_format_cell, row)) for row in table.itertuples(index=False)]
    return _PageTable(name, headings, rows)


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
