"""Run every check that applies to the datasets in a folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from robomme_data.answers.reader import AnalysisReader, choose_task_for_spec, silence_demo_warning
from robomme_data.auditing.checks.balance.check import check_balance
from robomme_data.auditing.checks.copies import check_copies
from robomme_data.auditing.checks.coverage.check import check_coverage
from robomme_data.auditing.checks.cue_colors import check_cue_colors
from robomme_data.auditing.checks.guessing import check_guessing
from robomme_data.auditing.checks.leak_scan import check_leaks
from robomme_data.auditing.checks.shortcuts.check import check_shortcuts
from robomme_data.auditing.checks.siblings import check_siblings, find_datasets
from robomme_data.auditing.checks.task_spec import check_task_spec
from robomme_data.auditing.checks.timeline import check_timeline
from robomme_data.auditing.checks.visibility.check import check_visibility
from robomme_data.auditing.merging import DatasetAudit, TaskAudit, build_report
from robomme_data.auditing.report import COULD_NOT_RUN, CheckOutcome, DatasetReport, Report
from robomme_data.auditing.task import AuditedTask, NotApplicableError, list_tasks
from robomme_data.auditing.wording import format_sampler
from robomme_data.core.arguments import PathArgument, Unchecked, check_arguments
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.errors import DataError, DatasetNotFoundError, UsageError
from robomme_data.core.processes import Progress, no_progress
from robomme_data.core.tasks.spec import TaskSpec, load_spec
from robomme_data.history.sampler import Sampler, require_sampler
from robomme_data.history.spelling import parse_sampler
from robomme_data.storage.dataset import Dataset
from robomme_data.storage.kinds import ANALYSIS, POLICY


class _TaskCheck(NamedTuple):
    """A check that runs once for each task.

    Attributes:
        kind: The name of the verdict that says that the check was skipped, or could not run.
        run: Adds the check's verdicts to the report. It raises `NotApplicableError` to be skipped.
        is_usually_silent: Whether it gives no verdict on a normal dataset, and so is not shown as skipped.
    """

    kind: str
    run: Callable[[DatasetReport, AuditedTask], None]
    is_usually_silent: bool = False


def _list_task_checks(clock: Clock, histories: Sequence[Sampler]) -> list[_TaskCheck]:
    """Return the checks in the order of the report. A new check needs one line here."""
    return [
        _TaskCheck("task spec", check_task_spec, is_usually_silent=True),
        _TaskCheck("copies", check_copies, is_usually_silent=True),
        _TaskCheck("pixels against labels", check_cue_colors),
        _TaskCheck("visibility", check_visibility),
        _TaskCheck("balance", check_balance),
        _TaskCheck("shortcuts", check_shortcuts),
        _TaskCheck("timeline", check_timeline),
        # Coverage comes after the two checks of the pixels, whose tables say which cameras see the cue.
        _TaskCheck("coverage", partial(check_coverage, clock=clock, histories=histories)),
        _TaskCheck("guessing", check_guessing),
    ]


@check_arguments
def audit(
    out: PathArgument,
    *,
    history: Unchecked[Sampler | str | Iterable[Sampler | str] | None] = None,
    html: PathArgument | None = None,
    card: PathArgument | None = None,
    clock: Unchecked[Clock] = "declared",
    task_spec: PathArgument | None = None,
    progress: Unchecked[Progress | None] = None,
) -> Report:
    """Find out whether each task needs memory, whether your memory sees its cue, and if it has a shortcut.

    Args:
        out: An output folder, or one dataset's folder or name.
        history: Your sampler, its text such as "FrameSamp(32)", or a list of these.
        html: Also writes a web page with figures here. It shows answers, so it may not be inside a dataset.
        card: Also writes the findings here, as Markdown for `convert(card=...)`. Its figures go beside it.
        clock: The clock for coverage and the film strip: "declared", "sim", "video" or steps per second.
        task_spec: A TOML file to try in place of the stored spec. Among several tasks, its name says which.
        progress: Called with the number of checks that are done, and their total.

    Returns:
        A report with three conclusions for each task, and a verdict for each check. A failed check raises
        nothing, so look at its `ok`.
    """
    histories = _parse_histories(history)
    if html is not None:
        # These imports load matplotlib, which an audit without figures does not need.
        from robomme_data.auditing import page

        page.require_page_path(Path(html))
    if card is not None:
        from robomme_data.auditing import findings

        findings.require_findings_path(Path(card))
    spec = None if task_spec is None else load_spec(Path(task_spec))
    # The report's titles say which datasets are synthetic.
    with silence_demo_warning():
        audits = _prepare_audits(find_datasets(Path(out)), clock, spec)
        _run_checks(audits, _list_task_checks(clock, histories), progress or no_progress)
        report = build_report(audits, histories)
        if html is not None:
            page.write_page(report, audits, Path(html), clock, histories)
        if card is not None:
            findings.write_findings(report, audits, Path(card))
    return report


def _parse_histories(history: Sampler | str | Iterable[Sampler | str] | None) -> list[Sampler]:
    """Return the user's samplers, each once."""
    if history is None:
        return []
    if isinstance(history, str) or not isinstance(history, Iterable):
        history = [history]
    samplers_by_text: dict[str, Sampler] = {}
    for choice in history:
        sampler = parse_sampler(choice) if isinstance(choice, str) else choice
        require_sampler(sampler)
        text = format_sampler(sampler)
        if samplers_by_text.setdefault(text, sampler) != sampler:
            raise UsageError(f"two different samplers print as {text}, so the report cannot name them")
    return list(samplers_by_text.values())


class _PlannedCheck(NamedTuple):
    """A check that is ready to run, with the report to which it adds its verdicts."""

    kind: str
    run: Callable[[], None]
    report: DatasetReport


def _prepare_audits(datasets: Sequence[Dataset], clock: Clock, spec: TaskSpec | None) -> list[DatasetAudit]:
    reports = [_start_report(dataset, clock) for dataset in datasets]
    if spec:
        _replace_spec(datasets, reports, spec)
    audits = []
    for dataset, report in zip(datasets, reports, strict=True):
        tasks = list_tasks(report.analysis) if report.analysis else []
        task_audits = [TaskAudit(task, replace(report, verdicts=[], tables={})) for task in tasks]
        audits.append(DatasetAudit(dataset, report, task_audits))
    return audits


def _start_report(dataset: Dataset, clock: Clock) -> DatasetReport:
    """Return the dataset's report without any verdicts."""
    # A feature folder lacks the instructions, so it describes the dataset only if no other folder does.
    main_folder = dataset.answers or min(dataset.folders, key=lambda folder: folder.is_features)
    # An unknown clock is refused now, before any check has run.
    resolve_clock(clock, main_folder.info.rates)
    paths = [folder.path for folder in dataset.folders]
    return DatasetReport(main_folder.info, paths, _open_analysis(dataset))


def _open_analysis(dataset: Dataset, spec: TaskSpec | None = None) -> AnalysisReader | None:
    if dataset.answers is None:
        return None
    policy = dataset.find_current(POLICY)
    analysis = AnalysisReader(dataset.answers, policy.path if policy else None, spec)
    # The tables are read now, so that a damaged one raises one error instead of failing every check.
    _ = analysis.segments, analysis.specs, analysis.answers, analysis.recalls
    return analysis


def _replace_spec(datasets: Sequence[Dataset], reports: Sequence[DatasetReport], spec: TaskSpec) -> None:
    """Open the analysis folders again with the user's spec, if they hold the task that it is meant for."""
    task_names = set[str]().union(*(_list_task_names(report) for report in reports))
    if not task_names:
        raise UsageError("a task spec needs the analysis folder, and none is beside the policy folder")
    chosen_task = choose_task_for_spec(spec, sorted(task_names))
    for dataset, report in zip(datasets, reports, strict=True):
        if chosen_task in _list_task_names(report):
            report.analysis = _open_analysis(dataset, spec)


def _list_task_names(report: DatasetReport) -> set[str]:
    return set(report.analysis.episodes["task_name"]) if report.analysis else set()


def _run_checks(
    audits: Sequence[DatasetAudit], task_checks: Sequence[_TaskCheck], progress: Progress
) -> None:
    checks: list[_PlannedCheck] = []
    for dataset_audit in audits:
        checks += _plan_folder_checks(dataset_audit.dataset, dataset_audit.report)
        checks += _plan_task_checks(dataset_audit, task_checks)
    progress(0, len(checks))
    for done, check in enumerate(checks, 1):
        _run_check(check)
        progress(done, len(checks))


def _plan_folder_checks(dataset: Dataset, report: DatasetReport) -> Iterator[_PlannedCheck]:
    yield _PlannedCheck("sibling folders", partial(check_siblings, report, dataset), report)
    scanned_folders = [folder for folder in dataset.folders if folder.kind != ANALYSIS]
    for folder in scanned_folders:
        yield _PlannedCheck("leak scan", partial(check_leaks, report, folder), report)
    if not scanned_folders:
        reason = "no policy folder of these episodes is beside the analysis folder"
        yield _plan_skip("leak scan", reason, report)


def _plan_task_checks(dataset_audit: DatasetAudit, checks: Sequence[_TaskCheck]) -> Iterator[_PlannedCheck]:
    for task, report in dataset_audit.task_audits:
        for check in checks:
            yield _PlannedCheck(check.kind, partial(check.run, report, task), report)
    if dataset_audit.report.analysis is None:
        reason = "no analysis folder of these episodes is beside the policy folder"
        for check in checks:
            if not check.is_usually_silent:
                yield _plan_skip(check.kind, reason, dataset_audit.report)


def _plan_skip(kind: str, reason: str, report: DatasetReport) -> _PlannedCheck:
    return _PlannedCheck(kind, partial(report.add, kind, CheckOutcome.SKIPPED, reason), report)


def _run_check(check: _PlannedCheck) -> None:
    """Run a check. It is skipped if the dataset lacks what it needs, and fails if a file is damaged."""
    try:
        check.run()
    except (NotApplicableError, DatasetNotFoundError) as error:
        check.report.add(check.kind, CheckOutcome.SKIPPED, error.problems[0].cause)
    except DataError as error:
        check.report.add(check.kind, CheckOutcome.FAILED, f"{COULD_NOT_RUN}: {error}")
