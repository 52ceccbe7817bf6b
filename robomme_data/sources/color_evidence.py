"""Reading the colour order of unmarked frames off the side MP4, whose colours are always true."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robomme_data.core.manifest import ColorOrder
from robomme_data.core.trajectory import FrameSeries, Pixels
from robomme_data.media import images
from robomme_data.media.video_reader import VideoReader

_STEPS_SEARCHED = 64  # for unmarked frames, in an episode that may mix both kinds
_FRAMES_COMPARED = 4
_MIN_RED_BLUE_GAP = 10  # levels; grayer pixels read the same either way
_MIN_TELLING_SHARE = 0.001
_MIN_ERROR_RATIO = 2.5
_MAX_MATCHING_ERROR = 32  # levels; above this the video shows something else


@dataclass(frozen=True)
class ColorEvidence:
    """Mean red and blue error against the video under each reading, over the pixels where they differ."""

    video: Path
    step: int
    error_as_rgb: float
    error_as_bgr: float

    @property
    def order(self) -> ColorOrder | None:
        better, worse = sorted((self.error_as_rgb, self.error_as_bgr))
        if better > _MAX_MATCHING_ERROR or worse < _MIN_ERROR_RATIO * better:
            return None
        return "rgb" if better == self.error_as_rgb else "bgr"

    def __str__(self) -> str:
        errors = f"{self.error_as_rgb:.1f} read as rgb and {self.error_as_bgr:.1f} as bgr"
        return f"frame {self.step} differs from {self.video.name} by {errors}"


def compare_with_video(frames: FrameSeries, length: int, video: Path) -> ColorEvidence | None:
    """The first clear difference between the two readings, or None."""
    steps = _unmarked_steps(frames, length)
    if not steps:
        return None
    with VideoReader(video) as reader:
        for step in steps:
            try:
                decoded = images.decode(bytes(frames.read(step, step + 1)[0]))
            except images.FrameError:
                continue  # the conversion reports it
            (truth,) = reader.frames_at([step], size=(decoded.shape[0], decoded.shape[1]))
            errors = errors_as_rgb_and_bgr(decoded, truth)
            if errors and (evidence := ColorEvidence(video, step, *errors)).order:
                return evidence
    return None


def errors_as_rgb_and_bgr(pixels: Pixels, truth: Pixels) -> tuple[float, float] | None:
    """How far `pixels` lie from `truth` as they are, and exchanged. None where they are nearly gray."""
    red_blue = pixels[..., ::2].astype(np.int16)
    telling = np.abs(red_blue[..., 0] - red_blue[..., 1]) >= _MIN_RED_BLUE_GAP
    if telling.mean() < _MIN_TELLING_SHARE:
        return None
    ours, true = red_blue[telling], truth[..., ::2][telling]
    return float(np.abs(ours - true).mean()), float(np.abs(ours[:, ::-1] - true).mean())


def _unmarked_steps(frames: FrameSeries, length: int) -> list[int]:
    found = []
    for step in np.unique(np.linspace(0, length - 1, _STEPS_SEARCHED, dtype=int)).tolist():
        (frame,) = frames.read(step, step + 1)
        try:
            if isinstance(frame, bytes) and not images.read_header(frame).marked:
                found.append(step)
        except images.FrameError:
            continue
    return found[:: max(1, len(found) // _FRAMES_COMPARED)]
