"""A Hub that limits its rate, drops connections and lists a page at a time."""

import math
import socket
from unittest.mock import patch

import pytest

from robomme_data import DataError
from tests.pipeline.publishing.stand_in_hub import CUT_SHORT, DROPPED, Fault
from tests.pipeline.publishing.test_hub_loading import codes_of, in_windows, source_codes
from tests.pipeline.publishing.test_publish import LEROBOT, listed_files
from tests.running import NAME, convert


@pytest.fixture
def waits(client):
    """Gives the seconds that the client's process meant to sleep. It does not sleep."""

    def start():
        patch("time.sleep").start()

    def slept():
        import time

        return [call.args[0] for call in time.sleep.call_args_list]

    client(start)
    yield lambda: client(slept)
    client(lambda: patch.stopall())


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (429, {"RateLimit": '"api";r=0;t=240'}, [240, 240]),
        (429, {"RateLimit": '"pages";r=7;t=280, "api";r=0;t=90', "Retry-After": "30"}, [90, 90]),
        (429, {"Retry-After": "45"}, [45, 45]),
        (429, {"RateLimit": '"api";r=0;t=86400'}, [600, 600]),
        (503, {"RateLimit": '"api";r=499;t=240'}, [1, 2]),
    ],
)
def test_the_wait_is_what_the_hub_asks_for(recall, hub, publish, waits, status, headers, expected):
    hub.faults = [Fault("/commit/", status, times=2, headers=headers)]
    assert publish(recall.out / NAME).repositories[0].commit
    assert waits() == expected


@pytest.mark.parametrize(
    "how", [{"status": DROPPED}, {"status": DROPPED, "late": True}, {"status": CUT_SHORT}]
)
def test_every_request_of_a_publication_survives_a_lost_connection(recall, hub, publish, user, waits, how):
    repo = hub.add(f"{user}/{LEROBOT}", {"stale.txt": b"old"})
    repo.refs["v3.0"] = repo.refs["main"]
    requests = (
        *(
            "repos/create",
            "/preupload/",
            "/objects/batch",
            "PUT /blobs",
            "validate-yaml",
            "/commit/",
            "/tree/",
        ),
        *("POST .*/tag/", "DELETE .*/tag/", "/settings", f"GET .*{NAME}$", f"{LEROBOT}/commit/"),
    )
    hub.faults = [Fault(request, **how) for request in requests]
    publish(recall.out, public=True, overwrite=True)
    assert all(fault.after < 0 for fault in hub.faults)
    assert set(repo.files("v3.0")) == listed_files(recall.out / LEROBOT)
    assert not repo.private


def test_a_connection_that_stays_lost_ends_with_advice(recall, hub, publish, waits):
    hub.faults = [Fault("/commit/", DROPPED, times=math.inf)]
    with pytest.raises(DataError, match=r"the upload stopped.*same command"):
        publish(recall.out / NAME)
    assert waits() == [1, 2, 4, 8, 16, 32]


def test_a_hub_that_is_out_of_reach_is_not_waited_for(client, waits):
    def ask(port):
        from huggingface_hub import HfApi

        from robomme_data.core.retries import retrying

        with pytest.raises(Exception, match="refused"):
            retrying(lambda: HfApi(f"http://127.0.0.1:{port}").create_repo("me/mine"))

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        client(lambda: ask(port))
    assert waits() == []


@pytest.mark.parametrize("status", [429, 503, DROPPED, CUT_SHORT])
def test_loaders_outlast_the_clients_own_retries(recall, hub, publish, client, user, waits, status):
    publish(recall.out / NAME)
    method = "GET" if status == CUT_SHORT else "HEAD"
    hub.faults = [
        Fault(f"{method} .*{name}$", status, times=6, headers={}) for name in ("robomme.json", r"\.arrow")
    ]
    assert client(lambda: in_windows(f"{user}/{NAME}", episodes=[0])) == codes_of(recall.episodes[:1])
    assert all(fault.after < -6 for fault in hub.faults)


def test_an_outage_never_serves_an_earlier_version_from_the_cache(
    source, out, hub, publish, client, user, waits
):
    convert(source, out, to="arrow")
    publish(out)
    client(lambda: in_windows(f"{user}/{NAME}"))
    convert(source, out, to="arrow", episodes="1", overwrite=True)
    publish(out)

    hub.faults = [Fault("robomme.json", 503, times=math.inf)]
    with pytest.raises(DataError, match=r"may be out of date.*HF_HUB_OFFLINE=1"):
        client(lambda: in_windows(f"{user}/{NAME}"))
    hub.faults = [Fault("robomme.json", 503, after=1)]  # the client's own request, after ours
    assert client(lambda: in_windows(f"{user}/{NAME}")) == source_codes(1)


def test_files_beyond_the_first_page_are_seen(source, out, hub, publish, client, user):
    hub.most_siblings, hub.page_size = 2, 3
    convert(source, out, to="lerobot")
    publish(out)
    assert hub.requested("/tree/")[-5:] == hub.requested("/tree/")[-1:] * 5
    assert publish(out).repositories[0].changed == 0
    assert client(lambda: in_windows(f"{user}/{LEROBOT}")) == source_codes(0, 1, 2)
    repo = hub.repos[f"{user}/{LEROBOT}"]
    repo.commit(repo.files() | {"zz_last.txt": b"Added on the Hub."})
    with pytest.raises(DataError, match=r"zz_last\.txt"):
        publish(out)
    convert(source, out, to="lerobot", episodes="1", overwrite=True)
    publish(out, overwrite=True)
    assert set(repo.files("v3.0")) == listed_files(out / LEROBOT)
