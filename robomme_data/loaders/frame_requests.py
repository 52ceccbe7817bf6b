"""Collects the frames that a batch needs, then decodes each once, straight into its place."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from robomme_data.episode import Pixels
from robomme_data.formats.target import Store
from robomme_data.history.sampler import Steps

_MIN_FRAMES_PER_TASK = 8  # fewer are done sooner than handed to a thread

# Once glibc has freed a block this large, it keeps freed frames for reuse. Otherwise it hands them back
# to the kernel after each sample, and faulting them in again takes half as long as decoding them.
np.empty(30 << 20, np.uint8)

_Source = tuple[Store, int, str]  # an episode's camera
_Places = dict[int, list[Pixels]]  # by step, the arrays that get its frame


class FrameRequests:
    def __init__(self, *, scaled: bool = False) -> None:
        self._scaled = scaled
        self._wanted: dict[_Source, _Places] = {}

    def add(
        self, store: Store, episode: int, camera: str, steps: Sequence[int] | Steps, shape: tuple[int, ...]
    ) -> Pixels:
        """An array that `decode` will fill with the frames at `steps`, and with zeros for padding."""
        frames = np.empty((len(steps), *shape), np.uint8)
        places = self._wanted.setdefault((store, episode, camera), {})
        for step, frame in zip(np.asarray(steps).tolist(), frames, strict=True):
            if step < 0:
                frame[:] = 0
            else:
                places.setdefault(step, []).append(frame)
        return frames

    def decode(self, threads: int) -> None:
        total = sum(map(len, self._wanted.values()))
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

    def _run(self, task: tuple[_Source, list[int]]) -> None:
        source, steps = task
        (store, episode, camera), places = source, self._wanted[source]
        store.decode(episode, camera, steps, [places[step][0] for step in steps], scaled=self._scaled)
        for step in steps:
            for copy in places[step][1:]:
                copy[:] = places[step][0]


@lru_cache(maxsize=4)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "robomme-data-decode")
