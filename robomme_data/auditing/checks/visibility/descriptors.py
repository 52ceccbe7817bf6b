"""Describe what a camera shows during a stretch, as one row of numbers for each scene.

Only the stretch's frames enter its row. A background that was estimated from the whole episode could contain
the cue, and subtracting it would then show the cue in every stretch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from robomme_data.auditing.checks.visibility.frames import Embeddings
from robomme_data.core.episode import Pixels

# Each column is one direction in RGB: brightness, red, green, blue, and the differences between two colours.
_COLOR_AXES = np.array(
    [[1, 2, -1, -1, 1.5, 0, -1.5], [1, -1, 2, -1, -1.5, 1.5, 0], [1, -1, -1, 2, 0, -1.5, 1.5]], np.float32
) / np.float32(3)
# All columns are scaled like levels of brightness, so that one noise level suits them all.
_LEVELS_PER_UNIT = 64
_LEVELS_PER_PIXEL_OF_MOTION = 1000
_LEVELS_PER_MEAN_CONTRAST = 16
_LEVELS_PER_PIXEL_OF_POSITION = 16
# The position of a lower peak is decided by noise.
_MIN_PEAK = 8
# So is the direction of a motion of fewer pixels.
_MIN_MOTION = 0.01

_Floats = NDArray[np.float32]


@dataclass(frozen=True)
class PooledFrames:
    """The frames of one camera and stretch, pooled over time. Each array has the scenes as its first axis.

    Attributes:
        mean: The mean thumbnail, of shape (scenes, height, width, 3).
        highest: The highest value of each pixel, which shows even a cue of one frame.
        lowest: The lowest value of each pixel.
        motion: How far the picture moved down and right, in pixels, of shape (scenes, 2).
        mean_embedding: An encoder's mean features, of shape (scenes, channels).
        highest_embedding: Its highest features.
    """

    mean: _Floats
    highest: _Floats
    lowest: _Floats
    motion: _Floats
    mean_embedding: _Floats
    highest_embedding: _Floats


def pool_frames(thumbnails: Pixels, embeddings: Embeddings) -> PooledFrames:
    """Pool the frames of a single scene."""
    frames = thumbnails.astype(np.float32)
    token_means, token_maxima = embeddings.swapaxes(0, 1)
    return PooledFrames(
        mean=frames.mean(axis=0, keepdims=True),
        highest=frames.max(axis=0, keepdims=True),
        lowest=frames.min(axis=0, keepdims=True),
        motion=_measure_motion(frames)[None],
        mean_embedding=token_means.mean(axis=0, keepdims=True),
        highest_embedding=token_maxima.max(axis=0, keepdims=True),
    )


def join_scenes(scenes: Sequence[PooledFrames]) -> PooledFrames:
    """Join the pooled frames of several scenes along the first axis."""
    names = [field.name for field in fields(PooledFrames)]
    return PooledFrames(*(np.concatenate([getattr(scene, name) for scene in scenes]) for name in names))


def pool_stretches(stretches: Sequence[PooledFrames]) -> PooledFrames:
    """Pool neighbouring stretches of equal length into one."""
    return PooledFrames(
        mean=np.stack([stretch.mean for stretch in stretches]).mean(axis=0),
        highest=np.stack([stretch.highest for stretch in stretches]).max(axis=0),
        lowest=np.stack([stretch.lowest for stretch in stretches]).min(axis=0),
        motion=np.stack([stretch.motion for stretch in stretches]).sum(axis=0),
        mean_embedding=np.stack([stretch.mean_embedding for stretch in stretches]).mean(axis=0),
        highest_embedding=np.stack([stretch.highest_embedding for stretch in stretches]).max(axis=0),
    )


def describe_frames(pooled: PooledFrames) -> _Floats:
    """Return the numbers from which the answer is read, of shape (scenes, columns)."""
    # Subtracting the neighbouring pixels removes a background or a light that differs by scene.
    contrast = pooled.mean - ndimage.uniform_filter(pooled.mean, size=(1, 3, 3, 1))
    images = [pooled.mean, contrast, pooled.highest - pooled.mean, pooled.mean - pooled.lowest]
    distances = np.linalg.norm(pooled.motion, axis=1, keepdims=True)
    directions = pooled.motion / (distances + _MIN_MOTION)
    blocks = [_LEVELS_PER_PIXEL_OF_MOTION * pooled.motion, _LEVELS_PER_UNIT * directions]
    for image in images:
        blocks += [image.reshape(len(image), -1), _summarize_colors(image)]
    for embedding in (pooled.mean_embedding, pooled.highest_embedding):
        if embedding.any():
            blocks.append(embedding * (_LEVELS_PER_UNIT / np.abs(embedding).mean()))
    return np.hstack(blocks)


def _summarize_colors(images: _Floats) -> _Floats:
    """Return each colour's extremes, its amount and the position of its peak.

    They show an object's colour, a count or a position, although the object is elsewhere in each scene.
    """
    colors = _COLOR_AXES.T @ images.reshape(len(images), -1, 3).swapaxes(1, 2)  # (scenes, axes, pixels)
    amounts = _LEVELS_PER_MEAN_CONTRAST * colors.clip(min=0).mean(axis=2)
    peaks = colors.max(axis=2)
    rows, columns = np.divmod(colors.argmax(axis=2), images.shape[2])
    position_scale = _LEVELS_PER_PIXEL_OF_POSITION * (peaks >= _MIN_PEAK)
    blocks = [peaks, colors.min(axis=2), amounts, position_scale * rows, position_scale * columns]
    return np.hstack(blocks).astype(np.float32)


def _measure_motion(frames: _Floats) -> _Floats:
    """Return the optical flow of the whole picture down and right, added up over these frames."""
    brightness = frames.sum(axis=3)  # (steps, height, width)
    changes = (brightness[1:] - brightness[:-1])[:, 1:-1, 1:-1]
    between = brightness[1:] + brightness[:-1]
    slopes_down = between[:, 2:, 1:-1] - between[:, :-2, 1:-1]
    slopes_right = between[:, 1:-1, 2:] - between[:, 1:-1, :-2]
    slopes = np.stack([slopes_down, slopes_right]) / 4  # (2, steps - 1, height - 2, width - 2)
    # Adding 1 avoids a division by zero in a blank picture.
    flows = -(slopes * changes).sum(axis=(2, 3)) / (np.square(slopes).sum(axis=(2, 3)) + 1)
    return np.asarray(flows.sum(axis=1), np.float32)
