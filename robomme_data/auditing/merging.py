"""Merge the verdicts on each dataset's folders and tasks into the one report that `audit` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from robomme_data.auditing.conclusions import draw_conclusions, is_other_failure
from robomme_data.auditing.overview import summarize_task
from robomme_data.auditing.report import DatasetReport, Report, TaskConclusions, Verdict
from robomme_data.auditing.task import AuditedTask, concat_by_task
from robomme_data.history.sampler import Sampler
from robomme_data.storage.dataset import Dataset


class TaskAudit(NamedTuple):
    """A task, with a report that has the verdicts and tables of this task alone."""

    task: AuditedTask
    report: DatasetReport


@dataclass(frozen=True)
class DatasetAudit:
    """The audit of one dataset, with its tasks still separate.

    Attributes:
        dataset: The dataset.
        report: The verdicts on its folders. Without an analysis folder, the skipped checks are here too.
        task_audits: The audit of each task. There are none without an analysis folder.
    """

    dataset: Dataset
    report: DatasetReport
    task_audits: list[TaskAudit]


def build_report(audits: Sequence[DatasetAudit], histories: Sequence[Sampler]) -> Report:
    """Return the report of audits whose checks have all run, with the user's samplers."""
    datasets = [_merge_tasks(audit) for audit in audits]
    task_rows = []
    conclusions: list[TaskConclusions] = []
    for audit in audits:
        task_rows += [summarize_task(task, report) for task, report in audit.task_audits]
        conclusions += _list_conclusions(audit, histories)
    return Report(datasets, pd.DataFrame(task_rows), conclusions, list(_list_other_failures(datasets)))


def _merge_tasks(audit: DatasetAudit) -> DatasetReport:
    """Return a report with the verdicts on the folders and on all tasks. Among several, a task is named."""
    verdicts = list(audit.report.verdicts)
    tables_by_name: dict[str, dict[str, pd.DataFrame]] = {}
    has_several_tasks = len(audit.task_audits) > 1
    for task, report in audit.task_audits:
        for verdict in report.verdicts:
            verdicts.append(_add_subject(verdict, task.name) if has_several_tasks else verdict)
        for name, table in report.tables.items():
            tables_by_name.setdefault(name, {})[task.name] = table
    tables = {name: concat_by_task(tables_by_task) for name, tables_by_task in tables_by_name.items()}
    return replace(audit.report, verdicts=verdicts, tables=tables)


def _list_conclusions(audit: DatasetAudit, histories: Sequence[Sampler]) -> Iterator[TaskConclusions]:
    for task, report in audit.task_audits:
        yield draw_conclusions(task.name, report, audit.report.verdicts, histories)
    if not audit.task_audits:
        yield draw_conclusions(audit.report.info.name, audit.report, [], histories)


def _list_other_failures(datasets: Sequence[DatasetReport]) -> Iterator[Verdict]:
    for dataset in datasets:
        for verdict in filter(is_other_failure, dataset.verdicts):
            yield _add_subject(verdict, dataset.info.name) if len(datasets) > 1 else verdict


def _add_subject(verdict: Verdict, name: str) -> Verdict:
    """Return the verdict with this name at the start of its subject."""
    return replace(verdict, subject=f"{name}, {verdict.subject}" if verdict.subject else name)
