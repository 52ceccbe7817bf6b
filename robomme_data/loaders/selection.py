"""Checking a caller's choice of episodes."""

from collections.abc import Iterable, Sequence

from robomme_data.core.errors import UsageError, plain_scalar, whole_number


def chosen_episodes(episodes: int | slice | Iterable[int] | None, count: int) -> Sequence[int]:
    """Plain ints, from one episode index, a slice, or any collection of indices such as a NumPy array."""
    if episodes is None:
        return range(count)
    given = plain_scalar(episodes)
    if isinstance(given, slice):
        given = sliced(given, count)
    is_collection = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    chosen = [whole_number("an episode", each, minimum=0) for each in (given if is_collection else [given])]
    for episode in chosen:
        if episode >= count:
            raise UsageError(f"there is no episode {episode}; the data set has 0 to {count - 1}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError("episodes must name at least one episode, and each only once")
    return chosen


def sliced(part: slice, count: int) -> range:
    """The indices that `part` picks among `count` items."""
    start, stop, step = (
        None if bound is None else whole_number("each part of a slice", bound, minimum=None)
        for bound in (part.start, part.stop, part.step)
    )
    if step == 0:
        raise UsageError("the step of a slice cannot be 0")
    return range(count)[start:stop:step]
