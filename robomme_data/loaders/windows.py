"""A map-style dataset of history windows. torch's DataLoader takes it as it is."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.statistics import Statistics, exact_statistics
from robomme_data.core.wording import counted
from robomme_data.errors import UsageError, plain_scalar, unknown_choice, whole_number
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import Sample, history_indices
from robomme_data.history.sampler import Sampler, Steps
from robomme_data.loaders.sample_builder import SampleBuilder
from robomme_data.loaders.selection import is_several, listed, sample_index
from robomme_data.loaders.splits import split_episodes
from robomme_data.loaders.streams import EpisodeSteps, Stream

_PHASE = "label.phase"
_NO_PHASE = ""


class Windows:
    """Made by `load_windows`. A sample holds no episode number, length or progress; `locate` tells those."""

    def __init__(self, builder: SampleBuilder, episodes: Sequence[int], stride: int) -> None:
        self._builder = builder
        self._episodes = episodes
        self._stride = stride

    @property
    def clock(self) -> Fraction:
        """Recorded steps a second, as `HistoryBuffer` takes it."""
        return self._builder.clock

    @property
    def history(self) -> Sampler | None:
        return self._builder.history

    @property
    def episodes(self) -> list[int]:
        return list(self._episodes)

    def __len__(self) -> int:
        return int(self._first_samples[-1])

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        """A sample, or for a slice or a collection of indices a list of them."""
        samples = self.__getitems__(index)
        return samples if is_several(index) else samples[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """A batch, in which a frame that several samples share is decoded once."""
        return self._builder.build([self.locate(index) for index in listed(indices, len(self))])

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample."""
        index = sample_index(index, len(self))
        position = int(self._first_samples.searchsorted(index, side="right")) - 1
        episode = self._episodes[position]
        return episode, self._sample_steps(episode)[index - int(self._first_samples[position])]

    def at(self, episode: int, step: int) -> Sample:
        """The sample at any step of execution, whatever the stride."""
        return self._builder.build([self._checked(episode, step)])[0]

    def history_steps(self, episode: int, step: int) -> Steps:
        """The `history.steps` of that sample, without building it."""
        place = self._checked(episode, step)
        if self.history is None:
            return np.empty(0, np.int64)
        now = self._builder.moment(*place)
        steps: Steps = history_indices(self.history, now)[columns.HISTORY_STEPS]
        return steps

    def observation(self, episode: int, step: int) -> Sample:
        """Any step at its recorded size, video demonstration included, as `HistoryBuffer.push` takes it."""
        return self._builder.observation(*self._checked(episode, step, allow_video=True))

    def recorded_steps(self, episode: int) -> tuple[range, range]:
        """The steps of an episode's video demonstration, and those of its execution."""
        episode = whole_number("episode", episode, minimum=None)
        if episode not in self._chosen:
            raise IndexError(
                f"episode {episode} is not among these {counted(len(self._episodes), 'episode')}"
            )
        info = self._builder.episodes[episode].info
        return range(info.execution_start), range(info.execution_start, info.length)

    def buffer(self) -> HistoryBuffer:
        """A new `HistoryBuffer` that gives a policy at rollout exactly the inputs of these samples.

        Where none can, as when the sampler needs steps that `action_fps` skips, the error says what would.
        """
        return self._builder.buffer()

    def split(self, validation: float = 0.1, *, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Training and validation windows, split by episode.

        Episodes with the same index in several datasets stay on one side, as a task's control configs should.
        Labels change nothing, except that they bring episodes with the same scene seed to one side.
        """
        training, validating = split_episodes(self._builder.episodes, self._episodes, validation, seed)
        return self._of(training), self._of(validating)

    def phase_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A weight per sample, for torch's `WeightedRandomSampler`. Needs `labels`.

        By default each phase is drawn equally often. `{"recall": 5}` weighs those samples by 5, others by 1.
        Samples without a phase weigh 1, so by default they keep their share of the data.
        """
        codes = {_NO_PHASE: 0}
        coded = [
            codes.setdefault(phase, len(codes))
            for episode in self._episodes
            for phase in self._phases(episode)
        ]
        if not any(codes):
            raise UsageError("no segment has a phase: convert with a task spec that defines them")
        if weights is None:
            counts = np.bincount(coded)[1:]
            return np.concatenate([[1], counts.mean() / counts])[coded]
        if not hasattr(weights, "items"):
            raise UsageError(f"weights are given by phase, such as {{'recall': 5}}, not as {weights!r}")
        by_code = np.ones(len(codes))
        for phase, given in weights.items():
            if phase not in codes:
                raise unknown_choice("phase", phase, filter(None, codes))
            weight = plain_scalar(given)
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise UsageError(f"the weight of {phase} must be 0 or more, not {given!r}")
            by_code[codes[phase]] = weight
        return by_code[coded]

    def statistics(self) -> dict[str, Statistics]:
        """Exact statistics of state and action over these episodes' execution. No image is read."""
        refs = [self._builder.episodes[episode] for episode in self._episodes]
        tables = [ref.store.tables(ref.index) for ref in refs]
        states = np.concatenate([each.state[each.execution_start :] for each in tables])
        actions = np.concatenate([each.action[each.execution_start :] for each in tables])
        return {columns.STATE: exact_statistics(states), columns.ACTION: exact_statistics(actions)}

    def stream(
        self, batch_size: int = 1, *, rank: int = 0, world_size: int = 1, seed: int | None = None
    ) -> Stream:
        """Each episode's video demonstration and samples in order, for stateful models. See `Stream`."""
        steps = {
            episode: EpisodeSteps(
                self.recorded_steps(episode)[0][:: self._stride], self._sample_steps(episode)
            )
            for episode in self._episodes
        }
        return Stream(self._builder, steps, batch_size, rank, world_size, seed)

    def __repr__(self) -> str:
        names = ", ".join(store.info.name for store in self._builder.episodes.stores)
        size = f"{counted(len(self), 'sample')} in {counted(len(self._episodes), 'episode')}"
        return f"Windows({names}: {size}; {self._describe_history()}; clock {self.clock} steps/s)"

    def _describe_history(self) -> str:
        if self.history is None:
            return "no history"
        span, reach = self.history.span(self.clock), "reaching back"
        if span is None:
            span, reach = self._reach_at_the_end(self.history), "reaching back up to"
        slots = counted(self.history.slots(self.clock), "slot") + (", oracle" if self.history.oracle else "")
        return (
            f"{self.history!r}: {slots}, {reach} {counted(span, 'step')} = {float(span / self.clock):.1f} s"
        )

    def _reach_at_the_end(self, history: Sampler) -> int:
        """At the last step of the longest episode. Pixels and labels are not read for a repr."""
        episode = max(self._episodes, key=lambda episode: self.recorded_steps(episode)[1].stop)
        video, execution = self.recorded_steps(episode)
        if history.oracle or self._builder.scoring_camera or not execution:
            return len(video) + len(execution) - 1
        steps = self.history_steps(episode, execution[-1])
        return execution[-1] - int(steps[steps >= 0].min(initial=execution[-1]))

    @cached_property
    def _chosen(self) -> frozenset[int]:
        return frozenset(self._episodes)

    @cached_property
    def _first_samples(self) -> Steps:
        return np.cumsum(
            [0, *(len(self._sample_steps(episode)) for episode in self._episodes)], dtype=np.int64
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self._builder, self._episodes, self._stride)

    def _of(self, episodes: Sequence[int]) -> "Windows":
        return Windows(self._builder, episodes, self._stride)

    def _sample_steps(self, episode: int) -> range:
        return self.recorded_steps(episode)[1][:: self._stride]

    def _checked(self, episode: int, step: int, *, allow_video: bool = False) -> tuple[int, int]:
        episode, step = (
            whole_number("episode", episode, minimum=None),
            whole_number("step", step, minimum=None),
        )
        video, execution = self.recorded_steps(episode)
        if step in video and not allow_video:
            raise IndexError(
                f"step {step} is in the video demonstration, history only; samples start at {len(video)}"
            )
        if step not in video and step not in execution:
            raise IndexError(f"no step {step} in episode {episode}, which has 0 to {execution.stop - 1}")
        return episode, step

    def _phases(self, episode: int) -> list[str]:
        labels, steps = self._builder.episodes[episode].labels, self._sample_steps(episode)
        if labels is None:
            raise UsageError("phases are labels: pass labels=load_analysis(...) to load_windows")
        phases: list[str] = labels.targets[_PHASE][steps.start :: steps.step].tolist()
        return phases
