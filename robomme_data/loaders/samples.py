"""Training samples from a dataset's files. Each frame of a batch is decoded once, straight into its place."""

import io
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.digests import digest_of
from robomme_data.core.files import cache_folder, write_atomically
from robomme_data.episode import Pixels
from robomme_data.errors import UsageError
from robomme_data.formats.target import Store
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import PixelUse, Sample, Steps
from robomme_data.loaders.episodes import EpisodeRef, Episodes

_SCORE_CACHE_BYTES = 32 << 20
_SCORED_AT_ONCE = 32
_MAX_DEFAULT_THREADS = 8
_MIN_FRAMES_PER_TASK = 8  # fewer are done sooner than handed to a thread

# Once glibc has freed a block this large, it keeps freed frames for reuse. Otherwise it hands them back
# to the kernel after each sample, and faulting them in again takes half as long as decoding them.
np.empty(30 << 20, np.uint8)


@dataclass(frozen=True)
class SampleReader:
    """Gives the assembly a dataset's values, and adds the targets to the inputs that it builds."""

    episodes: Episodes
    assembly: Assembly
    shapes: Mapping[str, tuple[int, ...]]  # by camera, as delivered
    image_size: tuple[int, int] | None
    pace: Fraction  # recorded steps an action
    action_offsets: Steps
    scaled_decode: bool
    threads: int | None
    scores: BoundedCache[NDArray[np.float32]] = field(
        default_factory=lambda: BoundedCache(_SCORE_CACHE_BYTES, attrgetter("nbytes")), repr=False
    )

    def read(self, positions: Sequence[tuple[int, int]]) -> list[Sample]:
        """The sample at each episode and step."""
        frames = self.frame_requests()
        places = [(_StoredEpisode(self, episode, frames), step) for episode, step in positions]
        samples = self.assembly.samples(places, frames.decode)
        for sample, (stored, step) in zip(samples, places, strict=True):
            sample |= stored.targets(step)
        return samples

    def history_steps(self, episode: int, step: int) -> Steps:
        indices = self.assembly.indices(_StoredEpisode(self, episode, self.frame_requests()), step)
        steps: Steps = indices.get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        return steps

    def observation(self, episode: int, step: int) -> Sample:
        recorded = {
            camera.name: camera.shape for camera in self.episodes[episode].store.info.features.cameras
        }
        frames = _FrameRequests(recorded)
        stored = _StoredEpisode(self, episode, frames)
        observation = {key: stored.rows(key, np.array([step]))[0] for key in self.assembly.observed_keys}
        frames.decode()
        return observation | stored.constants()

    def buffer(self) -> HistoryBuffer:
        assembly = self.assembly
        if self.scaled_decode and self.shapes:
            raise UsageError(
                "scaled_decode gives pixels that no rollout can reproduce. For the closest buffer, "
                "load the same windows without it"
            )
        if not assembly.decode and (assembly.cameras or assembly.history_cameras):
            raise UsageError(
                "these samples hold encoded bytes, and a buffer gives pixels. For that buffer, "
                "load the same windows without decode=False"
            )
        # Without history cameras, only the sampler can tell the buffer which camera it looks at.
        return HistoryBuffer(
            assembly.pixels.sampler if assembly.pixels and not assembly.history_cameras else assembly.history,
            assembly.clock,
            cameras=assembly.cameras,
            history_cameras=assembly.history_cameras,
            image_size=self.image_size,
            action_fps=assembly.clock / self.pace,
        )

    def frame_requests(self, *, for_scores: bool = False) -> "_FrameRequests":
        encoded = not (self.assembly.decode or for_scores)
        return _FrameRequests(self.shapes, self.threads, self.scaled_decode, encoded)


class _StoredEpisode:
    """The `EpisodeValues` of a dataset's episode. Its frames are empty until `frames.decode()`."""

    def __init__(self, reader: SampleReader, episode: int, frames: "_FrameRequests") -> None:
        self._reader, self._episode, self._frames = reader, episode, frames
        self._ref = reader.episodes[episode]
        self._columns: dict[str, NDArray[np.float32]] = {}
        self.execution_start = self._ref.info.execution_start

    def constants(self) -> Sample:
        return {columns.TASK: self._ref.info.task}

    def rows(self, key: str, steps: Steps) -> Any:
        if key.startswith(columns.IMAGE_PREFIX):
            return self._frames.add(self._ref, key.removeprefix(columns.IMAGE_PREFIX), steps)
        rows = self._column(key).take(steps, axis=0)
        rows[steps < 0] = 0
        return rows

    def states(self) -> NDArray[np.float32]:
        return self._column(columns.STATE)

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        return self._reader.scores.get(self._episode, lambda: self._read_scores(pixels))

    def subtask_starts(self) -> Sequence[int]:
        if (labels := self._ref.labels) and labels.subtask_starts:
            return labels.subtask_starts
        history = self._reader.assembly.history
        raise UsageError(f"{history!r} needs subtask labels, and episode {self._episode} has none")

    def targets(self, step: int) -> Sample:
        actions, steps = self._column(columns.ACTION), step + self._reader.action_offsets
        chunk, mask = actions[np.minimum(steps, len(actions) - 1)], steps < len(actions)
        if step < self.execution_start:  # the demonstration's actions are the answer
            chunk[:], mask[:] = 0, False
        targets = {columns.ACTION: chunk, columns.ACTION_MASK: mask}
        if labels := self._ref.labels:
            targets |= {key: values[step] for key, values in labels.targets.items()}
        return targets

    def _column(self, key: str) -> NDArray[np.float32]:
        if not self._columns:
            tables = self._ref.store.tables(self._ref.index)
            self._columns = {columns.STATE: tables.state, columns.ACTION: tables.action}
        return self._columns[key]

    def _read_scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Score the whole episode once, for the user's cache. No row depends on a later frame."""
        reader, ref = self._reader, self._ref
        steps = pixels.scored_steps(ref.info.length - 1)
        name = digest_of(ref.index, pixels.camera, reader.shapes[pixels.camera], reader.scaled_decode)[:32]
        path = cache_folder() / pixels.name / ref.store.fingerprint / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            cached: NDArray[np.float32] = np.load(path, allow_pickle=False)
            if cached.shape == (len(steps), pixels.sampler.slots_per_frame):
                return cached

        score, rows = pixels.scorer(), []
        for first in range(0, len(steps), _SCORED_AT_ONCE):
            requests = reader.frame_requests(for_scores=True)
            frames = requests.add(ref, pixels.camera, steps[first : first + _SCORED_AT_ONCE])
            requests.decode()
            rows += [score(frame) for frame in frames]
        scores, content = np.stack(rows), io.BytesIO()
        np.save(content, scores)
        with suppress(OSError):  # a read-only home only costs time
            write_atomically(path, content.getvalue())
        return scores


_Camera = tuple[Store, int, str]  # of one episode


@dataclass
class _FrameRequests:
    """Collects the frames that a batch needs, to decode them together."""

    shapes: Mapping[str, tuple[int, ...]]
    threads: int | None = 1
    scaled: bool = False
    encoded: bool = False
    _wanted: dict[_Camera, dict[int, list[Pixels]]] = field(default_factory=dict)  # by step, where it goes

    def add(self, ref: EpisodeRef, camera: str, steps: Steps) -> Any:
        """An array that `decode` will fill with the frames at `steps`. Or their bytes, if `encoded`."""
        if self.encoded:
            real = np.unique(steps[steps >= 0]).tolist()
            content = dict(zip(real, ref.store.encoded(ref.index, camera, real), strict=True))
            return [content.get(step, b"") for step in steps.tolist()]
        frames = np.empty((len(steps), *self.shapes[camera]), np.uint8)
        places = self._wanted.setdefault((ref.store, ref.index, camera), {})
        for step, frame in zip(steps.tolist(), frames, strict=True):
            if step < 0:
                frame[:] = 0
            else:
                places.setdefault(step, []).append(frame)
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

    def _run(self, task: tuple[_Camera, list[int]]) -> None:
        source, steps = task
        (store, episode, camera), places = source, self._wanted[source]
        store.decode(episode, camera, steps, [places[step][0] for step in steps], scaled=self.scaled)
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
