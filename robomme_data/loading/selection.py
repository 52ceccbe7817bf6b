"""A caller's choice of episodes or samples: one index, a slice or a collection, or a seed to draw by."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from robomme_data.core.errors import UsageError, plain_scalar, whole_number
from robomme_data.history.sampler import Sample


class Samples(ABC):
    """A map-style dataset, which torch's DataLoader takes as it is."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, indices: Sequence[int]) -> list[Sample]: ...

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        """A sample, or for a slice or a collection of indices a list of them."""
        samples = self._read(self._indices(index))
        return samples if is_several(index) else samples[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """A batch, in which a frame that several samples share is decoded once."""
        return self._read(self._indices(indices))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def _indices(self, choice: object) -> list[int]:
        return [self._index(index) for index in _listed(choice, len(self))]

    def _index(self, index: object) -> int:
        """From 0 to `len(self) - 1`. A negative index counts from the end."""
        position = index if type(index) is int else whole_number("a sample's index", index, minimum=None)
        count = len(self)
        if not -count <= position < count:
            raise IndexError(f"no sample {position} among {count}")
        return position % count


def chosen_episodes(episodes: int | slice | Iterable[int] | None, count: int) -> Sequence[int]:
    """Plain ints, from one episode index, a slice, or any collection of indices such as a NumPy array."""
    if episodes is None:
        return range(count)
    chosen = [whole_number("an episode", each, minimum=0) for each in _listed(episodes, count)]
    for episode in chosen:
        if episode >= count:
            raise UsageError(f"there is no episode {episode}; the dataset has 0 to {count - 1}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError("episodes must name at least one episode, and each only once")
    return chosen


def is_several(choice: object) -> bool:
    if type(choice) is int:  # the usual case, for every sample
        return False
    given = plain_scalar(choice)
    return isinstance(given, slice | Iterable) and not isinstance(given, str | bytes)


def _listed(choice: Any, count: int) -> list[Any]:
    """The items of a collection, those that a slice picks among `count`, or a single one. Not yet checked."""
    if not isinstance(choice, slice):
        return list(choice) if is_several(choice) else [choice]
    start, stop, step = (
        None if bound is None else whole_number("each part of a slice", bound, minimum=None)
        for bound in (choice.start, choice.stop, choice.step)
    )
    if step == 0:
        raise UsageError("the step of a slice cannot be 0")
    return list(range(count)[start:stop:step])


def plain_seed(seed: Any) -> Any:
    """Equal numbers give equal draws, however they are spelled. A text, or None, is a seed too."""
    return seed if seed is None or isinstance(seed, str) else whole_number("seed", seed, minimum=None)
