"""`load_windows`, and the dataset of history windows that it returns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import Clock, Number
from robomme_data.core.errors import UsageError, plain_scalar, true_or_false, unknown_choice, whole_number
from robomme_data.core.media.resize import ImageSize, checked_fast_resize, height_and_width
from robomme_data.core.wording import counted
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.robot import Robot
from robomme_data.history.rollout import GivenEncoder
from robomme_data.history.sample import Transform, require_transform, transformed
from robomme_data.history.sampler import Sample, Sampler, Steps, require_sampler
from robomme_data.loading.describing import describe_history, warn_of_unsent_camera
from robomme_data.loading.episodes import Episodes, GivenFeatures, Labels
from robomme_data.loading.inputs import Inputs
from robomme_data.loading.kept_frames import KeptFrames
from robomme_data.loading.robots import RobotOptions, require_joint_targets
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import Samples, chosen_episodes, is_several, plain_seed
from robomme_data.loading.splits import split_episodes
from robomme_data.loading.statistics import PlainStatistics, sample_statistics
from robomme_data.loading.streams import Stream
from robomme_data.loading.weights import weigh_by_phase, weigh_by_task
from robomme_data.storage.finding import best_of_each, dataset_sources, locate
from robomme_data.storage.kinds import POLICY


class Windows(Samples):
    """Made by `load_windows`. A sample holds no episode number, length or progress; `locate` tells those."""

    def __init__(self, reader: SampleReader, episodes: Sequence[int], stride: int) -> None:
        self._reader = reader
        self._episodes = episodes
        self._stride = stride

    @property
    def clock(self) -> Fraction:
        """Recorded steps a second, as `HistoryBuffer` takes it."""
        first, *others = self._clocks
        if others:
            raise UsageError("these datasets have several clocks; `buffer(dataset=...).clock` tells each")
        return first

    @property
    def history(self) -> Sampler | None:
        """The sampler."""
        return self._reader.assemblies[0].history

    @property
    def episodes(self) -> list[int]:
        """The `episode_index` of each episode that these windows use."""
        return list(self._episodes)

    @property
    def tasks(self) -> dict[str, list[int]]:
        """Those episodes by task.

        A task is a dataset. In a merged dataset it is the task's name with `labels`, else the instruction.
        """
        tasks: dict[str, list[int]] = {}
        for episode in self._episodes:
            tasks.setdefault(self._reader.episodes[episode].task, []).append(episode)
        return tasks

    def set_epoch(self, epoch: int) -> None:
        """Draw other paraphrases: here, in a DataLoader's workers, and in the halves and streams of these.

        Args:
            epoch: From 0.
        """
        self._reader.epoch.set(whole_number("epoch", epoch, minimum=0))

    def __len__(self) -> int:
        return int(self._first_samples[-1])

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        samples = self._reader.read([self._place(index) for index in indices])
        return [transformed(sample, self._reader.transform) for sample in samples]

    def locate(self, index: int) -> tuple[int, int]:
        """The episode and the step of a sample.

        Args:
            index: The sample's index in these windows.
        """
        return self._place(self._index(index))

    def _place(self, index: int) -> tuple[int, int]:
        position = int(self._first_samples.searchsorted(index, side="right")) - 1
        episode, steps = self._episodes[position], self._steps[position]
        return episode, steps[index - int(self._first_samples[position])]

    def at(self, episode: int, step: int) -> Sample:
        """The sample at any step of execution, whatever the stride.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of its execution.
        """
        return transformed(self._reader.read([self._checked(episode, step)])[0], self._reader.transform)

    def history_steps(self, episode: int, step: int) -> Steps:
        """The `history.steps` of that sample, without building it.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of its execution.
        """
        return self._reader.history_steps(*self._checked(episode, step))

    def observation(self, episode: int, step: int) -> Sample:
        """One step as the robot gives it, and as `HistoryBuffer.push` takes it.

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

    def buffer(
        self,
        *,
        encoder: GivenEncoder = None,
        transform: Transform | bool | None = None,
        dataset: str | int | None = None,
    ) -> HistoryBuffer:
        """A new `HistoryBuffer` that gives a policy at rollout exactly the inputs of these samples.

        Where none can, as when the sampler needs steps that `action_fps` skips, the error says what would.

        Args:
            encoder: With `features`, the function that made them. A model or a resize that `embed` recorded
                is rebuilt without it, or from the model's folder given here.
            transform: Needed where these windows have one. True applies it at rollout too, as a
                normalisation needs. False leaves it out, as an augmentation needs. A function replaces it.
            dataset: Where different robots are joined, the name or the position of the one to serve.
        """
        datasets, given = self._datasets, plain_scalar(dataset)
        if given is not None:
            names = {at: self._reader.episodes.stores[at].info.name for at in datasets}
            wanted = given if isinstance(given, str) else whole_number("dataset", given, minimum=0)
            if not (datasets := [at for at, name in names.items() if wanted in (at, name)]):
                raise unknown_choice("dataset", given, [f"{name} ({at})" for at, name in names.items()])
        if callable(transform):
            return self._reader.buffer(datasets, encoder, transform)
        if transform is None and self._reader.transform is not None:
            raise UsageError(
                "these windows have a transform, so say whether a rollout applies it too: "
                "buffer(transform=True) for a normalisation, or buffer(transform=False) for an augmentation"
            )
        applies = transform is not None and true_or_false("transform", transform)
        return self._reader.buffer(datasets, encoder, self._reader.transform if applies else None)

    def split(
        self, validation: float = 0.1, *, seed: int = 0, by: Literal["task"] | None = None
    ) -> tuple["Windows", "Windows"]:
        """Training and validation windows, which share no scene.

        Copies of an episode count once, and stay on one side. So do a task's episodes with one seed, which
        `labels` tell, or else with one index in their own datasets.

        Args:
            validation: The share of episodes to hold out, above 0 and below 1.
            seed: Decides which episodes those are.
            by: "task" holds out that share of each of `tasks`, and at least one episode.
        """
        training, validating = split_episodes(
            self._reader.episodes, self._episodes, validation, seed, by_task=_is_by_task(by)
        )
        return self._half(training), self._half(validating)

    def _half(self, episodes: Sequence[int]) -> "Windows":
        reader = replace(self._reader, epoch=self._reader.epoch.add_follower())
        return Windows(reader, episodes, self._stride)

    def phase_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A weight per sample, for torch's `WeightedRandomSampler`. Needs `labels`.

        Samples without a phase weigh 1, so by default they keep their share of the data.

        Args:
            weights: By phase. `{"recall": 5}` weighs those samples by 5 and others by 1.
                By default each phase is drawn equally often.
        """
        return weigh_by_phase(self._reader.episodes, self._steps_of(self._episodes), weights)

    def task_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A weight per sample, for torch's `WeightedRandomSampler`.

        Args:
            weights: By the names in `tasks`. `{"BinFill": 5}` weighs those samples by 5 and others by 1.
                By default each task is drawn equally often.
        """
        return weigh_by_task(self._reader.episodes, self._steps_of(self._episodes), weights)

    @overload
    def statistics(self, *, by: None = None, exact: bool = False) -> PlainStatistics: ...
    @overload
    def statistics(self, *, by: Literal["task"], exact: bool = False) -> dict[str, PlainStatistics]: ...
    def statistics(self, *, by: Literal["task"] | None = None, exact: bool = False) -> dict[str, Any]:
        """Statistics of the numbers in these samples, before `transform`, as lists. No image is read.

        What a mask marks as padding is left out. They are safe to divide by: where a dimension hardly
        moves, its spread is widened.

        Args:
            by: "task" gives them for each of `tasks`.
            exact: Widens nothing, so a standard deviation may be 0.
        """
        exact = true_or_false("exact", exact)
        if not _is_by_task(by):
            return sample_statistics(self._reader, self._steps_of(self._episodes), exact=exact)
        return {
            task: sample_statistics(self._reader, self._steps_of(episodes), exact=exact)
            for task, episodes in self.tasks.items()
        }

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
        clocks = " and ".join(map(str, self._clocks))
        history = describe_history(self._reader, self._episodes)
        return f"Windows({names}: {size}; {history}; clock {clocks} steps/s)"

    def _robots(self) -> list[Robot]:
        return [self._reader.assemblies[dataset].robot for dataset in self._datasets]

    @cached_property
    def _datasets(self) -> list[int]:
        """The positions of those that these episodes come from."""
        return sorted({self._reader.episodes[episode].dataset for episode in self._episodes})

    @property
    def _clocks(self) -> list[Fraction]:
        return list(dict.fromkeys(self._reader.assemblies[dataset].clock for dataset in self._datasets))

    @cached_property
    def _chosen(self) -> frozenset[int]:
        return frozenset(self._episodes)

    @cached_property
    def _steps(self) -> list[range]:
        return list(map(self._sample_steps, self._episodes))

    @cached_property
    def _first_samples(self) -> Steps:
        return np.cumsum([0, *map(len, self._steps)], dtype=np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self._reader, self._episodes, self._stride)

    def _sample_steps(self, episode: int) -> range:
        return self.recorded_steps(episode)[1][:: self._stride]

    def _steps_of(self, episodes: Sequence[int]) -> dict[int, range]:
        return {episode: self._sample_steps(episode) for episode in episodes}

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


def _is_by_task(by: object) -> bool:
    if by is not None and not (isinstance(by, str) and by == "task"):
        raise unknown_choice("by", by, ["task", None])
    return by is not None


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
    decode: bool = True,
    index_only: bool = False,
    threads: int | None = None,
    columns: Iterable[str] | None = None,
    past_actions: bool = False,
    action_columns: Iterable[str] | None = None,
    relative_actions: bool | Iterable[int] = False,
    features: GivenFeatures = None,
    instructions: Literal["seen", "unseen"] | None = None,
    seed: int = 0,
    pad_to: int | None = None,
    camera_names: Mapping[str, str] | None = None,
    transform: Transform | None = None,
    fast_resize: bool = False,
    cache_mb: int = 256,
) -> Windows:
    """Training samples with a history window.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them to join. An output folder gives all its
            datasets. Each dataset is read once, from the best of its folders that are given.
        history: Picks the past steps of each sample. None gives single frames.
        clock: Recorded steps a second: "declared", "sim", "video" or a number.
        cameras: The cameras of the current frame. The default is all.
        history_cameras: The cameras of the history. The default is `cameras`; with `features`, the cached.
        action_horizon: Actions in each sample's chunk.
        action_fps: Thins the chunk to this rate, keeping the last action of each interval.
        stride: Makes a sample of every `stride`-th step.
        episodes: The `episode_index` values to use. They continue across several datasets.
            From the Hub, only their files are fetched.
        revision: The commit, tag or branch of a Hub id. In a list, `user/name@revision` pins each one.
        labels: `load_analysis(...)`, to add `label.*` targets and allow oracle samplers.
        image_size: A side or (height, width) to resize to, with padding.
        decode: False gives each frame's encoded bytes.
        index_only: Leaves out all pixels, for policies that look up cached embeddings.
        threads: For decoding. The default is the cores, or one inside a DataLoader's worker.
        columns: Further `observation.*` columns, for the current step and for the history.
        past_actions: Adds `history.action`, the actions of the picked steps before the current one.
        action_columns: The targets to join in `action`, such as ["action.pose.left"].
        relative_actions: Subtracts the current state from joint targets; grippers stay absolute. Where
            names do not tell the joints, give their positions in the `action` column.
        features: The name of features from `embed`, to serve in place of history images.
        instructions: "seen" or "unseen" draws each sample's `task` from those paraphrases.
        seed: Decides that draw, together with the epoch and the sample's episode and step.
        pad_to: Pads state and action with zeros to this width, and lets different robots be joined.
        camera_names: Renames cameras, as {old: new}. Other arguments then take the new names.
        transform: A function from a sample to a sample, applied last.
        fast_resize: Resizes three times as fast, to within one level of the default. A buffer does the same.
        cache_mb: The most that a process keeps of decoded frames, for samples that are read in order.
    """
    action_horizon, stride = whole_number("action_horizon", action_horizon), whole_number("stride", stride)
    threads = None if threads is None else whole_number("threads", threads)
    size = None if image_size is None else height_and_width(image_size)
    fast_resize = checked_fast_resize(fast_resize, size)
    kept = KeptFrames(whole_number("cache_mb", cache_mb, minimum=0) << 20)
    decode, index_only = true_or_false("decode", decode), true_or_false("index_only", index_only)
    if history is not None:
        require_sampler(history)
        if history.oracle and labels is None:
            raise UsageError(
                f"{history!r} is an oracle: pass labels=load_analysis(...), and report it as one"
            )
    require_transform(transform)
    if instructions is not None and not (
        isinstance(instructions, str) and instructions in ("seen", "unseen")
    ):
        raise unknown_choice("instructions", instructions, ["seen", "unseen", None])
    options = RobotOptions.of(columns, past_actions, action_columns, relative_actions, pad_to, camera_names)
    if options.past_actions and history is None:
        raise UsageError("past_actions belong to the steps of a history, so pass a sampler too")
    if image_size is not None and not decode:
        raise UsageError("image_size needs decoded frames, so leave out decode=False")

    folders = []  # by a loop, since a comprehension would shift the stack level of warnings
    for each in dataset_sources(source if is_several(source) and isinstance(source, Iterable) else [source]):
        folders.append(locate(each, *POLICY, revision=revision, fetch=False))
    listed: Any = labels if labels is None or isinstance(labels, list | tuple) else [labels]
    opened = Episodes(best_of_each(folders), listed, features)
    inputs = Inputs(opened, options, history, size, action_horizon, decode)
    assemblies = inputs.assemblies(clock, action_fps, cameras, history_cameras, index_only=index_only)
    chosen = chosen_episodes(episodes, len(opened))
    opened.fetch(None if episodes is None else chosen)
    reader = SampleReader(
        opened,
        assemblies,
        size,
        action_horizon,
        fast_resize,
        threads,
        kept,
        transform,
        instructions,
        plain_seed(seed),
    )
    if options.relative is True:
        for ref in {opened[episode].dataset: opened[episode] for episode in reversed(chosen)}.values():
            require_joint_targets(ref)
    for episode in chosen if instructions else ():
        if not reader.paraphrases(episode):
            raise UsageError(
                f"episode {episode}, of {opened[episode].store.info.name}, has no {instructions} instructions"
                f": its source has none, or its folder is of format 1, which keeps only the first"
            )
    warn_of_unsent_camera(reader)
    return Windows(reader, chosen, stride)
