"""`Batches`: an epoch of shuffled batches, for any number of ranks, which can be resumed at any batch.

All ranks draw the same order, and each takes its share of every *global batch*. With 10 samples, two ranks
and a batch size of 2:

    order    7 2 9 4   0 5 3 8   6 1 (7) (2)      The last global batch is filled with repeats.
    rank 0   7 2       0 5       6 1
    rank 1       9 4       3 8       (7) (2)
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from robomme_data.core.arguments import Count, Flag, Unchecked, WholeNumber, check_arguments
from robomme_data.core.errors import UsageError
from robomme_data.core.exports import exported
from robomme_data.core.wording import format_count
from robomme_data.history.sampler import Sample
from robomme_data.loading.batch_state import BatchState, format_facts
from robomme_data.loading.order import SampleOrder
from robomme_data.loading.prefetch import Stage, prefetch
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import RandomSeed, Samples, require_rank
from robomme_data.loading.stacks import VALID, StackPlan, fill_stack, finish_stack, start_stack

_BATCHES_AHEAD = 2  # With the batch that is awaited, each of the three stages has one to work on.


class BatchChoice(NamedTuple):
    """The samples of one rank's batch.

    Attributes:
        indices: The index of each sample.
        are_valid: For each sample, False if it is a repeat that fills the last batch.
        global_indices: The indices of all ranks' samples.
    """

    indices: Sequence[int]
    are_valid: Sequence[bool]
    global_indices: Sequence[int]


class BatchableSamples(Samples):
    """The base class of datasets that can be read in batches."""

    def __init__(self, reader: SampleReader) -> None:
        self._reader = reader

    @abstractmethod
    def cached(self) -> "BatchableSamples":
        """Return the same samples, read from a cache of frames."""

    @abstractmethod
    def _plan_batch(self, choice: BatchChoice) -> StackPlan:
        """Return the steps that a batch of these samples has."""

    @abstractmethod
    def _describe_samples(self) -> dict[str, object]:
        """Return plain values that differ if the samples differ."""

    @check_arguments
    def batches(
        self,
        batch_size: Count,
        *,
        seed: RandomSeed = 0,
        rank: WholeNumber = 0,
        world_size: Count = 1,
        weights: Unchecked[ArrayLike | None] = None,
        shuffle: Flag = True,
        cache: Flag = True,
    ) -> "Batches":
        """Return `Batches`, which gives one epoch in each `for` loop. It needs no torch and no processes.

        Args:
            batch_size: How many samples each rank gets in a batch.
            seed: The random seed of the order. Pass the same one on all ranks.
            rank: The index of this process among those that train.
            world_size: The number of processes that train.
            weights: A weight for each sample, such as `task_weights()`. An epoch then draws `len(self)`
                samples with replacement. By default it has every sample once.
            shuffle: False keeps the order of the indices, as for validation.
            cache: True calls `cached()` now. For another folder, call `cached(folder)` first.
        """
        require_rank(rank, world_size)
        order = SampleOrder.choose(len(self), seed, weights, shuffle=shuffle)
        return Batches(self.cached() if cache else self, order, batch_size, rank, world_size)


@exported
class Batches:
    """The batches of one rank. Get them from `Windows.batches` or `Sequences.batches`.

    A batch is a dict of NumPy arrays with a leading batch axis. Texts and encoded frames are lists. It is
    yours to keep and to change. Its key `valid` is false for the repeats that fill the last batch, and their
    `action_mask` and `future.mask` are false too.

    A `for` loop gives the rest of the current epoch. So after `break` or `load_state_dict` it continues with
    the next batch, and after a whole epoch it starts the next epoch. `len` always counts a whole epoch.

    Up to three batches are read ahead, on threads. The `transform` runs on one of them, sample after sample.

    Args:
        samples: The windows or the sequences to read.
        order: The order of each epoch.
        batch_size: As for `Windows.batches`.
        rank: As for `Windows.batches`.
        world_size: As for `Windows.batches`.
    """

    def __init__(
        self, samples: BatchableSamples, order: SampleOrder, batch_size: int, rank: int, world_size: int
    ) -> None:
        self._samples = samples
        self._reader = samples._reader  # noqa: SLF001
        self._order = order
        self._global_size = batch_size * world_size
        self._rows = slice(rank * batch_size, (rank + 1) * batch_size)  # These are of a global batch.
        self._epoch = self._reader.instructions.epoch.number
        self._position = 0  # All ranks together have received this many samples of the epoch.
        self._loaded_position = 0  # Until a resumed epoch has ended, `set_epoch` starts it here.
        self._requested_epoch: int | None = None  # `set_epoch` has asked for this since the last loop began.
        self._current_loop: object = None

    @property
    def epoch(self) -> int:
        """The current epoch. After `load_state_dict`, it is the epoch in which the state was saved."""
        return self._epoch

    def __len__(self) -> int:
        return math.ceil(self._order.size / self._global_size)

    def __iter__(self) -> Iterator[Sample]:
        is_finished = self._position >= self._order.size
        if is_finished and self._requested_epoch != self._epoch:
            self.set_epoch(self._epoch + 1)
        self._requested_epoch = None
        this_loop = self._current_loop = object()

        reader = self._reader.copy_at_epoch(self._epoch)
        stages: list[Stage] = [partial(start_stack, reader), fill_stack, finish_stack]
        plans = self._plan_batches(self._epoch, self._position)
        with closing(prefetch(plans, stages, _BATCHES_AHEAD)) as batches:
            for batch in batches:
                if self._current_loop is not this_loop:
                    raise UsageError(
                        "this loop cannot continue after another loop, set_epoch or a loaded state"
                    )
                self._position = min(self._position + self._global_size, self._order.size)
                yield batch
        if self._current_loop is this_loop:
            self._loaded_position = 0

    @check_arguments
    def set_epoch(self, epoch: WholeNumber) -> None:
        """Make the next loop give this epoch, with its order and its paraphrases.

        The epoch starts from its beginning. Only the epoch of a loaded state starts where that was saved.

        Args:
            epoch: The number of the epoch, from 0.
        """
        if epoch != self._epoch:
            self._loaded_position = 0
        self._epoch = epoch
        self._position = self._loaded_position
        self._requested_epoch = epoch
        self._current_loop = None

    def state_dict(self) -> dict[str, Any]:
        """Return how far the loop has come, as plain values. Batches that were read ahead do not count.

        All ranks have the same state after the same number of batches, so save that of any one.
        """
        return BatchState(epoch=self._epoch, position=self._position, facts=self._facts).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue after the last batch that was received before the state was saved.

        The batch size and the number of ranks may differ from then. With the same product of the two, the
        global batches are the same too. A state from other windows, another seed or other weights is refused.
        Only a change of the `transform` cannot be detected.

        Args:
            state: What `state_dict` returned.
        """
        saved = BatchState.read(state, self._facts)
        self._epoch = saved.epoch
        self._position = self._loaded_position = saved.position
        self._current_loop = None

    def __repr__(self) -> str:
        return f"Batches({len(self):,} in an epoch of {format_count(self._order.size, 'sample')})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("batches cannot be pickled; save state_dict(), or pickle their windows")

    @cached_property
    def _facts(self) -> dict[str, str]:
        return format_facts(self._samples._describe_samples() | self._order.describe())  # noqa: SLF001

    def _plan_batches(self, epoch: int, first_position: int) -> Iterator[StackPlan]:
        order = self._order.draw(epoch)
        for start in range(first_position, len(order), self._global_size):
            positions = np.arange(start, start + self._global_size)
            global_indices = order[positions % len(order)].tolist()
            are_valid = positions[self._rows] < len(order)
            choice = BatchChoice(global_indices[self._rows], are_valid.tolist(), global_indices)
            plan = self._samples._plan_batch(choice)  # noqa: SLF001
            yield plan._replace(masks=plan.masks | {VALID: are_valid})
