"""`audit`: running every check that applies to the datasets of a folder."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from robomme_data.answers.reader import AnalysisReader, NotApplicableError, quiet_about_demo_data
from robomme_data.auditing.balance import check_balance
from robomme_data.auditing.coverage import check_coverage, check_timeline
from robomme_data.auditing.cue_colors import check_cue_colors
from robomme_data.auditing.leak_scan import check_leaks
from robomme_data.auditing.report import DatasetReport, Outcome, Report
from robomme_data.auditing.scoring import check_guessing, results_table
from robomme_data.auditing.shortcuts import check_shortcuts
from robomme_data.auditing.siblings import check_siblings, datasets_at
from robomme_data.auditing.task_spec import check_specs
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.processes import Progress, no_progress
from robomme_data.dataset.dataset import Dataset
from robomme_data.errors import DataError, DatasetNotFoundError, UsageError
from robomme_data.kinds import ANALYSIS, POLICY

_CONFIDENCE = 0.95

_Check = Callable[[DatasetReport], None]


def audit(
    out: str | PathLike[str],
    *,
    html: str | PathLike[str] | None = None,
    clock: Clock = "declared",
    results: str | PathLike[str] | Iterable[str | PathLike[str]] | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Check that a task needs memory, and look for ways to the answer without it.

    A failed check raises nothing: see the report's `ok`, `summary` and `verdicts`.

    Args:
        out: An output folder, or one dataset's folder or name.
        html: Also writes this page, with figures. It shows answers, so it may not lie inside a dataset.
        clock: For coverage and the film strip: "declared", "sim", "video" or steps a second.
            Coverage is measured on the named clocks too.
        results: One or several evaluations to summarise: CSV or JSON Lines, a row per episode.
        progress: Called with the number of checks done, and their total.
    """
    several = isinstance(results, Iterable) and not isinstance(results, str | bytes)
    given: Any = results if several else [] if results is None else [results]
    files = [_path("results", each) for each in given]
    if html is not None:
        from robomme_data.auditing import page  # on use, since it brings matplotlib

        page.require_writable(_path("html", html))
    with quiet_about_demo_data():  # the report says so itself
        datasets = datasets_at(_path("out", out))
        report = Report([_opened(dataset, clock) for dataset in datasets])
        if files:
            analyses = [each.analysis for each in report.datasets if each.analysis]
            report.results = results_table(files, analyses, _CONFIDENCE)
        checks = [
            (own, kind, check)
            for dataset, own in zip(datasets, report.datasets, strict=True)
            for kind, check in _checks(dataset, own.analysis, clock)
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
        if html is not None:
            page.write_page(report, _path("html", html), clock)
    return report


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise UsageError(f"{name} must be a path, not {value!r}")
    return Path(value).expanduser()


def _opened(dataset: Dataset, clock: Clock) -> DatasetReport:
    """Its report, still without verdicts."""
    info, analysis = (dataset.answers or dataset.folders[0]).info, None
    resolve_clock(clock, info.rates)
    if dataset.answers:
        frames = dataset.current(POLICY)
        analysis = AnalysisReader(dataset.answers, frames.path if frames else None)
        _ = analysis.episodes, analysis.segments, analysis.specs  # damage is one error, not one per check
    return DatasetReport(info, [folder.path for folder in dataset.folders], analysis)


def _checks(dataset: Dataset, analysis: AnalysisReader | None, clock: Clock) -> Iterator[tuple[str, _Check]]:
    yield "sibling folders", partial(check_siblings, dataset=dataset)
    if analysis:
        yield "task spec", partial(check_specs, analysis=analysis)
    scanned = [folder for folder in dataset.folders if folder.kind != ANALYSIS]
    for folder in scanned:
        yield "leak scan", partial(check_leaks, folder=folder, analysis=analysis)
    if not scanned:
        yield _skipped("leak scan", "no policy folder of these episodes is beside the analysis folder")
    of_answers: dict[str, Callable[..., None]] = {
        "pixels against labels": check_cue_colors,
        "balance": check_balance,
        "shortcuts": check_shortcuts,
        "timeline": check_timeline,
        "coverage": partial(check_coverage, clock=clock),
        "guessing": check_guessing,
    }
    for kind, check in of_answers.items():
        if analysis:
            yield kind, partial(check, analysis=analysis)
        else:
            yield _skipped(kind, "no analysis folder of these episodes is beside the policy folder")


def _skipped(kind: str, reason: str) -> tuple[str, _Check]:
    return kind, lambda report: report.add(kind, Outcome.SKIPPED, reason)
