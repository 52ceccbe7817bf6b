"""The Hub's clients read their endpoint on import, so they run in a process of their own."""

import functools
import os
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import patch

import loky
import pytest

from tests.fixtures.collections import recordings, write_collection
from tests.pipeline.publishing.stand_in_hub import WRITER, StandInHub
from tests.running import convert


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Like `recall`, but with one camera and short episodes, since each `publish` decodes every frame."""
    folder = tmp_path_factory.mktemp("small")
    episodes = recordings(cameras=("cam_head",))
    source = write_collection(folder / "collection", episodes)
    convert(source, folder / "out")
    convert(source, folder / "shorter", episodes="0,2")
    return SimpleNamespace(source=source, out=folder / "out", shorter=folder / "shorter", episodes=episodes)


# Test modules elsewhere import these fixtures, and pytest then runs each once for every such module. The
# caches make them share one server and one client process, whose start takes several seconds.
_start_hub = functools.cache(StandInHub)


@functools.cache
def _start_client_process(*environment):
    return loky.ProcessPoolExecutor(1, env=dict(environment), initializer=_prepare_client_process)


@pytest.fixture(scope="session")
def running_hub():
    return _start_hub()


@pytest.fixture
def hub(running_hub):
    running_hub.reset()
    return running_hub


@pytest.fixture
def user():
    """New for each test, so that nothing comes from the cache of an earlier one."""
    return f"user{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def hub_environment(running_hub, tmp_path_factory):
    home = tmp_path_factory.getbasetemp() / "hub-client"
    return {
        "HF_ENDPOINT": running_hub.url,
        "HF_TOKEN": WRITER,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_LEROBOT_HOME": str(home / "lerobot"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def client_process(hub_environment):
    return _start_client_process(*hub_environment.items())


def _prepare_client_process():
    def refuse_other_hosts(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
            raise RuntimeError(f"a test looked up {arguments[0]}")

    sys.addaudithook(refuse_other_hosts)
    # If a later job imported torch, loky would take the added memory for a leak and restart the process.
    if find_spec("lerobot"):
        import_module("lerobot.datasets.lerobot_dataset")


@pytest.fixture
def client(client_process, hub, tmp_path):
    """Runs a function against the stand-in, and gives its result or raises its error."""

    def run(function, token=WRITER):
        variables = {name: os.environ[name] for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME")}
        will_retry = bool(hub.faults)

        def in_this_tests_place():
            os.environ.update(variables, HF_TOKEN=token)
            os.chdir(tmp_path)
            with patch("time.sleep") if will_retry else nullcontext():
                return function()

        return client_process.submit(in_this_tests_place).result()

    return run


@pytest.fixture
def publish(client, user):
    def run(out, *, token=WRITER, files_per_commit=None, **options):
        def publishing():
            import robomme_data
            from robomme_data.pipeline.publishing import upload

            limit = patch.object(upload, "FILES_PER_COMMIT", files_per_commit or upload.FILES_PER_COMMIT)
            with limit, ThreadPoolExecutor(1) as executor:
                return robomme_data.publish(out, user, executor=executor, **options)

        return client(publishing, token)

    return run
