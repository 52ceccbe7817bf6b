"""Writing constant-rate video, and reading it frame-exactly."""

import os
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from types import TracebackType
from typing import Any, cast

import av
import numpy as np
from av.video.frame import PictureType
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels, VideoFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.media import images
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.video_settings import VideoSettings, pixel_format


def new_reformatter() -> Callable[..., av.VideoFrame]:
    """Newer PyAV gives each reformatter a thread pool, which is wasted here and would not survive a fork."""
    return partial(VideoReformatter().reformat, **_one_thread())


@cache
def _one_thread() -> dict[str, Any]:
    try:
        VideoReformatter().reformat(av.VideoFrame(2, 2, "rgb24"), threads=1)
    except TypeError:
        return {}
    return {"threads": 1}


_DECODE_AHEAD = 2  # a frame this near is cheaper to decode up to than to seek to
_MARGIN = 1  # seconds; frames are not stored in the order in which they are shown


class VideoReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # Naming the format keeps FFmpeg from following a playlist that only calls itself MP4.
            self._container = av.open(str(path.absolute()), format="mp4")
        except (av.FFmpegError, UnicodeError) as error:
            raise self._unreadable(getattr(error, "strerror", error)) from error
        streams = self._container.streams.video
        rate, tick = (streams[0].average_rate, streams[0].time_base) if streams else (None, None)
        if not (rate and tick and streams[0].codec_context):
            self.close()
            raise self._unreadable("it holds no video")
        self._stream = streams[0]
        self.rate = Fraction(rate.numerator, rate.denominator)
        self._ticks_per_frame = 1 / (self.rate * Fraction(tick.numerator, tick.denominator))
        self._tick = float(tick)  # in seconds
        self._first_tick = self._stream.start_time or 0
        context = self._stream.codec_context
        context.thread_count = 1
        if max(context.width, context.height) > MAX_FRAME_SIDE:
            self.close()
            raise self._unreadable(f"its frames are larger than {MAX_FRAME_SIDE} pixels a side")
        self._reformat = new_reformatter()

    def frames_at(self, steps: Iterable[int], size: tuple[int, int] | None = None) -> Iterator[Pixels]:
        """The frames at rising `steps`, each reached from the keyframe before it. `size` is (H, W)."""
        decoded: Iterator[av.VideoFrame] = iter(())
        position: int | None = None
        try:
            for step in steps:
                if position is None or not 0 < step - position <= _DECODE_AHEAD:
                    tick = self._first_tick + round(step * self._ticks_per_frame)
                    self._container.seek(tick, stream=self._stream)
                    decoded = self._container.decode(self._stream)
                frame = next((frame for frame in decoded if self._step_of(frame) >= step), None)
                if frame is None or self._step_of(frame) != step:
                    raise self._unreadable(f"frame {step} is missing")
                position = step
                yield self._to_pixels(frame, size)
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error

    def __iter__(self) -> Iterator[Pixels]:
        """Every frame, checking that none is missing between two others."""
        try:
            for step, frame in enumerate(self._container.decode(self._stream)):
                if self._step_of(frame) != step or frame.is_corrupt:
                    raise self._unreadable(f"frame {step} is missing or damaged")
                yield self._to_pixels(frame, None)
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error

    def extent(self) -> tuple[float, float]:
        """Return the seconds at which it begins and ends. Only a fragmented file has to be read for that."""
        try:
            count = self._stream.frames or sum(
                bool(each.size) for each in self._container.demux(self._stream)
            )
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error
        begin = self._first_tick * self._tick
        return begin, begin + count / float(self.rate)

    def frame_times(self, first: float, last: float) -> list[float]:
        """List the seconds of the frames from `first` to `last`, and of some around them. Decodes none."""
        ticks = []
        try:
            latest_start = self._first_tick + (self._stream.duration or 0)
            start = min(latest_start, max(self._first_tick, (first - _MARGIN) / self._tick))
            self._container.seek(round(start), stream=self._stream)
            for packet in self._container.demux(self._stream):
                if packet.pts is None or packet.is_discard:
                    continue
                if (packet.dts or 0) * self._tick > last + _MARGIN:
                    break
                ticks.append(packet.pts)
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error
        return [tick * self._tick for tick in sorted(ticks)]

    def frames_shown_at(self, times: Iterable[float]) -> Iterator[VideoFrame]:
        """Decode the frames at these seconds, which `frame_times` gave. They may repeat, and go back."""
        self._stream.codec_context.options = {"err_detect": "explode"}  # the default paints over damage
        decoded: Iterator[av.VideoFrame] = iter(())
        frame = None
        for time in times:
            tick = round(time / self._tick)
            try:
                if frame is None or tick < (frame.pts or 0):
                    self._container.seek(tick, stream=self._stream)
                    decoded = self._container.decode(self._stream)
                    frame = next(decoded, None)
                while frame is not None and (frame.pts or 0) < tick:
                    frame = next(decoded, None)
            except av.FFmpegError as error:
                raise self._unreadable(f"the frame at {time:g} s: {error.strerror}") from error
            if frame is None or frame.pts != tick or frame.is_corrupt:
                raise self._unreadable(f"the frame at {time:g} s is missing or damaged")
            yield _DecodedFrame(frame, self._reformat)

    def _step_of(self, frame: av.VideoFrame) -> int:
        return round(((frame.pts or 0) - self._first_tick) / self._ticks_per_frame)

    def _to_pixels(self, frame: av.VideoFrame, size: tuple[int, int] | None) -> Pixels:
        height, width = size or (None, None)
        pixels: Pixels = self._reformat(frame, width, height, "rgb24").to_ndarray()  # type: ignore[assignment]
        return pixels

    def _unreadable(self, cause: object) -> DataError:
        return DataError(Problem(self._path, f"unreadable video ({cause})"))

    def close(self) -> None:
        self._container.close()

    def __del__(self) -> None:
        # PyAV's objects refer to each other, so without this the file stays open until a collection.
        if hasattr(self, "_container"):
            self.close()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


_BT601, _LIMITED_RANGE, _FULL_RANGE = 6, 1, 2  # FFmpeg's AVCOL_SPC_SMPTE170M, AVCOL_RANGE_MPEG and _JPEG
_OTHER_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M"}  # by FFmpeg's number. Untagged video is BT.601
_TO_FULL_RANGE = [
    bytes(np.clip(np.round((np.arange(256) - zero) * 255 / levels + level), 0, 255).astype(np.uint8))
    for zero, levels, level in ((16, 219, 0), (128, 224, 128), (128, 224, 128))
]
# Full range to limited as (level * scale + offset) >> shift. NumPy takes arrays sooner than Python's numbers.
_LUMA_SCALE, _LUMA_OFFSET, _CHROMA_SCALE, _CHROMA_OFFSET, _SHIFT = (
    np.array(number, np.uint16) for number in (220, 4206, 225, 4096, 8)
)


class _DecodedFrame(VideoFrame):
    """The usual kind reaches a JPEG or a video as Y, Cb and Cr, which is faster and loses less."""

    def __init__(self, frame: av.VideoFrame, reformat: Callable[..., av.VideoFrame]) -> None:
        self._frame, self._reformat = frame, reformat
        self.shape = frame.height, frame.width, 3
        is_usual = frame.format.name == "yuv420p" and not (frame.height % 2 or frame.width % 2)
        is_usual &= frame.color_range != _FULL_RANGE and frame.colorspace not in _OTHER_MATRICES
        self.planes = [_plane_pixels(plane) for plane in frame.planes] if is_usual else None

    def pixels(self) -> Pixels:
        frame = self._frame
        is_full = frame.color_range == _FULL_RANGE or frame.format.name.startswith(
            ("yuvj", "gbr", "rgb", "bgr")
        )
        converted = self._reformat(
            frame,
            format="rgb24",
            src_colorspace=_OTHER_MATRICES.get(frame.colorspace, "ITU601"),
            src_color_range="JPEG" if is_full else "MPEG",
            dst_color_range="JPEG",
        )
        return np.ascontiguousarray(converted.to_ndarray(), np.uint8)

    def jpeg(self) -> bytes:
        if self.planes is None:
            return images.encode_jpeg(self.pixels())
        luma, blue, red = (
            np.frombuffer(bytearray(plane.tobytes().translate(table)), np.uint8).reshape(plane.shape)
            for plane, table in zip(self.planes, _TO_FULL_RANGE, strict=True)
        )
        return images.encode_jpeg_planes(luma, blue, red)

    def __bytes__(self) -> bytes:
        return b"".join(plane.tobytes() for plane in self.planes or [self.pixels()])


class VideoWriter:
    """Writes limited-range BT.601 on one thread, so the bytes do not depend on the machine's load."""

    def __init__(self, path: Path, camera: Camera, settings: VideoSettings) -> None:
        os.environ.setdefault("SVT_LOG", "1")  # else the AV1 encoder prints a banner for every file
        self._camera = camera
        self._format = pixel_format(camera)
        self._time_base = Fraction(1, settings.fps)
        self._written = 0
        self._reformat = new_reformatter()
        self._planar = _PlanarFrame(camera)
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
        jpeg, video = frame.source_jpeg, frame.source_video
        if isinstance(video, _DecodedFrame) and video.planes:
            self._encode(self._planar.filled(video.planes))
        elif jpeg and (decoded := self._decode_planes(jpeg)):
            self._encode(self._planar.filled_from_full_range(map(_plane_pixels, decoded.planes)))
        else:
            self._encode(self._from_pixels(frame.pixels))

    def _decode_planes(self, jpeg: bytes) -> av.VideoFrame | None:
        """The JPEG's own Y, Cb and Cr. None for another subsampling, or damage, which RGB decoding names."""
        try:
            (decoded,) = self._jpeg_decoder.decode(av.Packet(jpeg))
        except (av.FFmpegError, ValueError):
            return None
        found = decoded.format.name.replace("yuvj", "yuv"), decoded.height, decoded.width
        return decoded if found == (self._format, self._camera.height, self._camera.width) else None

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


class _PlanarFrame:
    """The one frame that an encoder gets, which copies it. A decoded one would pass on its video's tags."""

    def __init__(self, camera: Camera) -> None:
        self._frame = av.VideoFrame(camera.width, camera.height, pixel_format(camera))
        self._planes = list(map(_plane_pixels, self._frame.planes))
        luma, blue, red = self._planes
        self._levels = np.empty(luma.size + blue.size + red.size, np.uint16)
        self._luma, self._chroma = np.split(self._levels, [luma.size])
        self._wide_planes = [self._luma.reshape(luma.shape), *self._chroma.reshape(2, *blue.shape)]

    def filled(self, planes: Iterable[NDArray[Any]]) -> av.VideoFrame:
        for levels, target in zip(planes, self._planes, strict=True):
            target[...] = levels
        return self._frame

    def filled_from_full_range(self, planes: Iterable[Pixels]) -> av.VideoFrame:
        """Faster than swscale, and PyAV releases disagree on when that changes the range."""
        for levels, target in zip(planes, self._wide_planes, strict=True):
            target[...] = levels
        self._luma *= _LUMA_SCALE
        self._luma += _LUMA_OFFSET
        self._chroma *= _CHROMA_SCALE
        self._chroma += _CHROMA_OFFSET
        self._levels >>= _SHIFT
        return self.filled(self._wide_planes)


def _plane_pixels(plane: VideoPlane) -> Pixels:
    return np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), 0, (plane.line_size, 1))
