"""Write an audit as one web page, which needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from robomme_data.auditing.checks.coverage.check import read_measured_cameras
from robomme_data.auditing.checks.coverage.windows import DEFAULT_HISTORIES
from robomme_data.auditing.checks.visibility.figure import draw_visibility
from robomme_data.auditing.figures import draw_answer_by_layout, draw_film_strip, draw_timeline
from robomme_data.auditing.histogram import draw_answer_histograms
from robomme_data.auditing.merging import DatasetAudit, TaskAudit
from robomme_data.auditing.overview import QUESTIONS, list_replies, list_samplers, list_task_rows
from robomme_data.auditing.report import CheckOutcome, Report, TaskConclusions, Verdict
from robomme_data.auditing.task import make_skip_error
from robomme_data.core.clocks import Clock
from robomme_data.core.errors import DataError, UsageError
from robomme_data.core.reports import require_replaceable, write_report
from robomme_data.core.wording import format_count
from robomme_data.history.sampler import Sampler
from robomme_data.storage.dataset import require_outside_datasets

_DPI = 130
_CSS_PIXELS_PER_INCH = 96

# These are the tables on the page, with the heading of each column that it shows. The JSON has all of them.
_HEADINGS_BY_TABLE = {
    "coverage": {
        "window": "sampler",
        "episodes": "episodes",
        "decisions": "decisions",
        "held": "with every cue",
        "held_at_evaluation": "with every cue at evaluation",
        "held_by_frame_0": "with a cue in frame 0 only",
    },
    "shortcuts": {
        "clue": "candidate",
        "target": "answer",
        "n": "scenes",
        "accuracy": "held-out accuracy",
        "majority_accuracy": "blind guess",
        "p_corrected": "corrected p",
        "outcome": "outcome",
    },
    "balance": {
        "test": "test",
        "n": "scenes",
        "statistic": "chi-square",
        "p_permutation": "p",
        "power": "power",
    },
    "visibility": {
        "answer": "answer",
        "camera": "camera",
        "start": "start",
        "stop": "stop",
        "role": "in the spec",
        "accuracy": "held-out accuracy",
        "chance": "blind guess",
        "verdict": "verdict",
    },
}


class _PlannedFigure(NamedTuple):
    """A figure that is not drawn yet.

    Attributes:
        title: Its heading.
        draw: The function that draws it.
        image_format: "png", or "jpeg" for camera frames, which it makes several times smaller.
    """

    title: str
    draw: Callable[[], Figure]
    image_format: str = "png"


@dataclass(frozen=True)
class _PagePicture:
    """A figure on the page, or the reason why it is missing.

    Attributes:
        title: Its heading.
        data_url: The picture's file. It is empty if the figure could not be drawn.
        width: Its width in CSS pixels.
        missing_reason: Why it could not be drawn.
    """

    title: str
    data_url: str = ""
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
    """What follows a task's conclusions. Its verdicts begin with those on the dataset's folders."""

    subtitle: str
    pictures: list[_PagePicture]
    verdicts: list[Verdict]
    tables: list[_PageTable]


def require_page_path(path: Path) -> None:
    """Raise if the page may not be written here. Call it before the audit, so a wrong name costs no time."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--html writes a web page, so {path} must end in .html")
    require_outside_datasets("--html", path)
    require_replaceable(path)


def write_page(
    report: Report, audits: Sequence[DatasetAudit], path: Path, clock: Clock, histories: Sequence[Sampler]
) -> None:
    """Write the report of these audits, with figures, to a path that `require_page_path` has accepted."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections: list[_PageSection] = []
    for audit in audits:
        sections += _build_sections(audit, clock, histories)
    rows = list_task_rows(report.conclusions)
    page = environment.get_template("page.html.jinja").render(
        report=report,
        summary_style=_choose_summary_outcome(report).value,
        rows=rows,
        samplers=list_samplers(rows),
        sections=sections,
        replies=[list(list_replies(conclusions)) for conclusions in report.conclusions],
        questions=QUESTIONS,
    )
    write_report(path, page.encode(errors="replace"))


def _choose_summary_outcome(report: Report) -> CheckOutcome:
    """Choose the summary's colour. It is green only if every task is shown to be a fair test of memory."""
    if not report.ok:
        return CheckOutcome.FAILED
    is_fair = all(_is_fair_test(conclusions) for conclusions in report.conclusions)
    return CheckOutcome.PASSED if is_fair else CheckOutcome.UNDECIDED


def _is_fair_test(conclusions: TaskConclusions) -> bool:
    return conclusions.needs_memory.result == "yes" and conclusions.has_shortcut.result == "no"


def _build_sections(
    audit: DatasetAudit, clock: Clock, histories: Sequence[Sampler]
) -> Iterator[_PageSection]:
    """Yield a section for each task, or one for the dataset if its tasks are unknown."""
    if not audit.task_audits:
        yield _PageSection(audit.report.title, pictures=[], verdicts=audit.report.verdicts, tables=[])
    for task_audit in audit.task_audits:
        episodes = format_count(len(task_audit.task.episodes), "episode")
        origin = "synthetic dataset" if audit.report.info.synthetic else "dataset"
        figures = _plan_figures(task_audit, clock, histories or DEFAULT_HISTORIES)
        yield _PageSection(
            f"{episodes} of the {origin} {audit.report.info.name}",
            pictures=[_render_picture(figure) for figure in figures],
            verdicts=[*audit.report.verdicts, *task_audit.report.verdicts],
            tables=list(_format_tables(task_audit.report.tables)),
        )


def _plan_figures(audit: TaskAudit, clock: Clock, histories: Sequence[Sampler]) -> Iterator[_PlannedFigure]:
    task = audit.task
    if "visibility" in audit.report.tables:
        yield _PlannedFigure("Where can the answer be seen?", partial(_draw_map, audit))
    if "coverage" in audit.report.tables:
        yield from _plan_window_figures(audit, clock, histories)
    yield _PlannedFigure("How often does each answer occur?", partial(draw_answer_histograms, task))
    if task.answer_with_layout:
        draw_layouts = partial(draw_answer_by_layout, task)
        yield _PlannedFigure("Does the answer depend on the scene layout?", draw_layouts)


def _draw_map(audit: TaskAudit) -> Figure:
    table = audit.report.tables["visibility"]
    if table["accuracy"].isna().all():
        reason = next(iter(table["reason"]), "the dataset has no camera")
        raise make_skip_error(audit.task.analysis, reason)
    return draw_visibility(table)


def _plan_window_figures(
    audit: TaskAudit, clock: Clock, histories: Sequence[Sampler]
) -> Iterator[_PlannedFigure]:
    """Yield the figures of the samplers whose coverage could be measured."""
    episode_counts = audit.report.tables["coverage"]["episodes"]
    measured = [history for history, count in zip(histories, episode_counts, strict=True) if count]
    if not measured:
        return
    cameras = read_measured_cameras(audit.report)
    draw_windows = partial(draw_timeline, [audit.task], measured, clock, measured_cameras=cameras)
    yield _PlannedFigure("Which steps does each sampler pick?", draw_windows)
    draw_frames = partial(draw_film_strip, [audit.task], measured, clock, measured_cameras=cameras)
    yield _PlannedFigure("What does each sampler show the policy?", draw_frames, image_format="jpeg")


def _render_picture(planned: _PlannedFigure) -> _PagePicture:
    try:
        figure = planned.draw()
    except DataError as error:
        return _PagePicture(planned.title, missing_reason=error.problems[0].cause)
    content = io.BytesIO()
    with warnings.catch_warnings():
        # matplotlib warns if its font lacks a character of a user's text.
        warnings.simplefilter("ignore", UserWarning)
        figure.savefig(content, format=planned.image_format, dpi=_DPI)
    data_url = f"data:image/{planned.image_format};base64,{base64.b64encode(content.getvalue()).decode()}"
    return _PagePicture(planned.title, data_url, width=round(_CSS_PIXELS_PER_INCH * figure.get_figwidth()))


def _format_tables(tables: Mapping[str, pd.DataFrame]) -> Iterator[_PageTable]:
    for name, headings in _HEADINGS_BY_TABLE.items():
        if name not in tables or tables[name].empty:
            continue
        table = tables[name][list(headings)].dropna(axis="columns", how="all")
        rows = [list(map(_format_cell, row)) for row in table.itertuples(index=False)]
        yield _PageTable(name, [headings[column] for column in table.columns], rows)


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
