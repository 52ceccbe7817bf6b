"""TokenDrop's scoring pass over an episode, kept in the user's cache so that it runs once."""

import io
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.digests import digest_of
from robomme_data.core.files import cache_folder, write_atomically
from robomme_data.formats.target import Store
from robomme_data.history.token_drop import GRID, PatchScorer, scored_steps
from robomme_data.loaders.frame_requests import FrameRequests

_FRAMES_AT_ONCE = 32


def episode_scores(
    store: Store, episode: int, camera: str, shape: tuple[int, ...], *, scaled: bool, threads: int
) -> NDArray[np.float32]:
    """A row for each scored step. A row depends on no later frame, so cutting rows off keeps it causal."""
    steps = scored_steps(store.info.episodes[episode].length - 1)
    name = digest_of(episode, camera, shape, scaled)[:32]
    path = cache_folder() / "patch-scores" / store.fingerprint / f"{name}.npy"
    with suppress(OSError, ValueError, EOFError):
        cached: NDArray[np.float32] = np.load(path, allow_pickle=False)
        if cached.shape == (len(steps), GRID * GRID):
            return cached

    scorer, rows = PatchScorer(), []
    for first in range(0, len(steps), _FRAMES_AT_ONCE):
        requests = FrameRequests(scaled=scaled)
        frames = requests.add(store, episode, camera, steps[first : first + _FRAMES_AT_ONCE], shape)
        requests.decode(threads)
        rows += [scorer.score(frame) for frame in frames]
    scores, content = np.stack(rows), io.BytesIO()
    np.save(content, scores)
    with suppress(OSError):  # a read-only home only costs time
        write_atomically(path, content.getvalue())
    return scores
