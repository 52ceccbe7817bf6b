"""One camera's frames, streamed once into every output that wants them."""

import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robomme_data.core.errors import Problem
from robomme_data.core.features import Camera, Features
from robomme_data.core.trajectory import FrameSeries
from robomme_data.core.wording import number_ranges
from robomme_data.media.frames import FrameKind, ImageCodec, TrueColorFrame
from robomme_data.media.images import FrameError, channel_histograms

if TYPE_CHECKING:
    from robomme_data.media.video_writer import VideoWriter

_MAX_BATCH_ROWS = 64
_MAX_BATCH_BYTES = 64 << 20  # of decoded pixels
_STATISTICS_STRIDE = 32
_MIN_STATISTICS_FRAMES = 8


def batch_rows(features: Features, length: int) -> list[range]:
    """Row ranges that depend on the shapes alone, so that shards are the same on every machine."""
    row_bytes = sum(math.prod(camera.shape) for camera in features.cameras)
    row_bytes += sum(math.prod(extra.shape) * np.dtype(extra.dtype).itemsize for extra in features.extras)
    size = int(np.clip(_MAX_BATCH_BYTES // max(1, row_bytes), 1, _MAX_BATCH_ROWS))
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


class CameraPass:
    """With neither `image_codec` nor `video`, it only checks that each frame is whole."""

    def __init__(
        self,
        camera: Camera,
        series: FrameSeries,
        length: int,
        *,
        exchanged: bool = False,
        image_codec: ImageCodec | None = None,
        video: "VideoWriter | None" = None,
    ) -> None:
        self.camera = camera
        self.kinds: Counter[FrameKind] = Counter()
        self.histograms = np.zeros((3, 256), np.int64)
        self.faults: dict[str, list[int]] = {}
        self._series = series
        self._exchanged = exchanged
        self._image_codec = image_codec
        self._video = video
        samples = max(_MIN_STATISTICS_FRAMES, length // _STATISTICS_STRIDE)
        self._sampled_steps = set(np.linspace(0, length - 1, samples, dtype=int).tolist())

    def run(self, rows: range) -> list[bytes]:
        """Feed `rows` to the video, and return their images for the shard."""
        images = []
        for step, stored in zip(rows, self._series.read(rows.start, rows.stop), strict=True):
            try:
                frame = TrueColorFrame(stored, self.camera, exchanged=self._exchanged)
                self.kinds[frame.kind] += 1
                if self._video:
                    self._video.write(frame)
                    if step in self._sampled_steps:
                        self.histograms += channel_histograms(frame.pixels)
                if self._image_codec:
                    images.append(frame.encoded(self._image_codec))
            except FrameError as error:
                self.faults.setdefault(str(error), []).append(step)
        return images

    def only_check_from_now(self) -> None:
        self._video = self._image_codec = None

    def problems(self, file: Path) -> list[Problem]:
        key = self._series.key
        return [
            Problem(file, f"frame {number_ranges(steps)}: {cause}", key)
            for cause, steps in self.faults.items()
        ]
