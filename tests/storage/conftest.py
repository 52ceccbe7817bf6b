from types import SimpleNamespace

import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.running import convert
from tests.storage.folders import EVERY_FOLDER


@pytest.fixture(scope="package")
def exported(tmp_path_factory):
    """Every kind of folder, for tests that only read. One episode is longer than an action chunk."""
    folder = tmp_path_factory.mktemp("exported")
    episodes = [*recordings(2), recordings(3, captures=71)[2]]
    result = convert(write_collection(folder / "collection", episodes), folder / "out", **EVERY_FOLDER)
    return SimpleNamespace(source=folder / "collection", out=folder / "out", episodes=episodes, result=result)


@pytest.fixture
def short_source(tmp_path):
    """One episode from one camera."""
    return write_collection(tmp_path / "collection", recordings(1, cameras=("cam_head",)))
