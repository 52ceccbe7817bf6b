"""The columns of a LeRobot folder, and their statistics."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.statistics import Statistics, compute_exact_statistics, compute_image_statistics
from robomme_data.storage.formats.arrays import encode_parquet, record_batch, to_number_array, to_text_array
from robomme_data.storage.formats.safe_statistics import SafeStatistics
from robomme_data.storage.formats.target import EncodedDataset
from robomme_data.storage.manifest import DatasetInfo

ColumnValues = dict[str, NDArray[Any]]  # The keys are column names. A column of text is an array of objects.


class TableLayout(Protocol):
    """How a version of LeRobot, or a trainer's preset, names and arranges its files and columns.

    `LeRobotTarget` defines these members, and describes them.
    """

    hub_tag: ClassVar[str | None]
    data_path: ClassVar[str]
    video_path: ClassVar[str]

    def stored_schema(self, recorded: Schema) -> Schema:
        """Return the columns as the folder stores them."""

    def arrange_tables(self, tables: Tables, recorded: Schema) -> Tables:
        """Return the state and the action in the order of `stored_schema`."""

    def make_more_columns(self, dataset: Any, episode: int) -> ColumnValues:
        """Return a trainer's own columns, with a value for every step."""

    def name_image_key(self, camera: str) -> str:
        """Return the name of a camera's column."""


def is_text(values: NDArray[Any]) -> bool:
    """Return whether one of the `ColumnValues` is a column of text."""
    return values.dtype.hasobject


def drop_video_demos(info: DatasetInfo) -> DatasetInfo:
    """Return the dataset's facts as LeRobot sees them: each episode starts where its execution starts."""
    episodes = tuple(
        replace(episode, length=episode.length - episode.execution_start, execution_start=0)
        for episode in info.episodes
    )
    return info.model_copy(update={"episodes": episodes})


class LeRobotTables:
    """The rows of one LeRobot folder. They are built one episode at a time, to save memory.

    Attributes:
        target: The version of LeRobot, or the trainer's preset.
        info: The dataset's facts, without the video demonstrations.
        schema: The columns as the folder stores them.
        episodes: The encoded episodes.
        video: The settings with which the videos were encoded.
        execution_starts: For each episode, the step that its first row holds.
        first_rows: For each episode, the `index` of its first row. The last entry is the number of rows.
    """

    def __init__(self, target: TableLayout, dataset: EncodedDataset) -> None:
        self.target = target
        self.info = drop_video_demos(dataset.info)
        self.schema = target.stored_schema(dataset.info.features)
        self.episodes = dataset.episodes
        self.video = dataset.video
        self.execution_starts = [episode.execution_start for episode in dataset.info.episodes]
        self.first_rows = list(accumulate((episode.length for episode in self.info.episodes), initial=0))
        self._dataset = dataset
        self._task_indices = {instruction: index for index, instruction in enumerate(self.info.tasks)}

    def build_columns(self, episode: int) -> ColumnValues:
        """Return all columns of one episode's table, in the order in which they are stored."""
        tables = self.target.arrange_tables(self.episodes[episode].load_execution(), self.info.features)
        values: ColumnValues = {columns.STATE: tables.state, columns.ACTION: tables.action}
        for name, all_steps in self.target.make_more_columns(self._dataset, episode).items():
            values[name] = all_steps[self.execution_starts[episode] :]
        if self.schema.has_video_demo:
            values[columns.IS_VIDEO_DEMO] = tables.is_video_demo

        frame_indices = np.arange(len(tables), dtype=np.int64)
        instruction = self.info.episodes[episode].task
        values[columns.TIMESTAMP] = tables.timestamps(self.info.fps)
        values[columns.FRAME_INDEX] = frame_indices
        values[columns.EPISODE_INDEX] = np.full_like(frame_indices, episode)
        values["index"] = frame_indices + self.first_rows[episode]
        values["task_index"] = np.full_like(frame_indices, self._task_indices[instruction])
        return values

    def build_data_file(self, episode: int) -> bytes:
        """Return the Parquet file of one episode."""
        arrays = {}
        for name, values in self.build_columns(episode).items():
            arrays[name] = to_text_array(values.tolist()) if is_text(values) else to_number_array(values)
        return encode_parquet([pa.Table.from_batches([record_batch(arrays)])])

    def compute_dataset_statistics(self) -> dict[str, Statistics]:
        """Return each column's statistics. Those of the state and the action are safe to divide by."""
        safe = {column: statistics.safe for column, statistics in self.vector_statistics.items()}
        return self._exact_dataset_statistics | safe

    def compute_episode_statistics(self, episode: int) -> dict[str, Statistics]:
        """Return each column's statistics for one episode. Pooled, they give `compute_dataset_statistics`."""
        statistics = self._measure(range(episode, episode + 1))
        for column, of_dataset in self.vector_statistics.items():
            statistics[column] = of_dataset.widen_episode(statistics[column])
        return statistics

    @cached_property
    def vector_statistics(self) -> dict[str, SafeStatistics]:
        """The exact and the safe statistics of the state and the action, over the whole dataset."""
        recorded_names = {*self.info.features.state_names, *self.info.features.action_names}
        padding = {*self.schema.state_names, *self.schema.action_names} - recorded_names
        exact = self._exact_dataset_statistics
        return {
            columns.STATE: SafeStatistics.of(self.schema.state_names, exact[columns.STATE], padding),
            columns.ACTION: SafeStatistics.of(
                self.schema.action_names,
                exact[columns.ACTION],
                padding,
                is_delta=self.schema.has_delta_actions,
            ),
        }

    @cached_property
    def _exact_dataset_statistics(self) -> dict[str, Statistics]:
        return self._measure(range(len(self.episodes)))

    def _measure(self, episodes: range) -> dict[str, Statistics]:
        """Measure the numeric columns over all their rows, and the cameras over the sampled frames."""
        statistics = {
            name: compute_exact_statistics(values) for name, values in self._join_numbers(episodes).items()
        }

        histograms = np.zeros((len(self.schema.cameras), 3, 256), np.int64)
        for episode in episodes:
            histograms += self.episodes[episode].load_histograms()
        for camera, counts in zip(self.schema.cameras, histograms, strict=True):
            pixels_per_frame = camera.height * camera.width
            statistics[self.target.name_image_key(camera.name)] = compute_image_statistics(
                counts, pixels_per_frame
            )
        return statistics

    def _join_numbers(self, episodes: range) -> ColumnValues:
        """Join the episodes' numeric columns. Filling arrays takes half the memory of `np.concatenate`."""
        first_row = self.first_rows[episodes.start]
        row_count = self.first_rows[episodes.stop] - first_row
        joined: ColumnValues = {}
        for episode in episodes:
            start = self.first_rows[episode] - first_row
            for name, values in self.build_columns(episode).items():
                if is_text(values):
                    continue
                if name not in joined:
                    joined[name] = np.empty((row_count, *values.shape[1:]), values.dtype)
                joined[name][start : start + len(values)] = values
        return joined
