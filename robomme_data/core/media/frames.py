"""One source frame on its way to true colour, decoded at most once."""

from typing import Literal

import numpy as np

from robomme_data.core.episode import Camera, Pixels, StoredFrame, VideoFrame
from robomme_data.core.media import images, png

ImageCodec = Literal["png", "raw", "jpeg"]  # "raw" is PNG without compression
FrameKind = Literal["raw", "marked", "unmarked"]


class TrueColorFrame:
    """Wraps a frame as the source stores it. `swapped` is the verdict on unmarked frames."""

    def __init__(self, stored: StoredFrame, camera: Camera, *, swapped: bool) -> None:
        self._stored = stored
        self._pixels: Pixels | None = None
        self._is_jpeg = self._is_common_jpeg = False
        self.kind: FrameKind = "raw"
        if isinstance(stored, bytes):
            header = images.read_header(stored)
            header.require_size(camera.height, camera.width)
            stored = stored[: header.end]
            # Depth maps and camera matrices describe the pixels as stored, so an orientation is not applied.
            self._stored = images.without_orientation(stored) if header.has_orientation else stored
            self._is_jpeg, self._is_common_jpeg = header.is_jpeg, header.is_common_jpeg
            self.kind = "marked" if header.marked else "unmarked"
        elif stored.shape != camera.shape or not (isinstance(stored, VideoFrame) or stored.dtype == np.uint8):
            raise images.FrameError(f"the frame is not {camera.width}x{camera.height} RGB like the first")
        elif isinstance(stored, VideoFrame):
            self.kind = "unmarked"
        self._swapped = swapped and self.kind == "unmarked"

    @property
    def source_jpeg(self) -> bytes | None:
        """The source's own bytes, where every decoder reads them as the same true-colour RGB picture."""
        usable = self._is_common_jpeg and not self._swapped
        return self._stored if usable and isinstance(self._stored, bytes) else None

    @property
    def source_video(self) -> VideoFrame | None:
        """The source's own decoded frame, where its colours are true."""
        return self._stored if isinstance(self._stored, VideoFrame) and not self._swapped else None

    @property
    def pixels(self) -> Pixels:
        if self._pixels is None:
            stored = self._stored
            pixels = images.decode(stored) if isinstance(stored, bytes) else stored
            pixels = pixels.pixels() if isinstance(pixels, VideoFrame) else pixels
            self._pixels = _swap_red_and_blue(pixels) if self._swapped else pixels
        return self._pixels

    def encoded(self, lossless_as: ImageCodec) -> bytes:
        """The image to embed. `lossless_as` applies to frames that the source stored without loss."""
        stored = self._stored
        if jpeg := self.source_jpeg or (self.source_video and self.source_video.jpeg()):
            return jpeg
        if self._is_jpeg or isinstance(stored, VideoFrame) or lossless_as == "jpeg":
            return images.encode_jpeg(self.pixels)
        if lossless_as == "png" and isinstance(stored, bytes) and not self._swapped and png.is_plain(stored):
            return stored
        return png.encode(self.pixels, compressed=lossless_as == "png")


def _swap_red_and_blue(pixels: Pixels) -> Pixels:
    # Three plane copies are several times faster than one copy through a reversed last axis.
    swapped = np.array(pixels)
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped
