"""Turn a `split` in the notation of `datasets`, such as "train[:10%]", into the rows of each episode."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import datasets

from robomme_data.core.errors import UsageError

TRAIN = "train"  # This is the only split of a converted dataset.

_ALL_SPLITS = "all"  # `datasets` gives this name to the sum of all splits.
_EXAMPLES = "'train[:10]', 'train[-20%:]' or 'train[:10]+train[50:60]'"


class RowSpan(NamedTuple):
    """The rows of one episode from step `start` up to step `stop`, which is not included."""

    episode: int
    start: int
    stop: int


def find_row_spans(split: object, episodes: Sequence[int], lengths: Sequence[int]) -> list[RowSpan]:
    """Return the rows that `split` selects, counted through `episodes` in their order.

    With two episodes of 20 rows, "train[15:25]" gives `[RowSpan(0, 15, 20), RowSpan(1, 0, 5)]`.
    """
    row_count = sum(lengths[episode] for episode in episodes)
    spans: list[RowSpan] = []
    for rows in _parse_split(str(split), row_count):
        spans += _divide_among_episodes(rows, episodes, lengths)
    if not spans:
        raise UsageError(f"split {str(split)!r} selects none of the {row_count:,} rows")
    return spans


def _parse_split(text: str, row_count: int) -> list[range]:
    """Return a range of rows for each term of the sum in `text`."""
    if text == _ALL_SPLITS:
        return [range(row_count)]
    try:
        terms = datasets.ReadInstruction.from_spec(text).to_absolute({TRAIN: row_count})
    except ValueError as error:
        reason = str(error).removesuffix(".")
        raise UsageError(
            f"unknown split {text!r}; choose from: {TRAIN}, or a slice such as {_EXAMPLES} ({reason})"
        ) from None
    return [range(term.from_, term.to) for term in terms]


def _divide_among_episodes(rows: range, episodes: Sequence[int], lengths: Sequence[int]) -> Iterator[RowSpan]:
    first_row = 0
    for episode in episodes:
        start = max(rows.start - first_row, 0)
        stop = min(rows.stop - first_row, lengths[episode])
        if start < stop:
            yield RowSpan(episode, start, stop)
        first_row += lengths[episode]
