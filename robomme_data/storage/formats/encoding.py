"""The long work: one trajectory into its shard and its videos, in a single pass over the frames."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, FrameSeries, Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.frames import FrameKind, ImageCodec, TrueColorFrame
from robomme_data.core.media.images import FrameError, channel_histograms
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.wording import number_ranges
from robomme_data.storage.formats.arrow import Stamp, build_shard_batch, rows_a_batch, write_shard

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoWriter

_STATISTICS_STRIDE = 32
_MIN_STATISTICS_FRAMES = 8


def batch_rows(features: Schema, length: int) -> list[range]:
    size = rows_a_batch(features)
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


class CameraPass:
    """With neither `image_codec` nor `videos`, it only checks that each frame is whole.

    `videos` are by the step at which each starts. The histograms come from the steps of `execution`.
    """

    def __init__(
        self,
        camera: Camera,
        series: FrameSeries,
        execution: range,
        *,
        swapped: bool = False,
        image_codec: ImageCodec | None = None,
        videos: "Mapping[int, VideoWriter] | None" = None,
    ) -> None:
        self.camera = camera
        self.kinds: Counter[FrameKind] = Counter()
        self.histograms = np.zeros((3, 256), np.int64)
        self.faults: dict[str, list[int]] = {}
        self._series = series
        self._swapped = swapped
        self._image_codec = image_codec
        self._videos = videos or {}
        count = max(_MIN_STATISTICS_FRAMES, len(execution) // _STATISTICS_STRIDE)
        self._sampled_steps = set(np.linspace(execution.start, execution.stop - 1, count, dtype=int).tolist())

    def run(self, rows: range) -> list[bytes]:
        """Feed `rows` to the videos, and return their images for the shard."""
        images = []
        for step, stored in zip(rows, self._series.read(rows.start, rows.stop), strict=True):
            try:
                frame = TrueColorFrame(stored, self.camera, swapped=self._swapped)
                self.kinds[frame.kind] += 1
                for start, video in self._videos.items():
                    if step >= start:
                        video.write(frame)
                if self._videos and step in self._sampled_steps:
                    self.histograms += channel_histograms(frame.pixels)
                if self._image_codec:
                    images.append(frame.encoded(self._image_codec))
            except FrameError as error:
                self.faults.setdefault(str(error), []).append(step)
        return images

    def only_check_from_now(self) -> None:
        self._videos = {}
        self._image_codec = None

    def problems(self, file: Path) -> list[Problem]:
        key = self._series.key
        return [
            Problem(file, f"frame {number_ranges(steps)}: {cause}", key)
            for cause, steps in self.faults.items()
        ]


@dataclass(frozen=True)
class ShardOutput:
    path: Path
    stamp: Stamp
    image_codec: ImageCodec


@dataclass(frozen=True)
class VideoOutputs:
    paths: Mapping[int, Mapping[str, Path]]  # by the step at which they start, then by camera
    settings: VideoSettings

    def open(self, camera: Camera, stack: ExitStack) -> "dict[int, VideoWriter]":
        """Open a camera's videos, which close with `stack`."""
        from robomme_data.core.media.video import VideoWriter

        return {
            start: stack.enter_context(VideoWriter(paths[camera.name], camera, self.settings))
            for start, paths in self.paths.items()
        }


@dataclass(frozen=True)
class FrameSummary:
    kinds: Counter[FrameKind]
    histograms: NDArray[np.int64]  # (camera, channel, level), of the frames sampled for the videos


def write_episode(
    trajectory: Trajectory,
    tables: Tables,
    features: Schema,
    *,
    source: Path,
    swapped: bool = False,
    shard: ShardOutput | None = None,
    videos: VideoOutputs | None = None,
    has_idle_cores: Callable[[], bool] = lambda: False,
    on_rows: Callable[[int], object] = lambda done: None,
) -> FrameSummary:
    """With no output, only check the frames. `source` serves messages alone.

    While there are idle cores, each camera gets a thread, which changes no byte.
    """
    with ExitStack() as stack:
        passes = [
            CameraPass(
                camera,
                trajectory.frames[camera.name],
                range(tables.execution_start, trajectory.length),
                swapped=swapped,
                image_codec=shard.image_codec if shard else None,
                videos=videos.open(camera, stack) if videos else None,
            )
            for camera in features.cameras
        ]
        pool = stack.enter_context(ThreadPoolExecutor(max(1, len(passes))))

        def run(rows: range) -> Iterator[list[bytes]]:
            return (pool.map if has_idle_cores() else map)(CameraPass.run, passes, [rows] * len(passes))

        batches = _sound_batches(passes, batch_rows(features, trajectory.length), run, on_rows)
        if shard:
            write_shard(
                shard.path,
                (build_shard_batch(trajectory, tables, features, shard.stamp, *batch) for batch in batches),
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
    run: Callable[[range], Iterator[list[bytes]]],
    on_rows: Callable[[int], object],
) -> Iterator[tuple[range, dict[str, list[bytes]]]]:
    """Rows and their images, up to the first bad frame. The rest is then only checked, to list all faults."""
    cameras = [camera_pass.camera.name for camera_pass in passes]
    for rows in batches:
        images = list(run(rows))
        if any(camera_pass.faults for camera_pass in passes):
            for camera_pass in passes:
                camera_pass.only_check_from_now()
        else:
            yield rows, dict(zip(cameras, images, strict=True))
        on_rows(rows.stop)
