import shutil

import numpy as np
import pytest

from tests.fixtures.recording import CAMERA_CODES, read_code
from tests.running import NAME


class Codes:
    """An encoder that gives the episode, camera and step which a frame spells, and counts its frames."""

    def __init__(self, fail_after=np.inf):
        self.frames, self.fail_after = 0, fail_after

    def __call__(self, frames):
        self.frames += len(frames)
        if self.frames > self.fail_after:
            raise KeyboardInterrupt
        return np.array([(e, CAMERA_CODES.index(c), s) for e, c, s in map(read_code, frames)], np.int32)


def stored(folder, episode, camera="cam_head"):
    path = folder / f"data/features.{camera}/chunk-000/episode-{episode:06d}.npy"
    return np.load(path, mmap_mode="r", allow_pickle=False)


@pytest.fixture
def dataset(recall, out):
    """A copy of the Arrow folder with its siblings: 20, 21, 22 and 150 rows from four cameras."""
    shutil.copytree(recall.out, out, ignore=shutil.ignore_patterns(".robomme"))
    return out / NAME
