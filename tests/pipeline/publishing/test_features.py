"""Cached features on the Hub."""

import pytest

import robomme_data
from robomme_data import DataError, Recent
from tests.fixtures.collections import recordings, write_collection
from tests.pipeline.embedding.conftest import Codes, stored
from tests.running import NAME, convert

pytestmark = pytest.mark.slow


def history(source, features, **options):
    windows = robomme_data.load_windows(source, Recent(frames=2, stride=3), features=features, **options)
    return windows.at(2, 7)["history.features.cam_head"].tolist()


def test_published_features_load_by_their_name_until_the_frames_change(
    small, tmp_path, out, publish, client, user
):
    convert(small.source, out, to="arrow", license="mit")
    (folder,) = robomme_data.embed(out, Codes(), name="my-codes", cameras="cam_head").folders
    assert "license: mit" in (folder / "README.md").read_text()
    assert [each.id for each in publish(out).repositories] == [f"{user}/{NAME}", f"{user}/{folder.name}"]
    for features in ("my-codes", f"{user}/{folder.name}"):
        found = client(lambda features=features: history(f"{user}/{NAME}", features, episodes=[2]))
        assert found == [[2, 0, 4], [2, 0, 7]]
    with pytest.raises(DataError, match="no features named 'other'"):
        client(lambda: history(f"{user}/{NAME}", "other"))

    convert(
        write_collection(tmp_path / "c", recordings(cameras=("cam_head",), cue=range(2, 6))),
        out,
        to="arrow",
        overwrite=True,
    )
    publish(out / NAME)
    with pytest.raises(DataError, match="was made from other frames"):
        client(lambda: history(f"{user}/{NAME}", "my-codes"))


def test_features_have_the_citations_and_the_licence_of_their_dataset(small, out):
    def embed():
        return robomme_data.embed(out, Codes(), name="x", cameras="cam_head").folders[0]

    convert(small.source, out, to="arrow")
    card = embed() / "README.md"
    (credits,) = [line for line in (out / NAME / "README.md").read_text().splitlines() if "Based on" in line]
    assert "RMBench" in credits
    assert credits in card.read_text()

    convert(small.source, out, to="arrow", license="mit")
    with pytest.raises(DataError, match=r"_x/README\.md: does not state the licence.*mit.*`embed` again"):
        robomme_data.publish(out, "me", dry_run=True)
    embed()
    assert len(robomme_data.publish(out, "me", dry_run=True).repositories) == 2


def test_a_dataset_on_the_hub_gets_its_features_in_out(small, out, publish, client, user):
    publish(small.out / NAME)
    client(lambda: robomme_data.embed(f"{user}/{NAME}", Codes(), name="x", cameras="cam_head"))
    assert stored(out / f"{NAME}_features_x", 2)[7].tolist() == [2, 0, 7]
    assert client(lambda: history(f"{user}/{NAME}", "x")) == [[2, 0, 4], [2, 0, 7]]


def test_paraphrases_come_along_with_a_few_episodes(small, publish, client, user):
    publish(small.out / NAME)
    load = robomme_data.load_windows
    assert (
        client(lambda: load(f"{user}/{NAME}", episodes=[1], instructions="unseen")[0]["task"])
        == "An unseen wording."
    )
