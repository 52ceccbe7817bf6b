"""Recognise the rules of older built-in specs, which analysis folders of format 2 store."""

from collections.abc import Sequence

from robomme_data.core.digests import digest_values
from robomme_data.core.tasks.rules import AnswerRule, RecallRule

_DIGEST_LENGTH = 12

# These are the digests of all built-in rules that format 2 stored, and that were corrected since.
_OUTDATED_DIGESTS = {
    "d7dc92025389",  # BinFill
    "2190c8b33f05",  # InsertPeg
    "4bb493f34eab",  # MoveCube
    "a8f4c60cbef9",  # PatternLock
    "7e7ab9afe81e",  # PickXtimes
    "ac95141eca0d",  # RouteStick
    "3d201c7c02cd",  # SwingXtimes
    "2fdc62bc5dae",  # SwingXtimes
    "4d6121f0af0e",  # VideoPlaceButton
    "867f3b7938d4",  # VideoPlaceOrder
    "13abc85bf7a4",  # VideoRepick
    "732ba90520b1",  # battery_try
    "6f72b6af5f73",  # blocks_ranking_try
    "2f20af321699",  # cover_blocks
    "3f24a197d787",  # place_block_mat
    "518ca9a4ae95",  # press_button
    "f9dc16490498",  # rearrange_blocks
    "a1a5b92cdfbe",  # swap_T
    "113f1faeae41",  # swap_blocks
}


def has_outdated_rules(answers: Sequence[AnswerRule], recalls: Sequence[RecallRule]) -> bool:
    """Return whether these are exactly the rules of an older built-in spec."""
    return _digest_rules(answers, recalls) in _OUTDATED_DIGESTS


def _digest_rules(answers: Sequence[AnswerRule], recalls: Sequence[RecallRule]) -> str:
    # Defaults are left out, so that a new key in the language changes no digest.
    rules = [rule.model_dump(exclude_defaults=True) for rule in (*answers, *recalls)]
    return digest_values(rules)[:_DIGEST_LENGTH]
