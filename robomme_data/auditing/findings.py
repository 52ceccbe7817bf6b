"""Write an audit's findings as Markdown for `convert --card`, with its figures in files beside it.

The text goes onto the cards of policy folders, so it says nothing about a single episode. Coverage is given
in shares, because in a counting task the number of cues is the answer.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import jinja2
import pandas as pd

from robomme_data.auditing.checks.visibility.figure import draw_visibility
from robomme_data.auditing.merging import DatasetAudit, TaskAudit
from robomme_data.auditing.overview import list_task_rows
from robomme_data.auditing.report import COULD_NOT_RUN, Conclusion, Report, TaskConclusions
from robomme_data.core.errors import UsageError
from robomme_data.core.reports import require_replaceable, write_report
from robomme_data.core.wording import format_count
from robomme_data.storage.cards.card import escape_markdown
from robomme_data.storage.dataset import require_outside_datasets

_DPI = 100


@dataclass(frozen=True)
class _TaskFindings:
    """What the text says about one task.

    Attributes:
        title: The task's name.
        episodes: Its number of episodes.
        needs_memory: The first conclusion.
        has_shortcut: The third conclusion. `coverage` stands for the second.
        chance: How often perfect motion without memory succeeds, or None if that is unknown.
        coverage: For each sampler that was measured, how often its window contains every cue.
    """

    title: str
    episodes: int
    needs_memory: Conclusion
    has_shortcut: Conclusion
    chance: float | None
    coverage: dict[str, str]


def require_findings_path(path: Path) -> None:
    """Raise if the findings may not be written here. Call it first, so that a wrong name costs no time."""
    if path.suffix.lower() != ".md" or path.name.startswith("."):
        raise UsageError(f"--card writes Markdown, so {path} must have a name such as findings.md")
    require_outside_datasets("--card", path)
    require_replaceable(path)
    require_replaceable(_name_figure(path))


def write_findings(report: Report, audits: Sequence[DatasetAudit], path: Path) -> None:
    """Write the findings to a path that `require_findings_path` has accepted. Only one task gets a figure."""
    task_audits = [task_audit for audit in audits for task_audit in audit.task_audits]
    if not task_audits:
        raise UsageError("--card needs the analysis folder, and none is beside the policy folder")
    tasks = list(_list_findings(report, audits))
    figure = _draw_figure(task_audits[0]) if len(task_audits) == 1 else None
    if figure:
        write_report(_name_figure(path), figure)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": escape_markdown, "counted": format_count}
    text = environment.get_template("findings.md.jinja").render(
        tasks=tasks,
        samplers=list(dict.fromkeys(sampler for task in tasks for sampler in task.coverage)),
        figure=quote(_name_figure(path).name) if figure else None,
        # The details of a failure may quote an answer or a path.
        failed_checks=sorted({verdict.kind for verdict in report.other_failures}),
        could_not_run=COULD_NOT_RUN,
    )
    write_report(path, text.encode(errors="replace"))


def _name_figure(path: Path) -> Path:
    return path.with_name(f"{path.stem}-visibility.png")


def _list_findings(report: Report, audits: Sequence[DatasetAudit]) -> Iterator[_TaskFindings]:
    # The report has conclusions for each task, and for each dataset whose tasks are unknown.
    task_audits: list[TaskAudit | None] = []
    for audit in audits:
        task_audits += audit.task_audits if audit.task_audits else [None]
    rows = list_task_rows(report.conclusions)
    for task_audit, conclusions, row in zip(task_audits, report.conclusions, rows, strict=True):
        if task_audit:
            yield _collect_findings(row.title, task_audit, conclusions)


def _collect_findings(title: str, audit: TaskAudit, conclusions: TaskConclusions) -> _TaskFindings:
    coverage = {}
    rows = audit.report.tables.get("coverage", pd.DataFrame()).itertuples()
    for row, conclusion in zip(rows, conclusions.sees_cue_by_sampler.values(), strict=True):
        if conclusion.result == "undecided":
            coverage[row.window] = "undecided"
            continue
        limits = []
        if row.held_by_frame_0:
            limits.append(f"{_format_share(row.held_by_frame_0, row.decisions)} by frame 0 alone")
        if row.held_at_evaluation < row.held:
            limits.append(f"{_format_share(row.held_at_evaluation, row.decisions)} at evaluation")
        if row.held == row.decisions and row.recall_share < 1:
            limits.append("but loses a cue later")
        share = _format_share(row.held, row.decisions)
        coverage[row.window] = f"{share} ({', '.join(limits)})" if limits else share
    return _TaskFindings(
        title=title,
        episodes=len(audit.task.episodes),
        needs_memory=conclusions.needs_memory,
        has_shortcut=conclusions.has_shortcut,
        chance=audit.task.spec.chance_rate,
        coverage=coverage,
    )


def _format_share(count: int, total: int) -> str:
    """Return a percentage that is 0% only for none, and 100% only for all."""
    share = count / total
    if 0 < count < total:
        share = min(max(share, 0.01), 0.99)
    return f"{share:.0%}"


def _draw_figure(audit: TaskAudit) -> bytes | None:
    """Return the map of where the answer can be seen, as a PNG. It shows no frame and no single episode."""
    table = audit.report.tables.get("visibility")
    if table is None or table["accuracy"].isna().all():
        return None
    content = io.BytesIO()
    with warnings.catch_warnings():
        # matplotlib warns if its font lacks a character of a user's text.
        warnings.simplefilter("ignore", UserWarning)
        draw_visibility(table).savefig(content, format="png", dpi=_DPI)
    return content.getvalue()
