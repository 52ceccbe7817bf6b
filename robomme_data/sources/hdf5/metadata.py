"""Read an episode's instruction and rate, in each form that an HDF5 file may hold them."""

from functools import partial
from typing import Any, NamedTuple

from robomme_data.core.episode import Paraphrases
from robomme_data.core.errors import DataError
from robomme_data.sources.checks import require_short_instruction
from robomme_data.sources.hdf5.group import Hdf5Group
from robomme_data.sources.text import join_wordings, parse_wordings

_MAX_RATE = 1000


class StoredInstruction(NamedTuple):
    """The wordings of an instruction, and a notice if some of them could not be read."""

    wordings: Paraphrases
    notices: tuple[str, ...] = ()


def read_instruction(group: Hdf5Group, *keys: str) -> StoredInstruction:
    """Read every wording at `keys`, in the stored order. Keys that are missing are skipped.

    Training needs only the first wording, so a fault in a later one gives a notice and not an error.
    """
    wordings = []
    try:
        for key in keys:
            for value in _read_values(group, key):
                wordings.append(_parse_value(group, key, value))
    except DataError as error:
        readable = join_wordings(wordings)
        if not readable.seen:
            raise
        return StoredInstruction(readable, (f"{error} Only the paraphrases before it are kept.",))
    return StoredInstruction(join_wordings(wordings))


def _read_values(group: Hdf5Group, key: str) -> list[Any]:
    """Read a key that holds one string, several strings, or a group with `seen` and `unseen`."""
    splits = [name for name in group.list_members(key) if name in ("seen", "unseen")]
    if splits:
        return [{split: group.read_texts(f"{key}/{split}") for split in splits}]
    return group.read_texts(key) if key in group else []


def _parse_value(group: Hdf5Group, key: str, value: Any) -> Paraphrases:
    try:
        wordings = parse_wordings(value)
    except ValueError as error:
        raise group.make_error(key, str(error)) from error
    for text in wordings.seen + wordings.unseen:
        require_short_instruction(text, partial(group.make_error, key))
    return wordings


def read_rate(group: Hdf5Group, key: str) -> int | None:
    """Read a rate, which must be a whole number. Return None if the key is missing."""
    if key not in group:
        return None
    rate = float(group.read_numbers(key, ()))
    if not (1 <= rate <= _MAX_RATE and rate.is_integer()):
        raise group.make_error(key, f"is {rate:g}, not a whole number from 1 to {_MAX_RATE}")
    return int(rate)
