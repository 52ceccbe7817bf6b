import pytest

from tests.running import NAME
from tests.storage.frame_cache.caches import open_tracks


@pytest.fixture
def root(tmp_path):
    return tmp_path / "frames"


@pytest.fixture
def tracks(recall):
    """The head camera of four episodes. The last is the longest."""
    return open_tracks(recall.out / NAME)
