import math

import pytest

from robomme_data.core.p_values import holm_correct


def test_holm_keeps_the_order_stops_at_one_and_leaves_out_tests_that_were_not_made():
    assert holm_correct([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert holm_correct([0.7, math.nan, 0.6]) == pytest.approx([1, math.nan, 1], nan_ok=True)
    assert holm_correct([math.nan, 0.02]) == pytest.approx([math.nan, 0.02], nan_ok=True)
    assert holm_correct([]) == []
