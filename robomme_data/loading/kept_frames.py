"""Keep decoded frames while an episode is read in order, so that each frame is decoded only once.

Samples get copies of the kept frames, and so never share memory. Shuffled reading keeps nothing.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Steps

# An episode counts as read in order after this many moves forward in a row. Shuffled steps of one episode
# do that only one time in 24.
_ADVANCES_TO_BE_IN_ORDER = 3
# Asking the sampler at every step which frames it still needs would take a tenth of a sample's time.
_ADVANCES_BETWEEN_CLEANUPS = 16
_MAX_READINGS = 1024

# Tells, for each of some steps, whether the current sample or a later one may still need its frame.
Retains = Callable[[Steps], NDArray[np.bool_]]


@dataclass
class OrderedReading:
    """How far one episode has been read at rising steps, and the frames that are kept for it.

    Attributes:
        step: The step that was read last.
        advances: How many times in a row the step has risen.
        frames: The kept frames, by camera and then by step.
        nbytes: The size of those frames.
        has_ended: Whether `KeptFrames` has dropped this reading.
    """

    step: int
    advances: int = 0
    frames: dict[str, dict[int, Pixels]] = field(default_factory=dict)
    nbytes: int = 0
    has_ended: bool = False


class KeptFrames:
    """The decoded frames of all episodes that are being read in order.

    When it is full it takes no more frames. Dropping the oldest would drop each frame just before its
    next use. It is safe under threads, and a forked copy starts empty.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._start_empty()

    def track(self, episode: int, step: int, retains: Retains) -> OrderedReading | None:
        """Note that a sample is being read. Return the episode's reading if it is in order, or None."""
        if self._process_id != os.getpid():
            self._start_empty()
        with self._lock:
            reading = self._readings.get(episode)
            if reading is None or step < reading.step:
                self._start_reading(episode, step)
                return None
            if step > reading.step:
                self._advance(episode, step, retains)
            return reading if reading.advances >= _ADVANCES_TO_BE_IN_ORDER else None

    def keep(self, reading: OrderedReading, camera: str, frames: Mapping[int, Pixels]) -> None:
        """Keep copies of these frames, which are given by step, as far as there is room."""
        with self._lock:
            if reading.has_ended:
                return
            kept = reading.frames.setdefault(camera, {})
            for step, frame in frames.items():
                if step not in kept and self._nbytes + frame.nbytes <= self._capacity_bytes:
                    kept[step] = frame.copy()
                    reading.nbytes += frame.nbytes
                    self._nbytes += frame.nbytes

    def _start_empty(self) -> None:
        self._process_id = os.getpid()
        self._lock = threading.Lock()
        self._readings: OrderedDict[int, OrderedReading] = OrderedDict()  # The one that moved last is last.
        self._nbytes = 0

    def _start_reading(self, episode: int, step: int) -> None:
        self._end_reading(episode)
        self._readings[episode] = OrderedReading(step)
        if len(self._readings) > _MAX_READINGS:
            self._end_reading(self._get_oldest_episode())

    def _advance(self, episode: int, step: int, retains: Retains) -> None:
        # The episodes of a stream's batch take turns. One that has missed its turn is no longer being read.
        while self._get_oldest_episode() != episode:
            self._end_reading(self._get_oldest_episode())
        self._readings.move_to_end(episode)

        reading = self._readings[episode]
        reading.step = step
        reading.advances += 1
        if reading.advances % _ADVANCES_BETWEEN_CLEANUPS == 0:
            self._drop_unneeded_frames(reading, retains)

    def _drop_unneeded_frames(self, reading: OrderedReading, retains: Retains) -> None:
        for kept in reading.frames.values():
            steps = np.fromiter(kept, np.int64)
            unneeded_steps = steps[np.logical_not(retains(steps))]
            for step in unneeded_steps.tolist():
                frame = kept.pop(step)
                reading.nbytes -= frame.nbytes
                self._nbytes -= frame.nbytes

    def _end_reading(self, episode: int) -> None:
        reading = self._readings.pop(episode, None)
        if reading:
            reading.has_ended = True
            self._nbytes -= reading.nbytes

    def _get_oldest_episode(self) -> int:
        return next(iter(self._readings))
