"""Whether the answer can be had without memory, and whether the labels are true. These checks can fail."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from robomme_data.answers import balance, color_check, shortcuts
from robomme_data.answers.analysis import Analysis
from robomme_data.answers.answers import read_answers, spelled
from robomme_data.answers.parts import WHOLE
from robomme_data.answers.requirements import MIN_SCENES, not_applicable, too_few_scenes
from robomme_data.auditing.leak_scan import is_policy_folder, scan_policy_folder
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.wording import counted, number_ranges
from robomme_data.dataset.dataset import Folder

_BALANCE_ALPHA, _FAULTY_ACCURACY = 0.001, 0.5
_MIN_POWER = 0.5  # a weaker test would miss that fault more often than not
_PIXEL_EPISODES = 100
_PROBLEMS_SHOWN = 5


def check_leaks(report: DatasetReport, folder: Folder, analysis: Analysis | None) -> None:
    name = folder.path.name
    if not is_policy_folder(folder):
        report.add("leak scan", Outcome.SKIPPED, f"{name} holds labels on purpose")
    elif problems := scan_policy_folder(folder, analysis):
        more = [f"and {len(problems) - _PROBLEMS_SHOWN:,} more"] if len(problems) > _PROBLEMS_SHOWN else []
        report.add("leak scan", Outcome.FAILED, *map(str, problems[:_PROBLEMS_SHOWN]), *more)
    elif analysis:
        report.add(
            "leak scan", Outcome.PASSED, f"{name}: no answer field, annotation text or source path found"
        )
    else:
        unknown = "its annotation texts and source paths are unknown without the analysis folder"
        report.add("leak scan", Outcome.UNDECIDED, f"{name}: no answer field found;", unknown)


def check_balance(report: DatasetReport, analysis: Analysis) -> None:
    table = report.tables["balance"] = analysis.balance(_BALANCE_ALPHA, accuracy=_FAULTY_ACCURACY)
    if table.empty:
        raise not_applicable(analysis, "the items have too many orders to count")
    answers = read_answers(analysis)
    if answers.left_out:
        report.add(
            "labels",
            Outcome.INFO,
            f"no usable answer, so left out: episode {number_ranges(answers.left_out)}",
        )
    for row in table.itertuples():
        check = f"balance: {row.test}"
        if not row.dof:
            report.add(
                check, Outcome.UNDECIDED, "one layout or one order occurs, so there is nothing to compare"
            )
            continue
        figures = f"chi-square {row.statistic:.2f} (critical {row.critical:.3f}), p={row.p_permutation:.2g}"
        if row.p_permutation <= _BALANCE_ALPHA:
            guess = f"a guess gets {row.best_guess:.0%} right ({row.best_guess_by_chance:.0%} by chance)"
            report.add(check, Outcome.FAILED, f"detected at n={row.n}: {figures};", guess)
        elif row.n < MIN_SCENES:
            report.add(check, Outcome.UNDECIDED, too_few_scenes(row.n))
        elif row.power < _MIN_POWER:
            fault = f"a fault that makes a guess right {row.power_accuracy:.0%} of the time"
            weakness = f"power {row.power:.0%} at n={row.n} is too low against {fault};"
            report.add(check, Outcome.UNDECIDED, weakness, figures)
        else:
            report.add(check, Outcome.PASSED, f"not detected at n={row.n}: {figures}, power {row.power:.0%}")
    for test in balance.left_out_tests(answers.spec):
        report.add(f"balance: {test}", Outcome.SKIPPED, "the items have too many orders to count")


def check_shortcuts(report: DatasetReport, analysis: Analysis) -> None:
    """A clue passes only where it does so for both answers."""
    table = report.tables["shortcuts"] = analysis.shortcuts()
    for clue, rows in table.groupby("clue", sort=False):
        check, unsettled = f"shortcut: {clue}", rows[rows["outcome"] != shortcuts.NOT_DETECTED]
        if rows["detected"].any():
            report.add(check, Outcome.FAILED, *map(_detection, rows[rows["detected"]].itertuples()))
        elif len(unsettled):
            first = unsettled.iloc[0]
            target = f"{first.target}: " if len(unsettled) < len(rows) else ""
            outcome = Outcome.SKIPPED if first.outcome == shortcuts.SKIPPED else Outcome.UNDECIDED
            report.add(check, outcome, target + first.finding.removeprefix(f"{first.outcome}: "))
        else:
            accuracies = ", ".join(f"{row.target} {row.accuracy:.0%}" for row in rows.itertuples())
            report.add(check, Outcome.PASSED, f"not detected at n={rows['n'].min()}; held out: {accuracies}")


def _detection(row: Any) -> str:
    part = "" if row.part == WHOLE else f"{row.part} is "
    return (
        f"{row.target} {row.finding}: {part}right in {row.part_accuracy:.0%} of held-out episodes (the most "
        f"common answer: {row.part_majority_accuracy:.0%}), corrected p={row.p_corrected:.2g}"
    )


def check_pixels(report: DatasetReport, analysis: Analysis) -> None:
    check = "pixels against labels"
    table = report.tables["cue_pixels"] = color_check.cue_pixel_table(analysis, None, _PIXEL_EPISODES)
    cameras, tried = color_check.cameras_that_see(table), table["episode_index"].nunique()
    if not cameras:
        report.add(check, Outcome.UNDECIDED, "no camera shows readable tiles that vanish where the cue ends")
        return
    readings = color_check.readings_of(table, cameras[0])
    wrong = readings[readings["verdict"] != color_check.AGREES]
    findings = list(color_check.exchange_findings(readings, analysis.info)) or list(_disagreement(wrong))
    agreed = f"the tiles agree with the label in {len(readings) - len(wrong)} of {counted(tried, 'episode')}"
    unread = f" ({tried - len(readings)} unreadable)" if len(readings) < tried else ""
    outcome = Outcome.FAILED if len(wrong) else Outcome.PASSED
    report.add(check, outcome, *findings, agreed + unread, *_sightings(analysis, readings, cameras, table))


def _disagreement(wrong: pd.DataFrame) -> Iterator[str]:
    for row in wrong.head(_PROBLEMS_SHOWN).itertuples():
        seen = spelled(row.seen) if row.seen else "swapped colours"
        yield f"episode {row.episode_index} shows {seen}, and is labelled {spelled(row.label)}"


def _sightings(
    analysis: Analysis, readings: pd.DataFrame, cameras: Sequence[str], table: pd.DataFrame
) -> Iterator[str]:
    annotated = analysis.episodes["cue_stop"][readings["episode_index"]].to_numpy()
    elsewhere = readings["episode_index"][readings["shutter_frame"].to_numpy() != annotated]
    agreement = (
        f"not as annotated in episode {number_ranges(elsewhere)}" if len(elsewhere) else "as annotated"
    )
    yield f"the shutter closes at frame {number_ranges(readings['shutter_frame'])}, {agreement}"
    others = [camera for camera in table["camera"].unique() if camera not in cameras]
    yield f"seen by {', '.join(cameras)}" + (f"; not readable in {', '.join(others)}" if others else "")
