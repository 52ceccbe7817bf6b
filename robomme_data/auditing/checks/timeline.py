"""The timeline check, which reports how long the episodes are, and how long a cue must be remembered.

It never fails. The *gap* of a recall is the number of steps from the end of its cue to its first recall step.
"""

from collections.abc import Mapping
from fractions import Fraction

import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.auditing.wording import format_range, format_rates


def check_timeline(report: DatasetReport, task: AuditedTask) -> None:
    """Add the range of the task's lengths and gaps, in frames and in seconds on each clock."""
    table = task.select_rows(build_timeline_table(task.analysis))
    report.tables["timeline"] = table
    lines = [f"episodes: {_describe_duration(table, 'length', report.info.rates)}"]
    if "gap_frames" in table and table["gap_frames"].notna().any():
        lines.append(f"cue to recall: {_describe_duration(table, 'gap', report.info.rates)}")
    report.add("timeline", CheckOutcome.INFO, *lines)


def _describe_duration(table: pd.DataFrame, quantity: str, rates: Mapping[str, Fraction]) -> str:
    """Return a text such as "2,899-2,942 frames; 193-196 s at 15 Hz, 97-98 s at 30 Hz"."""
    # Clocks with the same rate are mentioned once.
    clock_by_rate = {rate: clock for clock, rate in rates.items()}
    seconds = [
        f"{format_range(table[f'{quantity}_seconds_{clock}'])} s at {format_rates([rate])}"
        for rate, clock in clock_by_rate.items()
    ]
    return f"{format_range(table[f'{quantity}_frames'])} frames; {', '.join(seconds)}"


def build_timeline_table(analysis: AnalysisReader) -> pd.DataFrame:
    """Return the table of `Analysis.timeline`. It has the gap's columns only if a spec has recall rules."""
    table = analysis.episodes[["episode_index", "captures"]].rename(columns={"captures": "length_frames"})
    has_recall_rules = any(spec.recalls for spec in analysis.specs.values())
    if has_recall_rules:
        table["gap_frames"] = _find_longest_gaps(analysis)
    _add_seconds(table, "length", analysis.info.rates)
    if has_recall_rules:
        _add_seconds(table, "gap", analysis.info.rates)
    return table


def _find_longest_gaps(analysis: AnalysisReader) -> pd.Series:
    recalls = analysis.recalls
    gaps = recalls["use_start"] - recalls["cue_stop"]
    longest = gaps.groupby(recalls["episode_index"]).max()
    if len(longest) < len(analysis.episodes):
        # An episode without a recall gets a null, which an int64 column cannot hold.
        return longest.astype("Int64")
    return longest


def _add_seconds(table: pd.DataFrame, quantity: str, rates: Mapping[str, Fraction]) -> None:
    for clock, rate in rates.items():
        table[f"{quantity}_seconds_{clock}"] = table[f"{quantity}_frames"].astype(float) / float(rate)
