"""Define the jobs, which each do the work on one episode. They pickle, so any executor can run them."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION, Checksum
from robomme_data.core.media.frames import ImageCodec
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.pipeline.conversion.receipts import EpisodeReceipt, LabelReceipt, ShardReceipt, VideoReceipt
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.sources.source import SourceEpisode, Survey
from robomme_data.storage.formats.arrow import Stamp
from robomme_data.storage.formats.encoding import ShardOutput, VideoOutputs, split_into_batches, write_episode
from robomme_data.storage.formats.target import VideoSpan

# A job calls this with the number of rows that it has done.
_ReportRows = Callable[[int], object]


class DigestingReader:
    """A wrapper around a trajectory that takes a digest of each column while the column is read.

    Read each column of `trajectory` once and in order. The size of the batches does not change a digest.
    """

    def __init__(self, source: Trajectory) -> None:
        self._hashes: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        frames = {
            camera: replace(series, read=partial(self._read_rows, columns.image(camera), series.read))
            for camera, series in source.frames.items()
        }
        extras = {column: partial(self._read_rows, column, read) for column, read in source.extras.items()}
        tables = partial(self._read_tables, source.tables)
        self.trajectory = replace(source, tables=tables, frames=frames, extras=extras)

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each column that was read."""
        return {column: hasher.hexdigest() for column, hasher in self._hashes.items()}

    def _read_tables(self, read: Callable[[], Tables]) -> Tables:
        tables = read()
        self._add(columns.STATE, tables.state)
        self._add(columns.ACTION, tables.action)
        self._add(columns.IS_VIDEO_DEMO, tables.is_video_demo)
        return tables

    def _read_rows(self, column: str, read: Callable[[int, int], Any], start: int, stop: int) -> Any:
        rows = read(start, stop)
        if isinstance(rows, np.ndarray):
            self._add(column, rows)
        else:
            for row in rows:
                self._add(column, row)
        return rows

    def _add(self, column: str, content: Any) -> None:
        buffer: Any = np.ascontiguousarray(content) if isinstance(content, np.ndarray) else bytes(content)
        self._hashes[column].update(buffer)


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """Work that reads one episode and writes its receipt.

    Attributes:
        key: The name of the episode's receipt.
        schema: The dataset's columns.
    """

    workspace: Workspace
    key: str
    survey: Survey
    schema: Schema

    @property
    def images(self) -> int:
        """The number of images in the episode."""
        return self.survey.recording.length * len(self.schema.cameras)

    @property
    def progress_file(self) -> Path:
        """A file whose size is the number of rows done. A file works with every executor and machine."""
        return self.workspace.scratch / f"{self.key}.{type(self).__name__}.progress"

    def count_images_done(self) -> int:
        """Return how many images the job has done, wherever it runs."""
        try:
            return self.progress_file.stat().st_size * len(self.schema.cameras)
        except OSError:
            return 0

    def is_under_way(self) -> bool:
        """Return whether the job has started and not finished."""
        return self.progress_file.exists() and self.count_images_done() < self.images

    def __call__(self) -> tuple[Problem, ...]:
        """Do the work, and return the episode's problems. An exception stops the whole conversion."""
        try:
            with self.survey.location.open() as episode:
                self._require_unchanged_source()
                with self.progress_file.open("wb", buffering=0) as progress:
                    receipt = self._work(episode, progress.truncate)
            self._require_unchanged_source()
        except DataError as error:
            self.progress_file.unlink(missing_ok=True)
            return error.problems
        if receipt:
            self.workspace.write_receipt(self.key, receipt)
        return ()

    @abstractmethod
    def _work(self, episode: SourceEpisode, report_rows: _ReportRows) -> EpisodeReceipt | None:
        """Return the episode's new receipt, or None to leave the old one."""

    def _stage_labels(self, episode: SourceEpisode) -> LabelReceipt | None:
        if episode.step_labels is None:
            return None
        try:
            labels, segments = episode.step_labels()
        except DataError as error:
            return LabelReceipt(problems=error.problems)
        file = self.workspace.stage_bytes(json.dumps(labels).encode())
        return LabelReceipt(file=file, names=tuple(labels), segments=tuple(segments))

    def _require_unchanged_source(self) -> None:
        for file, surveyed_state in zip(self.survey.location.files, self.survey.file_states, strict=True):
            if file.copy:  # We unpacked or downloaded this file, so nobody else writes to it.
                continue
            state = file.state
            if not (state and surveyed_state and state.is_unwritten_since(surveyed_state)):
                advice = "Run the command again once it is complete."
                raise DataError(Problem(file.path, "changed during the conversion", advice=advice))


@dataclass(frozen=True, kw_only=True)
class RecheckJob(Job):
    """A job for an episode whose file has a new date. It renews the receipt if the content is the same."""

    earlier: EpisodeReceipt

    def _work(self, episode: SourceEpisode, report_rows: _ReportRows) -> EpisodeReceipt | None:
        reader = DigestingReader(episode.trajectory)
        trajectory = reader.trajectory
        expected = self.earlier.source_digests
        image_reads = {columns.image(camera): series.read for camera, series in trajectory.frames.items()}
        reads = [read for column, read in {**image_reads, **trajectory.extras}.items() if column in expected]

        trajectory.tables()
        for rows in split_into_batches(self.schema, self.survey.recording.length):
            for read in reads:
                read(rows.start, rows.stop)
            report_rows(rows.stop)
        if reader.digests != expected:
            return None
        renewed = {"source_state": self.survey.state, "labels": self._stage_labels(episode)}
        return self.earlier.model_copy(update=renewed)


@dataclass(frozen=True, kw_only=True)
class EncodeJob(Job):
    """A job that encodes an episode's shard, its videos, or both.

    Attributes:
        image_codec: The codec of the shard, or None if no shard is needed.
        video_spans: The videos to encode for each camera. It is empty if none is needed.
        earlier: A receipt that is still valid. It provides the files that this job does not encode.
    """

    stamp: Stamp
    image_codec: ImageCodec | None
    video: VideoSettings
    video_spans: frozenset[VideoSpan]
    earlier: EpisodeReceipt | None

    def _work(self, episode: SourceEpisode, report_rows: _ReportRows) -> EpisodeReceipt:
        reader = DigestingReader(episode.trajectory)
        tables = reader.trajectory.tables()
        shard = self._prepare_shard()
        videos = self._prepare_videos(tables)
        try:
            summary = write_episode(
                reader.trajectory,
                tables,
                self.schema,
                source=self.survey.location.file,
                swapped=self.survey.color.order == "bgr",
                shard=shard,
                videos=videos,
                on_rows=report_rows,
            )
        except DataError:
            _delete_outputs(shard, videos)  # Many bad episodes could otherwise fill the disk.
            raise
        earlier_digests = self.earlier.source_digests if self.earlier else {}
        return EpisodeReceipt(
            encoding=ENCODING_VERSION,
            source_state=self.survey.state,
            source_digests=earlier_digests | reader.digests,
            state=self.workspace.stage_array(tables.state),
            action=self.workspace.stage_array(tables.action),
            execution_start=tables.execution_start,
            frame_kinds=dict(summary.kinds),
            labels=self._stage_labels(episode),
            shard=self._stage_shard(shard),
            videos=self._stage_videos(videos, tables, summary.histograms),
        )

    def _prepare_shard(self) -> ShardOutput | None:
        if self.image_codec is None:
            return None
        return ShardOutput(self.workspace.make_temporary_path(), self.stamp, self.image_codec)

    def _prepare_videos(self, tables: Tables) -> VideoOutputs | None:
        if not self.video_spans:
            return None
        first_steps = _find_first_steps(tables)
        paths = {}
        for first_step in {first_steps[span] for span in self.video_spans}:
            cameras = self.schema.camera_names
            paths[first_step] = {camera: self.workspace.make_temporary_path() for camera in cameras}
        return VideoOutputs(paths, self.video)

    def _stage_shard(self, shard: ShardOutput | None) -> ShardReceipt | None:
        if shard is None:
            return self.earlier.shard if self.earlier else None
        file = self.workspace.stage_file(shard.path)
        return ShardReceipt(file=file, image_codec=shard.image_codec, stamp=shard.stamp)

    def _stage_videos(
        self, videos: VideoOutputs | None, tables: Tables, histograms: NDArray[Any]
    ) -> VideoReceipt | None:
        if videos is None:
            return self.earlier.videos if self.earlier else None
        staged: dict[int, dict[str, Checksum]] = {}
        for first_step, paths in videos.paths.items():
            staged[first_step] = {camera: self.workspace.stage_file(path) for camera, path in paths.items()}
        files = {span: staged[step] for span, step in _find_first_steps(tables).items() if step in staged}
        return VideoReceipt(
            files=files, histograms=self.workspace.stage_array(histograms), settings=self.video
        )


def _find_first_steps(tables: Tables) -> dict[VideoSpan, int]:
    """Return the first step of each span. Without a video demonstration, one video serves for both."""
    return {"episode": 0, "execution": tables.execution_start}


def _delete_outputs(shard: ShardOutput | None, videos: VideoOutputs | None) -> None:
    if shard:
        shard.path.unlink(missing_ok=True)
    if videos:
        for paths in videos.paths.values():
            for path in paths.values():
                path.unlink(missing_ok=True)
