"""Arrange the conclusions and the main numbers of each task, for the terminal and the web page alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from robomme_data.auditing.conclusions import SHORTCUT_KINDS
from robomme_data.auditing.report import CheckOutcome, Conclusion, DatasetReport, TaskConclusions
from robomme_data.auditing.task import AuditedTask

_WORST_FIRST = (
    CheckOutcome.FAILED,
    CheckOutcome.UNDECIDED,
    CheckOutcome.PASSED,
    CheckOutcome.INFO,
    CheckOutcome.SKIPPED,
)


class Question(NamedTuple):
    """One of the audit's three questions.

    Attributes:
        text: The question.
        heading: Its short form, for the column of a table.
        good_result: The result that a user hopes for.
    """

    text: str
    heading: str
    good_result: str


NEEDS_MEMORY = Question("Does it need memory?", "needs memory", good_result="yes")
SEES_CUE = Question("Does my memory see the cue?", "memory sees cue", good_result="yes")
HAS_SHORTCUT = Question("Is there a shortcut?", "shortcut", good_result="no")
QUESTIONS = (NEEDS_MEMORY, SEES_CUE, HAS_SHORTCUT)


class Reply(NamedTuple):
    """A question with its conclusion. `sampler` is empty unless the conclusion is about one of several."""

    question: Question
    conclusion: Conclusion
    sampler: str = ""

    @property
    def outcome(self) -> CheckOutcome:
        """The outcome whose colour the reply has. "no" is a good reply to the question about shortcuts."""
        if self.conclusion.result == "undecided":
            return CheckOutcome.UNDECIDED
        is_good = self.conclusion.result == self.question.good_result
        return CheckOutcome.PASSED if is_good else CheckOutcome.FAILED


def list_replies(conclusions: TaskConclusions) -> Iterator[Reply]:
    """Yield the task's three replies. Those about each sampler follow the second, if there are several."""
    yield Reply(NEEDS_MEMORY, conclusions.needs_memory)
    yield Reply(SEES_CUE, conclusions.sees_cue)
    if len(conclusions.sees_cue_by_sampler) > 1:
        for sampler, conclusion in conclusions.sees_cue_by_sampler.items():
            yield Reply(SEES_CUE, conclusion, sampler)
    yield Reply(HAS_SHORTCUT, conclusions.has_shortcut)


class TaskRow(NamedTuple):
    """One task's row of the table with which an audit of several tasks starts.

    Attributes:
        title: The task's name, with its dataset's if another dataset has the same task.
        replies: Its replies to the three questions.
        sampler_replies: Its reply about each sampler, by the sampler's text.
    """

    title: str
    replies: list[Reply]
    sampler_replies: dict[str, Reply]


def list_task_rows(all_conclusions: Sequence[TaskConclusions]) -> list[TaskRow]:
    """Return a row for each task, in the same order."""
    task_counts = Counter(conclusions.task for conclusions in all_conclusions)
    rows = []
    for conclusions in all_conclusions:
        title = conclusions.task
        if task_counts[title] > 1 and title != conclusions.dataset:
            title += f" ({conclusions.dataset})"
        replies = list(list_replies(conclusions))
        main_replies = [reply for reply in replies if not reply.sampler]
        sampler_replies = {reply.sampler: reply for reply in replies if reply.sampler}
        rows.append(TaskRow(title, main_replies, sampler_replies))
    return rows


def list_samplers(rows: Sequence[TaskRow]) -> list[str]:
    """Return the samplers about which any of the rows has a reply."""
    return list(dict.fromkeys(sampler for row in rows for sampler in row.sampler_replies))


def summarize_task(task: AuditedTask, report: DatasetReport) -> dict[str, Any]:
    """Return the task's row of `Report.tasks`, from a report that has the verdicts on this task alone."""
    distinct_episodes = set(task.drop_copies(task.first_decisions))
    distinct_decisions = [decision for decision in task.decisions if decision.episode in distinct_episodes]
    return {
        "dataset": report.info.name,
        "task": task.name,
        "episodes": len(task.episodes),
        "recalls": sum(len(decision.cues) for decision in distinct_decisions),
        "longest_gap": max((decision.longest_gap for decision in task.decisions), default=None),
        "coverage": _summarize_coverage(report),
        "smallest": report.tables.get("smallest_cover", pd.DataFrame()).to_dict("records"),
        "chance": task.spec.chance_rate,
        "balance": _find_worst_outcome(report, ["balance"]),
        "shortcuts": _find_worst_outcome(report, SHORTCUT_KINDS),
    }


def _summarize_coverage(report: DatasetReport) -> dict[str, dict[str, int]]:
    """Return the counts of the table `coverage`, by sampler."""
    if "coverage" not in report.tables:
        return {}
    counts = report.tables["coverage"].set_index("window")[["decisions", "held", "held_by_frame_0"]]
    return dict(counts.to_dict("index"))


def _find_worst_outcome(report: DatasetReport, kinds: Sequence[str]) -> str:
    outcomes = [verdict.outcome for verdict in report.verdicts if verdict.kind in kinds]
    return min(outcomes, key=_WORST_FIRST.index, default=CheckOutcome.SKIPPED).value
