"""`StoredEpisode`: the values of one episode, read from a dataset's files.

The `Assembly` builds a sample's inputs, just as it does at rollout. This module gives it the stored values,
and reads the targets.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.actions import list_delta_names
from robomme_data.core.clocks import count_actions, count_steps
from robomme_data.core.episode import Tables
from robomme_data.core.errors import UsageError
from robomme_data.history.sample import PendingSample
from robomme_data.history.sampler import PADDING, PixelUse, Sample, Sampler, Steps
from robomme_data.loading.assemblies import build_assemblies
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.extras import ExtraColumns, take_rows
from robomme_data.loading.frames import FrameRequests, read_encoded_frames
from robomme_data.loading.instructions import Epoch, Instructions
from robomme_data.loading.kept_frames import KeptFrames, OrderedReading
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.patch_scores import PatchScores
from robomme_data.storage.formats.features import FeatureStore


class ReadingContext:
    """The options and the caches that all samples of some windows share.

    Attributes:
        episodes: The episodes of the joined datasets.
        options: The options of `load_windows`.
        assemblies: The assembly of each dataset.
        transform: The user's transform.
    """

    def __init__(self, episodes: Episodes, options: WindowOptions, epoch: Epoch) -> None:
        self.episodes = episodes
        self.options = options
        self.assemblies = build_assemblies(episodes, options)
        self.transform = options.transform
        self.instructions = Instructions(episodes, options.instructions, options.seed, epoch)
        self.kept_frames = KeptFrames(capacity_bytes=options.cache_mb << 20)
        self.extra_columns = ExtraColumns()
        self.patch_scores = PatchScores(episodes, options)

    @cached_property
    def chunk_offsets(self) -> list[Steps]:
        """For each dataset, how many rows after a step each action of its chunk is recorded.

        At a pace of 1 these are 0, 1, 2, and so on. Only targets can have another pace. At a pace of 3, the
        last of every three replaces all three: 2, 5, 8.
        """
        action_counts = range(1, self.options.action_horizon + 1)
        by_pace = {}
        for pace in {assembly.pace for assembly in self.assemblies}:
            by_pace[pace] = np.array([count_steps(count, pace) - 1 for count in action_counts], np.int64)
        return [by_pace[assembly.pace] for assembly in self.assemblies]

    @cached_property
    def delta_masks(self) -> list[NDArray[np.bool_]]:
        """For each dataset, which numbers of the action are deltas, and so are zero for a robot at rest."""
        return [
            np.isin(assembly.robot.action_names, list_delta_names(store.info.features))
            for assembly, store in zip(self.assemblies, self.episodes.stores, strict=True)
        ]


class StoredEpisode:
    """One episode of a dataset. It gives the `Assembly` its `EpisodeValues`.

    Args:
        context: The options and the caches to use.
        episode: The episode's index among the joined datasets.
        frames: Where frames and features are requested. Samples have placeholders, which the caller fills.
        decode: False gives frames as their stored bytes.
    """

    def __init__(
        self, context: ReadingContext, episode: int, frames: FrameRequests, *, decode: bool = True
    ) -> None:
        self._context = context
        self._episode = episode
        self._frames = frames
        self._decode = decode
        self._ref = context.episodes[episode]
        self._tables: Tables | None = None
        self._ordered_reading: OrderedReading | None = None
        self.assembly = context.assemblies[self._ref.dataset]
        self.execution_start = self._ref.info.execution_start

    @property
    def chunk_offsets(self) -> Steps:
        """How many rows after a step each action of its chunk is recorded."""
        return self._context.chunk_offsets[self._ref.dataset]

    def start_sample(self, step: int) -> PendingSample:
        """Gather the inputs at a step. If the episode is being read in order, kept frames are used again."""
        history = self.assembly.history
        if history is not None and self.assembly.history_image_keys:
            retains = partial(self._is_still_needed, history, step)
            self._ordered_reading = self._context.kept_frames.track(self._episode, step, retains)
        return self.assembly.start_sample(self, step)

    def _is_still_needed(self, history: Sampler, step: int, kept_steps: Steps) -> NDArray[np.bool_]:
        """Return, for each kept step, whether the sample at `step` or a later one may need its frame."""
        # The frames of `future` are kept too. A sampler is never asked about them, as it knows only the past.
        is_past = kept_steps <= step
        is_needed = np.ones(len(kept_steps), np.bool_)
        is_needed[is_past] = history.retains(kept_steps[is_past], self.assembly.make_moment(self, step))
        return is_needed

    def read_targets(self, step: int) -> Sample:
        """Return the chunk of actions at a step, any `future.*` keys, and any labels."""
        targets = self._read_chunk(step) | self._read_future(step)
        labels = self._ref.labels
        if labels:
            targets |= self._context.episodes.empty_labels
            targets |= labels.at(step)
        return targets

    def _read_chunk(self, step: int) -> Sample:
        robot = self.assembly.robot
        actions = self.read_all_actions()
        rows = step + self.chunk_offsets
        # Past the end the robot stands still, since some trainers ignore the mask. So the last target and
        # the gripper's last command repeat, and deltas are zero.
        chunk = actions.take(rows, axis=0, mode="clip")
        is_real = rows < len(actions)
        if robot.has_delta_actions:
            chunk[np.ix_(~is_real, self._context.delta_masks[self._ref.dataset])] = 0
        if robot.relative:
            chunk -= robot.compute_action_origin(self.states()[step])
        chunk = robot.normalize_and_pad(columns.ACTION, chunk, rows)
        if step < self.execution_start:  # The actions of a video demonstration would reveal the answer.
            chunk[:] = 0
            is_real[:] = False
        return {columns.ACTION: chunk, columns.ACTION_MASK: is_real}

    def _read_future(self, step: int) -> Sample:
        offsets = self._context.options.future
        if not offsets:
            return {}
        later_steps = step + np.array(offsets)
        is_real = later_steps < self._ref.info.length
        if step < self.execution_start:
            # A video demonstration has no targets. Its later states would reveal its actions, and its later
            # frames may already belong to the execution.
            is_real[:] = False
        steps = np.where(is_real, later_steps, PADDING)

        future: Sample = {columns.FUTURE_MASK: is_real}
        for key in self.assembly.future_keys:
            future[columns.future(key)] = self.assembly.read_sample_rows(self, key, steps)
        return future

    def read_previous_action(self, step: int) -> Sample:
        """Return the key `previous_action` as a rollout would push it at this step, or nothing."""
        if not self.assembly.robot.past_actions:
            return {}
        paired_step = step
        if self.assembly.robot.pairing == "observation_first":
            paired_step = self._find_step_observed_before(step)
        if paired_step < self.execution_start:
            return {}
        row = min(paired_step + self.assembly.action_lag, step)
        return {columns.PREVIOUS_ACTION: self.read_all_actions()[row].copy()}

    def _find_step_observed_before(self, step: int) -> int:
        pace = self.assembly.pace
        played_actions = count_actions(step - self.execution_start, pace)
        return self.execution_start + count_steps(played_actions - 1, pace)

    def read_all_actions(self) -> NDArray[np.float32]:
        """Return the joined `action_columns`, with a row for each step. Do not change the array."""
        action_columns = self.assembly.robot.action_columns
        if action_columns == (columns.ACTION,):
            return self._read_tables().action
        return self._context.extra_columns.read_joined_actions(self._ref, action_columns)

    def states(self) -> NDArray[np.float32]:
        """Return the state at each step. The array is cached, so do not change it."""
        return self._read_tables().state

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Return a row of scores for each step that `pixels` scores."""
        recorded_camera = self.assembly.robot.cameras[pixels.camera]
        return self._context.patch_scores.read(self._ref, recorded_camera, pixels)

    def subtask_starts(self) -> Sequence[int]:
        """Return the first step of each subtask, or raise `UsageError` if the episode has no such labels."""
        labels = self._ref.labels
        if labels and labels.subtask_starts:
            return labels.subtask_starts
        raise UsageError(
            f"{self.assembly.history!r} needs subtask labels, and episode {self._episode} has none"
        )

    def read_instruction(self, step: int) -> Sample:
        """Return the key `task`, with the instruction of the sample at this step."""
        return {columns.TASK: self._context.instructions.draw(self._episode, step)}

    def read_rows(self, key: str, steps: Steps) -> Any:
        """Return the values of a robot key at these steps. Frames and features come as placeholders."""
        if key == columns.STATE:
            return take_rows(self.states(), steps)
        if key in self.assembly.robot.columns:
            return self._context.extra_columns.read_rows(self._ref, key, steps)
        if key.startswith(columns.FEATURES_PREFIX):
            camera = key.removeprefix(columns.FEATURES_PREFIX)
            return self._frames.request_features(self._feature_store, self._ref.index, camera, steps)

        camera = key.removeprefix(columns.IMAGE_PREFIX)
        if not self._decode:
            return read_encoded_frames(self._ref, camera, steps)
        # Only a camera of the history needs a frame more than once.
        reading = self._ordered_reading if key in self.assembly.history_image_keys else None
        return self._frames.request(self._ref, camera, steps, reading)

    def read_actions(self, steps: Steps) -> NDArray[np.float32]:
        """Return the recorded action that belongs to each of these steps."""
        rows = np.where(steps < 0, PADDING, steps + self.assembly.action_lag)
        return take_rows(self.read_all_actions(), rows)

    def read_tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        """Return one token of each step's cached features, by its position in the grid."""
        return self._feature_store.tokens(self._ref.index, camera, steps, positions)

    @property
    def _feature_store(self) -> FeatureStore:
        return self._context.episodes.feature_stores[self._ref.dataset]

    def _read_tables(self) -> Tables:
        if self._tables is None:
            self._tables = self._ref.store.tables(self._ref.index)
        return self._tables
