"""Read the first observations that a buffer carries. However many episodes there are, few are read."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import DataError
from robomme_data.core.spacing import pick_at_most
from robomme_data.history.first_observations import FirstObservations, make_thumbnail
from robomme_data.loading.episodes import EpisodeRef

# With this many episodes, a buffer's JSON grows by 18 kB for each camera.
_MAX_EPISODES = 32


def read_first_observations(refs: Sequence[EpisodeRef], *, with_cameras: bool) -> FirstObservations | None:
    """Return how some of these episodes start, or None if none has a step of execution.

    Args:
        refs: Episodes of one robot. A task's episodes are neighbours, so evenly spaced ones cover the tasks.
        with_cameras: False reads only states.
    """
    executed = [ref for ref in refs if ref.info.execution_start < ref.info.length]
    picked = pick_at_most(executed, _MAX_EPISODES)
    if not picked:
        return None

    first_states = []
    largest_states = []
    for ref in picked:
        states = ref.store.tables(ref.index).state
        first_states.append(states[ref.info.execution_start])
        largest_states.append(np.abs(states).max(axis=0))

    thumbnails = {}
    if with_cameras:
        for camera in _list_shared_cameras(picked):
            # Training on features, or on other cameras, works without this camera's videos. If they are
            # missing, a server logs that the camera could not be compared.
            with suppress(DataError):
                thumbnails[camera] = np.stack([_read_thumbnail(ref, camera) for ref in picked])
    return FirstObservations(thumbnails, np.stack(first_states), np.max(largest_states, axis=0))


def _list_shared_cameras(refs: Sequence[EpisodeRef]) -> list[str]:
    camera_sets = [set(ref.store.info.features.camera_names) for ref in refs]
    return sorted(set.intersection(*camera_sets))


def _read_thumbnail(ref: EpisodeRef, camera: str) -> Pixels:
    (frame,) = ref.store.frames(ref.index, camera, [ref.info.execution_start])
    return make_thumbnail(frame)
