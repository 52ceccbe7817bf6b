"""A map-style data set of history windows. torch's DataLoader takes it as it is."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import UsageError, unknown_choice
from robomme_data.core.statistics import Statistics, exact_statistics
from robomme_data.core.wording import counted
from robomme_data.loaders.sample_builder import SampleBuilder
from robomme_data.loaders.streams import Stream
from robomme_data.samplers.base import Sampler, Steps
from robomme_data.samplers.window import Sample, history_indices

_PHASE = "label.phase"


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

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        """A batch, in which a frame that several samples share is decoded once."""
        return self._builder.build([self.locate(index) for index in indices])

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"no sample {index} among {len(self)}")
        index = operator.index(index) % len(self)
        position = int(self._first_samples.searchsorted(index, side="right")) - 1
        episode = self._episodes[position]
        return episode, self._sample_steps(episode)[index - int(self._first_samples[position])]

    def at(self, episode: int, step: int) -> Sample:
        """The sample at any step of execution, whatever the stride."""
        return self._builder.build([self._checked(episode, step)])[0]

    def history_steps(self, episode: int, step: int) -> Steps:
        """The `history.steps` of that sample, without building it."""
        if self.history is None:
            return np.empty(0, np.int64)
        now = self._builder.moment(*self._checked(episode, step))
        steps: Steps = history_indices(self.history, now)[columns.HISTORY_STEPS]
        return steps

    def observation(self, episode: int, step: int) -> Sample:
        """Any step at its recorded size, video demonstration included, as `HistoryBuffer.push` takes it."""
        return self._builder.observation(*self._checked(episode, step, allow_video=True))

    def recorded_steps(self, episode: int) -> tuple[range, range]:
        """The steps of an episode's video demonstration, and those of its execution."""
        if episode not in self._chosen:
            raise IndexError(
                f"episode {episode} is not among these {counted(len(self._episodes), 'episode')}"
            )
        info = self._builder.episodes[operator.index(episode)].info
        return range(info.execution_start), range(info.execution_start, info.length)

    def split(self, validation: float = 0.1, *, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Training and validation windows, split by episode.

        Episodes of one scene stay on one side: those that share a seed where labels tell it, else those
        that share a number in several data sets, as a task's control configs do.
        """
        scenes = {episode: self._scene(episode) for episode in self._episodes}
        shuffled = sorted(set(scenes.values()), key=lambda scene: digest_of(seed, scene))
        if not 0 < validation < 1 or len(shuffled) < 2:
            raise UsageError(f"cannot hold out a share of {validation} of {counted(len(shuffled), 'scene')}")
        held_out = set(shuffled[: min(len(shuffled) - 1, max(1, round(validation * len(shuffled))))])
        training = [episode for episode, scene in scenes.items() if scene not in held_out]
        validating = [episode for episode, scene in scenes.items() if scene in held_out]
        return self._of(training), self._of(validating)

    def phase_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A weight per sample, for torch's `WeightedRandomSampler`. Needs `labels`.

        By default each phase is drawn equally often. `{"recall": 5}` weighs those samples by 5, others by 1.
        """
        codes: dict[str, int] = {}
        coded = [
            codes.setdefault(phase, len(codes))
            for episode in self._episodes
            for phase in self._phases(episode)
        ]
        if not any(codes):
            raise UsageError("no segment has a phase: convert with a task spec that defines them")
        if weights is None:
            return np.asarray(len(coded) / len(codes) / np.bincount(coded)[coded])
        for phase, weight in weights.items():
            if phase not in codes:
                raise unknown_choice("phase", phase, filter(None, codes))
            if not 0 <= weight < np.inf:
                raise UsageError(f"the weight of {phase} must be 0 or more, not {weight!r}")
        return np.array([weights.get(phase, 1) for phase in codes], np.float64)[coded]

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
        """The samples in episode order with a `reset` flag, for stateful models. See `Stream`."""
        steps = {episode: self._sample_steps(episode) for episode in self._episodes}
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
        video, execution = self.recorded_steps(episode)
        step = operator.index(step)
        if step in video and not allow_video:
            raise IndexError(
                f"step {step} is in the video demonstration, history only; samples start at {len(video)}"
            )
        if step not in video and step not in execution:
            raise IndexError(f"no step {step} in episode {episode}, which has 0 to {execution.stop - 1}")
        return operator.index(episode), step

    def _scene(self, episode: int) -> tuple[str, int]:
        ref = self._builder.episodes[episode]
        seed = ref.labels.seed if ref.labels else None
        return ("number", ref.index) if seed is None else ("seed", seed)

    def _phases(self, episode: int) -> list[str]:
        labels, steps = self._builder.episodes[episode].labels, self._sample_steps(episode)
        if labels is None:
            raise UsageError("phases are labels: pass labels=load_analysis(...) to load_windows")
        phases: list[str] = labels.targets[_PHASE][steps.start :: steps.step].tolist()
        return phases
