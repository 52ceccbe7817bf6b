"""Time is stored in steps. A clock says how many of them pass in a second."""

import math
from collections.abc import Mapping
from fractions import Fraction
from numbers import Rational, Real

from robomme_data.core.errors import UsageError

Number = int | float | Fraction
Clock = str | Number

_LARGEST_DENOMINATOR = 1_000_000


def exact(name: str, value: object) -> Fraction:
    """The positive fraction that `value` stands for: the float `50 / 3` is 50/3 and `0.1` is 1/10."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    return Fraction(float(value)).limit_denominator(_LARGEST_DENOMINATOR) or Fraction(float(value))


def resolve_clock(clock: Clock, named: Mapping[str, Fraction]) -> Fraction:
    """Steps a second, from a clock's name or its number."""
    if isinstance(clock, str) and clock in named:
        return named[clock]
    try:
        return exact("clock", clock)
    except UsageError:
        choices = "".join(f"{name!r} ({rate} steps a second), " for name, rate in named.items())
        raise UsageError(f"unknown clock {clock!r}; use {choices}or a positive number") from None
