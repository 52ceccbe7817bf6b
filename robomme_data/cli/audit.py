"""`robomme-data audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from robomme_data.cli.output import FAILED, JsonFlag, progress_bar, say, say_json, say_table

if TYPE_CHECKING:
    from robomme_data.auditing.report import Report

_CLOCK_HELP = "For coverage and the film strip: declared, sim, video, or steps a second."
_SPEC_HELP = "Try this task spec in place of the stored one, without converting again."


def audit(
    out: Annotated[Path, Argument(help="An output folder, or one dataset's folder or name.")],
    *,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page with figures.")] = None,
    clock: Annotated[str, Option(metavar="NAME|HZ", help=_CLOCK_HELP)] = "declared",
    task_spec: Annotated[Path | None, Option(metavar="FILE", help=_SPEC_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that the task needs memory, and look for ways to the answer without it."""
    from robomme_data.auditing import audit as run

    with progress_bar("Auditing", "checks") as progress:
        report = run.audit(out, html=html, clock=clock, task_spec=task_spec, progress=progress)
    if html:
        say(f"Wrote {html}.", err=True)
    if as_json:
        say_json(report.as_json())
    else:
        say_audit(report)
    if not report.ok:
        raise typer.Exit(FAILED)


def say_audit(report: "Report") -> None:
    from robomme_data.auditing.overview import LEGEND, overview_rows

    if len(report.tasks) > 1:
        say_table(overview_rows(report.tasks), indent="")
        for line in (*LEGEND, ""):
            say(line)
    for caution in report.cautions:
        say(caution)
    for dataset in report.datasets:
        say(f"Audit of {dataset.title}")
        say_table(
            [
                ("", "", line) if position else (verdict.outcome.value, verdict.check, line)
                for verdict in dataset.verdicts
                for position, line in enumerate(verdict.detail.split("\n"))
            ]
        )
    say(report.summary)
