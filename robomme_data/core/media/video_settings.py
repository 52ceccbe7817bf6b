"""Define how the videos of an output folder are encoded."""

import os
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, cast

if TYPE_CHECKING:  # `--help` imports this module, and should not wait for NumPy.
    from robomme_data.core.episode import Camera

VideoCodec = Literal["h264", "av1"]

DEFAULT_CRF: dict[VideoCodec, int] = {"h264": 21, "av1": 30}
CRF_RANGES: dict[VideoCodec, range] = {"h264": range(52), "av1": range(1, 64)}
MAX_FPS = 240  # The AV1 encoder accepts no higher rate.


@dataclass(frozen=True)
class VideoSettings:
    """A video's rate, its codec, its quality and the distance between keyframes."""

    fps: int
    codec: VideoCodec = "h264"
    crf: int = DEFAULT_CRF["h264"]
    keyframe_interval: int = 2  # This is LeRobot's default. Reading any frame decodes at most two.

    @property
    def encoder_name(self) -> str:
        """FFmpeg's name for the encoder."""
        return "libsvtav1" if self.codec == "av1" else "libx264"

    @property
    def encoder_options(self) -> dict[str, str]:
        """FFmpeg's options for the encoder."""
        options = {"crf": str(self.crf), "g": str(self.keyframe_interval)}
        if self.codec == "av1":
            return options | {"preset": "12", "svtav1-params": "lp=1"}
        return options | {"preset": "ultrafast", "x264-params": "cpu-independent=1"}

    def can_encode(self, camera: "Camera") -> bool:
        """Return whether the encoder accepts the camera's frame size. Its releases differ, so we try it."""
        import av

        silence_av1_encoder()
        try:
            context = cast(av.VideoCodecContext, av.CodecContext.create(self.encoder_name, "w"))
            context.width = camera.width
            context.height = camera.height
            context.pix_fmt = choose_pixel_format(camera)
            context.time_base = Fraction(1, self.fps)
            context.options = {**self.encoder_options}
            context.thread_count = 1
            context.open()
            context.encode(None)
        except (av.FFmpegError, ValueError):
            return False
        return True


def silence_av1_encoder() -> None:
    """Stop the AV1 encoder from printing a banner for every file."""
    os.environ.setdefault("SVT_LOG", "1")


def choose_pixel_format(camera: "Camera") -> str:
    """Return the pixel format for a camera's video: 4:2:0, or 4:4:4 if a side has an odd length."""
    has_odd_side = camera.height % 2 == 1 or camera.width % 2 == 1
    return "yuv444p" if has_odd_side else "yuv420p"
