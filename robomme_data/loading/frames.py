"""Read the frames and the features of many samples together, straight into the arrays that need them.

1. `FrameRequests.request` gives a placeholder, while the samples are assembled.
2. `FrameRequests.assign` names the array that a placeholder's rows go to, such as a row of a batch.
3. `FrameRequests.fill` reads all rows, on threads. Frames that no cache has are decoded, each only once.
"""

import math
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.history.sampler import Steps
from robomme_data.loading.episodes import EpisodeRef
from robomme_data.loading.kept_frames import KeptFrames, OrderedReading
from robomme_data.storage.formats.features import FeatureStore
from robomme_data.storage.frame_cache import FrameCache, Track

_MAX_DEFAULT_THREADS = 8  # Several ranks share a machine, and each of them starts this many.
# Less work than this is finished sooner than it is handed to a thread.
_MIN_FRAMES_PER_JOB = 8
_MIN_BYTES_PER_JOB = 4 << 20

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class _FrameSource(NamedTuple):
    """The frames of one camera in one episode, and those of them that were kept from earlier samples."""

    track: Track
    reading: OrderedReading | None
    kept: Mapping[int, Pixels]


class _FeatureSource(NamedTuple):
    """The features of one camera in one episode."""

    store: FeatureStore
    episode: int
    camera: str


@dataclass(frozen=True)
class PendingRows:
    """A placeholder for an array of frames or features that are not read yet. Its first axis can be indexed.

    Attributes:
        source: Where the rows come from.
        steps: The step of each row, with -1 for padding. For a single row, this array has no axis.
        row_shape: The shape of one step's frame or features.
        dtype: The type of their numbers.
    """

    source: _FrameSource | _FeatureSource
    steps: Steps
    row_shape: tuple[int, ...]
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return (*self.steps.shape, *self.row_shape)

    @property
    def nbytes(self) -> int:
        """The size of the array."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> "PendingRows":
        return PendingRows(self.source, np.asarray(self.steps[index]), self.row_shape, self.dtype)


class _Assignment(NamedTuple):
    """Some steps of a source, and the array that gets a row for each."""

    source: _FrameSource | _FeatureSource
    steps: Steps
    out: NDArray[Any]


class _MissingFrames(NamedTuple):
    """The steps of one track that must be decoded, each with the arrays that wait for its frame."""

    source: _FrameSource
    outs_by_step: dict[int, list[Pixels]]


class FrameRequests:
    """The frames and the features that some samples need.

    Args:
        image_size: The height and width to resize to. None keeps the recorded size.
        threads: How many threads read. None chooses that from the number of cores.
        fast_resize: As in `load_windows`.
        cache: A cache of frames with this size and resizing.
    """

    def __init__(
        self,
        image_size: tuple[int, int] | None = None,
        threads: int | None = 1,
        *,
        fast_resize: bool = False,
        cache: FrameCache | None = None,
    ) -> None:
        self._image_size = image_size
        self._threads = threads
        self._fast_resize = fast_resize
        self._cache = cache
        self._assignments: list[_Assignment] = []

    def get_shape(self, ref: EpisodeRef, camera: str) -> tuple[int, int, int]:
        """Return the shape in which this camera's frames are delivered."""
        return (*self._image_size, 3) if self._image_size else ref.store.frame_shape(camera)

    def request(
        self, ref: EpisodeRef, camera: str, steps: Steps, reading: OrderedReading | None = None
    ) -> PendingRows:
        """Return a placeholder for these frames, of shape (len(steps), H, W, 3).

        If the episode is being read in order, the frames that `reading` has kept are copied, not decoded.
        """
        # A later sample may drop frames from the reading before these are filled, so the dict is copied.
        kept = reading.frames.get(camera, {}).copy() if reading else {}
        source = _FrameSource(Track(ref.store, ref.index, camera), reading, kept)
        return PendingRows(source, steps, self.get_shape(ref, camera), "uint8")

    def request_features(self, store: FeatureStore, episode: int, camera: str, steps: Steps) -> PendingRows:
        """Return a placeholder for the features at these steps."""
        source = _FeatureSource(store, episode, camera)
        return PendingRows(source, steps, store.record.shapes[camera], store.record.dtype)

    def assign(self, rows: PendingRows, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the array that has these rows once `fill` has run: the contiguous `out`, or a new one."""
        if out is None:
            out = np.empty(rows.shape, rows.dtype)
        steps = rows.steps.flatten()
        self._assignments.append(_Assignment(rows.source, steps, out.reshape(len(steps), *rows.row_shape)))
        return out

    def fill(self, kept_frames: KeptFrames | None = None) -> None:
        """Fill the arrays that `assign` has returned.

        Args:
            kept_frames: Gets copies of the newly decoded frames of episodes that are being read in order.
        """
        if not self._assignments:
            return
        threads = self._threads or _choose_thread_count()
        uncopied = []
        for assignments in _run_jobs(self._copy, _divide_by_bytes(self._assignments, threads), threads):
            uncopied += assignments

        missing = _list_missing_frames(uncopied)
        frame_count = sum(len(frames.outs_by_step) for frames in missing)
        frames_per_job = max(_MIN_FRAMES_PER_JOB, math.ceil(frame_count / threads))
        is_worth_threads = frame_count >= 2 * _MIN_FRAMES_PER_JOB
        _run_jobs(
            self._decode, _divide_by_frames(missing, frames_per_job), threads if is_worth_threads else 1
        )

        for source, outs_by_step in missing:
            if kept_frames and source.reading:
                decoded = {step: outs[0] for step, outs in outs_by_step.items()}
                kept_frames.keep(source.reading, source.track.camera, decoded)

    def _copy(self, assignments: Sequence[_Assignment]) -> list[_Assignment]:
        """Read the features and the cached frames. Return the assignments whose frames are not cached."""
        uncopied = []
        for assignment in assignments:
            source, steps, out = assignment
            if isinstance(source, _FeatureSource):
                source.store.rows(source.episode, source.camera, steps, out)
            elif self._cache is None or not self._cache.read(source.track, steps, out):
                uncopied.append(assignment)
        return uncopied

    def _decode(self, frames: _MissingFrames) -> None:
        track = frames.source.track
        steps = list(frames.outs_by_step)
        first_outs = [outs[0] for outs in frames.outs_by_step.values()]
        track.store.decode(track.episode, track.camera, steps, first_outs, fast=self._fast_resize)
        for decoded, *other_outs in frames.outs_by_step.values():
            for out in other_outs:
                out[:] = decoded


def read_encoded_frames(ref: EpisodeRef, camera: str, steps: Steps) -> list[bytes]:
    """Return the stored JPEG or PNG bytes of each step's frame, with `b""` for padding."""
    real_steps = np.unique(steps[steps >= 0]).tolist()
    by_step = dict(zip(real_steps, ref.store.read_encoded(ref.index, camera, real_steps), strict=True))
    return [by_step.get(step, b"") for step in steps.tolist()]


def _choose_thread_count() -> int:
    """Return how many threads read frames if the user has not chosen a number."""
    is_dataloader_worker = multiprocessing.current_process().daemon
    if is_dataloader_worker:  # The other workers use the other cores.
        return 1
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS)
    return min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS)


def _list_missing_frames(assignments: Sequence[_Assignment]) -> list[_MissingFrames]:
    """Fill in the padding and the kept frames. Return the other frames, with one item for each track."""
    by_track: dict[Track, _MissingFrames] = {}
    for source, steps, out in assignments:
        assert isinstance(source, _FrameSource)
        earlier = by_track.get(source.track)
        outs_by_step = earlier.outs_by_step if earlier else {}
        if earlier is None or source.reading:
            by_track[source.track] = _MissingFrames(source, outs_by_step)
        for step, frame in zip(steps.tolist(), out, strict=True):
            if step < 0:
                frame[:] = 0
            elif step in source.kept:
                frame[:] = source.kept[step]
            else:
                outs_by_step.setdefault(step, []).append(frame)
    return list(by_track.values())


def _divide_by_bytes(assignments: Sequence[_Assignment], threads: int) -> list[list[_Assignment]]:
    """Return at most `threads` jobs of about equal size."""
    total_bytes = sum(assignment.out.nbytes for assignment in assignments)
    bytes_per_job = max(_MIN_BYTES_PER_JOB, math.ceil(total_bytes / threads))
    jobs: dict[int, list[_Assignment]] = {}
    earlier_bytes = 0
    for assignment in assignments:
        jobs.setdefault(earlier_bytes // bytes_per_job, []).append(assignment)
        earlier_bytes += assignment.out.nbytes
    return list(jobs.values())


def _divide_by_frames(missing: Sequence[_MissingFrames], frames_per_job: int) -> list[_MissingFrames]:
    """Return jobs whose steps rise, as a store needs them."""
    jobs = []
    for source, outs_by_step in missing:
        steps = sorted(outs_by_step)
        for first in range(0, len(steps), frames_per_job):
            job_steps = steps[first : first + frames_per_job]
            jobs.append(_MissingFrames(source, {step: outs_by_step[step] for step in job_steps}))
    return jobs


def _run_jobs(run_job: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int) -> list[_Result]:
    """Return the result of each job. After an error too, no job is running when this function ends."""
    if threads == 1 or len(jobs) < 2:
        return [run_job(job) for job in jobs]
    pool = _get_thread_pool(os.getpid(), threads)
    futures = [pool.submit(run_job, job) for job in jobs]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


@lru_cache(maxsize=4)
def _get_thread_pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """Return this process's pool. Threads do not survive a fork, so each process needs a new one."""
    return ThreadPoolExecutor(threads, "robomme-data-decode")
