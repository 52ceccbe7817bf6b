"""The episode to show: its rows from any folder that has some, and its labels from the analysis folder."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import whole_number
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.loading.selection import chosen_episodes
from robomme_data.pipeline.targets import TARGETS
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.finding import locate
from robomme_data.storage.formats.lerobot import LeRobotV21
from robomme_data.storage.formats.target import RowTarget
from robomme_data.storage.kinds import POLICY, PRESETS

_DECODED_AT_ONCE = 32


@dataclass(frozen=True)
class Recall:
    name: str
    cue: range
    use: range


@dataclass(frozen=True)
class Labels:
    segments: Sequence[Segment] = ()
    recalls: Sequence[Recall] = ()
    answers: dict[str, str] = field(default_factory=dict)
    spec: TaskSpec | None = None


class ShownEpisode:
    def __init__(self, source: str | os.PathLike[str], episode: int) -> None:
        # As a path, `user/name` is not looked for on the Hub.
        is_path = isinstance(source, str) and source != Path(source).name
        self.folder = locate(Path(source) if is_path else source, *POLICY, *PRESETS)
        info, target = self.folder.info, TARGETS[self.folder.kind]
        assert isinstance(target, RowTarget)
        (self.index,) = chosen_episodes(whole_number("episode", episode, minimum=0), len(info.episodes))
        self.title = f"{info.name}, episode {self.index}"
        self.info = info.episodes[self.index]
        # A preset may rearrange the state.
        self.features = target.features(info.features) if isinstance(target, LeRobotV21) else info.features
        self.store = target.store(self.folder)
        self.tables = self.store.tables(self.index)
        analysis = _analysis_beside(self.folder)
        self.has_analysis = analysis is not None
        self.labels = _labels(analysis, self.index) if analysis else Labels()

    def frames(
        self, camera: str, steps: Sequence[int], size: tuple[int, int] | None = None
    ) -> Iterator[Pixels]:
        """At rising steps, as recorded or fitted to a height and width."""
        recorded = next(each.shape for each in self.features.cameras if each.name == camera)
        for first in range(0, len(steps), _DECODED_AT_ONCE):
            some = steps[first : first + _DECODED_AT_ONCE]
            frames = list(np.empty((len(some), *(size or recorded[:2]), 3), np.uint8))
            self.store.decode(self.index, camera, some, frames, scaled=size is not None)
            yield from frames

    def within(self, spans: Iterable[range]) -> NDArray[np.bool_]:
        """For each step, whether one of the spans has it."""
        inside = np.zeros(self.info.length, bool)
        for span in spans:
            inside[span.start : span.stop] = True
        return inside


def _analysis_beside(folder: Folder) -> Analysis | None:
    answers = Dataset.around(folder).answers
    if answers is None:
        return None
    if not answers.manifest.finished:
        warnings.warn(f"{answers.path} is unfinished, so no subtasks or answers are shown.", stacklevel=4)
        return None
    folder.require_same_recordings(answers)
    return Analysis(answers)


def _labels(analysis: Analysis, episode: int) -> Labels:
    def rows(table: pd.DataFrame) -> list[Any]:
        return list(table[table["episode_index"] == episode].itertuples())

    return Labels(
        [Segment(int(row.start), int(row.stop), row.text) for row in rows(analysis.segments)],
        [
            Recall(
                f"recall {number}" + ("" if pd.isna(row.answer) else f" ({row.answer})"),
                range(row.cue_start, row.cue_stop),
                range(row.use_start, row.use_stop),
            )
            for number, row in enumerate(rows(analysis.recalls), 1)
        ],
        {row.name: _spelled(row.kind, row.value) for row in rows(analysis.answers)},
        analysis.specs.get(analysis.episodes["task_name"][episode]),
    )


def _spelled(kind: str, value: Any) -> str:
    if kind == "point":
        return "row {}, column {}".format(*value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
