import os
import shutil
import signal
import tempfile
from types import SimpleNamespace

import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import CAMERAS
from tests.running import convert

# Set before any library reads them: no test may reach the network or the user's own caches.
_HOME = tempfile.mkdtemp(prefix="robomme-data-tests-")
os.environ.update(
    HF_HOME=f"{_HOME}/huggingface",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    XDG_CACHE_HOME=f"{_HOME}/cache",
    XDG_STATE_HOME=f"{_HOME}/state",
    ROBOMME_DATA_CACHE=f"{_HOME}/frames",
)
os.environ.pop("ROBOMME_DATA_CACHE_GB", None)
os.environ.pop("ROBOMME_DATA_HOME", None)
# A background job inherits an ignored Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _own_home(tmp_path, tmp_path_factory, monkeypatch):
    """Each test starts in an empty directory, and remembers no other test's conversions."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("ROBOMME_DATA_CACHE", str(home / "frames"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source(tmp_path):
    """Three short episodes of the recall task, for a test to change."""
    return write_collection(tmp_path / "collection")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def recall(tmp_path_factory):
    """A conversion for tests that only read: `.source`, `.out` and the recorded `.episodes`."""
    folder = tmp_path_factory.mktemp("recall")
    episodes = [*recordings(3, cameras=CAMERAS), recordings(4, cameras=CAMERAS, captures=151)[3]]
    convert(write_collection(folder / "collection", episodes), folder / "out")
    return SimpleNamespace(source=folder / "collection", out=folder / "out", episodes=episodes)


@pytest.fixture(scope="session")
def robomme(tmp_path_factory):
    """The same for RoboMME, whose episodes start with four steps of video."""
    folder = tmp_path_factory.mktemp("robomme")
    (folder / "release").mkdir()
    episodes = [robomme_recording(0), robomme_recording(2, 40), robomme_recording(10, 15)]
    write_robomme(folder / "release" / "record_dataset_VideoUnmask.h5", episodes)
    convert(folder / "release", folder / "out")
    return SimpleNamespace(source=folder / "release", out=folder / "out", episodes=episodes)
