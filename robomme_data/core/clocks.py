"""Exact arithmetic on rates.

Time is stored in steps. A *clock* says how many steps pass in a second, such as 15 or 50/3.
The *pace* says how many steps one action covers. It is 1 unless actions are played at a lower rate.
Both are fractions, because a float would put some frames one step off.
"""

import math
import struct
from collections.abc import Mapping
from fractions import Fraction
from numbers import Rational, Real

from robomme_data.core.errors import UsageError, as_plain_scalar
from robomme_data.core.limits import MAX_EPISODE_STEPS

Number = int | float | Fraction
Clock = str | Number  # A name such as "sim", or steps per second.

_MAX_DENOMINATOR_DIGITS = 6
_FLOAT_FORMATS = {2: "e", 4: "f", 8: "d"}  # The format of `struct` for each size in bytes.


def as_fraction(name: str, value: object) -> Fraction:
    """Return the argument called `name` as a positive fraction, or raise `UsageError`.

    Both `50 / 3` and `"50/3"` give 50/3, and `0.1` gives 1/10.
    """
    number = _parse_positive_number(value)
    if number is None:
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    if isinstance(number, Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    return _find_simplest_fraction(float(number), float_bytes=getattr(value, "itemsize", 8))


def _parse_positive_number(value: object) -> Real | None:
    try:
        number = as_plain_scalar(value)
        if isinstance(number, str):
            number = Fraction(number) if "/" in number else float(number)
        if isinstance(number, bool) or not isinstance(number, Real):
            return None
        return number if 0 < float(number) < math.inf else None
    except (ValueError, ArithmeticError):
        return None


def _find_simplest_fraction(number: float, float_bytes: int) -> Fraction:
    """Return a simple fraction that rounds to `number` in a float of this size, or else the nearest one.

    For example, the float32 16.666666 gives 50/3.
    """
    float_format = _FLOAT_FORMATS.get(float_bytes, "d")
    for digits in range(_MAX_DENOMINATOR_DIGITS + 1):
        fraction = Fraction(number).limit_denominator(10**digits)
        if struct.pack(float_format, float(fraction)) == struct.pack(float_format, number):
            break
    if fraction == 0:  # The number is too small for any of those denominators.
        return Fraction(number)
    return fraction


def normalize_number(name: str, value: object) -> Number:
    """Return a positive number in the one form that a user would type: 30, 0.5 or Fraction(50, 3).

    Equal settings then compare, print and serialise alike, however they were written.
    """
    fraction = as_fraction(name, value)
    if fraction.denominator == 1:
        return int(fraction)

    decimal = float(fraction)
    is_short_decimal = Fraction(repr(decimal)) == fraction and as_fraction(name, decimal) == fraction
    if is_short_decimal:
        return decimal

    # The fraction only approximates a float such as pi, which reads better as it was written.
    original = as_plain_scalar(value)
    if isinstance(original, float) and original != decimal and as_fraction(name, original) == fraction:
        return float(original)
    return fraction


def resolve_clock(clock: Clock, named: Mapping[str, Fraction]) -> Fraction:
    """Return the steps per second of a clock, which is a number or one of the `named` clocks."""
    name = as_plain_scalar(clock)
    if isinstance(name, str) and name in named:
        return named[name]
    try:
        return as_fraction("clock", clock)
    except UsageError:
        choices = "".join(f"{choice!r} ({rate} steps a second), " for choice, rate in named.items())
        raise UsageError(f"unknown clock {clock!r}; use {choices}or a positive number") from None


def compute_pace(clock: Fraction, action_fps: object) -> Fraction:
    """Return how many recorded steps one action covers. On a clock of 15, `action_fps=5` gives 3."""
    if action_fps is None:
        return Fraction(1)
    pace = clock / as_fraction("action_fps", action_fps)
    if pace < 1:
        raise UsageError(
            f"action_fps={action_fps} is above the clock; any rate above 0 and up to {clock} is valid"
        )
    if pace > MAX_EPISODE_STEPS:
        raise UsageError(f"with action_fps={action_fps}, one action would be longer than any episode")
    return pace


def count_steps(actions: int, pace: Fraction) -> int:
    """Return how many recorded steps have passed after this many actions.

    At a pace of 10/3, the first three actions end at steps 3, 6 and 10.
    """
    return actions * pace.numerator // pace.denominator


def count_actions(steps: int, pace: Fraction) -> int:
    """Return the fewest actions that cover this many recorded steps."""
    actions, remainder = divmod(steps * pace.denominator, pace.numerator)
    return actions + 1 if remainder else actions


def is_observed(step: int, pace: Fraction) -> bool:
    """Return whether an action ends at this step, so that a rollout gets an observation there."""
    return count_steps(count_actions(step, pace), pace) == step
