"""The map of a converted dataset: its scenes, its cached features and its cameras."""

import shutil

import numpy as np
import pytest

from robomme_data import audit, embed, load_analysis
from robomme_data.storage.formats.arrow import ArrowStore
from tests.auditing.generator import RECALL_SPEC, converted, fair_episodes
from tests.running import NAME

pytestmark = pytest.mark.slow


@pytest.fixture
def out(card, tmp_path):
    return shutil.copytree(card.folder.path.parent, tmp_path / "out")


def find_visible(table):
    visible = table[(table["answer"] == "cue order") & (table["verdict"] == "visible")]
    return visible[["camera", "start", "stop", "accuracy"]].to_numpy().tolist()


def test_cached_frames_replace_decoding(out, monkeypatch):
    embed(out / NAME, encoder="resize", image_size=32)
    monkeypatch.setattr(ArrowStore, "decode", lambda *_: pytest.fail("a frame was decoded"))
    assert find_visible(load_analysis(out).visibility()) == [["cam_head", 0, 2, 1.0]]


def test_an_encoder_shows_what_thumbnails_miss_but_only_for_its_own_frames(out, tmp_path):
    """This encoder remembers the last cue, as a stand-in for one that sees more than a thumbnail."""
    last_cue = np.zeros(9)

    def encode(frames):
        features = []
        for tiles in frames[:, 4, [4, 12, 20]].reshape(-1, 9):
            if np.ptp(tiles) > 50:
                last_cue[:] = tiles
            features.append(last_cue.copy())
        return np.array(features)

    embed(out / NAME, encoder=encode, name="seer")
    assert len(find_visible(load_analysis(out).visibility())) > 3

    other = converted(tmp_path / "other", fair_episodes(3, 50))
    features = f"{NAME}_features_seer"
    shutil.copytree(out / features, other.folder.path.parent / features)
    decoded = find_visible(load_analysis(other.folder.path).visibility())
    assert decoded == [["cam_head", 0, 2, 1.0]]


def test_repeats_of_a_scene_are_not_held_out_scenes(tmp_path):
    table = converted(tmp_path, fair_episodes(0, 4) * 4, seeds=[0, 1, 2, 3] * 4).visibility()
    assert set(table["n"]) == {4}
    assert set(table["verdict"]) == {"undecided"}


def test_a_camera_that_the_spec_leaves_out_counts_if_it_sees_the_cue(card, tmp_path):
    spec = tmp_path / "spec.toml"
    spec.write_text(RECALL_SPEC.read_text().replace('["cam_head"]', '["cam_left_wrist"]'))
    report = audit(card.folder.path, task_spec=spec)
    details = {verdict.check: verdict.detail for verdict in report.verdicts}
    assert details["cameras"].splitlines() == [
        "the cue is seen by cam_head",
        "the spec names cam_left_wrist; coverage follows the measurement",
    ]
    assert "no such camera" not in details["coverage"]
