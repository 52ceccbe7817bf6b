"""The targets for LeRobot v3.0 and v2.1. Each episode has one Parquet file, and one MP4 for each camera.

LeRobot's own writer joins episodes into long videos. We do not, because LeRobot up to 0.6.1 finds frames
by a float32 time, which misses frames after 1,024 s. The rows are those of the execution, and
`storage/video_demos.py` says where a video demonstration goes.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.statistics import STATISTIC_NAMES
from robomme_data.storage import kinds
from robomme_data.storage.cards.facts import Column, FolderDescription, Table
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats import lerobot_metadata
from robomme_data.storage.formats.arrays import read_parquet
from robomme_data.storage.formats.demo_table import DEMO_TABLE_FILE, build_demo_table
from robomme_data.storage.formats.lerobot_tables import ColumnValues, LeRobotTables, drop_video_demos
from robomme_data.storage.formats.safe_statistics import build_widened_file
from robomme_data.storage.formats.target import (
    CHUNK_SIZE,
    ROW_COLUMNS,
    EncodedDataset,
    FolderFiles,
    RowTarget,
    TargetRefusal,
    VideoSpan,
)
from robomme_data.storage.formats.video_store import VideoStore
from robomme_data.storage.store import Store

LEROBOT_INFO = "meta/info.json"

_EXACT_SECONDS = 1024  # After this time, a float32 timestamp is coarser than LeRobot's tolerance.

_Dataset = TypeVar("_Dataset", bound=EncodedDataset)


class LeRobotTarget(RowTarget[_Dataset]):
    """What both versions of LeRobot have in common. A trainer's preset is a subclass of one version.

    Attributes:
        data_path: The template of an episode's table, as `meta/info.json` gives it.
        video_path: The template of an episode's video.
        image_keys: The column of each camera that the trainer knows by another name.
        vector_names: The dimensions of the state and the action, if the trainer needs a fixed order. Those
            that a robot lacks are zero.
    """

    needs = "videos"
    entry_points = (LEROBOT_INFO,)
    video_span: ClassVar[VideoSpan]
    data_path: ClassVar[str]
    video_path: ClassVar[str]
    image_keys: ClassVar[Mapping[str, str]] = {}
    vector_names: ClassVar[tuple[str, ...] | None] = None

    @abstractmethod
    def make_meta_files(self, tables: LeRobotTables) -> FolderFiles:
        """Yield the files that are neither an episode's table nor its videos."""

    def make_more_columns(self, dataset: _Dataset, episode: int) -> ColumnValues:
        """Return a trainer's own columns, with a value for every step, also of a video demonstration."""
        return {}

    def name_image_key(self, camera: str) -> str:
        """Return the name of a camera's column in this folder."""
        return self.image_keys.get(camera, columns.image(camera))

    def files(self, dataset: _Dataset) -> FolderFiles:
        tables = LeRobotTables(self, dataset)
        for index, episode in enumerate(dataset.episodes):
            yield self.name_table_file(index), tables.build_data_file(index)
            for camera, video in episode.videos[self.video_span].items():
                yield self.name_frames_file(index, camera), video
        yield from self.make_meta_files(tables)

    def describe(self, dataset: _Dataset) -> FolderDescription:
        recorded = dataset.info.features
        info = drop_video_demos(dataset.info).model_copy(update={"features": self.stored_schema(recorded)})
        all_columns = [*ROW_COLUMNS, Column("index", "integer"), Column("task_index", "integer")]
        table = Table("default", "data/chunk-*/*.parquet", all_columns)
        template_facts = {
            "image_columns": {camera: self.name_image_key(camera) for camera in recorded.camera_names},
            "demo_steps": dataset.info.rows - info.rows,
            **self.describe_loading(recorded),
        }
        return FolderDescription(info, dataset.specs, [table], template_facts=template_facts)

    def find_refusals(self, schema: Schema, video: VideoSettings) -> Iterator[TargetRefusal]:
        for camera in schema.cameras:
            if not video.can_encode(camera):
                cause = f"{video.codec} cannot encode frames of {camera.width}x{camera.height}"
                advice = "Leave it out with --cameras, or choose another --video-codec."
                yield TargetRefusal(cause, camera.name, advice)

    def list_early_notices(self, schema: Schema, clock: Fraction, max_rows: int) -> Iterator[str]:
        fps = max(1, round(clock))
        if fps != clock:
            yield f"LeRobot takes a whole number of frames a second, so {clock} is labelled {fps} there."
        seconds = max_rows / fps
        if seconds > _EXACT_SECONDS:
            yield (
                f"at {fps} fps an episode lasts {seconds:,.0f} s, and past {_EXACT_SECONDS:,} s "
                "LeRobot up to 0.6.1 may refuse its times. Pass a higher --fps, or give it tolerance_s=1e-3."
            )

    def name_table_file(self, episode: int) -> str:
        return self.data_path.format(**_compute_path_numbers(episode))

    def name_frames_file(self, episode: int, camera: str) -> str:
        return self.video_path.format(video_key=self.name_image_key(camera), **_compute_path_numbers(episode))

    def read_table(self, path: Path) -> pa.Table:
        return read_parquet(path)

    def open_store(self, folder: Folder) -> Store:
        return VideoStore(self, folder)

    def stored_schema(self, recorded: Schema) -> Schema:
        if self.vector_names is None:
            return recorded
        return replace(recorded, state_names=self.vector_names, action_names=self.vector_names)

    def arrange_tables(self, tables: Tables, recorded: Schema) -> Tables:
        if self.vector_names is None:
            return tables
        state = _reorder_dimensions(tables.state, recorded.state_names, self.vector_names)
        action = _reorder_dimensions(tables.action, recorded.action_names, self.vector_names)
        return replace(tables, state=state, action=action)


class LeRobotV30Target(LeRobotTarget[EncodedDataset]):
    """The folder in LeRobot's v3.0 format."""

    kind = kinds.LEROBOT
    purpose = "for LeRobot"
    contents = "Parquet and video, in LeRobot's v3.0 format"
    hub_tag = "v3.0"
    video_span = "episode"  # Each episode's `from_timestamp` says where in the video its rows start.
    # LeRobot's merge tool assumes these default templates, whatever `meta/info.json` says.
    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def make_meta_files(self, tables: LeRobotTables) -> FolderFiles:
        yield "meta/episodes/chunk-000/file-000.parquet", lerobot_metadata.build_episodes_parquet(tables)
        yield "meta/tasks.parquet", lerobot_metadata.build_tasks_parquet(tables.info.tasks)
        if any(tables.execution_starts):
            yield DEMO_TABLE_FILE, build_demo_table(episode.load_tables() for episode in tables.episodes)
        yield "meta/stats.json", lerobot_metadata.encode_json(tables.compute_dataset_statistics())
        yield from build_widened_file("meta/stats", tables.vector_statistics, STATISTIC_NAMES)
        info = lerobot_metadata.build_info_json(tables, data_files_size_in_mb=100, video_files_size_in_mb=200)
        yield LEROBOT_INFO, info


class LeRobotV21Target(LeRobotTarget[_Dataset]):
    """The folder in LeRobot's v2.1 format, whose metadata is in JSON lines."""

    kind = "lerobot-v21"
    purpose = "for LeRobot up to 0.3"
    contents = "Parquet and video, in LeRobot's v2.1 format"
    hub_tag = "v2.1"
    video_span = "execution"  # Some readers of v2.1 pair frame k with row k, whatever the timestamp says.
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def make_meta_files(self, tables: LeRobotTables) -> FolderFiles:
        yield "meta/tasks.jsonl", lerobot_metadata.build_tasks_jsonl(tables.info.tasks)
        yield "meta/episodes.jsonl", lerobot_metadata.build_episodes_jsonl(tables)
        yield "meta/episodes_stats.jsonl", lerobot_metadata.build_episode_statistics_jsonl(tables)
        yield from build_widened_file(
            "meta/episodes_stats", tables.vector_statistics, lerobot_metadata.V21_STATISTICS
        )
        total_videos = len(tables.episodes) * len(tables.schema.cameras)
        total_chunks = math.ceil(len(tables.episodes) / CHUNK_SIZE)
        yield (
            LEROBOT_INFO,
            lerobot_metadata.build_info_json(tables, total_videos=total_videos, total_chunks=total_chunks),
        )

    def list_final_notices(self, dataset: _Dataset) -> Iterator[str]:
        if any(episode.execution_start for episode in dataset.info.episodes):
            yield (
                f"{dataset.info.name}: folders in LeRobot's v2.1 format hold only the execution, without the "
                "video demonstrations. To train with those as history, load the Arrow or the v3.0 folder."
            )


def _compute_path_numbers(episode: int) -> dict[str, int]:
    """Return the fields of both versions' path templates. Episode 1002 is file 2 of chunk 1."""
    chunk, file = divmod(episode, CHUNK_SIZE)
    return {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": episode}


def _reorder_dimensions(
    rows: NDArray[np.float32], old_names: Sequence[str], new_names: Sequence[str]
) -> NDArray[np.float32]:
    """Return `rows` with the dimensions `new_names`. Those that are not among `old_names` are zero."""
    reordered = np.zeros((len(rows), len(new_names)), np.float32)
    reordered[:, [new_names.index(name) for name in old_names]] = rows
    return reordered
