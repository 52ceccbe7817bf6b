"""Made-up clues that give an answer away. Where the test misses one, it cannot vouch for the real clue."""

from collections.abc import Iterator, Mapping

import numpy as np

from robomme_data.answers.clues import Clue
from robomme_data.answers.parts import Codes
from robomme_data.answers.prepared import Values, robust_columns
from robomme_data.answers.probe import Probe

_MARK_SPREAD = 0.8  # of the distance between a marked and an unmarked scene


def hardest_perfect_clue(like: Clue, parts: Mapping[str, Codes], seed: int) -> tuple[str, Values]:
    """Of the clues that give one part away in full, the part and the columns of the one that scores worst."""
    return max(_perfect_clues(like, parts, seed), key=lambda clue: Probe(clue[1], parts).score)


def _perfect_clues(like: Clue, parts: Mapping[str, Codes], seed: int) -> Iterator[tuple[str, Values]]:
    rng, spread = np.random.default_rng(seed), 0 if like.is_exact else _MARK_SPREAD
    for name, labels in parts.items():
        count = labels.max() + 1
        # A range of numbers for each label, as lengths would have.
        ranges = rng.permutation(count)[labels] + rng.random(len(labels))
        yield name, robust_columns(ranges[:, None])
        if like.values.shape[1] > 1:  # a column for each label, as words or pixels would have
            marks = np.eye(count)[labels]
            yield name, robust_columns(marks + spread * rng.random(marks.shape))
