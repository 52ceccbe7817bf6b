"""Convert video frames between RGB and the three planes Y, Cb and Cr.

JPEGs and videos both store planes. Going from one to the other without RGB is faster and loses less. Only
the range of levels differs: a JPEG uses the full range 0 to 255, and a video uses the limited range, which
is 16 to 235 for Y (luma), and 16 to 240 for Cb and Cr (chroma).
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from robomme_data.core.episode import Camera, Pixels, VideoFrame
from robomme_data.core.media import images
from robomme_data.core.media.video_settings import choose_pixel_format

Reformatter = Callable[..., av.VideoFrame]

_FULL_RANGE = 2  # FFmpeg calls this AVCOL_RANGE_JPEG.
_FULL_RANGE_FORMATS = ("yuvj", "gbr", "rgb", "bgr")
# These are the colour matrices other than BT.601, by FFmpeg's number. Untagged video is BT.601.
_OTHER_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M"}

# A full-range level becomes a limited one as (level * scale + offset) >> shift. For example, white is
# (255 * 220 + 4206) >> 8 = 235. These are arrays because NumPy is slower with Python's numbers.
_LUMA_SCALE = np.array(220, np.uint16)
_LUMA_OFFSET = np.array(4206, np.uint16)
_CHROMA_SCALE = np.array(225, np.uint16)
_CHROMA_OFFSET = np.array(4096, np.uint16)
_SHIFT = np.array(8, np.uint16)


def _make_full_range_table(limited_zero: int, limited_span: int, full_zero: int) -> bytes:
    """Return a table for `bytes.translate` that maps each limited-range level to a full-range level."""
    levels = (np.arange(256) - limited_zero) * 255 / limited_span + full_zero
    return bytes(np.clip(np.round(levels), 0, 255).astype(np.uint8))


_LUMA_TO_FULL_RANGE = _make_full_range_table(limited_zero=16, limited_span=219, full_zero=0)
_CHROMA_TO_FULL_RANGE = _make_full_range_table(limited_zero=128, limited_span=224, full_zero=128)


def make_reformatter() -> Reformatter:
    """Return a function that converts a frame's format or size on one thread.

    Newer PyAV gives each reformatter a thread pool, which is wasted here and would not survive a fork.
    """
    reformat = VideoReformatter().reformat
    if _has_threads_option():
        options: dict[str, Any] = {"threads": 1}
        return partial(reformat, **options)
    return reformat


@cache
def _has_threads_option() -> bool:
    try:
        VideoReformatter().reformat(av.VideoFrame(2, 2, "rgb24"), threads=1)
    except TypeError:
        return False
    return True


def view_planes(frame: av.VideoFrame) -> list[Pixels]:
    """Return the frame's planes as arrays that share its memory."""
    return [
        np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
        for plane in frame.planes
    ]


class DecodedFrame(VideoFrame):
    """A decoded frame of a source's video.

    Attributes:
        planes: Y, Cb and Cr, if they are in the format that we write: 4:2:0 and limited-range BT.601.
            For any other format this is None, and the frame goes through RGB.
    """

    def __init__(self, frame: av.VideoFrame, reformat: Reformatter) -> None:
        self._frame = frame
        self._reformat = reformat
        self.shape = (frame.height, frame.width, 3)
        self.planes = view_planes(frame) if _has_usual_format(frame) else None

    def pixels(self) -> Pixels:
        """Return the frame as (H, W, 3) RGB, following the video's tags for range and colour matrix."""
        frame = self._frame
        is_full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith(_FULL_RANGE_FORMATS)
        converted = self._reformat(
            frame,
            format="rgb24",
            src_colorspace=_OTHER_MATRICES.get(frame.colorspace, "ITU601"),
            src_color_range="JPEG" if is_full_range else "MPEG",
            dst_color_range="JPEG",
        )
        return np.ascontiguousarray(converted.to_ndarray(), np.uint8)

    def jpeg(self) -> bytes:
        """Return the frame as a JPEG."""
        if self.planes is None:
            return images.encode_jpeg(self.pixels())
        luma, blue, red = self.planes
        return images.encode_jpeg_planes(
            _map_levels(luma, _LUMA_TO_FULL_RANGE),
            _map_levels(blue, _CHROMA_TO_FULL_RANGE),
            _map_levels(red, _CHROMA_TO_FULL_RANGE),
        )

    def __bytes__(self) -> bytes:
        if self.planes is None:
            return self.pixels().tobytes()
        return b"".join(plane.tobytes() for plane in self.planes)


def _has_usual_format(frame: av.VideoFrame) -> bool:
    has_even_sides = frame.height % 2 == 0 and frame.width % 2 == 0
    is_limited_bt601 = frame.color_range != _FULL_RANGE and frame.colorspace not in _OTHER_MATRICES
    return frame.format.name == "yuv420p" and has_even_sides and is_limited_bt601


def _map_levels(plane: Pixels, table: bytes) -> Pixels:
    mapped = bytearray(plane.tobytes().translate(table))
    return np.frombuffer(mapped, np.uint8).reshape(plane.shape)


class EncoderInput:
    """The frame that the encoder reads. It is filled again for each step, since the encoder copies it.

    A decoded frame is never given to the encoder directly, because the output would inherit its tags.
    """

    def __init__(self, camera: Camera) -> None:
        self._frame = av.VideoFrame(camera.width, camera.height, choose_pixel_format(camera))
        self._planes = view_planes(self._frame)
        luma, blue, red = self._planes
        # The arithmetic needs 16 bits. All the arrays below are views of this one buffer.
        self._levels = np.empty(luma.size + blue.size + red.size, np.uint16)
        self._luma, self._chroma = np.split(self._levels, [luma.size])
        self._uint16_planes = [self._luma.reshape(luma.shape), *self._chroma.reshape(2, *blue.shape)]

    def fill(self, planes: Iterable[NDArray[Any]]) -> av.VideoFrame:
        """Copy limited-range planes into the frame, and return it."""
        for plane, target in zip(planes, self._planes, strict=True):
            target[...] = plane
        return self._frame

    def fill_from_full_range(self, planes: Iterable[Pixels]) -> av.VideoFrame:
        """Convert a JPEG's planes to the limited range, copy them into the frame, and return it.

        FFmpeg's scaler is slower at this, and PyAV's releases disagree on when it changes the range.
        """
        for plane, target in zip(planes, self._uint16_planes, strict=True):
            target[...] = plane
        self._luma *= _LUMA_SCALE
        self._luma += _LUMA_OFFSET
        self._chroma *= _CHROMA_SCALE
        self._chroma += _CHROMA_OFFSET
        self._levels >>= _SHIFT
        return self.fill(self._uint16_planes)
