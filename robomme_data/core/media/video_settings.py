"""How video is encoded."""

import os
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, cast

if TYPE_CHECKING:  # `--help` reads this module, and should not wait for NumPy
    from robomme_data.core.episode import Camera

VideoCodec = Literal["h264", "av1"]

DEFAULT_CRF: dict[VideoCodec, int] = {"h264": 21, "av1": 30}
CRF_RANGES: dict[VideoCodec, range] = {"h264": range(52), "av1": range(1, 64)}
MAX_FPS = 240  # the AV1 encoder's limit


@dataclass(frozen=True)
class VideoSettings:
    fps: int
    codec: VideoCodec = "h264"
    crf: int = DEFAULT_CRF["h264"]
    keyframe_interval: int = 2  # LeRobot's own default: any frame is at most two decodes away

    @property
    def encoder(self) -> tuple[str, dict[str, str]]:
        options = {"crf": str(self.crf), "g": str(self.keyframe_interval)}
        if self.codec == "av1":
            return "libsvtav1", options | {"preset": "12", "svtav1-params": "lp=1"}
        return "libx264", options | {"preset": "ultrafast", "x264-params": "cpu-independent=1"}

    def can_encode(self, camera: "Camera") -> bool:
        """The encoder is asked, since the sizes that it takes differ from release to release."""
        import av

        os.environ.setdefault("SVT_LOG", "1")  # else the AV1 encoder prints a banner
        name, options = self.encoder
        try:
            context = cast(av.VideoCodecContext, av.CodecContext.create(name, "w"))
            context.width, context.height, context.pix_fmt = camera.width, camera.height, pixel_format(camera)
            context.time_base, context.options, context.thread_count = Fraction(1, self.fps), {**options}, 1
            context.open()
            context.encode(None)
        except (av.FFmpegError, ValueError):
            return False
        return True


def pixel_format(camera: "Camera") -> str:
    """4:2:0, unless an odd side forbids it."""
    return "yuv444p" if camera.height % 2 or camera.width % 2 else "yuv420p"
