"""The map of where an answer can be seen, and its three checks, on tasks with planted cues."""

import numpy as np
import pytest

from robomme_data.auditing.checks.visibility import sampling
from robomme_data.auditing.checks.visibility.check import CAMERAS, CUE_AGAINST_PIXELS, HIDDEN_AT_DECISION
from robomme_data.auditing.checks.visibility.figure import draw_visibility
from tests.auditing.planted_cues import FLASH, NO_CUE, WANDERING_FLASH, PlantedTask

LONG_WATCH = (2, 200, 2, 2)


def small_task(**options):
    return PlantedTask(**{"seed": 0, "cameras": ("head",), "scenes": 30, "lengths": (2, 2, 4, 3)} | options)


def detail(task, kind):
    return next(verdict.detail for verdict in task.report.verdicts if verdict.kind == kind)


@pytest.mark.parametrize(
    "kind",
    ["class", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("sequence", "count", "point"))],
)
def test_a_sound_task_passes_although_the_acting_robot_shows_the_answer(kind):
    task = PlantedTask(1, kind, lengths=(2, 2, 4, 3))
    assert task.is_cue_found
    assert not task.has_false_alarm
    assert task.outcomes == {HIDDEN_AT_DECISION: "pass", CUE_AGAINST_PIXELS: "pass", CAMERAS: "info"}
    cameras = dict(task.report.tables["cue_cameras"].to_numpy())
    assert cameras == dict.fromkeys(task.cameras, "hidden") | {task.plan.camera: "visible"}
    if kind != "point":
        assert set(task.table["verdict"][task.table["role"] == "acting"]) == {"visible"}


@pytest.mark.parametrize(
    ("pairing", "step", "robot", "outcome"),
    [
        ("observation_first", 0, {}, "FAIL"),
        ("observation_first", 1, {"still_steps": 1}, "FAIL"),
        ("action_first", -1, {}, "FAIL"),
        ("action_first", 0, {"blind_actions": 1}, "FAIL"),
        ("action_first", 9, {}, "pass"),  # At step 0, only the moved arm shows the answer.
    ],
)
def test_a_cue_that_is_shown_again(pairing, step, robot, outcome):
    task = small_task(pairing=pairing, shown_again=range(step, step + 1), **robot)
    assert task.outcomes[HIDDEN_AT_DECISION] == outcome


@pytest.mark.slow
def test_the_first_action_does_not_mask_a_cue_in_the_frame_before_it():
    task = small_task(kind="point", scenes=50, pairing="action_first", shown_again=range(-1, 0))
    assert task.outcomes[HIDDEN_AT_DECISION] == "FAIL"


def test_a_first_frame_that_follows_the_first_action_does_not_fail():
    task = small_task(pairing="action_first", has_video=True)
    assert task.outcomes[HIDDEN_AT_DECISION] == "undecided"
    assert "follows the first action" in detail(task, HIDDEN_AT_DECISION)


@pytest.mark.slow
def test_a_scene_that_narrows_the_answer_down_does_not_fail():
    task = small_task(narrowed=True, scenes=100)
    assert task.outcomes[HIDDEN_AT_DECISION] == task.outcomes[CUE_AGAINST_PIXELS] == "undecided"
    assert "the scene tells something" in detail(task, HIDDEN_AT_DECISION)


@pytest.mark.slow
@pytest.mark.parametrize(("first_step", "outcome"), [(-20, "undecided"), (0, "FAIL")])
def test_a_point_that_never_vanishes_may_be_only_the_layout(first_step, outcome):
    task = small_task(kind="point", scenes=50, shown_again=range(first_step, 1))
    assert task.outcomes[HIDDEN_AT_DECISION] == outcome


@pytest.mark.slow
@pytest.mark.parametrize(("intended", "outcome"), [("pixels", "undecided"), ("all", "info")])
def test_an_answer_that_is_meant_to_be_visible_does_not_fail(intended, outcome):
    task = small_task(shown_again=range(-20, 1), intended=(intended,))
    assert task.outcomes[HIDDEN_AT_DECISION] == task.outcomes[CUE_AGAINST_PIXELS] == outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"lingers": True}, "visible outside the spec's cue"),
        ({"spec_cue": slice(0, 1)}, "visible outside the spec's cue"),
        ({"spec_cue": slice(1, 3)}, "no camera shows secret at steps"),
    ],
)
def test_a_spec_whose_cue_is_wrong_fails(fault, finding):
    task = small_task(lengths=(2, 4, 10, 2), **fault)
    assert task.outcomes[CUE_AGAINST_PIXELS] == "FAIL"
    assert finding in detail(task, CUE_AGAINST_PIXELS)
    assert task.outcomes[HIDDEN_AT_DECISION] == "pass"


@pytest.mark.slow
def test_an_answer_that_is_read_nowhere_does_not_pass(monkeypatch):
    monkeypatch.setattr(PlantedTask, "_draw_cue", lambda *_: None)
    assert set(small_task().outcomes.values()) == {"undecided"}


@pytest.mark.slow
def test_hidden_needs_the_planted_clue_to_be_found():
    few, many = (small_task(timing=NO_CUE, scenes=scenes).table for scenes in (12, 40))
    assert "hidden" not in set(few["verdict"])
    assert "misses a clue that we planted" in few["reason"][0]
    assert many["verdict"][0] == "hidden"


def test_too_few_scenes_decode_nothing(monkeypatch):
    monkeypatch.setattr(PlantedTask, "frames", lambda *_: pytest.fail("a frame was read"))
    task = small_task(scenes=9)
    assert set(task.outcomes.values()) == {"undecided"}
    assert task.table[["verdict", "reason"]].to_numpy().tolist() == [
        ["undecided", "n=9 is too few; at least 10 scenes are needed"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("timing", [FLASH, WANDERING_FLASH])
def test_a_flash_between_the_sampled_frames_is_found_without_a_cue_in_the_spec(timing, monkeypatch):
    monkeypatch.setattr(sampling, "_FRAMES_PER_STRETCH", 1)  # This skips as much as a long episode does.
    task = small_task(timing=timing, lengths=LONG_WATCH)
    assert task.is_cue_found
    assert not task.has_false_alarm
    assert task.table["accuracy"][task.is_at_cue].max() > 0.8


@pytest.mark.slow
def test_a_flash_that_costs_too_much_to_read_is_not_called_hidden(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_EXTRA_FRAMES", 0)
    monkeypatch.setattr(PlantedTask, "_draw_cue", lambda _, frame, __: frame.fill(255))
    task = small_task(timing=WANDERING_FLASH, lengths=LONG_WATCH)
    assert "hidden" not in set(task.table["verdict"][task.is_at_cue])
    assert task.table["reason"].str.contains("flashes").any()


@pytest.mark.slow
@pytest.mark.parametrize("scenes", [9, 30])
def test_the_figure_has_a_bar_for_each_cell(scenes):
    table = small_task(scenes=scenes).table.assign(camera="$head^$")
    figure = draw_visibility(table)
    figure.draw_without_rendering()
    bars = [bar for bar in figure.axes[0].patches if np.isclose(bar.get_center()[1], 1)]
    assert sorted(bar.get_x() for bar in bars) == table["start"].tolist()
