"""Checking a caller's choice of episodes, and the seed to draw them by or samples."""

from collections.abc import Iterable, Sequence
from typing import Any

from robomme_data.errors import UsageError, plain_scalar, whole_number


def chosen_episodes(episodes: int | slice | Iterable[int] | None, count: int) -> Sequence[int]:
    """Plain ints, from one episode index, a slice, or any collection of indices such as a NumPy array."""
    if episodes is None:
        return range(count)
    chosen = [whole_number("an episode", each, minimum=0) for each in listed(episodes, count)]
    for episode in chosen:
        if episode >= count:
            raise UsageError(f"there is no episode {episode}; the dataset has 0 to {count - 1}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError("episodes must name at least one episode, and each only once")
    return chosen


def sample_index(index: object, count: int) -> int:
    """From 0 to `count - 1`. A negative index counts from the end."""
    position = whole_number("a sample's index", index, minimum=None)
    if not -count <= position < count:
        raise IndexError(f"no sample {position} among {count}")
    return position % count


def is_several(choice: object) -> bool:
    given = plain_scalar(choice)
    return isinstance(given, slice | Iterable) and not isinstance(given, str | bytes)


def listed(choice: Any, count: int) -> list[Any]:
    """The items of a collection, those that a slice picks among `count`, or a single one. Not yet checked."""
    if isinstance(choice, slice):
        return list(_sliced(choice, count))
    return list(choice) if is_several(choice) else [choice]


def _sliced(part: slice, count: int) -> range:
    start, stop, step = (
        None if bound is None else whole_number("each part of a slice", bound, minimum=None)
        for bound in (part.start, part.stop, part.step)
    )
    if step == 0:
        raise UsageError("the step of a slice cannot be 0")
    return range(count)[start:stop:step]


def plain_seed(seed: Any) -> Any:
    """Equal numbers give equal draws, however they are spelled. A text, or None, is a seed too."""
    return seed if seed is None or isinstance(seed, str) else whole_number("seed", seed, minimum=None)
