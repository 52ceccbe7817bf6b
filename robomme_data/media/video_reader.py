"""Frame-exact reading of constant-rate video."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from types import TracebackType

import av

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.limits import MAX_FRAME_SIDE
from robomme_data.core.trajectory import Pixels
from robomme_data.media.reformatting import new_reformatter

_DECODE_AHEAD = 2  # a frame this near is cheaper to decode up to than to seek to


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
