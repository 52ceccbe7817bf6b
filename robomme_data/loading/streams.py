"""Samples in episode order, for models that carry a state from step to step (TTT, RMT, Mem-0)."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from robomme_data.core import columns
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import UsageError, whole_number
from robomme_data.history.sample import transformed
from robomme_data.history.sampler import Sample
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import Samples, plain_seed


class Stream(Samples):
    """Read it in order with its `batch_size`, and each row of a batch continues that row of the batch before.

    Each row is a lane of whole episodes, and no two lanes of any rank share one. `reset` is true on an
    episode's first sample. All ranks get equally many batches: a lane that has run out repeats its last
    sample with `valid` and `action_mask` false. It keeps its order under any number of workers.

    A video demonstration comes first, with `is_video_demo` true, `action` zero and `action_mask` false.
    Made by `Windows.stream`.
    """

    def __init__(
        self,
        reader: SampleReader,
        steps: Mapping[int, tuple[range, range]],  # by episode: its demonstration and its execution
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
        order = [episode for episode in steps if steps[episode][1]]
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
            heapq.heapreplace(shortest_first, (length + sum(map(len, steps[episode])), lane))

        self.batch_size = batch_size
        self._reader, self._steps = reader, steps
        self._batches = max(shortest_first)[0]
        self._lanes = all_lanes[rank::world_size]
        self._firsts = [
            list(accumulate((sum(map(len, steps[episode])) for episode in lane), initial=0))
            for lane in self._lanes
        ]

    def __len__(self) -> int:
        return self._batches * self.batch_size

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """One batch, as a DataLoader asks for it. Anything but one whole batch in order is refused."""
        asked = self._indices(indices)
        advice = f"load with batch_size={self.batch_size}, and no shuffling or sampler"
        if len(asked) != self.batch_size:
            raise UsageError(f"a batch of {len(asked)} would mix the lanes; {advice}")
        first = asked[0] - asked[0] % self.batch_size
        if asked != list(range(first, first + self.batch_size)):
            raise UsageError(f"a batch of the samples {asked} would mix the lanes; {advice}")
        return self._read(asked)

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample.

        Args:
            index: The sample's index in this stream.
        """
        return self._place(self._index(index))[0]

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        places = [self._place(index) for index in indices]
        samples = self._reader.read([position for position, _ in places])
        for sample, (_, flags) in zip(samples, places, strict=True):
            sample |= {key: np.bool_(flag) for key, flag in flags.items()}
            sample[columns.ACTION_MASK] &= flags["valid"]
        return [transformed(sample, self._reader.transform) for sample in samples]

    def _place(self, index: int) -> tuple[tuple[int, int], dict[str, bool]]:
        """A sample's episode and step, and the keys that a stream adds to it."""
        batch, lane = divmod(index, self.batch_size)
        firsts = self._firsts[lane]
        in_lane = min(batch, firsts[-1] - 1)
        turn = bisect_right(firsts, in_lane) - 1
        episode, position, valid = self._lanes[lane][turn], in_lane - firsts[turn], batch == in_lane
        video, execution = self._steps[episode]
        in_video = position < len(video)
        step = video[position] if in_video else execution[position - len(video)]
        flags = {"reset": valid and position == 0, "valid": valid, columns.IS_VIDEO_DEMO: in_video}
        return (episode, step), flags
