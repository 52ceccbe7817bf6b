"""Samples in episode order, for models that carry a state from step to step (TTT, RMT, Mem-0)."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, overload

import numpy as np

from robomme_data import columns
from robomme_data.core.digests import digest_of
from robomme_data.errors import UsageError, whole_number
from robomme_data.history.sample import Sample
from robomme_data.loaders.sample_builder import SampleBuilder
from robomme_data.loaders.selection import is_several, listed, plain_seed, sample_index


@dataclass(frozen=True)
class EpisodeSteps:
    """The steps that a stream serves of one episode."""

    video: range
    execution: range

    def __len__(self) -> int:
        return len(self.video) + len(self.execution)

    def __getitem__(self, position: int) -> int:
        in_execution = position - len(self.video)
        return self.video[position] if in_execution < 0 else self.execution[in_execution]


class Stream:
    """Read it in order with its `batch_size`, and each row of a batch continues that row of the batch before.

    Each row is a lane of whole episodes, and no two lanes of any rank share one. `reset` is true on an
    episode's first sample. All ranks get equally many batches: a lane that has run out repeats its last
    sample with `valid` and `action_mask` false. It keeps its order under any number of workers.

    A video demonstration comes first, with `is_video_demo` true, `action` zero and `action_mask` false.
    """

    def __init__(
        self,
        builder: SampleBuilder,
        steps: Mapping[int, EpisodeSteps],
        batch_size: int,
        rank: int,
        world_size: int,
        seed: int | None,
    ) -> None:
        batch_size, world_size = (
            whole_number("batch_size", batch_size),
            whole_number("world_size", world_size),
        )
        rank = whole_number("rank", rank, minimum=0)
        if rank >= world_size:
            raise UsageError(f"rank must be from 0 to {world_size - 1}, not {rank}")
        order = [episode for episode in steps if steps[episode].execution]
        if len(order) < batch_size * world_size:
            lanes = f"{batch_size * world_size} lanes (batch_size x world_size)"
            raise UsageError(f"{lanes} need as many episodes, and there are {len(order)}")
        if seed is not None:
            seed = plain_seed(seed)
            order.sort(key=lambda episode: digest_of(seed, episode))

        all_lanes: list[list[int]] = [[] for _ in range(batch_size * world_size)]
        shortest_first = [(0, lane) for lane in range(len(all_lanes))]
        for episode in order:
            length, lane = shortest_first[0]
            all_lanes[lane].append(episode)
            heapq.heapreplace(shortest_first, (length + len(steps[episode]), lane))

        self.batch_size = batch_size
        self._builder = builder
        self._batches = max(shortest_first)[0]
        self._lanes = [
            [(episode, steps[episode]) for episode in lane] for lane in all_lanes[rank::world_size]
        ]
        self._firsts = [list(accumulate((len(each) for _, each in lane), initial=0)) for lane in self._lanes]

    def __len__(self) -> int:
        return self._batches * self.batch_size

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        """A sample, or for a slice or a collection of indices a list of them."""
        samples = self._samples(listed(index, len(self)))
        return samples if is_several(index) else samples[0]

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """One batch, as a DataLoader asks for it. Anything but one whole batch in order is refused."""
        asked = [sample_index(index, len(self)) for index in listed(indices, len(self))]
        advice = f"load with batch_size={self.batch_size}, and no shuffling or sampler"
        if len(asked) != self.batch_size:
            raise UsageError(f"a batch of {len(asked)} would mix the lanes; {advice}")
        first = asked[0] - asked[0] % self.batch_size
        if asked != list(range(first, first + self.batch_size)):
            raise UsageError(f"a batch of the samples {asked} would mix the lanes; {advice}")
        return self._samples(asked)

    def _samples(self, indices: Iterable[int]) -> list[Sample]:
        places = [self._place(index) for index in indices]
        samples = self._builder.build([(episode, steps[position]) for episode, steps, position, _ in places])
        for sample, (_, steps, position, valid) in zip(samples, places, strict=True):
            sample["reset"], sample["valid"] = np.bool_(valid and position == 0), np.bool_(valid)
            sample[columns.IS_VIDEO_DEMO] = np.bool_(position < len(steps.video))
            sample[columns.ACTION_MASK] &= valid
        return samples

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample."""
        episode, steps, position, _ = self._place(index)
        return episode, steps[position]

    def _place(self, index: int) -> tuple[int, EpisodeSteps, int, bool]:
        """An episode, its samples' steps, the position among those, and whether the lane still runs."""
        batch, lane = divmod(sample_index(index, len(self)), self.batch_size)
        firsts = self._firsts[lane]
        position = min(batch, firsts[-1] - 1)
        turn = bisect_right(firsts, position) - 1
        return *self._lanes[lane][turn], position - firsts[turn], batch == position
