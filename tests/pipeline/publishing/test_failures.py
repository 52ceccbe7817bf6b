"""A Hub that limits its rate, drops connections and lists a page at a time."""

import math
from contextlib import suppress

import pytest

from robomme_data import DataError
from tests.pipeline.publishing.stand_in_hub import CUT_SHORT, DROPPED, Fault
from tests.pipeline.publishing.test_hub_loading import in_windows, source_codes
from tests.pipeline.publishing.test_publish import LEROBOT, listed_files
from tests.running import NAME


@pytest.mark.parametrize(
    ("status", "message"),
    [(DROPPED, "the upload stopped.*same command"), (429, "rate limit is reached.*Try again")],
)
def test_a_lasting_failure_ends_with_advice(small, hub, publish, status, message):
    hub.faults = [Fault("/commit/", status, times=math.inf)]
    with pytest.raises(DataError, match=message):
        publish(small.out / NAME)


@pytest.mark.slow
@pytest.mark.parametrize("took_effect", [False, True])
def test_a_rerun_finishes_whichever_request_was_lost(small, hub, publish, user, took_effect):
    repo = hub.add(f"{user}/{LEROBOT}", {"stale.txt": b"old"})
    repo.refs["v3.0"] = repo.refs["main"]
    transfers = ["repos/create", "/tree/", "/preupload/", "/objects/batch", "PUT /blobs", "validate-yaml"]
    changes = [f"{NAME}/commit/", f"{LEROBOT}/commit/", "DELETE .*/tag/", "POST .*/tag/", "/settings"]
    hub.faults = [Fault(request, DROPPED, late=took_effect) for request in transfers + changes]
    for _ in range(len(hub.faults) + 1):
        with suppress(DataError):
            publish(small.out, public=True, overwrite=True)
            break
    assert all(fault.after < 0 for fault in hub.faults)
    assert set(repo.files("v3.0")) == listed_files(small.out / LEROBOT)
    assert set(hub.repos[f"{user}/{NAME}"].files()) == listed_files(small.out / NAME)
    assert not repo.private


@pytest.mark.slow
@pytest.mark.parametrize(("method", "status"), [("HEAD", 429), ("HEAD", DROPPED), ("GET", CUT_SHORT)])
def test_a_loader_gets_every_frame_after_a_failed_download(small, hub, client, user, method, status):
    hub.add_folder(f"{user}/{NAME}", small.out / NAME)
    hub.faults = [Fault(rf"{method} .*\.arrow$", status, times=math.inf)]
    with pytest.raises(DataError, match=f"{user}/{NAME}: .*(rate limit|did not deliver)"):
        client(lambda: in_windows(f"{user}/{NAME}", episodes=[0]))
    hub.faults = []
    assert client(lambda: in_windows(f"{user}/{NAME}", episodes=[0])) == source_codes(0)


def test_an_outage_never_serves_an_earlier_version_from_the_cache(small, hub, publish, client, user):
    publish(small.out / NAME)
    client(lambda: in_windows(f"{user}/{NAME}"))
    publish(small.shorter / NAME)

    hub.faults = [Fault("robomme.json", 503, times=math.inf)]
    with pytest.raises(DataError, match=r"may be out of date.*HF_HUB_OFFLINE=1"):
        client(lambda: in_windows(f"{user}/{NAME}"))
    hub.faults = [Fault("robomme.json", 503, after=1)]  # the client's own request, after ours
    assert client(lambda: in_windows(f"{user}/{NAME}")) == source_codes(0, 2)


@pytest.mark.slow
def test_files_beyond_the_first_page_are_seen(small, hub, publish, client, user):
    hub.most_siblings, hub.page_size = 2, 3
    publish(small.out / LEROBOT)
    assert hub.requested("/tree/")[-5:] == hub.requested("/tree/")[-1:] * 5
    assert publish(small.out / LEROBOT).repositories[0].changed == 0
    assert client(lambda: in_windows(f"{user}/{LEROBOT}")) == source_codes(0, 1, 2)
    repo = hub.repos[f"{user}/{LEROBOT}"]
    repo.commit(repo.files() | {"zz_last.txt": b"Added on the Hub."})
    with pytest.raises(DataError, match=r"zz_last\.txt"):
        publish(small.out / LEROBOT)
    publish(small.shorter / LEROBOT, overwrite=True)
    assert set(repo.files("v3.0")) == listed_files(small.shorter / LEROBOT)
