"""Define `Comparison`, the result of `compare`, which prints, plots and saves its tables."""

import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from robomme_data.core.errors import UsageError, as_path, make_choice_error
from robomme_data.core.reports import require_replaceable, write_report
from robomme_data.evaluation.comparison.rendering import (
    render_csv,
    render_latex,
    render_markdown,
    render_text,
)
from robomme_data.evaluation.comparison.report_tables import ReportTable, make_report_tables
from robomme_data.evaluation.comparison.runs import RunResults
from robomme_data.evaluation.comparison.submission import render_submission

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT = "report"
SUBMISSION = "submission"

_SUFFIXES_BY_STYLE = {REPORT: (".md", ".tex", ".csv", ".png", ".pdf", ".svg"), SUBMISSION: (".md",)}
_PLOT_DPI = 150


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The success rates of several runs, with their intervals and the differences between the runs.

    Rates are fractions. Printing a comparison shows them in percent. The first four tables have the columns
    `success`, `low`, `high`, `episodes`, `seeds`, `tasks`, `errors`, `finished` and `score`.

    - `success`, `low`, `high`: The mean over seeds and then over tasks, with equal weights, and its interval.
      A mean is over the tasks that all runs have.
    - `episodes`, `seeds`, `tasks`: The episodes of the largest seed, and the seeds and tasks in the mean.
    - `errors`, `finished`: The infrastructure errors in all seeds, and whether the evaluation ran to its end.
    - `score`: The mean score. Tasks with different scales have no mean score.
    - `chance`, `p_chance`: The success of perfect motion without memory, if the task's spec knows it, and the
      one-sided p-value of being above it. This p-value is not corrected over tasks.
    - `difference`, `low`, `high`: `run` minus `against`, and its interval, which is not corrected over tasks.
    - `p_value`, `p_uncorrected`, `test`: The two-sided p-value with and without Holm's correction over tasks,
      and the name of the test. `mean` is a separate test.
    - `untested`: Why there is no test: a setting differs, a rate has no count, or there are only errors.
    - `paired`, `pairs`: Whether the scenes were matched, and how many.
    - `episodes_needed`: The episodes that each run needs to show the `difference` that `compare` was given,
      with 80% power after the correction, if the runs disagree as often as now. For `mean` it is the total
      over tasks. It leaves out the spread between seeds, and each episode must have a new scene.

    Attributes:
        summary: A DataFrame with a row for each `run` and `task`, and for the task `mean`. It also has
            `chance` and `p_chance`.
        suites: A DataFrame with a row for each `run` and `suite`. It also has `chance` and `p_chance`.
            RoboDojo's overall figure is the suite `mean of suites`.
        difficulties: A DataFrame with a row for each `run`, `task` (also `mean`) and `difficulty`.
        answers: A DataFrame with a row for each `run`, `task`, `answer` and `value`. A policy that always
            gives one answer succeeds in one row only.
        differences: A DataFrame with a row for each `run`, `against` and `task`, and for the `mean` over the
            tasks that both have. Its columns are `difference`, `low`, `high`, `p_value`, `p_uncorrected`,
            `test`, `untested`, `paired`, `pairs`, `tasks` and `episodes_needed`.
        notices: What was left out or joined, and what is not directly comparable.
    """

    summary: pd.DataFrame
    suites: pd.DataFrame
    difficulties: pd.DataFrame
    answers: pd.DataFrame
    differences: pd.DataFrame
    notices: list[str]
    _runs: list[RunResults]
    _confidence: float
    _difference_to_find: float

    def __repr__(self) -> str:
        return render_text(self._make_report_tables())

    def as_json(self) -> dict[str, Any]:
        """Return what `compare --json` prints: each table as a list of rows, and the notices."""
        content = {}
        for name, frame in self._frames.items():
            without_nan = frame.astype(object).where(frame.notna(), None)
            content[name] = without_nan.to_dict("records")
        content["notices"] = self.notices
        return content

    def plot(self) -> "Figure":
        """Return a matplotlib figure of each run's success in each task, with its interval."""
        from robomme_data.evaluation.comparison.plot import plot_success

        return plot_success(self.summary, self._confidence, len(self.notices))

    def save(self, file: str | os.PathLike[str], *, style: str = REPORT) -> None:
        """Write the tables or the plot to a file. Only an unchanged report of robomme-data is replaced.

        Args:
            file: Its suffix chooses the format: .md, .tex or .csv for the tables with the notices, and .png,
                .pdf or .svg for the plot. The CSV file holds all tables unrounded, and its first column names
                the table. An apostrophe precedes text that a spreadsheet would read as a formula. The LaTeX
                file is for `\\input`. It needs no package, except for names in scripts such as Chinese.
            style: "report" for those tables, or "submission" for the table of RoboMME's or RoboMME-Plus's
                leaderboard, in a .md file. That needs one finished run with all 800 test episodes, and no
                oracle. RoboMME takes three or more named seeds, and RoboMME-Plus takes one evaluation.
        """
        path = as_path("file", file)
        require_output_path(path, style)
        if style == SUBMISSION:
            write_report(path, render_submission(self._runs).encode())
        else:
            write_report(path, self._render(path.suffix.lower()))

    @property
    def _frames(self) -> dict[str, pd.DataFrame]:
        return {
            "summary": self.summary,
            "suites": self.suites,
            "difficulties": self.difficulties,
            "answers": self.answers,
            "differences": self.differences,
        }

    def _make_report_tables(self) -> list[ReportTable]:
        return list(make_report_tables(self._frames, self._confidence, self._difference_to_find))

    def _render(self, suffix: str) -> bytes:
        if suffix == ".md":
            return render_markdown(self._make_report_tables(), self.notices).encode()
        if suffix == ".tex":
            return render_latex(self._make_report_tables(), self.notices).encode()
        if suffix == ".csv":
            return render_csv(self._frames, self.notices).encode()

        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The font may lack a user's characters.
            self.plot().savefig(content, format=suffix.removeprefix("."), dpi=_PLOT_DPI)
        return content.getvalue()


def require_output_path(path: Path, style: str = REPORT) -> None:
    """Raise an error if `Comparison.save` has no format for this path, or may not replace the file."""
    if style not in (REPORT, SUBMISSION):
        raise make_choice_error("style", style, _SUFFIXES_BY_STYLE)
    suffixes = _SUFFIXES_BY_STYLE[style]
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path} must end in {' or '.join(suffixes)}")
    require_replaceable(path)
