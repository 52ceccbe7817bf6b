"""Comparing the analysis folder with the labels that the source holds now."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.writer import AnalysisTables, LabelledEpisode, json_texts
from robomme_data.auditing.analysis import Analysis
from robomme_data.core.annotations import Annotations, StepLabels
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import number_ranges
from robomme_data.sources.source import Location, Survey

_STEPS_FILE = "steps.parquet"
# These follow from the path or the spec, and the rest of a row from the source's labels.
_NOT_LABELS = {
    "source_file",
    "task_name",
    "suite",
    "slot_order",
    "cue_start",
    "cue_stop",
    "recall_start",
    "phase",
}
_ADVICE = "Convert again to update it."


def label_problems(analysis: Analysis, surveys: Sequence[Survey | None]) -> Iterator[Problem]:
    """Seeds, scene fields and segments. The tables are made again, and compared value by value."""
    episodes = [_labelled(survey) for survey in surveys]
    files = dict(AnalysisTables(analysis.info, episodes).files({}))
    # A layout that labels each step has no segments of its own: they follow from those labels.
    with_segments = [
        index for index, each in enumerate(surveys) if each and not each.provenance.has_step_labels
    ]
    for name, compared in (
        ("episodes.parquet", [index for index, each in enumerate(surveys) if each]),
        ("segments.parquet", with_segments),
    ):
        path = analysis.folder.file(name)
        stored, expected = _by_column(path.read_bytes()), _by_column(files[name])
        for column in sorted((stored.keys() | expected.keys()) - _NOT_LABELS):
            ours, theirs = stored.get(column, {}), expected.get(column, {})
            if wrong := [index for index in compared if ours.get(index) != theirs.get(index)]:
                yield Problem(
                    path, f"differs from the source in episode {number_ranges(wrong)}", column, _ADVICE
                )


def _labelled(survey: Survey | None) -> LabelledEpisode:
    if survey is None:
        return LabelledEpisode(None, "", 0, "", None, Annotations(), dict, ())
    return LabelledEpisode(
        survey.location.number, "", survey.provenance.captures, "", None, survey.annotations, dict, ()
    )


def _by_column(parquet: Any) -> dict[str, dict[int, list[str]]]:
    """Each column's values by episode, as JSON, in which NaN equals NaN."""
    table = pq.ParquetFile(pa.BufferReader(parquet)).read(use_threads=False).to_pydict()
    found: dict[str, dict[int, list[str]]] = {}
    for column, values in table.items():
        for episode, value in zip(table["episode_index"], values, strict=True):
            if value is not None:
                found.setdefault(column, {}).setdefault(episode, []).append(json.dumps(value, sort_keys=True))
    return found


def _has_any(values: list[Any]) -> bool:
    return any(value is not None for value in values)


def _is_stored(expected: list[Any], stored: list[Any]) -> bool:
    """A label whose type differs between episodes is stored as JSON texts."""
    if not _has_any(expected):
        return not stored
    return json.dumps(stored, default=str) == json.dumps(expected, default=str) or stored == json_texts(
        expected
    )


@dataclass(frozen=True)
class StepLabelTask:
    """Compares one episode's step labels, which only a read through the episode gives."""

    folder: Path
    index: int
    location: Location

    def __call__(self) -> tuple[int, list[Problem]]:
        expected: StepLabels = {}
        # Labels that cannot be read were left out by --skip-bad.
        with suppress(DataError), self.location.open() as episode:
            expected = episode.step_labels()[0] if episode.step_labels else {}
        stored = self._stored()
        cause = f"differs from the source in episode {self.index}"
        return 0, [
            Problem(self.folder / _STEPS_FILE, cause, name, _ADVICE)
            for name in sorted(stored.keys() | expected.keys())
            if not _is_stored(expected.get(name, []), stored.get(name, []))
        ]

    def _stored(self) -> StepLabels:
        with suppress(OSError, pa.ArrowException), (self.folder / _STEPS_FILE).open("rb") as file:
            rows = pq.ParquetFile(file).read_row_group(self.index, use_threads=False)
            labels = rows.drop_columns(["episode_index", "frame_index"]).to_pydict()
            return {name: values for name, values in labels.items() if _has_any(values)}
        return {}
