"""Open the episode to show, with its labels if an analysis folder lies beside it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.core.annotations import Segment
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import as_whole_number, warn_user
from robomme_data.core.tasks.spec import TaskSpec
from robomme_data.loading.selection import choose_episodes
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.finding import locate
from robomme_data.storage.kinds import POLICY, PRESETS
from robomme_data.storage.registry import open_store

_FRAMES_DECODED_AT_ONCE = 32


@dataclass(frozen=True)
class ShownRecall:
    """One recall, with the name that the viewer gives it, such as "recall 1 (cue_order)"."""

    name: str
    cue: range
    recall_steps: range


@dataclass(frozen=True)
class ShownLabels:
    """The labels of one episode. Without an analysis folder, they are all empty."""

    segments: Sequence[Segment] = ()
    recalls: Sequence[ShownRecall] = ()
    answers: dict[str, str] = field(default_factory=dict)
    spec: TaskSpec | None = None


class ShownEpisode:
    """One episode of a policy folder or of a trainer's preset folder."""

    def __init__(self, source: str | os.PathLike[str], episode: int) -> None:
        # `locate` would look for the text "user/name" on the Hub, but it never does so for a `Path`.
        if isinstance(source, str) and source != Path(source).name:
            source = Path(source)
        self.folder = locate(source, *POLICY, *PRESETS)
        dataset = self.folder.info
        (self.index,) = choose_episodes(as_whole_number("episode", episode, minimum=0), len(dataset.episodes))
        self.title = f"{dataset.name}, episode {self.index}"
        self.info = dataset.episodes[self.index]
        self.store = open_store(self.folder)
        self.tables = self.store.tables(self.index)
        analysis = _open_analysis(self.folder)
        self.has_analysis = analysis is not None
        self.labels = ShownLabels() if analysis is None else _read_labels(analysis, self.index)

    def read_frames(
        self, camera: str, steps: Sequence[int], size: tuple[int, int] | None = None
    ) -> Iterator[Pixels]:
        """Yield the frames at these steps, as recorded or resized to a height and a width."""
        for first in range(0, len(steps), _FRAMES_DECODED_AT_ONCE):
            batch = steps[first : first + _FRAMES_DECODED_AT_ONCE]
            yield from self.store.frames(self.index, camera, batch, size)


def _open_analysis(folder: Folder) -> AnalysisReader | None:
    """Open the analysis folder that lies beside `folder`, if there is a finished one."""
    analysis_folder = Dataset.find_around(folder).answers
    if analysis_folder is None:
        return None
    if not analysis_folder.manifest.finished:
        warn_user(f"{analysis_folder.path} is unfinished, so no subtasks or answers are shown.")
        return None
    folder.require_same_recordings(analysis_folder)
    return AnalysisReader(analysis_folder)


def _read_labels(analysis: AnalysisReader, episode: int) -> ShownLabels:
    def select_rows(table: pd.DataFrame) -> list[Any]:
        return list(table[table["episode_index"] == episode].itertuples())

    segments = [Segment(int(row.start), int(row.stop), row.text) for row in select_rows(analysis.segments)]
    recalls = []
    for number, row in enumerate(select_rows(analysis.recalls), 1):
        name = f"recall {number}" if pd.isna(row.answer) else f"recall {number} ({row.answer})"
        recalls.append(
            ShownRecall(name, range(row.cue_start, row.cue_stop), range(row.use_start, row.use_stop))
        )
    answers = {row.name: _format_answer(row.kind, row.value) for row in select_rows(analysis.answers)}
    task_name = analysis.episodes["task_name"][episode]
    return ShownLabels(segments, recalls, answers, analysis.specs.get(task_name))


def _format_answer(kind: str, value: Any) -> str:
    if kind == "point":
        row, column = value
        return f"row {row}, column {column}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value)
