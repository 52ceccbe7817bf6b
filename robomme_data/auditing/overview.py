"""The table with which an audit of many tasks starts."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from robomme_data.answers.task import Task
from robomme_data.auditing.checks.coverage import audited_histories, on_clocks
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.clocks import Clock
from robomme_data.history.samplers import Recent

LEGEND = (
    "Under each sampler: the recalls whose cue it holds as the use starts, of those tried.",
    "* holds it by frame 0 alone, in at least one recall.",
    "gap: the most steps from a cue to its use.",
    "smallest: the fewest frames of Recent / FrameSamp that always hold the cue.",
)

_WORST_FIRST = (Outcome.FAILED, Outcome.UNDECIDED, Outcome.PASSED, Outcome.INFO, Outcome.SKIPPED)


def task_row(task: Task, report: DatasetReport, clock: Clock) -> dict[str, Any]:
    """`report` holds the checks of this task alone."""
    distinct = set(task.without_copies(task.first_decisions))
    row = {
        "dataset": report.info.name,
        "task": task.name,
        "episodes": len(task.episodes),
        "recalls": sum(len(each.cues) for each in task.decisions if each.episode in distinct),
        "longest_gap": max((each.reach for each in task.decisions), default=None),
        "coverage": dict(_coverage(task, report, clock)),
        "smallest": report.tables.get("smallest_cover", pd.DataFrame()).to_dict("records"),
        "chance": task.spec.chance_rate,
    }
    for column, kinds in (("balance", ["balance"]), ("shortcuts", ["shortcut", "shortcuts"])):
        outcomes = [verdict.outcome for verdict in report.verdicts if verdict.kind in kinds]
        row[column] = min(outcomes, key=_WORST_FIRST.index, default=Outcome.SKIPPED).value
    return row


def _coverage(task: Task, report: DatasetReport, clock: Clock) -> Iterator[tuple[str, dict[str, int]]]:
    if "coverage" in report.tables:
        table = report.tables["coverage"].set_index("window")[["recalls", "held", "held_by_frame_0"]]
        for history, _, label in on_clocks(audited_histories(task.analysis), [clock], report.info.rates):
            name = f"Recent {history.seconds} s" if isinstance(history, Recent) else type(history).__name__
            yield name, {column: int(count) for column, count in table.loc[label].items()}


def overview_rows(tasks: pd.DataFrame) -> list[list[str]]:
    """The headings, then a row per task."""
    samplers = list(dict.fromkeys(name for coverage in tasks["coverage"] for name in coverage))
    rows = [["task", "episodes", "gap", *samplers, "smallest", "chance", "balance", "shortcuts"]]
    is_shared = tasks["task"].duplicated(keep=False)
    for task, shared in zip(tasks.itertuples(), is_shared, strict=True):
        smallest = (
            "-" if pd.isna(each["frames"]) else f"{each['frames']:.0f}{'*' * each['by_frame_0']}"
            for each in task.smallest
        )
        rows.append(
            [
                f"{task.task} ({task.dataset})" if shared and task.task != task.dataset else task.task,
                str(task.episodes),
                "-" if pd.isna(task.longest_gap) else f"{task.longest_gap:.0f}",
                *(_held(task.coverage.get(name)) for name in samplers),
                " / ".join(smallest) or "-",
                "-" if pd.isna(task.chance) else f"{task.chance:.1%}",
                task.balance,
                task.shortcuts,
            ]
        )
    return rows


def _held(counts: dict[str, int] | None) -> str:
    return (
        f"{counts['held']}/{counts['recalls']}{'*' if counts['held_by_frame_0'] else ''}" if counts else "-"
    )
