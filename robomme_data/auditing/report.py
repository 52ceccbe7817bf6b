"""What an audit found."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.core.wording import counted
from robomme_data.storage.manifest import DatasetInfo

PROBLEMS_SHOWN = 5  # in one verdict


class Outcome(str, Enum):
    PASSED = "pass"
    FAILED = "FAIL"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"
    INFO = "info"


@dataclass(frozen=True)
class Verdict:
    """The result of one check."""

    kind: str  # such as "balance"
    outcome: Outcome
    detail: str  # may have several lines
    subject: str = ""  # where a kind has several checks, such as "cue orders"

    @property
    def check(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind


@dataclass
class DatasetReport:
    """The verdicts on one dataset, and the numbers behind them."""

    info: DatasetInfo
    folders: list[Path]
    analysis: AnalysisReader | None
    verdicts: list[Verdict] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def title(self) -> str:
        synthetic = ", synthetic" if self.info.synthetic else ""
        return f"{self.info.name} ({counted(len(self.info.episodes), 'episode')}{synthetic})"

    @property
    def mostly_skipped(self) -> str:
        """A sentence where more than half of the kinds of check did not run, else empty."""
        ran = defaultdict[str, bool](bool)
        for verdict in self.verdicts:
            ran[verdict.kind] |= verdict.outcome is not Outcome.SKIPPED
        skipped = len(ran) - sum(ran.values())
        sentence = f"Most checks of {self.info.name} were skipped ({skipped} of {len(ran)})."
        return sentence if 2 * skipped > len(ran) else ""

    def add(self, kind: str, outcome: Outcome, *lines: str, subject: str = "") -> None:
        self.verdicts.append(Verdict(kind, outcome, "\n".join(lines), subject))


@dataclass
class Report:
    """What `audit` returns."""

    datasets: list[DatasetReport]
    tasks: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row per task of each dataset

    @property
    def verdicts(self) -> list[Verdict]:
        """Those of every dataset, in order."""
        return [verdict for dataset in self.datasets for verdict in dataset.verdicts]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return not self._count(Outcome.FAILED)

    @property
    def cautions(self) -> list[str]:
        """To be read before the verdicts, since a check that did not run cannot fail."""
        return [dataset.mostly_skipped for dataset in self.datasets if dataset.mostly_skipped]

    @property
    def summary(self) -> str:
        """The cautions, then how many checks failed, passed, were undecided and were skipped."""
        words = {
            Outcome.FAILED: "failed",
            Outcome.PASSED: "passed",
            Outcome.UNDECIDED: "undecided",
            Outcome.SKIPPED: "skipped",
        }
        counts = ", ".join(f"{count} {word}" for kind, word in words.items() if (count := self._count(kind)))
        return " ".join(
            [*self.cautions, f"{'No check failed' if self.ok else 'The audit failed'}: {counts}."]
        )

    def as_json(self) -> dict[str, Any]:
        """What `audit --json` prints."""
        datasets = [
            {
                "name": dataset.info.name,
                "episodes": len(dataset.info.episodes),
                "synthetic": dataset.info.synthetic,
                "folders": list(map(str, dataset.folders)),
                "checks": [
                    {"check": each.check, "outcome": each.outcome.value.lower(), "detail": each.detail}
                    for each in dataset.verdicts
                ],
                "tables": {name: _records(table) for name, table in dataset.tables.items()},
            }
            for dataset in self.datasets
        ]
        return {"summary": self.summary, "ok": self.ok, "tasks": _records(self.tasks), "datasets": datasets}

    def _count(self, outcome: Outcome) -> int:
        return sum(verdict.outcome is outcome for verdict in self.verdicts)


def shown_rows(table: pd.DataFrame) -> list[list[str]]:
    """The headings, then the rows, rounded for reading. Empty columns are left out."""
    table = table.dropna(axis="columns", how="all")
    return [list(table.columns), *([_shown(cell) for cell in row] for row in table.itertuples(index=False))]


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return "" if pd.isna(cell) else f"{cell:.1f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return "" if cell is None else str(cell)


def _records(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records", double_precision=15))  # with null for NaN
