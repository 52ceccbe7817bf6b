"""Read frames as thumbnails, from cached features where the dataset has some."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import DataError
from robomme_data.core.media.encoders import RESIZE
from robomme_data.core.media.resize import fit_size, remove_padding
from robomme_data.core.spacing import pick_at_most
from robomme_data.storage import kinds
from robomme_data.storage.dataset import Folder
from robomme_data.storage.finding import choose_features_stem
from robomme_data.storage.formats.features import FeatureStore, open_features
from robomme_data.storage.store import Store

_THUMBNAIL_SIDE = 16
# Full frames and an encoder's tokens are large, so only this many steps are in memory at a time.
_STEPS_PER_READ = 64
_MAX_CHANNELS = 1024

# Embeddings have shape (steps, 2, channels): the mean and the maximum over a frame's tokens.
Embeddings = NDArray[np.float32]


class ThumbnailSource:
    """A reader of a policy folder, and of the feature folders beside it. Steps must be rising.

    Frames that `embed --encoder resize` has cached are read in place of the recorded ones, which saves
    decoding. The features of any other encoder are read in addition to the pixels.
    """

    def __init__(self, store: Store) -> None:
        self.cameras: Sequence[str] = store.info.features.camera_names
        self._store = store
        self._resized: dict[str, FeatureStore] = {}
        self._encoded: dict[str, FeatureStore] = {}
        for features in _open_current_features(store.folder):
            for camera, shape in features.record.shapes.items():
                if features.record.settings["type"] != RESIZE:
                    self._encoded.setdefault(camera, features)
                elif min(shape[:2]) >= _THUMBNAIL_SIDE:
                    self._resized.setdefault(camera, features)

    def read_thumbnails(self, episode: int, camera: str, steps: Sequence[int]) -> Pixels:
        """Return the frames at these steps, at most 16 pixels wide and high."""
        chunks = [_shrink_frames(self._read_frames(episode, camera, chunk)) for chunk in _split(steps)]
        return np.concatenate(chunks)

    def read_embeddings(self, episode: int, camera: str, steps: Sequence[int]) -> Embeddings:
        """Return an encoder's features at these steps. Without any, there are no channels."""
        features = self._encoded.get(camera)
        if features is None:
            return np.zeros((len(steps), 2, 0), np.float32)
        return np.concatenate(
            [_pool_tokens(features.rows(episode, camera, chunk)) for chunk in _split(steps)]
        )

    def _read_frames(self, episode: int, camera: str, steps: Sequence[int]) -> Pixels:
        features = self._resized.get(camera)
        if features is None:
            return self._store.frames(episode, camera, steps)
        recorded_shape = features.record.frame_shapes[camera]
        padded_frames = features.rows(episode, camera, steps).astype(np.uint8, copy=False)
        return np.stack([remove_padding(frame, recorded_shape) for frame in padded_frames])


def _shrink_frames(frames: Pixels) -> Pixels:
    """Average the frames down to thumbnails. Frames of 240x320 give the shape (steps, 12, 16, 3)."""
    _, height, width, _ = frames.shape
    side = min(_THUMBNAIL_SIDE, max(height, width))
    row_count, column_count = fit_size((height, width), (side, side))
    row_borders = np.linspace(0, height, row_count + 1, dtype=int)
    column_borders = np.linspace(0, width, column_count + 1, dtype=int)
    bands = [frames[:, top:bottom].sum(axis=1, dtype=np.uint32) for top, bottom in pairwise(row_borders)]
    sums = np.add.reduceat(np.stack(bands, axis=1), column_borders[:-1], axis=2, dtype=np.uint32)
    areas = np.outer(np.diff(row_borders), np.diff(column_borders))
    return np.asarray(np.rint(sums / areas[:, :, None]), np.uint8)


def _open_current_features(policy: Folder) -> Iterator[FeatureStore]:
    """Yield the finished feature folders of these very frames. The check of siblings reports the others."""
    stem = choose_features_stem(policy)
    prefix = stem.name + kinds.get_suffix(kinds.features(""))
    for path in sorted(stem.parent.glob("*")):
        if path.name.startswith(prefix):
            with suppress(DataError):
                yield open_features(policy, path)


def _split(steps: Sequence[int]) -> list[Sequence[int]]:
    return [steps[start : start + _STEPS_PER_READ] for start in range(0, len(steps), _STEPS_PER_READ)]


def _pool_tokens(rows: NDArray[np.generic]) -> Embeddings:
    """Pool features of shape (steps, ..., channels) over their tokens. The thumbnails tell the positions."""
    channel_count = rows.shape[-1] if rows.ndim > 1 else 1
    channels = pick_at_most(range(channel_count), _MAX_CHANNELS)
    tokens = rows.reshape(len(rows), -1, channel_count)[:, :, channels].astype(np.float32)
    np.nan_to_num(tokens, copy=False, posinf=0, neginf=0)
    return np.stack([tokens.mean(axis=1), tokens.max(axis=1)], axis=1)
