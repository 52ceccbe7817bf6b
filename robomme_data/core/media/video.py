"""Write MP4 videos with a constant rate, and read exactly the frames that are asked for.

An MP4 counts time in *ticks*, whose length each file chooses. A frame's `pts` is the tick at which it is
shown, and its `dts` is the tick at which it is decoded.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import cast

import av
import numpy as np
from av.video.frame import PictureType
from av.video.stream import VideoStream

from robomme_data.core.episode import Camera, Pixels, VideoFrame
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.media.frames import TrueColorFrame
from robomme_data.core.media.video_frames import DecodedFrame, EncoderInput, make_reformatter, view_planes
from robomme_data.core.media.video_settings import VideoSettings, choose_pixel_format, silence_av1_encoder

_MAX_STEPS_WITHOUT_SEEK = 2  # Decoding up to a frame this near is cheaper than seeking to it.
_REORDERING_SECONDS = 1  # Frames are not stored in the order in which they are shown, so we read a margin.
_BT601 = 6  # FFmpeg calls this AVCOL_SPC_SMPTE170M.
_LIMITED_RANGE = 1  # FFmpeg calls this AVCOL_RANGE_MPEG.
_FAIL_ON_DAMAGE = {"err_detect": "explode"}  # By default, FFmpeg hides damage by guessing the pixels.


class VideoReader:
    """A decoder of one MP4 file. It raises `DataError` for a missing or damaged frame.

    Attributes:
        rate: The video's frames per second.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # Naming the format keeps FFmpeg from following a playlist that is only named like an MP4.
            self._container = av.open(str(path.absolute()), format="mp4")
        except av.FFmpegError as error:
            raise self._make_error(error.strerror) from error
        except UnicodeError as error:
            raise self._make_error(error) from error
        try:
            self._stream, self.rate, tick_seconds = self._open_stream()
        except DataError:
            self.close()
            raise
        self._tick_seconds = float(tick_seconds)
        self._ticks_per_frame = 1 / (self.rate * tick_seconds)
        self._first_tick = self._stream.start_time or 0
        self._reformat = make_reformatter()

    def _open_stream(self) -> tuple[VideoStream, Fraction, Fraction]:
        """Return the first video stream, its frames per second, and the length of its tick in seconds."""
        stream = next(iter(self._container.streams.video), None)
        if stream is None or not (stream.average_rate and stream.time_base and stream.codec_context):
            raise self._make_error("it holds no video")
        context = stream.codec_context
        if max(context.width, context.height) > MAX_FRAME_SIDE:
            raise self._make_error(f"its frames are larger than {MAX_FRAME_SIDE} pixels a side")
        context.thread_count = 1

        rate = Fraction(stream.average_rate.numerator, stream.average_rate.denominator)
        tick_seconds = Fraction(stream.time_base.numerator, stream.time_base.denominator)
        return stream, rate, tick_seconds

    def read_steps(self, steps: Iterable[int], size: tuple[int, int] | None = None) -> Iterator[Pixels]:
        """Yield the RGB frames at `steps`, resized to `size`, which is (height, width), if it is given."""
        decoded: Iterator[av.VideoFrame] = iter(())
        previous_step: int | None = None
        with self._reporting_errors():
            for step in steps:
                is_near = previous_step is not None and 0 < step - previous_step <= _MAX_STEPS_WITHOUT_SEEK
                if not is_near:
                    decoded = self._decode_from(self._first_tick + round(step * self._ticks_per_frame))
                frame = next((frame for frame in decoded if self._get_step(frame) >= step), None)
                if frame is None or self._get_step(frame) != step:
                    raise self._make_error(f"frame {step} is missing")
                previous_step = step
                yield self._to_pixels(frame, size)

    def __iter__(self) -> Iterator[Pixels]:
        """Yield every frame as RGB, and check that none is missing between two others."""
        with self._reporting_errors():
            for step, frame in enumerate(self._container.decode(self._stream)):
                if self._get_step(frame) != step or frame.is_corrupt:
                    raise self._make_error(f"frame {step} is missing or damaged")
                yield self._to_pixels(frame, None)

    def read_time_range(self) -> tuple[float, float]:
        """Return the seconds at which the video begins and ends."""
        frame_count = self._stream.frames
        if not frame_count:  # The header of a fragmented MP4 gives no count.
            with self._reporting_errors():
                frame_count = sum(1 for packet in self._container.demux(self._stream) if packet.size)
        begin = self._first_tick * self._tick_seconds
        return begin, begin + frame_count / float(self.rate)

    def list_frame_times(self, first: float, last: float) -> list[float]:
        """List the frame times from `first` to `last` seconds, and some nearby. Nothing is decoded."""
        last_tick = self._first_tick + (self._stream.duration or 0)
        wanted_tick = (first - _REORDERING_SECONDS) / self._tick_seconds
        start_tick = min(last_tick, max(self._first_tick, wanted_tick))
        ticks = []
        with self._reporting_errors():
            self._container.seek(round(start_tick), stream=self._stream)
            for packet in self._container.demux(self._stream):
                if packet.pts is None or packet.is_discard:
                    continue
                if (packet.dts or 0) * self._tick_seconds > last + _REORDERING_SECONDS:
                    break
                ticks.append(packet.pts)
        return [tick * self._tick_seconds for tick in sorted(ticks)]

    def read_times(self, times: Iterable[float]) -> Iterator[VideoFrame]:
        """Yield the frames at `times`, which must be exact times of frames. Times may repeat or go back."""
        self._stream.codec_context.options = {**_FAIL_ON_DAMAGE}
        decoded: Iterator[av.VideoFrame] = iter(())
        frame = None
        for time in times:
            tick = round(time / self._tick_seconds)
            try:
                if frame is None or tick < (frame.pts or 0):
                    decoded = self._decode_from(tick)
                    frame = next(decoded, None)
                while frame is not None and (frame.pts or 0) < tick:
                    frame = next(decoded, None)
            except av.FFmpegError as error:
                raise self._make_error(f"the frame at {time:g} s: {error.strerror}") from error
            if frame is None or frame.pts != tick or frame.is_corrupt:
                raise self._make_error(f"the frame at {time:g} s is missing or damaged")
            yield DecodedFrame(frame, self._reformat)

    def _decode_from(self, tick: int) -> Iterator[av.VideoFrame]:
        """Start decoding at the last keyframe at or before `tick`."""
        self._container.seek(tick, stream=self._stream)
        return self._container.decode(self._stream)

    def _get_step(self, frame: av.VideoFrame) -> int:
        return round(((frame.pts or 0) - self._first_tick) / self._ticks_per_frame)

    def _to_pixels(self, frame: av.VideoFrame, size: tuple[int, int] | None) -> Pixels:
        height, width = size or (None, None)
        return cast(Pixels, self._reformat(frame, width, height, "rgb24").to_ndarray())

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise self._make_error(error.strerror) from error

    def _make_error(self, cause: object) -> DataError:
        return DataError(Problem(self._path, f"unreadable video ({cause})"))

    def close(self) -> None:
        """Close the file."""
        self._container.close()

    def __del__(self) -> None:
        # PyAV's objects refer to each other, so the file would stay open until the garbage collector runs.
        if hasattr(self, "_container"):
            self.close()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


class VideoWriter:
    """An encoder of one camera's frames into an MP4 file, as limited-range BT.601.

    It uses one thread, so that the bytes do not depend on the machine's load. Use it in a `with` block,
    whose end writes the last frames.
    """

    def __init__(self, path: Path, camera: Camera, settings: VideoSettings) -> None:
        silence_av1_encoder()
        self._camera = camera
        self._format = choose_pixel_format(camera)
        self._time_base = Fraction(1, settings.fps)
        self._frames_written = 0
        self._reformat = make_reformatter()
        self._input = EncoderInput(camera)

        self._jpeg_decoder = av.CodecContext.create("mjpeg", "r")
        self._jpeg_decoder.thread_count = 1
        self._jpeg_decoder.options = {**_FAIL_ON_DAMAGE}

        self._container = av.open(str(path.absolute()), "w", format="mp4")
        stream = self._container.add_stream(settings.encoder_name, settings.fps, settings.encoder_options)
        self._stream = cast(VideoStream, stream)
        context = self._stream.codec_context
        context.width = camera.width
        context.height = camera.height
        context.pix_fmt = self._format
        context.colorspace = _BT601
        context.color_range = _LIMITED_RANGE
        context.thread_count = 1

    def write(self, frame: TrueColorFrame) -> None:
        """Append a frame to the video."""
        converted = self._convert(frame)
        converted.pts = self._frames_written
        converted.time_base = self._time_base
        converted.pict_type = PictureType.NONE  # The encoder alone chooses the keyframes.
        self._frames_written += 1
        self._encode(converted)

    def _convert(self, frame: TrueColorFrame) -> av.VideoFrame:
        """Convert a frame to the encoder's format. Go through RGB only if the source's planes do not fit."""
        source_video = frame.source_video
        if isinstance(source_video, DecodedFrame) and source_video.planes:
            return self._input.fill(source_video.planes)

        source_jpeg = frame.source_jpeg
        if source_jpeg is not None:
            decoded = self._decode_jpeg_planes(source_jpeg)
            if decoded is not None:
                return self._input.fill_from_full_range(view_planes(decoded))

        rgb = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(frame.pixels), format="rgb24")
        return self._reformat(
            rgb, format=self._format, dst_colorspace="ITU601", src_color_range="JPEG", dst_color_range="MPEG"
        )

    def _decode_jpeg_planes(self, jpeg: bytes) -> av.VideoFrame | None:
        """Decode a JPEG to Y, Cb and Cr. Return None if it is damaged or has another subsampling."""
        try:
            (decoded,) = self._jpeg_decoder.decode(av.Packet(jpeg))
        except (av.FFmpegError, ValueError):
            return None  # Decoding it to RGB will then report the damage.
        has_same_subsampling = decoded.format.name.replace("yuvj", "yuv") == self._format
        has_same_size = (decoded.height, decoded.width) == (self._camera.height, self._camera.width)
        return decoded if has_same_subsampling and has_same_size else None

    def _encode(self, frame: av.VideoFrame | None) -> None:
        """Encode a frame. None flushes the frames that the encoder still buffers."""
        for packet in self._stream.encode(frame):
            packet.duration = 1  # torchcodec computes the rate from the durations, and finds frames by it.
            self._container.mux(packet)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._container:
            if error is None:
                self._encode(None)
