"""Score an episode's frames for a sampler that needs pixels, and cache the scores in memory and on disk.

A whole episode is scored at once. That cannot leak the future, since no row depends on a later frame.
"""

import io
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.digests import digest_values
from robomme_data.core.files import get_cache_folder, write_atomically
from robomme_data.history.sampler import PixelUse, Steps
from robomme_data.loading.episodes import EpisodeRef, Episodes
from robomme_data.loading.frames import FrameRequests
from robomme_data.loading.options import WindowOptions

_CACHE_BYTES = 32 << 20
_FRAMES_AT_ONCE = 32

Scores = NDArray[np.float32]  # A row for each scored frame, and a column for each patch.


class PatchScores:
    """The patch scores of one loader's episodes."""

    def __init__(self, episodes: Episodes, options: WindowOptions) -> None:
        self._episodes = episodes
        self._options = options
        self._cache = BoundedCache[Scores](_CACHE_BYTES, attrgetter("nbytes"))

    def read(self, ref: EpisodeRef, recorded_camera: str, pixels: PixelUse) -> Scores:
        """Return the scores of a whole episode. The array is cached, so do not change it."""
        return self._cache.get((ref.dataset, ref.index), lambda: self._load(ref, recorded_camera, pixels))

    def _load(self, ref: EpisodeRef, camera: str, pixels: PixelUse) -> Scores:
        if self._episodes.feature_stores:  # `embed` has stored the scores beside the features.
            return self._episodes.feature_stores[ref.dataset].scores(ref.index, camera)

        steps = pixels.scored_steps(ref.info.length - 1)
        path = self._get_cache_path(ref, camera, pixels)
        with suppress(OSError, ValueError, EOFError):  # A missing or damaged file is made again.
            cached: Scores = np.load(path, allow_pickle=False)
            if cached.shape == (len(steps), pixels.sampler.slots_per_frame):
                return cached

        scores = self._compute(ref, camera, pixels, steps)
        content = io.BytesIO()
        np.save(content, scores)
        with suppress(OSError):  # A read-only home folder only costs time.
            write_atomically(path, content.getvalue())
        return scores

    def _get_cache_path(self, ref: EpisodeRef, camera: str, pixels: PixelUse) -> Path:
        """Return a path that depends on everything that decides the scored pixels."""
        frame_shape = self._make_frame_requests().get_shape(ref, camera)
        name = digest_values(ref.index, camera, frame_shape, self._options.fast_resize)[:32]
        return get_cache_folder() / pixels.cache_name / ref.store.fingerprint / f"{name}.npy"

    def _compute(self, ref: EpisodeRef, camera: str, pixels: PixelUse, steps: Steps) -> Scores:
        score_frame = pixels.scorer()
        rows = []
        for first in range(0, len(steps), _FRAMES_AT_ONCE):
            requests = self._make_frame_requests()
            frames = requests.assign(requests.request(ref, camera, steps[first : first + _FRAMES_AT_ONCE]))
            requests.fill()
            rows += [score_frame(frame) for frame in frames]
        return np.stack(rows)

    def _make_frame_requests(self) -> FrameRequests:
        options = self._options
        return FrameRequests(options.image_size, options.threads, fast_resize=options.fast_resize)
