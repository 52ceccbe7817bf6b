"""How video is encoded."""

from dataclasses import dataclass
from typing import Literal

from robomme_data.core.features import Camera

VideoCodec = Literal["h264", "av1"]


@dataclass(frozen=True)
class VideoSettings:
    fps: int
    codec: VideoCodec = "h264"
    crf: int = 21
    keyframe_interval: int = 2  # LeRobot's own default: any frame is at most two decodes away

    @property
    def encoder(self) -> tuple[str, dict[str, str]]:
        options = {"crf": str(self.crf), "g": str(self.keyframe_interval)}
        if self.codec == "av1":
            return "libsvtav1", options | {"preset": "12", "svtav1-params": "lp=1"}
        return "libx264", options | {"preset": "ultrafast", "x264-params": "cpu-independent=1"}


def pixel_format(camera: Camera) -> str:
    """4:2:0, unless an odd side forbids it."""
    return "yuv444p" if camera.height % 2 or camera.width % 2 else "yuv420p"
