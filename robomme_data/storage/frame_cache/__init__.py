"""The frame cache: decoded and resized frames on a local disk. Start reading in `cache.py`.

A *track* is one camera's frames in one episode, and is stored as one `.npy` file. A *cache* is the folder
with the tracks of one dataset at one image size. The *root* is the folder that holds all caches:

    /var/tmp/robomme-data-frames-1000/           the root
        frames-5c1f0e7a9b3d2c48/                 a cache, named by the digest of its `CacheKey`
            cache.json                           its `CacheRecord`
            episode-000012.cam_head.npy          a track: (steps, height, width, 3) uint8

A track gets its name only once it is complete and on the disk. So a frame is right whatever happens to the
processes and their locks, and any file may be deleted at any time.
"""

from robomme_data.storage.frame_cache.cache import FrameCache
from robomme_data.storage.frame_cache.tracks import Track

__all__ = ["FrameCache", "Track"]
