"""Format the rates, ranges and samplers that verdicts and figures mention."""

from collections.abc import Iterable
from fractions import Fraction

import pandas as pd

from robomme_data.history.sampler import Sampler


def format_rates(rates: Iterable[Fraction]) -> str:
    """Return a text such as "15, 16.7, 30 Hz"."""
    numbers = [f"{float(rate):.3g}" for rate in rates]
    return f"{', '.join(numbers)} Hz"


def format_range(values: pd.Series) -> str:
    """Return the lowest and the highest value, as in "2,899-2,942" or "0.4-3". Equal ends are given once."""
    is_large = values.max() >= 10
    ends = []
    for end in (values.min(), values.max()):
        ends.append(f"{end:,.0f}" if is_large or end % 1 == 0 else f"{end:.1f}")
    return "-".join(dict.fromkeys(ends))


def format_sampler(history: Sampler) -> str:
    """Return a sampler's `repr`, without TokenDrop's camera if that is the default."""
    return repr(history).replace(", camera=None", "")
