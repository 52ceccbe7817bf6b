"""The Hub's clients read their endpoint on import, so they run in a process of their own."""

import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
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


@pytest.fixture(scope="session")
def running_hub():
    hub = StandInHub()
    yield hub
    hub.close()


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
    home = tmp_path_factory.mktemp("hub-client")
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
    with loky.ProcessPoolExecutor(1, env=hub_environment, initializer=_prepare_client_process) as process:
        yield process


def _prepare_client_process():
    def refuse_other_hosts(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
            raise RuntimeError(f"a test looked up {arguments[0]}")

    sys.addaudithook(refuse_other_hosts)
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(seconds, 0.01))  # The client waits before it tries again.


@pytest.fixture
def client(client_process, hub, tmp_path):
    """Runs a function against the stand-in, and gives its result or raises its error."""

    def run(function, token=WRITER):
        variables = {name: os.environ[name] for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME")}

        def in_this_tests_place():
            os.environ.update(variables, HF_TOKEN=token)
            os.chdir(tmp_path)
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
