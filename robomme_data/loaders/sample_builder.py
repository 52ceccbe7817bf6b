"""From an episode and a step to a sample."""

import multiprocessing
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.errors import UsageError
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sample import Sample, cut_patches, history_indices
from robomme_data.history.sampler import Moment, Sampler, Steps
from robomme_data.history.token_drop import TokenDrop, scored_steps
from robomme_data.loaders.episodes import EpisodeRef, Episodes
from robomme_data.loaders.frame_requests import FrameRequests
from robomme_data.loaders.patch_scores import episode_scores

_SCORE_CACHE_BYTES = 32 << 20
_MAX_DEFAULT_THREADS = 8


@dataclass(frozen=True)
class SampleBuilder:
    episodes: Episodes
    history: Sampler | None
    clock: Fraction
    cameras: Sequence[str]
    history_cameras: Sequence[str]
    scoring_camera: str | None  # TokenDrop's
    shapes: Mapping[str, tuple[int, int, int]]  # by camera, as delivered
    image_size: tuple[int, int] | None
    pace: Fraction  # recorded steps an action
    action_offsets: Steps
    decode: bool
    scaled_decode: bool
    threads: int | None
    _scores: BoundedCache[NDArray[np.float32]] = field(
        default_factory=lambda: BoundedCache(_SCORE_CACHE_BYTES, attrgetter("nbytes")), repr=False
    )

    def build(self, positions: Sequence[tuple[int, int]]) -> list[Sample]:
        requests = FrameRequests(scaled=self.scaled_decode)
        after_decoding: list[Callable[[], None]] = []
        samples = [self._sample(episode, step, requests, after_decoding) for episode, step in positions]
        requests.decode(self._thread_count())
        for finish in after_decoding:
            finish()
        return samples

    def observation(self, episode: int, step: int) -> Sample:
        ref, requests = self.episodes[episode], FrameRequests()
        recorded = {camera.name: camera.shape for camera in ref.store.info.features.cameras}
        observation = {
            columns.image(camera): requests.add(ref.store, ref.index, camera, [step], recorded[camera])[0]
            for camera in self.shapes
        }
        requests.decode(threads=1)
        return observation | {
            columns.STATE: ref.store.tables(ref.index).state[step].copy(),
            columns.TASK: ref.info.task,
        }

    def buffer(self) -> HistoryBuffer:
        if self.cameras or self.history_cameras or self.scoring_camera:
            if self.scaled_decode:
                raise UsageError(
                    "scaled_decode gives pixels that no rollout can reproduce. For the closest buffer, "
                    "load the same windows without it"
                )
            if not self.decode and (self.cameras or self.history_cameras):
                raise UsageError(
                    "these samples hold encoded bytes, and a buffer gives pixels. For that buffer, "
                    "load the same windows without decode=False"
                )
        history = self.history
        if isinstance(history, TokenDrop) and not self.history_cameras:  # which would name its camera
            history = replace(history, camera=self.scoring_camera)
        return HistoryBuffer(
            history,
            self.clock,
            cameras=self.cameras,
            history_cameras=self.history_cameras,
            image_size=self.image_size,
            action_fps=self.clock / self.pace,
        )

    def moment(self, episode: int, step: int) -> Moment:
        """What the sampler is told: cut off at `step`, so that it cannot look ahead."""
        ref = self.episodes[episode]
        starts: tuple[int, ...] = ()
        if self.history and self.history.oracle:
            starts = ref.labels.subtask_starts if ref.labels else ()
            if not starts:
                raise UsageError(f"{self.history!r} needs subtask labels, and episode {episode} has none")
            starts = starts[: bisect_right(starts, step)]
        scores = None
        if self.scoring_camera:
            scores = self._episode_scores(episode, self.scoring_camera)[: len(scored_steps(step))]
        # During the video demonstration, its length is still in the future.
        return Moment(step, self.clock, min(ref.info.execution_start, step), starts, scores)

    def _sample(
        self, episode: int, step: int, requests: FrameRequests, after_decoding: list[Callable[[], None]]
    ) -> Sample:
        ref = self.episodes[episode]
        tables = ref.store.tables(ref.index)
        sample = {
            columns.image(camera): self._frames(ref, camera, [step], requests)[0] for camera in self.cameras
        }
        sample |= {columns.STATE: tables.state[step].copy(), columns.TASK: ref.info.task}
        if self.history:
            sample |= history_indices(self.history, self.moment(episode, step))
            steps, mask = sample[columns.HISTORY_STEPS], sample[columns.HISTORY_MASK]
            sample[columns.HISTORY_STATE] = np.where(mask[:, None], tables.state[steps], np.float32(0))
            for camera in self.history_cameras:
                if self.scoring_camera and self.decode:
                    after_decoding.append(self._patch_cutter(sample, ref, camera, requests))
                else:
                    sample[columns.history_images(camera)] = self._frames(ref, camera, steps, requests)
        targets = step + self.action_offsets
        sample[columns.ACTION] = tables.action[np.minimum(targets, len(tables) - 1)]
        sample[columns.ACTION_MASK] = targets < len(tables)
        if step < tables.execution_start:  # the demonstration's actions are the answer
            sample[columns.ACTION][:] = 0
            sample[columns.ACTION_MASK][:] = False
        if labels := ref.labels:
            sample |= {key: values[step] for key, values in labels.targets.items()}
        return sample

    def _frames(
        self, ref: EpisodeRef, camera: str, steps: Sequence[int] | Steps, requests: FrameRequests
    ) -> Any:
        if self.decode:
            return requests.add(ref.store, ref.index, camera, steps, self.shapes[camera])
        real = sorted({int(step) for step in steps if step >= 0})
        encoded = dict(zip(real, ref.store.encoded(ref.index, camera, real), strict=True))
        return [encoded.get(int(step), b"") for step in steps]

    def _patch_cutter(
        self, sample: Sample, ref: EpisodeRef, camera: str, requests: FrameRequests
    ) -> Callable[[], None]:
        steps = sample[columns.HISTORY_STEPS]
        distinct = np.unique(steps[steps >= 0]).tolist()
        frames = dict(zip(distinct, self._frames(ref, camera, distinct, requests), strict=True))

        def cut() -> None:
            sample[columns.HISTORY_PATCHES] = cut_patches(
                steps, sample[columns.HISTORY_POSITIONS], frames.__getitem__
            )

        return cut

    def _episode_scores(self, episode: int, camera: str) -> NDArray[np.float32]:
        ref, shape, scaled = self.episodes[episode], self.shapes[camera], self.scaled_decode
        return self._scores.get(
            episode,
            lambda: episode_scores(
                ref.store, ref.index, camera, shape, scaled=scaled, threads=self._thread_count()
            ),
        )

    def _thread_count(self) -> int:
        """By default the cores, but one in a DataLoader's worker, whose siblings use the others."""
        if self.threads or multiprocessing.current_process().daemon:
            return self.threads or 1
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _MAX_DEFAULT_THREADS)
