"""Read training samples from a dataset's files."""

import copy
from collections.abc import Sequence

import numpy as np

from robomme_data.core import columns
from robomme_data.history.sampler import Sample, Steps
from robomme_data.loading.assemblies import build_assemblies
from robomme_data.loading.frames import FrameRequests
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.stored_episode import ReadingContext, StoredEpisode


class SampleReader(ReadingContext):
    """The reader of the sample at any episode and step."""

    def copy_with_own_epoch(self) -> "SampleReader":
        """Return a reader with the same caches, whose epoch follows this one but can also be set alone."""
        duplicate = copy.copy(self)
        duplicate.instructions = self.instructions.copy_with_own_epoch()
        return duplicate

    def copy_with_options(self, options: WindowOptions) -> "SampleReader":
        """Return a reader with the same caches, for options that change no frame and no instruction."""
        duplicate = self.copy_with_own_epoch()
        duplicate.options = options
        duplicate.assemblies = build_assemblies(self.episodes, options)
        return duplicate

    def read(self, locations: Sequence[tuple[int, int]]) -> list[Sample]:
        """Return the sample at each episode and step, before the transform."""
        options = self.options
        frames = FrameRequests(options.image_size, options.threads, fast_resize=options.fast_resize)
        pending_inputs = []
        targets = []
        for episode, step in locations:
            stored = StoredEpisode(self, episode, frames, decode=options.decode)
            pending_inputs.append(stored.start_sample(step))
            targets.append(stored.read_targets(step))
        frames.decode()
        frames.keep_decoded_frames(self.kept_frames)
        return [inputs.finish() | target for inputs, target in zip(pending_inputs, targets, strict=True)]

    def open_numbers(self, episode: int) -> StoredEpisode:
        """Return an episode for reading anything but frames."""
        return StoredEpisode(self, episode, FrameRequests())

    def pick_history_steps(self, episode: int, step: int) -> Steps:
        """Return the `history.steps` of a sample. Without a sampler, the array is empty."""
        stored = self.open_numbers(episode)
        picks = stored.assembly.indices(stored, step)
        steps: Steps = picks.get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        return steps

    def read_observation(self, episode: int, step: int) -> Sample:
        """Return one step as a robot gives it: under robot keys, and with frames at their recorded size."""
        frames = FrameRequests()
        stored = StoredEpisode(self, episode, frames)
        required = stored.assembly.required_keys
        keys = [*required.sampled_step, *required.every_step]
        observation = {key: stored.read_rows(key, np.array([step]))[0] for key in keys}
        frames.decode()
        return observation | stored.read_instruction(step) | stored.read_previous_action(step)
