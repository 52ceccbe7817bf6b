"""Running every check that applies to the datasets of a folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from robomme_data.answers.analysis import Analysis
from robomme_data.answers.requirements import NotApplicableError, quiet_about_demo_data
from robomme_data.answers.results import results_table
from robomme_data.auditing import answer_checks, memory_checks
from robomme_data.auditing.report import DatasetReport, Outcome, Report
from robomme_data.auditing.siblings import answers_among, check_siblings, datasets_at
from robomme_data.auditing.spec_check import check_specs
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.processes import Progress, no_progress
from robomme_data.dataset.dataset import Dataset, Folder
from robomme_data.errors import DataError, DatasetNotFoundError
from robomme_data.kinds import ANALYSIS, POLICY

_CONFIDENCE = 0.95

_Check = tuple[str, DatasetReport, Callable[[], None]]


def audit(
    path: Path,
    *,
    clock: Clock = "declared",
    results: Sequence[Path] = (),
    progress: Progress = no_progress,
) -> Report:
    """Audit every dataset in an output folder, or one that is given by a folder of it or by its name.

    Coverage is measured on each named clock and on `clock`. `results` are evaluations to summarise.
    """
    with quiet_about_demo_data():  # the report says so itself
        report, checks = Report([]), list[_Check]()
        for folders in datasets_at(path):
            info = (answers_among(folders) or folders[0]).info
            resolve_clock(clock, info.rates)
            dataset = DatasetReport(info, [folder.path for folder in folders], _analysis(folders))
            report.datasets.append(dataset)
            checks += _checks(dataset, folders, clock)
        if results:
            analyses = [dataset.analysis for dataset in report.datasets if dataset.analysis]
            report.results = results_table(results, analyses, _CONFIDENCE)
        progress(0, len(checks))
        for done, (name, dataset, check) in enumerate(checks, 1):
            try:
                check()
            except (NotApplicableError, DatasetNotFoundError) as error:
                dataset.add(name, Outcome.SKIPPED, error.problems[0].cause)
            except DataError as error:
                dataset.add(name, Outcome.FAILED, f"could not run: {error}")
            progress(done, len(checks))
    return report


def _analysis(folders: list[Folder]) -> Analysis | None:
    answers = answers_among(folders)
    if answers is None:
        return None
    pixels = Dataset(folders).current(POLICY)
    analysis = Analysis(answers, pixels.path if pixels else None)
    _ = analysis.episodes, analysis.segments, analysis.specs  # damage here is one error, not one a check
    return analysis


def _checks(report: DatasetReport, folders: list[Folder], clock: Clock) -> Iterator[_Check]:
    analysis = report.analysis
    yield "sibling folders", report, partial(check_siblings, report, folders)
    if analysis:
        yield "task spec", report, partial(check_specs, report, analysis)
    scanned = [folder for folder in folders if folder.kind != ANALYSIS]
    for folder in scanned:
        yield "leak scan", report, partial(answer_checks.check_leaks, report, folder, analysis)
    if not scanned:
        yield _skipped(
            "leak scan", report, "no policy folder of these episodes is beside the analysis folder"
        )
    checks: dict[str, Callable[[DatasetReport, Analysis], None]] = {
        "pixels against labels": answer_checks.check_pixels,
        "balance": answer_checks.check_balance,
        "shortcuts": answer_checks.check_shortcuts,
        "timeline": memory_checks.check_timeline,
        "coverage": partial(memory_checks.check_coverage, clock=clock),
        "guessing": memory_checks.check_guessing,
    }
    for name, check in checks.items():
        if analysis:
            yield name, report, partial(check, report, analysis)
        else:
            yield _skipped(name, report, "no analysis folder of these episodes is beside the policy folder")


def _skipped(name: str, report: DatasetReport, reason: str) -> _Check:
    return name, report, partial(report.add, name, Outcome.SKIPPED, reason)
