"""`Windows`: the dataset of training samples with a history window."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.arguments import (
    Count,
    Flag,
    Integer,
    PathArgument,
    Unchecked,
    WholeNumber,
    check_arguments,
)
from robomme_data.core.errors import UsageError
from robomme_data.core.exports import exported
from robomme_data.core.wording import format_count
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.normalization import NormalizationKind
from robomme_data.history.robot import Robot
from robomme_data.history.rollout import EncoderArgument
from robomme_data.history.sample import Transform, apply_transform
from robomme_data.history.sampler import Sample, Sampler, Steps
from robomme_data.loading.batch_state import describe_windows
from robomme_data.loading.batches import BatchableSamples, BatchChoice
from robomme_data.loading.description import describe_history
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.instructions import Epoch
from robomme_data.loading.matching_buffer import make_buffer
from robomme_data.loading.normalizing import add_normalization
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.sample_index import SampleIndex
from robomme_data.loading.samples import SampleReader
from robomme_data.loading.selection import RandomSeed
from robomme_data.loading.sequences import Sequences
from robomme_data.loading.splits import split_episodes
from robomme_data.loading.stacks import FlaggedStep, StackPlan
from robomme_data.loading.statistics import PlainStatistics, compute_statistics
from robomme_data.loading.streams import Stream, list_streamed_episodes
from robomme_data.loading.weights import weigh_by_phase, weigh_by_task


@exported
class Windows(BatchableSamples):
    """A dataset of training samples, each with a window of past steps. Get one from `load_windows`.

    It has a length, and gives a sample for an index, or a list of samples for a slice or a list of indices.
    A sample tells nothing of its episode's number, length or progress, since a policy could learn from those.

    Args:
        reader: Reads the sample at an episode and a step.
        episodes: The episodes to use.
    """

    def __init__(self, reader: SampleReader, episodes: Sequence[int]) -> None:
        super().__init__(reader)
        self._episodes = episodes
        self._index = SampleIndex(reader.episodes, episodes, reader.options.stride)

    @property
    def clock(self) -> Fraction:
        """The recorded steps per second, as `HistoryBuffer` takes them."""
        first, *others = self._list_clocks()
        if others:
            raise UsageError("these datasets have several clocks; `buffer(dataset=...).clock` tells each")
        return first

    @property
    def history(self) -> Sampler | None:
        """The sampler that picks the past steps, or None."""
        return self._reader.options.history

    @property
    def episodes(self) -> list[int]:
        """The `episode_index` of each episode that these windows use."""
        return list(self._episodes)

    @property
    def tasks(self) -> dict[str, list[int]]:
        """The episodes of each task, by the task's name.

        Each dataset is one task. A merged dataset has several, whose names only `labels` tell.
        Without labels, each of its instructions counts as a task.
        """
        tasks: dict[str, list[int]] = {}
        for episode in self._episodes:
            tasks.setdefault(self._reader.episodes[episode].task_or_instruction, []).append(episode)
        return tasks

    @property
    def action_spaces(self) -> list[str]:
        """The sorted names that a sample's `action_space` can have, such as "panda/joint_delta".

        Samples have that key if `pad_to` is given and a dataset's actions are deltas. The list covers all
        loaded datasets, so both sides of a split have the same one.
        """
        return sorted({assembly.robot.action_space for assembly in self._reader.assemblies})

    def __len__(self) -> int:
        return len(self._index)

    def locate(self, index: int) -> tuple[int, int]:
        """Return the episode and the step of a sample.

        Args:
            index: The sample's index in these windows.
        """
        return self._index.find_step(self._check_index(index))

    @check_arguments
    def at(self, episode: Integer, step: Integer) -> Sample:
        """Return the sample at any step of execution, whatever the stride.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of that episode, after any video demonstration.
        """
        self._index.require_execution_step(episode, step)
        (sample,) = self._reader.read([(episode, step)])
        return apply_transform(sample, self._reader.transform)

    @check_arguments
    def history_steps(self, episode: Integer, step: Integer) -> Steps:
        """Return the `history.steps` of a sample, without building the sample.

        Args:
            episode: An `episode_index` of these windows.
            step: A step of that episode, after any video demonstration.
        """
        self._index.require_execution_step(episode, step)
        return self._reader.pick_history_steps(episode, step)

    @check_arguments
    def observation(self, episode: Integer, step: Integer) -> Sample:
        """Return one step as the robot gives it, and as `HistoryBuffer.push` takes it.

        Args:
            episode: An `episode_index` of these windows.
            step: Any step of that episode, also of its video demonstration.
        """
        self._index.require_step(episode, step)
        return self._reader.read_observation(episode, step)

    @check_arguments
    def recorded_steps(self, episode: Integer) -> tuple[range, range]:
        """Return the steps of an episode's video demonstration, and the steps of its execution.

        Args:
            episode: An `episode_index` of these windows.
        """
        self._index.require_episode(episode)
        info = self._reader.episodes[episode].info
        return range(info.execution_start), range(info.execution_start, info.length)

    @check_arguments
    def set_epoch(self, epoch: WholeNumber) -> None:
        """Draw other paraphrases for `instructions=`. Call this before each epoch.

        It also takes effect in a DataLoader's workers, and in the splits and streams of these windows.
        Setting the epoch of one side of a split leaves the other side as it is.

        Args:
            epoch: The number of the epoch, from 0.
        """
        self._reader.instructions.epoch.set(epoch)

    def buffer(
        self,
        *,
        encoder: EncoderArgument = None,
        transform: Transform | bool | None = None,
        dataset: str | int | None = None,
    ) -> HistoryBuffer:
        """Return a new `HistoryBuffer` that gives a policy at rollout exactly the inputs of these samples.

        Call this before you train. If no rollout can give these inputs, the error says what would work.
        The buffer also has thumbnails of how up to 32 of these episodes start, which `serve` compares with
        each rollout.

        Args:
            encoder: With `features`, the function that made them. A model or a resize that `embed` recorded
                is rebuilt without this argument, or from the model's folder if that is given here.
            transform: Required if these windows have a transform. True applies it at rollout too, as a change
                of format needs. False leaves it out, as an augmentation needs. A function replaces it.
            dataset: If different robots are joined, the name or the position of the dataset to serve.
        """
        return make_buffer(
            self._reader,
            self._datasets,
            episodes=self._episodes,
            encoder=encoder,
            transform=transform,
            dataset=dataset,
        )

    @check_arguments
    def split(
        self, validation: Unchecked[float] = 0.1, *, seed: RandomSeed = 0, by: Literal["task"] | None = None
    ) -> tuple["Windows", "Windows"]:
        """Return training windows and validation windows that share no scene.

        Copies of an episode are one scene, and count once. A task's episodes with the same scene seed are one
        scene too. Only `labels` tell the seeds. Without them, the same index in each dataset is one scene.

        Collections are of one task if they share an instruction, or a task name in their labels. If there
        are no copies, other tasks' episodes with that seed or index go to the same side too, unless that
        would leave nothing to split. A task that has no episode on one side is named in a warning.

        Args:
            validation: The share of the episodes to hold out, above 0 and below 1.
            seed: The random seed that decides which episodes are held out.
            by: "task" holds out that share of each of the `tasks`, and at least one episode. A task with a
                single scene stays in training.
        """
        training_episodes, validation_episodes = split_episodes(
            self._reader.episodes, self._episodes, validation, seed, by_task=by == "task"
        )
        return (
            Windows(self._reader.copy_with_own_epoch(), training_episodes),
            Windows(self._reader.copy_with_own_epoch(), validation_episodes),
        )

    def normalized(
        self, kind: NormalizationKind | None = None, *, like: "Windows | HistoryBuffer | None" = None
    ) -> "Windows":
        """Return the same windows with normalised states and actions. Call this after `split`.

        It changes `observation.state`, `history.state`, `future.state`, `action` and `history.action`, before
        the `transform`. Padding stays zero, and `columns` stay as recorded. Datasets share their statistics
        if they agree in robot type, action type and the names of state and action.

        Afterwards `statistics()` describes the normalised samples, and `observation()` still gives what the
        robot gives. `buffer()` carries the statistics, and its `robot_actions` undoes the normalisation.

        Args:
            kind: "standard", the default, gives mean 0 and std 1. "quantiles" maps q01 to -1 and q99 to 1,
                without clipping. A dimension that hardly moves gets a minimum range, as in `statistics`.
            like: Normalised windows, or their buffer, whose statistics are used. Pass the training windows.
        """
        reference = like._reader if isinstance(like, Windows) else like  # noqa: SLF001
        options = add_normalization(self._reader, self._index.steps_by_episode, kind, reference)
        return Windows(self._reader.copy_with_options(options), self._episodes)

    def phase_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """Return a weight for each sample by its phase, for `batches` or torch's `WeightedRandomSampler`.

        This needs `labels`. Samples without a phase weigh 1, so by default they keep their share of the data.

        Args:
            weights: The weight of some phases. `{"recall": 5}` gives those samples 5, and all others 1.
                By default each phase is drawn equally often.
        """
        return weigh_by_phase(self._reader.episodes, self._index.steps_by_episode, weights)

    def task_weights(self, weights: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """Return a weight for each sample by its task, for `batches` or torch's `WeightedRandomSampler`.

        Args:
            weights: The weight of some of the `tasks`. `{"BinFill": 5}` gives those samples 5, and all
                others 1. By default each task is drawn equally often.
        """
        return weigh_by_task(self._reader.episodes, self._index.steps_by_episode, weights)

    @overload
    def statistics(self, *, by: None = None, exact: bool = False) -> PlainStatistics: ...
    @overload
    def statistics(self, *, by: Literal["task"], exact: bool = False) -> dict[str, PlainStatistics]: ...
    @check_arguments
    def statistics(self, *, by: Literal["task"] | None = None, exact: Flag = False) -> dict[str, Any]:
        """Return statistics of the numbers in these samples, before the `transform`. No image is read.

        `observation.state` and each of the `columns` but depth are taken over the current step of every
        sample. `action` is taken over the unmasked entries of every chunk, and `history.action` over the
        recorded actions that a history can hold. Each dimension is taken over the robots that have it.
        Deltas are never pooled with the actions of another action space, unless they are normalised.

        Args:
            by: "task" gives the statistics of each of the `tasks`.
            exact: By default a dimension that hardly moves gets a minimum range, so that the statistics
                are safe to divide by. True leaves that out, so a standard deviation may be 0.

        Returns:
            For each key, plain lists under `min`, `max`, `mean`, `std`, `q01`, `q10`, `q50`, `q90`, `q99`
            and `count`.
        """
        if by is None:
            return compute_statistics(self._reader, self._index.steps_by_episode, exact=exact)
        by_task = {}
        for task, episodes in self.tasks.items():
            steps_by_episode = {episode: self._index.steps_by_episode[episode] for episode in episodes}
            by_task[task] = compute_statistics(self._reader, steps_by_episode, exact=exact)
        return by_task

    @check_arguments
    def stream(
        self,
        batch_size: Count = 1,
        *,
        rank: WholeNumber = 0,
        world_size: Count = 1,
        seed: RandomSeed | None = None,
    ) -> Stream:
        """Return a `Stream`, which gives each episode's video demonstration and samples in order.

        Args:
            batch_size: How many episodes play side by side. The DataLoader must have this batch size.
            rank: The index of this process among those that train.
            world_size: The number of processes that train.
            seed: The random seed that shuffles the episodes; pass the epoch. None keeps their order.
        """
        episodes = list_streamed_episodes(self._index.steps_by_episode)
        return Stream(
            self, self._reader, episodes, batch_size=batch_size, rank=rank, world_size=world_size, seed=seed
        )

    @check_arguments
    def sequences(self, length: Count | None) -> Sequences:
        """Return `Sequences`, which stacks the samples of a `stream` along a leading time axis.

        Args:
            length: How many samples a sequence has. None gives whole episodes.
        """
        return Sequences(self, self._reader, list_streamed_episodes(self._index.steps_by_episode), length)

    @check_arguments
    def cached(self, folder: PathArgument | None = None) -> "Windows":
        """Return the same windows, with the same keys and bytes, read from frames that were decoded once.

        This decodes and resizes the frames that the cache on disk still lacks. Episodes that do not fit are
        decoded for each sample, as without a cache. Splits, streams, sequences and pickles keep the cache.

        Args:
            folder: Where the cache is, best on a local disk. The default is the folder that these windows
                already use, or `$ROBOMME_DATA_CACHE`, or a private folder on a local disk.
        """
        reader = self._reader.copy_with_own_epoch()
        if folder is not None or reader.frame_cache is None:
            reader.use_frame_cache(folder)
        reader.build_frame_cache(self._episodes)
        return Windows(reader, self._episodes)

    def __getstate__(self) -> dict[str, Any]:
        """Return the folders and the options as plain values. Unpickling opens the folders again."""
        state: dict[str, Any] = {
            "datasets": self._reader.episodes.export_folders(),
            "options": dict(self._reader.options),
            "epoch": self._reader.instructions.epoch.export(),
            "episodes": self._episodes,
        }
        if self._reader.frame_cache:
            # The default folder is not stored, since it is another one on another machine.
            folder = self._reader.cache_folder
            state["cache_folder"] = None if folder is None else str(folder)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        all_episodes = Episodes.reopen(state["datasets"])
        reader = SampleReader(all_episodes, WindowOptions(**state["options"]), Epoch(**state["epoch"]))
        if "cache_folder" in state:
            reader.use_frame_cache(state["cache_folder"])
        Windows.__init__(self, reader, state["episodes"])

    def __repr__(self) -> str:
        names = ", ".join(store.info.name for store in self._reader.episodes.stores)
        size = f"{format_count(len(self), 'sample')} in {format_count(len(self._episodes), 'episode')}"
        clocks = " and ".join(map(str, self._list_clocks()))
        history = describe_history(self._reader, self._episodes)
        return f"Windows({names}: {size}; {history}; clock {clocks} steps/s)"

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        samples = self._reader.read([self._index.find_step(index) for index in indices])
        return [apply_transform(sample, self._reader.transform) for sample in samples]

    def _plan_batch(self, choice: BatchChoice) -> StackPlan:
        steps = []
        for index, is_valid in zip(choice.indices, choice.are_valid, strict=True):
            episode, step = self._index.find_step(index)
            steps.append(FlaggedStep(episode, step, is_repeat=not is_valid, flags={}))
        return StackPlan(steps, shape=(len(steps),), masks={})

    def _describe_samples(self) -> dict[str, object]:
        return describe_windows(self._reader, self._episodes) | {"sequences": None}

    @cached_property
    def _datasets(self) -> list[int]:
        """The positions of the datasets that these episodes come from."""
        return sorted({self._reader.episodes[episode].dataset for episode in self._episodes})

    def _list_clocks(self) -> list[Fraction]:
        return list(dict.fromkeys(self._reader.assemblies[dataset].clock for dataset in self._datasets))

    def _robots(self) -> list[Robot]:
        return [self._reader.assemblies[dataset].robot for dataset in self._datasets]
