"""Turn a caller's choice of episodes or samples into plain indices.

A choice is one index, a slice, or any collection of indices, such as a list or a NumPy array.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, overload

from robomme_data.core.arguments import checked_by
from robomme_data.core.errors import UsageError, as_plain_scalar, as_whole_number
from robomme_data.history.sampler import Sample


class Samples(ABC):
    """The base class of datasets that give a sample for an index, as torch's DataLoader needs."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of samples."""

    @abstractmethod
    def _read(self, indices: Sequence[int]) -> list[Sample]:
        """Return the samples at these indices, which are checked and not negative."""

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        """Return one sample, or a list of samples for a slice or a collection of indices."""
        samples = self._read(self._check_indices(index))
        return samples if is_several(index) else samples[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """Return a batch, as a DataLoader asks for it. A frame that several samples share is decoded once."""
        return self._read(self._check_indices(indices))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def _check_indices(self, choice: object) -> list[int]:
        return [self._check_index(index) for index in _list_choice(choice, len(self))]

    def _check_index(self, index: object) -> int:
        """Return an index from 0 to `len(self) - 1`. A negative index counts from the end."""
        if type(index) is not int:
            index = as_whole_number("a sample's index", index, minimum=None)
        count = len(self)
        if not -count <= index < count:
            raise IndexError(f"no sample {index} among {count}")
        return index % count


def choose_episodes(episodes: int | slice | Iterable[int] | None, count: int) -> Sequence[int]:
    """Return the argument `episodes` as plain indices below `count`. None chooses all episodes."""
    if episodes is None:
        return range(count)
    chosen = [as_whole_number("an episode", item, minimum=0) for item in _list_choice(episodes, count)]
    for episode in chosen:
        if episode >= count:
            raise UsageError(f"there is no episode {episode}; the dataset has 0 to {count - 1}")
    has_repeats = len(set(chosen)) < len(chosen)
    if not chosen or has_repeats:
        raise UsageError("episodes must name at least one episode, and each only once")
    return chosen


def require_rank(rank: int, world_size: int) -> None:
    """Raise `UsageError` if `rank` is not the index of one of `world_size` processes."""
    if rank >= world_size:
        raise UsageError(f"rank must be from 0 to {world_size - 1}, not {rank}")


def is_several(choice: object) -> bool:
    """Return whether an argument is a slice or a collection. A text counts as a single value."""
    if type(choice) is int:  # This is the usual case, and it is asked for every sample.
        return False
    plain_choice = as_plain_scalar(choice)
    return isinstance(plain_choice, slice | Iterable) and not isinstance(plain_choice, str | bytes)


def _list_choice(choice: Any, count: int) -> list[Any]:
    """Return the items of a choice, still unchecked. A slice picks from `range(count)`."""
    if isinstance(choice, slice):
        return list(range(count)[_check_slice(choice)])
    return list(choice) if is_several(choice) else [choice]


def _check_slice(choice: slice) -> slice:
    start, stop, step = (
        None if number is None else as_whole_number("each part of a slice", number, minimum=None)
        for number in (choice.start, choice.stop, choice.step)
    )
    if step == 0:
        raise UsageError("the step of a slice cannot be 0")
    return slice(start, stop, step)


def _check_random_seed(name: str, value: object) -> int | str | None:
    """Return a seed such that 2 and 2.0 give the same draws. A text or None is a seed too."""
    if value is None or isinstance(value, str):
        return value
    return as_whole_number(name, value, minimum=None)


RandomSeed = Annotated[int, checked_by(_check_random_seed)]
