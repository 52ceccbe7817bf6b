"""The work on one episode, as a value that any executor can run."""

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

from robomme_data.core import columns
from robomme_data.core.episode import Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import ENCODING_VERSION
from robomme_data.core.media.frames import ImageCodec
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.pipeline.conversion.workspace import (
    LabelReceipt,
    Receipt,
    ShardReceipt,
    VideoReceipt,
    Workspace,
)
from robomme_data.sources.source import Episode, Survey
from robomme_data.storage.formats.arrow import Stamp, restamp_shard
from robomme_data.storage.formats.encoding import ShardOutput, VideoOutputs, batch_rows, write_episode
from robomme_data.storage.formats.target import VideoSpan


class DigestedTrajectory:
    """Read each part of `trajectory` once and in order, in batches of any size, then ask for `digests`."""

    def __init__(self, recorded: Trajectory) -> None:
        self._hashes: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self.trajectory = replace(
            recorded,
            tables=partial(self._tables, recorded.tables),
            frames={
                camera: replace(series, read=partial(self._rows, columns.image(camera), series.read))
                for camera, series in recorded.frames.items()
            },
            extras={column: partial(self._rows, column, read) for column, read in recorded.extras.items()},
        )

    def digests(self) -> dict[str, str]:
        """By column, for the parts that were read."""
        return {column: content.hexdigest() for column, content in self._hashes.items()}

    def _tables(self, read: Callable[[], Tables]) -> Tables:
        tables = read()
        self._add(columns.STATE, tables.state)
        self._add(columns.ACTION, tables.action)
        self._add(columns.IS_VIDEO_DEMO, tables.is_video_demo)
        return tables

    def _rows(self, column: str, read: Callable[[int, int], Any], start: int, stop: int) -> Any:
        rows = read(start, stop)
        for part in [rows] if isinstance(rows, np.ndarray) else rows:
            self._add(column, part)
        return rows

    def _add(self, column: str, content: Any) -> None:
        is_array = isinstance(content, np.ndarray)
        self._hashes[column].update(np.ascontiguousarray(content) if is_array else bytes(content))


_OnRows = Callable[[int], object]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """Reads one episode, and leaves its receipt true of the source as it is now."""

    workspace: Workspace
    key: str
    survey: Survey
    features: Schema

    @property
    def images(self) -> int:
        return self.survey.recording.length * len(self.features.cameras)

    @property
    def progress_file(self) -> Path:
        """Its size is the number of rows done. A file serves every executor, even across machines."""
        return self.workspace.scratch / f"{self.key}.{type(self).__name__}.progress"

    def count_images_done(self) -> int:
        try:
            return self.progress_file.stat().st_size * len(self.features.cameras)
        except OSError:
            return 0

    def is_under_way(self) -> bool:
        return self.progress_file.exists() and self.count_images_done() < self.images

    def __call__(self) -> tuple[Problem, ...]:
        """The episode's faults. An exception means that the conversion as a whole cannot go on."""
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
    def _work(self, episode: Episode, on_rows: _OnRows) -> Receipt | None: ...

    def _read_labels(self, episode: Episode) -> LabelReceipt | None:
        if episode.step_labels is None:
            return None
        try:
            labels, segments = episode.step_labels()
        except DataError as error:
            return LabelReceipt(problems=error.problems)
        file = self.workspace.stage_bytes(json.dumps(labels).encode())
        return LabelReceipt(file=file, names=tuple(labels), segments=tuple(segments))

    def _require_unchanged_source(self) -> None:
        for file, surveyed in zip(self.survey.location.files, self.survey.file_states, strict=True):
            # Nobody else writes to a copy.
            if not (file.copy or (surveyed and (state := file.state) and state.is_unwritten_since(surveyed))):
                advice = "Run the command again once it is complete."
                raise DataError(Problem(file.path, "changed during the conversion", advice=advice))


@dataclass(frozen=True, kw_only=True)
class RecheckJob(Job):
    """Renews the receipt of an episode whose file was touched, provided that its content is the same."""

    earlier: Receipt

    def _work(self, episode: Episode, on_rows: _OnRows) -> Receipt | None:
        source, expected = DigestedTrajectory(episode.trajectory), self.earlier.source_digests
        parts = {columns.image(camera): series.read for camera, series in source.trajectory.frames.items()}
        reads = [read for column, read in {**parts, **source.trajectory.extras}.items() if column in expected]
        source.trajectory.tables()
        for rows in batch_rows(self.features, self.survey.recording.length):
            for read in reads:
                read(rows.start, rows.stop)
            on_rows(rows.stop)
        if source.digests() != expected:
            return None
        renewed = {"source_state": self.survey.state, "labels": self._read_labels(episode)}
        return self.earlier.model_copy(update=renewed)


@dataclass(frozen=True, kw_only=True)
class EncodeJob(Job):
    """Encodes whichever of shard and videos an episode lacks."""

    swapped: bool
    stamp: Stamp
    image_codec: ImageCodec | None  # None where no shard is needed
    video: VideoSettings
    video_spans: frozenset[VideoSpan]  # empty where no video is needed
    earlier: Receipt | None

    def _work(self, episode: Episode, on_rows: _OnRows) -> Receipt:
        source = DigestedTrajectory(episode.trajectory)
        tables = source.trajectory.tables()
        shard_path = self.workspace.temporary()
        starts = {_video_starts(tables)[span] for span in self.video_spans}
        video_paths = {
            start: {camera: self.workspace.temporary() for camera in self.features.camera_names}
            for start in starts
        }
        shard = ShardOutput(shard_path, self.stamp, self.image_codec) if self.image_codec else None
        videos = VideoOutputs(video_paths, self.video) if video_paths else None
        try:
            return self._encode(episode, source, tables, shard, videos, on_rows)
        finally:
            shard_path.unlink(missing_ok=True)
            for paths in video_paths.values():
                for path in paths.values():
                    path.unlink(missing_ok=True)

    def _encode(
        self,
        episode: Episode,
        source: DigestedTrajectory,
        tables: Tables,
        shard: ShardOutput | None,
        videos: VideoOutputs | None,
        on_rows: _OnRows,
    ) -> Receipt:
        workspace, earlier = self.workspace, self.earlier
        summary = write_episode(
            source.trajectory,
            tables,
            self.features,
            source=self.survey.location.file,
            swapped=self.swapped,
            shard=shard,
            videos=videos,
            on_rows=on_rows,
        )
        shard_receipt, video_receipt = (earlier.shard, earlier.videos) if earlier else (None, None)
        if shard:
            file = workspace.stage_file(shard.path)
            shard_receipt = ShardReceipt(file=file, image_codec=shard.image_codec, stamp=shard.stamp)
        if videos:
            staged = {
                start: {camera: workspace.stage_file(path) for camera, path in paths.items()}
                for start, paths in videos.paths.items()
            }
            video_receipt = VideoReceipt(
                files={
                    span: staged[start] for span, start in _video_starts(tables).items() if start in staged
                },
                histograms=workspace.stage_array(summary.histograms),
                settings=videos.settings,
            )
        return Receipt(
            encoding=ENCODING_VERSION,
            source_state=self.survey.state,
            source_digests=(earlier.source_digests if earlier else {}) | source.digests(),
            state=workspace.stage_array(tables.state),
            action=workspace.stage_array(tables.action),
            execution_start=tables.execution_start,
            frame_kinds=dict(summary.kinds),
            labels=self._read_labels(episode),
            shard=shard_receipt,
            videos=video_receipt,
        )


def _video_starts(tables: Tables) -> dict[VideoSpan, int]:
    """Return the first step of each span. Without a video demonstration, one video serves for both."""
    return {"episode": 0, "execution": tables.execution_start}


def restamp(workspace: Workspace, key: str, receipt: Receipt, shard: Path, stamp: Stamp) -> Receipt:
    """Give an encoded shard another episode number or instruction."""
    assert receipt.shard
    temporary = workspace.temporary()
    restamp_shard(shard, temporary, stamp)
    file = workspace.stage_file(temporary)
    receipt = receipt.model_copy(
        update={"shard": receipt.shard.model_copy(update={"file": file, "stamp": stamp})}
    )
    workspace.write_receipt(key, receipt)
    return receipt
