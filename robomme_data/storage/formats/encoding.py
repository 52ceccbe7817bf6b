"""Encode one trajectory into its shard and its videos, in one pass over its frames.

This takes most of the time of a conversion.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, FrameSeries, Schema, Tables, Trajectory
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.media.frames import FrameKind, ImageCodec, TrueColorFrame
from robomme_data.core.media.images import FrameError, count_channel_levels
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.wording import format_ranges
from robomme_data.storage.formats.arrow import Stamp, build_shard_batch, choose_batch_size, write_shard

if TYPE_CHECKING:
    from robomme_data.core.media.video import VideoWriter

# LeRobot's image statistics come from every 32nd frame, but from at least 8 frames.
_STATISTICS_STRIDE = 32
_MIN_STATISTICS_FRAMES = 8


@dataclass(frozen=True)
class ShardOutput:
    """Where and how an episode's shard is written."""

    path: Path
    stamp: Stamp
    image_codec: ImageCodec


@dataclass(frozen=True)
class VideoOutputs:
    """Where and how an episode's videos are written.

    Attributes:
        paths: The files, by the step at which the video starts and then by camera.
        settings: The codec and its quality.
    """

    paths: Mapping[int, Mapping[str, Path]]
    settings: VideoSettings

    def open(self, camera: Camera, stack: ExitStack) -> "dict[int, VideoWriter]":
        """Return the writers of one camera's videos, by their first step. `stack` closes them."""
        from robomme_data.core.media.video import VideoWriter

        return {
            first_step: stack.enter_context(VideoWriter(paths[camera.name], camera, self.settings))
            for first_step, paths in self.paths.items()
        }


@dataclass(frozen=True)
class FrameSummary:
    """What was seen of an episode's frames while they were encoded.

    Attributes:
        kinds: How many frames of each kind the source holds.
        histograms: The colour histograms of the sampled frames, of shape (cameras, 3, 256 levels). They
            are zero if no video was written.
    """

    kinds: Counter[FrameKind]
    histograms: NDArray[np.int64]


class CameraPass:
    """One pass over a camera's frames. With no `image_codec` and no `videos`, it only checks each frame.

    Args:
        camera: The camera.
        series: Its frames in the source.
        execution: The steps from which the histograms are sampled.
        swapped: Whether red and blue are swapped in the source.
        image_codec: How raw frames are encoded for the shard, or None if no shard is written.
        videos: The writers of the camera's videos, by their first step.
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
        self.bad_steps: dict[str, list[int]] = {}  # The keys are the causes.
        self._series = series
        self._swapped = swapped
        self._image_codec = image_codec
        self._videos = videos or {}
        sample_count = max(_MIN_STATISTICS_FRAMES, len(execution) // _STATISTICS_STRIDE)
        sampled_steps = np.linspace(execution.start, execution.stop - 1, sample_count, dtype=int)
        self._sampled_steps = set(sampled_steps.tolist())

    def run(self, rows: range) -> list[bytes]:
        """Write the frames of `rows` to the videos, and return them encoded for the shard."""
        images: list[bytes] = []
        last_encoded = None
        for step, stored in zip(rows, self._series.read(rows.start, rows.stop), strict=True):
            try:
                frame = TrueColorFrame(stored, self.camera, swapped=self._swapped)
                self.kinds[frame.kind] += 1
                self._write_to_videos(step, frame)
                if self._image_codec:
                    # While nothing moves, a simulator gives the same pixels again. They are encoded once.
                    is_repeat = _are_equal_arrays(stored, last_encoded)
                    images.append(images[-1] if is_repeat else frame.encode(self._image_codec))
                    last_encoded = stored
            except FrameError as error:
                self.bad_steps.setdefault(str(error), []).append(step)
        return images

    def _write_to_videos(self, step: int, frame: TrueColorFrame) -> None:
        for first_step, video in self._videos.items():
            if step >= first_step:
                video.write(frame)
        if self._videos and step in self._sampled_steps:
            self.histograms += count_channel_levels(frame.pixels)

    def stop_writing(self) -> None:
        """Only check the remaining frames."""
        self._videos = {}
        self._image_codec = None

    def list_problems(self, source: Path) -> list[Problem]:
        """Return a problem for each cause of bad frames, with their steps."""
        return [
            Problem(source, f"frame {format_ranges(steps)}: {cause}", self._series.key)
            for cause, steps in self.bad_steps.items()
        ]


def _are_equal_arrays(first: object, second: object) -> bool:
    return isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.array_equal(first, second)


class _EncodedRows(NamedTuple):
    rows: range
    frames: dict[str, list[bytes]]  # The keys are the cameras.


def split_into_batches(schema: Schema, length: int) -> list[range]:
    """Return the rows of each record batch of an episode with `length` steps."""
    size = choose_batch_size(schema)
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def write_episode(
    trajectory: Trajectory,
    tables: Tables,
    schema: Schema,
    *,
    source: Path,
    swapped: bool = False,
    shard: ShardOutput | None = None,
    videos: VideoOutputs | None = None,
    on_rows: Callable[[int], object] = lambda done: None,
) -> FrameSummary:
    """Write an episode's shard and videos. With neither of them, only check its frames.

    Args:
        trajectory: The episode.
        tables: Its states and actions.
        schema: The cameras and extra columns to write.
        source: The file that error messages name.
        swapped: Whether red and blue are swapped in the source.
        shard: The shard to write.
        videos: The videos to write.
        on_rows: Is called with the number of rows that are done.

    Raises:
        DataError: Some frames are bad. It lists all of them.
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
            for camera in schema.cameras
        ]
        encoded = _encode_batches(passes, split_into_batches(schema, trajectory.length), on_rows)
        if shard:
            batches = (
                build_shard_batch(trajectory, tables, schema, shard.stamp, rows, frames)
                for rows, frames in encoded
            )
            write_shard(shard.path, batches)
        else:
            for _ in encoded:  # Running the generator writes the videos and checks the frames.
                pass
        problems = [problem for camera_pass in passes for problem in camera_pass.list_problems(source)]
        if problems:
            raise DataError(*problems)

    kinds = sum((camera_pass.kinds for camera_pass in passes), Counter[FrameKind]())
    return FrameSummary(kinds, np.array([camera_pass.histograms for camera_pass in passes]))


def _encode_batches(
    passes: Sequence[CameraPass], batches: Sequence[range], on_rows: Callable[[int], object]
) -> Iterator[_EncodedRows]:
    """Yield each batch up to the first bad frame. The rest is then only checked, to find every fault."""
    for rows in batches:
        frames = {camera_pass.camera.name: camera_pass.run(rows) for camera_pass in passes}
        if any(camera_pass.bad_steps for camera_pass in passes):
            for camera_pass in passes:
                camera_pass.stop_writing()
        else:
            yield _EncodedRows(rows, frames)
        on_rows(rows.stop)
