"""Keeps decoded frames while an episode is read in order, so that each of them is decoded once.

A sample gets copies of them, so samples never share memory. Random reading keeps nothing and pays nothing.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Steps

_ADVANCES_IN_ORDER = 3  # in a row. Shuffled steps of one episode do that one time in 24
_ADVANCES_TO_FORGET = 16  # asking the sampler each time would take a tenth of a sample's time
_MAX_LANES = 1024


@dataclass
class Lane:
    """One episode that is being read."""

    step: int
    advances: int = 0
    frames: dict[str, dict[int, Pixels]] = field(default_factory=dict)  # by camera and step
    nbytes: int = 0


class KeptFrames:
    """Once it is full it takes no more, since dropping the oldest would drop each frame before its next use.

    It is safe under threads, and a copy in another process starts empty.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity  # bytes
        self._start()

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._lanes: OrderedDict[int, Lane] = OrderedDict()  # by episode, the one read last at the end
        self._nbytes = 0

    def follow(self, episode: int, step: int, retains: Callable[[Steps], NDArray[np.bool_]]) -> Lane | None:
        """Note that a sample is read, and return its lane if that is in order.

        `retains` tells which steps this sample or a later one may still need.
        """
        if self._process != os.getpid():
            self._start()
        with self._lock:
            lanes, lane = self._lanes, self._lanes.get(episode)
            if lane is None or step < lane.step:
                self._drop(episode)
                lanes[episode] = Lane(step)
                if len(lanes) > _MAX_LANES:
                    self._drop(next(iter(lanes)))
                return None
            if step > lane.step:
                # Lanes take turns, so one that was not read since this one's last turn has ended.
                while (oldest := next(iter(lanes))) != episode:
                    self._drop(oldest)
                lanes.move_to_end(episode)
                lane.step, lane.advances = step, lane.advances + 1
                if lane.advances % _ADVANCES_TO_FORGET == 0:
                    self._forget(lane, retains)
            return lane if lane.advances >= _ADVANCES_IN_ORDER else None

    def keep(self, lane: Lane, camera: str, frames: Iterable[tuple[int, Pixels]]) -> None:
        """Copy these steps' frames, as far as there is room."""
        with self._lock:
            if lane.advances < 0:  # dropped meanwhile
                return
            kept = lane.frames.setdefault(camera, {})
            for step, frame in frames:
                if step not in kept and self._nbytes + frame.nbytes <= self._capacity:
                    kept[step] = frame.copy()
                    lane.nbytes += frame.nbytes
                    self._nbytes += frame.nbytes

    def _forget(self, lane: Lane, retains: Callable[[Steps], NDArray[np.bool_]]) -> None:
        for kept in lane.frames.values():
            steps = np.fromiter(kept, np.int64)
            for step in steps[np.logical_not(retains(steps))].tolist():
                size = kept.pop(step).nbytes
                lane.nbytes -= size
                self._nbytes -= size

    def _drop(self, episode: int) -> None:
        if lane := self._lanes.pop(episode, None):
            self._nbytes -= lane.nbytes
            lane.advances = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptFrames, (self._capacity,)
