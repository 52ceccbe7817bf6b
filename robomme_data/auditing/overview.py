"""Build the table with a row for each task, with which an audit of several tasks starts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.auditing.checks.coverage.windows import list_audited_histories, pair_with_clocks
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.core.clocks import Clock
from robomme_data.history.samplers import Recent

LEGEND = (
    "Under each sampler: how many of the recalls have their cue in the window when the robot first needs it.",
    "*: in at least one recall, frame 0 is the window's only frame of the cue.",
    "gap: the most steps from a cue to the step that needs it.",
    "smallest: the fewest frames with which Recent / FrameSamp always contains the cue.",
)

_WORST_FIRST = (
    CheckOutcome.FAILED,
    CheckOutcome.UNDECIDED,
    CheckOutcome.PASSED,
    CheckOutcome.INFO,
    CheckOutcome.SKIPPED,
)
_NO_VALUE = "-"


class OverviewCell(NamedTuple):
    """One cell of the overview.

    Attributes:
        text: What the cell says.
        style: The CSS class that colours it on the web page.
        note: A second line, which only the web page shows.
    """

    text: str
    style: str = ""
    note: str = ""


class OverviewRow(NamedTuple):
    """One task's row of the overview: the name of its dataset, its title, and the cells after that."""

    dataset: str
    title: str
    cells: list[OverviewCell]


class Overview(NamedTuple):
    """The overview as the terminal and the web page show it."""

    headings: list[str]
    rows: list[OverviewRow]


def summarize_task(task: AuditedTask, report: DatasetReport, clock: Clock) -> dict[str, Any]:
    """Return the task's row of `Report.tasks`, from a report that has the verdicts on this task alone."""
    distinct_episodes = set(task.drop_copies(task.first_decisions))
    distinct_decisions = [decision for decision in task.decisions if decision.episode in distinct_episodes]
    return {
        "dataset": report.info.name,
        "task": task.name,
        "episodes": len(task.episodes),
        "recalls": sum(len(decision.cues) for decision in distinct_decisions),
        "longest_gap": max((decision.longest_gap for decision in task.decisions), default=None),
        "coverage": _summarize_coverage(task, report, clock),
        "smallest": report.tables.get("smallest_cover", pd.DataFrame()).to_dict("records"),
        "chance": task.spec.chance_rate,
        "balance": _find_worst_outcome(report, ["balance"]),
        # Each candidate's verdict has the first kind. A check that could not start has the second.
        "shortcuts": _find_worst_outcome(report, ["shortcut", "shortcuts"]),
    }


def _summarize_coverage(task: AuditedTask, report: DatasetReport, clock: Clock) -> dict[str, dict[str, int]]:
    """Return the counts of the table `coverage` on the user's clock, by each sampler's short name."""
    if "coverage" not in report.tables:
        return {}
    table = report.tables["coverage"].set_index("window")[["recalls", "held", "held_by_frame_0"]]
    summary = {}
    histories = list_audited_histories(task.analysis)
    for history, _, label in pair_with_clocks(histories, [clock], report.info.rates):
        name = f"Recent {history.seconds} s" if isinstance(history, Recent) else type(history).__name__
        summary[name] = {column: int(count) for column, count in table.loc[label].items()}
    return summary


def _find_worst_outcome(report: DatasetReport, kinds: Sequence[str]) -> str:
    outcomes = [verdict.outcome for verdict in report.verdicts if verdict.kind in kinds]
    return min(outcomes, key=_WORST_FIRST.index, default=CheckOutcome.SKIPPED).value


def format_overview(tasks: pd.DataFrame) -> Overview:
    """Return the table `Report.tasks` as texts for a reader."""
    samplers = list(dict.fromkeys(name for coverage in tasks["coverage"] for name in coverage))
    headings = ["task", "episodes", "gap", *samplers, "smallest", "chance", "balance", "shortcuts"]
    task_counts = tasks["task"].value_counts()
    rows = []
    for row in tasks.itertuples():
        is_ambiguous = task_counts[row.task] > 1 and row.task != row.dataset
        title = f"{row.task} ({row.dataset})" if is_ambiguous else row.task
        cells = [
            OverviewCell(str(row.episodes)),
            OverviewCell(_format_number(row.longest_gap, ".0f")),
            *(_format_coverage(row.coverage.get(sampler)) for sampler in samplers),
            OverviewCell(_format_smallest(row.smallest)),
            OverviewCell(_format_number(row.chance, ".1%")),
            _format_outcome(row.balance),
            _format_outcome(row.shortcuts),
        ]
        rows.append(OverviewRow(row.dataset, title, cells))
    return Overview(headings, rows)


def _format_number(number: float | None, specification: str) -> str:
    return _NO_VALUE if pd.isna(number) else format(number, specification)


def _format_coverage(counts: Mapping[str, int] | None) -> OverviewCell:
    if counts is None:
        return OverviewCell(_NO_VALUE)
    if counts["held"] == counts["recalls"]:
        style = "all"
    elif counts["held"]:
        style = "some"
    else:
        style = "none"
    text = f"{counts['held']}/{counts['recalls']}"
    if counts["held_by_frame_0"]:
        return OverviewCell(f"{text}*", style, note=f"{counts['held_by_frame_0']} by frame 0 only")
    return OverviewCell(text, style)


def _format_smallest(covers: Iterable[Mapping[str, Any]]) -> str:
    """Return a text such as "159 / 1*", from the rows of the table `smallest_cover`."""
    texts = []
    for cover in covers:
        mark = "*" if cover["by_frame_0"] else ""
        texts.append(_format_number(cover["frames"], ".0f") + mark)
    return " / ".join(texts) or _NO_VALUE


def _format_outcome(outcome: str) -> OverviewCell:
    is_decided = outcome in (CheckOutcome.PASSED, CheckOutcome.FAILED)
    return OverviewCell(outcome, style=outcome if is_decided else "")
