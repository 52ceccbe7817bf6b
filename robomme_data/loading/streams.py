"""`Stream`: samples in episode order, for models that carry a state from step to step (TTT, RMT, Mem-0).

Each *batch row* plays whole episodes, one after the other. With a batch size of 2:

    batch   0    1    2    3    4
    row 0   A0   A1   A2   C0   C1      A0 is the first sample of episode A.
    row 1   B0   B1   B2   B3   (B3)    This row has ended, so it repeats a sample that is not `valid`.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, NamedTuple

from robomme_data.core import columns
from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError
from robomme_data.core.exports import exported
from robomme_data.history.sampler import Sample
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import Samples, require_rank
from robomme_data.loading.stacks import VALID, FlaggedStep


class StreamedEpisode(NamedTuple):
    """The steps that a stream gives of one episode. Those of the video demonstration come first."""

    episode: int
    demo_steps: range
    execution_steps: range

    @property
    def length(self) -> int:
        """The number of these steps."""
        return len(self.demo_steps) + len(self.execution_steps)

    def find_step(self, position: int) -> int:
        """Return the step at a position from 0 to `length - 1`."""
        if position < len(self.demo_steps):
            return self.demo_steps[position]
        return self.execution_steps[position - len(self.demo_steps)]


def list_streamed_episodes(steps_by_episode: Mapping[int, range]) -> list[StreamedEpisode]:
    """Add the video demonstration, at the same stride, to each episode that has steps of execution."""
    episodes = []
    for episode, execution_steps in steps_by_episode.items():
        if execution_steps:
            demo_steps = range(0, execution_steps.start, execution_steps.step)
            episodes.append(StreamedEpisode(episode, demo_steps, execution_steps))
    return episodes


@dataclass
class _BatchRow:
    """The episodes that one row of the batches plays."""

    episodes: list[StreamedEpisode] = field(default_factory=list)
    first_batches: list[int] = field(default_factory=list)  # The batch at which each episode starts.
    length: int = 0

    def append(self, streamed: StreamedEpisode) -> None:
        """Add an episode at the end."""
        self.episodes.append(streamed)
        self.first_batches.append(self.length)
        self.length += streamed.length

    def find_step(self, batch: int) -> FlaggedStep:
        """Return what this row gives in a batch."""
        valid = batch < self.length
        batch = min(batch, self.length - 1)
        turn = bisect_right(self.first_batches, batch) - 1
        streamed = self.episodes[turn]

        position = batch - self.first_batches[turn]
        step = streamed.find_step(position)
        is_first = valid and position == 0
        flags = {
            columns.IS_FIRST: is_first,
            "reset": is_first,
            VALID: valid,
            columns.IS_VIDEO_DEMO: step in streamed.demo_steps,
        }
        return FlaggedStep(streamed.episode, step, not valid, flags)


@exported
class Stream(Samples):
    """The samples of some windows in episode order, for stateful models. Get one from `Windows.stream`.

    Read it in order, with its `batch_size`. Each row of a batch then continues that row of the batch before,
    under any number of workers. No two rows of any rank share an episode, and all ranks get equally many
    batches. A sample has more keys than in the windows:

    - `is_first` is true on an episode's first sample. `reset` has the same value.
    - `valid` is false once a row has ended. It then repeats its last sample, with `action_mask` false.
    - `is_video_demo` is true in a video demonstration. There `action` is zero and `action_mask` is false.

    A batch of another size or order is refused. Shuffling with `batch_size=1`, and a DataLoader with
    `batch_size=None`, cannot be detected.

    Args:
        windows: The windows that made the stream. A pickled stream is made from them again.
        reader: The reader of those windows.
        episodes: The episodes to give.
        batch_size: As for `Windows.stream`.
        rank: As for `Windows.stream`.
        world_size: As for `Windows.stream`.
        seed: As for `Windows.stream`.

    Attributes:
        batch_size: The batch size that the DataLoader must have.
    """

    def __init__(
        self,
        windows: Samples,
        reader: SampleReader,
        episodes: Sequence[StreamedEpisode],
        *,
        batch_size: int,
        rank: int,
        world_size: int,
        seed: int | None,
    ) -> None:
        require_rank(rank, world_size)
        if seed is not None:
            episodes = sorted(episodes, key=lambda streamed: digest_values(seed, streamed.episode))
        rows_of_all_ranks = _deal_episodes(episodes, row_count=batch_size * world_size)

        self.batch_size = batch_size
        self._reader = reader
        self._rows = rows_of_all_ranks[rank::world_size]
        self._batch_count = max(row.length for row in rows_of_all_ranks)
        self._windows = windows
        self._make_again = methodcaller("stream", batch_size, rank=rank, world_size=world_size, seed=seed)

    def __len__(self) -> int:
        return self._batch_count * self.batch_size

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """Return one batch, as a DataLoader asks for it. Anything but one whole batch in order is refused."""
        asked = self._check_indices(indices)
        advice = f"load with batch_size={self.batch_size}, and no shuffling or sampler"
        if len(asked) != self.batch_size:
            raise UsageError(f"a batch of {len(asked)} would mix up the batch rows; {advice}")
        batch_start = asked[0] - asked[0] % self.batch_size
        if asked != list(range(batch_start, batch_start + self.batch_size)):
            raise UsageError(f"a batch of the samples {asked} would mix up the batch rows; {advice}")
        return self._read(asked)

    def locate(self, index: int) -> tuple[int, int]:
        """Return the episode and the step of a sample.

        Args:
            index: The sample's index in this stream.
        """
        streamed = self._find_step(self._check_index(index))
        return streamed.episode, streamed.step

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        streamed_steps = [self._find_step(index) for index in indices]
        samples = self._reader.read([(streamed.episode, streamed.step) for streamed in streamed_steps])
        pairs = zip(streamed_steps, samples, strict=True)
        return [streamed.finish(sample, self._reader.transform) for streamed, sample in pairs]

    def _find_step(self, index: int) -> FlaggedStep:
        batch, row = divmod(index, self.batch_size)
        return self._rows[row].find_step(batch)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the call that made this stream."""
        return self._make_again, (self._windows,)


def _deal_episodes(episodes: Sequence[StreamedEpisode], row_count: int) -> list[_BatchRow]:
    """Give each episode, in turn, to the row that is the shortest so far."""
    if len(episodes) < row_count:
        raise UsageError(
            f"{row_count} batch rows (batch_size x world_size) need as many episodes, "
            f"and there are {len(episodes)}"
        )
    rows = [_BatchRow() for _ in range(row_count)]
    lengths_and_rows = [(0, row_number) for row_number in range(row_count)]  # This list is a heap.
    for streamed in episodes:
        _, shortest = heapq.heappop(lengths_and_rows)
        rows[shortest].append(streamed)
        heapq.heappush(lengths_and_rows, (rows[shortest].length, shortest))
    return rows
