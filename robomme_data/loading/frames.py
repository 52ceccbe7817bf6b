"""Decodes the frames of a batch together: each of them once, straight into its place."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Steps
from robomme_data.loading.episodes import EpisodeRef
from robomme_data.loading.kept_frames import KeptFrames, Lane
from robomme_data.storage.formats.target import Store

_MAX_DEFAULT_THREADS = 8
_MIN_FRAMES_PER_TASK = 8  # fewer are done sooner than handed to a thread


_Camera = tuple[Store, int, str]  # of one episode


@dataclass
class FrameRequests:
    """Collects the frames that a batch needs, to decode them together."""

    size: tuple[int, int] | None = None  # None keeps that of each camera
    threads: int | None = 1
    fast: bool = False
    encoded: bool = False
    _wanted: dict[_Camera, dict[int, list[Pixels]]] = field(default_factory=dict)  # by step, where it goes
    _lanes: dict[_Camera, Lane] = field(default_factory=dict)

    def shape(self, ref: EpisodeRef, camera: str) -> tuple[int, int, int]:
        return (*self.size, 3) if self.size else ref.frame_shape(camera)

    def add(self, ref: EpisodeRef, camera: str, steps: Steps, lane: Lane | None = None) -> Any:
        """An array that `decode` will fill with the frames at `steps`. Or their bytes, if `encoded`."""
        if self.encoded:
            real = np.unique(steps[steps >= 0]).tolist()
            content = dict(zip(real, ref.store.encoded(ref.index, camera, real), strict=True))
            return [content.get(step, b"") for step in steps.tolist()]
        frames = np.empty((len(steps), *self.shape(ref, camera)), np.dtype(np.uint8))
        source, kept = (ref.store, ref.index, camera), lane.frames.get(camera, {}) if lane else {}
        places = self._wanted.setdefault(source, {})
        if lane:
            self._lanes[source] = lane
        known: list[Any] = list(map(kept.get, wanted := steps.tolist()))
        for slot, step in enumerate(wanted):
            if known[slot] is None:
                known[slot] = frame = frames[slot]  # which NumPy does not copy onto itself
                if step < 0:
                    frame[:] = 0
                else:
                    places.setdefault(step, []).append(frame)
        if kept and wanted:  # in one call, since each copy pushes Python's own data out of the CPU's cache
            np.concatenate(known, out=frames.reshape(-1, *frames.shape[2:]))
        return frames

    def decode(self) -> None:
        if not self._wanted:
            return
        total, threads = sum(map(len, self._wanted.values())), self.threads or _default_threads()
        size = max(_MIN_FRAMES_PER_TASK, -(-total // threads))
        tasks = [
            (source, steps[first : first + size])
            for source, places in self._wanted.items()
            for steps in [sorted(places)]
            for first in range(0, len(steps), size)
        ]
        if threads > 1 and total >= 2 * _MIN_FRAMES_PER_TASK:
            list(_pool(os.getpid(), threads).map(self._run, tasks))
        else:
            for task in tasks:
                self._run(task)

    def keep_in(self, kept: KeptFrames) -> None:
        """Hand over what was decoded for a lane, before a caller can change it."""
        for source, lane in self._lanes.items():
            kept.keep(lane, source[2], ((step, places[0]) for step, places in self._wanted[source].items()))

    def _run(self, task: tuple[_Camera, list[int]]) -> None:
        source, steps = task
        (store, episode, camera), places = source, self._wanted[source]
        outs = [places[step][0] for step in steps]
        store.decode(episode, camera, steps, outs, fast=self.fast)
        for step in steps:
            for copy in places[step][1:]:
                copy[:] = places[step][0]


@lru_cache(maxsize=4)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "robomme-data-decode")


def _default_threads() -> int:
    """The cores, but one in a DataLoader's worker, since the other workers use the rest."""
    if multiprocessing.current_process().daemon:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_DEFAULT_THREADS)
