"""Read training samples from a dataset's files.

Single samples, batches and sequences are all read here. They differ only in the arrays that get the frames:
each sample has new ones, or all samples have rows of the same stacked arrays.
"""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.memory import require_memory
from robomme_data.history.sample import PendingSample, list_cameras
from robomme_data.history.sampler import Sample, Steps
from robomme_data.loading.assemblies import build_assemblies
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.frames import FrameRequests, PendingRows
from robomme_data.loading.instructions import Epoch
from robomme_data.loading.kept_frames import KeptFrames
from robomme_data.loading.options import WindowOptions
from robomme_data.loading.stored_episode import ReadingContext, StoredEpisode
from robomme_data.storage.frame_cache import FrameCache, Track

_MAX_SHARE_OF_MEMORY = 0.25  # While one batch is being trained on, up to three more are being read.


class StackedRows(NamedTuple):
    """One key's frames or features for all samples, and the views of that array which the samples have."""

    array: NDArray[Any]
    views: list[NDArray[Any]]


class StartedSamples(NamedTuple):
    """Samples whose numbers are read, and whose arrays of frames and features are still empty."""

    samples: list[PendingSample]
    frames: FrameRequests
    kept_frames: KeptFrames
    stacked: Mapping[str, StackedRows]

    def finish(self) -> list[Sample]:
        """Read the frames and the features, and return the samples as they are before the transform."""
        self.frames.fill(self.kept_frames)
        return [sample.finish() for sample in self.samples]


class SampleReader(ReadingContext):
    """The reader of the sample at any episode and step. It leaves the transform to its callers.

    Attributes:
        frame_cache: The decoded frames on disk, or None. Frames that it lacks are decoded.
        cache_folder: The folder that the user chose for that cache, or None for the default.
    """

    def __init__(self, episodes: Episodes, options: WindowOptions, epoch: Epoch) -> None:
        super().__init__(episodes, options, epoch)
        self.frame_cache: FrameCache | None = None
        self.cache_folder: Path | None = None

    def copy_with_own_epoch(self) -> "SampleReader":
        """Return a reader with the same caches, whose epoch follows this one but can also be set alone."""
        duplicate = copy.copy(self)
        duplicate.instructions = self.instructions.copy_with_epoch(self.instructions.epoch.add_follower())
        return duplicate

    def copy_at_epoch(self, epoch: int) -> "SampleReader":
        """Return a reader with the same caches, which stays at this epoch."""
        duplicate = copy.copy(self)
        duplicate.instructions = self.instructions.copy_with_epoch(Epoch(epoch))
        return duplicate

    def copy_with_options(self, options: WindowOptions) -> "SampleReader":
        """Return a reader with the same caches, for options that change no frame and no instruction."""
        duplicate = self.copy_with_own_epoch()
        duplicate.options = options
        duplicate.assemblies = build_assemblies(self.episodes, options)
        return duplicate

    def use_frame_cache(self, folder: str | os.PathLike[str] | None) -> None:
        """Read frames from the cache in this folder from now on. None is the default folder."""
        self.cache_folder = None if folder is None else Path(folder).resolve()
        options = self.options
        self.frame_cache = FrameCache(self.cache_folder, options.image_size, fast_resize=options.fast_resize)

    def build_frame_cache(self, episodes: Sequence[int]) -> None:
        """Add to the cache the frames that the samples of these episodes read."""
        tracks = [track for episode in episodes for track in self._list_tracks(episode)]
        if self.frame_cache and tracks:
            self.frame_cache.build(tracks, self.options.threads)

    def read(self, locations: Sequence[tuple[int, int]]) -> list[Sample]:
        """Return the sample at each episode and step, before the transform. No two samples share memory."""
        return self.start(locations, stack=False).finish()

    def start(self, locations: Sequence[tuple[int, int]], *, stack: bool) -> StartedSamples:
        """Read all but the frames and features of the sample at each episode and step.

        With `stack`, the samples' frames and features are the rows of one array for each key.
        """
        options = self.options
        frames = FrameRequests(
            options.image_size, options.threads, fast_resize=options.fast_resize, cache=self.frame_cache
        )
        samples = []
        for episode, step in locations:
            stored = StoredEpisode(self, episode, frames, decode=options.decode)
            sample = stored.start_sample(step)
            sample.inputs.update(stored.read_targets(step))
            samples.append(sample)
        stacked = _allocate_stacks(samples) if stack else {}
        for position, sample in enumerate(samples):
            outs = {key: rows.views[position] for key, rows in stacked.items()}
            samples[position] = sample._replace(
                inputs=_assign_arrays(frames, sample.inputs, outs),
                frames_to_cut=_assign_arrays(frames, sample.frames_to_cut, outs={}),
            )
        return StartedSamples(samples, frames, self.kept_frames, stacked)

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
        requested = {key: stored.read_rows(key, np.array([step]))[0] for key in keys}
        observation = _assign_arrays(frames, requested, outs={})
        frames.fill()
        return observation | stored.read_instruction(step) | stored.read_previous_action(step)

    def _list_tracks(self, episode: int) -> list[Track]:
        """Return the cameras whose decoded frames are in an episode's samples."""
        if not self.options.decode:
            return []
        ref = self.episodes[episode]
        assembly = self.assemblies[ref.dataset]
        robot_keys = assembly.robot.to_robot_keys([*assembly.current_keys, *assembly.history_keys])
        return [Track(ref.store, ref.index, camera) for camera in list_cameras(robot_keys)]


def _allocate_stacks(samples: Sequence[PendingSample]) -> dict[str, StackedRows]:
    """Return an empty array with a row for each sample, for each key that has frames or features."""
    placeholders: dict[str, PendingRows] = {}
    for sample in samples:
        placeholders |= {key: rows for key, rows in sample.inputs.items() if isinstance(rows, PendingRows)}
    require_memory(
        f"one batch or sequence has {len(samples):,} samples and",
        len(samples) * sum(rows.nbytes for rows in placeholders.values()),
        "choose smaller batches, shorter sequences or a smaller image_size",
        _MAX_SHARE_OF_MEMORY,
    )
    stacked = {}
    for key, rows in placeholders.items():
        array = np.empty((len(samples), *rows.shape), rows.dtype)
        # Indexing with `...` gives a view even if a step's features are a single number.
        stacked[key] = StackedRows(array, [array[position, ...] for position in range(len(samples))])
    return stacked


def _assign_arrays(
    frames: FrameRequests, values: Mapping[Any, Any], outs: Mapping[str, NDArray[Any]]
) -> dict[Any, Any]:
    """Return the values with each placeholder replaced by its key's array in `outs`, or by a new array."""
    assigned = dict(values)
    for key, value in values.items():
        if isinstance(value, PendingRows):
            assigned[key] = frames.assign(value, outs.get(key))
        elif key in outs:  # This sample's robot lacks the camera, so the value is zeros.
            outs[key][...] = value
            assigned[key] = outs[key]
    return assigned
