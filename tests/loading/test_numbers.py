"""A number means the same however it is spelled."""

from fractions import Fraction

import numpy as np
import pytest

from robomme_data import UsageError
from robomme_data.core.clocks import resolve_clock
from robomme_data.core.errors import as_whole_number
from robomme_data.loading.selection import choose_episodes

NO_NUMBERS = [True, np.True_, None, "many", b"3", [3], np.array([3]), 3j, float("nan"), float("inf")]


@pytest.mark.parametrize(
    "value", [30, 30.0, np.uint8(30), np.float32(30), np.array(30), Fraction(30)], ids=repr
)
def test_a_whole_number_becomes_a_plain_int(value):
    assert repr(as_whole_number("fps", value)) == "30"


@pytest.mark.parametrize("value", [*NO_NUMBERS, "30", 2.5, 0, -1], ids=repr)
def test_anything_else_is_no_whole_number(value):
    with pytest.raises(UsageError, match="fps must be a whole number of at least 1"):
        as_whole_number("fps", value)


@pytest.mark.parametrize(
    ("rate", "spellings"),
    [
        (Fraction(50, 3), ["50/3", 50 / 3, np.float32(50 / 3), np.array(50 / 3), "sim", np.str_("sim")]),
        (Fraction(30), ["30", "30.0", 30.0, np.uint8(30), np.float16(30), np.array(30)]),
        (Fraction(2997, 100), ["29.97", 29.97, np.float32(29.97)]),
    ],
)
def test_every_spelling_of_a_rate_is_one_clock(rate, spellings):
    assert {resolve_clock(clock, {"sim": Fraction(50, 3)}) for clock in spellings} == {rate}


@pytest.mark.parametrize("clock", [*NO_NUMBERS, "1/0", "-5", "nan", "1e999999999", ""], ids=repr)
def test_anything_else_is_no_clock(clock):
    with pytest.raises(UsageError, match="or a positive number"):
        resolve_clock(clock, {})


def test_episodes_are_one_number_a_slice_or_any_collection():
    for one in (1, 1.0, np.int8(1), np.array(1), np.array([1]), slice(1, 2), {1}):
        assert repr(choose_episodes(one, 4)) == "[1]"
    assert choose_episodes(np.array([2.0, 0.0]), 4) == [2, 0]
    assert choose_episodes(slice(-2, None), 4) == [2, 3]
    for wrong in ("1", b"\1", True, -1, 4, [], [1, 1.0], np.array([True, False]), np.eye(2), slice("a")):
        with pytest.raises(UsageError):
            choose_episodes(wrong, 4)
