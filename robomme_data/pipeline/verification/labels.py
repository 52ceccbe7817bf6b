"""Compare the analysis folder with the annotations that the source holds now."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.answers.writer import AnalysisTables, LabelledEpisode, encode_as_json_texts
from robomme_data.auditing.analysis import Analysis
from robomme_data.core.annotations import Annotations, StepLabels
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import format_ranges
from robomme_data.pipeline.verification.checks import CheckTally
from robomme_data.sources.files import File
from robomme_data.sources.source import Location, Survey

_STEPS_FILE = "steps.parquet"
# These columns come from the source's path or from the task spec, so they are not compared.
_DERIVED_COLUMNS = {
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

_ValuesByEpisode = dict[int, list[str]]


def compare_episode_labels(analysis: Analysis, surveys: Sequence[Survey | None]) -> Iterator[Problem]:
    """Yield a problem for each column of scene seeds, scene fields or segments that differs from the source.

    The tables are built again from `surveys`, which has the source of each episode, or None if it has none.
    """
    episodes = [_label_episode(survey) for survey in surveys]
    rebuilt_files = dict(AnalysisTables(analysis.info, episodes).files({}))
    matched = {index: survey for index, survey in enumerate(surveys) if survey}
    # If a source labels each step, its segments follow from those labels, which `StepLabelCheck` compares.
    with_segments = [index for index, survey in matched.items() if not survey.provenance.has_step_labels]

    for name, compared in {"episodes.parquet": list(matched), "segments.parquet": with_segments}.items():
        yield from _compare_table(analysis.folder.file(name), rebuilt_files[name], compared)


def _label_episode(survey: Survey | None) -> LabelledEpisode:
    """Return what the table writer needs of an episode. The fields for `_DERIVED_COLUMNS` are left empty."""
    return LabelledEpisode(
        source_episode=survey.location.number if survey else None,
        source_file="",
        captures=survey.provenance.captures if survey else 0,
        task_name="",
        spec=None,
        annotations=survey.annotations if survey else Annotations(),
        read_step_labels=dict,
        step_label_names=(),
    )


def _compare_table(path: Path, rebuilt_file: Any, episodes: Sequence[int]) -> Iterator[Problem]:
    stored_columns = _read_columns(path.read_bytes())
    rebuilt_columns = _read_columns(rebuilt_file)
    for column in sorted((stored_columns.keys() | rebuilt_columns.keys()) - _DERIVED_COLUMNS):
        stored = stored_columns.get(column, {})
        rebuilt = rebuilt_columns.get(column, {})
        wrong = [episode for episode in episodes if stored.get(episode) != rebuilt.get(episode)]
        if wrong:
            yield Problem(path, f"differs from the source in episode {format_ranges(wrong)}", column, _ADVICE)


def _read_columns(parquet: bytes) -> dict[str, _ValuesByEpisode]:
    """Return each column's values as JSON texts, because as text NaN equals NaN."""
    table = pq.ParquetFile(pa.BufferReader(parquet)).read(use_threads=False).to_pydict()
    by_column: dict[str, _ValuesByEpisode] = {}
    for column, values in table.items():
        by_episode = by_column.setdefault(column, {})
        for episode, value in zip(table["episode_index"], values, strict=True):
            if value is not None:
                by_episode.setdefault(episode, []).append(json.dumps(value, sort_keys=True))
    return by_column


@dataclass(frozen=True)
class StepLabelCheck:
    """A check of one episode's labels of each step. It runs in a worker, as it reads the whole episode."""

    folder: Path
    index: int
    location: Location

    @property
    def source_files(self) -> Sequence[File]:
        return self.location.files

    def run(self) -> CheckTally:
        expected = self._read_source_labels()
        stored = self._read_stored_labels()
        problems = []
        for name in sorted(stored.keys() | expected.keys()):
            if not _is_label_equal(expected.get(name, []), stored.get(name, [])):
                cause = f"differs from the source in episode {self.index}"
                problems.append(Problem(self.folder / _STEPS_FILE, cause, name, _ADVICE))
        return CheckTally(problems)

    def _read_source_labels(self) -> StepLabels:
        # If the labels cannot be read, then `--skip-bad` left them out, and none should be stored.
        with suppress(DataError), self.location.open() as episode:
            if episode.step_labels:
                labels, _ = episode.step_labels()
                return labels
        return {}

    def _read_stored_labels(self) -> StepLabels:
        with suppress(OSError, pa.ArrowException), (self.folder / _STEPS_FILE).open("rb") as file:
            rows = pq.ParquetFile(file).read_row_group(self.index, use_threads=False)
            labels = rows.drop_columns(["episode_index", "frame_index"]).to_pydict()
            return {name: values for name, values in labels.items() if _has_any_value(values)}
        return {}


def _has_any_value(values: list[Any]) -> bool:
    return any(value is not None for value in values)


def _is_label_equal(expected: list[Any], stored: list[Any]) -> bool:
    if not _has_any_value(expected):
        return not stored
    if json.dumps(stored, default=str) == json.dumps(expected, default=str):
        return True
    # A label whose type differs between episodes is stored as JSON texts.
    return stored == encode_as_json_texts(expected)
