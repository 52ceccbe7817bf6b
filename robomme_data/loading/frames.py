"""Decode all frames of a batch together: each frame once, and straight into the sample that needs it."""

import math
import multiprocessing
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Steps
from robomme_data.loading.episodes import EpisodeRef
from robomme_data.loading.kept_frames import KeptFrames, OrderedReading
from robomme_data.storage.store import Store

_MAX_DEFAULT_THREADS = 8
_MIN_FRAMES_PER_JOB = 8  # Fewer frames are decoded sooner than they are handed to a thread.


class _Track(NamedTuple):
    """The frames of one camera in one episode."""

    store: Store
    episode: int
    camera: str


class _DecodeJob(NamedTuple):
    """The frames that one thread decodes in one go."""

    track: _Track
    steps: list[int]


class FrameRequests:
    """The frames that a batch needs. Call `request` for each key of each sample, and then `decode` once.

    Args:
        image_size: The height and width to resize to. None keeps the recorded size.
        threads: How many threads decode. None chooses that from the number of cores.
        fast_resize: As in `load_windows`.
    """

    def __init__(
        self, image_size: tuple[int, int] | None = None, threads: int | None = 1, *, fast_resize: bool = False
    ) -> None:
        self._image_size = image_size
        self._threads = threads
        self._fast_resize = fast_resize
        # For each track and step, the empty arrays that wait for that frame.
        self._destinations: dict[_Track, dict[int, list[Pixels]]] = {}
        self._readings: dict[_Track, OrderedReading] = {}

    def get_shape(self, ref: EpisodeRef, camera: str) -> tuple[int, int, int]:
        """Return the shape in which this camera's frames are delivered."""
        return (*self._image_size, 3) if self._image_size else ref.store.frame_shape(camera)

    def request(
        self, ref: EpisodeRef, camera: str, steps: Steps, reading: OrderedReading | None = None
    ) -> Pixels:
        """Return an array of shape (len(steps), H, W, 3), which has these frames once `decode` has run.

        If the episode is being read in order, the frames that `reading` has kept are copied, not decoded.
        """
        track = _Track(ref.store, ref.index, camera)
        kept: Mapping[int, Pixels] = {}
        if reading:
            self._readings[track] = reading
            kept = reading.frames.get(camera, {})

        frames = np.empty((len(steps), *self.get_shape(ref, camera)), np.uint8)
        destinations = self._destinations.setdefault(track, {})
        for slot, step in enumerate(steps.tolist()):
            kept_frame = kept.get(step)
            if kept_frame is not None:
                frames[slot] = kept_frame
            elif step < 0:
                frames[slot] = 0
            else:
                destinations.setdefault(step, []).append(frames[slot])
        return frames

    def decode(self) -> None:
        """Fill the arrays that `request` has returned."""
        frame_count = sum(map(len, self._destinations.values()))
        if frame_count == 0:
            return
        threads = self._threads or _choose_thread_count()
        frames_per_job = max(_MIN_FRAMES_PER_JOB, math.ceil(frame_count / threads))
        jobs = self._divide_into_jobs(frames_per_job)
        if threads > 1 and frame_count >= 2 * _MIN_FRAMES_PER_JOB:
            list(_get_thread_pool(os.getpid(), threads).map(self._run_job, jobs))
        else:
            for job in jobs:
                self._run_job(job)

    def keep_decoded_frames(self, kept_frames: KeptFrames) -> None:
        """Keep the new frames of episodes that are read in order. Call this before a user can change them."""
        for track, reading in self._readings.items():
            decoded = {step: arrays[0] for step, arrays in self._destinations[track].items()}
            kept_frames.keep(reading, track.camera, decoded)

    def _divide_into_jobs(self, frames_per_job: int) -> list[_DecodeJob]:
        jobs = []
        for track, destinations in self._destinations.items():
            steps = sorted(destinations)
            for first in range(0, len(steps), frames_per_job):
                jobs.append(_DecodeJob(track, steps[first : first + frames_per_job]))
        return jobs

    def _run_job(self, job: _DecodeJob) -> None:
        store, episode, camera = job.track
        destinations = [self._destinations[job.track][step] for step in job.steps]
        first_arrays = [arrays[0] for arrays in destinations]
        store.decode(episode, camera, job.steps, first_arrays, fast=self._fast_resize)
        for decoded, *other_arrays in destinations:
            for array in other_arrays:
                array[:] = decoded


def read_encoded_frames(ref: EpisodeRef, camera: str, steps: Steps) -> list[bytes]:
    """Return the stored JPEG or PNG bytes of each step's frame, with `b""` for padding."""
    real_steps = np.unique(steps[steps >= 0]).tolist()
    by_step = dict(zip(real_steps, ref.store.read_encoded(ref.index, camera, real_steps), strict=True))
    return [by_step.get(step, b"") for step in steps.tolist()]


@lru_cache(maxsize=4)
def _get_thread_pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """Return this process's pool. Threads do not survive a fork, so each process needs its own."""
    return ThreadPoolExecutor(threads, "robomme-data-decode")


def _choose_thread_count() -> int:
    is_dataloader_worker = multiprocessing.current_process().daemon
    if is_dataloader_worker:  # The other workers use the other cores.
        return 1
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS)
    return min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS)
