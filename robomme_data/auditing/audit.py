"""`audit`: running every check that applies to the datasets of a folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike

import pandas as pd

from robomme_data.answers.reader import AnalysisReader, NotApplicableError, as_path, quiet_about_demo_data
from robomme_data.answers.task import Task, joined, tasks_of
from robomme_data.auditing.checks.balance import check_balance
from robomme_data.auditing.checks.coverage import check_coverage, check_timeline
from robomme_data.auditing.checks.cue_colors import check_cue_colors
from robomme_data.auditing.checks.leak_scan import check_leaks
from robomme_data.auditing.checks.scoring import check_guessing
from robomme_data.auditing.checks.shortcuts import check_shortcuts
from robomme_data.auditing.checks.siblings import check_siblings, datasets_at
from robomme_data.auditing.checks.task_spec import check_spec
from robomme_data.auditing.overview import task_row
from robomme_data.auditing.report import DatasetReport, Outcome, Report
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import DataError, DatasetNotFoundError, UsageError
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.tasks.spec import TaskSpec, load_spec
from robomme_data.core.wording import counted
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.kinds import ANALYSIS, POLICY, is_features

_Check = Callable[[DatasetReport], None]


def audit(
    out: str | PathLike[str],
    *,
    html: str | PathLike[str] | None = None,
    clock: Clock = "declared",
    task_spec: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check that a task needs memory, and look for ways to the answer without it.

    A failed check raises nothing: see the report's `ok`, `summary` and `verdicts`.

    Args:
        out: An output folder, or one dataset's folder or name.
        html: Also writes this page, with figures. It shows answers, so it may not lie inside a dataset.
        clock: For coverage and the film strip: "declared", "sim", "video" or steps a second.
            Coverage is measured on the named clocks too.
        task_spec: A TOML file to try in place of the stored spec. Among several tasks, its name says which.
        progress: Called with the number of checks done, and their total.
    """
    progress = progress or no_progress
    if html is not None:
        from robomme_data.auditing import page  # on use, since it brings matplotlib

        page.require_writable(as_path("html", html))
    spec = None if task_spec is None else load_spec(as_path("task_spec", task_spec))
    with quiet_about_demo_data():  # the report says so itself
        datasets = datasets_at(as_path("out", out))
        report = Report([_opened(dataset, clock) for dataset in datasets])
        if spec:
            _try_spec(report, datasets, spec)
        checks, by_task = [], []
        for dataset, own in zip(datasets, report.datasets, strict=True):
            checks += [(own, *each) for each in _folder_checks(dataset, own.analysis, clock)]
            tasks = tasks_of(own.analysis) if own.analysis else []
            by_task.append([(task, replace(own, verdicts=[], tables={})) for task in tasks])
            for task, part in by_task[-1]:
                checks += [
                    (part, kind, partial(check, task=task)) for kind, check in _task_checks(clock).items()
                ]
        progress(0, len(checks))
        for done, (own, kind, check) in enumerate(checks, 1):
            try:
                check(own)
            except (NotApplicableError, DatasetNotFoundError) as error:
                own.add(kind, Outcome.SKIPPED, error.problems[0].cause)
            except DataError as error:
                own.add(kind, Outcome.FAILED, f"could not run: {error}")
            progress(done, len(checks))
        for own, parts in zip(report.datasets, by_task, strict=True):
            _gather(own, parts)
        report.tasks = pd.DataFrame([task_row(*part, clock) for parts in by_task for part in parts])
        if html is not None:
            page.write_page(report, as_path("html", html), clock)
    return report


def _opened(dataset: Dataset, clock: Clock) -> DatasetReport:
    """Its report, still without verdicts."""
    info = (dataset.answers or min(dataset.folders, key=lambda folder: is_features(folder.kind))).info
    resolve_clock(clock, info.rates)
    return DatasetReport(info, [folder.path for folder in dataset.folders], _analysis(dataset))


def _analysis(dataset: Dataset, spec: TaskSpec | None = None) -> AnalysisReader | None:
    if not dataset.answers:
        return None
    frames = dataset.current(POLICY)
    analysis = AnalysisReader(dataset.answers, frames.path if frames else None, spec)
    _ = analysis.segments, analysis.specs, analysis.answers, analysis.recalls  # damage is then one error
    return analysis


def _try_spec(report: Report, datasets: Sequence[Dataset], spec: TaskSpec) -> None:
    tasks = [{*own.analysis.episodes["task_name"]} if own.analysis else set() for own in report.datasets]
    known = set().union(*tasks)
    if not known:
        raise UsageError("a task spec needs the analysis folder, and none is beside the policy folder")
    if len(known) > 1 and spec.name not in known:
        raise UsageError(f"the task spec's name {spec.name!r} must be one of: {', '.join(sorted(known))}")
    for dataset, own, names in zip(datasets, report.datasets, tasks, strict=True):
        if len(known) == 1 or spec.name in names:
            own.analysis = _analysis(dataset, spec)


def _folder_checks(
    dataset: Dataset, analysis: AnalysisReader | None, clock: Clock
) -> Iterator[tuple[str, _Check]]:
    yield "sibling folders", partial(check_siblings, dataset=dataset)
    scanned = [folder for folder in dataset.folders if folder.kind != ANALYSIS]
    for folder in scanned:
        yield "leak scan", partial(check_leaks, folder=folder, analysis=analysis)
    if not scanned:
        yield _skipped("leak scan", "no policy folder of these episodes is beside the analysis folder")
    for kind in () if analysis else _task_checks(clock):
        if kind not in ("task spec", "copies"):
            yield _skipped(kind, "no analysis folder of these episodes is beside the policy folder")


def _task_checks(clock: Clock) -> Mapping[str, Callable[..., None]]:
    return {
        "task spec": check_spec,
        "copies": _report_copies,
        "pixels against labels": check_cue_colors,
        "balance": check_balance,
        "shortcuts": check_shortcuts,
        "timeline": check_timeline,
        "coverage": partial(check_coverage, clock=clock),
        "guessing": check_guessing,
    }


def _report_copies(report: DatasetReport, task: Task) -> None:
    count, distinct = len(task.episodes), len(task.without_copies(task.episodes.index))
    if distinct < count:
        finding = f"the {count} episodes hold {counted(distinct, 'distinct recording')}; copies count once"
        report.add("copies", Outcome.INFO, finding)


def _gather(report: DatasetReport, parts: Sequence[tuple[Task, DatasetReport]]) -> None:
    """Adds the findings on each task, which name it where the dataset has several."""
    for task, part in parts:
        for verdict in part.verdicts:
            subject = ", ".join(filter(None, (task.name if len(parts) > 1 else "", verdict.subject)))
            report.verdicts.append(replace(verdict, subject=subject))
    for name in dict.fromkeys(name for _, part in parts for name in part.tables):
        tables = {task.name: part.tables[name] for task, part in parts if name in part.tables}
        report.tables[name] = joined(tables)


def _skipped(kind: str, reason: str) -> tuple[str, _Check]:
    return kind, lambda report: report.add(kind, Outcome.SKIPPED, reason)
