"""A decision is held only if the window contains enough to answer."""

import json
import shutil
from dataclasses import dataclass, replace

import pandas as pd
import pytest

from robomme_data import Pinned, Recent, TokenDrop, audit, load_analysis
from robomme_data.auditing.checks.coverage.check import check_coverage
from robomme_data.auditing.report import DatasetReport
from robomme_data.auditing.task import list_tasks
from scripts.tabulate_coverage import format_table
from tests.answers.test_rmbench_spans import join_neighbours, list_segments
from tests.auditing.generator import RECALL_SPEC, Episode, converted, fair_episodes, write_episodes
from tests.fixtures.collections import edit_json
from tests.running import convert


@dataclass(frozen=True)
class Annotated(Episode):
    annotation: tuple = ()

    def segments(self):
        return [list(segment) for segment in self.annotation]


def convert_task(folder, name, segments):
    """Return the analysis of one episode of an RMBench task with these segments."""
    colors = ("red", "green", "blue")
    captures = sum(length for _, length in segments)
    episode = Annotated(colors, colors, gap=captures - 7, instruction="Do it.", annotation=tuple(segments))
    source = write_episodes(folder / name, [episode])
    (source / "scene_info.json").unlink()
    convert(source, folder / "out", to="arrow")
    return load_analysis(folder / "out")


def summarize(analysis, *histories, **tables):
    """Return the audit's table `coverage`, after earlier checks have left these tables."""
    (task,) = list_tasks(analysis)
    report = DatasetReport(analysis.info, [], analysis, tables=tables)
    check_coverage(report, task, "declared", histories)
    return report.tables["coverage"]


def read_card(analysis):
    return (analysis.folder.path / "README.md").read_text()


@pytest.fixture(scope="module")
def presses(tmp_path_factory):
    """Two presses of each button. A button is down in steps 51-63, 111-123, 174-186 and 234-246."""
    return convert_task(tmp_path_factory.mktemp("presses"), "press_button", list_segments("press_button"))


def test_a_count_needs_every_event(presses):
    one_missing = Pinned([60, 115, 165, 240])
    by_recall = presses.coverage(one_missing, by="recall")
    assert by_recall["cue_frames_at_recall"].tolist() == [1, 1, 1, 0, 0, 1]
    assert by_recall["held"].tolist() == [True, True, True, False, False, False]
    assert not presses.coverage(one_missing)["held"][0]
    assert presses.coverage(Pinned([60, 115, 180, 240]))["held"][0]
    # The oldest press must stay in the window until the last step of the confirmation, which is step 334.
    assert presses.smallest_cover(Recent(frames=1)) == Recent(frames=334 - 186 + 1)


@pytest.mark.slow
def test_each_of_the_users_samplers_gets_an_answer_and_a_sentence(presses):
    histories = Recent(frames=200), Recent(frames=60), Recent(frames=20), Recent(frames=4)
    table = summarize(presses, *histories, TokenDrop(camera="top"))
    assert table["sees_cue"].tolist() == ["yes", "partly", "partly", "no", "undecided"]
    assert table["held"].tolist() == [4, 2, 2, 0, 0]
    assert table["sentence"][2] == (
        "Recent(frames=20) contains enough to answer at 2 of 4 decisions. "
        "They need 6 cues in all, of which it has 4."
    )
    assert "could not be measured" in table["sentence"][4]
    (sentence,) = summarize(presses, Recent(frames=80))["sentence"]
    assert "loses a cue during the recall. It has enough to answer at 4 of 4 decisions" in sentence


def test_the_card_counts_decisions_and_has_one_recent_window(presses):
    card = read_card(presses)
    assert "| `Recent(seconds=15)` | 4 of 4 |" in card
    assert "seconds=60" not in card


@pytest.mark.slow
def test_the_scripts_table_has_a_row_for_each_task(presses):
    assert (
        format_table([presses.folder.path], frames=16)
        .splitlines()[2]
        .startswith("| press_button | 1 | 4 | 2 | 4 |")
    )


def test_a_cue_that_is_shorter_at_evaluation_is_reported_both_ways(tmp_path):
    analysis = convert_task(tmp_path, "observe_and_pickup", list_segments("observe_and_pickup"))
    for frames, at_evaluation in ((66, False), (67, True)):
        for by in ("episode", "recall"):
            (row,) = analysis.coverage(Recent(frames=frames), by=by).itertuples()
            assert (row.held, row.held_at_evaluation) == (True, at_evaluation)
    assert analysis.smallest_cover(Recent(frames=1), throughout=False) == Recent(frames=67)
    (row,) = summarize(analysis, Pinned([20])).itertuples()
    assert row.sees_cue == "partly"
    assert "1 of 1 decision. At evaluation the cue lasts only 1 step, and that number is 0." in row.sentence


@pytest.mark.slow
def test_some_patches_of_a_frame_are_not_known_to_show_the_cue(tmp_path):
    # Frame 0 fills 64 slots. The tiles appear in step 7, which is the next frame that TokenDrop scores.
    analysis = converted(tmp_path, [replace(fair_episodes(0, 1)[0], wait=7)])
    histories = TokenDrop(64), TokenDrop(66), TokenDrop(256)
    rows = [analysis.coverage(history).loc[0] for history in histories]
    assert [(row["held"], row["maybe_held"]) for row in rows] == [(False, False), (False, True), (True, True)]
    assert summarize(analysis, TokenDrop(66))["sees_cue"][0] == "undecided"


@pytest.mark.slow
def test_what_was_measured_about_a_camera_decides_over_the_spec(small):
    analysis = load_analysis(small)

    def decide(camera, **tables):
        return summarize(analysis, TokenDrop(camera=camera), **tables)["sees_cue"][0]

    def measured(camera, verdict):
        return pd.DataFrame({"camera": [camera], "verdict": [verdict]})

    assert decide("cam_left_wrist") == "no"
    assert decide("cam_left_wrist", cue_cameras=measured("cam_left_wrist", "undecided")) == "no"
    assert decide("cam_left_wrist", cue_cameras=measured("cam_left_wrist", "visible")) == "yes"
    assert decide("cam_head", cue_cameras=measured("cam_head", "undecided")) == "yes"
    assert decide("cam_head", cue_cameras=measured("cam_head", "hidden")) == "no"


@pytest.mark.slow
def test_coverage_of_one_camera_follows_the_pixels_where_the_spec_is_wrong(small, tmp_path):
    (tmp_path / "spec.toml").write_text(RECALL_SPEC.read_text().replace("cam_head", "cam_left_wrist"))
    analysis = load_analysis(small, task_spec="spec.toml")
    assert analysis.coverage(Pinned([1]), history_cameras="cam_head")["held"].all()
    assert analysis.smallest_cover(TokenDrop(camera="cam_head")) == TokenDrop(64, camera="cam_head")


@pytest.mark.slow
def test_joined_segments_leave_the_audit_undecided_with_the_cause(tmp_path):
    analysis = convert_task(tmp_path, "put_back_block", join_neighbours(list_segments("put_back_block")))
    verdicts = {verdict.kind: verdict for verdict in audit(analysis.folder.path).verdicts}
    for kind in ("task spec", "coverage"):
        assert verdicts[kind].outcome == "undecided"
        assert "were joined, as a LeRobot copy does" in verdicts[kind].detail


def store_as_format_2(analysis, folder, edit_spec):
    """Return a copy of the folder with the spec as format 2 stored it, and with outdated recalls."""
    old = shutil.copytree(analysis.folder.path, folder)
    content = json.loads((old / "provenance.json").read_bytes())
    (spec,) = content["specs"]
    for key in ("counts_segments", "cue_steps_at_evaluation", "distinct_scenes"):
        del spec[key]
    for rule in spec["recalls"]:
        del rule["cue"][0]["segments"]
    edit_spec(spec)
    (old / "provenance.json").write_text(json.dumps(content))
    analysis.recalls.assign(cue_start=0).to_parquet(old / "recalls.parquet")

    def update(manifest):
        manifest["format"] = 2
        for name in ("provenance.json", "recalls.parquet"):
            manifest["files"][name]["size"] = (old / name).stat().st_size

    edit_json(old / "robomme.json", update)
    return load_analysis(old)


def test_a_stored_older_built_in_spec_is_corrected_and_the_audit_says_so(presses, tmp_path):
    old = store_as_format_2(presses, tmp_path / "old", lambda spec: None)
    assert old.specs == presses.specs
    assert old.recalls.equals(presses.recalls)
    details = [verdict.detail for verdict in audit(tmp_path / "old").verdicts if verdict.kind == "task spec"]
    assert any("the corrected one is used" in detail for detail in details)


def test_a_users_stored_spec_with_a_built_in_name_is_kept(presses, tmp_path):
    old = store_as_format_2(presses, tmp_path / "old", lambda spec: spec["recalls"].pop())
    assert len(old.specs["press_button"].recalls) == 1
    assert not old.recalls["cue_start"].any()
