"""The answer stream of one data set, as `load_analysis` returns it."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.analysis.reach import coverage_table
from robomme_data.analysis.tables import PROVENANCE_FILE
from robomme_data.analysis.targets import COMPLETED, SUBGOALS, episode_labels
from robomme_data.core.annotations import Segment
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.clocks import Clock
from robomme_data.core.errors import DataError, DatasetNotFoundError, Problem
from robomme_data.core.manifest import ARROW, LEROBOT
from robomme_data.loaders.labels import EpisodeLabels
from robomme_data.loaders.locate import Folder, locate, sibling_of, unchanged_folder
from robomme_data.samplers.base import Sampler
from robomme_data.specs.spec import TaskSpec

_STEPS_FILE = "steps.parquet"
_CACHED_LABEL_STEPS = 500_000


class Analysis:
    """The answers and annotations of one data set. Nothing here may reach a policy at evaluation."""

    def __init__(self, folder: Folder, frames: str | PathLike[str] | None = None) -> None:
        self.folder = folder
        self.info = folder.info
        self._frames = frames
        self._labels = BoundedCache[EpisodeLabels](
            _CACHED_LABEL_STEPS, lambda labels: len(labels.targets["label.subtask"])
        )

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row per episode: its seed, lengths, scene fields and the landmarks that the spec defines."""
        return self._read("episodes")

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row per annotated segment, unmerged. `stop` is exclusive."""
        return self._read("segments")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row per step, for sources that label each one (RoboMME); else empty."""
        has_steps = _STEPS_FILE in self.folder.manifest.files
        return self._read("steps") if has_steps else pd.DataFrame(columns=["episode_index", "frame_index"])

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The source files, where each of their fields went, and what was skipped."""
        content: dict[str, Any] = json.loads(self.folder.file(PROVENANCE_FILE).read_bytes())
        return content

    @cached_property
    def specs(self) -> dict[str, TaskSpec]:
        """By the `task_name` of `episodes`, as they stood at conversion."""
        return {spec["name"]: TaskSpec.model_validate(spec) for spec in self.provenance["specs"]}

    @cached_property
    def policy_folder(self) -> Path:
        """The folder that holds these episodes' pixels."""
        policy = (
            locate(self._frames, ARROW, LEROBOT) if self._frames else sibling_of(self.folder, ARROW, LEROBOT)
        )
        if policy is None:
            advice = "Pass load_analysis(..., frames=FOLDER)."
            raise DatasetNotFoundError(Problem(self.folder.path, "no policy folder beside it", advice=advice))
        policy.require_same_recordings(self.folder)
        return policy.path

    def coverage(
        self, history: Sampler, *, clock: Clock = "declared", action_horizon: int = 1
    ) -> pd.DataFrame:
        """A row per episode: how much of the cue `history` holds while the policy must recall it.

        With `action_horizon`, recall begins at the first step whose action chunk reaches into it.
        """
        return coverage_table(self, history, clock, action_horizon)

    def episode_labels(self, episode: int) -> EpisodeLabels:
        """The targets that `load_windows(..., labels=self)` adds to that episode's samples."""
        return self._labels.get(episode, lambda: self._read_labels(episode))

    def _read_labels(self, episode: int) -> EpisodeLabels:
        rows = self.segments[self.segments["episode_index"] == episode]
        segments = [
            Segment(int(row.start), int(row.stop), row.text, None if pd.isna(row.phase) else row.phase)
            for row in rows.itertuples()
        ]
        step_labels = {}
        if _STEPS_FILE in self.folder.manifest.files:
            with self.folder.file(_STEPS_FILE).open("rb") as file:
                steps = pq.ParquetFile(file, pre_buffer=False)
                names = [name for name in (*SUBGOALS, COMPLETED) if name in steps.schema_arrow.names]
                step_labels = steps.read_row_group(episode, names, use_threads=False).to_pydict()
        seed = self.episodes["seed"][episode]
        length = self.info.episodes[episode].length
        return episode_labels(length, segments, step_labels, None if pd.isna(seed) else int(seed))

    def _read(self, name: str) -> pd.DataFrame:
        path = self.folder.file(f"{name}.parquet")
        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error
        return pd.DataFrame({name: _series(table[name]) for name in table.column_names})

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.folder.path, self.folder.manifest.fingerprint, self._frames)

    def __repr__(self) -> str:
        return f"Analysis({str(self.folder.path)!r}, episodes={len(self.info.episodes)})"


def _reopened(path: Path, fingerprint: str, frames: str | PathLike[str] | None) -> Analysis:
    return Analysis(unchanged_folder(path, fingerprint), frames)


def _series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(), dtype=object)  # lists and dicts, not NumPy arrays
    if pa.types.is_integer(column.type) and column.null_count:
        return pd.Series(column.to_pylist(), dtype="Int64")  # as floats, large seeds would round
    return column.to_pandas(use_threads=False)
