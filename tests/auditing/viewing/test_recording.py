"""What a saved recording shows at each step, told from the numbers drawn into the frames."""

# ruff: noqa: F811  (a fixture is imported, and then named as an argument)

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

from robomme_data import (
    Anchored,
    DataError,
    FrameSamp,
    Keyframes,
    Recent,
    Recurrent,
    Sampler,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_windows,
)
from robomme_data.auditing.viewing.history import ShownWindow
from robomme_data.auditing.viewing.timeline import _describe_coverage
from tests.compatibility.conftest import format_1  # noqa: F401
from tests.fixtures.collections import recordings, write_collection
from tests.fixtures.recording import CUE_TEXT, INSTRUCTION, read_code, swatch_error
from tests.running import NAME, convert

pytest.importorskip("rerun")
pytestmark = pytest.mark.newest

SHEETS = "/history/frames"


def thumbnails(sheet):
    """In reading order, each with the colour of its caption. A thumbnail is found by its swatch."""
    red, green, blue = np.moveaxis(sheet.astype(int), 2, 0)
    is_swatch = ndimage.binary_opening((red > 170) & (abs(green - 90) < 35) & (blue < 90), np.ones((5, 5)))
    found = []
    for rows, columns in ndimage.find_objects(ndimage.label(is_swatch)[0]):
        width = 4 * (columns.stop - columns.start)
        frame = sheet[rows.start : rows.start + 3 * width // 4, max(0, columns.stop - width) : columns.stop]
        found.append(((rows.start + 4) // 8, columns.start, frame, sheet[rows.start - 6, columns.stop - 4]))
    return [each[2:] for each in sorted(found, key=lambda each: each[:2])]


def codes(sheet):
    return [read_code(frame) for frame, _ in thumbnails(sheet)]


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    source = write_collection(folder / "source", recordings(2))
    convert(source, folder / "out", to="arrow,lerobot,lerobot-v21", preset="openpi,groot,mem0")
    return folder / "out"


@pytest.mark.parametrize("suffix", ["", "_lerobot", "_lerobot_v21", "_openpi", "_groot", "_mem0_labelled"])
def test_each_kind_of_folder_alone_shows_its_frames_and_numbers_and_no_answer(
    suffix, every_kind, saved, tmp_path
):
    episode = recordings(2)[1]
    shown = saved(
        shutil.copytree(every_kind / f"{NAME}{suffix}", tmp_path / "alone"), 1, history="FrameSamp(3)"
    )
    for camera in episode.cameras:
        assert shown.steps(f"/cameras/{camera}", "blob") == list(range(episode.rows))
        for step in range(episode.rows):
            frame = shown.image(f"/cameras/{camera}", step)
            assert read_code(frame) == (1, camera, step)
            assert swatch_error(frame) < 25
    assert codes(shown.image(SHEETS, 20)) == [(1, "cam_head", step) for step in (0, 10, 20)]
    for entity, rows in (("/state", episode.vectors()[:-1]), ("/action", episode.vectors()[1:])):
        values = np.array([shown.at(entity, "scalars", step) for step in range(episode.rows)])
        by_name = dict(zip(shown.at(entity, "names"), values.T, strict=True))
        assert np.array_equal(by_name["left_gripper"], rows[:, 6])
        assert np.array_equal(by_name["right_joint_0"], rows[:, 7])
    assert INSTRUCTION in shown.texts
    assert not any(word in shown.texts for word in (CUE_TEXT, "green", "recall 1"))


@dataclass(frozen=True)
class HighestJoint(Sampler):
    needs_state = True

    def slots(self, clock):
        return 1

    def steps(self, now):
        return now.states[:, :1].argmax(axis=0)


@pytest.mark.parametrize(
    "history",
    [
        Recent(seconds=1, fps=4),
        Anchored(Recent(frames=2, stride=3)),
        FrameSamp(5),
        Recurrent(4, 3),
        Keyframes(4),
        SubtaskAnchored(2),
        HighestJoint(),
    ],
    ids=repr,
)
def test_the_sheet_holds_the_frames_of_the_training_sample(history, robomme, saved):
    shown = saved(robomme.out, 2, history=history, history_camera="wrist", clock=8)
    windows = load_windows(robomme.out, history, clock=8, labels=load_analysis(robomme.out))
    for step in windows.recorded_steps(2)[1]:
        steps = sorted(set(windows.history_steps(2, step).tolist()) - {-1})
        assert shown.at("/history/steps", "steps", step) == steps
        assert codes(shown.image(SHEETS, step)) == [(10, "wrist", each) for each in steps]
    assert shown.lane("/video", 6) == ["demonstration"] * 4 + [""] * 2


def test_token_drop_dims_the_patches_that_it_does_not_hold(recall, saved):
    history = TokenDrop(80, "cam_left_wrist")
    shown, sample = saved(recall.out, 0, history=history), load_windows(recall.out, history).at(0, 19)
    assert shown.steps(SHEETS, "blob") == [0, 7, 15]
    assert shown.at("/history/steps", "steps", 19) == [0, 7, 15]
    sheet = shown.image(SHEETS, 19)
    for place, step in enumerate((0, 7, 15)):
        thumbnail = sheet[48:168, 168 * place : 168 * place + 160].reshape(8, 15, 8, 20, 3)
        frame = recall.episodes[0].frame("cam_left_wrist", step).reshape(8, 6, 8, 8, 3)
        drawn, recorded = (each.mean(axis=(1, 3, 4)).ravel() for each in (thumbnail, frame))
        held = np.isin(np.arange(64), sample["history.positions"][sample["history.steps"] == step])
        assert np.abs(drawn - np.where(held, recorded, recorded / 5)).max() < 25


def test_labels_lie_on_their_steps(recall, saved):
    episode = recall.episodes[1]  # the cue is in steps 0 to 3, and is needed from step 14 to 20
    shown = saved(recall.out, 1, history="Anchored(Recent(frames=14))")
    assert [bool(text) for text in shown.lane("/recall/cue", 21)] == [step < 4 for step in range(21)]
    assert [bool(text) for text in shown.lane("/recall/use", 21)] == [step >= 14 for step in range(21)]
    assert shown.lane("/recall/window", 21) == [""] * 14 + ["holds the cue"] * 3 + ["frame 0 alone"] * 4
    texts = [f"{at}. {text}" for at, (text, count) in enumerate(episode.segments(), 1) for _ in range(count)]
    assert (
        shown.lane("/subtask", 21) == [shown.at("/subtask", "text", at)[0] for at in range(21)] == texts[:21]
    )
    assert ", ".join(episode.cue_order) in shown.at("/episode", "text")[0]
    marked = [
        read_code(frame)[2] for frame, caption in thumbnails(shown.image(SHEETS, 15)) if caption[0] > 200
    ]
    assert marked == [0, 2, 3]
    assert saved(recall.out, 1, history="Recent(frames=2)").lane("/recall/window", 21)[14] == "misses the cue"


@pytest.mark.parametrize(
    ("whole_steps", "cue_steps_at_evaluation", "text"),
    [
        ([3, 7], None, "holds the cue"),
        ([3], None, "only patches of the cue"),
        ([3, 7], 1, "misses the cue at evaluation"),
    ],
)
def test_the_window_track_asks_for_enough_to_answer(whole_steps, cue_steps_at_evaluation, text):
    window = ShownWindow(np.array([3, 7]), np.array(whole_steps), None)
    assert _describe_coverage(window, [range(2, 4), range(7, 9)], cue_steps_at_evaluation) == text


def test_a_camera_that_does_not_see_the_cue_does_not_hold_it(recall, saved):
    shown = saved(recall.out, 1, history="FrameSamp(4)", history_camera="cam_left_wrist")
    assert set(shown.lane("/recall/window", 21)[14:]) == {"this camera does not see the cue"}
    assert [caption[0] > 200 for _, caption in thumbnails(shown.image(SHEETS, 15))] == [False] * 4


def test_a_window_of_more_frames_than_fit_shows_some_from_first_to_last(recall, saved, monkeypatch):
    monkeypatch.setattr("robomme_data.auditing.viewing.sheets._MAX_SHEET_PIXELS", 8_000)
    shown = saved(recall.out, 0, history="Recent(frames=1000)")
    assert shown.at("/history/steps", "steps", 18) == list(range(19))
    assert [step for _, _, step in codes(shown.image(SHEETS, 18))] == [0, 6, 12, 18]
    assert shown.image(SHEETS, 3)[:8].max() < 60 < shown.image(SHEETS, 18)[:8].max()  # the heading says so


def test_the_answers_of_another_conversion_are_not_shown(recall, every_kind, saved, tmp_path):
    folder = shutil.copytree(every_kind / NAME, tmp_path / "mixed" / NAME)
    shutil.copytree(recall.out / f"{NAME}_analysis", tmp_path / "mixed" / f"{NAME}_analysis")
    with pytest.raises(DataError, match="is stale"):
        saved(folder)


def test_an_oracle_needs_the_analysis_folder(recall, saved, tmp_path):
    with pytest.raises(UsageError, match=r"is an oracle.*no analysis folder"):
        saved(shutil.copytree(recall.out / NAME, tmp_path / "alone"), history="Keyframes")


@pytest.mark.parametrize("suffix", ["", "_lerobot", "_analysis"])
def test_format_1_is_shown(suffix, format_1, saved):
    shown = saved(format_1.out / f"{NAME}{suffix}", 1, history="Keyframes")
    assert read_code(shown.image("/cameras/cam_head", 5)) == (1, "cam_head", 5)
    assert {"/recall/cue", "/recall/use", "/recall/window", "/subtask", SHEETS} <= shown.entities


def test_an_instruction_stays_plain_text(saved, out, tmp_path):
    instruction = "![a](picture.png) **b**"
    convert(write_collection(tmp_path / "source", recordings(1, instruction=instruction)), out, to="arrow")
    shown = saved(out)
    assert instruction in shown.at("/episode", "text")[0]
    assert shown.at("/episode", "media_type") == shown.at("/subtask", "media_type") == ["text/plain"]
