"""`load_windows`, and the dataset of history windows that it returns."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.clocks import Clock, Number, step_after, steps_per_action
from robomme_data.core.statistics import Statistics, exact_statistics
from robomme_data.core.wording import byte_size, counted
from robomme_data.dataset.finding import locate
from robomme_data.errors import UsageError, plain_scalar, true_or_false, unknown_choice, whole_number
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import Assembly, cameras_in
from robomme_data.history.sampler import Sample, Sampler, Steps, require_sampler
from robomme_data.kinds import ARROW, POLICY
from robomme_data.loaders.episodes import Episodes, Labels, split_episodes
from robomme_data.loaders.samples import SampleReader
from robomme_data.loaders.selection import Samples, chosen_episodes, is_several
from robomme_data.loaders.streams import Stream
from robomme_data.media.resize import ImageSize, height_and_width

_MAX_SHARE_OF_MEMORY = 0.25  # a loader holds several samples at once, so a larger one cannot be trained on
_ASSUMED_MEMORY = 16 << 30
_PHASE = "label.phase"
_NO_PHASE = ""


class Windows(Samples):
    """Made by `load_windows`. A sample holds no episode number, length or progress; `locate` tells those."""

    def __init__(self, reader: SampleReader, episodes: Sequence[int], stride: int) -> None:
        self._reader = reader
        self._episodes = episodes
        self._stride = stride

    @property
    def clock(self) -> Fraction:
        """Recorded steps a second, as `HistoryBuffer` takes it."""
        return self._reader.assembly.clock

    @property
    def history(self) -> Sampler | None:
        """The sampler."""
        return self._reader.assembly.history

    @property
    def episodes(self) -> list[int]:
        """The `episode_index` of each episode that these windows use."""
        return list(self._episodes)

    def __len__(self) -> int:
        return int(self._first_samples[-1])

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        return self._reader.read([self._place(index) for index in indices])

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample.

        Args:
            index: The sample's index in these windows.
        """
        return self._place(self._index(index))

    def _place(self, index: int) -> tuple[int, int]:
        position = int(self._first_samples.searchsorted(index, side="right")) - 1
        episode = self._episodes[position]
        return episode, self._sample_steps(episode)[index - int(self._first_samples[position])]

    def at(self, episode: int, step: int) -> Sample:
        """The sample at any step of execution, whatever the stride.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of its execution.
        """
        return self._reader.read([self._checked(episode, step)])[0]

    def history_steps(self, episode: int, step: int) -> Steps:
        """The `history.steps` of that sample, without building it.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of its execution.
        """
        return self._reader.history_steps(*self._checked(episode, step))

    def observation(self, episode: int, step: int) -> Sample:
        """One step at its recorded size, as `HistoryBuffer.push` takes it.

        Args:
            episode: An `episode_index` of these windows.
            step: Any of its steps, also of a video demonstration.
        """
        return self._reader.observation(*self._checked(episode, step, allow_video=True))

    def recorded_steps(self, episode: int) -> tuple[range, range]:
        """The steps of an episode's video demonstration, and those of its execution.

        Args:
            episode: An `episode_index` of these windows.
        """
        episode = whole_number("episode", episode, minimum=None)
        if episode not in self._chosen:
            raise IndexError(
                f"episode {episode} is not among these {counted(len(self._episodes), 'episode')}"
            )
        info = self._reader.episodes[episode].info
        return range(info.execution_start), range(info.execution_start, info.length)

    def buffer(self) -> HistoryBuffer:
        """A new `HistoryBuffer` that gives a policy at rollout exactly the inputs of these samples.

        Where none can, as when the sampler needs steps that `action_fps` skips, the error says what would.
        """
        return self._reader.buffer()

    def split(self, validation: float = 0.1, *, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Training and validation windows, split by episode.

        Episodes with the same index in several datasets stay on one side, as a task's control configs should.
        Labels change nothing, except that they bring episodes with the same scene seed to one side.

        Args:
            validation: The share of episodes to hold out, above 0 and below 1.
            seed: Decides which episodes those are.
        """
        training, validating = split_episodes(self._reader.episodes, self._episodes, validation, seed)
        return Windows(self._reader, training, self._stride), Windows(self._reader, validating, self._stride)

    def phase_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A weight per sample, for torch's `WeightedRandomSampler`. Needs `labels`.

        Samples without a phase weigh 1, so by default they keep their share of the data.

        Args:
            weights: By phase. `{"recall": 5}` weighs those samples by 5 and others by 1.
                By default each phase is drawn equally often.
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
        refs = [self._reader.episodes[episode] for episode in self._episodes]
        tables = [ref.store.tables(ref.index) for ref in refs]
        states = np.concatenate([each.state[each.execution_start :] for each in tables])
        actions = np.concatenate([each.action[each.execution_start :] for each in tables])
        return {columns.STATE: exact_statistics(states), columns.ACTION: exact_statistics(actions)}

    def stream(
        self, batch_size: int = 1, *, rank: int = 0, world_size: int = 1, seed: int | None = None
    ) -> Stream:
        """Each episode's video demonstration and samples in order, for stateful models. See `Stream`.

        Args:
            batch_size: The number of lanes, which must be the batch size of the DataLoader.
            rank: The index of this process among those that train.
            world_size: The number of those processes.
            seed: Shuffles the episodes; pass the epoch. None keeps their order.
        """
        steps = {
            episode: (self.recorded_steps(episode)[0][:: self._stride], self._sample_steps(episode))
            for episode in self._episodes
        }
        return Stream(self._reader, steps, batch_size, rank, world_size, seed)

    def __repr__(self) -> str:
        names = ", ".join(store.info.name for store in self._reader.episodes.stores)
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
        """At the last step of the longest episode. No data is read for a repr."""
        episode = max(self._episodes, key=lambda episode: self.recorded_steps(episode)[1].stop)
        video, execution = self.recorded_steps(episode)
        if history.reads_episode or not execution:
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
        return Windows, (self._reader, self._episodes, self._stride)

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
        labels, steps = self._reader.episodes[episode].labels, self._sample_steps(episode)
        if labels is None:
            raise UsageError("phases are labels: pass labels=load_analysis(...) to load_windows")
        phases: list[str] = labels.targets[_PHASE][steps.start :: steps.step].tolist()
        return phases


def load_windows(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    history: Sampler | None = None,
    *,
    clock: Clock = "declared",
    cameras: Iterable[str] | None = None,
    history_cameras: Iterable[str] | None = None,
    action_horizon: int = 1,
    action_fps: Number | None = None,
    stride: int = 1,
    episodes: int | slice | Iterable[int] | None = None,
    revision: str | None = None,
    labels: Labels | Sequence[Labels] | None = None,
    image_size: ImageSize | None = None,
    scaled_decode: bool = False,
    decode: bool = True,
    index_only: bool = False,
    threads: int | None = None,
) -> Windows:
    """Training samples with a history window.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them to join.
        history: Picks the past steps of each sample. None gives single frames.
        clock: Recorded steps a second: "declared", "sim", "video" or a number.
        cameras: The cameras of the current frame. The default is all.
        history_cameras: The cameras of the history. The default is `cameras`.
        action_horizon: Actions in each sample's chunk.
        action_fps: Thins the chunk to this rate, keeping the last action of each interval.
        stride: Makes a sample of every `stride`-th step.
        episodes: The `episode_index` values to use. They continue across several datasets.
            From the Hub, only their files are fetched.
        revision: The commit, tag or branch of a Hub id. In a list, `user/name@revision` pins each one.
        labels: `load_analysis(...)`, to add `label.*` targets and allow oracle samplers.
        image_size: A side or (height, width) to resize to, with padding.
        scaled_decode: Lets the JPEG decoder do part of the resizing. Faster, and inexact.
        decode: False gives each frame's encoded bytes.
        index_only: Leaves out all pixels, for policies that look up cached embeddings.
        threads: For decoding. The default is the cores, or one inside a DataLoader's worker.
    """
    action_horizon, stride = whole_number("action_horizon", action_horizon), whole_number("stride", stride)
    threads = None if threads is None else whole_number("threads", threads)
    size = None if image_size is None else height_and_width(image_size)
    scaled_decode = true_or_false("scaled_decode", scaled_decode)
    decode, index_only = true_or_false("decode", decode), true_or_false("index_only", index_only)
    if history is not None:
        require_sampler(history)
        if history.oracle and labels is None:
            raise UsageError(
                f"{history!r} is an oracle: pass labels=load_analysis(...), and report it as one"
            )
    if image_size is None and scaled_decode:
        raise UsageError("scaled_decode only speeds up resizing, so pass image_size too")
    if image_size is not None and not decode:
        raise UsageError("image_size needs decoded frames, so leave out decode=False")

    folders = []  # by a loop, since a comprehension would shift the stack level of warnings
    sources: Any = source if is_several(source) and isinstance(source, Iterable) else [source]
    for each in sources:
        folders.append(locate(each, *POLICY, revision=revision, fetch=False))
    opened = Episodes(folders, labels if labels is None or isinstance(labels, list | tuple) else [labels])  # type: ignore[list-item]
    rate = opened.clock(clock)

    assembly = Assembly.choose(history, rate, cameras, history_cameras, opened.cameras)
    assembly = replace(assembly, cameras=[], history_cameras=[]) if index_only else assembly
    shapes = {
        camera: opened.frame_shape(camera) if size is None else (*size, 3)
        for camera in cameras_in(assembly.observed_keys)
    }
    if (
        not decode
        and (assembly.cameras or assembly.history_cameras)
        and any(each.kind != ARROW for each in folders)
    ):
        raise UsageError(
            "decode=False needs the Arrow folder: the frames of a video have no bytes of their own"
        )
    features = folders[0].info.features
    if history is not None:
        slots = history.slots(rate)
        pixels = sum(math.prod(shapes[camera]) for camera in assembly.history_cameras if decode)
        _require_room(
            f"one window of {history!r} has {slots:,} slots and",
            slots * (pixels // history.slots_per_frame + 4 * len(features.state_names)),
            "lower its fps, or pass history_cameras or image_size",
        )
    action_bytes = 4 * action_horizon * len(features.action_names)
    _require_room(f"a chunk of {action_horizon:,} actions", action_bytes, "lower action_horizon")

    pace = steps_per_action(rate, action_fps)
    # Actions are absolute targets, so the last of each `pace` steps stands for them all.
    offsets = np.array([step_after(kept, pace) - 1 for kept in range(1, action_horizon + 1)], np.int64)
    chosen = chosen_episodes(episodes, len(opened))
    opened.fetch(None if episodes is None else chosen)
    assembly = replace(assembly, decode=decode)
    reader = SampleReader(opened, assembly, shapes, size, pace, offsets, scaled_decode, threads)
    return Windows(reader, chosen, stride)


def _require_room(what: str, size: int, advice: str) -> None:
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if hasattr(os, "sysconf")
        else _ASSUMED_MEMORY
    )
    if size > _MAX_SHARE_OF_MEMORY * memory:
        raise UsageError(
            f"{what} takes {byte_size(size)}, too large for {byte_size(memory)} of memory; {advice}"
        )
