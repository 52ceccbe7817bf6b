"""The map step: the work on one episode, as a value that any executor can run."""

import json
from dataclasses import dataclass
from pathlib import Path

from robomme_data.conversion.workspace import LabelReceipt, Receipt, ShardReceipt, VideoReceipt, Workspace
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Features
from robomme_data.media.frames import ImageCodec
from robomme_data.media.video_settings import VideoSettings
from robomme_data.sources.episode import Episode, Location
from robomme_data.sources.layouts import open_episode
from robomme_data.sources.survey import file_state
from robomme_data.writers.episode import ShardTarget, VideoTargets, write_episode
from robomme_data.writers.shard import Stamp, restamp_shard


@dataclass(frozen=True)
class EncodeJob:
    """Encodes whichever of shard and videos an episode lacks, and writes its receipt."""

    workspace: Workspace
    key: str
    location: Location
    file_state: tuple[int, int]
    length: int
    features: Features
    exchanged: bool
    stamp: Stamp
    image_codec: ImageCodec | None  # None where no shard is needed
    video: VideoSettings | None
    earlier: Receipt | None
    threads: int = 1

    @property
    def images(self) -> int:
        return self.length * len(self.features.cameras)

    @property
    def progress_file(self) -> Path:
        """Its size is the number of rows done. A file serves every executor, even across machines."""
        return self.workspace.scratch / f"{self.key}.progress"

    def images_done(self) -> int:
        try:
            return self.progress_file.stat().st_size * len(self.features.cameras)
        except OSError:
            return 0

    def is_under_way(self) -> bool:
        return self.progress_file.exists() and self.images_done() < self.images

    def __call__(self) -> tuple[Problem, ...]:
        """The episode's faults. An exception means that the conversion as a whole cannot go on."""
        shard = (
            ShardTarget(self.workspace.temporary(), self.stamp, self.image_codec)
            if self.image_codec
            else None
        )
        video_paths = {camera: self.workspace.temporary() for camera in self.features.camera_names}
        videos = VideoTargets(video_paths, self.video) if self.video else None
        try:
            with open_episode(self.location) as episode:
                self._require_unchanged_source()
                receipt = self._encode(episode, shard, videos)
            self._require_unchanged_source()
            self.workspace.write_receipt(self.key, receipt)
        except DataError as error:
            self.progress_file.unlink(missing_ok=True)
            return error.problems
        finally:
            for path in (*video_paths.values(), *([shard.path] if shard else [])):
                path.unlink(missing_ok=True)
        return ()

    def _encode(self, episode: Episode, shard: ShardTarget | None, videos: VideoTargets | None) -> Receipt:
        workspace, tables = self.workspace, episode.trajectory.tables()
        with self.progress_file.open("wb", buffering=0) as progress:
            summary = write_episode(
                episode.trajectory,
                tables,
                self.features,
                source=self.location.file,
                exchanged=self.exchanged,
                shard=shard,
                videos=videos,
                threads=self.threads,
                on_rows=progress.truncate,
            )
        shard_receipt, video_receipt = (
            (self.earlier.shard, self.earlier.videos) if self.earlier else (None, None)
        )
        if shard:
            file = workspace.stage_file(shard.path)
            shard_receipt = ShardReceipt(file=file, image_codec=shard.image_codec, stamp=shard.stamp)
        if videos:
            video_receipt = VideoReceipt(
                files={camera: workspace.stage_file(path) for camera, path in videos.paths.items()},
                histograms=workspace.stage_array(summary.histograms),
                settings=videos.settings,
            )
        return Receipt(
            state=workspace.stage_array(tables.state),
            action=workspace.stage_array(tables.action),
            execution_start=tables.execution_start,
            frame_kinds=dict(summary.kinds),
            labels=self._read_labels(episode),
            shard=shard_receipt,
            videos=video_receipt,
        )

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
        if not self.location.file.exists() or file_state(self.location.file) != self.file_state:
            advice = "Run the command again once it is complete."
            raise DataError(Problem(self.location.file, "changed during the conversion", advice=advice))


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
