"""A folder that a later conversion left behind is never served silently."""

import shutil
from pathlib import Path

import pytest

from robomme_data import DataError, load_analysis, load_dataset, load_windows
from robomme_data.storage.hub import Repository
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import read_tiles
from tests.running import NAME, convert

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

CUE = ["red", "green", "blue"]
STALE = "is stale: it holds other frames"


def shows_cue(rows):
    return read_tiles(rows[0]["observation.images.cam_head"]) == CUE


@pytest.fixture(scope="module")
def conversions(tmp_path_factory):
    """Two conversions that differ in their frames alone: only the old one shows a cue."""
    root = tmp_path_factory.mktemp("stale")
    for name, steps in (("old", range(4)), ("new", range(0))):
        source = write_collection(root / name / NAME / "demo_clean", recordings(1, cue=steps))
        convert(source, root / name / "out", name=NAME)
    return root


@pytest.fixture
def left_behind(conversions, out):
    def make(suffix):
        shutil.copytree(conversions / "new/out", out, ignore=shutil.ignore_patterns(NAME + suffix))
        return shutil.copytree(conversions / "old/out" / (NAME + suffix), out / (NAME + suffix))

    return make


@pytest.mark.parametrize("source", [NAME, "out", Path("out")], ids=repr)
def test_a_name_leads_to_the_current_sibling_or_is_refused(left_behind, source):
    left_behind("")
    with pytest.warns(UserWarning, match=f"{STALE}.*_lerobot instead") as caught:
        assert not shows_cue(load_windows(source, labels=load_analysis(source)))
    assert caught[0].filename == __file__
    with pytest.raises(DataError, match=STALE):
        load_dataset(source)


def test_another_folders_path_never_leads_to_a_stale_one(left_behind, out):
    left_behind("")
    assert not shows_cue(load_windows(out / f"{NAME}_lerobot"))
    for suffix in ("_lerobot", "_analysis"):
        with pytest.raises(DataError, match=STALE):
            load_dataset(out / f"{NAME}{suffix}")


@pytest.mark.parametrize("suffix", ["", "_lerobot"])
def test_its_own_path_is_refused_until_it_is_moved_away(left_behind, out, tmp_path, suffix):
    stale = left_behind(suffix)
    for source in (stale, str(stale), sorted(out.glob("*"))):
        with pytest.raises(DataError, match=f"{STALE}.*move it away"):
            load_windows(source)
    moved = shutil.move(stale, tmp_path / "kept")
    assert shows_cue(load_windows(moved))
    with pytest.raises(DataError, match="other frames"):
        load_windows(moved, labels=load_analysis(out))


def test_load_dataset_refuses_it_too_and_its_path_leads_to_current_siblings(left_behind):
    stale = left_behind("")
    with pytest.raises(DataError, match=STALE):
        load_dataset(stale)
    assert load_analysis(stale).folder.path == stale.with_name(f"{NAME}_analysis")


def test_an_output_folder_does_not_join_a_renamed_stale_folder(left_behind, out):
    left_behind("").rename(out / "earlier")
    with pytest.raises(DataError, match="other frames"):
        load_windows(out)


def test_a_hub_id_does_not_lead_to_a_repository_with_other_frames(left_behind, out, monkeypatch):
    left_behind("")
    monkeypatch.setattr(Repository, "download_manifest", lambda self: out / self.id.removeprefix("user/"))
    with pytest.raises(DataError, match=f"other frames than user/{NAME}_lerobot"):
        load_dataset(f"user/{NAME}_lerobot")


def test_a_stale_folder_that_is_not_read_does_no_harm(left_behind):
    left_behind("_lerobot")
    assert not shows_cue(load_windows(NAME))


@pytest.mark.parametrize("analysis", ["gone", "damaged"])
def test_without_the_analysis_folder_a_disagreement_is_refused(left_behind, out, analysis):
    left_behind("")
    if analysis == "gone":
        shutil.rmtree(out / f"{NAME}_analysis")
    else:
        (out / f"{NAME}_analysis/robomme.json").write_text("{")
    with pytest.raises(DataError, match="one of the two is stale"):
        load_windows(NAME)
    with pytest.raises(DataError, match="other frames"):
        load_dataset(out / f"{NAME}_lerobot")
