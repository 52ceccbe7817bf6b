"""`Sequences`: runs of consecutive samples with a leading time axis, for recurrent models.

An episode with 2 steps of video demonstration and 5 of execution gives two sequences of length 4:

    step            0  1  2  3      4  5  6 (6)      The last step is repeated as padding.
    is_first        1  0  0  0      0  0  0  0
    is_video_demo   1  1  0  0      0  0  0  0
    step_mask       1  1  1  1      1  1  1  0

Padding comes only after the real steps, so a causal model cannot learn the episode's length from it.
"""

import math
from collections.abc import Iterable, Sequence
from operator import methodcaller
from typing import Any, Protocol

import numpy as np

from robomme_data.core import columns
from robomme_data.core.arguments import PathArgument, check_arguments
from robomme_data.core.exports import exported
from robomme_data.core.wording import format_count
from robomme_data.history.sampler import Sample
from robomme_data.loading.batches import BatchableSamples, BatchChoice
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.stacks import STEP_MASK, FlaggedStep, StackPlan, read_stack
from robomme_data.loading.streams import StreamedEpisode


class _SequenceMaker(Protocol):
    """What sequences need of the windows that made them."""

    def cached(self, folder: PathArgument | None = None) -> "_SequenceMaker": ...

    def sequences(self, length: int | None) -> "Sequences": ...

    def _describe_samples(self) -> dict[str, object]: ...


@exported
class Sequences(BatchableSamples):
    """A dataset of sequences of consecutive samples. Get one from `Windows.sequences`.

    A sequence is the stacked samples that `Windows.stream` gives, with texts as lists. Each of them is in
    exactly one sequence. There are three flags of shape (T,):

    - `is_first` is true at an episode's first step.
    - `is_video_demo` is true in a video demonstration. There `action` is zero and `action_mask` is false.
    - `step_mask` is false for the padding at the end, which repeats the last step with `action_mask` false.
      It tells where an episode ends, so use it in the loss and never as an input.

    Whole episodes have no padding, except in a batch, where they are padded to the longest of all ranks.

    Args:
        windows: The windows that made the sequences. Pickled sequences are made from them again.
        reader: The reader of those windows.
        episodes: The episodes to give.
        length: As for `Windows.sequences`.
    """

    def __init__(
        self,
        windows: _SequenceMaker,
        reader: SampleReader,
        episodes: Sequence[StreamedEpisode],
        length: int | None,
    ) -> None:
        super().__init__(reader)
        self._windows = windows
        self._episodes = episodes
        self._length = length
        counts = [math.ceil(streamed.length / length) if length else 1 for streamed in episodes]
        # This has the index of each episode's first sequence, and then the number of all sequences.
        self._first_sequences = np.cumsum([0, *counts], dtype=np.int64)

    def __len__(self) -> int:
        return int(self._first_sequences[-1])

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """Return a batch, as a DataLoader asks for it. All its sequences have the same length."""
        checked = self._check_indices(indices)
        length = self._measure_padded_length(checked)
        return [read_stack(self._reader, self._plan_sequence(index, length)) for index in checked]

    def locate(self, index: int) -> tuple[int, int]:
        """Return the episode and the first step of a sequence.

        Args:
            index: The sequence's index.
        """
        streamed, positions = self._find_positions(self._check_index(index))
        return streamed.episode, streamed.find_step(positions.start)

    @check_arguments
    def cached(self, folder: PathArgument | None = None) -> "Sequences":
        """Return the same sequences, read from frames that were decoded and resized once.

        Args:
            folder: As for `Windows.cached`.
        """
        return self._windows.cached(folder).sequences(self._length)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the call that made these sequences."""
        return methodcaller("sequences", self._length), (self._windows,)

    def __repr__(self) -> str:
        if self._length is None:
            return f"Sequences({format_count(len(self), 'whole episode')} of {self._windows!r})"
        return (
            f"Sequences({len(self):,} with {format_count(self._length, 'step')} each, of {self._windows!r})"
        )

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        return [self.__getitems__([index])[0] for index in indices]

    def _describe_samples(self) -> dict[str, object]:
        return self._windows._describe_samples() | {"sequences": self._length or "whole episodes"}  # noqa: SLF001

    def _plan_batch(self, choice: BatchChoice) -> StackPlan:
        length = self._measure_padded_length(choice.global_indices)
        steps: list[FlaggedStep] = []
        for index, is_valid in zip(choice.indices, choice.are_valid, strict=True):
            steps += self._list_steps(index, length, is_repeat=not is_valid)
        return _plan_stack(steps, (len(choice.indices), length))

    def _plan_sequence(self, index: int, length: int) -> StackPlan:
        return _plan_stack(self._list_steps(index, length, is_repeat=False), (length,))

    def _list_steps(self, index: int, length: int, *, is_repeat: bool) -> list[FlaggedStep]:
        """Return the steps of a sequence, padded to `length`."""
        streamed, positions = self._find_positions(index)
        steps = []
        for position in range(positions.start, positions.start + length):
            is_padding = position >= positions.stop
            step = streamed.find_step(min(position, positions.stop - 1))
            flags = {columns.IS_FIRST: position == 0, columns.IS_VIDEO_DEMO: step in streamed.demo_steps}
            steps.append(FlaggedStep(streamed.episode, step, is_repeat or is_padding, flags))
        return steps

    def _measure_padded_length(self, indices: Sequence[int]) -> int:
        if self._length:
            return self._length
        return max((self._episodes[index].length for index in indices), default=0)

    def _find_positions(self, index: int) -> tuple[StreamedEpisode, range]:
        """Return a sequence's episode, and which of that episode's samples it has."""
        turn = int(self._first_sequences.searchsorted(index, side="right")) - 1
        streamed = self._episodes[turn]
        length = self._length or streamed.length
        start = (index - int(self._first_sequences[turn])) * length
        return streamed, range(start, min(start + length, streamed.length))


def _plan_stack(steps: Sequence[FlaggedStep], shape: tuple[int, ...]) -> StackPlan:
    step_mask = np.array([not flagged.is_repeat for flagged in steps]).reshape(shape)
    return StackPlan(steps, shape, {STEP_MASK: step_mask})
