"""Time is stored in steps. A clock says how many of them pass in a second."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from numbers import Rational, Real

from robomme_data.core.errors import UsageError, plain_scalar
from robomme_data.core.limits import MAX_EPISODE_STEPS

Number = int | float | Fraction
Clock = str | Number

_DENOMINATOR_DIGITS = 6


def exact(name: str, value: object) -> Fraction:
    """The positive fraction that `value` stands for: `50 / 3` and `"50/3"` are 50/3, and `0.1` is 1/10."""
    with suppress(ValueError, ArithmeticError):
        number = plain_scalar(value)
        if isinstance(number, str):
            number = Fraction(number) if "/" in number else float(number)
        if isinstance(number, Real) and not isinstance(number, bool) and 0 < float(number) < math.inf:
            if isinstance(number, Rational):
                return Fraction(int(number.numerator), int(number.denominator))
            return _simplest(float(number), getattr(value, "itemsize", 8))
    raise UsageError(f"{name} must be a positive number, not {value!r}")


def plain_number(name: str, value: object) -> Number:
    """One spelling for each positive number, as a user would type it: 30, 0.5 or Fraction(50, 3)."""
    fraction, given = exact(name, value), plain_scalar(value)
    if fraction.denominator == 1:
        return int(fraction)
    if Fraction(repr(float(fraction))) == fraction == exact(name, float(fraction)):
        return float(fraction)
    is_approximated = isinstance(given, float) and exact(name, given) == fraction and float(fraction) != given
    return float(given) if is_approximated else fraction


def _simplest(number: float, itemsize: int) -> Fraction:
    """A simple fraction that rounds to `number` in a float of `itemsize` bytes, else the nearest one."""
    code = {2: "e", 4: "f"}.get(itemsize, "d")
    for digits in range(_DENOMINATOR_DIGITS + 1):
        fraction = Fraction(number).limit_denominator(10**digits)
        if struct.pack(code, float(fraction)) == struct.pack(code, number):
            break
    return fraction or Fraction(number)


def resolve_clock(clock: Clock, named: Mapping[str, Fraction]) -> Fraction:
    """Steps a second, from a clock's name or its number."""
    if isinstance(name := plain_scalar(clock), str) and name in named:
        return named[name]
    try:
        return exact("clock", clock)
    except UsageError:
        choices = "".join(f"{each!r} ({rate} steps a second), " for each, rate in named.items())
        raise UsageError(f"unknown clock {clock!r}; use {choices}or a positive number") from None


def steps_per_action(clock: Fraction, action_fps: object) -> Fraction:
    """The pace: how many recorded steps one action covers."""
    fps = clock if action_fps is None else exact("action_fps", action_fps)
    if fps > clock:
        raise UsageError(
            f"action_fps={action_fps} is above the clock; any rate above 0 and up to {clock} is valid"
        )
    if clock / fps > MAX_EPISODE_STEPS:
        raise UsageError(f"with action_fps={action_fps}, one action would be longer than any episode")
    return clock / fps


def step_after(actions: int, pace: Fraction) -> int:
    """The recorded steps that so many actions cover, at `pace` steps an action."""
    return actions * pace.numerator // pace.denominator
