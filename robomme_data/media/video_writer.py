"""Constant-rate MP4 that every LeRobot decoder reads in the right colours."""

import os
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import cast

import av
import numpy as np
from av.video.frame import PictureType
from av.video.plane import VideoPlane
from av.video.stream import VideoStream

from robomme_data.core.features import Camera
from robomme_data.core.trajectory import Pixels
from robomme_data.media.frames import TrueColorFrame
from robomme_data.media.reformatting import new_reformatter
from robomme_data.media.video_settings import VideoSettings, pixel_format

_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's AVCOL_SPC_SMPTE170M and AVCOL_RANGE_MPEG
# Full range to limited as (level * scale + offset) >> 8, for Y, Cb and Cr. We do this ourselves
# because it is faster than swscale, and because PyAV releases disagree on when they do it.
_TO_LIMITED_RANGE = ((220, 4206), (225, 4096), (225, 4096))


class VideoWriter:
    """Writes limited-range BT.601 on one thread, so the bytes do not depend on the machine's load."""

    def __init__(self, path: Path, camera: Camera, settings: VideoSettings) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # else the AV1 encoder prints a banner for every file
        self._camera = camera
        self._format = pixel_format(camera)
        self._time_base = Fraction(1, settings.fps)
        self._written = 0
        self._reformat = new_reformatter()
        self._jpeg_decoder = av.CodecContext.create("mjpeg", "r")
        self._jpeg_decoder.thread_count = 1
        self._jpeg_decoder.options = {"err_detect": "explode"}  # the default paints over damage

        self._container = av.open(str(path.absolute()), "w", format="mp4")
        name, options = settings.encoder
        self._stream = cast(VideoStream, self._container.add_stream(name, settings.fps, options))
        context = self._stream.codec_context
        context.width, context.height, context.pix_fmt = camera.width, camera.height, self._format
        context.colorspace, context.color_range = _BT601, _LIMITED_RANGE
        context.thread_count = 1

    def write(self, frame: TrueColorFrame) -> None:
        jpeg = frame.source_jpeg
        planes = self._decode_planes(jpeg) if jpeg else None
        self._encode(self._from_pixels(frame.pixels) if planes is None else self._from_planes(planes))

    def _decode_planes(self, jpeg: bytes) -> av.VideoFrame | None:
        """The JPEG's own Y, Cb and Cr. None for another subsampling, or damage, which RGB decoding names."""
        try:
            (decoded,) = self._jpeg_decoder.decode(av.Packet(jpeg))
        except (av.FFmpegError, ValueError):
            return None
        found = decoded.format.name.replace("yuvj", "yuv"), decoded.height, decoded.width
        return decoded if found == (self._format, self._camera.height, self._camera.width) else None

    def _from_planes(self, decoded: av.VideoFrame) -> av.VideoFrame:
        frame = av.VideoFrame(self._camera.width, self._camera.height, self._format)
        for source, target, (scale, offset) in zip(
            decoded.planes, frame.planes, _TO_LIMITED_RANGE, strict=True
        ):
            levels = _plane_pixels(source).astype(np.uint16)
            levels *= scale
            levels += offset
            levels >>= 8
            _plane_pixels(target)[:] = levels
        return frame

    def _from_pixels(self, pixels: Pixels) -> av.VideoFrame:
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24")
        return self._reformat(
            frame,
            format=self._format,
            dst_colorspace="ITU601",
            src_color_range="JPEG",
            dst_color_range="MPEG",
        )

    def _encode(self, frame: av.VideoFrame | None) -> None:
        if frame is not None:
            frame.pts, frame.time_base, frame.pict_type = self._written, self._time_base, PictureType.NONE
            self._written += 1
        for packet in self._stream.encode(frame):
            packet.duration = 1  # torchcodec derives the rate, and so the frame, from durations
            self._container.mux(packet)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._container:
            if error is None:
                self._encode(None)


def _plane_pixels(plane: VideoPlane) -> Pixels:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return rows[: plane.height, : plane.width]
