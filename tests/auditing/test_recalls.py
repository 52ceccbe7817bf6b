"""The tables `answers` and `recalls` of a converted folder, and the coverage of each recall."""

import json
import pickle
import shutil

import pytest

from robomme_data import DataError, FrameSamp, Recent, TokenDrop, UsageError, audit, load_analysis
from tests.fixtures.collections import edit_json

FRONT_ONLY = """
name = "VideoUnmask"
cue_cameras = ["front"]
[[recalls]]
cue = [{ steps = [0, 4] }, { steps = [30, 36] }]
use = { text = "pick up", nth = -1 }
"""


def test_the_tables_of_an_episode_with_two_picks(unmask):
    assert unmask.answers.to_dict("list") == {
        "episode_index": [0, 0],
        "name": ["container_1", "container_2"],
        "kind": ["point", "point"],
        "value": [[96, 102], [78, 138]],
    }
    assert list(unmask.recalls) == [
        "episode_index",
        "answer",
        "cue_start",
        "cue_stop",
        "use_start",
        "use_stop",
    ]
    assert unmask.recalls.to_numpy().tolist() == [
        [0, "container_1", 0, 32, 40, 44],
        [0, "container_2", 0, 32, 46, 50],
    ]
    assert "2 of 2 |" in (unmask.folder.path / "README.md").read_text()


@pytest.mark.parametrize("fixture", ["unmask", "full_length"])
def test_format_1_gets_the_same_tables_on_loading(fixture, request, tmp_path):
    analysis = request.getfixturevalue(fixture)
    old = shutil.copytree(analysis.folder.path, tmp_path / "old")
    content = json.loads((old / "provenance.json").read_bytes())
    for key in ("answers", "recalls", "cue_cameras", "chance", "unknown", "counts_segments"):
        del content["specs"][0][key]
    (old / "provenance.json").write_text(json.dumps(content))
    for name in ("answers.parquet", "recalls.parquet"):
        (old / name).unlink()
        edit_json(old / "robomme.json", lambda manifest, name=name: manifest["files"].pop(name))
    size = {"size": (old / "provenance.json").stat().st_size}
    edit_json(old / "robomme.json", lambda manifest: manifest["files"]["provenance.json"].update(size))
    loaded = load_analysis(old)
    assert loaded.answers.equals(analysis.answers)
    assert loaded.recalls.equals(analysis.recalls)
    assert loaded.specs == analysis.specs


def test_an_episode_is_as_good_as_its_worst_recall(unmask):
    window = Recent(frames=12)  # at step 40 it holds 29 to 31, and at 43 nothing of the cue
    by_recall = unmask.coverage(window, by="recall")
    assert by_recall[list(unmask.recalls)].equals(unmask.recalls)
    assert by_recall[["cue_frames_at_recall", "recall_share"]].to_numpy().tolist() == [[3, 0.75], [0, 0]]
    assert unmask.coverage(window).loc[0].tolist() == [0, 0, 3 / 8, False, [3, 0], False, False, False]
    assert unmask.smallest_cover(window) == Recent(frames=19)
    assert unmask.timeline()["gap_frames"].tolist() == [14]


def test_a_cue_that_rests_on_frame_0_says_so(unmask):
    table = unmask.coverage(FrameSamp(2), by="recall")
    assert table[["frame_0_only", "frame_0_at_recall", "frame_0_share"]].all(axis=None)
    assert not unmask.coverage(FrameSamp(3), by="recall")["frame_0_share"].any()


@pytest.mark.slow
def test_a_spec_is_tried_without_converting_and_its_cameras_count(unmask, tmp_path):
    (tmp_path / "spec.toml").write_text(FRONT_ONLY)
    pickled = pickle.dumps(load_analysis(unmask.folder.path, task_spec="spec.toml"))
    assert b"robomme_data." not in pickled  # it names no module, so it survives a move
    tried = pickle.loads(pickled)
    assert tried.answers.empty
    assert tried.recalls["answer"].isna().tolist() == [True, True]

    def held(history, **options):
        return tried.coverage(history, by="recall", **options)["cue_frames_at_recall"].tolist()

    assert held(Recent(frames=99)) == held(Recent(frames=99), history_cameras="front") == [4, 6]
    assert held(Recent(frames=99), history_cameras=["wrist"]) == held(TokenDrop(camera="wrist")) == [0, 0]
    assert held(TokenDrop())[0] == 1
    assert tried.smallest_cover(TokenDrop(camera="wrist")) is None
    (label,) = tried.plot_timeline(FrameSamp(2)).axes[0].texts
    assert label.get_text() == "contains 1 of 2 cues, one by frame 0 only"
    verdicts = audit(unmask.folder.path, task_spec="spec.toml").verdicts
    (detail,) = [verdict.detail for verdict in verdicts if verdict.kind == "coverage"]
    assert "the cue is seen by front" in detail


@pytest.mark.parametrize(
    ("wrong", "choices"),
    [
        ({"by": "task"}, "'episode' or 'recall'"),
        ({"history_cameras": ["top"]}, "choose from: front"),
        ({"history_cameras": []}, "choose from: front"),
    ],
)
def test_a_wrong_choice_is_refused(unmask, wrong, choices):
    with pytest.raises(UsageError, match=choices):
        unmask.coverage(FrameSamp(), **wrong)


ANSWER = '[[answers]]\nname = "a"\nkind = "class"\n'


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (ANSWER, "give either field"),
        (f'{ANSWER}field = "a"\n' * 2, "two answers are named a"),
        (f'{ANSWER}field = "a"\nintended = "colour"', "intended"),
        ('[[recalls]]\nanswer = "b"\ncue = {}\nuse = {}', r"no \[\[answers\]\] has"),
        ("[[recalls]]\ncue = { steps = [4, 2] }\nuse = {}", "start < stop"),
        ("[[recalls]]\ncue = { nth = 0 }\nuse = {}", "nth counts from 1"),
        ('chance = "3/2"', "chance"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(unmask, tmp_path, rules, cause):
    (tmp_path / "spec.toml").write_text(f'name = "mine"\n{rules}')
    with pytest.raises(DataError, match=rf"spec\.toml: .*{cause}"):
        audit(unmask.folder.path, task_spec="spec.toml")


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (f'{ANSWER}field = "hardness"', "no episode has the field 'hardness'; they have"),
        (f'{ANSWER}label = "subgoal"', "no episode has the step label 'subgoal'"),
        (f'{ANSWER}field = "difficulty"\nchoices = ["easy", "hard"]', "no episode gives a class among its"),
        ('[[recalls]]\ncue = { text = "watch" }\nuse = {}', "text = 'watch' matches no segment"),
        ('[[recalls]]\ncue = { text = "put down" }\nuse = { nth = 1 }', "no episode has this cue before"),
    ],
)
def test_a_rule_that_fits_no_episode_fails(unmask, tmp_path, rules, cause):
    (tmp_path / "spec.toml").write_text(f'name = "mine"\n{rules}')
    report = audit(unmask.folder.path, task_spec="spec.toml")
    (failed,) = [each for each in report.verdicts if each.outcome == "FAIL"]
    assert failed.kind == "task spec"
    assert cause in failed.detail
