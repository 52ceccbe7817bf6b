"""`[answer]` and `[phases]` are short forms of rules, and any spec's rules give phases and layout tests."""

import shutil
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from robomme_data import DataError, audit, load_analysis, load_windows
from robomme_data.answers.recalls import find_recalls
from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec, load_spec, parse_stored_spec
from tests.auditing.generator import RECALL_SPEC, converted, fair_episodes, write_episodes
from tests.fixtures.collections import edit_json
from tests.running import NAME, convert

ANSWER = {"order": "cue_order", "slots": "color_slots", "items": ["red", "green", "blue"]}
PHASES = {
    "cue": "memori[sz]e the colou?r order",
    "recall": r"\b(red|green|blue)\b",
    "before_cue": "wait",
    "after_cue": "cleanup",
}
FIRST_BLOCK = """
name = "mine"
[[answers]]
name = "first"
kind = "class"
segments = { text = 'the (\\w+) block on the left' }
choices = ["red", "green", "blue"]
slots = "color_slots"
"""


def phase_runs(analysis):
    phases = analysis.episode_labels(0).targets["label.phase"].tolist()
    assert phases == [analysis.episode_labels(0).at(step)["label.phase"] for step in range(len(phases))]
    return [(phase, len(list(steps))) for phase, steps in groupby(phases)]


@pytest.mark.parametrize("format_2", [{}, {"answers": [], "recalls": [], "cue_cameras": ["cam_head"]}])
def test_the_stored_short_forms_become_the_built_in_rules(format_2):
    built_in = find_built_in_spec(NAME, "RMBench")
    stored = built_in.model_dump(
        exclude={"answers", "recalls", "cue_cameras", "before_cue", "after_cue", "counts_segments"}
    )
    assert parse_stored_spec(stored | {"answer": ANSWER, "phases": PHASES} | format_2) == built_in


def test_a_users_short_forms_under_a_built_in_name_are_kept():
    stored = {"name": NAME, "benchmark": "RMBench", "answer": None, "phases": PHASES | {"cue": "look"}}
    spec = parse_stored_spec(stored)
    assert (spec.answers, spec.recalls[0].cue[0].text) == ((), "look")


def test_short_forms_and_rules_mix_in_one_file(recall, tmp_path):
    short = '[answer]\norder = "cue_order"\nitems = ["red", "green", "blue"]\n'
    short += '[phases]\ncue = "(watch)|(gray)"\nrecall = "place"\n'
    (tmp_path / "spec.toml").write_text(FIRST_BLOCK + short)
    tried = load_analysis(recall.out, task_spec="spec.toml")
    order, first, slots = tried.answers["value"][:3]
    assert (first, slots) == (order[0], load_analysis(recall.out).episodes["slot_order"][0][:1])
    assert [phase for phase, _ in phase_runs(tried)] == ["cue", "recall"]


def test_every_task_has_phases_and_landmarks(unmask):
    assert phase_runs(unmask) == [("cue", 32), ("delay", 8), ("recall", 4), ("delay", 2), ("recall", 4)]
    assert unmask.segments["phase"].tolist() == ["cue", "recall", "delay", "recall"]
    assert unmask.episodes.loc[0, ["cue_start", "cue_stop", "recall_start"]].tolist() == [0, 32, 40]
    windows = load_windows(unmask.policy_folder, labels=unmask, cameras=[])
    np.testing.assert_array_equal(windows.phase_weights({"recall": 5}), [5] * 4 + [1] * 2 + [5] * 4)


def test_a_tried_spec_gives_the_phases_and_a_use_wins_over_a_cue(unmask, tmp_path):
    rule = "[[recalls]]\ncue = [{ steps = [3, 5] }, { steps = [41, 45] }]\n"
    rule += "use = { text = 'pick|put', nth = [1, 2] }"
    (tmp_path / "spec.toml").write_text(f'name = "mine"\nafter_cue = "idle"\n{rule}')
    tried = load_analysis(unmask.folder.path, task_spec="spec.toml")
    assert phase_runs(tried) == [("wait", 3), ("cue", 2), ("idle", 35), ("recall", 6), ("done", 4)]


def test_a_folder_of_format_2_keeps_the_phases_of_its_segments(unmask, tmp_path):
    old = shutil.copytree(unmask.folder.path, tmp_path / "old")
    edit_json(old / "robomme.json", lambda manifest: manifest.update(format=2))
    assert phase_runs(load_analysis(old)) == [("cue", 40), ("recall", 4), ("delay", 2), ("recall", 4)]


@pytest.mark.slow
@pytest.mark.parametrize("is_fixed", [False, True])
def test_any_answer_with_slots_is_tested_against_the_layout(tmp_path, is_fixed):
    episodes = [replace(each, order=each.layout) if is_fixed else each for each in fair_episodes(1, 24)]
    (tmp_path / "spec.toml").write_text(FIRST_BLOCK)
    analysis = load_analysis(converted(tmp_path, episodes).folder.path, task_spec="spec.toml")
    detected = analysis.balance().set_index("test")["p_permutation"] <= 0.001
    assert detected.to_dict() == {"first": False, "first item's slot": is_fixed, "first by layout": is_fixed}
    assert analysis.plot_cue_by_layout().axes[0].images[0].get_array().sum() == 24


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('kind = "sequence"', 'kind = "class"', "permutation needs choices, and the kind sequence"),
        ('choices = ["red", "green", "blue"]\npermutation = true', "", "slots needs choices"),
        ("to_end = true", "to_end = true\npaired = true", "either paired or to_end"),
        ("to_end = true", "to_end = true\nexcept_latest = true", "except_latest goes with neither"),
        ("merge = true", "field = 'shown'", "neither text nor merge"),
        ("merge = true", "segments = [2, 1]", "segments must be"),
        ("merge = true", "segments = [0, 1], until = 'place'", "only one of"),
        ("[recognition]", '[answer]\norder = "b"\nitems = ["x", "y"]\n[recognition]', "only one answer"),
        ("[recognition]", '[answer]\norder = "b"\n[recognition]', "answer.items: Field required"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(tmp_path, right, wrong, cause):
    (tmp_path / "spec.toml").write_text(RECALL_SPEC.read_text().replace(right, wrong))
    with pytest.raises(DataError, match=cause):
        load_spec(tmp_path / "spec.toml")


@pytest.mark.parametrize(
    ("field", "scene", "cues"),
    [
        ("shown", {"shown": [2, 5]}, [range(2, 5)]),
        ("info.shown", {"info": {"shown": [[7, 9], [2.0, 5.0]]}}, [range(2, 5), range(7, 9)]),
        (["onset", "end"], {"onset": 3, "end": 6}, [range(3, 6)]),
        (["onset", "end"], {"onset": 3}, []),
        ("shown", {"shown": [2.5, 5]}, []),
        ("shown", {"shown": [-1, 5]}, []),
        ("shown", {"shown": "early"}, []),
    ],
)
def test_a_span_can_come_from_scene_fields(field, scene, cues):
    rule = {"cue": {"field": field}, "use": {"field": "needed"}}
    spec = TaskSpec.model_validate({"name": "mine", "recalls": [rule]})
    episode = AnnotatedEpisode(0, spec, 20, 0, "", scene | {"needed": [12, 99]}, [], dict)
    assert find_recalls(episode) == [(None, cue, range(12, 20)) for cue in cues]


@pytest.mark.slow
def test_a_spans_field_is_read_from_a_folder_and_a_missing_one_fails(tmp_path):
    source = write_episodes(tmp_path / "source", fair_episodes(0, 2))
    edit_json(source / "scene_info.json", lambda scenes: scenes["episode_1"].update(shown=[1, 2]))
    spec = 'name = "mine"\n[[recalls]]\ncue = { field = "shown" }\nuse = { nth = -3 }'
    (tmp_path / "spec.toml").write_text(spec)
    convert(source, tmp_path / "out", to="arrow", task_spec="spec.toml")
    for analysis in (load_analysis(tmp_path / "out"), load_analysis(tmp_path / "out", task_spec="spec.toml")):
        assert analysis.recalls[["episode_index", "cue_start", "cue_stop"]].to_numpy().tolist() == [[1, 1, 2]]
    (tmp_path / "spec.toml").write_text(spec.replace("shown", "seen"))
    report = audit(tmp_path / "out", task_spec="spec.toml")
    (failed,) = [verdict for verdict in report.verdicts if verdict.outcome == "FAIL"]
    assert "no episode has the field 'seen'" in failed.detail


@pytest.mark.parametrize(
    ("scene", "stops"), [({"solved": 25}, [25]), ({"solved": 25.0}, [25]), ({}, [40]), ({"solved": 8}, [])]
)
def test_fixed_recall_steps_end_at_the_step_that_the_scene_names(scene, stops):
    recall = {"cue": {"steps": [0, 5]}, "use": {"steps": [10, 60], "stop_at": "solved"}}
    episode = AnnotatedEpisode(0, TaskSpec(name="mine", recalls=[recall]), 40, 0, "", scene, [], dict)
    assert [recall.recall_steps.stop for recall in find_recalls(episode)] == stops
