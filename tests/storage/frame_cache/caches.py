"""What the tests of the frame cache share."""

import numpy as np

from robomme_data.storage.dataset import Folder
from robomme_data.storage.frame_cache import FrameCache, Track
from robomme_data.storage.registry import open_store

SIZE = (16, 20)


def open_tracks(folder, camera="cam_head"):
    """Return the camera's track in each episode."""
    store = open_store(Folder.at(folder))
    return [Track(store, episode, camera) for episode in range(len(store.info.episodes))]


def make_cache(root, size=SIZE):
    return FrameCache(root, size, fast_resize=False)


def count_steps(track):
    return track.store.info.episodes[track.episode].length


def measure_file(track):
    """Return the size of the track's file at `SIZE`, with NumPy's header."""
    return 128 + count_steps(track) * SIZE[0] * SIZE[1] * 3


def is_cached(cache, track):
    """Return whether the cache has the track, after checking that its frames are the decoded ones."""
    steps = np.arange(count_steps(track))
    frames = np.ones((len(steps), *SIZE, 3), np.uint8)
    if not cache.read(track, steps, frames):
        return False
    np.testing.assert_array_equal(frames, track.store.frames(track.episode, track.camera, steps, SIZE))
    return True


def list_cached(cache, tracks):
    """Return the episodes whose tracks are cached."""
    return [track.episode for track in tracks if is_cached(cache, track)]
