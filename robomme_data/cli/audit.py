"""The command `robomme-data audit`, and the way in which it prints a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, say_table, show_progress

if TYPE_CHECKING:
    from robomme_data.auditing.report import DatasetReport, Report

_HTML_HELP = "Also write a web page with figures. It shows answers, so it may not be inside a dataset."
_CLOCK_HELP = "The clock for coverage and the film strip: declared, sim, video, or steps per second."
_SPEC_HELP = "Try this task spec in place of the stored one, without converting again."


def audit(
    out: Annotated[Path, Argument(help="An output folder, or one dataset's folder or name.")],
    *,
    html: Annotated[Path | None, Option(metavar="FILE", help=_HTML_HELP)] = None,
    clock: Annotated[str, Option(metavar="NAME|HZ", help=_CLOCK_HELP)] = "declared",
    task_spec: Annotated[Path | None, Option(metavar="FILE", help=_SPEC_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that a task needs memory, and look for ways to get its answer without memory.

    The exit code is 1 if a check fails.
    """
    with show_progress("Auditing", "checks") as progress:
        report = robomme_data.audit(out, html=html, clock=clock, task_spec=task_spec, progress=progress)
    if html:
        say(f"Wrote {html}.", err=True)
    if as_json:
        say_json(report.as_json())
    else:
        say_audit(report)
    if not report.ok:
        raise typer.Exit(FAILED)


def say_audit(report: "Report") -> None:
    """Print an overview if there are several tasks, then the cautions, the verdicts and the summary."""
    if len(report.tasks) > 1:
        _say_overview(report)
    for caution in report.cautions:
        say(caution)
    for dataset in report.datasets:
        _say_verdicts(dataset)
    say(report.summary)


def _say_overview(report: "Report") -> None:
    # This import loads pandas, which `--help` should not wait for.
    from robomme_data.auditing.overview import LEGEND, format_overview

    overview = format_overview(report.tasks)
    rows = [overview.headings]
    for row in overview.rows:
        rows.append([row.title, *(cell.text for cell in row.cells)])
    say_table(rows, indent="")
    for line in LEGEND:
        say(line)
    say()


def _say_verdicts(dataset: "DatasetReport") -> None:
    say(f"Audit of {dataset.title}")
    rows = []
    for verdict in dataset.verdicts:
        first_line, *other_lines = verdict.detail.split("\n")
        rows.append((verdict.outcome.value, verdict.check, first_line))
        rows += [("", "", line) for line in other_lines]
    say_table(rows)
