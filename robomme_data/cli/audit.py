"""The command `robomme-data audit`, and the way in which it prints a report."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import robomme_data
from robomme_data.cli.output import FAILED, JsonFlag, say, say_json, say_table, show_progress

if TYPE_CHECKING:
    from robomme_data.auditing.overview import Question, TaskRow
    from robomme_data.auditing.report import Conclusion, Report, Verdict

_HISTORY_HELP = "Your sampler, such as 'FrameSamp(32)' or 'Recent(seconds=60, fps=2)'. Repeat it for several."
_HTML_HELP = "Also write a web page with figures. It shows answers, so it may not be inside a dataset."
_CARD_HELP = (
    "Also write the findings as Markdown for `convert --card`, with figures beside it. It has no answers."
)
_DETAILS_HELP = "Also print every check with its statistics, and the reasons for several tasks."
_CLOCK_HELP = "The clock for coverage and the film strip: declared, sim, video, or steps per second."
_SPEC_HELP = "Try this task spec in place of the stored one, without converting again."

_TASK_LIST_WIDTH = 100


def audit(
    out: Annotated[Path, Argument(help="An output folder, or one dataset's folder or name.")],
    *,
    history: Annotated[list[str] | None, Option(metavar="SAMPLER", help=_HISTORY_HELP)] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help=_HTML_HELP)] = None,
    card: Annotated[Path | None, Option(metavar="FILE", help=_CARD_HELP)] = None,
    details: Annotated[bool, Option("--details", help=_DETAILS_HELP)] = False,
    clock: Annotated[str, Option(metavar="NAME|HZ", help=_CLOCK_HELP)] = "declared",
    task_spec: Annotated[Path | None, Option(metavar="FILE", help=_SPEC_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find out whether each task needs memory, whether your memory sees its cue, and if it has a shortcut.

    The exit code is 1 if a check fails. A sampler that misses the cue is no fault of the data, and gives 0.
    """
    with show_progress("Auditing", "checks") as progress:
        report = robomme_data.audit(
            out, history=history, html=html, card=card, clock=clock, task_spec=task_spec, progress=progress
        )
    if html:
        say(f"Wrote {html}.", err=True)
    if card:
        say(f"Wrote {card}. To put it on the cards, convert again with --card; nothing is encoded.", err=True)
    if as_json:
        say_json(report.as_json())
    else:
        say_audit(report, details=details)
    if not report.ok:
        raise typer.Exit(FAILED)


def say_audit(report: "Report", *, details: bool = False) -> None:
    """Print the failures that no conclusion states, then the conclusions, and the summary last."""
    if report.other_failures:
        _say_verdicts(report.other_failures, indent="")
        say()
    if len(report.conclusions) == 1:
        _say_one_task(report)
    else:
        _say_several_tasks(report, details=details)
    say()
    if details:
        for dataset in report.datasets:
            say(f"The checks of {dataset.title}")
            _say_verdicts(dataset.verdicts, indent="  ")
            say()
        say(report.summary)
    else:
        say(f"{report.summary} `audit --details` lists the checks.")


def _say_one_task(report: "Report") -> None:
    # This import loads pandas, which `--help` should not wait for.
    from robomme_data.auditing.overview import list_replies

    (dataset,) = report.datasets
    (conclusions,) = report.conclusions
    say(f"Audit of {dataset.title}")
    rows = []
    for reply in list_replies(conclusions):
        label = f"  {reply.sampler}" if reply.sampler else reply.question.text
        rows.append((label, reply.conclusion.result, reply.conclusion.reason))
    say_table(rows)


def _say_several_tasks(report: "Report", *, details: bool) -> None:
    from robomme_data.auditing.overview import QUESTIONS, list_samplers, list_task_rows

    rows = list_task_rows(report.conclusions)
    # The samplers are numbered, because their texts would make the table too wide.
    labels = {sampler: f"sampler {number}" for number, sampler in enumerate(list_samplers(rows), 1)}
    table = [["task", *(question.heading for question in QUESTIONS), *labels.values()]]
    for row in rows:
        replies = [*row.replies, *map(row.sampler_replies.get, labels)]
        table.append([row.title, *(reply.conclusion.result if reply else "-" for reply in replies)])
    say_table(table, indent="")
    for sampler, label in labels.items():
        say(f"{label}: whether {sampler} sees the cue")
    if not details:
        _say_main_doubt(rows)
        return
    for question in QUESTIONS:
        say()
        say(question.text)
        _say_reasons(question, rows)


def _say_main_doubt(rows: Sequence["TaskRow"]) -> None:
    """Print the most common reason for an undecided conclusion, if there is one."""
    conclusions = [reply.conclusion for row in rows for reply in row.replies]
    reasons = [conclusion.reason for conclusion in conclusions if conclusion.result == "undecided"]
    if reasons:
        say(f"undecided, most often: {mode(reasons)}")


def _say_reasons(question: "Question", rows: Sequence["TaskRow"]) -> None:
    """Print each distinct conclusion once, with the tasks that have it."""
    titles_by_conclusion = defaultdict["Conclusion", list[str]](list)
    for row in rows:
        (reply,) = [reply for reply in row.replies if reply.question is question]
        titles_by_conclusion[reply.conclusion].append(row.title)
    for conclusion, titles in titles_by_conclusion.items():
        say(f"  {conclusion.result}: {conclusion.reason}")
        tasks = f"all {len(rows)} tasks" if len(titles) == len(rows) else ", ".join(titles)
        for line in textwrap.wrap(tasks, _TASK_LIST_WIDTH, break_long_words=False, break_on_hyphens=False):
            say(f"      {line}")


def _say_verdicts(verdicts: Sequence["Verdict"], indent: str) -> None:
    rows = []
    for verdict in verdicts:
        first_line, *other_lines = verdict.detail.split("\n")
        rows.append((verdict.outcome.value, verdict.check, first_line))
        rows += [("", "", line) for line in other_lines]
    say_table(rows, indent)
