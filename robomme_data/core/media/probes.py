"""Recognise an encoder by its output on a fixed frame. A short summary of that output is called a probe.

Users' feature folders and checkpoints store probes. So never change a number that the fixed frame or the
sums depend on.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError

_SUM_COUNT = 64  # This many sums give the distance between two outputs to within about a tenth.
_DIGITS = 5

# The tolerances are shares of the output's norm. With DINOv2 and ResNet-18, float16 changes the output by up
# to 0.4%, and bfloat16 by up to 3.2%. Other weights may change it by only 1.5%, so no fixed limit can
# separate the two causes. The tolerance therefore grows with the measured rounding.
_MIN_TOLERANCE = 0.0075
_MAX_TOLERANCE = 0.06
_TOLERANCE_PER_ROUNDING = 4
_NORM_TOLERANCE = 0.01  # Rounding errors point in all directions, so they hardly change the norm.


@dataclass(frozen=True)
class EncoderProbe:
    """A summary of one output of an encoder. It is small enough for a buffer's JSON.

    Attributes:
        sums: Sum i adds every 64th number of the output, starting at number i, with fixed random signs.
        norm: The Euclidean norm of the output.
        rounding: The encoder's rounding noise, as a share of the norm.
    """

    sums: tuple[float, ...]
    norm: float
    rounding: float

    def __post_init__(self) -> None:
        if len(self.sums) != _SUM_COUNT or not np.isfinite([*self.sums, self.norm, self.rounding]).all():
            raise ValueError(f"a probe holds {_SUM_COUNT} sums, and only finite numbers")

    @classmethod
    def summarize(cls, output: NDArray[Any], rounding: float = 0) -> "EncoderProbe":
        """Return the probe of an array of any shape."""
        values = np.asarray(output, np.float64).ravel()
        is_positive = _draw_bytes("signs", len(values)) < 128
        signed = np.where(is_positive, values, -values)
        sums = tuple(_shorten(signed[first::_SUM_COUNT].sum()) for first in range(_SUM_COUNT))
        return cls(sums, _shorten(np.linalg.norm(values)), _shorten(rounding))

    def describe_change(self, other: "EncoderProbe") -> str | None:
        """Say how much the two outputs differ, as in "about 3.0%". Return None if rounding explains it."""
        tolerance = _TOLERANCE_PER_ROUNDING * max(self.rounding, other.rounding)
        tolerance = min(max(tolerance, _MIN_TOLERANCE), _MAX_TOLERANCE)
        norm = max(self.norm, other.norm)
        distance = math.dist(self.sums, other.sums)
        norm_change = abs(self.norm - other.norm)
        if distance <= tolerance * norm and norm_change <= _NORM_TOLERANCE * norm:
            return None
        return f"about {max(distance, norm_change) / norm:.1%}"


def draw_test_frame(height: int, width: int) -> Pixels:
    """Return the test frame, which shows large and small tiles of random colours. No value is 0 or 255."""
    large_tiles = _draw_tiles(6, height, width)
    small_tiles = _draw_tiles(25, height, width)
    mixed = large_tiles // 4 * 3 + small_tiles // 5
    tinted = mixed // 4 * np.array([4, 3, 2])  # With a tint, even the mean colour shows swapped channels.
    return np.asarray(1 + tinted, np.uint8)


def _draw_tiles(tiles_per_side: int, height: int, width: int) -> Pixels:
    color_bytes = _draw_bytes(f"tiles {tiles_per_side}", tiles_per_side * tiles_per_side * 3)
    colors = color_bytes.reshape(tiles_per_side, tiles_per_side, 3)
    tile_rows = np.arange(height) * tiles_per_side // height
    tile_columns = np.arange(width) * tiles_per_side // width
    return colors[np.ix_(tile_rows, tile_columns)]


def take_probe(encode: Callable[[Pixels], NDArray[Any]], height: int, width: int) -> EncoderProbe:
    """Run an encoder on the fixed frame, and measure how much it rounds."""

    def encode_one(frame: Pixels) -> NDArray[np.float64]:
        # Both arrays are copied, because an encoder may change its input and reuse its output.
        return np.array(encode(np.array([frame])), np.float64)

    frame = draw_test_frame(height, width)
    output = encode_one(frame)
    second_output = encode_one(frame)
    if change := EncoderProbe.summarize(output).describe_change(EncoderProbe.summarize(second_output)):
        raise UsageError(f"its results for one frame differ by {change}. Is it in training mode?")

    # Make a few pixels one level greener, and one level less green. The two effects cancel, and what
    # remains is rounding: about 0.1% or less for a network in float32, and over 1% in bfloat16.
    nudge = np.zeros_like(frame)
    nudge[::16, ::16, 1] = 1
    noise = encode_one(frame + nudge) + encode_one(frame - nudge) - 2 * output
    rounding = np.linalg.norm(noise) / (np.linalg.norm(output) or 1)
    return EncoderProbe.summarize(output, float(rounding))


def _draw_bytes(label: str, count: int) -> NDArray[np.uint8]:
    """Return random bytes from a hash. NumPy's generators do not promise the same bytes in every release."""
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(count), np.uint8)


def _shorten(number: Any) -> float:
    return float(f"{number:.{_DIGITS}g}")
