"""Give a source's frame in true colour, and decode or encode it only when that is needed."""

from typing import Literal

import numpy as np

from robomme_data.core.episode import Camera, Pixels, StoredFrame, VideoFrame
from robomme_data.core.media import images, jpeg, png

ImageCodec = Literal["png", "raw", "jpeg"]  # "raw" is a PNG without compression.
# Raw arrays and marked JPEGs are always in true colour. Only unmarked frames may have red and blue swapped.
FrameKind = Literal["raw", "marked", "unmarked"]


class TrueColorFrame:
    """A source's frame in true colour. It is decoded at most once.

    Args:
        stored: The frame. `FrameError` is raised if it is damaged or does not have the camera's size.
        camera: The camera that took it.
        swapped: Whether the episode's unmarked frames have red and blue swapped.
    """

    def __init__(self, stored: StoredFrame, camera: Camera, *, swapped: bool) -> None:
        self.kind: FrameKind
        self._is_jpeg = False
        self._is_common_jpeg = False
        if isinstance(stored, bytes):
            header = images.read_header(stored)
            header.require_size(camera.height, camera.width)
            stored = stored[: header.end]
            if header.has_orientation:
                # Depth maps and camera matrices describe the stored pixels, so we must not rotate them.
                stored = jpeg.remove_orientation(stored)
            self._is_jpeg = header.is_jpeg
            self._is_common_jpeg = header.is_common_jpeg
            self.kind = "marked" if header.marked else "unmarked"
        else:
            _require_rgb(stored, camera)
            self.kind = "unmarked" if isinstance(stored, VideoFrame) else "raw"
        self._stored = stored
        self._is_swapped = swapped and self.kind == "unmarked"
        self._pixels: Pixels | None = None

    @property
    def source_jpeg(self) -> bytes | None:
        """The source's JPEG, or None unless every decoder reads it as the same true-colour RGB."""
        if isinstance(self._stored, bytes) and self._is_common_jpeg and not self._is_swapped:
            return self._stored
        return None

    @property
    def source_video(self) -> VideoFrame | None:
        """The source's video frame, or None unless it is one and its colours are true."""
        if isinstance(self._stored, VideoFrame) and not self._is_swapped:
            return self._stored
        return None

    @property
    def pixels(self) -> Pixels:
        """The pixels, as (H, W, 3) RGB in true colour."""
        if self._pixels is None:
            pixels = _decode(self._stored)
            self._pixels = _swap_red_and_blue(pixels) if self._is_swapped else pixels
        return self._pixels

    def encode(self, lossless_as: ImageCodec) -> bytes:
        """Return the image to store in a shard. The source's bytes are reused wherever they are right.

        Args:
            lossless_as: The codec for a frame that the source stored without loss. Others become JPEGs.
        """
        source_jpeg = self.source_jpeg
        if source_jpeg is not None:
            return source_jpeg
        source_video = self.source_video
        if source_video is not None:
            return source_video.jpeg()

        stored = self._stored
        is_lossy = self._is_jpeg or isinstance(stored, VideoFrame)
        if is_lossy or lossless_as == "jpeg":
            return images.encode_jpeg(self.pixels)
        if lossless_as == "raw":
            return png.encode(self.pixels, compressed=False)
        if isinstance(stored, bytes) and not self._is_swapped and png.is_bare_rgb(stored):
            return stored
        return png.encode(self.pixels)


def _require_rgb(frame: Pixels | VideoFrame, camera: Camera) -> None:
    has_right_type = isinstance(frame, VideoFrame) or frame.dtype == np.uint8
    if frame.shape != camera.shape or not has_right_type:
        raise images.FrameError(f"the frame is not {camera.width}x{camera.height} RGB like the first")


def _decode(stored: StoredFrame) -> Pixels:
    if isinstance(stored, bytes):
        return images.decode(stored)
    if isinstance(stored, VideoFrame):
        return stored.pixels()
    return stored


def _swap_red_and_blue(pixels: Pixels) -> Pixels:
    # Copying channel by channel is several times faster than one copy through a reversed last axis.
    swapped = np.array(pixels)
    swapped[..., 0] = pixels[..., 2]
    swapped[..., 2] = pixels[..., 0]
    return swapped
