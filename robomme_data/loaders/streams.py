"""Samples in episode order, for models that carry a state from step to step (TTT, RMT, Mem-0)."""

import heapq
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

import numpy as np

from robomme_data.core import columns
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import UsageError, require_count
from robomme_data.loaders.sample_builder import SampleBuilder
from robomme_data.samplers.window import Sample


class Stream:
    """Read it in order with its `batch_size`, and each row of a batch continues that row of the batch before.

    Each row is a lane of whole episodes, and no two lanes of any rank share one. `reset` is true on an
    episode's first sample. All ranks get equally many batches: a lane that has run out repeats its last
    sample with `valid` and `action_mask` false. It keeps its order under any number of workers.
    """

    def __init__(
        self,
        builder: SampleBuilder,
        steps: Mapping[int, range],
        batch_size: int,
        rank: int,
        world_size: int,
        seed: int | None,
    ) -> None:
        require_count("batch_size", batch_size)
        require_count("world_size", world_size)
        require_count("rank", rank, minimum=0)
        if rank >= world_size:
            raise UsageError(f"rank must be from 0 to {world_size - 1}, not {rank}")
        order = [episode for episode in steps if steps[episode]]
        if len(order) < batch_size * world_size:
            lanes = f"{batch_size * world_size} lanes (batch_size x world_size)"
            raise UsageError(f"{lanes} need as many episodes, and there are {len(order)}")
        if seed is not None:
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

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        places = [self._place(index) for index in indices]
        if len(places) > 1 and len(places) != self.batch_size:
            raise UsageError(
                f"a batch of {len(places)} would mix the lanes; load with batch_size={self.batch_size}"
            )
        samples = self._builder.build([(episode, steps[position]) for episode, steps, position, _ in places])
        for sample, (_, _, position, valid) in zip(samples, places, strict=True):
            sample["reset"], sample["valid"] = np.bool_(valid and position == 0), np.bool_(valid)
            sample[columns.ACTION_MASK] &= valid
        return samples

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample."""
        episode, steps, position, _ = self._place(index)
        return episode, steps[position]

    def _place(self, index: int) -> tuple[int, range, int, bool]:
        """An episode, its samples' steps, the position among those, and whether the lane still runs."""
        if not 0 <= operator.index(index) < len(self):
            raise IndexError(f"no sample {index} among {len(self)}")
        batch, lane = divmod(operator.index(index), self.batch_size)
        firsts = self._firsts[lane]
        position = min(batch, firsts[-1] - 1)
        turn = bisect_right(firsts, position) - 1
        return *self._lanes[lane][turn], position - firsts[turn], batch == position
