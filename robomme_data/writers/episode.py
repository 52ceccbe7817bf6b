"""The long work: one trajectory into its shard and its videos, in a single pass over the frames."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import DataError
from robomme_data.core.features import Features
from robomme_data.core.trajectory import Tables, Trajectory
from robomme_data.media.frames import FrameKind, ImageCodec
from robomme_data.media.video_settings import VideoSettings
from robomme_data.writers.camera_pass import CameraPass, batch_rows
from robomme_data.writers.shard import Stamp, shard_batch, write_shard


@dataclass(frozen=True)
class ShardTarget:
    path: Path
    stamp: Stamp
    image_codec: ImageCodec


@dataclass(frozen=True)
class VideoTargets:
    paths: Mapping[str, Path]  # by camera
    settings: VideoSettings


@dataclass(frozen=True)
class FrameSummary:
    kinds: Counter[FrameKind]
    histograms: NDArray[np.int64]  # (camera, channel, level), of the frames sampled for the videos


def write_episode(
    trajectory: Trajectory,
    tables: Tables,
    features: Features,
    *,
    source: Path,
    exchanged: bool = False,
    shard: ShardTarget | None = None,
    videos: VideoTargets | None = None,
    threads: int = 1,
    on_rows: Callable[[int], object] = lambda done: None,
) -> FrameSummary:
    """With no target, only check the frames. `source` serves messages alone; `threads` changes no byte."""
    with ExitStack() as stack:
        writers = {}
        if videos:
            from robomme_data.media.video_writer import VideoWriter

            for camera in features.cameras:
                writer = VideoWriter(videos.paths[camera.name], camera, videos.settings)
                writers[camera.name] = stack.enter_context(writer)
        passes = [
            CameraPass(
                camera,
                trajectory.frames[camera.name],
                trajectory.length,
                exchanged=exchanged,
                image_codec=shard.image_codec if shard else None,
                video=writers.get(camera.name),
            )
            for camera in features.cameras
        ]
        pool = stack.enter_context(ThreadPoolExecutor(threads)) if threads > 1 else None
        batches = _sound_batches(passes, batch_rows(features, trajectory.length), pool, on_rows)
        if shard:
            write_shard(
                shard.path,
                (shard_batch(trajectory, tables, features, shard.stamp, *batch) for batch in batches),
            )
        else:
            for _ in batches:
                pass
        if problems := [problem for camera_pass in passes for problem in camera_pass.problems(source)]:
            raise DataError(*problems)
    kinds = sum((camera_pass.kinds for camera_pass in passes), Counter[FrameKind]())
    return FrameSummary(kinds, np.array([camera_pass.histograms for camera_pass in passes]))


def _sound_batches(
    passes: Sequence[CameraPass],
    batches: Sequence[range],
    pool: ThreadPoolExecutor | None,
    on_rows: Callable[[int], object],
) -> Iterator[tuple[range, dict[str, list[bytes]]]]:
    """Rows and their images, up to the first bad frame. The rest is then only checked, to list all faults."""
    cameras = [camera_pass.camera.name for camera_pass in passes]
    for rows in batches:
        images = list((pool.map if pool else map)(CameraPass.run, passes, [rows] * len(passes)))
        if any(camera_pass.faults for camera_pass in passes):
            for camera_pass in passes:
                camera_pass.only_check_from_now()
        else:
            yield rows, dict(zip(cameras, images, strict=True))
        on_rows(rows.stop)
