"""Recognising an encoder by its output on a fixed frame, within its own rounding.

Stored records depend on every number that makes the frame and the sums. Never change them.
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

_SUMS = 64  # they give the distance between two outputs to within about a tenth of it
_DIGITS = 5

# As shares of the output's norm. With DINOv2 and ResNet-18, float16 moves the output by up to 0.4%, and
# bfloat16 by up to 3.2%. So one limit cannot tell rounding from a change of 1.5%, and it follows `rounding`.
_LEAST_TOLERANCE, _MOST_TOLERANCE = 0.0075, 0.06
_TOLERANCE_PER_ROUNDING = 4
_NORM_TOLERANCE = 0.01  # rounding errors point in all directions, so they hardly change the norm


@dataclass(frozen=True)
class Probe:
    """A summary of one output of an encoder. It is small enough for a buffer's JSON."""

    sums: tuple[float, ...]  # each of a part of the numbers, with random signs
    norm: float
    rounding: float  # the encoder's rounding noise, as a share of the norm

    def __post_init__(self) -> None:
        if len(self.sums) != _SUMS or not np.isfinite([*self.sums, self.norm, self.rounding]).all():
            raise ValueError(f"a probe holds {_SUMS} sums, and only finite numbers")

    @classmethod
    def summarize(cls, output: NDArray[Any], rounding: float = 0) -> "Probe":
        """Summarize any array of numbers."""
        values = np.asarray(output, np.float64).ravel()
        signed = np.where(_random_bytes("signs", len(values)) < 128, values, -values)
        sums = tuple(_shorten(signed[first::_SUMS].sum()) for first in range(_SUMS))
        return cls(sums, _shorten(np.linalg.norm(values)), _shorten(rounding))

    def describe_change(self, other: "Probe") -> str | None:
        """Say how much the two outputs differ. Return None if rounding explains it."""
        tolerance = _TOLERANCE_PER_ROUNDING * max(self.rounding, other.rounding)
        tolerance = min(max(tolerance, _LEAST_TOLERANCE), _MOST_TOLERANCE)
        norm = max(self.norm, other.norm)
        distance = math.dist(self.sums, other.sums)
        stretch = abs(self.norm - other.norm)
        if distance <= tolerance * norm and stretch <= _NORM_TOLERANCE * norm:
            return None
        return f"about {max(distance, stretch) / norm:.1%}"


def fixed_frame(height: int, width: int) -> Pixels:
    """Draw large and small tiles of random colours. No value is 0 or 255."""

    def tiles(count: int) -> Pixels:
        colors = _random_bytes(f"tiles {count}", count * count * 3).reshape(count, count, 3)
        rows, columns = np.arange(height) * count // height, np.arange(width) * count // width
        return colors[np.ix_(rows, columns)]

    mixed = tiles(6) // 4 * 3 + tiles(25) // 5
    tinted = mixed // 4 * np.array([4, 3, 2])  # so that even the mean colour shows swapped channels
    return np.asarray(1 + tinted, np.uint8)


def take_probe(encode: Callable[[Pixels], NDArray[Any]], height: int, width: int) -> Probe:
    """Run an encoder on the fixed frame, and measure how much it rounds."""

    def output(frame: Pixels) -> NDArray[np.float64]:
        # Copies, since an encoder may change its input and reuse its result.
        return np.array(encode(np.array([frame])), np.float64)

    frame = fixed_frame(height, width)
    plain = output(frame)
    if change := Probe.summarize(plain).describe_change(Probe.summarize(output(frame))):
        raise UsageError(f"its results for one frame differ by {change}. Is it in training mode?")

    # Make a few pixels one level greener, and one level less green. The two effects cancel out, and what
    # remains is rounding: about 0.1% or less for a network in float32, and over 1% in bfloat16.
    nudge = np.zeros_like(frame)
    nudge[::16, ::16, 1] = 1
    noise = output(frame + nudge) + output(frame - nudge) - 2 * plain
    return Probe.summarize(plain, float(np.linalg.norm(noise) / (np.linalg.norm(plain) or 1)))


def _random_bytes(label: str, count: int) -> NDArray[np.uint8]:
    """A hash gives the same bytes in every release, which NumPy's generators do not promise."""
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(count), np.uint8)


def _shorten(number: Any) -> float:
    return float(f"{number:.{_DIGITS}g}")
