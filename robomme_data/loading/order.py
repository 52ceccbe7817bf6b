"""The order of an epoch's samples, which depends only on the seed, the epoch and the weights."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError

_FLOAT64_DIGITS = 53  # A float64 holds a whole number of this many bits exactly.


class SampleOrder(NamedTuple):
    """The rule for the order of all epochs.

    Attributes:
        size: The number of samples.
        shuffle: False keeps the samples in the order of their indices.
        seed: The random seed.
        weights: A weight for each sample, or None to give every sample once.
    """

    size: int
    shuffle: bool
    seed: object
    weights: NDArray[np.float64] | None

    @classmethod
    def choose(cls, size: int, seed: object, weights: object, *, shuffle: bool) -> "SampleOrder":
        """Return the order for a caller's arguments, or raise `UsageError`."""
        if weights is None:
            return cls(size, shuffle, seed, None)
        if not shuffle:
            raise UsageError("weights draw samples at random, so leave out shuffle=False")
        return cls(size, shuffle, seed, _check_weights(weights, size))

    def draw(self, epoch: int) -> NDArray[np.int64]:
        """Return the indices of an epoch's `size` samples. With weights, they are drawn with replacement."""
        if not self.shuffle:
            return np.arange(self.size)
        # NumPy's generators may give other numbers in another release, and a standard hash function cannot.
        random_bytes = hashlib.shake_128(digest_values(self.seed, epoch).encode()).digest(8 * self.size)
        random_numbers = np.frombuffer(random_bytes, "<u8")
        if self.weights is None:
            return np.argsort(random_numbers, kind="stable")

        # Each sample has an interval of [0, 1), whose length is its share of the weights.
        totals = np.cumsum(self.weights / self.weights.max())
        interval_ends = totals / totals[-1]
        fractions = (random_numbers >> np.uint64(64 - _FLOAT64_DIGITS)) / 2.0**_FLOAT64_DIGITS
        indices: NDArray[np.int64] = np.searchsorted(interval_ends, fractions, side="right")
        return indices

    def describe(self) -> dict[str, object]:
        """Return plain values that differ if the order differs."""
        weights_digest = None
        if self.weights is not None:
            weights_digest = hashlib.sha256(self.weights.astype("<f8").tobytes()).hexdigest()
        return {"shuffle": self.shuffle, "seed": self.seed, "weights": weights_digest}


def _check_weights(weights: object, size: int) -> NDArray[np.float64]:
    expected = f"weights must be {size:,} numbers, one for each sample, as task_weights() returns them"
    try:
        checked = np.asarray(weights).astype(np.float64)  # This is a copy, which the caller cannot change.
    except (TypeError, ValueError):
        raise UsageError(f"{expected}, not a {type(weights).__name__} of other values") from None
    if checked.shape != (size,):
        raise UsageError(f"{expected}, not an array of shape {checked.shape}")
    if not (np.isfinite(checked).all() and (checked >= 0).all() and checked.any()):
        raise UsageError("weights must be finite and 0 or more, and at least one must be above 0")
    return checked
