"""The result of an audit: three conclusions for each task, a verdict for each check, and their tables."""

import json
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.core.wording import format_count
from robomme_data.storage.manifest import DatasetInfo

MAX_PROBLEMS_PER_VERDICT = 5
# The verdict of a check that a damaged file has stopped starts with these words.
COULD_NOT_RUN = "could not run"


class CheckOutcome(str, Enum):
    """How a check ended. Each member equals its text, such as "pass".

    Attributes:
        PASSED: The check found no fault, and could have detected one.
        FAILED: The check found a fault, or a damaged file stopped it.
        UNDECIDED: The check found no fault, but could have missed one.
        SKIPPED: The dataset lacks something that the check needs.
        INFO: The check gives a measurement, and no judgement.
        name: The member's name, such as "FAILED".
        value: The text that a report prints, such as "FAIL".
    """

    PASSED = "pass"
    FAILED = "FAIL"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"
    INFO = "info"


# The summary counts these outcomes, in this order.
_SUMMARY_WORDS = {
    CheckOutcome.FAILED: "failed",
    CheckOutcome.PASSED: "passed",
    CheckOutcome.UNDECIDED: "undecided",
    CheckOutcome.SKIPPED: "skipped",
}


@dataclass(frozen=True)
class Verdict:
    """The result of one check.

    Attributes:
        kind: The kind of check, such as "balance".
        outcome: An enum member that equals "pass", "FAIL", "undecided", "skipped" or "info".
        detail: The reason for the outcome. It may have several lines.
        subject: What was checked, such as "cue orders", if the kind has several checks.
    """

    kind: str
    outcome: CheckOutcome
    detail: str
    subject: str = ""

    @property
    def check(self) -> str:
        """The check's full name, such as "balance: cue orders"."""
        return f"{self.kind}: {self.subject}" if self.subject else self.kind


@dataclass(frozen=True)
class Conclusion:
    """The audit's reply to one question about a task.

    Attributes:
        result: "yes", "no" or "undecided".
        reason: One short sentence that says why.
    """

    result: Literal["yes", "no", "undecided"]
    reason: str


@dataclass(frozen=True)
class TaskConclusions:
    """The three conclusions about one task.

    Attributes:
        dataset: The name of the task's dataset.
        task: The task's name. Without an analysis folder it is unknown, and this is the dataset's name.
        needs_memory: Whether the answer is hidden from every camera when the policy has to decide.
        sees_cue: Whether every sampler in `history` contains the cue when the policy needs it.
        has_shortcut: Whether something other than the cue predicts the answer.
        sees_cue_by_sampler: A `Conclusion` for each sampler, by its text. Without `history`, these are the
            default samplers.
    """

    dataset: str
    task: str
    needs_memory: Conclusion
    sees_cue: Conclusion
    has_shortcut: Conclusion
    sees_cue_by_sampler: dict[str, Conclusion] = field(default_factory=dict)


@dataclass
class DatasetReport:
    """The verdicts on one dataset, and the numbers behind them.

    Attributes:
        info: The dataset's name, episodes and clocks.
        folders: The paths of the dataset's folders.
        analysis: The reader of its analysis folder, or None if it has none.
        verdicts: A `Verdict` for each check.
        tables: The DataFrames behind the verdicts, by name, such as "balance" and "coverage".
    """

    info: DatasetInfo
    folders: list[Path]
    analysis: AnalysisReader | None
    verdicts: list[Verdict] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The dataset's name, with its number of episodes and whether it is synthetic."""
        synthetic = ", synthetic" if self.info.synthetic else ""
        return f"{self.info.name} ({format_count(len(self.info.episodes), 'episode')}{synthetic})"

    def add(self, kind: str, outcome: CheckOutcome, *lines: str, subject: str = "") -> None:
        """Add a verdict whose detail is these lines. Checks call this."""
        self.verdicts.append(Verdict(kind, outcome, "\n".join(lines), subject))


@dataclass
class Report:
    """The result of `audit`.

    Attributes:
        datasets: A `DatasetReport` for each dataset.
        tasks: A table with a row for each task: its recalls, longest gap, coverage, smallest samplers,
            chance rate and worst verdicts.
        conclusions: A `TaskConclusions` for each task.
        other_failures: The failed verdicts that are not the reason of a conclusion, such as a leak, a stale
            folder or a wrong task spec. Among several datasets, each verdict's subject names its dataset.
    """

    datasets: list[DatasetReport]
    tasks: pd.DataFrame = field(default_factory=pd.DataFrame)
    conclusions: list[TaskConclusions] = field(default_factory=list)
    other_failures: list[Verdict] = field(default_factory=list)

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdicts on all datasets, in order."""
        return [verdict for dataset in self.datasets for verdict in dataset.verdicts]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return self._count(CheckOutcome.FAILED) == 0

    @property
    def cautions(self) -> list[str]:
        """A warning for each dataset on which most checks were skipped. A skipped check cannot fail."""
        cautions = []
        for dataset in self.datasets:
            kinds = {verdict.kind for verdict in dataset.verdicts}
            kinds_that_ran = {
                verdict.kind for verdict in dataset.verdicts if verdict.outcome is not CheckOutcome.SKIPPED
            }
            skipped = len(kinds - kinds_that_ran)
            if skipped > len(kinds) / 2:
                cautions.append(
                    f"Most checks of {dataset.info.name} were skipped ({skipped} of {len(kinds)})."
                )
        return cautions

    @property
    def summary(self) -> str:
        """The cautions, and then how many checks failed, passed, were undecided and were skipped."""
        counts = []
        for outcome, word in _SUMMARY_WORDS.items():
            if count := self._count(outcome):
                counts.append(f"{count} {word}")
        result = "No check failed" if self.ok else "The audit failed"
        cautions = self.cautions
        if len(cautions) > 1:
            cautions = [f"Most checks were skipped in {len(cautions)} of {len(self.datasets)} datasets."]
        return " ".join([*cautions, f"{result}: {', '.join(counts)}."])

    def as_json(self) -> dict[str, Any]:
        """Return the report as JSON values, which `audit --json` prints."""
        return {
            "summary": self.summary,
            "ok": self.ok,
            "other_failures": [_verdict_as_json(verdict) for verdict in self.other_failures],
            "conclusions": [asdict(conclusions) for conclusions in self.conclusions],
            "tasks": _table_as_json(self.tasks),
            "datasets": [_dataset_as_json(dataset) for dataset in self.datasets],
        }

    def _count(self, outcome: CheckOutcome) -> int:
        return sum(verdict.outcome is outcome for verdict in self.verdicts)


def _verdict_as_json(verdict: Verdict) -> dict[str, str]:
    return {"check": verdict.check, "outcome": verdict.outcome.value.lower(), "detail": verdict.detail}


def _dataset_as_json(dataset: DatasetReport) -> dict[str, Any]:
    return {
        "name": dataset.info.name,
        "episodes": len(dataset.info.episodes),
        "synthetic": dataset.info.synthetic,
        "folders": [str(folder) for folder in dataset.folders],
        "checks": [_verdict_as_json(verdict) for verdict in dataset.verdicts],
        "tables": {name: _table_as_json(table) for name, table in dataset.tables.items()},
    }


def _table_as_json(table: pd.DataFrame) -> Any:
    # pandas writes null for NaN, which JSON does not have.
    return json.loads(table.to_json(orient="records", double_precision=15))
